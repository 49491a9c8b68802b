"""From errors to tables."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from posert.arrays import Array

THRESHOLDS_DEG = (5, 10, 15, 20, 30, 40, 45)
SURE_SCORE = 0.9
Row = dict[str, float | None]


class Outcome(NamedTuple):
    """How one labelled object fared. A wrong label, or no detection, counts as 180 degrees."""

    label: str
    is_right_label: bool
    angle_deg: float = 180.0
    translation_m: float | None = None
    translation_share: float | None = None
    """Of the distance."""
    is_add_right: bool | None = None
    """Whether ADD, or ADD-S for a symmetric object, is under a tenth of the diameter."""
    score: float = 0.0
    is_right: bool = False
    """In the sense in which the score is the chance of it."""
    mssd_recall: float | None = None
    mspd_recall: float | None = None


def tabulate(outcomes: Sequence[Outcome], right_label: str = "class_accuracy") -> dict[str, Row]:
    """Return a row per label, the `mean` of those rows, and `all` outcomes pooled."""
    labels = sorted({outcome.label for outcome in outcomes})
    rows = {label: _row([each for each in outcomes if each.label == label], right_label) for label in labels}
    pooled = _row(outcomes, right_label)
    mean = {key: _mean([row[key] for row in rows.values()]) for key in pooled} | {"count": None}
    return rows | {"(mean)": mean, "(all)": pooled}


def _row(outcomes: Sequence[Outcome], right_label: str) -> Row:
    angles = np.array([outcome.angle_deg for outcome in outcomes])
    placed = [outcome for outcome in outcomes if outcome.translation_m is not None]
    return {
        "count": len(outcomes),
        **{f"under_{limit}": float((angles < limit).mean()) for limit in THRESHOLDS_DEG},
        "mean_deg": float(angles.mean()),
        "median_deg": float(np.median(angles)),
        "std_deg": float(angles.std()),
        right_label: _mean([outcome.is_right_label for outcome in outcomes]),
        "translation_mm": float(np.median([each.translation_m or 0 for each in placed]) * 1000) if placed else None,
        "translation_share": float(np.median([each.translation_share or 0 for each in placed])) if placed else None,
        "add_accuracy": _mean([outcome.is_add_right for outcome in outcomes]),
        "mssd_recall": _mean([outcome.mssd_recall for outcome in outcomes]),
        "mspd_recall": _mean([outcome.mspd_recall for outcome in outcomes]),
        "sure": _mean([outcome.score >= SURE_SCORE for outcome in outcomes]),
        "right_if_sure": _mean([outcome.is_right for outcome in outcomes if outcome.score >= SURE_SCORE]),
    }


def _mean(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return float(np.mean(known)) if known else None


def calibration_error(outcomes: Sequence[Outcome]) -> float:
    """Return the mean gap between the score and the share that is right, over five bins of score."""
    scores = np.array([outcome.score for outcome in outcomes])
    gaps = scores - [outcome.is_right for outcome in outcomes]
    return float(np.abs(np.bincount((scores * 5).astype(int).clip(max=4), gaps)).sum() / len(gaps))


def average_precision(scores: Array, is_right: Array, positives: int) -> float:
    """Return the area under the precision-recall envelope, as PASCAL VOC defines it from 2010."""
    right = is_right[np.argsort(-scores, kind="stable")]
    precision = np.cumsum(right) / np.arange(1, len(right) + 1)
    return float((np.maximum.accumulate(precision[::-1])[::-1] * right).sum() / positives)


def same_azimuth_bin(a_deg: float, b_deg: float, views: int) -> bool:
    """Say whether two azimuths fall in one of `views` bins, the first centred on the front."""
    return int(a_deg * views / 360 + 0.5) % views == int(b_deg * views / 360 + 0.5) % views


def mean_distance(points_m: Array, poses: tuple[tuple[Array, Array], tuple[Array, Array]], *, symmetric: bool) -> float:
    """Return ADD between two (rotation, translation) poses, or ADD-S, which takes each point's nearest."""
    true, found = (points_m @ rotation.T + (translation - poses[0][1]) for rotation, translation in poses)
    if not symmetric:
        return float(np.linalg.norm(true - found, axis=1).mean())
    true = true[::4]
    squared = (true * true).sum(1)[:, None] + (found * found).sum(1) - 2 * true @ found.T
    return float(np.sqrt(squared.min(1).clip(0)).mean())
