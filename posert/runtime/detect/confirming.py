"""Deciding which candidates are there. Those in plain view go first, and only then is time spent on the doubtful."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from posert.arrays import logit, sigmoid
from posert.geometry import rotations
from posert.runtime.detect.packing import has_twin_beside, is_packed_with, neighbours
from posert.runtime.estimate import FOUND_SCORE, Estimate
from posert.runtime.match.in_box import match_box
from posert.runtime.observation import Observation
from posert.runtime.predict.placement import outline_box
from posert.runtime.predict.predictor import Predictor
from posert.runtime.predict.shortlist import is_untrained
from posert.runtime.refine.hypotheses import (
    LONG_RACE,
    QUICK_RACE,
    STEPS,
    best_of,
    by_reach,
    explains,
    is_partly_hidden,
    succeeding,
    winner,
)
from posert.runtime.refine.refiner import Refiner
from posert.runtime.repeats import is_repeat, without_repeats

# Log odds of presence. These only decide what is worth the time; the score decides what is found.
_WORTH_A_STEP, _WORTH_MATCHING, _WORTH_REFINING, _PLAIN = -1.0, 0.0, 1.5, 4.0
_WORTH_A_RESTART, _WORTH_RACING, _WORTH_A_TWIN = 1.5, 2.0, 2.0
_MOST_DOUBTFUL = 3  # of each object, besides clear twins
_MATCHES, _FINALISTS = 8, 2  # the templates' starts that get a step, and those that get more
_IN_REACH = 0.0  # log odds that more steps can make a pose right
_USUAL_PRESENCE = 4.0  # in a refined box, the pose network's word that counts neither way
_USUAL_MATCH = 0.5  # the same for the templates' word on an untrained object
_OTHER_TURN_DEG, _OTHER_TURN_DOUBT = 45.0, 2.0
_LOOK_WEIGHT, _PRIOR_WEIGHT = 0.5, 0.25  # beside a fit's 1
_CREEPING_PX = 0.15
# Log odds of a fit: one that no restart saves, one that no support saves, and one that needs neither.
_LOST, _HOPELESS, _GOOD_FIT = -8.0, -2.0, 1.5


@dataclass(frozen=True)
class Confirming:
    """Refines and judges the candidates of one frame. They need a shape and a middle."""

    predict: Predictor
    refine: Refiner
    observation: Observation
    doubt: float = 0.0
    """Log odds against each of its fits."""

    def __call__(self, candidates: Sequence[Estimate], known: Sequence[Estimate]) -> list[Estimate]:
        """Return those that prove to be there. Two may be of one thing."""
        plain = [each for each in candidates if not self._can_reframe(each) or _is_plain(each)]
        found = self._found(plain)
        found += self._among_doubtful([each for each in candidates if each not in plain], [*known, *found])
        newest = [each for each in found if has_twin_beside(each, [*known, *plain, *found])]
        while newest:
            taken = [*known, *found]
            fits = self._found(neighbours(newest, taken, self.observation), are_guesses=True)
            newest = without_repeats([each for each in fits if is_packed_with(each, taken)])
            found += newest
        return found

    def by_templates(self, failed: Sequence[Estimate], taken: Sequence[Estimate]) -> list[Estimate]:
        """Try each object's most promising candidate again, from the templates' starts in its box."""
        likely = [each for each in failed if min(each.presence, _promise(each)) > _WORTH_MATCHING]
        ranked = sorted((each for each in likely if _is_open(each, taken)), key=_promise)
        starts: dict[Estimate, Estimate] = {}
        for candidate in {each.obj: each for each in ranked}.values():
            matches = match_box(self.observation, [candidate.obj], candidate.box_xyxy, _MATCHES)
            racing = [e for e in by_reach(self.refine.step(self.observation, matches)) if e.reach_log_odds > _IN_REACH]
            if fits := self.refine(self.observation, racing[:_FINALISTS], STEPS - 1):
                best = winner(self.observation, fits, candidate.box_xyxy)
                starts[replace(best, presence=candidate.presence)] = candidate
        return self._weighed(starts, {})

    def _can_reframe(self, estimate: Estimate) -> bool:
        return self.predict.tightens and not is_untrained(estimate.obj)

    def _among_doubtful(self, candidates: Sequence[Estimate], taken: Sequence[Estimate]) -> list[Estimate]:
        """Try each object's most promising candidate first, since finding it spares most of the others."""
        waiting = _shortlist([each for each in candidates if _is_open(each, taken)])
        reframed = [each for each in self.predict.reframed(self.observation, waiting) if _promise(each) > _WORTH_A_STEP]
        waiting, found = without_repeats(sorted(reframed, key=_promise, reverse=True)), list[Estimate]()
        while waiting:
            heads = list({each.obj: each for each in reversed(waiting)}.values())
            found += self._found(self._in_reach(heads))
            waiting = [each for each in waiting if each not in heads and _is_open(each, [*taken, *found])]
        return found

    def _in_reach(self, candidates: Sequence[Estimate]) -> list[Estimate]:
        """Most faint candidates are clutter, so they get a single step to show that more could make them right."""
        faint = [each for each in candidates if _promise(each) <= _WORTH_REFINING]
        steps = dict(zip(faint, self.refine.step(self.observation, faint), strict=True))
        return [each for each in candidates if each not in steps or steps[each].reach_log_odds > _IN_REACH]

    def _found(self, starts: Sequence[Estimate], *, are_guesses: bool = False) -> list[Estimate]:
        """A guess that fails gets no second try: beside its twin, the pose network sees the object anyway."""
        fits = self.refine(self.observation, starts, STEPS)
        if are_guesses:
            rows = [row for row, fit in enumerate(fits) if fit.is_found]
            starts, fits = [starts[row] for row in rows], [fits[row] for row in rows]
        looks = self._looks(fits, {})
        fits = [self._raced(start, fit, looks.get(fit)) for start, fit in zip(starts, fits, strict=True)]
        fits = self._settled(fits)
        looks = self._looks(fits, looks)
        return self._weighed(dict(zip(self._restarted(fits, looks), starts, strict=True)), looks)

    def _weighed(self, starts: Mapping[Estimate, Estimate], looks: dict[Estimate, Estimate]) -> list[Estimate]:
        """Take each fit with the candidate that it came from, and return those that are found with their support."""
        hopeful = {fit: start for fit, start in starts.items() if fit.log_odds > _HOPELESS}
        looks = self._looks(list(hopeful), looks)
        for fit, start in hopeful.items():
            support = _support(start, fit, looks[fit]) if fit in looks else min(start.presence - _USUAL_MATCH, 0)
            _weigh(fit, support - self.doubt)
        return [each for each in hopeful if each.is_found]

    def _raced(self, start: Estimate, first: Estimate, look: Estimate | None) -> Estimate:
        """Try other starts where the first was in doubt, or where its fit fails although the object is seen there."""
        if first.is_found:
            is_needed = start.score < FOUND_SCORE or not explains(self.observation, first, start.box_xyxy)
        else:
            is_needed = (look or start).presence > _WORTH_RACING or start.presence > _PLAIN
        if not is_needed:
            return first
        others = self.predict.other_turns(self.observation, start)
        rounds = LONG_RACE if is_untrained(start.obj) else QUICK_RACE
        best = best_of(self.refine, self.observation, first, others, start.box_xyxy, rounds)
        best.presence = start.presence
        return best

    def _restarted(self, fits: Sequence[Estimate], looks: Mapping[Estimate, Estimate]) -> list[Estimate]:
        """Start middling fits again from the pose network's look at them. A fit's box is better than a detector's."""
        poor = [e for e in fits if e in looks and e.log_odds < _GOOD_FIT and looks[e].presence > _WORTH_A_RESTART]
        seconds = dict(zip(poor, self.refine(self.observation, [looks[each] for each in poor], STEPS), strict=True))
        return [succeeding(e, seconds[e]) if seconds.get(e, e).log_odds > e.log_odds else e for e in fits]

    def _looks(self, fits: Sequence[Estimate], looks: dict[Estimate, Estimate]) -> dict[Estimate, Estimate]:
        """Box each new fit by its outline, and add what the pose network sees there to the `looks`."""
        new = [each for each in fits if each not in looks and each.log_odds > _LOST]
        for estimate in new:
            estimate.box_xyxy = outline_box(estimate, self.observation)
        trained = [each for each in new if self._can_reframe(each)]
        return looks | dict(zip(trained, self.predict.again(self.observation, trained), strict=True))

    def _settled(self, fits: Sequence[Estimate]) -> list[Estimate]:
        """Go on with the partly hidden. A box around only what shows starts them too far, and they near slowly."""
        hidden = [each for each in fits if each.is_found and is_partly_hidden(each)]
        nearer = dict(zip(hidden, self.refine(self.observation, hidden, STEPS, _CREEPING_PX), strict=True))
        return [succeeding(e, nearer[e]) if e in nearer and nearer[e].is_found else e for e in fits]


def _promise(candidate: Estimate) -> float:
    return candidate.presence + candidate.prior


def _shortlist(doubtful: Sequence[Estimate]) -> list[Estimate]:
    ranked = sorted(doubtful, key=_promise, reverse=True)
    return [
        each
        for row, each in enumerate(ranked)
        if _promise(each) > _WORTH_A_TWIN or sum(other.obj is each.obj for other in ranked[:row]) < _MOST_DOUBTFUL
    ]


def _is_open(candidate: Estimate, taken: Sequence[Estimate]) -> bool:
    """Say whether a doubtful candidate is in a free place, and clear enough if its object is found already."""
    is_wanted = _promise(candidate) > _WORTH_A_TWIN or all(candidate.obj is not other.obj for other in taken)
    return is_wanted and not any(is_repeat(candidate, other) for other in taken)


def _is_plain(candidate: Estimate) -> bool:
    return candidate.presence > _PLAIN and candidate.score > FOUND_SCORE


def _support(start: Estimate, refined: Estimate, look: Estimate) -> float:
    """Return the log odds that the two networks add. Clutter offers many fits, but few that they see the same way."""
    both_xyzw = rotations.from_matrix(np.array([refined.rotation, look.rotation]))
    apart = min(float(refined.obj.spec.symmetry.angle_deg(*both_xyzw)) / _OTHER_TURN_DEG, 1)
    return _LOOK_WEIGHT * (look.presence - _USUAL_PRESENCE - _OTHER_TURN_DOUBT * apart) + _PRIOR_WEIGHT * start.prior


def _weigh(estimate: Estimate, support: float) -> None:
    """Support can lift a poor fit to even odds, but only the refiner can make a pose sure."""
    assert estimate.fit is not None
    change = min(support, max(-estimate.log_odds, 0))
    estimate.score = float(sigmoid(logit(np.array(estimate.score), 1e-9) + change))
    estimate.fit = estimate.fit._replace(log_odds=estimate.log_odds + change)
