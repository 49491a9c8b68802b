"""Random tensors, one value or more per sample of a batch."""

import torch
from torch import Tensor
from torch.nn import functional


class BatchRandom:
    """Draws from torch's generator, shaped to broadcast over (count, channels, height, width) images."""

    def __init__(self, count: int, device: torch.device) -> None:
        self.count, self.device = count, device

    def uniform(self, low: float, high: float, channels: int = 1) -> Tensor:
        """Return (count, channels, 1, 1) values between two bounds."""
        return torch.empty(self.count, channels, 1, 1, device=self.device).uniform_(low, high)

    def normal(self, deviation: float, channels: int = 1, side: int = 1) -> Tensor:
        """Return (count, channels, side, side) values around zero."""
        return torch.empty(self.count, channels, side, side, device=self.device).normal_(0, deviation)

    def happens(self, probability: float) -> Tensor:
        """Return (count, 1, 1, 1) booleans."""
        return self.uniform(0, 1) < probability

    def pick(self, options: Tensor) -> Tensor:
        """Return `count` of the options, with replacement."""
        return options[torch.randint(len(options), (self.count,), device=self.device)]

    def field(self, cells: int, size_px: int, channels: int = 1) -> Tensor:
        """Return (count, channels, size_px, size_px) smooth noise."""
        smooth: Tensor = functional.interpolate(self.normal(1, channels, cells), size_px, mode="bilinear")
        return smooth
