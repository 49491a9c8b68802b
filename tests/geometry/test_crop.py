import numpy as np
import pytest

from posert import Camera
from posert.geometry import rotations
from posert.geometry.crop import PADDING, crop, face_boxes
from tests.geometry.test_camera import FISH, WIDE
from tests.world import CAMERA, scene_of


def test_without_a_camera_a_crop_is_a_plain_cut():
    image = np.random.default_rng(0).integers(0, 256, (200, 200, 3), np.uint8)
    assert (crop(image, face_boxes(np.array([[50.0, 70, 114, 134]]), None, 1), 64)[0] == image[70:134, 50:114]).all()


@pytest.mark.parametrize("camera", [None, CAMERA, WIDE, FISH])
@pytest.mark.parametrize("side", [30, 90, 260])
def test_a_point_lands_where_the_view_says(camera, side):
    y, x = np.mgrid[:480, :640]
    spot = np.exp(-((x - 470) ** 2 + (y - 160) ** 2) / (side / 15) ** 2).astype(np.float32)
    views = face_boxes(np.array([[460, 170, 460, 170]]) + np.array([-0.5, -0.5, 0.5, 0.5]) * side, camera)
    weights, steps = crop(spot, views, 64)[0], (np.arange(64) + 0.5) / 32 - 1
    centre = np.array([weights.sum(0) @ steps, weights.sum(1) @ steps]) / weights.sum()
    assert np.allclose(views.boxes_in_frame(np.tile(centre, 2)[None]), [470.5, 160.5] * 2, atol=side / 300 + 0.1)


def test_fine_detail_is_averaged_not_aliased():
    stripes = np.tile(np.array([0, 255], np.uint8), (2000, 1000))
    assert (
        np.abs(
            crop(stripes, face_boxes(np.array([[600.0, 600, 1311, 1311]]), Camera(2000, 2000, 1000, 1000)), 64) - 127.5
        ).max()
        < 3
    )


@pytest.mark.parametrize("camera", [Camera(400, 400, 320, 240), WIDE])
def test_an_object_far_off_axis_looks_as_it_does_head_on(camera):
    aside = scene_of((30, 30, 0), (0.25, 0.15, 0.5), camera)
    views = face_boxes(aside.box[None], camera)
    undo = rotations.invert(views.turn_xyzw[0])
    ahead = scene_of(
        rotations.multiply(undo, aside.quaternion), rotations.to_matrix(undo) @ aside.translation_m, camera
    )
    same_window = face_boxes(np.array([[-1, -1, 1, 1]]) * views.half_side * 400 / PADDING + [320.5, 240.5] * 2, camera)
    a, b = (crop((shot.depth_m > 0).astype(np.float32), at, 64) for shot, at in ((aside, views), (ahead, same_window)))
    assert np.minimum(a, b).sum() / np.maximum(a, b).sum() > 0.93


@pytest.mark.parametrize(("stretch", "rows"), [(0, 16), (0.5, 32), (1, 64)])
def test_stretching_draws_out_a_boxs_shorter_side(stretch, rows):
    image, box = np.zeros((200, 200), np.uint8), np.array([[60.0, 90, 124, 106]])
    image[90:106, 60:124] = 255
    views = face_boxes(box, None, 1, stretch)
    inside = crop(image, views, 64)[0] > 127
    assert (inside.any(1).sum(), inside.any(0).sum()) == (rows, 64)
    assert np.allclose(views.boxes_in_frame(np.array([[-1, -rows / 64, 1, rows / 64]])), box)
