"""The short cuts that make training quick on a CPU give what the long way gives."""

import pytest
import torch

from posert.train.optimiser import FilterMuon
from posert.train.winograd import convolve


@pytest.mark.parametrize(
    ("shape", "bias"), [((260, 48, 8, 8), False), ((23, 48, 10, 15), True), ((1, 48, 61, 40), True)]
)
def test_winograd_matches_a_plain_convolution_and_its_gradients(shape, bias):
    torch.manual_seed(0)
    layer, features = torch.nn.Conv2d(shape[1], 56, 3, padding=1, bias=bias), torch.randn(shape, requires_grad=True)
    found, wanted = convolve(layer, features), layer(features)
    assert not torch.equal(found, wanted), "the short cut was not taken"
    upstream, inputs = torch.randn_like(wanted), (features, *layer.parameters())
    ours, theirs = ((each, *torch.autograd.grad(each, inputs, upstream)) for each in (found, wanted))
    for value, reference in zip(ours, theirs, strict=True):
        assert (value - reference).norm() < 2e-4 * reference.norm()


@pytest.mark.parametrize("shape", [(32, 32, 3, 3), (32, 48, 1, 1), (64, 3, 4, 4)])
def test_muon_steps_along_the_gradient_with_its_singular_values_evened_out(shape):
    torch.manual_seed(0)
    weight = torch.nn.Parameter(torch.zeros(shape))
    left, _, right = torch.linalg.svd(torch.randn(shape).flatten(1), full_matrices=False)
    values = torch.logspace(0, -4, len(right))
    weight.grad = (left * values @ right).view(shape)
    FilterMuon([weight], 1.0).step()
    values = values.double() / values.norm()
    for _ in range(4):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    assert torch.allclose(-weight.flatten(1), left * values.float() @ right, atol=1e-3)
