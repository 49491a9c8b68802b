import numpy as np

from posert import Tracker
from posert.geometry import rotations
from posert.render.scene import draw_scene
from tests.rig.scenes import transform
from tests.world import CAMERA, background, box_renderer

PART = transform([0, 0, 25], [0.5, 0.05, 0.02])


def circling(count, camera, backdrop):
    """Yield what a camera sees as it circles the part at 90 degrees a second, and where it is."""
    rng = np.random.default_rng(0)
    for index in range(count):
        around = transform([0, 0, 3 * index]) @ transform([-130, 0, 0])
        base_from_camera = PART @ around @ transform([0, 0, 0], [0.06 * np.sin(index / 4), 0, -0.45])
        seen = np.linalg.inv(base_from_camera) @ PART
        image = draw_scene([(box_renderer(), seen[:3, :3], seen[:3, 3])], camera, backdrop).image_bgr
        yield (image + 4 * rng.standard_normal(image.shape, np.float32)).clip(0, 255).astype(np.uint8), base_from_camera


def spread(poses):
    """The root mean square distance from the mean pose, in millimetres and degrees."""
    mean_xyzw = rotations.from_matrix(np.mean([pose.rotation for pose in poses], 0))
    turns_deg = rotations.angle_deg(np.array([pose.quaternion_xyzw for pose in poses]), mean_xyzw)
    return 1000 * np.sqrt(np.var([pose.translation_m for pose in poses], 0).sum()), np.sqrt(np.mean(turns_deg**2))


def test_a_part_at_rest_is_steadier_in_the_base_than_single_frames_are(estimator):
    tracker, tracked, single = Tracker(estimator), [], []
    for index, (image, base_from_camera) in enumerate(circling(18, CAMERA, background())):
        (track,) = tracker.update(image, CAMERA, index / 30, base_from_camera=base_from_camera)
        assert (track.id, track.state) == (1, "tracked")
        tracked.append(track.pose.transformed(base_from_camera))
        single.append(estimator.estimate(image, camera=CAMERA)[0].transformed(base_from_camera))
    assert np.less(spread(tracked[5:]), spread(single[5:])).all()
    assert np.linalg.norm(tracked[-1].translation_m - PART[:3, 3]) < 0.01
