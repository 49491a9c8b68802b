"""Winograd's F(4 x 4, 3 x 3) convolution, which needs a quarter of the multiplications (Lavin and Gray, 2016).

PyTorch's own CPU convolutions already run at the processor's peak, so only less arithmetic can make them faster.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

_TILE = 4
_TILES_AT_ONCE = 128  # their transforms then stay in the cache
_FEWEST_TILES, _FEWEST_CHANNELS = 48, 48  # below these, the transforms cost more than they save

_INPUT = torch.tensor(
    [
        [4.0, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ]
)
_FILTER_1D = torch.tensor([[6.0, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
_OUTPUT_1D = torch.tensor([[1.0, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]])
_FILTER, _OUTPUT = torch.kron(_FILTER_1D, _FILTER_1D), torch.kron(_OUTPUT_1D, _OUTPUT_1D)


def convolve(layer: nn.Conv2d, features: Tensor) -> Tensor:
    """Apply a layer to (n, channels, h, w) features, by Winograd's method where that is faster."""
    count, channels, height, width = features.shape
    suits = (layer.kernel_size, layer.stride, layer.padding, layer.groups) == ((3, 3), (1, 1), (1, 1), 1)
    pays = min(channels, layer.out_channels) >= _FEWEST_CHANNELS and count * height * width >= _FEWEST_TILES * _TILE**2
    if not (suits and pays and features.is_cpu):
        plain: Tensor = layer(features)
        return plain
    filters = (_FILTER @ layer.weight.permute(2, 3, 1, 0).reshape(9, -1)).view(36, channels, -1)
    output: Tensor = _Winograd.apply(features.permute(0, 2, 3, 1), filters)  # type: ignore[no-untyped-call]
    return (output if layer.bias is None else output + layer.bias).permute(0, 3, 1, 2)


class _Winograd(torch.autograd.Function):
    """Takes (n, h, w, inputs) features and (36, inputs, outputs) transformed filters to (n, h, w, outputs)."""

    @staticmethod
    def forward(context: Any, features: Tensor, filters: Tensor) -> Tensor:
        count, height, width, _ = features.shape
        down, across = -(-height // _TILE), -(-width // _TILE)
        output, step = features.new_empty(count, down * _TILE, across * _TILE, filters.shape[2]), _step(down, across)
        spectra = []
        for part, result in zip(features.split(step), output.split(step), strict=True):
            padded = functional.pad(part, (0, 0, 1, 1 + -width % _TILE, 1, 1 + -height % _TILE))
            spectrum = _transform(_INPUT, _tiles(padded, 6).contiguous()).view(36, -1, filters.shape[1])
            tiles = _tiles(result, _TILE)
            tiles.copy_((_OUTPUT @ (spectrum @ filters).view(36, -1)).view(tiles.shape))
            if context.needs_input_grad[1]:
                spectra.append(spectrum)
        context.save_for_backward(filters, *spectra)
        return output[:, :height, :width].contiguous()

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, Tensor]:
        (gradient,), (filters, *spectra) = gradients, context.saved_tensors
        count, height, width, _ = gradient.shape
        down, across = -(-height // _TILE), -(-width // _TILE)
        if height % _TILE or width % _TILE:
            gradient = functional.pad(gradient, (0, 0, 0, -width % _TILE, 0, -height % _TILE))
        by_features, by_filters = gradient.new_empty(count, height, width, filters.shape[1]), torch.zeros_like(filters)
        step = _step(down, across)
        for index, (part, result) in enumerate(zip(gradient.split(step), by_features.split(step), strict=True)):
            spectrum = (_OUTPUT.T @ _tiles(part, _TILE).reshape(_TILE**2, -1)).view(36, -1, filters.shape[2])
            if spectra:
                by_filters.baddbmm_(spectra[index].mT, spectrum)
            padded = part.new_zeros(len(part), down * _TILE + 2, across * _TILE + 2, filters.shape[1])
            tiles = _tiles(padded, 6)
            shares = _transform(_INPUT.T, spectrum @ filters.mT).view(tiles.shape)
            for rows in (slice(_TILE), slice(_TILE, None)):  # tiles overlap, but these parts of them do not
                for columns in (slice(_TILE), slice(_TILE, None)):
                    tiles[rows, columns].add_(shares[rows, columns])
            result.copy_(padded[:, 1 : height + 1, 1 : width + 1])
        return by_features, by_filters


def _step(down: int, across: int) -> int:
    return max(_TILES_AT_ONCE // (down * across), 1)


def _tiles(features: Tensor, side: int) -> Tensor:
    """View (n, h, w, channels) as (side, side, n, down, across, channels)."""
    return features.unfold(1, side, _TILE).unfold(2, side, _TILE).permute(4, 5, 0, 1, 2, 3)


def _transform(matrix: Tensor, tiles: Tensor) -> Tensor:
    """Apply a matrix down and across (6, 6, ...) tiles."""
    return matrix @ (matrix @ tiles.view(6, -1)).view(6, 6, -1)
