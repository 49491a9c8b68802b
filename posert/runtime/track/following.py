"""Measuring tracked objects where they are expected, with no detector."""

from collections.abc import Sequence

import numpy as np

from posert.arrays import Array
from posert.runtime.estimate import Estimate
from posert.runtime.observation import Observation
from posert.runtime.pipeline import Pipeline
from posert.runtime.predict.placement import outline_box
from posert.runtime.refine.hypotheses import are_alike
from posert.runtime.track.state import TrackState

_MOST_STEPS = 5
_FOLLOWED_PX = 1.0  # the next frame takes up what a step this small leaves undone
_SETTLING_STEPS, _STILL_PX = 16, 0.04
_LEAD_SCORE = 0.05
_CLEARLY_BETTER, _SUDDENLY_WORSE = 1.0, 2.0  # log odds


def follow_poses(
    pipeline: Pipeline, observation: Observation, states: Sequence[TrackState], base_from_camera: Array, time_s: float
) -> dict[TrackState, Estimate]:
    """Refine each track from its predicted pose and, if that fails, from its last. Returns the good fits."""
    if pipeline.refine is None or not states:
        return {}
    starts = [state.lead or state.start(base_from_camera, None if state.misses else time_s) for state in states]
    results = dict(zip(states, pipeline.refine(observation, starts, _MOST_STEPS, _FOLLOWED_PX), strict=True))
    failed = [state for state in states if not results[state].is_found and (state.lead or not state.misses)]
    retried = pipeline.refine(observation, [state.expected(base_from_camera, None) for state in failed], _MOST_STEPS)
    for state, estimate in zip(failed, retried, strict=True):
        results[state] = max(results[state], estimate, key=lambda each: each.score)
    for state, estimate in results.items():
        estimate.box_xyxy = outline_box(estimate, observation)
        state.lead = estimate if estimate.score > _LEAD_SCORE else None
    return {state: estimate for state, estimate in results.items() if estimate.is_found}


def settled(pipeline: Pipeline, observation: Observation, found: Estimate) -> Estimate:
    """Step a find on to where following would take it, so that a new track does not creep."""
    if pipeline.refine is None or found.fit is None:
        return found
    (estimate,) = pipeline.refine(observation, [found], _SETTLING_STEPS, _STILL_PX)
    estimate.score, estimate.box_xyxy = min(estimate.score, found.score), outline_box(estimate, observation)
    return estimate if estimate.is_found else found


def follow_boxes(
    pipeline: Pipeline, observation: Observation, states: Sequence[TrackState], time_s: float
) -> dict[TrackState, Estimate]:
    """Run the pose network on the expected boxes of objects with no shape, if it can tighten and check a box."""
    states = [state for state in states if state.misses < 2 and pipeline.predict.tightens]
    if not states:
        return {}
    boxes = np.array([state.expected(np.eye(4), time_s).box_xyxy for state in states])
    objects = np.array([pipeline.model.objects.index(state.last.obj) for state in states], np.int32)
    results = pipeline.predict(observation, boxes, objects, tighten=True, flips=False)
    return {state: estimate for state, estimate in zip(states, results, strict=True) if estimate.is_found}


def is_better(found: Estimate, followed: Estimate) -> bool:
    """Say whether a fresh estimate should replace the followed one that it repeats."""
    if found.fit is None or followed.fit is None:
        return found.obj is followed.obj  # boxes drift, and a detection does not
    return found.fit.log_odds > followed.fit.log_odds + _CLEARLY_BETTER and not are_alike(found, followed)


def has_worsened(before: Estimate, now: Estimate) -> bool:
    """Say whether a track's fit fell sharply from one frame to the next."""
    return bool(before.fit and now.fit and now.fit.log_odds < before.fit.log_odds - _SUDDENLY_WORSE)
