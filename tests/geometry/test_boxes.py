import cv2
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from posert.geometry.boxes import suppress


@given(st.integers(0, 10**6))
def test_suppression_within_a_class_is_opencvs(seed):
    rng = np.random.default_rng(seed)
    corners, sizes, scores = rng.uniform(0, 40, (20, 2)), rng.uniform(20, 40, (20, 2)), rng.uniform(0.1, 1, 20)
    kept = suppress(np.hstack([corners, corners + sizes]), scores, np.zeros(20))
    assert set(kept.nonzero()[0]) == set(cv2.dnn.NMSBoxes(np.hstack([corners, sizes]).tolist(), scores, 0, 0.4))


def test_a_suppressed_box_suppresses_nothing_and_other_objects_may_overlap():
    row, scores = np.array([[0, 0, 10, 10], [4, 0, 14, 10], [8, 0, 18, 10.0]]), np.array([3, 2, 1])
    assert suppress(row, scores, np.zeros(3)).tolist() == [True, False, True]
    assert suppress(row, scores, np.arange(3)).all()
