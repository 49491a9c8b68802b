"""From a part's pose to a grasp: which of the equivalent ones, and how sure it is."""

import math
from typing import Any

import numpy as np

from posert.arrays import Array
from posert.geometry import rotations
from posert.geometry.symmetry import Symmetry
from posert.geometry.transforms import checked_transform
from posert.runtime.pose import Pose


def nearest_grasp(base_from_object: Any, object_from_grasp: Any, symmetry: Symmetry, base_from_tool: Any) -> Array:
    """Return `base_from_grasp` for the equivalent grasp that turns the tool least. All are 4 x 4, in metres.

    The result is the same whichever of its equivalent poses the part was seen in.
    """
    part = checked_transform(base_from_object, "base_from_object")
    grasp = checked_transform(object_from_grasp, "object_from_grasp")
    tool = checked_transform(base_from_tool, "base_from_tool")
    needing_no_turn = rotations.from_matrix(tool[:3, :3].dot(grasp[:3, :3].T))
    rotation = rotations.to_matrix(symmetry.nearest(rotations.from_matrix(part[:3, :3]), needing_no_turn))
    part[:3, 3] += (part[:3, :3] - rotation).dot(np.array(symmetry.centre_m))
    part[:3, :3] = rotation
    base_from_grasp: Array = part.dot(grasp)
    return base_from_grasp


def deviations(pose: Pose, symmetry: Symmetry, bounds_m: Array) -> tuple[float, float]:
    """Return a pose's standard deviations in metres and in degrees, each in its worst direction.

    The position is that of the object's middle, and a spin that changes nothing is not counted.
    Both are infinite for a pose with no covariance.
    """
    if pose.covariance is None:
        return math.inf, math.inf
    to_middle = np.hstack([np.eye(3), np.cross(np.eye(3), pose.rotation.dot(bounds_m.mean(0))).T])
    axis = pose.rotation.dot(np.array(symmetry.spin_axis or (0, 0, 0)))
    to_tilt = np.hstack([np.zeros((3, 3)), np.eye(3) - np.outer(axis, axis)])
    position, turn = (np.linalg.norm(part @ pose.covariance @ part.T, 2) for part in (to_middle, to_tilt))
    return math.sqrt(position), math.degrees(math.sqrt(turn))
