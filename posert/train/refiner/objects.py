"""The objects that the refiner trains on, each as surfels to draw and as ray-cast views to be seen."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from posert.arrays import Array
from posert.geometry import rotations
from posert.geometry.symmetry import Symmetry
from posert.render.generated.objects import random_grasper, random_object
from posert.render.mesh import Mesh
from posert.render.shape import Shape
from posert.render.sprites import Sprites, draw_sprites
from posert.render.surfels import shape_of
from posert.render.symmetries import find_symmetry

SPRITE_PX = 104


class Specimen(NamedTuple):
    """One object, scaled to a radius of 1 about its middle."""

    shape: Shape
    sprites: Sprites
    symmetry: Symmetry


def specimen_of(mesh: Mesh | None, views: int, seed: int, finds_symmetry: bool = False) -> Specimen:
    """Draw a mesh, or with None a generated object, from random sides."""
    rng = np.random.default_rng(seed)
    mesh = mesh or random_object(rng, machined_share=float(rng.choice([0, 0.3, 0.9], p=[0.5, 0.3, 0.2])))
    mesh = mesh.normalised()
    supersample = 2 if any(len(texture) > 2 * SPRITE_PX for texture in mesh.textures_bgr) else 1
    sprites = draw_sprites(mesh, _views(views, rng), SPRITE_PX, seed, supersample)
    return Specimen(shape_of(mesh), sprites, find_symmetry(mesh) if finds_symmetry else Symmetry())


def grasper_sprites(seed: int) -> Sprites:
    """Draw a generated hand or gripper."""
    rng = np.random.default_rng(seed)
    return draw_sprites(random_grasper(rng), _views(4, rng), SPRITE_PX, seed)


def specimen_jobs(meshes: Sequence[Mesh], generated: int, seed: int) -> list[tuple[Mesh | None, int, int]]:
    """Return arguments for `specimen_of`. Given meshes come stretched too, and fill a twelfth of the views."""
    rng, copies = np.random.default_rng(seed), generated // 48 + 1 if meshes else 0
    given = [meshes[index % len(meshes)].stretched(np.exp(rng.normal(0, 0.15, 3))) for index in range(copies)]
    jobs: list[tuple[Mesh | None, int]] = [(None, 8)] * generated + [(mesh, 32) for mesh in given]
    return [(*jobs[index], seed * 100_003 + index) for index in rng.permutation(len(jobs)).tolist()]


def _views(count: int, rng: np.random.Generator) -> Array:
    return rotations.normalise(rng.normal(size=(count, 4)))
