"""Keeping a pose network from seeing its objects everywhere."""

import torch

from posert.train.descriptor.network import DescriptorNet
from posert.train.synth.crops import Crops

_FALSE_SHARE = 0.05
_MOST_CROPS = 1024


@torch.no_grad()
def limit_false_presence(network: DescriptorNet, held_out: Crops) -> None:
    """Lower each object's presence until it is positive for only a few of the crops that hold none of the objects.

    With one object, most training crops show it, so a short run learns to assume that it is there. A frame is not so.
    """
    is_other = (held_out.objects < 0) | (held_out.objects >= network.config["objects"])
    presence = network.eval()(held_out.images[is_other][:_MOST_CROPS])["presence"]
    network.presence.bias.sub_(presence.quantile(1 - _FALSE_SHARE, 0).relu())
