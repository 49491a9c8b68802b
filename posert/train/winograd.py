"""3 x 3 convolutions by Winograd's method, with a quarter or a sixth of the multiplications (Lavin and Gray, 2016).

PyTorch's own CPU convolutions already run near the processor's peak, so only less arithmetic can make them faster.
"""

from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

_TILES_AT_ONCE = 128  # their transforms then stay in the cache
_FEWEST_TILES, _FEWEST_CHANNELS = 48, 48  # below these, the transforms cost more than they save
_POINTS = (0, 1, -1, 2, -0.5, 0.5, -2, 0.75, -4 / 3)  # where the polynomials are evaluated, the best conditioned first


class _Scheme(NamedTuple):
    """A row of outputs is `outputs @ ((inputs @ row) * (filters @ taps))`."""

    inputs: Tensor
    filters: Tensor
    outputs: Tensor


def convolve(layer: nn.Conv2d, features: Tensor) -> Tensor:
    """Apply a layer to (n, channels, h, w) features, in the quickest way."""
    count, channels, height, width = features.shape
    if features.is_cpu and layer.padding == (0, 0) and layer.kernel_size == (height, width):
        flat, weight = (each.permute(0, 2, 3, 1).flatten(1) for each in (features, layer.weight))
        return functional.linear(flat, weight, layer.bias)[..., None, None]
    pixels = count * height * width
    suits = features.is_cpu and (layer.kernel_size, layer.stride, layer.padding) == ((3, 3), (1, 1), (1, 1))
    suits = suits and not torch.is_autocast_enabled("cpu")  # bfloat16 is quicker, and too coarse for the transforms
    if not suits or min(channels, layer.out_channels) < _FEWEST_CHANNELS or pixels < _FEWEST_TILES * 4**2:
        plain: Tensor = layer(features)
        return plain
    scheme = _scheme(8 if height % 8 == width % 8 == 0 and pixels >= _FEWEST_TILES * 8**2 else 4)
    filters = _transform(scheme.filters, layer.weight.permute(2, 3, 1, 0)).view(-1, channels, layer.out_channels)
    output: Tensor = _Winograd.apply(features.permute(0, 2, 3, 1), filters, scheme)
    return (output if layer.bias is None else output + layer.bias).permute(0, 3, 1, 2)


@cache
def _scheme(tile: int) -> _Scheme:
    """Return the Toom-Cook matrices for `tile` outputs: powers of the points, the last of which is infinity."""
    points = torch.tensor(_POINTS[: tile + 1], dtype=torch.float64)
    inputs, filters, outputs = (
        torch.cat([points[:, None] ** torch.arange(terms), torch.eye(terms)[-1:]]) for terms in (tile + 2, 3, tile)
    )
    return _Scheme(*(matrix.float().contiguous() for matrix in (inputs.inverse().T, filters, outputs.T)))


class _Winograd(torch.autograd.Function):
    """Takes (n, h, w, inputs) features and (points, inputs, outputs) transformed filters to (n, h, w, outputs)."""

    @staticmethod
    def forward(context: Any, features: Tensor, filters: Tensor, scheme: _Scheme) -> Tensor:
        (count, height, width, _), (tile, span) = features.shape, scheme.outputs.shape
        down, across = -(-height // tile), -(-width // tile)
        output = features.new_empty(count, down * tile, across * tile, filters.shape[2])
        at_once = -(-count // max(count * down * across // _TILES_AT_ONCE, 1))
        padded = features.new_zeros(at_once, down * tile + 2, across * tile + 2, filters.shape[1])
        spectra = []
        for part, result in zip(features.split(at_once), output.split(at_once), strict=True):
            padded[: len(part), 1 : height + 1, 1 : width + 1] = part
            spectrum = _transform(scheme.inputs, _tiles(padded[: len(part)], span, tile))
            spectrum = spectrum.view(span**2, -1, filters.shape[1])
            tiles = _tiles(result, tile, tile)
            tiles.copy_(_transform(scheme.outputs, spectrum @ filters).view(tiles.shape))
            if context.needs_input_grad[1]:
                spectra.append(spectrum)
        context.save_for_backward(filters, *spectra)
        context.scheme, context.shapes = scheme, (features.shape, padded.shape, output.shape)
        return output[:, :height, :width].contiguous()

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, None]:
        (gradient,), (filters, *spectra), scheme = gradients, context.saved_tensors, context.scheme
        (shape, padded_shape, output_shape), (tile, span) = context.shapes, scheme.outputs.shape
        at_once = padded_shape[0]
        if gradient.shape != output_shape:
            gradient = functional.pad(gradient, (0, 0, 0, -shape[2] % tile, 0, -shape[1] % tile))
        by_features, by_filters = gradient.new_empty(shape), torch.empty_like(filters)
        for index, (part, result) in enumerate(zip(gradient.split(at_once), by_features.split(at_once), strict=True)):
            spectrum = _transform(scheme.outputs.T, _tiles(part, tile, tile)).view(span**2, -1, filters.shape[2])
            if spectra:
                by_filters.baddbmm_(spectra[index].mT, spectrum, beta=min(index, 1))
            padded = part.new_zeros(len(part), *padded_shape[1:])
            tiles = _tiles(padded, span, tile)
            shares = _transform(scheme.inputs.T, spectrum @ filters.mT).view(tiles.shape)
            for rows in (slice(tile), slice(tile, None)):  # tiles overlap, but these parts of them do not
                for columns in (slice(tile), slice(tile, None)):
                    tiles[rows, columns].add_(shares[rows, columns])
            result.copy_(padded[:, 1 : shape[1] + 1, 1 : shape[2] + 1])
        return by_features, by_filters, None


def _tiles(features: Tensor, side: int, step: int) -> Tensor:
    """View (n, h, w, channels) as (side, side, n, down, across, channels)."""
    return features.unfold(1, side, step).unfold(2, side, step).permute(4, 5, 0, 1, 2, 3)


def _transform(matrix: Tensor, tiles: Tensor) -> Tensor:
    """Apply a matrix down and across square tiles, whose pixels are the leading axes."""
    rows, columns = matrix.shape
    return matrix @ (matrix @ tiles.contiguous().view(columns, -1)).view(rows, columns, -1)
