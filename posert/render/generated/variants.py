"""New members of a category, made from its few CAD models. All have +z up, and are symmetric about x = 0."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import coo_matrix
from scipy.sparse.csgraph import connected_components

from posert.arrays import Array
from posert.render.mesh import Mesh

_LARGE_PART = 0.08  # of the surface
_KNOTS = np.linspace(-1, 1, 5)


def random_variant(models: Sequence[Mesh], rng: np.random.Generator) -> Mesh:
    """Take a model, drop some of its small parts, borrow some of another's, and bend the whole.

    Each face's colour is a code for its part, which a part shares with its mirror image: blue is a number from 0 to 1
    to choose its paint by, and green is its share of the surface.
    """
    own, other = (models[index] for index in rng.integers(len(models), size=2))
    points, faces, codes = _some_parts(own, rng, kept=1 - 0.4 * rng.random() ** 2, is_whole=True)
    if other is not own and rng.random() < 0.3:
        more_points, more_faces, more_codes = _some_parts(other, rng, kept=0.4, is_whole=False)
        faces, codes = np.vstack([faces, more_faces + len(points)]), np.vstack([codes, more_codes])
        points = np.vstack([points, more_points])
    used, faces = np.unique(faces, return_inverse=True)
    sides = np.ptp(own.bounds_m, axis=0) * np.exp(rng.normal(0, 0.14, 3))
    return Mesh(_bent(points[used], rng) * sides, faces.reshape(-1, 3), codes[:, None].repeat(3, 1)).normalised()


def _some_parts(model: Mesh, rng: np.random.Generator, kept: float, *, is_whole: bool) -> tuple[Array, Array, Array]:
    """Return vertices from -1 to 1, and the faces and codes of a share of the small parts. The large make it whole."""
    points, welded = np.unique(model.vertices_m, axis=0, return_inverse=True)
    points = (points - model.centre_m) / (np.ptp(model.bounds_m, axis=0) / 2 + 1e-9)
    faces = welded.reshape(-1)[model.faces]
    edges = coo_matrix((np.ones(faces.size), (faces.ravel(), np.roll(faces, 1, 1).ravel())), (len(points),) * 2)
    parts = connected_components(edges, directed=False)[1][faces[:, 0]]
    areas = np.linalg.norm(model.area_vectors, axis=1) + 1e-20
    part_areas = np.bincount(parts, areas) + 1e-20
    middles = np.stack([np.bincount(parts, areas * along) for along in points[faces].mean(1).T], 1)
    middles = middles / part_areas[:, None]
    middles[:, 0] = np.abs(middles[:, 0])
    shares = part_areas / part_areas.sum()
    kinds = np.unique(np.column_stack([middles * 6, np.log(shares)]).round(), axis=0, return_inverse=True)[1].ravel()
    chances = rng.random((kinds.max() + 1, 2))[kinds]
    is_large = (shares > _LARGE_PART) | (shares == shares.max())
    shown = np.where(is_large, is_whole, chances[:, 0] < kept)[parts]
    codes = np.column_stack([chances[:, 1], shares, np.zeros_like(shares)]).astype(np.float32)
    return points, faces[shown], codes[parts[shown]]


def _bent(points: Array, rng: np.random.Generator) -> Array:
    """Change proportions along the length and the height, and taper, sweep and lean, in ways that keep the axes."""

    def respaced(values: Array) -> Array:
        places = np.cumsum(np.exp(rng.normal(0, 0.18, len(_KNOTS))))
        moved: Array = np.interp(values, _KNOTS, (places - places[0]) / np.ptp(places) * 2 - 1)
        return moved

    def swell(values: Array) -> Array:
        factors: Array = np.exp(np.polyval(rng.normal(0, (0.08, 0.03, 0)), values))
        return factors

    x, y, z = points[:, 0], respaced(points[:, 1]), respaced(points[:, 2])
    sweep, rise = rng.normal(0, 0.04, 2)[:, None] * np.abs(x)
    return np.column_stack([x * swell(y) * swell(z), y * swell(z) + sweep, (z + 1) * swell(y) - 1 + rise])
