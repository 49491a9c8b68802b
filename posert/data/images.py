"""Reading images as people have them."""

import re
import warnings
from collections.abc import Iterable
from pathlib import Path

import cv2
import numpy as np

from posert.arrays import Array
from posert.errors import InputError
from posert.limits import MAX_PIXELS

IMAGE_SUFFIXES = frozenset({".bmp", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"})


def read_image(path: Path) -> Array:
    """Return (h, w, 3) uint8 BGR, turned as its EXIF data says."""
    return _decode(path, cv2.IMREAD_COLOR)


def read_depth(path: Path, metres_per_unit: float = 0.001) -> Array:
    """Return (h, w) float32 metres from a 16-bit PNG."""
    depth = _decode(path, cv2.IMREAD_UNCHANGED)
    if depth.dtype != np.uint16 or depth.ndim != 2:
        raise InputError(f"{path} is {depth.dtype} {depth.shape}. Depth must be a one-channel 16-bit PNG, in mm.")
    return depth * np.float32(metres_per_unit)


def image_size(path: Path) -> tuple[int, int]:
    """Return the stored width and height from the header alone, and refuse an image past the pixel limit."""
    from PIL import Image

    too_large = InputError(f"{path} has over {MAX_PIXELS:,} pixels. Scale it down.")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            with Image.open(path) as header:
                width, height = header.size
    except Image.DecompressionBombError as error:
        raise too_large from error
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', None) or 'it is not an image'}.") from error
    if width * height > MAX_PIXELS:
        raise too_large
    return width, height


def _decode(path: Path, flags: int) -> Array:
    image_size(path)
    image = cv2.imdecode(np.fromfile(path, np.uint8), flags)
    if image is None:
        raise InputError(f"Cannot read {path}: the image is damaged or cut short.")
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
