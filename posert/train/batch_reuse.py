"""Getting several steps out of each staged batch, which costs more to make than to learn from."""

from collections.abc import Callable
from typing import Generic, Protocol, TypeVar

_Self = TypeVar("_Self")


class Turnable(Protocol):
    """A batch of square pictures with labels."""

    def part(self: _Self, index: int, count: int) -> _Self:
        """Return one of `count` like parts."""

    def turned(self: _Self) -> _Self:
        """Return the batch as a camera rolled by a quarter turn would have seen it."""


_Batch = TypeVar("_Batch", bound=Turnable)


class BatchReuse(Generic[_Batch]):
    """Stages `parts` batches at once, and hands them out at each of `turns` quarter turns."""

    def __init__(self, stage: Callable[[int], _Batch], parts: int, turns: int) -> None:
        """`stage` gets the number of the batch that it makes."""
        self._stage, self._parts, self._turns = stage, parts, turns
        self._held: tuple[int, int, _Batch] | None = None

    def __call__(self, step: int) -> _Batch:
        number, use = divmod(step, self._parts * self._turns)
        if self._held is None or self._held[0] != number:
            self._held = number, 0, self._stage(number)
        while self._held[1] < use // self._parts:
            self._held = number, self._held[1] + 1, self._held[2].turned()
        return self._held[2].part(use % self._parts, self._parts)
