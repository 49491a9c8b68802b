"""Holding a stage to the host's version before it is trusted."""

from collections.abc import Mapping, Sequence

import cv2
import numpy as np

from posert.arrays import Array
from posert.backends.cuda.runner import FRAME, in_full_batches
from posert.backends.cuda.stage import Stage
from posert.backends.self_check import Comparison, Outputs, compare_values
from posert.errors import BackendError
from posert.geometry import rotations
from posert.geometry.camera import Camera
from posert.model.model import ObjectModel
from posert.runtime.estimate import Estimate
from posert.runtime.observation import Observation
from posert.runtime.refine import compare

# Of 255, on average. Rounding can shift the squares that a large crop is averaged over, and a pair's fourth channel,
# which sorts colours into bins, magnifies that.
_MOST_LEVELS = np.array([5, 5, 5, 20, *[1] * 8])
_ACROSS = 4


def example_scene(images: Array) -> tuple[Observation, Array]:
    """Tile a network's example pictures into a frame of twice their size, seen through a lens. Returns their boxes."""
    across, (count, height, width) = min(len(images), _ACROSS), images.shape[:3]
    tiled = np.vstack([np.hstack(list(row)) for row in images[..., :3].reshape(-1, across, height, width, 3)])
    frame = cv2.resize(tiled, None, fx=2, fy=2)
    focal_px = 2 * frame.shape[1]
    camera = Camera(focal_px, focal_px, frame.shape[1] / 2, frame.shape[0] / 2, (-0.2, 0.1, 0.01, -0.01))
    corners = np.tile(np.column_stack(np.divmod(np.arange(count), across)[::-1]), 2)
    return Observation(frame, camera, np.zeros(frame.shape[:2])), (corners + [0.1, 0.1, 0.9, 0.9]) * (
        [2 * width, 2 * height] * 2
    )


def example_starts(camera: Camera, boxes_xyxy: Array, objects: Sequence[ObjectModel]) -> list[Estimate]:
    """Put objects that have shapes in some boxes, in turn."""
    rng, starts = np.random.default_rng(0), []
    for row, (left, top, right, bottom) in enumerate(camera.unproject_boxes(boxes_xyxy)):
        obj = objects[row % len(objects)]
        assert obj.shape is not None
        centre_m = np.array([left + right, top + bottom, 2]) * (obj.shape.radius_m / (right - left))
        rotation = rotations.to_matrix(rotations.normalise(rng.normal(size=4)))
        starts.append(Estimate(obj, rotation, centre_m, boxes_xyxy[row]))
    return starts


def frame_words(frame: Array) -> dict[str, Array]:
    """Return a frame as the input of a graph that runs alone."""
    return {FRAME: np.resize(frame, (1, 4 * (frame.size // 4 + 1))).view(np.int32)}


def compare_pictures(found: Outputs, expected: Outputs, _: str = "") -> str:
    """Compare `images` one channel of one picture at a time, and any other outputs as numbers."""
    levels = np.abs(found["images"].astype(np.float32) - expected["images"]).mean((1, 2)).max(0)
    if (levels > _MOST_LEVELS[: len(levels)]).any():
        raise BackendError(f"its pictures differ from the CPU's by up to {levels.max():.1f} levels of 255")
    return f"pictures within {levels.max():.2f} levels, {compare_values(found, expected, 'fp16', ['images'])}"


def compare_equations(found: compare.Comparison, expected: compare.Comparison) -> None:
    """Compare what two refiner steps made of the same answers from the network."""
    # A single pixel decides whether a cell on the outline counts, so cells are weighed by their cover.
    ours, reference = (each._replace(shown=each.shown * each.covered)._asdict() for each in (found, expected))
    compare_values(ours, reference, "fp16")


def check_stage(
    stage: Stage,
    frame: Array,
    inputs: Mapping[str, Array],
    images: Array,
    expected: Outputs,
    compare_outputs: Comparison,
) -> dict[str, Array]:
    """At each batch size, hold a stage to the host's `images` and the network's answers. Returns all that it made."""

    def run(rows: Array) -> dict[str, Array]:
        stage(frame, {name: array[rows] for name, array in inputs.items()})
        return stage.made(len(rows))

    for batch in stage.replayer.batches:
        made, rows = in_full_batches(run, len(images), batch)
        compare_pictures(made, {"images": images[rows]})
        # The network was checked on its own. Its pictures now differ a little, which is worth as much as INT8.
        compare_outputs(made, {name: array[rows] for name, array in expected.items()}, "int8")
    return {name: array[: len(images)] for name, array in made.items()}
