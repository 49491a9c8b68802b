import numpy as np
import pytest

from posert.geometry import rotations
from posert.geometry.translation import fit_boxes
from tests.geometry.test_camera import WIDE
from tests.world import CAMERA, box_renderer, scene_of


@pytest.mark.parametrize(("camera", "tolerance_m"), [(CAMERA, 1e-6), (WIDE, 0.006)])
def test_a_true_box_and_rotation_give_the_true_translation(camera, tolerance_m):
    shot = scene_of((50, 20, 70), (0.2, -0.1, 0.45), camera)
    hull, rotation = box_renderer().mesh.hull_m.T[None], rotations.to_matrix(shot.quaternion)[None]
    found = fit_boxes(camera.unproject_boxes(shot.box[None]), rotation, hull)[0]
    assert np.linalg.norm(found - shot.translation_m) < tolerance_m
