"""A live page of the annotated frames, for a robot that has no screen."""

import json
import secrets
import socket
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from email.message import Message
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from ipaddress import ip_address
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import cv2
import numpy as np

from posert.arrays import Array
from posert.errors import InputError
from posert.sources.frames import Frame

_PAGE = Path(__file__).parents[1] / "assets" / "live.html"
_LOOPBACK = ("127.0.0.1", "localhost", "::1")
_WIDEST_PX = 1280
_SMALLEST_BOX = 0.01  # of the frame; anything less was a click
_STALE_AFTER_S = 1.0
_MOST_BUSY = 0.15  # of one core


class LivePage:
    """Serves the newest frame. All drawing and encoding happens on request, so the loop only swaps a reference."""

    def __init__(self, host: str, port: int) -> None:
        self._token, self._dragged = secrets.token_urlsafe().encode(), deque[Array](maxlen=1)
        self._newest: tuple[Callable[[], Array], Callable[[], dict[str, Any]], Frame | None, float] | None = None
        self._encoding, self._jpeg, self._rest_until = threading.Lock(), b"", 0.0
        page = self

        class Handler(BaseHTTPRequestHandler):
            timeout = 10

            def handle(self) -> None:
                with suppress(OSError):  # a viewer may leave at any moment
                    super().handle()

            def do_GET(self) -> None:
                try:
                    name, path = urlsplit("//" + self.headers.get("Host", "")).hostname, urlsplit(self.path).path
                except ValueError:
                    self.send_error(HTTPStatus.BAD_REQUEST)
                    return
                # Otherwise any web site could point its own name at this address, and watch the camera.
                is_foreign = host in _LOOPBACK and name not in _LOOPBACK
                found = None if is_foreign else page._content(path)
                if found is None:
                    self.send_error(HTTPStatus.FORBIDDEN if is_foreign else HTTPStatus.NOT_FOUND)
                    return
                self.send_response(HTTPStatus.OK)
                self.send_header("Content-Type", found[0])
                self.send_header("Cache-Control", "no-store")
                self.send_header("Cross-Origin-Resource-Policy", "same-origin")
                self.send_header("X-Frame-Options", "DENY")
                self.end_headers()
                self.wfile.write(found[1])

            def do_POST(self) -> None:
                path, _, edges = self.path.partition("?")
                if not page._is_sender(self.headers, host):
                    self.send_error(HTTPStatus.FORBIDDEN)
                elif path != "/box" or (box := _parsed_box(edges)) is None:
                    self.send_error(HTTPStatus.BAD_REQUEST)
                else:
                    page._dragged.append(box)
                    self.send_response(HTTPStatus.NO_CONTENT)
                    self.end_headers()

            def log_message(self, *_: Any) -> None:
                """Requests are not worth a line each."""

        try:
            self._server = ThreadingHTTPServer((host, port), Handler)
        except OSError as error:
            raise InputError(f"Cannot serve on {host}:{port}: {error.strerror}. Choose another --port.") from error
        self.url = f"http://{host}:{self._server.server_port}/"
        threading.Thread(target=self._server.serve_forever, args=(0.1,), name="posert-page", daemon=True).start()

    def show(
        self, draw: Callable[[], Array], describe: Callable[[], dict[str, Any]], live: Frame | None = None
    ) -> None:
        """Offer a frame, as functions that are called only if someone looks. A `live` frame's poses go stale."""
        self._newest = draw, describe, live, time.monotonic()

    def dragged_boxes(self, frame_bgr: Array) -> Array | None:
        """Return (1, 4) pixels of a frame if a box was dragged on the page since the last call."""
        return self._dragged.pop()[None] * np.tile(frame_bgr.shape[1::-1], 2) if self._dragged else None

    def _is_sender(self, headers: Message, host: str) -> bool:
        """Say whether a request comes from this run's own page."""
        address = headers.get("Host", "")
        return (
            _is_own_address(address, host)
            and headers.get("Origin") == f"http://{address}"
            and secrets.compare_digest(headers.get("X-Token", "").encode(errors="replace"), self._token)
        )

    def _content(self, path: str) -> tuple[str, bytes] | None:
        if path == "/":
            return "text/html; charset=utf-8", _PAGE.read_bytes().replace(b"{token}", self._token)
        if self._newest is None or path not in ("/poses.json", "/frame.jpg"):
            return None
        draw, describe, live, offered_at = self._newest
        stale = live if time.monotonic() - offered_at > _STALE_AFTER_S else None
        if path == "/poses.json":
            record = describe()
            if live:
                record |= {"age_ms": round((time.monotonic() - live.arrived_at) * 1000, 2), "stalled": bool(stale)}
            return "application/json", json.dumps(record | {"poses": []} if stale else record).encode()
        with self._encoding:
            began = time.monotonic()
            if began >= self._rest_until:  # however many watch, and however large the frame
                image = stale.image_bgr // 3 if stale else draw()
                step = -(-image.shape[1] // _WIDEST_PX)
                self._jpeg = cv2.imencode(".jpg", cv2.resize(image, None, fx=1 / step, fy=1 / step))[1].tobytes()
                self._rest_until = began + (time.monotonic() - began) / _MOST_BUSY
            return "image/jpeg", self._jpeg

    def close(self) -> None:
        """Stop serving."""
        self._server.shutdown()
        self._server.server_close()


def _is_own_address(address: str, host: str) -> bool:
    """Accept this machine's names, and numbers. A web site could point any other name here, and so read the token."""
    machine = socket.gethostname().lower()
    try:
        name = urlsplit("//" + address).hostname or ""
        return name in (host.lower(), "localhost", machine, f"{machine}.local") or bool(ip_address(name))
    except ValueError:
        return False


def _parsed_box(edges: str) -> Array | None:
    """Read left, top, right and bottom, as shares of the frame."""
    try:
        box = np.array([float(edge) for edge in edges.split(",")]).reshape(4)
    except ValueError:
        return None
    return box if ((box >= 0) & (box <= 1)).all() and (box[2:] - box[:2] >= _SMALLEST_BOX).all() else None
