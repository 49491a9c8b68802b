import torch

from posert.train.descriptor.network import DescriptorNet
from posert.train.descriptor.presence import limit_false_presence
from posert.train.synth.crops import Crops


def test_only_an_object_that_is_seen_in_clutter_is_made_less_present():
    torch.manual_seed(0)
    network, images = DescriptorNet(2, width=4).eval(), torch.rand(120, 3, 64, 64) * 255
    objects = torch.tensor([-1] * 50 + [7] * 50 + [0] * 20)
    with torch.no_grad():
        network.presence.weight *= 1000
        network.presence.bias += torch.tensor([9.0, -9]) - network(images)["presence"].mean(0)
        before = network(images)["presence"]
        limit_false_presence(network, Crops(images, objects, *[torch.zeros(120)] * 3))
        after = network(images)["presence"]
    assert (before[:100, 0] > 0).all() and (after[:100, 0] > 0).sum() == 5
    assert torch.equal(after[:, 1], before[:, 1])
