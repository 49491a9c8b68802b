"""The light CNN of the descriptor model."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from posert.geometry import rotations
from posert.geometry.crop import PADDING
from posert.train.blocks import Block

CROP_PX = 64
_DESCRIPTOR_SIZE = 32


def early_layers(channels: int, width: int) -> list[Block]:
    """Return the layers down to an eighth of the input's size, which the detector shares."""
    return [
        Block(channels, width, 4, 2, 1),
        Block(width, 2 * width, stride=2),
        Block(2 * width, 2 * width),
        Block(2 * width, 4 * width, stride=2),
        Block(4 * width, 4 * width),
        Block(4 * width, 4 * width),
    ]


class DescriptorNet(nn.Module):
    """Gives a descriptor, each object's quaternion, and what the crop holds and where.

    A quaternion comes as its outer product `q qT`, which unlike `q` is continuous over all rotations.
    """

    to_outer: Tensor
    quarter: Tensor

    def __init__(self, objects: int, channels: int = 3, width: int = 32) -> None:
        super().__init__()
        self.config = {"objects": objects, "channels": channels, "width": width}
        self.trunk = nn.Sequential(
            *early_layers(channels, width),
            Block(4 * width, 6 * width, stride=2),
            Block(6 * width, 6 * width),
            Block(6 * width, 2 * width, 1),
            Block(2 * width, 10 * width, 4, padding=0),
            Block(10 * width, 10 * width, 1),
        )
        self.descriptor = nn.Linear(10 * width, _DESCRIPTOR_SIZE)
        self.rotation = nn.Linear(10 * width, 9 * objects)
        self.presence = nn.Linear(10 * width, objects)
        self.certainty = nn.Linear(10 * width, 1)
        self.box = nn.Linear(10 * width, 4)
        self.box.weight.data *= 0.1
        self.box.bias.data = torch.tensor([-1.0, -1, 1, 1]) / PADDING
        self.register_buffer("to_outer", torch.tensor(rotations.TO_OUTER, dtype=torch.float32), persistent=False)
        self.register_buffer("quarter", torch.eye(4) / 4, persistent=False)

    def forward(self, crops: Tensor) -> dict[str, Tensor]:
        features = self.trunk(crops * (1 / 255)).flatten(1).float()
        with torch.autocast(features.device.type, enabled=False):
            outer = self.rotation(features).view(-1, 9) @ self.to_outer
            return {
                "descriptor": functional.normalize(self.descriptor(features), dim=1),  # (n, 32)
                "rotation": outer.view(-1, self.config["objects"], 4, 4) + self.quarter,  # (n, objects, 4, 4)
                "presence": self.presence(features),  # (n, objects) log odds
                "certainty": self.certainty(features),  # (n, 1) log odds that the rotation is close
                "box": self.box(features),  # (n, 4) in crop coordinates
            }
