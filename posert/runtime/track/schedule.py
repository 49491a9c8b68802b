"""When to search, and for what. It counts frames and never reads a clock, so a file gives the same poses every time."""

from collections.abc import Mapping, Sequence

from posert.model.model import ObjectModel
from posert.runtime.estimate import Estimate
from posert.runtime.pipeline import Pipeline
from posert.runtime.refine.hypotheses import are_alike
from posert.runtime.track.search import Boxes, Query
from posert.runtime.track.state import TrackState

_LOST_EVERY = 3  # frames
_SELDOM = 8  # times `detect_every`: a pose that passed its check seldom fails the next, and twins are rare
_SUDDENLY_WORSE = 2.0  # log odds
_DOUBTFUL_SCORE = 0.75


class Schedule:
    """Sees every frame's tracks, and words a query when a search is due."""

    def __init__(self, detect_every: int) -> None:
        self._every, self._frame = detect_every, 0
        self._due_at = self._searched_at = self._swept_at = 0
        self._again_at = 2 * detect_every + 1  # the quick search gets a few tries first
        self._given: Boxes | None = None
        self._was_given_boxes = False
        self._sought_at: dict[ObjectModel, int] = {}
        self._checks: dict[TrackState, tuple[int, Estimate]] = {}

    def note(self, states: Sequence[TrackState], measured: Mapping[TrackState, Estimate], given: Boxes | None) -> None:
        """Take in what following made of a frame. A search stays due until `query` is asked for it."""
        self._frame += 1
        if given is not None:
            self._given, self._was_given_boxes = given, True
        missing = [state for state in states if state not in measured]
        # A fit that is suddenly worse may be of another side of the object.
        troubled = [state for state in missing if not state.misses]
        troubled += [state for state, estimate in measured.items() if _is_worse(estimate, state.last)]
        for state in troubled:
            self._checks.pop(state, None)
        if troubled or not measured:
            self._due_at = self._frame
        elif missing:
            self._due_at = min(self._due_at, self._searched_at + _LOST_EVERY)

    def query(
        self, pipeline: Pipeline, states: Sequence[TrackState], measured: Mapping[TrackState, Estimate]
    ) -> Query | None:
        """Return the search to start on this frame, if any."""
        if self._given is None and self._frame < self._due_at:
            return None
        known = [estimate for estimate in measured.values() if estimate.fit]
        missing = {state.last.obj for state in states if state not in measured}
        self._searched_at, self._due_at = self._frame, self._frame + self._every
        if self._given is not None:
            given, self._given = self._given, None
            return Query(known, missing, given) if len(given.boxes_xyxy) else None
        detect = pipeline.find is not None or not self._was_given_boxes
        if again := detect and self._frame >= self._again_at:
            self._again_at = self._frame + _SELDOM * self._every
        sought, doubted = self._sought(pipeline.sought, known), self._doubted(states, measured)
        return Query(known, missing, None, detect, sought, doubted, again)

    def _sought(self, untrained: Sequence[ObjectModel], known: Sequence[Estimate]) -> Sequence[ObjectModel]:
        """Each untrained object costs a search of its own, so while anything is tracked they take turns."""
        if known:
            tracked = {each.obj for each in known}
            waits = {
                obj: (self._frame - self._sought_at.get(obj, 0)) / (_SELDOM if obj in tracked else 1)
                for obj in untrained
            }
            is_due = self._frame - self._swept_at >= self._every and max(waits.values(), default=0) >= self._every
            untrained = [max(waits, key=waits.__getitem__)] if is_due else []
        for obj in untrained:
            self._swept_at = self._sought_at[obj] = self._frame
        return untrained

    def _doubted(self, states: Sequence[TrackState], measured: Mapping[TrackState, Estimate]) -> list[Estimate]:
        """Return the poses to check: all but those that fit well, and that have hardly changed since a recent check."""
        self._checks = {state: check for state, check in self._checks.items() if state in measured}
        doubted = []
        for state in (state for state in states if state.last.fit):
            if state not in measured:
                doubted += [state.lead or state.last] * (state.misses % _LOST_EVERY == 0)
            elif not self._is_trusted(state, measured[state]):
                self._checks[state] = self._frame, measured[state]
                doubted.append(measured[state])
        return doubted

    def _is_trusted(self, state: TrackState, now: Estimate) -> bool:
        if state not in self._checks or now.score < _DOUBTFUL_SCORE:
            return False
        frame, then = self._checks[state]
        return self._frame - frame < _SELDOM * self._every and are_alike(now, then) and not _is_worse(now, then)


def _is_worse(now: Estimate, before: Estimate) -> bool:
    return bool(before.fit and now.fit and now.fit.log_odds < before.fit.log_odds - _SUDDENLY_WORSE)
