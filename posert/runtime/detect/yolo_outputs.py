"""The layouts of Ultralytics' outputs: YOLO from v5 on for each task that has boxes, and RT-DETR."""

import ast
import math
from collections.abc import Mapping, Sequence

import numpy as np

from posert.arrays import Array
from posert.errors import ModelError

_MASK_COEFFICIENTS = 32
_MOST_NORMALISED = 2.0


class YoloOutputs:
    """Decodes the first output. Each row is a box, its chances or its score and class, and the task's extras."""

    def __init__(self, notes: Mapping[str, str], outputs: Sequence[Array], count: int) -> None:
        """`notes` is the file's metadata, `outputs` are those for any image, and `count` is of the classes."""
        task, shape = notes.get("task", "detect"), outputs[0].shape
        if task not in ("detect", "obb", "pose", "segment"):
            raise ModelError(f"is a model for the task {task}, which gives no boxes")
        extras = int(task == "obb")
        if task == "segment":
            extras = next((masks.shape[1] for masks in outputs[1:] if masks.ndim == 4), _MASK_COEFFICIENTS)
        elif task == "pose":
            extras = math.prod(ast.literal_eval(notes.get("kpt_shape", "[17, 3]")))
        self._count, self._extras, self._is_oriented = count, extras, task == "obb"
        widths = (count + 4 + extras, count + 5 + extras, 6 + extras)
        is_selected = notes.get("end2end") == "True" or "'nms': True" in notes.get("args", "")
        if len(shape) != 3 or not (shape[1] == widths[0] or shape[2] in widths):
            raise ModelError(f"has an output of shape {shape}, which is no DETR or YOLO for {count} classes")
        self._has_columns = shape[1] == widths[0] and not (is_selected and shape[2] == widths[2])
        boxes = self._rows(outputs[0])[:, :4]
        # Older exports do not name their head, and their descriptions hold whatever the owner called the model.
        self.is_normalised = notes.get("head") == "RTDETRDecoder" or 0 < boxes.max(initial=0) <= _MOST_NORMALISED
        """Whether it takes a stretched frame and gives boxes as shares of it, as RT-DETR does."""

    def _rows(self, output: Array) -> Array:
        rows: Array = output[0].T if self._has_columns else output[0]
        return rows

    def __call__(self, output: Array) -> tuple[Array, Array, Array]:
        """Return upright boxes as corners, their classes and their scores."""
        rows = self._rows(output)
        middle = rows[:, 4 : rows.shape[1] - self._extras]
        if is_selected := not self._has_columns and self._holds_classes(middle):
            classes, scores = middle[:, 1].astype(int), middle[:, 0]
        else:
            chances = middle[:, 1:] * middle[:, :1] if middle.shape[1] > self._count else middle  # v5's objectness
            classes, scores = chances.argmax(1), chances.max(1)
        if self._is_oriented:
            cos, sin = np.abs(np.cos(rows[:, -1:])), np.abs(np.sin(rows[:, -1:]))
            return corners(np.hstack([rows[:, :2], rows[:, 2:4] * cos + rows[:, [3, 2]] * sin])), classes, scores
        return rows[:, :4] if is_selected and not self.is_normalised else corners(rows[:, :4]), classes, scores

    def _holds_classes(self, middle: Array) -> bool:
        """Tell a score and a class from two chances, which models of one or two classes give in the same shape."""
        if middle.shape[1] != 2 or self._count > 2:
            return bool(middle.shape[1] == 2)
        return bool(np.isin(middle[:, 1], range(self._count)).all())


def corners(centre_size: Array) -> Array:
    """Return (n, 4) boxes as corners."""
    centre, half = centre_size[:, :2], centre_size[:, 2:] / 2
    return np.hstack([centre - half, centre + half])
