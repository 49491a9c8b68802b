"""Engines and failure verdicts on disk. A cache that cannot be used only costs time."""

import hashlib
import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from posert.errors import InputError
from posert.files import replacing

_DIGEST_BYTES = 32

_log = logging.getLogger(__name__)


def cache_folder() -> Path:
    """Return `POSERT_CACHE`, or the user's cache folder."""
    return Path(os.environ.get("POSERT_CACHE") or user_cache_path("posert"))


class Slot:
    """What is cached for one graph, at one precision, under one library version, on one GPU."""

    def __init__(self, graph: bytes, *context: object) -> None:
        self._stem = cache_folder() / hashlib.sha256(repr(context).encode() + graph).hexdigest()[:32]

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the slot, so that of two processes starting together, one builds and the other waits."""
        with ExitStack() as held:
            with suppress(OSError):
                self._stem.parent.mkdir(parents=True, exist_ok=True)
                held.enter_context(FileLock(self._stem.with_suffix(".lock")))
            yield

    def read(self, kind: str) -> bytes | None:
        """Return an entry, unless it is absent or corrupt."""
        with suppress(OSError):
            stored = self._stem.with_suffix(f".{kind}").read_bytes()
            if hashlib.sha256(stored[_DIGEST_BYTES:]).digest() == stored[:_DIGEST_BYTES]:
                return stored[_DIGEST_BYTES:]
        return None

    def write(self, kind: str, data: bytes | None) -> None:
        """Store an entry, or with None remove it."""
        path = self._stem.with_suffix(f".{kind}")
        if data is None:
            with suppress(OSError):
                path.unlink()
            return
        try:
            with replacing(path) as file:
                file.write(hashlib.sha256(data).digest() + data)
        except InputError as error:
            _log.warning("%s The next start will build again; set POSERT_CACHE to a writable folder.", error)
