"""Finding a mesh's symmetries, colour included."""

from itertools import combinations

import numpy as np
from scipy.spatial import KDTree

from posert.arrays import Array
from posert.geometry import rotations
from posert.geometry.symmetry import Symmetry
from posert.render.mesh import Mesh

_SHAPE_TOLERANCE = 0.03  # of the radius: about a pixel in a crop
_COLOUR_TOLERANCES = ((0.2, 0.08), (0.55, 0.01))  # a difference, and its allowed share: scans have baked highlights
_SPIN_PROBES_DEG = (17.0, 41.0, 103.0, 163.0)


class _Samples:
    """Points on the surface, centred and scaled to radius 1, to try turns on."""

    def __init__(self, mesh: Mesh) -> None:
        points, self.normals, self.colours = mesh.sample(40_000, np.random.default_rng(0))
        self.centre_m = points.mean(0)
        self.points = (points - self.centre_m) / mesh.radius_m
        self.tree = KDTree(self.points)

    def survive(self, turn_xyzw: Array) -> bool:
        """Say whether all but half a percent of the surface lands on itself, and nearly all on its own colour."""
        for stride in (400, 13):  # a quick look first: most turns fail at once
            turned = self.points[::stride] @ rotations.to_matrix(turn_xyzw).T
            distances, nearest = self.tree.query(turned, 4, distance_upper_bound=3 * _SHAPE_TOLERANCE)
            if np.isinf(distances).any(1).mean() > 0.005:
                return False
            nearest = nearest.clip(max=len(self.points) - 1)
            off_plane = np.abs(((turned[:, None] - self.points[nearest]) * self.normals[nearest]).sum(-1)).min(1)
            misplaced = np.maximum(off_plane, distances[:, 0] / 1.5) > _SHAPE_TOLERANCE
            recoloured = np.abs(self.colours[::stride, None] - self.colours[nearest]).max(-1).min(1)
            slack = 0.05 * (stride > 100)
            is_recoloured = any((recoloured > step).mean() > share + slack for step, share in _COLOUR_TOLERANCES)
            if misplaced.mean() > 0.005 + slack or is_recoloured:
                return False
        return True

    def candidate_axes(self) -> Array:
        """Return the principal axes, the mesh's own, and those of and between its largest flat sides."""
        flats, rest = list[Array](), self.normals[::20]
        while len(flats) < 8 and len(rest):
            alike = np.abs(rest @ rest.T) > 0.9995
            best = alike.sum(1).argmax()
            if alike[best].sum() < 60:
                break
            flats.append(rest[best])
            rest = rest[~alike[best]]
        between = [a + sign * b for a, b in combinations(flats, 2) for sign in (1, -1)]
        principal = np.linalg.eigh(self.points.T @ self.points)[1].T
        axes = rotations.normalise(np.array([*flats, *np.eye(3), *principal, *between]))
        distinct: Array = axes[(np.abs(axes @ axes.T) > 0.999999).argmax(0) == np.arange(len(axes))]
        return distinct


def find_symmetry(mesh: Mesh) -> Symmetry:
    """Return the turns under which the mesh looks the same at the size that networks see it."""
    samples = _Samples(mesh)
    axes, turns = samples.candidate_axes(), list[Array]()

    def survives(axis: Array, angle_deg: float) -> bool:
        return samples.survive(rotations.from_rotvec(axis * np.radians(angle_deg)))

    spin_axis = next((axis for axis in axes if all(survives(axis, angle) for angle in _SPIN_PROBES_DEG)), None)
    if spin_axis is not None:  # all that can remain is to turn it end over end
        across = rotations.normalise(np.cross(spin_axis, np.eye(3)[np.abs(spin_axis).argmin()]))
        turns = [np.append(across, 0)] if survives(across, 180) else []
        return Symmetry.generated_by(turns, spin_axis, samples.centre_m)
    symmetry = Symmetry()
    for axis in axes:
        for order in range(12, 1, -1):
            if all(survives(axis, 360 * step / order) for step in range(1, order // 2 + 1)):
                turn = rotations.from_rotvec(axis * 2 * np.pi / order)
                if symmetry.angle_deg(turn, rotations.IDENTITY) > 10:
                    wider = Symmetry.generated_by([*turns, turn], None, samples.centre_m)
                    if all(samples.survive(member) for member in wider.sampled_xyzw):
                        symmetry, turns = wider, [*turns, turn]
                break
    return symmetry
