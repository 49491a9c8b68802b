"""Draw each pose, and compare the drawing with the frame. This is the part of a step that a GPU can take over."""

from collections.abc import Callable, Sequence
from itertools import tee
from typing import NamedTuple

import numpy as np

from posert.arrays import Array, Network, sigmoid
from posert.geometry.camera import Camera
from posert.geometry.crop import resample
from posert.render.facing import FacingView, face_object
from posert.render.splat import PADDING
from posert.runtime.estimate import Estimate
from posert.runtime.observation import Observation
from posert.runtime.refine import pairs
from posert.runtime.refine.overlap import Overlap
from posert.runtime.refine.print_match import print_match
from posert.runtime.refine.solve import solve_cells

_CLOSE_PADDING = 1.15  # once a step has been taken, detail counts for more than room
_CORNERS = np.array([[0.0, 0, 1], [pairs.PAIR_PX, 0, 1], [0, pairs.PAIR_PX, 1], [pairs.PAIR_PX, pairs.PAIR_PX, 1]])


class Comparison(NamedTuple):
    """One row per start, in the virtual camera that faces it."""

    turn: Array
    """(n, 3, 3) virtual camera to real camera."""
    rays: Array
    """(n, 3, 3) the drawing's pixels to rays in the real camera."""
    focal_px: Array
    """(n,)"""
    change: Array
    """(n, 6) as `solve` has it."""
    covariance: Array
    """(n, 6, 6)"""
    misfit: Array
    """(n,)"""
    log_odds: Array
    """(n, 2) the network's, of a match and of being in reach."""
    covered: Array
    """(n, cells) the share of each cell that the drawing covers."""
    shown: Array
    """(n, cells) the chance that nothing hides each cell; 0 off the drawing, and outside the frame."""
    contrast: Array
    """(n,) of the drawing's print."""
    correlation: Array
    """(n,) of that print with the frame's."""
    surfels: Array | None
    """(n, samples) the surfel at each of `pairs.DEPTH_SAMPLES`, or -1 off the drawing. Only depth needs them."""


Comparer = Callable[[Observation, Sequence[Estimate]], Comparison]
"""Takes one or more starts that `can_face` accepts, and changes none of them."""


def padding_of(start: Estimate) -> float:
    """Return the padding of a start's drawing."""
    return _CLOSE_PADDING if start.fit else PADDING


def compare(
    network: Network, observation: Observation, starts: Sequence[Estimate], overlap: Overlap | None = None
) -> Comparison:
    """Compare on the CPU, around a network that runs anywhere. With an `overlap`, that runs all but single starts."""
    assert observation.camera is not None
    made, kept = tee(_pair(observation, start) for start in starts)
    images = (each.image for each in made)
    outputs = overlap(images) if overlap and len(starts) > 1 else network(np.concatenate(list(images)))
    views, _, colours = zip(*kept, strict=True)
    rays, focal_px = np.array([view.rays for view in views]), np.array([view.drawing.focal_px for view in views])
    cells = np.array([pairs.cells_of(view.drawing) for view in views])
    in_frame = (cells[:, 3] > 0) & _cells_in_frame(rays, observation.camera, observation.frame_bgr.shape)
    shown = sigmoid(outputs["visible"]) * in_frame
    return Comparison(
        np.array([view.turn for view in views]),
        rays,
        focal_px,
        *solve_cells(cells, focal_px, outputs, in_frame),
        outputs["fit"][:, :2],
        cells[:, 3],
        shown,
        *print_match(np.array(colours), shown * (cells[:, 3] == 1)),
        None if observation.depth_m is None else np.array([pairs.depth_samples(view.drawing) for view in views]),
    )


class _Pair(NamedTuple):
    view: FacingView
    image: Array
    """The network's input, as a batch of one."""
    colours: Array
    """One row of what `print_match` takes."""


def _pair(observation: Observation, start: Estimate) -> _Pair:
    assert start.obj.shape is not None and start.centre_m is not None and observation.camera is not None
    view = face_object(start.obj.shape, start.rotation, start.centre_m, pairs.PAIR_PX, padding_of(start))
    assert view is not None
    (crop,) = resample(observation.pixels_bgr, observation.camera, view.rays[None], pairs.PAIR_PX)
    image = np.empty((1, pairs.PAIR_PX, pairs.PAIR_PX, pairs.CHANNELS), np.uint8)
    colours = np.empty((2 * pairs.CROP_CHANNELS, pairs.CELLS_ACROSS**2), np.float32)
    colours[: pairs.CROP_CHANNELS] = pairs.cell_means(pairs.pair(crop, view.drawing, image[0])).T
    colours[pairs.CROP_CHANNELS :] = pairs.cell_means(view.drawing.paint).T
    return _Pair(view, image, colours)


def _cells_in_frame(rays: Array, camera: Camera, frame_shape: tuple[int, ...]) -> Array | bool:
    height, width = frame_shape[:2]
    corners = rays.dot(_CORNERS.T).transpose(0, 2, 1).reshape(-1, 3)
    places = zip(camera.project(corners).tolist(), corners[:, 2].tolist(), strict=True)
    if all(0 < x < width and 0 < y < height and z > 0 for (x, y), z in places):
        return True
    aimed = (rays @ pairs.CELL_MIDDLES.T).transpose(0, 2, 1)
    x, y = camera.project(aimed).transpose(2, 0, 1)
    inside: Array = (x > 0) & (x < width) & (y > 0) & (y < height) & (aimed[..., 2] > 0)
    return inside
