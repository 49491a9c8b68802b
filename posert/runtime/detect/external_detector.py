"""Finding boxes with an outside detector: the DETR family, or an Ultralytics export."""

import ast
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import cv2
import numpy as np

from posert.arrays import Array, Network, sigmoid
from posert.backends.self_check import Comparison
from posert.errors import InputError, ModelError
from posert.geometry import boxes as box_geometry
from posert.model.validation import read_graph, shape_of
from posert.render.generated.patterns import pattern
from posert.runtime.checks.comparisons import comparing_detections
from posert.runtime.detect.detector import Candidates
from posert.runtime.detect.letterbox import letterbox
from posert.runtime.detect.yolo_outputs import YoloOutputs, corners
from posert.runtime.observation import Frame

# COCO's category ids. Ten were never annotated, and models with 80 classes leave them out.
_COCO_NAMES = """
-, person, bicycle, car, motorcycle, airplane, bus, train, truck, boat, traffic light, fire hydrant, -,
stop sign, parking meter, bench, bird, cat, dog, horse, sheep, cow, elephant, bear, zebra, giraffe, -, backpack,
umbrella, -, -, handbag, tie, suitcase, frisbee, skis, snowboard, sports ball, kite, baseball bat,
baseball glove, skateboard, surfboard, tennis racket, bottle, -, wine glass, cup, fork, knife, spoon, bowl,
banana, apple, sandwich, orange, broccoli, carrot, hot dog, pizza, donut, cake, chair, couch, potted plant, bed,
-, dining table, -, -, toilet, -, tv, laptop, mouse, remote, keyboard, cell phone, microwave, oven, toaster,
sink, refrigerator, -, book, clock, vase, scissors, teddy bear, hair drier, toothbrush
"""
_COCO_91 = [name.strip() for name in _COCO_NAMES.split(",")]
_COCO_80 = [name for name in _COCO_91 if name != "-"]
_PASCAL_NAMES = {
    "airplane": "aeroplane",
    "couch": "sofa",
    "dining table": "diningtable",
    "motorcycle": "motorbike",
    "tv": "tvmonitor",
}
_IMAGENET_MEAN, _IMAGENET_STD = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)
_DEFAULT_PX = 640

Outputs = Mapping[str, Array]
Decoded = tuple[Array, Array, Array]
"""The corners, classes and scores of every candidate."""


class OutsideDetector:
    """Runs someone else's ONNX detector, and keeps the classes that the model has a label for."""

    def __init__(
        self,
        path: Path,
        labels: Sequence[str],
        start: Callable[[bytes, list[Array], Comparison], Network],
        classes: Mapping[str, str] | None = None,
    ) -> None:
        """`start` opens a graph on a backend, given example inputs. `classes` maps class names to labels."""
        graph = read_graph(path)
        constants = {tensor.name for tensor in graph.graph.initializer}
        inputs = [value for value in graph.graph.input if value.name not in constants]
        shape = shape_of(inputs[0]) if inputs else ()
        self._is_detr = {"logits", "pred_boxes"} <= {value.name for value in graph.graph.output}
        if (
            len(shape) != 4
            or shape[1] not in (0, 3)
            or len(inputs) > 1 + self._is_detr
            or inputs[0].type.tensor_type.elem_type != 1
        ):
            raise ModelError(f"{path} must take one float32 (1, 3, height, width) image, as DETR and YOLO exports do.")
        self._size_wh = shape[3] or _DEFAULT_PX, shape[2] or _DEFAULT_PX
        examples = [cv2.dnn.blobFromImage(pattern(_DEFAULT_PX, np.random.default_rng(0), 30), 1 / 255, self._size_wh)]
        examples += [np.ones([1, *(side or 64 for side in shape_of(mask)[1:])], np.int64) for mask in inputs[1:]]
        for value, example in zip(inputs, examples, strict=True):
            for dim, side in zip(value.type.tensor_type.shape.dim, example.shape, strict=True):
                dim.dim_value = side
        self._path, self._outputs = path, [value.name for value in graph.graph.output]
        self._notes = {entry.key: entry.value for entry in graph.metadata_props}
        self._masks = examples[1:]
        self._network = start(graph.SerializeToString(), examples, comparing_detections(self.decode))
        self._names, self._yolo = self._layout(self._network(*examples))
        self._objects = np.array([*_matched(self._names, labels, classes or {}, path), -1], np.int32)

    def decode(self, outputs: Outputs) -> Decoded:
        """Decode one picture's outputs in the network's own units. It works before `start` has returned."""
        names, yolo = self._layout(outputs)
        return yolo(outputs[self._outputs[0]]) if yolo else _decode_detr(outputs, len(names))

    def _layout(self, outputs: Outputs) -> tuple[list[str], YoloOutputs | None]:
        """Return the class names and, unless it is a DETR, how to decode the first output."""
        shape = outputs["logits" if self._is_detr else self._outputs[0]].shape
        try:
            names = _stated_names(self._notes) or (_COCO_91 if self._is_detr and shape[-1] > 90 else _COCO_80)
            if not self._is_detr:
                return names, YoloOutputs(self._notes, [outputs[name] for name in self._outputs], len(names))
        except (ValueError, SyntaxError, AttributeError, TypeError, RecursionError) as error:
            raise ModelError(f"{self._path} has class names or other metadata that cannot be read: {error}") from error
        except ModelError as error:
            raise ModelError(f"{self._path} {error}.") from error
        if len(shape) != 3 or shape[-1] - len(names) not in (0, 1):
            raise ModelError(f"{self._path} has an output of shape {shape}, which is no DETR for {len(names)} classes.")
        return names, None

    def __call__(self, frame: Frame) -> Candidates:
        frame_bgr = np.asarray(frame)
        boxes, classes, scores, least = (
            self._run_yolo(self._yolo, frame_bgr) if self._yolo else self._run_detr(frame_bgr)
        )
        objects = self._objects.take(classes, mode="clip")
        kept = np.flatnonzero((scores > least) & (objects >= 0) & ((boxes[:, 2:] - boxes[:, :2]).min(1) > 1))
        kept = kept[np.argsort(-scores[kept])[:1000]]
        kept = kept[box_geometry.suppress(boxes[kept], scores[kept], objects[kept], 0.6)]
        return Candidates(boxes[kept].astype(float), objects[kept], scores[kept])

    def _run_detr(self, frame_bgr: Array) -> tuple[Array, Array, Array, float]:
        rgb = cv2.resize(frame_bgr, self._size_wh, interpolation=cv2.INTER_AREA)[..., ::-1] / np.float32(255)
        if len(self._names) == len(_COCO_91):  # the real-time DETRs, with 80 classes, take plain 0..1
            rgb = (rgb - _IMAGENET_MEAN) / _IMAGENET_STD
        outputs = self._network(np.ascontiguousarray(rgb.transpose(2, 0, 1))[None], *self._masks)
        boxes, classes, scores = _decode_detr(outputs, len(self._names))
        has_background = outputs["logits"].shape[2] > len(self._names)
        return boxes * np.tile(frame_bgr.shape[1::-1], 2), classes, scores, 0.7 if has_background else 0.4

    def _run_yolo(self, decode: YoloOutputs, frame_bgr: Array) -> tuple[Array, Array, Array, float]:
        if decode.is_normalised:
            fitted = cv2.resize(frame_bgr, self._size_wh, interpolation=cv2.INTER_AREA)
            to_frame = np.tile(frame_bgr.shape[1::-1], 2)
        else:
            fitted, scale = letterbox(frame_bgr, self._size_wh, 114)
            to_frame = np.full(4, 1 / scale)
        boxes, classes, scores = decode(
            self._network(cv2.dnn.blobFromImage(fitted, 1 / 255, swapRB=True))[self._outputs[0]]
        )
        return boxes * to_frame, classes, scores, 0.25


def _decode_detr(outputs: Outputs, count: int) -> Decoded:
    logits = outputs["logits"][0]
    if logits.shape[1] > count:  # the last is the background
        odds = np.exp(logits - logits.max(1, keepdims=True))
        chances = (odds / odds.sum(1, keepdims=True))[:, :-1]
    else:
        chances = sigmoid(logits)
    return corners(outputs["pred_boxes"][0]), chances.argmax(1), chances.max(1)


def _stated_names(notes: Mapping[str, str]) -> list[str]:
    """Return the class names in a file's metadata: a list, or a mapping from their numbers."""
    stated = ast.literal_eval(notes.get("names", "[]"))
    if isinstance(stated, list | tuple):
        return [str(name) for name in stated]
    numbered = {int(number): str(name) for number, name in stated.items()}
    if sorted(numbered) != list(range(len(numbered))):
        raise ValueError("the classes are not numbered from 0")
    return [numbered[number] for number in sorted(numbered)]


def _matched(names: Sequence[str], labels: Sequence[str], classes: Mapping[str, str], path: Path) -> list[int]:
    """Return each class's place among the labels, or -1."""
    index = {label.casefold(): number for number, label in enumerate(labels)}
    found = [index.get(name.casefold(), index.get(_PASCAL_NAMES.get(name, ""), -1)) for name in names]
    known = ", ".join(name for name in names if name != "-")
    for wanted, label in classes.items():
        numbers = [at for at, name in enumerate(names) if name.casefold() == str(wanted).casefold()]
        numbers = numbers or [at for at in range(len(names)) if str(at) == str(wanted)]
        if not numbers:
            raise InputError(f"{path} has no class {wanted}. It has {known}.")
        if label not in labels:
            raise InputError(f"The model has no label {label}. It has {', '.join(labels)}.")
        for number in numbers:
            found[number] = labels.index(label)
    if max(found) < 0:
        raise ModelError(
            f"{path} detects none of the model's labels ({', '.join(labels)}). Say which class is which, with "
            f"--detector-class CLASS=LABEL or detector_classes. Its classes are {known}."
        )
    return found
