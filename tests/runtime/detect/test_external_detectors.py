"""Graphs with the inputs and outputs of each export format, holding one couch, its repeat and a person."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from posert import ModelError, PoseEstimator
from posert.model.file import load_model
from tests.world import ROOT

FRAME = np.zeros((640, 1280, 3), np.uint8)
CENTRES = np.array([[200, 100, 100, 50], [202, 100, 100, 50], [400, 200, 40, 90]], float)  # at half the frame's size
CHANCES = np.eye(80)[[57, 57, 0]] * [[0.9], [0.8], [0.9]]
CORNERS = np.hstack([CENTRES[:, :2] - CENTRES[:, 2:] / 2, CENTRES[:, :2] + CENTRES[:, 2:] / 2])
FORMATS = {
    "yolov8": {"output0": np.hstack([CENTRES, CHANCES]).T},
    "yolov5": {"output0": np.hstack([CENTRES, np.ones((3, 1)), CHANCES])},
    "end to end": {"output0": np.column_stack([CORNERS, CHANCES.max(1), CHANCES.argmax(1)])},
    "detr": {"logits": np.eye(92)[[63, 91, 1]] * 9, "pred_boxes": CENTRES / [640, 320, 640, 320]},
    "rt-detr": {"logits": CHANCES * 12 - 6, "pred_boxes": CENTRES / [640, 320, 640, 320]},
}


@pytest.fixture(scope="module")
def model():
    return load_model(ROOT / "models" / "pascal3d.pose")


def detector(path, outputs, names=None):
    value = helper.make_tensor_value_info
    graph = helper.make_graph(
        [
            helper.make_node("Constant", [], [n], value=numpy_helper.from_array(a[None].astype("f")))
            for n, a in outputs.items()
        ],
        "detector",
        [value("images", TensorProto.FLOAT, ["n", 3, "h", "w"])],
        [value(name, TensorProto.FLOAT, None) for name in outputs],
    )
    proto = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    helper.set_model_props(proto, {"names": repr(names)} if names else {})
    onnx.save(proto, path)
    return path


@pytest.mark.parametrize("kind", FORMATS)
def test_a_coco_couch_is_our_sofa(model, tmp_path, kind):
    (pose,) = PoseEstimator(model, "cpu", detector=detector(tmp_path / "d.onnx", FORMATS[kind])).estimate(FRAME)
    assert pose.label == "sofa"
    assert np.allclose(pose.box_xyxy, [300, 150, 500, 250])


def test_an_exports_own_class_names_are_used(model, tmp_path):
    outputs = {"output0": np.hstack([CENTRES, CHANCES[:, [0, 57]]]).T}
    poses = PoseEstimator(model, "cpu", detector=detector(tmp_path / "d.onnx", outputs, {0: "x", 1: "Car"})).estimate(
        FRAME
    )
    assert [pose.label for pose in poses] == ["car"]
    with pytest.raises(ModelError, match="none of the model's labels"):
        PoseEstimator(model, "cpu", detector=detector(tmp_path / "d.onnx", outputs, {0: "x", 1: "y"}))


def test_another_kind_of_network_is_refused(model, tmp_path):
    with pytest.raises(ModelError, match="no DETR or YOLO"):
        PoseEstimator(model, "cpu", detector=detector(tmp_path / "d.onnx", {"output0": np.zeros(1000)}))
