"""One search of one frame, for objects that are not tracked and for better poses of those that are."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from posert.arrays import Array
from posert.model.model import ObjectModel
from posert.runtime.detect.shape_search import search_shapes
from posert.runtime.estimate import FOUND_SCORE, Estimate
from posert.runtime.observation import Observation
from posert.runtime.pipeline import Pipeline
from posert.runtime.predict.placement import outline_box
from posert.runtime.refine.hypotheses import are_alike
from posert.runtime.repeats import is_repeat

_BIRTH_SCORE = 0.8  # a search runs many times a second, so one slip in five would soon make a ghost
_CLEARLY_BETTER = 1.0  # log odds
_SETTLING_STEPS, _STILL_PX = 24, 0.02  # a turn that the outline hardly shows settles by a tenth in each step


class Boxes(NamedTuple):
    """A caller's boxes, checked."""

    boxes_xyxy: Array
    objects: Array | None


class Query(NamedTuple):
    """What to search for. It holds nothing that the tracker goes on to change, so any thread may answer it."""

    known: Sequence[Estimate]
    """The refined tracks in this frame."""
    missing: Collection[ObjectModel]
    """The objects of the tracks that were not measured in it."""
    given: Boxes | None = None
    """If there are any, the search looks nowhere else."""
    detect: bool = False
    sought: Sequence[ObjectModel] = ()
    """The untrained objects to look for by their shapes."""
    doubted: Sequence[Estimate] = ()
    """The tracks to check against the codebook, so that a wrong side does not last."""
    again: bool = False
    """Whether to make the second search, for the trained objects that are neither known nor detected."""


def search(pipeline: Pipeline, observation: Observation, query: Query) -> list[Estimate]:
    """Return the finds that could start, resume or correct a track, best first."""
    if query.given is None:
        found = _anywhere(pipeline, observation, query)
    else:
        found = pipeline.in_boxes(observation, *query.given, query.known)
    found = sorted((each for each in found if each.is_found and each not in query.known), key=lambda each: -each.score)
    for estimate in found:
        estimate.box_xyxy = outline_box(estimate, observation) if estimate.fit else estimate.box_xyxy
    news = [each for each in found if each.fit is None or _is_news(each, query)]
    settled = _settled(pipeline, observation, [each for each in news if each.fit])
    return [settled.get(each, each) for each in news]


def can_start_track(found: Estimate) -> bool:
    """Say whether a find is sure enough to get an id."""
    return found.fit is None or found.score >= _BIRTH_SCORE


def is_better(found: Estimate, followed: Estimate) -> bool:
    """Say whether a fresh estimate should replace the followed one that it repeats."""
    if found.fit is None or followed.fit is None:
        return found.obj is followed.obj  # boxes drift, and a detection does not
    return found.fit.log_odds > followed.fit.log_odds + _CLEARLY_BETTER and not are_alike(found, followed)


def _anywhere(pipeline: Pipeline, observation: Observation, query: Query) -> list[Estimate]:
    trusted = [each for each in query.known if each not in query.doubted]
    detected = pipeline.detect(observation) if query.detect else []
    candidates = [each for each in detected if not any(is_repeat(each, other) for other in trusted)]
    if pipeline.refine:
        candidates += search_shapes(pipeline.refine, observation, query.sought, query.known)
    found = pipeline.confirm(observation, candidates, query.known)
    if query.again:
        found += pipeline.search_again(observation, candidates, [*query.known, *found])
    asked = [each for each in query.doubted if not any(each.obj is f.obj and is_repeat(each, f) for f in found)]
    if not asked:
        return found
    objects = np.array([pipeline.model.objects.index(each.obj) for each in asked], np.int32)
    return found + pipeline.in_boxes(observation, np.array([each.box_xyxy for each in asked]), objects, query.known)


def _is_news(found: Estimate, query: Query) -> bool:
    if found.score < FOUND_SCORE:
        return False
    if same := next((each for each in query.known if is_repeat(found, each)), None):
        return is_better(found, same)
    return found.obj in query.missing or can_start_track(found)


def _settled(pipeline: Pipeline, observation: Observation, finds: Sequence[Estimate]) -> dict[Estimate, Estimate]:
    """Step finds on to where following would take them, so that no track creeps. Leave out any that worsen."""
    if pipeline.refine is None or not finds:
        return {}
    settled = {}
    for found, estimate in zip(finds, pipeline.refine(observation, finds, _SETTLING_STEPS, _STILL_PX), strict=True):
        estimate.score, estimate.box_xyxy = min(estimate.score, found.score), outline_box(estimate, observation)
        if estimate.is_found and (can_start_track(estimate) or not can_start_track(found)):
            settled[found] = estimate
    return settled
