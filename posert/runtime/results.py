"""Between the stages' estimates, which place an object's middle, and poses, which place its origin."""

from typing import Any

import numpy as np

from posert.errors import InputError
from posert.geometry import rotations
from posert.geometry.boxes import TO_CENTRE
from posert.geometry.transforms import checked_transform
from posert.model.model import Model
from posert.runtime.estimate import Estimate
from posert.runtime.observation import Observation
from posert.runtime.pose import Pose

_UNMOVED = np.eye(6)
# For an arm along each axis, how a turn about the middle shifts the origin.
_LEVERS = np.array([np.kron([[0, 1], [0, 0]], np.cross(_UNMOVED[:3, :3], axis)).ravel() for axis in np.eye(3)])


def as_pose(estimate: Estimate, observation: Observation, *, is_known: bool = True) -> Pose:
    """Return a pose that shares no array with anything else."""
    label, box, fit = estimate.obj.spec.label if is_known else None, estimate.box_xyxy.copy(), estimate.fit
    rotation, shape, camera = estimate.rotation.copy(), estimate.obj.shape, observation.camera
    if camera is not None and observation.is_camera_guessed:  # only the rotation relative to the ray is known
        rotation = rotations.facing(np.append(camera.unproject(box.dot(TO_CENTRE) - 0.5), 1)).T.dot(rotation)
    quaternion = rotations.from_exact_matrix(rotation)
    if shape is None or estimate.centre_m is None or observation.is_camera_guessed:
        return Pose(label, estimate.score, box, rotation, quaternion, None)
    arm_m = rotation.dot(shape.centre_m)
    if fit is None:
        return Pose(label, estimate.score, box, rotation, quaternion, estimate.centre_m - arm_m)
    to_origin = _UNMOVED + arm_m.dot(_LEVERS).reshape(6, 6)
    covariance = to_origin.dot(fit.covariance).dot(to_origin.T)
    covariance = (covariance + covariance.T) * 0.5
    return Pose(
        label,
        estimate.score,
        box,
        rotation,
        quaternion,
        estimate.centre_m - arm_m,
        covariance,
        fit.visible,
        fit.used_depth,
    )


def as_estimate(start: Any, model: Model) -> Estimate:
    """Check a caller's pose, to refine it."""
    if not isinstance(start, Pose):
        raise InputError(f"A start must be a Pose; got {type(start).__name__}. Use Pose.from_matrix(label, matrix).")
    obj = next((obj for obj in model.objects if obj.spec.label == start.label), None)
    if obj is None:
        raise InputError(f"The model does not know the label {start.label!r}. It knows: {', '.join(model.labels)}.")
    if obj.shape is None:
        raise InputError(f"{start.label} has no mesh, so it cannot be refined. Give it one with pose-codebook mesh.")
    if start.matrix is None:
        raise InputError(f"The start for {start.label} has no translation. Estimate it with a camera.")
    matrix = checked_transform(start.matrix, f"The start for {start.label}")
    centre_m = matrix[:3, :3].dot(obj.shape.centre_m) + matrix[:3, 3]
    if centre_m[2] > 1000 * obj.shape.radius_m:
        raise InputError(f"The start for {start.label} is {centre_m[2]:.0f} m away. Is it in millimetres? Pass metres.")
    return Estimate(obj, matrix[:3, :3], centre_m, start.box_xyxy)
