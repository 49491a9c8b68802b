"""Run for a long time: memory over many frames, many stream failures, and frame age under a slow consumer.

python -m benchmarks.soak [--minutes 3]. It needs Linux and ffmpeg.
"""

import argparse
import itertools
import logging
import resource
import statistics
import sys
import time
from pathlib import Path

from posert import Camera, PoseEstimator, Tracker, open_source
from posert.model.model import BUILT_IN
from posert.runtime.track.capture import SearchTiming
from posert.sources.live import LiveSource
from tests.stream import Stream

ROOT = Path(__file__).parents[1]
FAILURES, PICTURES, WARM_UP = 20, 10, 2
# For each picture: a search in the background and its catching up, and then searches in the frame.
TIMINGS: list[SearchTiming] = ["collect" if frame % 4 == 3 else "background" for frame in range(16)]
TIMINGS += ["inline", "inline"]


def resident_mb() -> float:
    """Return the process's own memory. Pages of libraries are left out, since the kernel may drop them at will."""
    _, resident, from_files = map(int, Path("/proc/self/statm").read_text().split()[:3])
    return (resident - from_files) * resource.getpagesize() / 1e6


def soak_memory(seconds: float, backend: str) -> bool:
    """Go round and round some real frames, each held for a while, so that tracks keep starting and ending.

    The first two rounds warm up: each engine and the allocator keep the memory of the largest batch that they have run.
    """
    real = ROOT.parent / "shared/data/lmo/test/000002/rgb"
    with open_source(real if real.exists() else BUILT_IN.with_name("demo.mp4")) as source:
        pictures = [frame.image_bgr for frame in itertools.islice(source, PICTURES)]
    camera, frames, rounds_mb = Camera.from_fov(58, 640, 480), 0, list[float]()
    with PoseEstimator(ROOT / "models/lmo.pose", backend) as estimator:
        tracker, ends_at = Tracker(estimator, live=True), time.monotonic() + seconds
        while len(rounds_mb) < WARM_UP + 2 or time.monotonic() < ends_at:
            readings_mb = []
            for picture, timing in itertools.product(pictures, TIMINGS):
                tracker.update(picture, camera, frames / 30, timing=timing)
                frames += 1
                readings_mb.append(resident_mb())
            rounds_mb.append(statistics.median(readings_mb))
            print(f"{frames} frames: {rounds_mb[-1]:.1f} MB", flush=True)
    settled, peak = rounds_mb[WARM_UP:], resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024e-6
    print(f"On {estimator.backend}: {min(settled):.1f} to {max(settled):.1f} MB once settled; peak {peak:.0f} MB")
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
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=3, help="How long to track for.")
    parser.add_argument("--backend", default="auto")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    sys.exit(not all([soak_memory(60 * options.minutes, options.backend), soak_stream()]))
