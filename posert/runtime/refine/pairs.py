"""The refiner's input: a drawing, and the frame's crop through the same virtual camera."""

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

_BINS = [16, 16, 16]
_RANGES = [0, 256] * 3
_CHANNEL_MAP = [number for channel in range(CHANNELS) for number in (channel, channel)]


def pair(crop_bgr: Array, drawing: Drawing, out: Array) -> None:
    """Fill a (size, size, CHANNELS) uint8 array."""
    crop = cv2.convertScaleAbs(crop_bgr, alpha=exposure(sum(cv2.mean(crop_bgr, drawing.mask)) / 3))
    # The share of each colour's pixels that lie under the drawing outlines a plain object, even with no known colour.
    under, everywhere = (cv2.calcHist([crop], [0, 1, 2], mask, _BINS, _RANGES) for mask in (drawing.mask, None))
    shares = cv2.Mat((under + 1) / (everywhere + 3), wrap_channels=False)  # type: ignore[no-untyped-call]
    likeness = cv2.calcBackProject([crop], [0, 1, 2], shares, _RANGES, 255)
    cv2.mixChannels([crop, likeness, drawing.paint, drawing.surface], [out], _CHANNEL_MAP)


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
    cells = np.empty((4, side, side), np.float32)
    centres = np.arange(CELL_PX / 2, side * CELL_PX, CELL_PX)
    cells[0], cells[1] = centres - drawing.axis_px[0], (centres - drawing.axis_px[1])[:, None]
    cells[3] = cv2.resize(drawing.mask, (side, side), interpolation=cv2.INTER_AREA) / np.float32(255)
    cells[2] = cv2.resize(drawing.depth_px, (side, side), interpolation=cv2.INTER_AREA) / np.maximum(cells[3], 1e-3)
    return cells.reshape(4, -1)


def depth_samples(drawing: Drawing) -> Array:
    """Return the surfel at each of `DEPTH_SAMPLES`, or -1 off the object."""
    return np.where(drawing.mask.take(DEPTH_SAMPLES), drawing.surfels.take(DEPTH_SAMPLES), -1)
