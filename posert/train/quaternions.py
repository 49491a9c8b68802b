"""Quaternions on tensors, from the tables that the runtime uses."""

from functools import cache

import torch
from torch import Tensor

from posert.geometry import rotations


@cache
def _product(device: torch.device) -> Tensor:
    return torch.tensor(rotations.PRODUCT, dtype=torch.float32, device=device)


def outer(a_xyzw: Tensor, b_xyzw: Tensor) -> Tensor:
    """(..., 4) twice to (..., 4, 4)."""
    return a_xyzw[..., :, None] * b_xyzw[..., None, :]


def multiply(a_xyzw: Tensor, b_xyzw: Tensor) -> Tensor:
    """Return the rotation that applies `b`, then `a`."""
    return outer(a_xyzw, b_xyzw).flatten(-2) @ _product(a_xyzw.device)


def angle_rad(cosine: Tensor) -> Tensor:
    """Return the geodesic angle, given the dot product of two quaternions."""
    return 2 * cosine.abs().clamp(max=1 - 1e-6).acos()
