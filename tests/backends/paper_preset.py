"""`make test-paper`: the paper's network of 207 million weights, through NVIDIA's builder. It needs several GB."""

import numpy as np
import torch

from posert.calib import quantise
from posert.calib.rounding import round_layers
from posert.export.tracing import trace
from posert.graphs.variants import for_tensorrt
from posert.render.generated.patterns import pattern
from posert.train.blocks import folded
from posert.train.viewpoint.network import ViewpointNet
from tests.backends.tensorrt_rules import broken_rules
from tests.backends.test_graphs import build_offline


def test_the_paper_preset_builds_in_every_precision():
    torch.manual_seed(0)
    inputs = [pattern(224, np.random.default_rng(0), 30)[None], np.array([-1], np.int32)]
    exact = trace(folded(ViewpointNet(12, "paper").eval()), inputs)
    ranges, rounded = quantise.activation_ranges(exact, inputs), round_layers(exact, inputs, quantise.layers(exact))
    for precision, stored in (("int8", quantise.quantise(exact, ranges, rounded)), ("fp16", exact), ("fp32", exact)):
        graph = for_tensorrt(stored, precision)
        assert broken_rules(graph) == []
        print(f"{precision}: an engine of {len(build_offline(graph)) / 1e6:.0f} MB", flush=True)
