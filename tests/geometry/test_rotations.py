import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from posert.codebooks import grid
from posert.geometry import rotations
from posert.geometry.symmetry import Symmetry

turns = st.integers(0, 2**31).map(lambda seed: Rotation.from_quat(np.random.default_rng(seed).normal(size=4)))
angles = st.tuples(st.floats(0, 360), st.floats(-90, 90), st.floats(-180, 180)).map(np.array)


@given(turns, turns)
def test_algebra_matches_scipy(a, b):
    p, q = a.as_quat(), b.as_quat()
    assert np.allclose(rotations.to_matrix(rotations.multiply(p, rotations.invert(q))), (a * b.inv()).as_matrix())
    assert np.isclose(rotations.angle_deg(p, q), np.degrees((a * b.inv()).magnitude()), atol=1e-5)
    assert np.allclose(rotations.to_matrix(rotations.from_rotvec(a.as_rotvec())), a.as_matrix())
    assert rotations.angle_deg(rotations.from_matrix(a.as_matrix().round(4)), p) < 0.02


@given(angles)
def test_viewpoints_follow_the_pascal_formula(viewpoint):
    azimuth, elevation, theta = viewpoint
    turn = Rotation.from_euler("ZXZ", [theta, elevation - 90, -azimuth], degrees=True)
    assert np.allclose(rotations.to_matrix(rotations.from_angles(viewpoint)), np.diag([1, -1, -1]) @ turn.as_matrix())


@given(angles)
def test_angles_round_trip_to_the_same_rotation(viewpoint):
    q = rotations.from_angles(viewpoint)
    assert rotations.angle_deg(rotations.from_angles(rotations.to_angles(-q)), q) < 1e-4


@given(turns, st.floats(0, 360))
def test_a_spin_and_a_flip_cost_nothing_under_their_symmetry(turn, spin):
    twin = turn * Rotation.from_euler("ZX", [spin, 180], degrees=True)
    tilted = twin * Rotation.from_euler("X", 7, degrees=True)
    symmetry = Symmetry.parse("z+x2", np.zeros(3))
    assert symmetry.angle_deg(twin.as_quat(), turn.as_quat()) < 1e-3
    assert np.isclose(symmetry.angle_deg(tilted.as_quat(), turn.as_quat()), 7, atol=1e-3)


def test_the_grid_leaves_no_rotation_far_from_an_entry():
    views = grid.view_grid(286)
    entries = grid.rolled(views[:, None], grid.roll_grid(len(views), 12)).reshape(-1, 4)
    probes = rotations.normalise(np.random.default_rng(0).normal(size=(500, 4)))
    assert np.degrees(2 * np.arccos(np.abs(probes @ entries.T).max(1).min())) < 11


def test_upright_views_look_down_on_the_object():
    assert rotations.to_angles(grid.view_grid(100, upright=True))[:, 1].min() > -12


def test_the_quick_conversion_of_one_matrix_agrees_at_every_angle():
    turns = np.vstack([np.eye(4), rotations.normalise(np.random.default_rng(0).normal(size=(50, 4)))])
    found = np.array([rotations.from_exact_matrix(matrix) for matrix in rotations.to_matrix(turns)])
    assert np.allclose(np.abs((found * turns).sum(1)), 1) and (found[:, 3] >= 0).all()
