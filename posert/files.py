"""Writing files so that nothing is lost: not to a slip of the user's, a crash or a full disk."""

import os
import secrets
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from posert.errors import InputError


def check_output(
    path: Path, inputs: Iterable[Path | None], *, is_same_job: Callable[[Path], bool], force: bool = False
) -> None:
    """Refuse, before any work, to write to a file or folder where something would be lost.

    An input is never written over, under any name. `inputs` are files and folders, and None or a missing path is
    passed over. Anything else that is not empty is replaced only with `force`, or if `is_same_job(path)` knows it for
    this command's earlier output of the same job.
    """
    if not path.exists():
        return
    if not path.is_file() and not path.is_dir():
        raise InputError(f"Cannot write {path}: it is not an ordinary file. Choose another name.")
    present = [each for each in inputs if each is not None and each.exists()]
    written = _identities([path, *path.iterdir()] if path.is_dir() else [path])
    own = _identities([path])
    for each in present:
        if _identities([each]) & written or (path.is_dir() and _identities(each.resolve().parents) & own):
            raise InputError(f"Writing to {path} would overwrite the input {each}, or mix with it. Write elsewhere.")
    is_empty = not any(path.iterdir()) if path.is_dir() else not path.stat().st_size
    if is_empty or is_same_job(path):
        return
    for folder in filter(Path.is_dir, present):
        if _identities(path.resolve().parents) & _identities([folder]) or _identities(folder.rglob("*")) & written:
            raise InputError(f"Writing to {path} would overwrite part of the input {folder}. Write elsewhere.")
    if not force:
        raise InputError(
            f"{path} exists, and is not this command's earlier output of the same job. "
            "Choose another name, or pass --force to replace it."
        )


def _identities(paths: Iterable[Path]) -> set[tuple[int, int]]:
    """Return what the names, links and mounts of one file have in common."""
    return {(status.st_dev, status.st_ino) for status in (path.stat() for path in paths if path.exists())}


@contextmanager
def replacing_path(path: Path) -> Iterator[Path]:
    """Yield a name, with the same suffix, whose file takes the place of `path` only once it is complete and on disk."""
    target = path.resolve()
    partial = target.with_name(f".{target.stem[:40]}.{secrets.token_hex(4)}.partial{path.suffix}")
    try:
        yield partial
        with partial.open("rb") as file:
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, partial)
        partial.replace(target)
    except (OSError, RuntimeError) as error:
        cause = error if isinstance(error, OSError) else error.__context__  # torch.save hides a full disk so
        if not isinstance(cause, OSError):
            raise
        raise InputError(f"Cannot write {path}: {cause.strerror}. Nothing was changed.") from error
    finally:
        if partial.exists():
            partial.unlink()


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Yield a new file that takes the place of `path` only once it is complete and on disk."""
    with replacing_path(path) as partial, partial.open("xb") as file:
        yield file


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Wait until no other process is changing `path`. The lock lies beside it, where every writer can write."""
    import fcntl

    target = path.resolve()
    lock = target.with_name(f".{target.name[:60]}.lock")
    while True:
        with lock.open("ab") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            if os.fstat(file.fileno()).st_nlink:  # else the last holder deleted it while we waited
                try:
                    yield
                finally:
                    lock.unlink(missing_ok=True)
                return
