"""What comparing a variant of a network with its reference gives."""

from typing import NamedTuple

MOST_CHANGED = 0.02


class Deviation(NamedTuple):
    """A variant against the reference."""

    median_deg: float | None
    p95_deg: float | None
    changed: float
    faults: list[str]
    """The limits that it breaks."""
    note: str = ""
