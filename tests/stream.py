"""Real streams over HTTP on loopback."""

import re
import socket
import subprocess
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import cv2

from posert.model.model import BUILT_IN


class Stream:
    """The demo clip as MJPEG, from ffmpeg."""

    def __init__(self):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self._port = probe.getsockname()[1]
        self.url, self._server = f"http://127.0.0.1:{self._port}/live", None

    def start(self):
        source = ["-re", "-stream_loop", "-1", "-i", BUILT_IN.with_name("demo.mp4")]
        output = ["-q:v", "5", "-f", "mpjpeg", "-listen", "1", self.url]
        self._server = subprocess.Popen(["ffmpeg", "-nostdin", "-loglevel", "quiet", *source, *output])
        # It takes one client only, so look for its socket, listening or taken, instead of connecting.
        for _ in range(500):
            with open("/proc/net/tcp") as table:
                if re.search(rf":{self._port:04X} \w+:\w+ (0A|01) ", table.read()):
                    return
            time.sleep(0.02)
        raise TimeoutError("ffmpeg did not start")

    def signal(self, number):
        self._server.send_signal(number)

    def stop(self):
        self._server.kill()
        self._server.wait()


class Camera:
    """Sends its `parts` round and round, as a network camera does: images or JPEG bytes, or if `raw`, any bytes."""

    def __init__(self, parts, raw=False):
        self.parts, self.requests, camera = parts, [], self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                camera.requests.append(self.path)
                self.send_response(200)
                self.send_header("Content-Type", "video/mp2t" if raw else "multipart/x-mixed-replace;boundary=next")
                self.end_headers()
                with suppress(OSError):
                    while parts := camera.parts:
                        for part in parts:
                            self.wfile.write(part if raw else _multipart(part))
                            time.sleep(0.02)

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}/live"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.parts = []
        self._server.shutdown()
        self._server.server_close()


def _multipart(part):
    jpeg = part if isinstance(part, bytes) else cv2.imencode(".jpg", part)[1].tobytes()
    return b"--next\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%s\r\n" % (len(jpeg), jpeg)
