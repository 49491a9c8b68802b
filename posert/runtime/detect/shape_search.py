"""Finding objects that no detector knows: templates propose poses, and the refiner weeds them out."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from posert.geometry.boxes import TO_SIZE
from posert.model.model import ObjectModel
from posert.runtime.detect.ghosts import is_ghost
from posert.runtime.estimate import Estimate
from posert.runtime.match.in_frame import match_frame
from posert.runtime.match.pyramid import levels_of
from posert.runtime.observation import Observation
from posert.runtime.predict.placement import outline_box
from posert.runtime.refine.hypotheses import are_alike
from posert.runtime.refine.refiner import Refiner
from posert.runtime.repeats import is_repeat

_ROUNDS = ((44, 1), (12, 1), (8, 2))  # how many starts go on, and for how many steps
_HOPELESS = -6.0
_WORTH_CONFIRMING, _MOST_DOUBTFUL = -1.5, 1  # the log odds that a lead needs, and how many may be under 0
# Among thousands of windows, some small blur always fits. So a weak template score counts against a lead, as does a
# box with too few pixels to fill the refiner's crop.
_EVEN_SCORE, _SCORE_WEIGHT = 0.59, 14.0
_STRONG_PRESENCE = 1.0
_SHARP_PX, _BLUR_WEIGHT = 70.0, 2.8


def search_shapes(
    refiner: Refiner, observation: Observation, objects: Sequence[ObjectModel], known: Sequence[Estimate] = ()
) -> list[Estimate]:
    """Return each object's leads, best first. Places where the same object is `known` to be are left out."""
    levels, leads = list(levels_of(observation.pixels_bgr)) if objects else [], []
    for obj in objects:
        taken_xyxy = np.array([each.box_xyxy for each in known if each.obj is obj]).reshape(-1, 4)
        racing = match_frame(observation, levels, obj, taken_xyxy)
        for count, steps in _ROUNDS:
            racing = refiner(observation, racing[:count], steps)
            racing = sorted((each for each in racing if each.reach_log_odds > _HOPELESS), key=_promise, reverse=True)
        leads += _leads(observation, racing, known)
    return leads


def _leads(observation: Observation, racing: Sequence[Estimate], known: Sequence[Estimate]) -> list[Estimate]:
    """Keep the best pose in each place.

    Its presence turns from the template's score into log odds. Its score is high only for a strong match with no close
    rival, so that any other is raced again in its box.
    """
    weighed, leads = [], list[Estimate]()
    for each in racing:
        box_xyxy = outline_box(each, observation)
        blur = min(math.log(box_xyxy.dot(TO_SIZE).max() / _SHARP_PX), 0)
        presence = _SCORE_WEIGHT * (each.presence - _EVEN_SCORE) + _BLUR_WEIGHT * blur
        weighed.append(replace(each, box_xyxy=box_xyxy, presence=presence))
    for lead in sorted(weighed, key=_evidence, reverse=True):
        has_room = sum(_log_odds(other) < 0 for other in leads) < _MOST_DOUBTFUL
        is_new = not any(is_repeat(lead, other) for other in leads)
        if has_room and is_new and _log_odds(lead) > _WORTH_CONFIRMING and not is_ghost(lead, [*known, *leads]):
            rivals = [each for each in weighed if is_repeat(lead, each) and not are_alike(lead, each)]
            against = sum(math.exp(_evidence(each) - _evidence(lead)) for each in rivals)
            lead.score = 1 / (1 + against + math.exp(_STRONG_PRESENCE - lead.presence))
            leads.append(lead)
    return leads


def _evidence(lead: Estimate) -> float:
    return _log_odds(lead) + max(lead.presence, 0)


def _log_odds(lead: Estimate) -> float:
    return lead.log_odds + min(lead.presence, 0)


def _promise(start: Estimate) -> float:
    """Add the template's word to the refiner's, which may like a wrong pose of a plain part as much as the right."""
    return start.reach_log_odds + _SCORE_WEIGHT * start.presence
