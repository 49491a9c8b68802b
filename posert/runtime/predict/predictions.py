"""What both model families make of a batch of crops."""

from collections.abc import Mapping
from typing import NamedTuple, Protocol

from posert.arrays import Array


class Predictions(NamedTuple):
    """One row per crop."""

    objects: Array
    """(n,) indices into the model's objects."""
    quaternions_xyzw: Array
    """(n, 4) relative to the viewing ray."""
    scores: Array
    """(n,) the chance that the object is right and the rotation close."""
    presence: Array
    """(n,) log odds that the crop shows that object at all."""
    boxes_xyxy: Array | None
    """(n, 4) the object's box in crop coordinates, where the network gives one."""
    descriptors: Array | None = None


class PoseDecoder(Protocol):
    """Runs a pose network and reads its outputs."""

    def __call__(self, crops: Array, objects: Array | None) -> Predictions:
        """`objects` (n,) says what each crop shows, with -1 where that is not known."""

    def read(self, outputs: Mapping[str, Array], objects: Array | None) -> Predictions:
        """Do the same with outputs that the network has given already."""
