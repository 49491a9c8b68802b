"""Whether a drawing's print is the crop's. A box half a turn off has the right outline, and only this is wrong."""

import cv2
import numpy as np

from posert.arrays import Array
from posert.runtime.refine.pairs import CELL_PX, CROP_CHANNELS

_STRONG_PRINT = 30.0  # the deviation of the cells' colours, of 255, at which a print counts in full


def print_match(images: Array, weights: Array) -> tuple[Array, Array]:
    """Return each pair's contrast of print, from 0 to 1, and its correlation with the crop, over (n, cells) weights."""
    count, size_px = images.shape[:2]
    tall = images.reshape(count * size_px, size_px, -1)
    cells = cv2.resize(tall, (size_px // CELL_PX, count * size_px // CELL_PX), interpolation=cv2.INTER_AREA)
    cells = cells.reshape(count, -1, tall.shape[2])[..., : CROP_CHANNELS + 3].astype(np.float32)
    shares = (weights / (weights.sum(1, keepdims=True) + 1e-6))[:, None].astype(np.float32)
    cells -= shares @ cells
    moments = cells.transpose(0, 2, 1) * shares @ cells
    crop, paint = slice(3), slice(CROP_CHANNELS, None)
    seen, drawn, both = (moments[:, a, b].trace(0, 1, 2) / 3 for a, b in ((crop, crop), (paint, paint), (crop, paint)))
    return np.minimum(np.sqrt(drawn) / _STRONG_PRINT, 1), both / np.sqrt((seen + 4) * (drawn + 4))
