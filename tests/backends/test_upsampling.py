import numpy as np

from posert.backends.cpu import CpuRunner
from posert.graphs.editor import Editor
from posert.graphs.int8 import unsigned_for_cpu
from posert.graphs.upsampling import gathering_upsamples
from posert.model.file import load_model
from posert.model.model import REFINER


def test_gathering_gives_the_bits_that_resizing_does():
    graphs = [graph := unsigned_for_cpu(load_model(REFINER).graphs["refiner", "int8"]), gathering_upsamples(graph)]
    assert [sum(node.op_type == "Resize" for node in Editor(each).nodes) for each in graphs] == [2, 0]
    images = np.random.default_rng(0).integers(0, 256, (3, 80, 80, 12), np.uint8)
    before, after = (CpuRunner(each, literal=True)(images) for each in graphs)
    assert all(np.array_equal(before[name], after[name]) for name in before)
