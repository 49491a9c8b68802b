import cv2
import numpy as np
import pytest

from posert import InputError
from tests.world import CAMERA, error_of, random_shots, start_near


def as_sensed(shot, rng):
    """With a wall behind, noise and holes."""
    depth = np.where(shot.depth_m > 0, shot.depth_m, shot.translation_m[2] + 0.08)
    return np.where(rng.random(depth.shape) < 0.2, np.nan, depth + rng.normal(0, 0.002, depth.shape))


def covering(shot, depth, gap_m, share):
    left, top, right, bottom = shot.box.astype(int)
    nearest_m = shot.depth_m[shot.depth_m > 0].min()
    depth[max(top - 30, 0) : bottom + 30, max(left - 30, 0) : left + int((right - left) * share)] = nearest_m - gap_m
    return depth


def refined(estimator, make_depth, count=12, blur_px=0.1):
    rng, poses, errors = np.random.default_rng(0), [], []
    for shot in random_shots(count):
        start = start_near(shot, np.random.default_rng(len(poses)))
        poses += estimator.refine(cv2.GaussianBlur(shot.image, (0, 0), blur_px), [start], CAMERA, make_depth(shot, rng))
        errors.append(error_of(poses[-1], shot))
    return poses, np.array(errors)


@pytest.fixture(scope="module")
def plain(estimator):
    return refined(estimator, lambda *_: None)


def test_noisy_depth_with_holes_gives_a_millimetre(estimator, plain):
    poses, errors = refined(estimator, as_sensed)
    assert all(pose.used_depth for pose in poses)
    assert (np.median(errors, 0) < [1, 0.001]).all()
    assert all(a.covariance[2, 2] < b.covariance[2, 2] for a, b in zip(poses, plain[0], strict=True))


def test_depth_sharpens_the_rotation_where_the_picture_is_blurred(estimator):
    by_picture, by_both = (refined(estimator, depth, blur_px=5)[1] for depth in (lambda *_: None, as_sensed))
    assert np.median(by_both[:, 0]) < 0.8 * np.median(by_picture[:, 0])


@pytest.mark.parametrize("gap_m", [0.005, 0.1])
def test_a_flat_occluder_over_part_does_not_pull_the_pose(estimator, gap_m):
    _, errors = refined(estimator, lambda shot, rng: covering(shot, as_sensed(shot, rng), gap_m, 0.5))
    assert np.median(errors[:, 1]) < 0.003 and errors[:, 1].max() < 0.01


@pytest.mark.parametrize("gap_m", [0.06, 0.02, -0.02, -0.1])
def test_a_wall_is_not_taken_for_the_object(estimator, plain, gap_m):
    poses, errors = refined(estimator, lambda shot, rng: covering(shot, as_sensed(shot, rng), gap_m, 1.5))
    assert (errors < plain[1] + [1, 0.003]).all()
    assert not any(pose.used_depth for pose in poses)


@pytest.mark.parametrize("factor", [0.6, 1.5])
def test_a_lookalike_of_another_size_scores_low(estimator, plain, factor):
    poses, _ = refined(estimator, lambda shot, rng: as_sensed(shot, rng) * factor)
    assert np.median([pose.score for pose in poses]) < 0.5 < np.median([pose.score for pose in plain[0]])


def test_depth_that_shows_nothing_changes_nothing(estimator, plain):
    poses, errors = refined(estimator, lambda shot, _: shot.depth_m * 0)
    assert (errors == plain[1]).all() and [pose.score for pose in poses] == [pose.score for pose in plain[0]]


@pytest.mark.parametrize("factor", [10, 0.1, 0.25, 4])
def test_depth_in_another_unit_is_refused(estimator, shot, factor):
    with pytest.raises(InputError, match="another unit"):
        estimator.estimate(shot.image, [shot.box], camera=CAMERA, depth_m=shot.depth_m * factor)
