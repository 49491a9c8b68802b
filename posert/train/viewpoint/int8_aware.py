"""Training a transformer for INT8. Rounded only afterwards, DINOv2's features change by a third."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from posert.graphs.weight_grid import LEVELS, STEP_BITS
from posert.train.viewpoint.dino import Dino, Layer

_MIGRATION = 0.65


class _OnGrid(nn.Module):
    """Rounds weights as `graphs.weight_grid` does, and passes their gradient straight through."""

    def forward(self, weights: Tensor) -> Tensor:
        exact = weights.detach()
        mantissas, exponents = torch.frexp(exact.abs().amax(1, keepdim=True).clamp(min=1e-8) / LEVELS)
        steps = torch.ldexp((mantissas * 2**STEP_BITS).floor(), exponents - STEP_BITS)
        return (exact / steps).round() * steps + (weights - exact)


@contextmanager
def as_if_int8(backbone: Dino, images: Tensor) -> Iterator[None]:
    """Make dense layers round their weights, and in training their inputs too. The weights stay rounded after it."""
    layers = [each for each in backbone.modules() if isinstance(each, Layer)]
    _smooth(backbone, layers, images)
    dense = [each for each in backbone.modules() if isinstance(each, nn.Linear)]
    hooks = []
    for layer in layers:
        hooks += [each.register_forward_hook(_noisy_output) for each in (layer.norm1, layer.norm2)]
        hooks += [each.register_forward_pre_hook(_noisy_input) for each in (layer.dense, layer.fc2)]
    for each in dense:
        parametrize.register_parametrization(each, "weight", _OnGrid())
    yield
    for hook in hooks:
        hook.remove()
    for each in dense:
        parametrize.remove_parametrizations(each, "weight")


def _noisy_output(module: nn.Module, _: Any, values: Tensor) -> Tensor:
    """The noise grows with the largest value, so the network learns to do without outliers."""
    if not module.training:
        return values
    return values + (torch.rand_like(values) - 0.5) * (values.abs().amax() / 127)


def _noisy_input(module: nn.Module, inputs: tuple[Tensor, ...]) -> Tensor:
    return _noisy_output(module, None, inputs[0])


@torch.no_grad()
def _smooth(backbone: Dino, layers: list[Layer], images: Tensor) -> None:
    """Move the scale of each norm's loudest channels into the weights that read them, as Xiao et al.'s SmoothQuant."""
    readers: dict[nn.LayerNorm, list[nn.Linear]] = {}
    for layer in layers:
        readers |= {layer.norm1: [layer.query, layer.key, layer.value], layer.norm2: [layer.fc1]}
    peaks: dict[nn.Module, Tensor] = {}
    hooks = [
        norm.register_forward_hook(lambda module, _, values: peaks.update({module: values.abs().amax(0)}))
        for norm in readers
    ]
    backbone.eval()(images)
    for (norm, dense), hook in zip(readers.items(), hooks, strict=True):
        hook.remove()
        columns = torch.cat([each.weight for each in dense]).abs().amax(0)
        scales = peaks[norm].clamp(min=1e-2) ** _MIGRATION / columns.clamp(min=1e-4) ** (1 - _MIGRATION)
        scales /= scales.median()
        norm.weight.div_(scales)
        norm.bias.div_(scales)
        for each in dense:
            each.weight *= scales
