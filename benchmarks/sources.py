"""CPU time per frame of reading and recording RGB-D frames, at VGA and at 1080p.

python -m benchmarks.sources SCENE, where SCENE is a BOP scene with depth. Its frames are scaled to each size.
"""

import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import cv2

from posert import Frame, open_source
from posert.runtime.inputs import checked_depth
from posert.sources.recording import Recorder
from tests.sources.test_realsense import RECORDING, Device

COUNT = 30


def each_ms(work: Callable[[], object], clock: Callable[[], float] = time.process_time) -> float:
    """Time work that covers `COUNT` frames."""
    began = clock()
    work()
    return (clock() - began) * 1000 / COUNT


def read_all(path: Path, depth: Path | bool = True) -> None:
    """Decode every frame of a source."""
    with open_source(path, depth=depth) as source:
        assert sum(frame.depth_m is not None for frame in source) == COUNT


def measure(scene: Path, size_wh: tuple[int, int], folder: Path) -> Iterator[tuple[str, float]]:
    """Yield each figure with its name."""
    source, resized = open_source(scene), partial(cv2.resize, dsize=size_wh)
    frames: list[Frame] = [
        frame._replace(image_bgr=resized(frame.image_bgr), depth_m=resized(frame.depth_m, interpolation=0))
        for frame in source
        if frame.depth_m is not None
    ]
    frames = [frames[index % len(frames)]._replace(index=index) for index in range(COUNT)]
    recorder, began = Recorder(folder / "take", source, [], track=True, boxes=False, force=False), time.process_time()
    yield "--record, in the loop, ms", each_ms(lambda: list(map(recorder.add, frames)), time.thread_time)
    recorder.close(is_complete=True)
    yield "--record, in its threads, ms", (time.process_time() - began) * 1000 / COUNT
    yield "--record, MB", sum(path.stat().st_size for path in folder.rglob("*.png")) / 1e6 / COUNT
    yield "replay, ms", each_ms(partial(read_all, folder / "take"))
    (folder / "jpeg").mkdir()
    for frame in frames:
        cv2.imwrite(str(folder / f"jpeg/{frame.index}.jpg"), frame.image_bgr)
    yield "JPEG frames with a depth folder, ms", each_ms(partial(read_all, folder / "jpeg", folder / "take/depth"))
    _, _, image, _, _, depth_m, camera, *_ = frames[0]
    yield "checking depth, ms", each_ms(lambda: [checked_depth(depth_m, image, camera) for _ in range(COUNT)])
    Device(size_wh=size_wh).record(folder / RECORDING, COUNT)
    yield "RealSense recording, aligned, ms", each_ms(partial(read_all, folder / RECORDING))


if __name__ == "__main__":
    for size in ((640, 480), (1920, 1080)):
        with tempfile.TemporaryDirectory() as scratch:
            for name, value in measure(Path(sys.argv[1]), size, Path(scratch)):
                print(f"{size[0]} x {size[1]}  {name}: {value:.3f}")
