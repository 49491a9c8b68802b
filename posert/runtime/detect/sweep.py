"""Searching for untrained objects a little in each frame, so that tracking does not wait for it."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice

from posert.model.model import ObjectModel
from posert.runtime.detect.shape_search import search_shapes
from posert.runtime.estimate import Estimate
from posert.runtime.observation import Observation
from posert.runtime.refine.refiner import Refiner

_PIECES_PER_FRAME = 2
_TWINS_EVERY = 8  # searches: an object that is tracked seldom has a twin


class Sweep:
    """One tracker's search. The work is counted in pieces and not in time, so every run gives the same poses."""

    def __init__(self) -> None:
        self._pieces: Iterator[list[Estimate]] | None = None
        self._searches = 0

    def advance(
        self,
        refiner: Refiner | None,
        objects: Sequence[ObjectModel],
        observation: Observation,
        known: Sequence[Estimate],
        *,
        is_due: bool,
    ) -> list[Estimate]:
        """Return any leads that are ready, which may be from an earlier frame. With nothing `known`, search it all."""
        if refiner is None or not objects:
            return []
        if not known:
            self._pieces = None
            return list(chain.from_iterable(search_shapes(refiner, observation, objects))) if is_due else []
        if self._pieces is None and is_due:
            self._searches += 1
            tracked = {each.obj for each in known} if self._searches % _TWINS_EVERY else set()
            frame_bgr, camera, depth_m, is_guessed = observation  # the caller may reuse its buffers
            kept = Observation(frame_bgr.copy(), camera, None if depth_m is None else depth_m.copy(), is_guessed)
            self._pieces = search_shapes(refiner, kept, [obj for obj in objects if obj not in tracked], known)
        pieces = list(islice(self._pieces or (), _PIECES_PER_FRAME))
        if len(pieces) < _PIECES_PER_FRAME:
            self._pieces = None
        return list(chain.from_iterable(pieces))
