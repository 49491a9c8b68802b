"""A triangle mesh with its colours."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.sparse import csr_matrix

from posert.arrays import Array
from posert.geometry.hull import outermost
from posert.geometry.rotations import normalise

_CREASE_COSINE = 0.75


@dataclass(frozen=True, eq=False)
class Mesh:
    """Triangles in metres, in the object's own frame. With neither colours nor textures it is shape only."""

    vertices_m: Array
    """(v, 3)"""
    faces: Array
    """(f, 3) vertex indices."""
    colours_bgr: Array | None = None
    """(f, 3, 3) from 0 to 1 at each face's corners. They multiply the texture."""
    uv: Array | None = None
    """(f, 3, 2) texture coordinates, with v upwards."""
    textures_bgr: tuple[Array, ...] = ()
    face_texture: Array | None = None
    """(f,) index into the textures, or -1."""

    @cached_property
    def bounds_m(self) -> Array:
        """(2, 3) lowest and highest corner."""
        return np.stack([self.vertices_m.min(0), self.vertices_m.max(0)])

    @cached_property
    def centre_m(self) -> Array:
        """The middle of the bounds."""
        centre: Array = self.bounds_m.mean(0)
        return centre

    @cached_property
    def radius_m(self) -> float:
        """The distance from the centre to the furthest vertex."""
        return float(np.linalg.norm(self.vertices_m - self.centre_m, axis=1).max())

    @cached_property
    def area_vectors(self) -> Array:
        """(f, 3) face normals, as long as the faces are large."""
        a, b, c = self.vertices_m[self.faces].transpose(1, 0, 2)
        return np.cross(b - a, c - a) / 2

    @cached_property
    def corner_normals(self) -> Array:
        """(f, 3, 3) normals, smooth except at creases, whichever way each face winds."""
        flat = normalise(self.area_vectors + 1e-30)
        welded = np.unique(self.vertices_m, axis=0, return_inverse=True)[1].reshape(-1)[self.faces]
        corners = np.arange(welded.size)
        gather = csr_matrix((np.ones(welded.size), (welded.ravel(), corners // 3)))
        # Summing n nT rather than n makes the sum blind to flipped faces.
        spread = gather @ (self.area_vectors[:, :, None] * flat[:, None, :]).reshape(-1, 9)
        smooth = spread.reshape(-1, 3, 3)[welded]
        smooth = normalise((smooth @ smooth @ flat[:, None, :, None])[..., 0] + 1e-30)
        is_smooth = (smooth * flat[:, None]).sum(-1, keepdims=True) > _CREASE_COSINE
        return np.where(is_smooth, smooth, flat[:, None]).astype(np.float32)

    @cached_property
    def hull_m(self) -> Array:
        """(k, 3) the outermost vertices, enough to give the outline from any side."""
        return outermost(self.vertices_m)

    def colour_at(self, faces: Array, weights: Array) -> Array:
        """Return (n, 3) BGR at points given by face and (n, 3) barycentric weights."""
        if self.colours_bgr is None:
            return np.full((len(faces), 3), 0.7, np.float32)
        colour: Array = np.einsum("nc,nck->nk", weights, self.colours_bgr.take(faces, 0))
        if self.uv is not None and self.face_texture is not None:
            uv, which = np.einsum("nc,nck->nk", weights, self.uv.take(faces, 0)) % 1, self.face_texture.take(faces)
            for index, texture in enumerate(self.textures_bgr):
                hit, (height, width) = which == index, texture.shape[:2]
                x, y = (uv[hit, 0] * width).astype(int), ((1 - uv[hit, 1]) * height).astype(int)
                colour[hit] *= texture[np.minimum(y, height - 1), np.minimum(x, width - 1)] / np.float32(255)
        return colour

    def sample(self, count: int, rng: np.random.Generator) -> tuple[Array, Array, Array]:
        """Return (count, 3) points spread evenly over the surface, their face normals and their colours."""
        area = np.cumsum(np.linalg.norm(self.area_vectors, axis=1))
        faces = np.searchsorted(area, (np.arange(count) + rng.random(count)) / count * area[-1])
        weights = rng.dirichlet(np.ones(3), count)
        points = np.einsum("nc,nck->nk", weights, self.vertices_m[self.faces[faces]])
        return points, normalise(self.area_vectors[faces]), self.colour_at(faces, weights)

    def normalised(self) -> "Mesh":
        """Return a copy with its middle at the origin and a radius of 1."""
        return replace(self, vertices_m=(self.vertices_m - self.centre_m) / self.radius_m)

    def stretched(self, scale_xyz: Array) -> "Mesh":
        """Return a copy scaled along each axis."""
        return replace(self, vertices_m=self.vertices_m * scale_xyz)
