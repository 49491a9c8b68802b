"""Things that stand alone on a plain background. In a grey frame these are found where the detector fails."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from posert.arrays import Array
from posert.geometry import boxes
from posert.model.model import ObjectModel
from posert.runtime.estimate import Estimate
from posert.runtime.match.in_box import match_box
from posert.runtime.observation import Observation
from posert.runtime.predict.placement import outline_box
from posert.runtime.refine.hypotheses import LONG_RACE, STEPS, best_of
from posert.runtime.refine.refiner import Refiner

_WIDTH_PX = 320
_EDGE_STEPS = (10, 25)
_SMALLEST_PX, _LARGEST_SHARE = 16, 0.9
_MOST_BLOBS, _STARTS = 4, 32


def search_blobs(
    refiner: Refiner, observation: Observation, objects: Sequence[ObjectModel], known: Sequence[Estimate]
) -> list[Estimate]:
    """Return the best pose, of any of the objects, for each blob that nothing `known` fills."""
    found, taken_xyxy = [], np.array([each.box_xyxy for each in known]).reshape(-1, 4)
    for box_xyxy in blob_boxes(observation.pixels_bgr):
        if (boxes.iou(box_xyxy[None], taken_xyxy) < 0.5).all():
            first, *others = match_box(observation, objects, box_xyxy, _STARTS)
            best = best_of(refiner, observation, refiner(observation, [first], STEPS)[0], others, box_xyxy, LONG_RACE)
            found.append(replace(best, box_xyxy=outline_box(best, observation)))
    return [each for each in found if each.is_found]


def blob_boxes(frame_bgr: Array) -> Array:
    """Return the (n, 4) boxes of the largest groups of edges that touch no other, nor the frame's edge."""
    scale = min(_WIDTH_PX / max(frame_bgr.shape), 1)
    size_wh = [max(round(side * scale), 1) for side in frame_bgr.shape[1::-1]]
    grey = cv2.GaussianBlur(cv2.resize(frame_bgr[..., 1], size_wh, interpolation=cv2.INTER_AREA), (3, 3), 0)
    edges = cv2.dilate(cv2.Canny(grey, *_EDGE_STEPS), np.ones((5, 5), np.uint8))
    contours = cv2.findContours(edges, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    corners, sizes = np.split(np.array([cv2.boundingRect(each) for each in contours]).reshape(-1, 4), 2, 1)
    is_inside = (corners > 0) & (corners + sizes < size_wh) & (sizes < _LARGEST_SHARE * np.array(size_wh))
    rows = (is_inside.all(1) & (sizes.max(1) > _SMALLEST_PX) & (sizes.min(1) > 6)).nonzero()[0]
    rows = rows[np.argsort(-sizes[rows].prod(1), kind="stable")[:_MOST_BLOBS]]
    found: Array = np.hstack([corners[rows] + 2.5, corners[rows] + sizes[rows] - 2.5]) / scale
    return found
