"""Inputs in which a network finds something. A model file holds no pictures, so its objects are drawn."""

from collections.abc import Sequence
from itertools import cycle, islice

import cv2
import numpy as np

from posert.arrays import Array
from posert.backends.self_check import probe_inputs
from posert.geometry import rotations
from posert.geometry.crop import PADDING
from posert.model.model import Model, ObjectModel
from posert.render import splat
from posert.render.shape import Shape
from posert.runtime.refine.pairs import pair

_DISTANCE_RADII = 6
_GREY = 170
_OBJECTS_PER_FRAME = 3
_START_ERROR_RAD = 0.1


def example_inputs(model: Model, network: str, objects: Sequence[ObjectModel]) -> list[Array]:
    """Draw objects over patterns. Where none has a shape, as with categories, the patterns alone must do."""
    images, *others = probe_inputs(model, network)
    known = [obj for obj in objects if network != "detector" or obj.spec.detector_class is not None]
    shapes, rng = cycle(obj.shape for obj in known if obj.shape), np.random.default_rng(0)
    images = images // 2 + np.uint8(64)
    for image in images:
        height, width = image.shape[:2]
        if network == "detector":
            side_px = min(width // _OBJECTS_PER_FRAME, height)
            for place, shape in enumerate(islice(shapes, _OBJECTS_PER_FRAME)):
                top, left = rng.integers(height - side_px + 1), place * side_px
                _paint(image[top : top + side_px, left : left + side_px], shape, _any_rotation(rng), PADDING)
        elif drawn := next(shapes, None):
            rotation = _any_rotation(rng)
            _paint(image, drawn, rotation, splat.PADDING if network == "refiner" else PADDING)
            if network == "refiner":
                start = rotations.to_matrix(rotations.from_rotvec(rng.normal(0, _START_ERROR_RAD, 3))) @ rotation
                drawing = splat.draw(drawn, start, _DISTANCE_RADII * drawn.radius_m, width)
                pair(image[..., :3].copy(), drawing, image)
    return [images, *others]


def _any_rotation(rng: np.random.Generator) -> Array:
    return rotations.to_matrix(rotations.normalise(rng.normal(size=4)))


def _paint(square: Array, shape: Shape, rotation: Array, padding: float) -> None:
    """Draw a shape, lit from the camera, into a BGR picture, and its depth into any fourth channel."""
    distance_m, side_px = _DISTANCE_RADII * shape.radius_m, len(square)
    drawing = splat.draw(shape, rotation, distance_m, side_px, padding)
    rows, columns = np.nonzero(drawing.mask)
    box_px = max(np.ptp(rows), np.ptp(columns)) + 1 if len(rows) else side_px
    light = 0.6 + 0.45 * np.abs(drawing.surface[..., 2:3] / 127 - 1)
    colours = _GREY if shape.colours_bgr is None else shape.colours_bgr.take(drawing.surfels, 0, mode="clip")
    layers = np.dstack([colours * light * np.ones(3), drawing.surface[..., 3], drawing.mask]).astype(np.float32)
    # A coarse shape is drawn smaller than was asked.
    zoom = cv2.getRotationMatrix2D(((side_px - 1) / 2,) * 2, 0, side_px / padding / box_px)
    picture, cover = (cv2.warpAffine(part, zoom, (side_px, side_px)) for part in (layers[..., :4], layers[..., 4]))
    count = min(square.shape[2], 4)
    square[cover > 200, :count] = picture[cover > 200, :count].clip(0, 255)
