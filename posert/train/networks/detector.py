"""A small detector that marks objects' centres on a heat map."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from posert.train.networks.blocks import Block

INPUT_WH = (320, 256)
STRIDE_PX = 8
_PEAKS = 64


class DetectorNet(nn.Module):
    """Gives each cell of an 8 px grid a score per class, and a box."""

    def __init__(self, classes: int, width: int = 32) -> None:
        super().__init__()
        self.config = {"classes": classes, "width": width}
        self.fine = nn.Sequential(
            Block(3, width, 4, 4, 0),
            Block(width, width),
            Block(width, 2 * width, stride=2),
            Block(2 * width, 2 * width),
        )
        self.middle = nn.Sequential(Block(2 * width, 3 * width, stride=2), Block(3 * width, 3 * width))
        self.coarse = nn.Sequential(
            Block(3 * width, 3 * width, stride=2), Block(3 * width, 3 * width), Block(3 * width, 3 * width)
        )
        self.merge_middle = nn.Sequential(Block(3 * width, 3 * width), Block(3 * width, 2 * width, 1))
        self.merge_fine = Block(2 * width, 2 * width)
        self.heat = nn.Conv2d(2 * width, classes, 1)
        self.shape = nn.Conv2d(2 * width, 4, 1)
        nn.init.constant_(self.heat.get_parameter("bias"), -4.0)

    def maps(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        """Return (n, classes, h, w) log odds, and (n, 4, h, w) centre offsets and log sizes."""
        fine = self.fine(frames * (1 / 255))
        middle = self.middle(fine)
        middle = self.merge_middle(middle + functional.interpolate(self.coarse(middle), scale_factor=2))
        features = self.merge_fine(fine + functional.interpolate(middle, scale_factor=2))
        return self.heat(features).float(), self.shape(features).float()

    def forward(self, frames: Tensor) -> dict[str, Tensor]:
        """Return the strongest peaks. Their number is fixed, so the graph can be replayed on a GPU."""
        heat, shape = self.maps(frames)
        best, classes = heat.max(1, keepdim=True)
        peaks = best - 100 * (functional.max_pool2d(best, 3, 1, 1) > best).float()
        odds, cells = peaks.flatten(1).topk(_PEAKS)
        width = heat.shape[3]
        at = (torch.stack([cells - cells // width * width, cells // width], -1).float() + 0.5) * STRIDE_PX
        shapes = shape.flatten(2).transpose(1, 2).gather(1, cells[..., None].expand(-1, -1, 4))
        return {
            "boxes": decode_boxes(shapes, at),  # (n, 64, 4) in pixels
            "scores": odds.sigmoid(),  # (n, 64), best first
            "classes": classes.flatten(1).gather(1, cells).int(),  # (n, 64)
        }


def decode_boxes(shapes: Tensor, at_px: Tensor) -> Tensor:
    """(..., 4) outputs at (..., 2) cell centres to boxes."""
    half_size = shapes[..., 2:].clamp(max=4).exp() * (2 * STRIDE_PX)
    centre = at_px + shapes[..., :2] * half_size
    return torch.cat([centre - half_size, centre + half_size], -1)
