"""A real MJPEG stream over HTTP on loopback, from ffmpeg."""

import re
import socket
import subprocess
import time

from posert.model.model import BUILT_IN


class Stream:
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
