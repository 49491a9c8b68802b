"""Drawing surfels as a graph. `render.splat` is the host's version, and says why each step is there."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from posert.graphs.tracer import Graph, Tensor, concatenate
from posert.render.shape import Shape
from posert.render.splat import EMPTY, GRAZING, MIDDLE, STEPS_PER_RADIUS, WIDEST_SPACING_PX

_HALF_WORD = 1 << 16
_LANES, _ROUNDS = 2, 8


class Drawn(NamedTuple):
    """Drawings, with their pixels in a row."""

    channels: Tensor
    """(n, 8, pixels) the paint and the surface."""
    mask: Tensor
    """(n, 1, pixels) 1 on the object."""
    depth_px: Tensor
    """(n, 1, pixels)"""
    surfels: Tensor
    """(n, pixels) -1 off the object."""
    focal_px: Tensor
    """(n, 1, 1)"""
    axis_px: Tensor
    """(n, 2, 1)"""


def draw(graph: Graph, shapes: Sequence[Shape], size_px: int) -> Drawn:
    """Add the inputs `shape`, an index into `shapes`, `rotation`, and `view`: the distance and the padding."""
    which = graph.input("shape", np.int32, "batch")
    rotation = graph.input("rotation", np.float32, "batch", 3, 3)
    view = graph.input("view", np.float32, "batch", 2)[:, :, None]
    distance_m, padding = view[:, :1], view[:, 1:]
    count = max(len(shape.normals) for shape in shapes)  # smaller shapes are padded, with surfels that are left out
    numbers = np.random.default_rng(0).permutation(count)  # `_least` is slowest on surfels in order of depth
    points, planes, texels, sizes = (
        graph.constant(table, np.float32).take(which, 0)
        for table in (
            [shape.centred_m.T[:3].take(numbers, 1, mode="wrap") for shape in shapes],
            [shape.planes.take(numbers, 1, mode="wrap") for shape in shapes],
            [np.hstack(shape.texels)[:-1, [0, 1, 2, 4, 5, 6]].T.take(range(count), 1, mode="wrap") for shape in shapes],
            [[[shape.spacing_m], [shape.radius_m / STEPS_PER_RADIUS], [len(shape.normals)]] for shape in shapes],
        )
    )
    spacing_m, step_m, own_count = sizes[:, :1], sizes[:, 1:2], sizes[:, 2:]

    facing = planes[:, 3:] / distance_m - rotation[:, 2:].dot(planes[:, :3]) + GRAZING
    is_front = (facing > 0).op("Or", facing.reduce("Max", 2, keepdims=True) < 1e-30)
    is_front = is_front.op("And", own_count > numbers[None, None])
    turned = rotation.dot(points)
    flat = turned[:, :2] / (turned[:, 2:] + distance_m)
    low = flat.where(is_front, 1e9).reduce("Min", 2, keepdims=True)
    high = flat.where(is_front, -1e9).reduce("Max", 2, keepdims=True)
    extent = (high - low).reduce("Max", 1, keepdims=True).op("Max", 1e-9)
    focal_px = (size_px / (padding * extent)).op("Min", WIDEST_SPACING_PX * distance_m / spacing_m)
    axis_px = (size_px - focal_px * (low + high)) / 2
    fine_px = 2 * size_px
    pixel = ((flat * focal_px + axis_px) * 2).astype(np.int32).clip(0, fine_px - 1)
    packed = (turned[:, 2] / step_m[:, 0] + MIDDLE).astype(np.int32) * _HALF_WORD + numbers[None]
    fine = _least(packed.where(is_front[:, 0], EMPTY), pixel[:, 1] * fine_px + pixel[:, 0], fine_px**2)
    fine = fine.reshape(fine_px, fine_px)

    steps_per_px = distance_m / (focal_px * step_m)
    nearest = fine[:, ::2].op("Min", fine[:, 1::2])
    nearest = nearest[:, :, ::2].op("Min", nearest[:, :, 1::2])
    closed = _filtered(_filtered(nearest, "Min", -1), "Max", 1)
    nearest = closed.where(nearest - closed > (3 * steps_per_px).astype(np.int32) * _HALF_WORD, nearest)
    square_mask = (nearest < EMPTY).astype(np.float32)
    covered = _filtered(_filtered((fine < EMPTY).astype(np.float32), "Max", -1, 1), "Min", -1, 1)
    covered = covered.reshape(size_px, 2, size_px, 2).reduce("Mean", 2, 4)
    covered = covered.op("Max", _filtered(square_mask, "Min", -1, 1)).reshape(1, size_px**2)

    mask, nearest = square_mask.reshape(1, size_px**2), nearest.reshape(size_px**2)
    surfels = (nearest % _HALF_WORD).clip(0, count - 1)
    looks = texels.take_along(surfels[:, None].op("Expand", graph.constant([1, 6, 1], np.int64)), 2) * mask
    depth_px = (nearest / _HALF_WORD - MIDDLE).astype(np.float32)[:, None] * mask / steps_per_px
    surface = (concatenate([rotation.dot(looks[:, 3:]), depth_px * (127 / size_px)]) + 128).op("Abs")
    channels = concatenate([looks[:, :3], covered * 255, surface]).op("Round").clip(0, 255)
    return Drawn(channels, mask, depth_px, surfels.where(nearest < EMPTY, -1), focal_px, axis_px)


def _least(values: Tensor, places: Tensor, count: int) -> Tensor:
    """Return the least of (n, k) values at each of `count` places, or EMPTY.

    TensorRT's scatter has no minimum: of several writes to one place, any one stays. So each place has two lanes, and
    the values that are below the best so far write again. A round leaves about a third of them.
    """
    order = np.arange(values.shape[1])[None]
    lanes, aside = places + order % _LANES * count, _LANES * count + order
    empty: Tensor = values[:, :1] * 0 + np.full((1, _LANES * count + order.size), EMPTY)
    best = empty[:, :count]
    for _ in range(_ROUNDS):
        written = empty.op("ScatterElements", lanes.where(values < best.take_along(places, 1), aside), values, axis=1)
        for lane in range(_LANES):
            best = best.op("Min", written[:, lane * count : (lane + 1) * count])
    return best


def _filtered(pictures: Tensor, kind: str, *shifts: int) -> Tensor:
    """Erode (Min) or dilate (Max) square pictures, over each pixel and its neighbours at `shifts`."""
    side = pictures.shape[1]
    for axis in (1, 2):
        source = pictures
        for shift in shifts:
            pictures = pictures.op(kind, source.take((np.arange(side) + shift).clip(0, side - 1), axis))
    return pictures
