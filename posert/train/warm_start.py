"""Starting from the weights of an exported model."""

from typing import Any

import onnx
import torch
from torch import Tensor, nn

from posert.train.networks.blocks import Block


@torch.no_grad()
def warm_start(network: nn.Module, graph: bytes, images: Tensor, heads: tuple[str, ...]) -> bool:
    """Copy a graph's trunk and the named heads into a network of the same shape. Says whether it fitted.

    The graph's batch norms are folded away, so each is set to give back the folded result on `images`.
    """
    initialisers = onnx.load_model_from_string(graph).graph.initializer
    stored = {
        each.name.removeprefix("network."): torch.tensor(onnx.numpy_helper.to_array(each)) for each in initialisers
    }
    blocks = {name: block for name, block in network.named_modules() if isinstance(block, Block)}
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
        if name.split(".")[0] in heads and name in stored:
            parameter.copy_(stored[name])
    network.eval()(images)
    for hook in hooks:
        hook.remove()
    return True
