"""An object to be learnt: its mesh, its photographs, or both."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from posert.arrays import Array
from posert.data.images import image_size
from posert.data.sample import Sample, is_held_out
from posert.geometry.symmetry import Symmetry
from posert.onboarding.codebook_crops import PosedCrops, photographed_crops, rendered_crops
from posert.render.shape import Shape
from posert.render.surfels import shape_of

if TYPE_CHECKING:
    from posert.render.mesh import Mesh
    from posert.render.raycast import Renderer

_SMALLEST_FRAME_PX = 200


@dataclass(frozen=True, eq=False)
class TrainingObject:
    """All that is given about one object."""

    label: str
    symmetry: Symmetry
    mesh: Mesh | None = None
    photographs: tuple[Sample, ...] = ()
    held_out_images: frozenset[Path] = frozenset()
    """Shared by all objects, so that no network trains on any part of a frame that another is judged on."""

    @property
    def held_out(self) -> Array:
        """Mark the photographs that are kept out of training. If the shared images do not suit, it picks its own."""
        marks = np.array([sample.image in self.held_out_images for sample in self.photographs], bool)
        return marks if 0 < 2 * marks.sum() <= len(marks) else is_held_out(len(marks))

    def held_out_photographs(self) -> list[Sample]:
        """Return the photographs that are kept out of training."""
        return list(compress(self.photographs, self.held_out))

    def full_frames(self) -> list[Sample]:
        """Return the photographs that a detector can learn from: boxes in images that are more than crops."""
        boxed = (sample for sample in self.photographs if sample.box_xyxy is not None)
        return [sample for sample in boxed if min(image_size(sample.image)) >= _SMALLEST_FRAME_PX]

    def posed_crops(
        self, size_px: int, *, upright: bool, rgbd: bool, spacing_deg: float, shape: Shape | None = None
    ) -> Iterator[PosedCrops]:
        """Yield the crops of its codebook. Its mesh is ray cast, as in training, unless its `shape` is given."""
        if self.mesh is not None:
            renderer = shape or _ray_caster(self.mesh)
            yield from rendered_crops(
                renderer, self.symmetry, size_px, upright=upright, rgbd=rgbd, spacing_deg=spacing_deg
            )
        yield from photographed_crops(self.photographs, size_px, rgbd=rgbd)

    def shape(self) -> Shape | None:
        """Return what is drawn and placed, if there is a mesh."""
        return shape_of(self.mesh) if self.mesh else None


def _ray_caster(mesh: Mesh) -> Renderer:
    from posert.render.raycast import Renderer

    return Renderer(mesh)
