"""Time this checkout against an earlier commit, on the same real frames, taking turns.

python -m benchmarks.release [COMMIT]. It needs git and the data sets. The timed part uses only released names.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from posert import Camera, PoseEstimator, Tracker

ROOT = Path(__file__).parents[1]
DATA = ROOT.parent / "shared" / "data"
RELEASE = "9e42dd3"


def _timed(calls: list[Callable[[], object]]) -> list[float]:
    times = []
    for call in calls:
        began = time.perf_counter()
        call()
        times.append((time.perf_counter() - began) * 1000)
    return times


def _scene(scene: Path) -> list[tuple[int, np.ndarray, Camera]]:
    cameras, frames = json.loads((scene / "scene_camera.json").read_text()), []
    for path in sorted((scene / "rgb").iterdir()):
        k = cameras[str(int(path.stem))]["cam_K"]
        frames.append((int(path.stem), np.asarray(cv2.imread(str(path))), Camera(k[0], k[4], k[2], k[5])))
    return frames


def time_frames() -> dict[str, list[float]]:
    """Return each workload's milliseconds per frame, for whichever posert is in the current folder."""
    times, lmo, video = {}, DATA / "lmo/test/000002", DATA / "mustard-video/test/000000"
    infos, frames = json.loads((lmo / "scene_gt_info.json").read_text()), _scene(lmo)[::4]
    with PoseEstimator("models/lmo.pose", "cpu") as estimator:
        boxes = [
            np.array([each["bbox_obj"] for each in infos[str(n)] if each["visib_fract"] >= 0.7]) for n, _, _ in frames
        ]
        times["One given box, LineMod-Occluded"] = _timed(
            [
                partial(estimator.estimate, image, [[x, y, x + width, y + height]], None, camera)
                for (_, image, camera), rows in zip(frames, boxes, strict=True)
                for x, y, width, height in rows
            ]
        )
        times["Detecting six objects, LineMod-Occluded"] = _timed(
            [partial(estimator.estimate, image, camera=camera) for _, image, camera in frames]
        )
    frames = _scene(video)
    paths = {number: video / f"depth/{number:06d}.png" for number, _, _ in frames}
    depths = {n: np.asarray(cv2.imread(str(path), -1), np.float32) / 1000 for n, path in paths.items() if path.exists()}
    with PoseEstimator(backend="cpu") as estimator:
        update = Tracker(estimator).update
        times["Tracking the bottle"] = _timed([partial(update, image, camera, n / 30) for n, image, camera in frames])
        update = Tracker(estimator).update
        times["Tracking the bottle, every fourth frame, with depth"] = _timed(
            [partial(update, image, camera, n / 30, depth_m=depths[n]) for n, image, camera in frames if n in depths]
        )
    demo = [sys.executable, "-c", "from posert.cli.run import main; main()", "--demo", "--frames", "1"]
    times["pose-run --demo --frames 1"] = _timed([partial(subprocess.run, demo, capture_output=True, check=True)] * 3)[
        1:
    ]
    return times


def main(commit: str) -> None:
    """Print each workload's median and mean on both sides."""
    with tempfile.TemporaryDirectory() as old:
        archive = subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True, check=True).stdout
        subprocess.run(["tar", "-x", "-C", old], input=archive, check=True)
        runs = [
            json.loads(
                subprocess.check_output(
                    [sys.executable, __file__, "--time"], cwd=tree, env=os.environ | {"PYTHONPATH": tree}
                )
            )
            for tree in (old, str(ROOT)) * 2
        ]
    for name in runs[0]:
        before, after = (runs[side][name] + runs[side + 2][name] for side in (0, 1))
        medians, means = (f"{average(before):.1f} -> {average(after):.1f} ms" for average in (np.median, np.mean))
        print(f"{name}: median {medians}, mean {means}")


if __name__ == "__main__":
    if sys.argv[1:] == ["--time"]:
        print(json.dumps(time_frames()))
    else:
        main(sys.argv[1] if sys.argv[1:] else RELEASE)
