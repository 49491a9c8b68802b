"""The layer that all small networks are made of."""

import copy
from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from posert.train.winograd import convolve

AnyModule = TypeVar("AnyModule", bound=nn.Module)


class Block(nn.Module):
    """Convolution, batch norm and ReLU, which every backend fuses into one INT8 kernel."""

    def __init__(self, inputs: int, outputs: int, kernel: int = 3, stride: int = 1, padding: int | None = None):
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2 if padding is None else padding, bias=False)
        self.norm: nn.Module = nn.BatchNorm2d(outputs)

    def linear(self, features: Tensor) -> Tensor:
        """Stop before the ReLU."""
        normalised: Tensor = self.norm(convolve(self.conv, features) if self.training else self.conv(features))
        return normalised

    def forward(self, features: Tensor) -> Tensor:
        return self.linear(features).relu_() if self.training else self.linear(features).relu()


def trained_blocks(network: nn.Module) -> dict[str, Block]:
    """Return the blocks that are not frozen, by name."""
    modules = network.named_modules()
    return {name: block for name, block in modules if isinstance(block, Block) and block.conv.weight.requires_grad}


def folded(network: AnyModule) -> AnyModule:
    """Return a copy for inference, with each batch norm folded into its convolution."""
    return fold(copy.deepcopy(network))


def fold(network: AnyModule) -> AnyModule:
    """Do the same in place."""
    for block in list(network.eval().modules()):
        if isinstance(block, Block) and isinstance(block.norm, nn.BatchNorm2d):
            block.conv, block.norm = fuse_conv_bn_eval(block.conv, block.norm), nn.Identity()
    return network


def placed(network: AnyModule, device: torch.device) -> AnyModule:
    """Move a network to a device, in the channels-last layout that is faster on all of them."""
    network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    return network
