"""Comparing a GPU's answers with the CPU's before they are trusted.

A comparison takes the two sets of outputs and the precision. It says how well they agree, or raises `BackendError`.
"""

from collections.abc import Callable, Collection, Mapping

import numpy as np

from posert.arrays import Array, logit
from posert.errors import BackendError
from posert.geometry.boxes import iou, shorter_side
from posert.model.model import Model
from posert.render.generated.patterns import pattern

Outputs = Mapping[str, Array]
Comparison = Callable[[Outputs, Outputs, str], str]
Detections = tuple[Array, Array, Array]
"""One picture's (k, 4) corner boxes, classes and scores, in any order, with no threshold and no suppression."""

SURE = 0.5
"""The score above which an answer is no guess, so that rounding should not change it."""
_MOST_ERROR = {"fp32": 0.02, "fp16": 0.05, "int8": 0.35}
_MOST_APART_DEG = {"fp32": 1.0, "fp16": 3.0, "int8": 8.0}
_LEAST_OVERLAP, _MOST_LOG_ODDS = 0.7, 1.5
_BEST_GUESSES = 8


def probe_inputs(model: Model, network: str) -> list[Array]:
    """Return a batch of generated inputs that show no object."""
    (height, width, channels), rng = model.input_shape(network), np.random.default_rng(0)
    pictures = np.array([pattern(max(height, width), rng, 30) for _ in range(2 if network == "detector" else 8)])
    return model.inputs(network, pictures[:, :height, :width].take(np.arange(channels) % 3, -1))


def compare_values(found: Outputs, expected: Outputs, precision: str, but: Collection[str] = ()) -> str:
    """Compare outputs as numbers, one example at a time. Integers are choices, so most must be shared, in any order."""
    worst = 0.0
    for name in sorted(expected.keys() - set(but)):
        ours, reference = (each[name].reshape(len(each[name]), -1) for each in (found, expected))
        if reference.dtype.kind in "iu":
            if np.mean([np.isin(row, other) for row, other in zip(reference, ours, strict=True)]) < 0.5:
                raise BackendError(f"its output {name!r} differs from the CPU's in most of its choices")
            continue
        scale = np.sqrt(np.square(reference, dtype=float).sum(1).mean()) + 0.05 * np.sqrt(reference.shape[1])
        error = float(np.linalg.norm(ours.astype(float) - reference, axis=1).max() / scale)
        if not error <= _MOST_ERROR[precision]:
            raise BackendError(f"its output {name!r} differs from the CPU's by {error:.0%}")
        worst = max(worst, error)
    return f"outputs within {worst:.2%}"


def compare_rotations(apart_deg: Array, scores: Array, precision: str) -> str:
    """Judge how far each rotation is from the CPU's (180 for another label), given the CPU's scores."""
    is_sure = scores > SURE
    # A sure answer near a boundary may still flip, and a guess flips easily. A broken engine changes nearly all.
    judged, least_share, leeway = (is_sure, 0.75, 1) if is_sure.mean() >= 0.5 else (np.ones_like(is_sure), 0.35, 3)
    is_close = apart_deg <= _MOST_APART_DEG[precision] * leeway
    median = f"a median of {np.median(apart_deg[judged]):.2f} deg"
    if is_close[judged].mean() < least_share:
        raise BackendError(f"its rotations differ from the CPU's by {median}, and up to {apart_deg.max():.0f}")
    return f"rotations within {median} ({is_sure.mean():.0%} of them sure)"


def compare_detections(decode: Callable[[Outputs], Detections], found: Outputs, expected: Outputs, _: str) -> str:
    """Look for each side's best detections among all of the other's, so that near ties may fall either way."""
    overlaps, sure = [], []
    for row in range(len(next(iter(expected.values())))):
        ours, reference = (decode({name: each[name][row : row + 1] for name in each}) for each in (found, expected))
        for one, other in ((reference, ours), (ours, reference)):
            best = np.argsort(-one[2], kind="stable")[:_BEST_GUESSES]
            best = best[shorter_side(one[0][best]) > 0]
            boxes, classes, scores = (array[best] for array in one)
            is_alike = np.abs(logit(scores.clip(0, 1), 1e-4)[:, None] - logit(other[2].clip(0, 1), 1e-4))
            is_alike = (is_alike < _MOST_LOG_ODDS) & (classes[:, None] == other[1])
            overlaps += (iou(boxes, other[0]) * is_alike).max(1, initial=0).tolist()
            sure += (scores > SURE).tolist()
    is_sure, overlap = np.array(sure, bool), np.array(overlaps)
    for judged, least_share in ((is_sure, 0.75), (np.ones_like(is_sure), 0.5)):
        if judged.any() and (share := (overlap[judged] >= _LEAST_OVERLAP).mean()) < least_share:
            raise BackendError(f"{1 - share:.0%} of its best detections differ from the CPU's in box, class or score")
    return f"boxes overlap by a median of {np.median(overlaps or 1):.1%} ({is_sure.sum() // 2} sure)"
