"""The rotations, besides the pose network's best, that are worth the refiner's time in a box."""

from collections.abc import Sequence
from dataclasses import replace

from posert.arrays import Array
from posert.geometry import rotations
from posert.geometry.crop import face_boxes
from posert.model.model import ObjectModel
from posert.runtime.estimate import Estimate
from posert.runtime.match.in_box import match_box
from posert.runtime.observation import Observation
from posert.runtime.predict.placement import place
from posert.runtime.refine.hypotheses import are_alike

_MODES, _MATCHES, _FRONT_RUNNERS = 8, 16, 3
_UNCHECKED = -5.0  # log odds of presence: some template matches anything


def is_untrained(obj: ObjectModel) -> bool:
    """Say whether an object is known by its shape alone. The pose network's word on it is then little to go by."""
    return obj.spec.head is None and obj.shape is not None


def other_rotations(observation: Observation, estimate: Estimate) -> list[Estimate]:
    """Return the starts that a trained object's codebook offers, each placed in the estimate's box."""
    obj, camera, box_xyxy = estimate.obj, observation.camera, estimate.box_xyxy
    if not (obj.codebook and obj.shape and camera) or estimate.descriptors is None or is_untrained(obj):
        return []
    modes = obj.codebook.modes(estimate.descriptors, _MODES, obj.spec.symmetry)
    matrices = rotations.to_matrix(rotations.multiply(face_boxes(box_xyxy[None], camera).turn_xyzw, modes))
    centres_m = place(obj.shape, matrices, box_xyxy, camera)
    return [replace(estimate, rotation=r, centre_m=c) for r, c in zip(matrices, centres_m, strict=True)]


def matched_starts(
    observation: Observation, objects: Sequence[ObjectModel], box_xyxy: Array, index: int
) -> list[Estimate]:
    """Return the templates' starts for the object `index`, or with -1 for any: if untrained, or in a grey frame."""
    untrained = [
        obj
        for obj in (objects if index < 0 else [objects[index]])
        if is_untrained(obj) or (obj.shape and observation.is_grey)
    ]
    if not untrained or observation.camera is None:
        return []
    starts = match_box(observation, untrained, box_xyxy, _MATCHES * min(len(untrained), 2))
    return [replace(start, presence=_UNCHECKED) for start in starts]


def rematched(observation: Observation, start: Estimate, box_xyxy: Array, known: Sequence[Estimate]) -> Estimate:
    """Return the templates' start for an untrained object if it is one of the `known`, which saves a race."""
    same = [each for each in known if each.obj is start.obj]
    if not same or not is_untrained(start.obj):
        return start
    matches = match_box(observation, [start.obj], box_xyxy, _FRONT_RUNNERS)
    return next((match for match in matches if any(are_alike(match, each) for each in same)), start)
