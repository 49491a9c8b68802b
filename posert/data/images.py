"""Reading images as people have them."""

import re
import struct
import warnings
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from posert.arrays import Array
from posert.errors import InputError
from posert.limits import MAX_PIXELS

IMAGE_SUFFIXES = frozenset({".bmp", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"})

_EXIF_ORIENTATION = 0x0112
_SENSOR_BITS = (8, 10, 12, 14, 16)


class _Header(NamedTuple):
    size_wh: tuple[int, int]
    orientation: int
    is_tiff: bool


def read_image(path: Path) -> Array:
    """Return (h, w, 3) uint8 BGR, turned as its EXIF data says."""
    return read_photograph(path)[0]


def read_photograph(path: Path) -> tuple[Array, int]:
    """Return the image of `read_image`, and the EXIF orientation by which it was turned."""
    stored, header = _decode(path, cv2.IMREAD_ANYCOLOR | cv2.IMREAD_ANYDEPTH | cv2.IMREAD_IGNORE_ORIENTATION)
    image = upright(to_8_bits(stored), 1 if header.is_tiff else header.orientation)  # its decoder always turns a TIFF
    return cv2.cvtColor(image, cv2.COLOR_GRAY2BGR) if image.ndim == 2 else image, header.orientation


def to_8_bits(image: Array) -> Array:
    """Scale pixels to uint8. Sensors put 10, 12 or 14 bits in 16, so the brightest pixel tells the range."""
    if image.dtype == np.uint8:
        return image
    is_float = image.dtype.kind == "f"
    image = image if image.dtype == np.uint16 else np.nan_to_num(image.astype(np.float32), posinf=0).clip(0)
    brightest = float(image.max())
    ranges = [1] * is_float + [2**bits - 1 for bits in _SENSOR_BITS]
    # Filters overshoot, so floats that run from 0 to 1 may end a little above it.
    white = next((white for white in ranges if brightest <= white + is_float), brightest)
    return cv2.convertScaleAbs(image, alpha=255 / white)


def upright(stored: Array, orientation: int) -> Array:
    """Turn and mirror an image as an EXIF orientation, from 1 to 8, says."""
    image = cv2.transpose(stored) if orientation > 4 else stored
    flip = (None, 1, -1, 0)[(orientation - 1) % 4]
    return image if flip is None else cv2.flip(image, flip)


def read_depth(path: Path, metres_per_unit: float = 0.001) -> Array:
    """Return (h, w) float32 metres from a one-channel image of 16 bits or more, as it is stored."""
    depth = _decode(path, cv2.IMREAD_UNCHANGED)[0]
    if depth.itemsize == 1 or depth.ndim != 2:
        raise InputError(
            f"{path} is {depth.dtype} {depth.shape}. Depth must have one channel, as a 16-bit PNG or a float TIFF."
        )
    return depth_in_metres(depth, metres_per_unit)


def depth_in_metres(stored: Array, metres_per_unit: float) -> Array:
    """Scale depth to float32 metres. Every source does it here, so that a replay rounds as the camera did."""
    return np.multiply(stored, np.float32(metres_per_unit), dtype=np.float32)


def resized_depth(depth: Array, shape_hw: tuple[int, ...], name: str) -> Array:
    """Return aligned depth at the frame's size. It takes the nearest pixel, since a blend at an edge is no surface."""
    if depth.shape == shape_hw:
        return depth
    (low, narrow), (high, wide) = sorted([depth.shape, shape_hw])
    if abs(narrow * high - low * wide) > max(high, wide):  # more than a pixel of the smaller one
        raise InputError(
            f"{name} is {depth.shape[1]} x {depth.shape[0]} and the frame {shape_hw[1]} x {shape_hw[0]}. "
            "Depth may have another resolution, but must be aligned with the frame, and so of the same shape."
        )
    return cv2.resize(depth, shape_hw[::-1], interpolation=cv2.INTER_NEAREST_EXACT)


def image_size(path: Path) -> tuple[int, int]:
    """Return the stored width and height from the header alone, and refuse an image past the pixel limit."""
    return _header(path).size_wh


def _header(path: Path) -> _Header:
    from PIL import Image

    too_large = InputError(f"{path} has over {MAX_PIXELS:,} pixels. Scale it down.")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            with Image.open(path) as header:
                (width, height), orientation, is_tiff = header.size, 1, header.format == "TIFF"
                with suppress(SyntaxError, ValueError, struct.error):
                    (exif := Image.Exif()).load(header.info.get("exif", b""))  # `getexif` would decode a whole PNG
                    orientation = (header.getexif() if is_tiff else exif).get(_EXIF_ORIENTATION, 1)
    except Image.DecompressionBombError as error:
        raise too_large from error
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', None) or 'it is not an image'}.") from error
    if width * height > MAX_PIXELS:
        raise too_large
    return _Header((width, height), int(orientation) if orientation in range(1, 9) else 1, is_tiff)


def _decode(path: Path, flags: int) -> tuple[Array, _Header]:
    header, encoded = _header(path), path.read_bytes()
    is_jpeg = encoded.startswith(b"\xff\xd8")
    image = decode_jpeg(encoded, flags) if is_jpeg else cv2.imdecode(np.frombuffer(encoded, np.uint8), flags)
    if image is None:
        raise InputError(f"Cannot read {path}: the image is damaged or cut short.")
    return image, header


def decode_jpeg(encoded: bytes, flags: int = cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION) -> Array | None:
    """Return a JPEG's pixels, or None if it is damaged or cut short."""
    # Some cameras leave out the end marker. Given one, libjpeg paints whatever is missing mid-grey.
    image = cv2.imdecode(np.frombuffer(encoded + b"\xff\xd9", np.uint8), flags)
    if image is None or ((image[-1, -1] == 128).all() and encoded.rfind(b"\xff\xd9") < encoded.rfind(b"\xff\xda")):
        return None
    return image


def natural_order(paths: Iterable[Path]) -> list[Path]:
    """Sort so that 2 comes before 10."""

    def key(path: Path) -> list[str | int]:
        return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", str(path).casefold()))]

    return sorted(sorted(paths), key=key)


def list_images(folder: Path, *, recursive: bool = False) -> list[Path]:
    """Return a folder's images in natural order, without hidden files."""
    entries = folder.rglob("*") if recursive else folder.glob("*")
    paths = [path for path in entries if path.suffix.lower() in IMAGE_SUFFIXES and not path.name.startswith(".")]
    if not paths:
        raise InputError(f"{folder} holds no images ({', '.join(sorted(IMAGE_SUFFIXES))}).")
    return natural_order(paths)
