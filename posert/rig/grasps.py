"""Choosing among the grasps that a part's symmetry makes equivalent."""

from typing import Any

import numpy as np

from posert.arrays import Array
from posert.geometry import rotations
from posert.geometry.symmetry import Symmetry
from posert.geometry.transforms import checked_transform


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
