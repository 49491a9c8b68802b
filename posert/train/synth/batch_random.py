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

    def some(self, probability: float) -> Tensor:
        """Return the numbers of the samples that something happens to. The host draws them, so a GPU need not wait."""
        return (torch.rand(self.count) < probability).nonzero()[:, 0].to(self.device)

    def pick(self, options: Tensor) -> Tensor:
        """Return `count` of the options, with replacement."""
        return options.index_select(0, torch.randint(len(options), (self.count,), device=self.device))

    def field(self, cells: int, size_px: int, channels: int = 1) -> Tensor:
        """Return (count, channels, size_px, size_px) smooth noise."""
        # Two products do what a bilinear resize does, in a fraction of its time.
        blend: Tensor = functional.interpolate(torch.eye(cells, device=self.device)[None], size_px, mode="linear")[0]
        return (self.normal(1, channels, cells) @ blend).mT @ blend
