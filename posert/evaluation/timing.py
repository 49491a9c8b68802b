"""Timing a model on this machine, stage by stage."""

import resource
import sys
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from posert.arrays import Array
from posert.codebooks.search import FaissSearch
from posert.geometry.camera import Camera
from posert.geometry.crop import crop, face_boxes
from posert.runtime.estimator import PoseEstimator
from posert.runtime.startup import open_network
from posert.runtime.track.tracker import Tracker


def percentiles_ms(work: Callable[[], object], seconds: float) -> dict[str, float]:
    """Repeat something for a while, after warming it up."""
    times: list[float] = []
    ends_at = time.perf_counter() + seconds
    while len(times) < 8 or time.perf_counter() < ends_at:
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    p50, p99 = np.percentile(times[3:], [50, 99]) * 1000
    return {"p50_ms": float(p50), "p99_ms": float(p99)}


def time_stages(model: Path, frame_bgr: Array, count: int, seconds: float, options: dict[str, Any]) -> dict[str, Any]:
    """Time one backend and precision. Run it in a process of its own, so that the peak memory is its alone."""
    height, width = frame_bgr.shape[:2]
    camera, side = Camera.from_fov(60, width, height), min(height, width) / 5
    corners = np.random.default_rng(0).uniform(0, (width - side, height - side), (count, 2))
    boxes = np.hstack([corners, corners + side])
    with PoseEstimator(model, **options) as estimator:
        settings = estimator.model.settings
        depth_m = np.ones((height, width), np.float32) if settings.rgbd else None
        work: dict[str, Callable[[], object]] = {
            "frame with boxes": lambda: estimator.estimate(frame_bgr, boxes, None, camera, depth_m),
            "crop": lambda: crop(frame_bgr, face_boxes(boxes, camera, *settings.framing), settings.crop_px),
        }
        if estimator.can_detect:
            tracker = Tracker(estimator)
            work["frame with detection"] = lambda: estimator.estimate(frame_bgr, None, None, camera, depth_m)
            work["frame with tracking"] = lambda: tracker.update(frame_bgr, camera, depth_m=depth_m)
        stages = {name: percentiles_ms(each, seconds) for name, each in work.items()}
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1e-6 if sys.platform == "darwin" else 1024e-6)
    for name in estimator.model.networks:
        precision = estimator.precision if estimator.precision in estimator.model.precisions(name) else "fp32"
        with closing(
            open_network(estimator.model, name, estimator.backend, precision, options["threads"]).runner
        ) as run:
            batch = count if name == "pose" else 1
            inputs = estimator.model.inputs(name, np.resize(frame_bgr, (batch, *estimator.model.input_shape(name))))
            stages[f"{name} network"] = percentiles_ms(partial(run, *inputs), seconds)
            if "descriptor" in run.outputs:
                search = FaissSearch([obj.codebook for obj in estimator.model.objects if obj.codebook])
                stages["search"] = percentiles_ms(partial(search, run(*inputs)["descriptor"], None), seconds)
    return {"backend": estimator.backend, "precision": estimator.precision, "peak_mb": peak_mb, "stages": stages}
