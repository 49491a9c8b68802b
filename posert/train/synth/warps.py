"""Moving, turning and scaling batches of pictures. Coordinates run from -1 to 1."""

import torch
from torch import Tensor
from torch.nn import functional


def turn_matrices(angle_rad: Tensor) -> Tensor:
    """(n,) to (n, 2, 2)."""
    cosine, sine = angle_rad.cos(), angle_rad.sin()
    return torch.stack([cosine, -sine, sine, cosine], 1).view(-1, 2, 2)


def sampling_grid(linear: Tensor, centre: Tensor, size_px: int) -> Tensor:
    """Return (n, size_px, size_px, 2) source positions `p @ linear + centre` for each output position `p`."""
    steps = torch.linspace(1 / size_px - 1, 1 - 1 / size_px, size_px, device=linear.device)
    # Separate planes of x and y are several times quicker to fill than pairs of them.
    across, down = linear.permute(1, 2, 0).contiguous()[..., None] * steps
    planes: Tensor = (across + centre.T[..., None]).contiguous()[:, :, None] + down[..., None]
    return planes.permute(1, 2, 3, 0)


def warp(images: Tensor, linear: Tensor, centre: Tensor, size_px: int) -> Tensor:
    """Resample (n, channels, h, w) pictures, with zero outside them."""
    return functional.grid_sample(images, sampling_grid(linear, centre, size_px), align_corners=False)


def bounds(points: Tensor) -> Tensor:
    """(n, k, 2) points to (n, 4) boxes."""
    return torch.cat([points.amin(1), points.amax(1)], 1)


def turned_boxes(boxes_xyxy: Tensor, centre: float) -> Tensor:
    """Turn boxes a quarter clockwise about the point (centre, centre)."""
    left, top, right, bottom = boxes_xyxy.unbind(-1)
    return torch.stack([2 * centre - bottom, left, 2 * centre - top, right], -1)


def over(top: Tensor, canvas: Tensor) -> Tensor:
    """Lay a picture whose last channel is its premultiplied alpha over a canvas."""
    return torch.addcmul(top[:, :-1], canvas, 1 - top[:, -1:])
