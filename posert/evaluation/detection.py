"""Scoring the objects that an estimator finds by itself."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from posert.arrays import Array
from posert.data.sample import Sample
from posert.evaluation import metrics
from posert.evaluation.truth import Truth
from posert.geometry import boxes, rotations
from posert.runtime.pose import Pose

_IOU = 0.5
_VIEWS = (4, 8, 16, 24)


class DetectionScores:
    """Recall is over the selected objects. Precision counts a match with any labelled one."""

    def __init__(self, truth: Truth, selected: Collection[Sample]) -> None:
        self._truth, self._selected = truth, selected
        self._outcomes: list[metrics.Outcome] = []
        self._ranked: dict[str, list[list[float]]] = defaultdict(list)
        self._frames = self._poses = self._matched = 0

    def add(self, frame_bgr: Array, samples: Sequence[Sample], poses: Sequence[Pose]) -> None:
        """Match one frame's poses, best first, with its labels."""
        true_boxes = np.array([sample.box_in(frame_bgr) for sample in samples]).reshape(-1, 4)
        free, found = np.ones(len(samples), bool), {}
        for pose in poses:
            overlaps = boxes.iou(pose.box_xyxy[None], true_boxes)[0] * free * [s.label == pose.label for s in samples]
            right = [False] * len(_VIEWS)
            if overlaps.max(initial=0) >= _IOU:
                sample, free[overlaps.argmax()] = samples[overlaps.argmax()], False
                found[sample] = pose
                if sample not in self._selected:
                    continue
                azimuths = rotations.to_angles(np.array([pose.quaternion_xyzw, sample.quaternion_xyzw]))[:, 0]
                right = [metrics.same_azimuth_bin(azimuths[0], azimuths[1], views) for views in _VIEWS]
            self._ranked[str(pose.label)].append([pose.score, *right])
        recalls, width_px = self._bop_recalls(samples, poses, frame_bgr.shape[1]), frame_bgr.shape[1]
        for sample in filter(self._selected.__contains__, samples):
            outcome = self._truth.outcome(sample, found.get(sample), width_px)
            if outcome.mssd_recall is not None:
                mssd, mspd = recalls.get(sample, (0.0, 0.0))
                outcome = outcome._replace(mssd_recall=mssd, mspd_recall=mspd)
            self._outcomes.append(outcome)
        self._frames, self._poses, self._matched = (
            self._frames + 1,
            self._poses + len(poses),
            self._matched + len(found),
        )

    def _bop_recalls(
        self, samples: Sequence[Sample], poses: Sequence[Pose], width_px: int
    ) -> dict[Sample, tuple[float, float]]:
        """BOP ignores boxes. It takes as many poses of a label as there are objects, and gives each the nearest."""
        recalls: dict[Sample, tuple[float, float]] = {}
        for pose in poses:
            free = [s for s in samples if s.label == pose.label and s in self._selected and s not in recalls]
            outcomes = [self._truth.outcome(sample, pose, width_px) for sample in free]
            pairs = [(outcome.mssd_recall or 0.0, outcome.mspd_recall or 0.0) for outcome in outcomes]
            if pairs:
                recalls[free[pairs.index(max(pairs))]] = max(pairs)
        return recalls

    def summary(self, *, with_avp: bool) -> dict[str, Any]:
        """Return the figures. AVP is average precision where the azimuth's bin must be right too."""
        summary: dict[str, Any] = {
            "precision": self._matched / self._poses if self._poses else None,
            "false_per_frame": (self._poses - self._matched) / self._frames,
            "table": metrics.tabulate(self._outcomes, "recall") if self._outcomes else {},
        }
        counts = Counter(outcome.label for outcome in self._outcomes)
        for column, views in enumerate(_VIEWS if with_avp and counts else (), 1):
            each = {}
            for label, count in counts.items():
                ranked = np.array(self._ranked[label]).reshape(-1, 1 + len(_VIEWS))
                each[label] = metrics.average_precision(ranked[:, 0], ranked[:, column], count)
                summary["table"][label][f"avp_{views}"] = each[label]
            summary["table"]["(mean)"][f"avp_{views}"] = float(np.mean(list(each.values())))
        return summary
