"""Between boxes and positions."""

import numpy as np

from posert.arrays import Array
from posert.geometry import boxes
from posert.geometry.camera import Camera
from posert.geometry.translation import fit_boxes
from posert.render.shape import Shape
from posert.runtime.estimate import Estimate
from posert.runtime.observation import Observation


def place(shape: Shape, rotation: Array, box_xyxy: Array, camera: Camera) -> Array:
    """Return the (n, 3) middles at which a shape, at each of (n, 3, 3) rotations, fills a box."""
    return fit_boxes(camera.unproject_boxes(box_xyxy[None]), rotation, shape.centred_hull_m.T)


def outline_box(estimate: Estimate, observation: Observation) -> Array:
    """Return the box of the whole object at its pose, or the box that it came with if it has no position."""
    shape, camera = estimate.obj.shape, observation.camera
    if shape is None or camera is None or estimate.centre_m is None:
        return estimate.box_xyxy
    points = shape.centred_hull_m.dot(estimate.rotation.T) + estimate.centre_m
    points[:, 2] = np.maximum(points[:, 2], 0.05 * shape.radius_m)
    return boxes.around(camera.project(points)) + 0.5
