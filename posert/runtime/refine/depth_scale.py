"""Telling depth in the wrong unit from depth that shows something else."""

import math

from posert.errors import InputError

_SURE_LOG_ODDS = 2.0
_UNIT_RATIOS = (4, 5, 8, 10, 100, 256, 1000)  # between millimetres and the steps that sensors and data sets store
_TOLERANCE = 0.08


def check_depth_scale(depth_ratio: float, log_odds: float, label: str) -> None:
    """Refuse depth that puts an object, plain to see in the picture, a whole unit's factor from where it is."""
    apart = abs(math.log(depth_ratio))
    if log_odds > _SURE_LOG_ODDS and any(abs(apart - math.log(ratio)) < _TOLERANCE for ratio in _UNIT_RATIOS):
        raise InputError(
            f"The depth at {label} is {depth_ratio:.3g} times the distance that the picture gives, so it seems to be "
            "in another unit. Pass depth_m in metres, or state the files' unit, as in --depth-unit 0.1mm. "
            "If the depth is right, check the mesh's --units."
        )
