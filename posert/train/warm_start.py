"""Starting from the weights of an exported model."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import onnx
import torch
from torch import Tensor, nn

from posert.model.file import load_model
from posert.train.blocks import trained_blocks

InitMode = Literal["scratch", "transfer", "refine"]

_log = logging.getLogger(__name__)


class Start:
    """A model to take first weights from. If it has the same objects, training refines it, heads and all."""

    def __init__(self, path: Path | None, labels: Sequence[str]) -> None:
        self._path, self._model = path, load_model(path) if path else None
        heads = [(obj.spec.head, obj.spec.label) for obj in self._model.objects] if self._model else []
        self.has_same_objects = heads == list(enumerate(labels))

    def apply(self, name: str, network: nn.Module, images: Tensor, shared_heads: tuple[str, ...]) -> InitMode:
        """Set a network's weights, given typical inputs and the heads that suit any object."""
        if self._model is None or name not in self._model.networks:
            return "scratch"
        heads = tuple(dict(network.named_children())) if self.has_same_objects else shared_heads
        if _copy(network, self._model.graphs[name, "fp32"], images, heads):
            return "refine" if self.has_same_objects else "transfer"
        _log.warning("%s has another kind or width of %s network, so it starts from scratch", self._path, name)
        return "scratch"


def stored_weights(graph: bytes) -> dict[str, Tensor]:
    """Return an exported network's weights by their names in PyTorch. Its batch norms are folded into them."""
    initialisers = onnx.load_model_from_string(graph).graph.initializer
    return {each.name.removeprefix("network."): torch.tensor(onnx.numpy_helper.to_array(each)) for each in initialisers}


@torch.no_grad()
def _copy(network: nn.Module, graph: bytes, images: Tensor, heads: tuple[str, ...]) -> bool:
    """Copy a graph's trunk and the named heads into a network of the same shape. Says whether it fitted.

    The graph's batch norms are folded away, so each is set to give back the folded result on `images`.
    """
    stored, blocks = stored_weights(graph), trained_blocks(network)
    weights = {name: stored.get(f"{name}.conv.weight", torch.zeros(1, 1, 1, 1)) for name in blocks}
    if any(weights[name].shape[0] != block.conv.out_channels for name, block in blocks.items()):
        return False
    hooks = []
    for name, block in blocks.items():
        lengths = weights[name].flatten(1).norm(dim=1) + 1e-9
        shared = min(block.conv.in_channels, weights[name].shape[1])  # a depth channel starts at zero
        block.conv.weight.zero_()[:, :shared] = (weights[name] / lengths[:, None, None, None])[:, :shared]

        def restore(
            norm: Any, inputs: Any, scale: Tensor = lengths, bias: Tensor = stored[f"{name}.conv.bias"]
        ) -> None:
            variance, mean = torch.var_mean(inputs[0], (0, 2, 3), correction=0)
            norm.weight.copy_((variance + norm.eps).sqrt() * scale.to(mean.device))
            norm.bias.copy_(mean * scale.to(mean.device) + bias.to(mean.device))
            norm.running_mean.copy_(mean)
            norm.running_var.copy_(variance)

        hooks.append(block.norm.register_forward_pre_hook(restore))
    for name, parameter in network.named_parameters():
        if name.rpartition(".")[0] in heads and name in stored and stored[name].shape == parameter.shape:
            parameter.copy_(stored[name])
    network.eval()(images)
    for hook in hooks:
        hook.remove()
    return True
