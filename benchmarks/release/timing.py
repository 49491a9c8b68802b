"""Time stored frames on whichever posert is in the current folder. It uses only the names of version 0.1.0."""

import json
import pickle
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from posert import Camera, PoseEstimator, Tracker

_FPS = 30


def _paced(count: int) -> Iterator[int]:
    """Yield each frame's index when it is due. As from a camera, frames that were missed are dropped."""
    began, index = time.perf_counter(), 0
    while index < count:
        time.sleep(max(began + index / _FPS - time.perf_counter(), 0))
        yield index
        index = max(index + 1, int((time.perf_counter() - began) * _FPS))


def time_row(
    estimator: PoseEstimator, kind: str, frames: Sequence[Any], network_s: Callable[[], float]
) -> dict[str, list[float]]:
    """Return each frame's milliseconds, those of them in networks, and its objects. The first only warms up."""
    tracker, record = Tracker(estimator), []
    for index in _paced(len(frames)) if kind == "live" else range(len(frames)):
        image, intrinsics, boxes, depth_m = frames[index]
        camera, before_s, began = Camera(*intrinsics), network_s(), time.perf_counter()
        if kind == "estimate":
            objects = len(estimator.estimate(image, boxes, camera=camera))
        else:
            tracks = tracker.update(image, camera, time.time() if kind == "live" else index / _FPS, depth_m=depth_m)
            objects = sum(track.state == "tracked" for track in tracks)
        record.append(((time.perf_counter() - began) * 1000, (network_s() - before_s) * 1000, objects))
    return dict(zip(("ms", "network_ms", "objects"), map(list, zip(*record[1:], strict=True)), strict=True))


def main(rows_path: str, backend: str, side: str) -> None:
    """Print the times of every row."""

    def network_s() -> float:
        return METER.network_s if side == "new" else 0.0

    if side == "new":
        from benchmarks.meter import METER, meter_posert

        meter_posert()
    times = {}
    for name, (model, kind, frames) in pickle.loads(Path(rows_path).read_bytes()).items():
        with PoseEstimator(model, backend) as estimator:
            # On a live source, the networks also run beside the frames.
            times[name] = time_row(estimator, kind, frames, (lambda: 0.0) if kind == "live" else network_s)
    print(json.dumps(times))


if __name__ == "__main__":
    main(*sys.argv[1:])
