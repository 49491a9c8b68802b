"""Engines, derived graphs and verdicts on disk. A cache that cannot be used only costs time."""

import hashlib
import logging
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from platformdirs import user_cache_path

from posert import __version__
from posert.errors import InputError
from posert.files import replacing

_DIGEST_BYTES = 32
_REVISION = 3  # raise it when the same graph would give another derived graph or engine

_log = logging.getLogger(__name__)


def cache_folder() -> Path:
    """Return `POSERT_CACHE`, or the user's cache folder."""
    return Path(os.environ.get("POSERT_CACHE") or user_cache_path("posert"))


class CacheEntry:
    """What is cached for some data in some context, such as a graph at one precision on one GPU."""

    def __init__(self, data: bytes, *context: object) -> None:
        digest = hashlib.sha256(repr((__version__, _REVISION, context)).encode())
        digest.update(data)
        self._stem = cache_folder() / digest.hexdigest()[:32]
        with suppress(OSError):
            self._stem.parent.mkdir(parents=True, exist_ok=True)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the slot, so that of two processes starting together, one builds and the other waits."""
        from filelock import FileLock

        with ExitStack() as held:
            with suppress(OSError):
                held.enter_context(FileLock(self._stem.with_suffix(".lock")))
            yield

    def read(self, kind: str) -> bytes | None:
        """Return an entry, unless it is absent or corrupt."""
        with suppress(OSError):
            stored = self._stem.with_suffix(f".{kind}").read_bytes()
            if hashlib.sha256(stored[_DIGEST_BYTES:]).digest() == stored[:_DIGEST_BYTES]:
                return stored[_DIGEST_BYTES:]
        return None

    def remembered(self, kind: str, make: Callable[[], bytes]) -> bytes:
        """Return an entry, making it first if need be."""
        data = self.read(kind)
        if data is None:
            self.write(kind, data := make())
        return data

    def write(self, kind: str, data: bytes | None, level: int = logging.DEBUG) -> None:
        """Store an entry, or with None remove it. A failure is logged at `level`."""
        path = self._stem.with_suffix(f".{kind}")
        if data is None:
            with suppress(OSError):
                path.unlink()
            return
        try:
            with replacing(path) as file:
                file.write(hashlib.sha256(data).digest() + data)
        except InputError as error:
            _log.log(level, "%s The next start will build again; set POSERT_CACHE to a writable folder.", error)
