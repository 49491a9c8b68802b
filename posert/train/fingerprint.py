"""A digest of what a training run learns from, wherever its files lie."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from pathlib import Path

import numpy as np

from posert.data.datasets import PREVIEW_SUFFIX, is_labelled, read_dataset
from posert.data.images import IMAGE_SUFFIXES
from posert.onboarding.object_files import Sources
from posert.render.mesh_files import MESH_SUFFIXES

_CHUNK_BYTES = 1 << 20


def fingerprint(recipe: object) -> str:
    """Digest a recipe's options and the contents of all that it names: meshes, textures, labels and photographs."""
    digest = hashlib.sha256()
    for part in _parts(recipe, {}):
        digest.update(part + b"\0")
    return digest.hexdigest()


def _parts(value: object, known: dict[Path, bytes]) -> Iterator[bytes]:
    if isinstance(value, np.ndarray):
        yield value.tobytes()
    elif isinstance(value, Path) and not value.is_dir() and not is_labelled(value):
        if value not in known:
            known[value] = _file_digest(value)
        yield known[value]
    elif (members := _members(value)) is None:
        yield repr(value).encode()
    else:
        yield b"%d" % len(members)
        for member in members:
            yield from _parts(member, known)


def _members(value: object) -> list[object] | None:
    if isinstance(value, Sources):
        return [*value.read()]
    if isinstance(value, Path):
        return [*read_dataset(value, "train", need_poses=False)] if is_labelled(value) else _folder(value)
    if is_dataclass(value):
        return [getattr(value, field.name) for field in fields(value)]
    if isinstance(value, frozenset):  # the held-out images, which follow from the rest
        return []
    if isinstance(value, Mapping):
        return [*value.items()]
    return [*value] if isinstance(value, list | tuple) else None


def _folder(folder: Path) -> list[object]:
    """Names count here: they order the backgrounds, and give each CAD model its category."""
    return [
        (str(path.relative_to(folder)), path)
        for path in sorted(folder.rglob("*"))
        if path.suffix.lower() in (*IMAGE_SUFFIXES, *MESH_SUFFIXES)
        and not (path.name.startswith(".") or path.name.endswith(PREVIEW_SUFFIX))
    ]


def _file_digest(path: Path) -> bytes:
    digest = hashlib.sha256()
    if path.is_file():  # whoever reads a missing one reports it
        with path.open("rb") as file:
            while chunk := file.read(_CHUNK_BYTES):
                digest.update(chunk)
    return digest.digest()
