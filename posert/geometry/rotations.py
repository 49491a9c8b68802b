"""Rotations as unit quaternions, `xyzw`, batched over any leading axes.

Products and matrices are bilinear in quaternions, so each is one multiplication by a constant table.
That keeps the per-frame path to a few numpy calls, and lets training use the same tables.
"""

import math

import numpy as np

from posert.arrays import Array, inner

IDENTITY = np.array([0.0, 0.0, 0.0, 1.0])
CONJUGATE = np.array([-1.0, -1.0, -1.0, 1.0])


def _product_table() -> Array:
    table = np.zeros((4, 4, 4))
    table[3] = table[:, 3] = np.eye(4)
    for i, j, k in ((0, 1, 2), (1, 2, 0), (2, 0, 1)):
        table[i, i, 3], table[i, j, k], table[j, i, k] = -1, 1, -1
    return table


_TABLE = _product_table()
PRODUCT = _TABLE.reshape(16, 4)
"""Takes the flattened outer product of `a` and `b` to `a * b`."""
TO_MATRIX = np.einsum("ack,kbr,b->abrc", _TABLE[:, :3], _TABLE[:, :, :3], CONJUGATE).reshape(16, 9)
"""Takes the flattened outer product of `q` with itself to its flattened rotation matrix."""
TO_OUTER = (TO_MATRIX.reshape(4, 4, 9) + TO_MATRIX.reshape(4, 4, 9).transpose(1, 0, 2)).reshape(16, 9).T / 8
"""Takes a flattened rotation matrix to the flattened `q qT - I / 4`."""
_QUARTER = np.eye(4) / 4


def normalise(vectors: Array) -> Array:
    """Scale the last axis to unit length."""
    unit: Array = vectors / np.sqrt(inner(vectors, vectors))
    return unit


def _bilinear(a: Array, b: Array, table: Array, shape: tuple[int, ...]) -> Array:
    outer = a[..., :, None] * b[..., None, :]
    result: Array = outer.reshape(-1, 16).dot(table).reshape(outer.shape[:-2] + shape)
    return result


def multiply(a_xyzw: Array, b_xyzw: Array) -> Array:
    """Return the rotation that applies `b`, then `a`."""
    return _bilinear(a_xyzw, b_xyzw, PRODUCT, (4,))


def invert(q_xyzw: Array) -> Array:
    """Return the opposite rotation."""
    inverse: Array = q_xyzw * CONJUGATE
    return inverse


def to_matrix(q_xyzw: Array) -> Array:
    """(..., 4) to (..., 3, 3)."""
    return _bilinear(q_xyzw, q_xyzw, TO_MATRIX, (3, 3))


def from_matrix(rotation: Array) -> Array:
    """(..., 3, 3) to (..., 4): the nearest rotation, also for a matrix that is not quite orthogonal."""
    batch = rotation.shape[:-2]
    outer = (rotation.reshape(*batch, 9) @ TO_OUTER).reshape(*batch, 4, 4)
    nearest: Array = np.linalg.eigh(outer)[1][..., -1]
    return nearest


def from_exact_matrix(rotation: Array) -> Array:
    """One (3, 3) rotation to (4,), with w not negative, at a fifth of the cost of `from_matrix`."""
    outer = rotation.reshape(9).dot(TO_OUTER).reshape(4, 4) + _QUARTER
    row = outer[outer.diagonal().argmax()]
    unit: Array = row * math.copysign(1 / math.sqrt(row.dot(row)), row[3])
    return unit


def from_rotvec(rotvec_rad: Array) -> Array:
    """(..., 3) axis times angle to (..., 4)."""
    half = np.sqrt((rotvec_rad * rotvec_rad).sum(-1, keepdims=True)) / 2
    return np.concatenate([rotvec_rad * np.sinc(half / np.pi) / 2, np.cos(half)], -1)


def facing(point: Array) -> Array:
    """Return the (3, 3) shortest turn that points the optical axis at a point in front of the camera."""
    x, y, z = (point / math.sqrt(point.dot(point))).tolist()
    bend = 1 / (1 + z)
    return np.array([[1 - x * x * bend, -x * y * bend, x], [-x * y * bend, 1 - y * y * bend, y], [-x, -y, z]])


def angle_deg(a_xyzw: Array, b_xyzw: Array) -> Array:
    """Return the geodesic angle between rotations."""
    cosine = np.abs((a_xyzw * b_xyzw).sum(-1))
    angle: Array = np.degrees(2 * np.arccos(np.minimum(cosine, 1.0)))
    return angle


def from_angles(azimuth_elevation_theta_deg: Array) -> Array:
    """(..., 3) PASCAL3D+ viewpoints to (..., 4), object to camera.

    `diag(1, -1, -1) Rz(theta) Rx(elevation - 90) Rz(-azimuth)` is the z-x-z Euler rotation
    `Rz(-theta) Rx(elevation + 90) Rz(-azimuth)`.
    """
    halves = (azimuth_elevation_theta_deg @ _ANGLE_MIX + [0, 0, 90]) * (np.pi / 360)
    sine, cosine = np.sin(halves), np.cos(halves)
    both = np.concatenate([sine, cosine], -1)
    quaternion: Array = both[..., [2, 2, 5, 5]] * both[..., [4, 1, 0, 3]]
    return quaternion


_ANGLE_MIX = np.array([[-1.0, 1, 0], [0, 0, 1], [-1, -1, 0]])  # to sum, difference and tilt


def to_angles(q_xyzw: Array) -> Array:
    """(..., 4) to azimuth in [0, 360), elevation in [-90, 90] and theta in [-180, 180)."""
    x, y, z, w = np.moveaxis(q_xyzw, -1, 0)
    total, difference = np.degrees(np.arctan2(z, w)), np.degrees(np.arctan2(y, x))
    elevation = 2 * np.degrees(np.arctan2(np.hypot(x, y), np.hypot(z, w))) - 90
    return np.stack([(difference - total) % 360, elevation, (180 - total - difference) % 360 - 180], -1)
