"""Finding objects that no detector knows: templates propose poses, and the refiner weeds them out."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from posert.model.model import ObjectModel
from posert.runtime.estimate import Estimate
from posert.runtime.match.in_frame import match_frame
from posert.runtime.match.pyramid import levels_of
from posert.runtime.observation import Observation
from posert.runtime.predict.placement import outline_box
from posert.runtime.refine.refiner import Refiner
from posert.runtime.repeats import is_repeat

_ROUNDS = ((48, 1), (12, 1), (8, 2))  # how many starts go on, and for how many steps
_STEPS_AT_ONCE, _HOPELESS = 4, -6.0
_WITHIN_REACH, _DOUBTFUL = -1.0, 1  # the log odds that a lead needs, and how many may be short of being found


def search_shapes(
    refiner: Refiner, observation: Observation, objects: Sequence[ObjectModel], known: Sequence[Estimate] = ()
) -> Iterator[list[Estimate]]:
    """Yield each object's leads, best first. Empty lists in between cut the work into small pieces of equal cost.

    The frame must not change meanwhile. Places where the same object is `known` to be are left out.
    """
    levels = []
    for index, level in enumerate(levels_of(observation.frame_bgr) if objects else ()):
        levels.append(level)
        if index < 2:
            yield []
    for obj in objects:
        taken_xyxy = np.array([each.box_xyxy for each in known if each.obj is obj]).reshape(-1, 4)
        racing: list[Estimate] = []
        for racing in match_frame(observation, levels, obj, taken_xyxy):  # noqa: B007
            yield []
        for count, steps in _ROUNDS:
            starts, racing = racing[:count], []
            for first in range(0, len(starts), _STEPS_AT_ONCE // steps):
                racing += refiner(observation, starts[first : first + _STEPS_AT_ONCE // steps], steps)
                yield []
            racing = sorted((each for each in racing if _reach(each) > _HOPELESS), key=_reach, reverse=True)
        yield _leads(observation, racing)


def _leads(observation: Observation, racing: Sequence[Estimate]) -> list[Estimate]:
    leads: list[Estimate] = []
    for each in sorted(racing, key=lambda each: -each.score):
        lead = replace(each, box_xyxy=outline_box(each, observation), presence=_reach(each))
        has_room = lead.is_found or sum(not other.is_found for other in leads) < _DOUBTFUL
        if has_room and lead.presence > _WITHIN_REACH and not any(is_repeat(lead, other) for other in leads):
            leads.append(lead)
    return leads


def _reach(estimate: Estimate) -> float:
    assert estimate.fit is not None
    return estimate.fit.reach_log_odds
