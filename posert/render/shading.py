"""Light. Written with operators alone, so that it runs on numpy arrays and on torch tensors."""

from typing import Any, NamedTuple

import numpy as np

from posert.arrays import Array


class Surface(NamedTuple):
    """What each pixel sees. Colour and normals fade to zero with the mask at the outline."""

    albedo_bgr: Array
    """(h, w, 3) from 0 to 1."""
    normals: Array
    """(h, w, 3) in the camera frame, facing the camera."""
    depth_m: Array
    """(h, w), 0 off the object."""
    mask: Array
    """(h, w) the covered share of each pixel."""


def shade(albedo: Any, normals: Any, ambient: Any, directions: Any, colours: Any) -> Any:
    """Light (..., 3, pixels) albedo and normals with (..., lights, 3) directions and (..., 3, lights) colours."""
    return albedo * (ambient + colours @ (directions @ normals).clip(0, None))


def lit_plainly(surface: Surface, background_bgr: Array | float = 0.5) -> Array:
    """Return a uint8 picture under soft light from the camera, as codebook views have."""
    albedo, normals = (image.reshape(-1, 3).T for image in (surface.albedo_bgr, surface.normals))
    lit = shade(albedo, normals, 0.6, np.array([[0, 0, -1]], np.float32), np.full((3, 1), 0.45, np.float32))
    picture = lit.T.reshape(surface.albedo_bgr.shape) + (1 - surface.mask[..., None]) * background_bgr
    quantised: Array = (picture.clip(0, 1) * 255 + 0.5).astype(np.uint8)
    return quantised
