"""Showing the detector a frame in another way, in which it misses other things."""

from itertools import product

import numpy as np

from posert.geometry.boxes import suppress
from posert.runtime.detect.detector import Candidates, OwnDetector
from posert.runtime.observation import Observation

_TILE_SHARE = 0.625  # of each side, so that the tiles overlap by a quarter of the frame


def detect_in_other_views(detector: OwnDetector, observation: Observation) -> Candidates:
    """Detect in the frame upside down. A grey one goes in four tiles, since only detail tells its objects apart."""
    if not observation.is_grey:
        return detector(observation.frame_bgr, turned=True)
    frame, found = observation.pixels_bgr, []
    height, width = (round(side * _TILE_SHARE) for side in frame.shape[:2])
    for y, x in product((0, frame.shape[0] - height), (0, frame.shape[1] - width)):
        tile = detector(frame[y : y + height, x : x + width].copy(), turned=True)
        found.append(tile._replace(boxes_xyxy=tile.boxes_xyxy + [x, y, x, y]))
    every = Candidates(*map(np.concatenate, zip(*found, strict=True)))
    return every.where(suppress(every.boxes_xyxy, every.scores, every.objects))
