"""The rotations, besides its best, that a codebook offers for a box."""

from dataclasses import replace

from posert.arrays import Array
from posert.geometry import rotations
from posert.geometry.crop import face_boxes
from posert.runtime.estimate import Estimate
from posert.runtime.observation import Observation
from posert.runtime.predict.placement import place

_COUNTS = {"trained": 8, "added": 150}


def other_rotations(observation: Observation, estimate: Estimate, hint_xyxy: Array) -> list[Estimate]:
    """Return starts for the refiner, each placed in the box."""
    obj, camera = estimate.obj, observation.camera
    if not (obj.codebook and obj.shape and camera) or estimate.descriptors is None:
        return []
    is_added = obj.spec.head is None  # the network knows neither its descriptors nor its box well
    box_xyxy = hint_xyxy if is_added else estimate.box_xyxy
    modes = obj.codebook.modes(estimate.descriptors, _COUNTS["added" if is_added else "trained"], obj.spec.symmetry)
    matrices = rotations.to_matrix(rotations.multiply(face_boxes(box_xyxy[None], camera).turn_xyzw, modes))
    centres_m = place(obj.shape, matrices, box_xyxy, camera)
    return [replace(estimate, rotation=r, centre_m=c) for r, c in zip(matrices, centres_m, strict=True)]
