"""Graphs with the inputs and outputs of each export format, holding one couch, its repeat and a person."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from posert import InputError, ModelError, PoseEstimator
from posert.backends.cpu import CpuRunner
from posert.data.datasets import read_dataset
from posert.data.images import read_image
from posert.data.sample import select
from posert.geometry.boxes import iou
from posert.model.file import load_model
from posert.runtime.detect.external_detector import OutsideDetector
from tests.world import DATA, ROOT, needs_data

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


def detector(path, outputs, names=None, **notes):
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
    helper.set_model_props(proto, notes | ({"names": repr(names)} if names else {}))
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


def outside(path, labels, classes=None):
    return OutsideDetector(path, labels, lambda graph, *_: CpuRunner(graph), classes)


TWO = CHANCES[:, [0, 57]] + 0.01
PICKED = np.column_stack([TWO.max(1), TWO.argmax(1)])
SHARES = CENTRES / [640, 320, 640, 320]
UPENDED, QUARTER = CENTRES[:, [0, 1, 3, 2]], np.full((3, 1), np.pi / 2)
ULTRALYTICS = {
    "rt-detr": (np.hstack([SHARES, PICKED]), {"head": "RTDETRDecoder"}),
    "rt-detr that names no head": (np.hstack([SHARES, PICKED]), {}),
    "older rt-detr": (np.hstack([SHARES, TWO]), {"description": "Ultralytics rtdetr-l model"}),
    "end to end": (np.hstack([CORNERS, PICKED]), {"description": "Ultralytics YOLO26n model trained on rtdetr.yaml"}),
    "oriented": (np.hstack([UPENDED, TWO, QUARTER]).T, {"task": "obb"}),
    "oriented, end to end": (np.hstack([UPENDED, PICKED, QUARTER]), {"task": "obb"}),
    "masks": (np.hstack([CENTRES, TWO, np.full((3, 32), 5)]).T, {"task": "segment"}),
    "keypoints": (np.hstack([CORNERS, PICKED, np.full((3, 8), 9)]), {"task": "pose", "kpt_shape": "[4, 2]"}),
}


@pytest.mark.parametrize("kind", ULTRALYTICS)
@pytest.mark.parametrize("names", [["person", "couch"], {"1": "couch", "0": "person"}])
def test_every_task_with_boxes_gives_the_same_box(tmp_path, kind, names):
    output, notes = ULTRALYTICS[kind]
    found = outside(detector(tmp_path / "d.onnx", {"output0": output}, names, **notes), ["sofa"])(FRAME)
    assert found.boxes_xyxy == pytest.approx(np.array([[300, 150, 500, 250]]), abs=1e-3)
    assert found.scores == pytest.approx([0.91])


@pytest.mark.parametrize("kind", FORMATS)
def test_raw_outputs_decode_to_every_candidate(tmp_path, kind):
    decode = outside(detector(tmp_path / "d.onnx", FORMATS[kind]), ["sofa"]).decode
    boxes, _, _ = decode({name: array[None] for name, array in FORMATS[kind].items()})
    assert boxes * ([640, 320] * 2 if "detr" in kind else 1) == pytest.approx(CORNERS)


def test_a_classifier_is_refused_by_its_task(tmp_path):
    with pytest.raises(ModelError, match="task classify"):
        outside(detector(tmp_path / "d.onnx", {"output0": np.zeros(80)}, task="classify"), ["sofa"])


def test_classes_are_given_the_models_labels(tmp_path):
    path, labels = detector(tmp_path / "d.onnx", FORMATS["yolov8"]), ["doll", "seat"]
    found = outside(path, labels, {"Couch": "seat", "0": "doll"})(FRAME)
    assert sorted(zip(found.objects, found.boxes_xyxy[:, 0], strict=True)) == [(0, 760), (1, 300)]
    for classes, cause in (({"settee": "seat"}, "no class settee"), ({"couch": "sofa"}, "no label sofa")):
        with pytest.raises(InputError, match=cause):
            outside(path, labels, classes)


@needs_data
def test_a_real_yolo_finds_labelled_cars():
    find = outside(DATA / "user-files/yolo/yolov8n_int8.onnx", ["car"])
    for row in select(read_dataset(DATA / "pascal3d/val.csv"), ["label=car", "easy=1"])[:2]:
        assert iou(find(read_image(row.image)).boxes_xyxy, row.box_xyxy[None]).max() > 0.5
