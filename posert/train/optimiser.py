"""Muon for the small networks, which needs far fewer samples than Adam: what counts on two cores."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from posert.train.blocks import trained_blocks
from posert.train.warm_start import InitMode

_RATES = {"scratch": (0.02, 4e-3), "transfer": (0.008, 2e-3), "refine": (0.0007, 1e-4)}  # filters, the rest
_TAUGHT_RATE = 0.004
_LONG_RUN_RATE = 0.012  # the many steps of a GPU do better with less
_NEWTON_SCHULZ_STEPS = 4


class FilterMuon(torch.optim.Optimizer):
    """Steps along orthogonalised momentum, for convolutions that a batch norm follows.

    Their scale is free, so each filter is kept at unit length and the rate is the turn per step.
    torch's own Muon takes no convolutions, and uses bfloat16, which most CPUs emulate.
    """

    def __init__(self, filters: Iterable[Tensor], rate: float) -> None:
        super().__init__(filters, {"lr": rate})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for weight in group["params"]:
                if "momentum" not in self.state[weight]:
                    self.state[weight]["momentum"] = torch.zeros_like(weight)
                momentum = self.state[weight]["momentum"].lerp_(weight.grad, 0.1)
                update = _orthogonalise(weight.grad.lerp(momentum, 0.9).flatten(1))
                filters = functional.normalize(weight.flatten(1), dim=1).sub_(update, alpha=group["lr"])
                weight.copy_(filters.view(weight.shape))


def _orthogonalise(matrix: Tensor) -> Tensor:
    """Push all singular values towards 1 with a few Newton-Schulz steps."""
    if len(matrix) > matrix.shape[1]:
        return _orthogonalise(matrix.T).T
    matrix = matrix / (matrix.norm() + 1e-9)
    if matrix.is_cuda or matrix.shape[1] < 2 * len(matrix):
        matrix = matrix.bfloat16() if matrix.is_cuda else matrix
        for _ in range(_NEWTON_SCHULZ_STEPS):
            matrix = _newton_schulz_factor(matrix @ matrix.T) @ matrix
        return matrix.float()
    # A wide matrix takes the same steps far more cheaply on its small Gram matrix, where float32 is exact enough.
    gram = matrix @ matrix.T
    product = factor = _newton_schulz_factor(gram)
    for _ in range(_NEWTON_SCHULZ_STEPS - 1):
        gram = factor @ gram @ factor
        factor = _newton_schulz_factor(gram)
        product = factor @ product
    return product @ matrix


def _newton_schulz_factor(gram: Tensor) -> Tensor:
    factor = torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
    factor.diagonal().add_(3.4445)
    return factor


def small_network_optimisers(
    network: nn.Module, init_mode: InitMode, taught: nn.Module | None = None
) -> list[torch.optim.Optimizer]:
    """Return Muon for the blocks' filters, and AdamW for the rest. A warm start is turned more gently.

    So is `taught`, a part of the network that has learnt much already.
    """
    rate, other_rate = _RATES[init_mode]
    rate = rate if next(network.parameters()).is_cpu else min(rate, _LONG_RUN_RATE)
    filters = [block.conv.weight for block in trained_blocks(network).values()]
    rest = [w for w in network.parameters() if w.requires_grad and all(w is not each for each in filters)]
    gentle = [block.conv.weight for block in trained_blocks(taught).values()] if taught else []
    muon = FilterMuon([w for w in filters if all(w is not each for each in gentle)], rate)
    muon.add_param_group({"params": gentle, "lr": min(rate, _TAUGHT_RATE)})
    return [muon, torch.optim.AdamW(rest, other_rate, betas=(0.9, 0.98), weight_decay=0.01)]
