import numpy as np
import pytest

from posert.geometry import rotations
from posert.geometry.translation import fit_boxes, fit_depth
from tests.geometry.test_camera import WIDE
from tests.world import CAMERA, box_renderer, random_shots, scene_of


@pytest.mark.parametrize(("camera", "tolerance_m"), [(CAMERA, 1e-6), (WIDE, 0.006)])
def test_a_true_box_and_rotation_give_the_true_translation(camera, tolerance_m):
    shot = scene_of((50, 20, 70), (0.2, -0.1, 0.45), camera)
    hull, rotation = box_renderer().mesh.hull_m.T[None], rotations.to_matrix(shot.quaternion)[None]
    found = fit_boxes(camera.unproject_boxes(shot.box[None]), rotation, hull)[0]
    assert np.linalg.norm(found - shot.translation_m) < tolerance_m


def test_noisy_depth_with_holes_and_an_occluder_gives_millimetres(estimator):
    rng, errors = np.random.default_rng(0), []
    for shot in random_shots(20):
        depth = np.where(shot.depth_m > 0, shot.depth_m, shot.translation_m[2] + 0.08)
        left, top, right, bottom = shot.box.astype(int)
        depth[top:bottom, left : left + (right - left) // 3] = shot.translation_m[2] - 0.1
        depth = np.where(rng.random(depth.shape) < 0.2, np.nan, depth + rng.normal(0, 0.002, depth.shape))
        loose = shot.box + np.array([-1, -1, 1, 1]) * (right - left) * 0.05
        poses = (estimator.estimate(shot.image, [loose], camera=CAMERA, depth_m=each)[0] for each in (None, depth))
        errors.append([np.linalg.norm(pose.translation_m - shot.translation_m) for pose in poses])
    by_box, by_depth = np.median(errors, 0)
    assert by_depth < 0.005 < 0.02 < by_box


def test_depth_that_shows_nothing_changes_nothing(shot):
    rotation, surface = rotations.to_matrix(shot.quaternion), box_renderer().outer_surface()
    for depth in (shot.depth_m * 0, shot.depth_m * 0 + 3):
        assert (fit_depth(shot.translation_m, rotation, surface, depth, CAMERA) == shot.translation_m).all()
