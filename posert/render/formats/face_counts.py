"""Counting a file's faces before it is loaded, which takes many times its size in memory."""

import re
import zipfile
from pathlib import Path
from typing import IO

from posert.errors import InputError
from posert.limits import MAX_FACES, MAX_MESH_BYTES

_CHUNK_BYTES = 1 << 22
_HEADERS = {".ply": rb"element\s+face\s+(\d+)", ".off": rb"OFF\s*(?:#.*\s+)*\d+\s+(\d+)"}
_MARKS = {
    ".obj": rb"\nf[ \t]()",
    ".stl": rb"endfacet()",
    ".dae": rb"<(?:triangles|polylist|polygons)\b[^<>]*?\bcount=.(\d+)",
    ".3mf": rb"<triangle\s()",
}


def least_faces(path: Path) -> int:
    """Return a count that the mesh has at least. glTF's reader checks its own header."""
    suffix = path.suffix.lower()
    if suffix == ".3mf":
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_MESH_BYTES:
                raise InputError(f"it unpacks to over {MAX_MESH_BYTES:,} bytes. Decimate it")
            models = [name for name in archive.namelist() if name.lower().endswith(".model")]
            return sum(_count(archive.open(name), _MARKS[suffix]) for name in models)
    with path.open("rb") as file:
        if suffix in _HEADERS:
            stated = re.search(_HEADERS[suffix], file.read(_CHUNK_BYTES))
            return int(stated[1]) if stated else 0
        if suffix == ".stl" and (count := binary_stl_faces(file.read(84))) is not None:
            return count
        return _count(file, _MARKS[suffix]) if suffix in _MARKS else 0


def binary_stl_faces(data: bytes) -> int | None:
    """Return the count in a binary STL's header. Many begin with `solid`, but text has no such low byte there."""
    is_binary = len(data) >= 84 and data[83] < ord("\t") and data[:2] not in (b"\xff\xfe", b"\xfe\xff")
    return int.from_bytes(data[80:84], "little") if is_binary else None


def _count(file: IO[bytes], mark: bytes) -> int:
    count = 0
    while count <= MAX_FACES and (chunk := file.read(_CHUNK_BYTES)):
        found = re.findall(mark, chunk)
        count += found.count(b"") or sum(map(int, found))
    return count
