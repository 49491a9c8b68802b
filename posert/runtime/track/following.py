"""Measuring tracked objects where they are expected, with no detector."""

from collections.abc import Sequence

import numpy as np

from posert.geometry import boxes
from posert.runtime.estimate import Estimate
from posert.runtime.pipeline import Pipeline
from posert.runtime.predict.placement import outline_box
from posert.runtime.repeats import is_repeat
from posert.runtime.track.capture import Capture
from posert.runtime.track.state import TrackState

_MOST_STEPS = 3
_FOLLOWED_PX = 3.0  # a step leaves under a tenth of itself undone, which the next frame takes up
_LEAD_SCORE = 0.05


def follow(pipeline: Pipeline, capture: Capture, states: Sequence[TrackState]) -> dict[TrackState, Estimate]:
    """Return the good measurements. Of two tracks that settle on one thing, the nearer keeps it."""
    posed = [state for state in states if state.last.fit]
    found = _follow_poses(pipeline, capture, [state for state in posed if state.misses < 2], _MOST_STEPS)
    # A track that stays lost has the search looking for it, and must not slow the others meanwhile.
    found |= _follow_poses(pipeline, capture, [state for state in posed if state.misses >= 2], 1)
    found |= _follow_boxes(pipeline, capture, [state for state in states if not state.last.fit])
    if len(found) < 2:
        return found
    states, boxes_xyxy = list(found), np.array([estimate.box_xyxy for estimate in found.values()])
    rivals: dict[TrackState, list[TrackState]] = {}
    for row, column in np.argwhere(boxes.iou(boxes_xyxy, boxes_xyxy) > 0).tolist():
        if row != column and is_repeat(found[states[row]], found[states[column]]):
            rivals.setdefault(states[row], []).append(states[column])
    contested = {rival for each in rivals.items() for rival in (each[0], *each[1])}
    claims = {state: (state.misses, state.sizes_away(found[state], capture)) for state in states if state in contested}
    kept = set[TrackState]()
    for state in sorted(claims, key=claims.__getitem__):
        if kept.isdisjoint(rivals.get(state, ())):
            kept.add(state)
        else:
            del found[state]
    return found


def can_follow(pipeline: Pipeline) -> bool:
    """Say whether every object can be measured with no detector."""
    return pipeline.predict.tightens or bool(pipeline.refine and all(obj.shape for obj in pipeline.model.objects))


def _follow_poses(
    pipeline: Pipeline, capture: Capture, states: Sequence[TrackState], most_steps: int
) -> dict[TrackState, Estimate]:
    """Refine each track from its predicted pose and, if that fails, from its last."""
    if pipeline.refine is None or not states:
        return {}
    observation = capture.observation
    starts = [state.lead or state.start(capture, moved=not state.misses) for state in states]
    results = dict(zip(states, pipeline.refine(observation, starts, most_steps, _FOLLOWED_PX), strict=True))
    if failed := [state for state in states if not results[state].is_found and (state.lead or not state.misses)]:
        retried = pipeline.refine(observation, [state.expected(capture, moved=False) for state in failed], most_steps)
        for state, estimate in zip(failed, retried, strict=True):
            results[state] = max(results[state], estimate, key=lambda each: each.score)
    for state, estimate in results.items():
        estimate.box_xyxy = outline_box(estimate, observation)
        state.lead = estimate if estimate.score > _LEAD_SCORE else None
    return {state: estimate for state, estimate in results.items() if estimate.is_found}


def _follow_boxes(pipeline: Pipeline, capture: Capture, states: Sequence[TrackState]) -> dict[TrackState, Estimate]:
    """Run the pose network on the expected boxes of objects with no shape, if it can tighten and check a box."""
    states = [state for state in states if state.misses < 2 and pipeline.predict.tightens]
    if not states:
        return {}
    boxes_xyxy = np.array([state.expected(capture).box_xyxy for state in states])
    objects = np.array([pipeline.model.objects.index(state.last.obj) for state in states], np.int32)
    results = pipeline.predict(capture.observation, boxes_xyxy, objects, tighten=True, flips=False)
    return {state: estimate for state, estimate in zip(states, results, strict=True) if estimate.is_found}
