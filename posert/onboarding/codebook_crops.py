"""Codebooks from meshes and from posed photographs."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from posert.arrays import Array
from posert.codebooks import grid
from posert.codebooks.codebook import Codebook
from posert.data.sample import Sample, crop_samples
from posert.geometry import boxes, rotations
from posert.geometry.crop import PADDING, crop, face_boxes, with_depth
from posert.geometry.symmetry import Symmetry
from posert.render.shading import lit_plainly
from posert.render.shape import Shape
from posert.render.views import close_up, drawn_close_up

if TYPE_CHECKING:
    from posert.render.raycast import Renderer

PosedCrops = tuple[Array, Array]
"""Crops, and their rotations relative to the viewing ray."""

SPACING_DEG = 12.0
_DISTANCE_RADII = 9.0


def build_codebook(network: Callable[[Array], Mapping[str, Array]], batches: Iterator[PosedCrops]) -> Codebook:
    """Encode posed crops."""
    descriptors, quaternions = zip(*((network(crops)["descriptor"], turns) for crops, turns in batches), strict=True)
    return Codebook.of(np.concatenate(descriptors), np.concatenate(quaternions))


def rendered_crops(
    renderer: Renderer | Shape,
    symmetry: Symmetry,
    size_px: int,
    *,
    upright: bool = False,
    rgbd: bool = False,
    spacing_deg: float = SPACING_DEG,
) -> Iterator[PosedCrops]:
    """Draw each view of an even grid once, and crop it at every roll. A shape needs no ray caster."""
    count = round(4 * np.pi / np.radians(spacing_deg) ** 2 * (0.6 if upright else 1))
    views = grid.distinct_views(grid.view_grid(count, upright=upright), symmetry, spacing_deg)
    for view, rolls in zip(views, grid.roll_grid(len(views), spacing_deg), strict=True):
        if isinstance(renderer, Shape):
            shot = drawn_close_up(renderer, view, _DISTANCE_RADII, size_px * 3 // 2)
        else:
            shot = close_up(renderer, view, _DISTANCE_RADII, size_px, 2)
        turns = rotations.to_matrix(grid.rolled(rotations.IDENTITY, rolls))
        outlines = shot.camera.project(
            np.column_stack([shot.outline, np.ones(len(shot.outline))]) @ turns.swapaxes(1, 2)
        )
        faced = face_boxes(boxes.around(outlines) + 0.5, shot.camera)
        unrolled = faced._replace(rays=turns.transpose(0, 2, 1) @ faced.rays)
        # Crops are zero beyond the picture, so the grey goes in afterwards.
        cover = crop(shot.surface.mask, unrolled, size_px)[..., None]
        crops = crop(lit_plainly(shot.surface, 0.0), unrolled, size_px) + ((1 - cover.clip(0, 1)) * 127).astype(
            np.uint8
        )
        if rgbd:
            crops = with_depth(crops, shot.surface.depth_m, unrolled)
        yield crops, rotations.multiply(rotations.invert(faced.turn_xyzw), grid.rolled(view, rolls))


def photographed_crops(
    samples: Sequence[Sample], size_px: int, padding: float = PADDING, stretch: float = 0.0, *, rgbd: bool = False
) -> Iterator[PosedCrops]:
    """Crop posed photographs."""
    for start in range(0, len(samples), 64):
        batch = samples[start : start + 64]
        crops, views = crop_samples(batch, size_px, padding, stretch, rgbd=rgbd)
        turns = rotations.invert(np.concatenate([view.turn_xyzw for view in views]))
        yield crops, rotations.multiply(turns, np.array([sample.quaternion_xyzw for sample in batch]))
