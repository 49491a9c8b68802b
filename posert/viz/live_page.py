"""A live page of the annotated frames, for a robot that has no screen."""

import json
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import cv2

from posert.arrays import Array
from posert.errors import InputError

_PAGE = Path(__file__).parents[1] / "assets" / "live.html"
_LOOPBACK = ("127.0.0.1", "localhost", "::1")
_WIDEST_PX = 1280
_MOST_BUSY = 0.15  # of one core


class LivePage:
    """Serves the newest frame. All drawing and encoding happens on request, so the loop only swaps a reference."""

    def __init__(self, host: str, port: int) -> None:
        self._newest: tuple[Callable[[], Array], Callable[[], dict[str, Any]]] | None = None
        self._encoding, self._jpeg, self._rest_until = threading.Lock(), b"", 0.0
        page = self

        class Handler(BaseHTTPRequestHandler):
            timeout = 10

            def do_GET(self) -> None:
                # Otherwise any web site could point its own name at this address, and watch the camera.
                is_foreign = (
                    host in _LOOPBACK and urlsplit("//" + self.headers.get("Host", "")).hostname not in _LOOPBACK
                )
                with suppress(OSError):
                    found = None if is_foreign else page._content(urlsplit(self.path).path)
                    if found is None:
                        self.send_error(HTTPStatus.FORBIDDEN if is_foreign else HTTPStatus.NOT_FOUND)
                        return
                    self.send_response(HTTPStatus.OK)
                    self.send_header("Content-Type", found[0])
                    self.send_header("Cache-Control", "no-store")
                    self.send_header("Cross-Origin-Resource-Policy", "same-origin")
                    self.end_headers()
                    self.wfile.write(found[1])

            def log_message(self, *_: Any) -> None:
                """Requests are not worth a line each."""

        try:
            self._server = ThreadingHTTPServer((host, port), Handler)
        except OSError as error:
            raise InputError(f"Cannot serve on {host}:{port}: {error.strerror}. Choose another --port.") from error
        self.url = f"http://{host}:{self._server.server_port}/"
        threading.Thread(target=self._server.serve_forever, args=(0.1,), name="posert-page", daemon=True).start()

    def show(self, draw: Callable[[], Array], describe: Callable[[], dict[str, Any]]) -> None:
        """Offer a frame, as functions that are called only if someone looks."""
        self._newest = draw, describe

    def _content(self, path: str) -> tuple[str, bytes] | None:
        if path == "/":
            return "text/html; charset=utf-8", _PAGE.read_bytes()
        if self._newest is None or path not in ("/poses.json", "/frame.jpg"):
            return None
        draw, describe = self._newest
        if path == "/poses.json":
            return "application/json", json.dumps(describe()).encode()
        with self._encoding:
            began = time.monotonic()
            if began >= self._rest_until:  # however many watch, and however large the frame
                image = draw()
                step = -(-image.shape[1] // _WIDEST_PX)
                self._jpeg = cv2.imencode(".jpg", cv2.resize(image, None, fx=1 / step, fy=1 / step))[1].tobytes()
                self._rest_until = began + (time.monotonic() - began) / _MOST_BUSY
            return "image/jpeg", self._jpeg

    def close(self) -> None:
        """Stop serving."""
        self._server.shutdown()
        self._server.server_close()
