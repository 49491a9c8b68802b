"""Run for a long time: memory over many frames, many stream failures, and frame age under a slow consumer.

python -m benchmarks.soak [FRAMES]. It needs Linux and ffmpeg.
"""

import itertools
import logging
import resource
import sys
import time
from pathlib import Path

import cv2
import numpy as np

from posert import Camera, PoseEstimator, Tracker, open_source
from posert.model.model import BUILT_IN
from posert.sources.live import LiveSource
from tests.stream import Stream

ROOT = Path(__file__).parents[1]
FAILURES = 20


def resident_mb() -> float:
    """Return the process's own memory. Pages of libraries are left out, since the kernel may drop them at will."""
    _, resident, from_files = map(int, Path("/proc/self/statm").read_text().split()[:3])
    return (resident - from_files) * resource.getpagesize() / 1e6


def soak_memory(frames: int) -> bool:
    """Track through real frames, each held for a while, so that tracks keep starting and ending."""
    real = ROOT.parent / "shared/data/lmo/test/000002/rgb"
    with open_source(real if real.exists() else BUILT_IN.with_name("demo.mp4")) as source:
        pictures = [cv2.imencode(".jpg", frame.image_bgr)[1] for frame in source]
    camera, readings = Camera.from_fov(58, 640, 480), []
    with PoseEstimator(ROOT / "models/lmo.pose", "cpu") as estimator:
        tracker, upcoming = Tracker(estimator), itertools.cycle(pictures)
        for index in range(frames):
            if index % 100 == 0:
                image = cv2.imdecode(next(upcoming), cv2.IMREAD_COLOR)
                readings.append(resident_mb())
            tracker.update(np.asarray(image), camera, index / 30)
    settled, peak = readings[len(readings) // 10 :], resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024e-6
    print(f"{frames} frames: {min(settled):.1f} to {max(settled):.1f} MB once settled; peak {peak:.0f} MB")
    return max(settled) - min(settled) <= 10 and peak < 400


def soak_stream() -> bool:
    """Kill and restart a stream, reading it at a sixth of its rate."""
    stream, ages = Stream(), []
    stream.start()
    try:
        with open_source(stream.url, timeout_s=2) as source:
            assert isinstance(source, LiveSource)
            for _ in range(FAILURES):
                stream.stop()
                time.sleep(0.2)
                source.read(0)
                stream.start()
                for _ in range(4):
                    frame = source.read(20)
                    ages.append(time.monotonic() - frame.arrived_at if frame else float("inf"))
                    time.sleep(0.2)
    finally:
        stream.stop()
    print(f"{source.reconnects} of {FAILURES} failures survived; oldest frame {max(ages) * 1000:.0f} ms")
    return source.reconnects == FAILURES and max(ages) < 0.2


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    sys.exit(not all([soak_memory(int(sys.argv[1]) if sys.argv[1:] else 100_000), soak_stream()]))
