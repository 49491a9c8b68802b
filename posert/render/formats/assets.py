"""Finding and decoding the files that a mesh names, written as other tools on other systems write them."""

import io
import os
import re
import unicodedata
import warnings
from pathlib import Path
from urllib.parse import unquote

import cv2
import numpy as np
from PIL import Image

from posert.arrays import Array
from posert.errors import InputError
from posert.limits import MAX_MESH_BYTES, MAX_PIXELS
from posert.render.formats.parts import srgb_from_linear

_TEXTURE_PX = 1024
_TEXTURE_FOLDERS = ("", "textures/", "../textures/", "../materials/textures/")  # the last is Gazebo's
_EXR_MAGIC = b"\x76\x2f\x31\x01"


def as_text(data: bytes) -> str:
    """Decode a text mesh. Its syntax is ASCII, so any encoding of names and comments will do if it is consistent."""
    text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig", "surrogateescape")
    if not text.isascii():
        text = re.sub("[\udc80-\udcff]", lambda byte: bytes([ord(byte[0]) & 255]).decode("cp1252", "replace"), text)
    return text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a\0")


def find_asset(name: str, folder: Path) -> Path | None:
    """Find a file named with any quotes, slashes, escapes and case, or by its path on another machine."""
    name = name.strip().strip("\"'").replace("\\", "/")
    for spelling in dict.fromkeys([name, unquote(name), os.fsdecode(name.encode("cp1252", "replace"))]):
        steps = spelling.removeprefix("file://").split("/")
        tails = ["/".join(steps[start:]) for start in range(len(steps))]
        for relative in (inside + tail for inside in _TEXTURE_FOLDERS for tail in tails):
            if found := _in_any_case(folder, relative):
                return found
    return None


def _in_any_case(path: Path, relative: str) -> Path | None:
    def plain(name: str) -> str:
        return unicodedata.normalize("NFC", name).casefold()

    for step in Path(relative).parts:
        if not os.path.exists(path / step) and os.path.isdir(path) and os.access(path, os.R_OK):
            step = min((name for name in os.listdir(path) if plain(name) == plain(step)), default=step)
        path = path / step
    return path if os.path.isfile(path) else None


def need_asset(name: str, folder: Path) -> Path:
    """Find a material or texture file, or say that it is missing."""
    if (path := find_asset(name, folder)) is None:
        raise InputError(
            f"it takes its texture or colours from {name.strip()}, which is missing. "
            "Put it beside the mesh, or pass --shape-only"
        )
    return path


def read_bounded(path: Path) -> bytes:
    """Read a mesh's file, unless it is past the limit."""
    if path.stat().st_size > MAX_MESH_BYTES:
        raise InputError(f"{path.name} is over {MAX_MESH_BYTES:,} bytes. Decimate it")
    return path.read_bytes()


def read_texture(name: str, folder: Path) -> Array:
    """Return a named texture as uint8 BGR."""
    return decode_texture(read_bounded(need_asset(name, folder)), name)


def decode_texture(data: bytes, name: str) -> Array:
    """Return an image as uint8 BGR in sRGB, no larger than training can use."""
    try:
        rgb = _decode_exr(data) if data.startswith(_EXR_MAGIC) else _decode_image(data)
    except (OSError, ValueError, KeyError, RuntimeError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(
            f"its texture {name} is damaged, too large or in a format that cannot be decoded. "
            "Save it as PNG or JPEG, or pass --shape-only"
        ) from error
    size_wh = min(rgb.shape[1], _TEXTURE_PX), min(rgb.shape[0], _TEXTURE_PX)
    return np.ascontiguousarray(cv2.resize(rgb, size_wh, interpolation=cv2.INTER_AREA)[..., ::-1])


def _decode_image(data: bytes) -> Array:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        with Image.open(io.BytesIO(data)) as image:
            if image.mode[0] not in "IF":
                return np.asarray(image.convert("RGB"))
            grey = np.asarray(image)  # converting would clip it to white
    scaled = srgb_from_linear(grey) * 255 if grey.dtype.kind == "f" else grey / 257
    return np.dstack([scaled.round().astype(np.uint8)] * 3)


def _decode_exr(data: bytes) -> Array:
    import OpenEXR

    low, high = OpenEXR.File(io.BytesIO(data), header_only=True).header()["dataWindow"]
    if np.prod(high.astype(float) - low + 1) > MAX_PIXELS:
        raise ValueError("too many pixels")
    with OpenEXR.File(io.BytesIO(data), separate_channels=True) as file:
        channels = file.channels()
        planes = [srgb_from_linear(channels[name].pixels) for name in ("YYY" if "Y" in channels else "RGB")]
    return np.asarray(np.rint(np.dstack(planes) * 255), np.uint8)


def rewrapped(texture_bgr: Array, uv: Array, modes_uv: tuple[str, str]) -> tuple[Array, Array]:
    """Return a texture and coordinates that, when repeated, look as these do with `clamp` or `mirror` edges."""
    uv = uv.copy()
    for axis, mode in enumerate(modes_uv):
        low, high = min(uv[..., axis].min(), 0), max(uv[..., axis].max(), 1)
        if mode == "mirror" and high - low > 1:
            halves = [texture_bgr, np.flip(texture_bgr, 1 - axis)]
            texture_bgr = np.concatenate(halves[::-1] if axis else halves, 1 - axis)
            uv[..., axis] /= 2
        elif mode == "clamp" and high - low > 1:
            count, places = texture_bgr.shape[1 - axis], np.linspace(low, high, 2 * _TEXTURE_PX)
            texels = (1 - places[::-1] if axis else places) * count
            texture_bgr = texture_bgr.take(texels.clip(0, count - 1).astype(int), 1 - axis)
            uv[..., axis] = ((uv[..., axis] - low) / (high - low)).clip(1e-5, 1 - 1e-5)
    return texture_bgr, uv
