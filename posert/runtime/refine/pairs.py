"""The refiner's input: a drawing, and the frame's crop through the same virtual camera."""

from functools import cache

import cv2
import numpy as np

from posert.arrays import Array
from posert.model.model import PAIR_CHANNELS
from posert.render.shape import exposure
from posert.render.splat import Drawing

PAIR_PX = 80
CHANNELS, CROP_CHANNELS = PAIR_CHANNELS, 4
"""The crop's BGR and how much each pixel is coloured as the object; then the drawn BGR, coverage, normal and depth."""
NORMAL_X = 8
CELL_PX = 4
"""The side of the cells for which the network gives an offset."""
CELLS_ACROSS = PAIR_PX // CELL_PX
CELL_TO_PIXEL = np.array([[CELL_PX, 0, (CELL_PX - 1) / 2], [0, CELL_PX, (CELL_PX - 1) / 2], [0, 0, 1]])
CELL_MIDDLES = np.array([[x, y, 1] for y in range(CELLS_ACROSS) for x in range(CELLS_ACROSS)]).dot(CELL_TO_PIXEL.T)
DEPTH_SAMPLES = np.arange(PAIR_PX**2).reshape(PAIR_PX, PAIR_PX)[1::3, 1::3].ravel()
"""The pixels, counted row by row, whose surfels are compared with depth."""

_COLOURS = 16**3
_HIGH_HALVES, _SIDE_BY_SIDE = np.uint32(0xF0F0F0), np.uint32(1 | 1 << 12 | 1 << 24)


def pair(crop_bgr: Array, drawing: Drawing, out: Array) -> Array:
    """Fill a contiguous (size, size, CHANNELS) uint8 array, and return its first four channels."""
    gain = exposure(sum(cv2.mean(crop_bgr, drawing.mask)) / 3)
    crop: Array = cv2.cvtColor(cv2.convertScaleAbs(crop_bgr, alpha=gain), cv2.COLOR_BGR2BGRA)
    crop[..., 3] = _likeness(crop, drawing.mask)
    cv2.merge([part.view(np.int32)[..., 0] for part in (crop, drawing.paint, drawing.surface)], out.view(np.int32))
    return crop


def _likeness(crop_bgra: Array, mask: Array) -> Array:
    """Return the share, of 255, of each pixel's colour that lies under the drawing.

    That outlines a plain object, even one of no known colour.
    """
    # One product brings the upper four bits of blue, green and red together, in the word's top twelve.
    colours = ((crop_bgra.view("<u4")[..., 0] & _HIGH_HALVES) * _SIDE_BY_SIDE >> 20).astype(np.intp)
    under, everywhere = (np.bincount(each, minlength=_COLOURS) for each in (colours[mask > 0], colours.ravel()))
    shares: Array = cv2.divide(under.astype(np.int32) + 1, everywhere.astype(np.int32) + 3, scale=255)
    likeness: Array = shares.take(colours)
    return likeness


def drawing_in(image: Array, focal_px: float) -> Drawing:
    """Recover what a pair shows of its drawing, taking the object's middle to be the picture's."""
    paint, surface, size_px = image[..., CROP_CHANNELS:NORMAL_X], image[..., NORMAL_X:], len(image)
    mask, depth_px = (paint[..., 3] > 0) * np.uint8(255), (surface[..., 3] - np.float32(128)) * (size_px / 127)
    return Drawing(paint, surface, mask, depth_px, np.zeros_like(mask), focal_px, (size_px / 2, size_px / 2))


def cells_of(drawing: Drawing) -> Array:
    """Return (4, cells) float32, row by row.

    They hold each cell's x and y from the object's middle and its mean depth, in pixels, and its covered share.
    """
    side = len(drawing.mask) // CELL_PX
    cells = _cell_centres(side) - np.array([*drawing.axis_px, 0, 0], np.float32)[:, None]
    np.divide(cell_means(drawing.mask), np.float32(255), out=cells[3])
    np.divide(cell_means(drawing.depth_px), np.maximum(cells[3], 1e-3), out=cells[2])
    return cells


def cell_means(picture: Array) -> Array:
    """Average a picture of one channel, or of four, to (cells,) or (cells, 4)."""
    for _ in range(CELL_PX.bit_length() - 1):  # OpenCV vectorises halving, and no other factor
        picture = cv2.resize(picture, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    return picture.reshape(-1, *picture.shape[2:])


@cache
def _cell_centres(side: int) -> Array:
    centres = np.zeros((4, side, side), np.float32)
    centres[1], centres[0] = (np.indices((side, side)) + 0.5) * CELL_PX
    return centres.reshape(4, -1)


def depth_samples(drawing: Drawing) -> Array:
    """Return the surfel at each of `DEPTH_SAMPLES`, or -1 off the object."""
    return np.where(drawing.mask.take(DEPTH_SAMPLES), drawing.surfels.take(DEPTH_SAMPLES), -1)
