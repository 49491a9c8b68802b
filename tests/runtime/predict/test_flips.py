import numpy as np
import pytest

from posert.geometry import rotations
from posert.runtime.predict.flip_averaging import FlipAveraging
from posert.runtime.predict.predictions import Predictions

TRUE, BOX = rotations.from_angles(np.array([40.0, 20, 10])), np.array([-0.8, -0.5, 0.6, 0.7])
# What the flipped picture truly shows.
FLIPPED = {
    "turned": (rotations.from_angles(np.array([40.0, 20, 190])), [-0.6, -0.7, 0.8, 0.5]),
    "mirrored": (rotations.from_angles(np.array([320.0, 20, -10])), [-0.6, -0.5, 0.8, 0.7]),
}


def averaged(estimator, kind, first_xyzw, second_xyzw, scores):
    crop = np.arange(48, dtype=np.uint8).reshape(1, 4, 4, 3)

    def decoder(crops, _):
        assert (crops[1] == (crop[0, ::-1, ::-1] if kind == "turned" else crop[0, :, ::-1])).all()
        rows = [0, 0], [first_xyzw, second_xyzw], scores, [1.0, 3.0], [BOX, FLIPPED[kind][1]]
        return Predictions(*map(np.array, rows))

    return FlipAveraging(kind, estimator.model.objects)(decoder, crop, None)


@pytest.mark.parametrize("kind", FLIPPED)
def test_a_flipped_crops_answer_is_flipped_back_and_halves_the_others_error(estimator, kind):
    off = rotations.multiply(rotations.from_rotvec(np.radians([8.0, 0, 0])), TRUE)
    found = averaged(estimator, kind, off, FLIPPED[kind][0], [0.9, 0.9])
    assert rotations.angle_deg(found.quaternions_xyzw[0], TRUE) == pytest.approx(4, abs=0.01)
    assert (*found.boxes_xyxy[0], found.scores[0], found.presence[0]) == pytest.approx((*BOX, 0.9, 2))


@pytest.mark.parametrize("kind", FLIPPED)
def test_where_they_disagree_the_surer_stands_with_a_lower_score(estimator, kind):
    found = averaged(estimator, kind, rotations.from_angles(np.array([220.0, 0, 0])), FLIPPED[kind][0], [0.3, 0.9])
    assert rotations.angle_deg(found.quaternions_xyzw[0], TRUE) < 0.01 and found.scores[0] == pytest.approx(0.675)
