"""The graphs before and after the refiner's network. `refine.compare` is the host's version."""

from collections.abc import Sequence

import numpy as np

from posert.graphs.tracer import Graph, Tensor, concatenate
from posert.render.shape import Shape, exposure
from posert.runtime.device.drawing import draw
from posert.runtime.device.sampling import as_images, sample
from posert.runtime.refine.pairs import CELL_MIDDLES, CELL_PX, CELLS_ACROSS, DEPTH_SAMPLES, PAIR_PX
from posert.runtime.refine.solve import PRIOR, TAILS

_CELLS = CELLS_ACROSS**2


def pair_graph(shapes: Sequence[Shape]) -> bytes:
    """Build the graph that draws, crops along `turn` and pairs the two as `images`.

    `cells` holds what `pairs.cells_of` does, then 1 where a cell is in the frame, the crop's BGR and the drawing's.
    """
    graph = Graph("pairs")
    drawn, turn = draw(graph, shapes, PAIR_PX), graph.input("turn", np.float32, "batch", 3, 3)
    steps = turn[:, :, :2] / drawn.focal_px
    rays = concatenate([steps, steps.dot(0.5 - drawn.axis_px) + turn[:, :, 2:]], 2)
    sampled = sample(rays, PAIR_PX, PAIR_PX)
    area = drawn.mask.reduce("Sum", 2, keepdims=True).op("Max", 1)
    brightness = (sampled.bgr * drawn.mask).reduce("Sum", 1, 2, keepdims=True) / (3 * area)
    crop = (sampled.bgr * exposure(brightness)).op("Round").clip(0, 255)
    images = as_images(concatenate([crop, _likeness(crop, drawn.mask), drawn.channels]), PAIR_PX, PAIR_PX)

    layers = concatenate([drawn.depth_px, drawn.mask, sampled.source_px, crop, drawn.channels[:, :3]])
    means = layers.reshape(10, CELLS_ACROSS, CELL_PX, CELLS_ACROSS, CELL_PX).reduce("Sum", 3, 5).reshape(10, _CELLS)
    means = means / CELL_PX**2
    covered, source_px = means[:, 1:2], means[:, 2:4]
    margin_px = source_px.op("Min", sampled.frame_wh - source_px).reduce("Min", 1, keepdims=True)
    in_frame = (margin_px.op("Min", covered) > 0).astype(np.float32)
    places = (CELL_MIDDLES.T[None, :2] + 0.5) - drawn.axis_px
    return graph.serialise(
        images=images,
        cells=concatenate([places, means[:, :1] / covered.op("Max", 1e-3), covered, in_frame, means[:, 4:]]),
        rays=rays,
        focal_px=drawn.focal_px.reshape(),
        surfels=drawn.surfels.take(DEPTH_SAMPLES, 1),
    )


def _likeness(crop: Tensor, mask: Tensor) -> Tensor:
    """Count each of 4,096 colours with a product of two one-hot codes of 64, since no scatter adds."""
    colours = ((crop / 16).op("Floor") * np.array([256, 16, 1])[None, :, None]).reduce("Sum", 1)
    colours = colours.astype(np.int32).clip(0, 4095)
    high = (colours / 64)[:, None].op("Equal", np.arange(64)[None, :, None]).astype(np.float32)
    low = (colours % 64)[:, :, None].op("Equal", np.arange(64)[None, None]).astype(np.float32)
    shares = ((high * mask @ low + 1) * 255 / (high @ low + 3)).op("Round")
    likeness: Tensor = shares.reshape(4096).take_along(colours, 1)[:, None]
    return likeness


def equations_graph() -> bytes:
    """Build the graph from the network's outputs to the reweighted `normal` equations, and to what a score needs."""
    graph = Graph("equations")
    cells, focal_px = (
        graph.input("cells", np.float32, "batch", 11, _CELLS),
        graph.input("focal_px", np.float32, "batch"),
    )
    offsets, root = (graph.input(name, np.float32, "batch", n, _CELLS) for name, n in (("offsets", 2), ("root", 4)))
    visible, fit = graph.input("visible", np.float32, "batch", _CELLS), graph.input("fit", np.float32, "batch", 3)
    covered, weights = cells[:, 3], cells[:, 4:5]

    along_x, along_y = _jacobians(cells, focal_px.reshape(1, 1))
    along_x, along_y = concatenate([along_x, offsets[:, :1]]), concatenate([along_y, offsets[:, 1:]])
    root = (root * weights)[:, None]
    system = root[:, :, ::2] * along_x[:, :, None] + root[:, :, 1::2] * along_y[:, :, None]  # (n, 7, 2, cells)
    products = (system[:, :6, None] * system[:, None]).reduce("Sum", 3)
    share = (fit[:, 2:, None].clip(-6, 3) - 2).op("Exp")
    change = _solved(products.reduce("Sum", 3) * share + np.pad(PRIOR, ((0, 0), (0, 1)))[None])
    errors = system[:, 6] - (system[:, :6] * change[:, :, :, None]).reduce("Sum", 1)
    misfit = (errors * errors).reduce("Sum", 1, keepdims=True)
    trust = (TAILS + 2) / (TAILS + 2 + misfit)

    shown = visible.op("Sigmoid") * weights[:, 0]
    whole = shown.where(covered > 0.999, 0)[:, None]
    whole = whole / (whole.reduce("Sum", 2, keepdims=True) + 1e-6)
    centred = cells[:, 5:] - (cells[:, 5:] * whole).reduce("Sum", 2, keepdims=True)
    moments = concatenate([centred * centred, centred[:, :3] * centred[:, 3:]]) * whole
    return graph.serialise(
        normal=(products * trust[:, None]).reduce("Sum", 3) * share,
        misfit=misfit.reduce("Sum", 1, 2) / (weights.reduce("Sum", 1, 2) + 1),
        covered=covered,
        shown=shown,
        moments=moments.reshape(3, 3 * _CELLS).reduce("Sum", 2) / 3,
    )


def _jacobians(cells: Tensor, focal_px: Tensor) -> tuple[Tensor, Tensor]:
    u, v, depth = cells[:, :1], cells[:, 1:2], cells[:, 2:3]
    nearness = 1 / (1 + depth / focal_px)
    lever, uv, zero = depth * nearness, u * v / focal_px, depth * 0
    return (
        concatenate([-uv, lever + u * u / focal_px, -v, nearness, zero, -u * nearness]),
        concatenate([-lever - v * v / focal_px, uv, u, zero, nearness, -v * nearness]),
    )


def _solved(equations: Tensor) -> Tensor:
    """Solve (n, 6, 7) equations by Gauss-Jordan elimination. They are positive definite, so need no pivoting."""
    for index, unit in enumerate(np.eye(6)):
        pivot = slice(index, index + 1)
        row = equations[:, pivot] / equations[:, pivot, pivot]
        equations = (equations - equations[:, :, pivot] * row) * (1 - unit[None, :, None]) + unit[None, :, None] * row
    return equations[:, :, 6:]
