"""Fitting a whole frame into a detector's input."""

import cv2
import numpy as np

from posert.arrays import Array


def fitted_size(frame_shape: tuple[int, ...], size_wh: tuple[int, int]) -> tuple[tuple[int, int], float]:
    """Return the width and height that a frame has on the canvas, and the scale."""
    height, width = frame_shape[:2]
    scale = min(size_wh[0] / width, size_wh[1] / height)
    return (max(round(width * scale), 1), max(round(height * scale), 1)), scale


def letterbox(frame_bgr: Array, size_wh: tuple[int, int], fill: int = 0) -> tuple[Array, float]:
    """Scale a frame into the top left of a canvas, anti-aliased. Returns the canvas and the scale."""
    fitted_wh, scale = fitted_size(frame_bgr.shape, size_wh)
    if scale < 0.2:  # sampling at twice the goal touches a fraction of a large frame, and still averages 16 pixels
        frame_bgr = cv2.resize(frame_bgr, (2 * fitted_wh[0], 2 * fitted_wh[1]))
    while frame_bgr.shape[1] > 1.5 * fitted_wh[0] and frame_bgr.shape[0] > 1:
        halved = frame_bgr.shape[1] // 2, frame_bgr.shape[0] // 2
        frame_bgr = cv2.resize(frame_bgr, halved, interpolation=cv2.INTER_AREA)
    canvas = np.full((size_wh[1], size_wh[0], 3), fill, np.uint8)
    canvas[: fitted_wh[1], : fitted_wh[0]] = cv2.resize(frame_bgr, fitted_wh)
    return canvas, scale
