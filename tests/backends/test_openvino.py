import subprocess
import sys
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from posert import BackendError, PoseEstimator
from posert.backends.cpu import CpuRunner
from posert.backends.openvino import runner
from posert.geometry.rotations import angle_deg
from posert.graphs.convolutions import as_convolutions
from posert.graphs.editor import Editor
from posert.graphs.variants import for_cpu
from posert.model.file import load_model
from posert.model.model import BUILT_IN, REFINER
from posert.runtime.checks.examples import example_inputs
from posert.runtime.startup import open_network

pytestmark = pytest.mark.skipif(not find_spec("openvino"), reason="needs the openvino extra")
CATEGORIES = Path(__file__).parents[2] / "models" / "pascal3d.pose"


def test_auto_takes_it_and_finds_what_onnx_runtime_finds(estimator, shot):
    with PoseEstimator() as auto:
        assert (auto.backend, auto.precision, estimator.backend) == ("openvino", "int8", "cpu")
        (ours,), (theirs,) = (each.estimate(shot.image) for each in (auto, estimator))
    assert ours.label == theirs.label and angle_deg(ours.quaternion_xyzw, theirs.quaternion_xyzw) < 1


@pytest.mark.parametrize(("path", "network"), [(BUILT_IN, "pose"), (REFINER, "refiner")])
def test_a_rows_answer_does_not_depend_on_its_batch_or_its_core(estimator, path, network):
    model, objects = load_model(path), estimator.model.objects
    (images,) = example_inputs(model, network, objects)
    with closing(open_network(model, network, "openvino", "int8", 2, objects).runner) as run:
        alone = [run(image[None]) for image in images]
        for _ in range(runner._SPREAD_FROM_BATCH):
            run(images[:2])
        rows = np.arange(39) % len(images)  # a full chunk, and then pairs with one left over
        for name, array in run(images[rows]).items():
            assert np.array_equal(array, np.concatenate([alone[row][name] for row in rows]))
        assert all(len(array) == 0 for array in run(images[:0]).values())


@pytest.mark.parametrize(
    ("path", "network", "operator"), [(BUILT_IN, "detector", "AveragePool"), (CATEGORIES, "pose", "Gemm")]
)
def test_rewriting_into_convolutions_changes_no_answer(path, network, operator):
    model = load_model(path)
    inputs = [array[:1] for array in example_inputs(model, network, model.objects)]
    graphs = [graph := for_cpu(model.graphs[network, "int8"], "int8"), as_convolutions(graph)]
    counts = [sum(node.op_type == operator for node in Editor(each).nodes) for each in graphs]
    before, after = (CpuRunner(each, literal=True)(*inputs) for each in graphs)
    assert counts[1] < counts[0]
    for name in before:
        assert after[name] == pytest.approx(before[name], abs=0.02)


def test_wrong_answers_are_not_cached_and_give_way_to_onnx_runtime(estimator, monkeypatch, tmp_path, caplog):
    def spoiled(graph):
        editor = Editor(graph)
        name = next(name for name, tensor in editor.constants.items() if len(tensor.dims) == 4)
        editor.constant(name, -editor.array(name))
        return editor.serialise(editor.nodes)

    monkeypatch.setenv("POSERT_CACHE", str(tmp_path))
    monkeypatch.setattr("posert.graphs.convolutions.as_convolutions", spoiled)
    assert open_network(estimator.model, "pose", "auto", "int8").backend == "cpu"
    assert "failed on openvino int8" in caplog.text and not list(tmp_path.glob("*.openvino"))
    with pytest.raises(BackendError, match="differs"):
        open_network(estimator.model, "pose", "openvino", "int8")


def test_its_telemetry_is_never_loaded():
    program = """
import sys
from posert.backends.choice import describe
assert describe("openvino").startswith("OpenVINO")
assert not [name for name in sys.modules if "telemetry" in name or name.startswith("openvino.tools.ovc")]
"""
    subprocess.run([sys.executable, "-c", program], check=True)
