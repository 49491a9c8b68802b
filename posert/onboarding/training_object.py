"""An object to be learnt: its mesh, its photographs, or both."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from posert.data.sample import Sample
from posert.geometry.symmetry import Symmetry
from posert.onboarding.codebook_crops import PosedCrops, photographed_crops, rendered_crops
from posert.render.shape import Shape
from posert.render.surfels import shape_of

if TYPE_CHECKING:
    from posert.render.mesh import Mesh
    from posert.render.raycast import Renderer


@dataclass(frozen=True, eq=False)
class TrainingObject:
    """All that is given about one object."""

    label: str
    symmetry: Symmetry
    mesh: Mesh | None = None
    photographs: tuple[Sample, ...] = ()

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
