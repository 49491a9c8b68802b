"""The best of several refined poses."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from posert.arrays import Array
from posert.geometry import boxes, rotations
from posert.runtime.estimate import Estimate
from posert.runtime.observation import Observation
from posert.runtime.predict.placement import outline_box
from posert.runtime.refine.refiner import Refiner

_SAME_TRACE, _SAME_RADII, _SAME_DISTANCE = 1 + 2 * math.cos(math.radians(20)), 0.4, 1.18
_LEAST_COVERED, _PLAIN_VISIBLE = 0.5, 0.9
_USUAL_IOU, _BOX_WEIGHT = 0.85, 3.0
_RING = 0.55 * np.array([[math.cos(turn), math.sin(turn), 0] for turn in np.arange(6) * (math.pi / 3)])  # in radii
STEPS = 4
"""The most that a first start takes."""
QUICK_RACE, LONG_RACE = (3, 2, 1, 1), (6, 5, 3, 3, 3, 2, 2)
"""How many starts go on, for each step after the first."""
_BEHIND = 4.0  # log odds


def best_of(
    refiner: Refiner,
    observation: Observation,
    refined: Estimate,
    others: Sequence[Estimate],
    hint_xyxy: Array,
    rounds: Sequence[int] = QUICK_RACE,
) -> Estimate:
    """Race other starts for one box against an estimate that is refined already."""
    racing = refiner.step(observation, _distinct([refined, *others], len(others) + 1)[1:])
    for count in rounds:
        racing = _distinct(by_reach(racing), count)
        close = [each for each in racing if each.reach_log_odds > racing[0].reach_log_odds - _BEHIND]
        racing = refiner.go_on(observation, close)
    return winner(observation, [refined, *racing], hint_xyxy)


def winner(observation: Observation, fits: Sequence[Estimate], hint_xyxy: Array) -> Estimate:
    """Return the best of some fits in one box. Where two different poses both fit, its score is only its share."""
    outlines, hint = np.array([outline_box(each, observation) for each in fits]), hint_xyxy[None]
    # Among poses that fit about as well, the one that fills the box is the likelier.
    losses = _BOX_WEIGHT * np.maximum(_USUAL_IOU - boxes.iou(hint, outlines)[0], 0)
    in_box = boxes.covered(hint, outlines)[0] > _LEAST_COVERED
    loss = dict(compress(zip(fits, losses.tolist(), strict=True), in_box))
    if not loss:
        return replace(fits[0], score=0.0, fit=fits[0].fit and fits[0].fit._replace(log_odds=-20.0))
    best, *rivals = _distinct(sorted(loss, key=lambda each: loss[each] - each.log_odds), len(loss))
    odds = [math.exp(each.log_odds - max(loss[each] - loss[best], 0)) for each in (best, *rivals)]
    best.score = odds[0] / (1 + sum(odds))
    best.presence = max(each.presence for each in loss if each.obj is best.obj)
    return best


def succeeding(old: Estimate, new: Estimate) -> Estimate:
    """Return a fit to take another's place. The other's rivals become its own, as does the other if they differ."""
    old_odds, odds = math.exp(old.log_odds), math.exp(new.log_odds)
    rivals = max(old_odds / max(old.score, 1e-12) - 1 - old_odds, 0) + old_odds * (not are_alike(old, new))
    return replace(new, score=odds / (1 + odds + rivals))


def search_around(
    refiner: Refiner, observation: Observation, start: Estimate, refined: Estimate, steps: int
) -> Estimate:
    """Look on a ring around a start that led to a poor fit, since the network sees only a little way to each side."""
    assert start.obj.shape is not None and start.centre_m is not None
    if not refined.fit or refined.fit.visible == 0:
        return refined
    ring_m = _RING.dot(rotations.facing(start.centre_m).T) * start.obj.shape.radius_m
    racing = refiner.step(observation, [replace(start, centre_m=start.centre_m + shift_m) for shift_m in ring_m])
    racing = refiner(observation, by_reach(racing)[:2], steps)
    return max(refined, *racing, key=lambda each: each.log_odds)


def explains(observation: Observation, estimate: Estimate, hint_xyxy: Array) -> bool:
    """Say whether a pose is of the thing in a box, and has not slid onto a neighbour."""
    return bool(boxes.covered(outline_box(estimate, observation)[None], hint_xyxy[None])[0, 0] > _LEAST_COVERED)


def is_partly_hidden(estimate: Estimate) -> bool:
    """Say whether more than a sliver of a refined object is covered, or outside the frame."""
    return estimate.fit is not None and estimate.fit.visible < _PLAIN_VISIBLE


def are_alike(a: Estimate, b: Estimate) -> bool:
    """Say whether two estimates are of one object in nearly one pose."""
    if (
        a.obj is not b.obj
        or a.obj.spec.symmetry.sampled_matrices.dot(a.rotation.T.dot(b.rotation).ravel()).max() < _SAME_TRACE
    ):
        return False
    if a.obj.shape is None or a.centre_m is None or b.centre_m is None:
        return True
    (ax, ay, az), (bx, by, bz) = a.centre_m.tolist(), b.centre_m.tolist()
    scale = az / (bz or 1e-9)
    return (
        1 / _SAME_DISTANCE < scale < _SAME_DISTANCE
        and math.hypot(ax - bx * scale, ay - by * scale) < _SAME_RADII * a.obj.shape.radius_m
    )


def _distinct(ranked: Sequence[Estimate], count: int) -> list[Estimate]:
    kept: list[Estimate] = []
    for estimate in ranked:
        if len(kept) < count and not any(are_alike(estimate, other) for other in kept):
            kept.append(estimate)
    return kept


def by_reach(racing: Sequence[Estimate]) -> list[Estimate]:
    """Sort fits by the odds that more steps can make them right, best first."""
    return sorted(racing, key=lambda each: -each.reach_log_odds)
