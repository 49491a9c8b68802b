"""Deciding which candidates are there. Those in plain view go first, and only then is time spent on the doubtful."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from posert.arrays import logit, sigmoid
from posert.geometry import rotations
from posert.runtime.detect.packing import has_twin_beside, is_packed_with, neighbours
from posert.runtime.estimate import FOUND_SCORE, Estimate
from posert.runtime.observation import Observation
from posert.runtime.predict.placement import outline_box
from posert.runtime.predict.predictor import Predictor
from posert.runtime.predict.shortlist import is_untrained
from posert.runtime.refine.hypotheses import LONG_RACE, QUICK_RACE, STEPS, best_of, explains, is_partly_hidden
from posert.runtime.refine.refiner import Refiner
from posert.runtime.repeats import is_repeat, without_repeats

# Log odds of presence. These only decide what is worth the time; the score decides what is found.
_WORTH_REFINING, _WORTH_RACING, _WORTH_A_TWIN, _PLAIN = 0.0, 2.0, 2.0, 4.0
_USUAL_PRESENCE = 2.5  # in a refined box, the pose network's word that counts neither way
_USUAL_MATCH = 0.5  # the same for the templates' word on an untrained object
_OTHER_TURN_DEG, _OTHER_TURN_DOUBT = 45.0, 2.0
_CREEPING_PX = 0.15
_HOPELESS = -2.0  # no support saves a worse fit


@dataclass(frozen=True)
class Confirming:
    """Refines and judges the candidates of one frame. They need a shape and a middle."""

    predict: Predictor
    refine: Refiner
    observation: Observation

    def __call__(self, candidates: Sequence[Estimate], known: Sequence[Estimate]) -> list[Estimate]:
        """Return those that prove to be there. Two may be of one thing."""
        plain = [each for each in candidates if not self._can_reframe(each) or _is_plain(each)]
        found = self._found(plain)
        taken = [*known, *found]
        doubtful = [
            each
            for each in candidates
            if each not in plain
            and (each.presence > _WORTH_A_TWIN or all(each.obj is not other.obj for other in taken))
            and not any(is_repeat(each, other) for other in taken)
        ]
        reframed = self.predict.reframed(self.observation, doubtful)
        found += self._found([each for each in reframed if each.presence > _WORTH_REFINING])
        newest = [each for each in found if has_twin_beside(each, [*known, *plain, *found])]
        while newest:
            taken = [*known, *found]
            fits = self._found(neighbours(newest, taken, self.observation))
            newest = without_repeats([each for each in fits if is_packed_with(each, taken)])
            found += newest
        return found

    def _can_reframe(self, estimate: Estimate) -> bool:
        return self.predict.tightens and not is_untrained(estimate.obj)

    def _found(self, starts: Sequence[Estimate]) -> list[Estimate]:
        firsts = self.refine(self.observation, starts, STEPS)
        rows = [row for row, pair in enumerate(zip(starts, firsts, strict=True)) if self._needs_race(*pair)]
        for row in rows:
            start, rounds = starts[row], LONG_RACE if is_untrained(starts[row].obj) else QUICK_RACE
            others = self.predict.other_turns(self.observation, start)
            firsts[row] = best_of(self.refine, self.observation, firsts[row], others, start.box_xyxy, rounds)
            firsts[row].presence = start.presence
        hopeful = self._settled([each for each in firsts if each.log_odds > _HOPELESS])
        for estimate in hopeful:
            estimate.box_xyxy = outline_box(estimate, self.observation)
        trained = [each for each in hopeful if self._can_reframe(each)]
        looks = dict(zip(trained, self.predict.again(self.observation, trained), strict=True))
        for estimate in hopeful:
            _weigh(
                estimate,
                _support(estimate, looks[estimate]) if estimate in looks else min(estimate.presence - _USUAL_MATCH, 0),
            )
        return [each for each in hopeful if each.is_found]

    def _settled(self, fits: Sequence[Estimate]) -> list[Estimate]:
        """Go on with the partly hidden. A box around only what shows starts them too far, and they near slowly."""
        hidden = [each for each in fits if each.is_found and is_partly_hidden(each)]
        nearer = dict(zip(hidden, self.refine(self.observation, hidden, STEPS, _CREEPING_PX), strict=True))
        for before, after in nearer.items():
            after.score *= before.score / float(sigmoid(np.array(before.log_odds)))  # what rivals took stays taken
        return [nearer[each] if each in nearer and nearer[each].is_found else each for each in fits]

    def _needs_race(self, start: Estimate, first: Estimate) -> bool:
        if first.is_found:
            return start.score < FOUND_SCORE or not explains(self.observation, first, start.box_xyxy)
        return start.presence > _WORTH_RACING


def _is_plain(candidate: Estimate) -> bool:
    return candidate.presence > _PLAIN and candidate.score > FOUND_SCORE


def _support(refined: Estimate, look: Estimate) -> float:
    """Return the log odds that the pose network adds. Clutter offers many fits, but few that it sees the same way."""
    both_xyzw = rotations.from_matrix(np.array([refined.rotation, look.rotation]))
    apart = min(float(refined.obj.spec.symmetry.angle_deg(*both_xyzw)) / _OTHER_TURN_DEG, 1)
    return look.presence - _USUAL_PRESENCE - _OTHER_TURN_DOUBT * apart


def _weigh(estimate: Estimate, support: float) -> None:
    """Support can lift a poor fit to even odds, but only the refiner can make a pose sure."""
    assert estimate.fit is not None
    change = min(support, max(-estimate.log_odds, 0))
    estimate.score = float(sigmoid(logit(np.array(estimate.score), 1e-9) + change))
    estimate.fit = estimate.fit._replace(log_odds=estimate.log_odds + change)
