"""The three stages that run on a GPU. Each sends a few numbers up, replays one CUDA graph, and reads a few back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from posert.arrays import Array
from posert.backends.cuda.stage import Stage, layout_of
from posert.geometry import rotations
from posert.geometry.camera import Camera
from posert.geometry.crop import PIXELS, Views, from_pixels
from posert.render.shape import Shape
from posert.runtime.detect.letterbox import fitted_size
from posert.runtime.device.sampling import lens_of
from posert.runtime.estimate import Estimate
from posert.runtime.observation import Frame, Observation
from posert.runtime.predict.flip_averaging import FlipAveraging
from posert.runtime.predict.predictions import PoseDecoder, Predictions
from posert.runtime.refine.compare import Comparison, padding_of
from posert.runtime.refine.print_match import from_moments
from posert.runtime.refine.solve import damped


def sampler_inputs(frame: Frame, camera: Camera, count: int) -> dict[str, Array]:
    """Return what tells a batch of crops how to read a frame."""
    return {"lens": lens_of(camera)[None].repeat(count, 0), "layout": layout_of(frame)[None].repeat(count, 0)}


def letterbox_inputs(frame: Frame, size_wh: tuple[int, int], turned: bool = False) -> dict[str, Array]:
    """Return the one crop that is the frame's letterbox, or that upside down."""
    height, width = frame.shape[:2]
    x, y = np.divide((width, height), fitted_size(frame.shape, size_wh)[0])
    rays = np.array([[[x, 0, (x - 1) / 2], [0, y, (y - 1) / 2], [0, 0, 1]]], np.float32)
    if turned:
        rays @= np.array([[-1, 0, size_wh[0] - 1], [0, -1, size_wh[1] - 1], [0, 0, 1]], np.float32)
    return {"rays": rays, **sampler_inputs(frame, PIXELS, 1)}


def crop_inputs(frame: Frame, camera: Camera, rays: Array, size_px: int, objects: Array) -> dict[str, Array]:
    """Return the crops along the `rays` of some `Views`, and what they show, for a search or a category network."""
    asked = dict.fromkeys(("objects", "category"), objects)
    return {
        "rays": (rays @ from_pixels(size_px)).astype(np.float32),
        **sampler_inputs(frame, camera, len(rays)),
        **asked,
    }


def pair_inputs(observation: Observation, starts: Sequence[Estimate], shapes: Sequence[Shape]) -> dict[str, Array]:
    """Return the views that face some starts."""
    assert observation.camera is not None
    centres_m = np.array([start.centre_m for start in starts])
    turns = np.array([rotations.facing(centre_m) for centre_m in centres_m])
    return {
        "shape": np.array([shapes.index(start.obj.shape) for start in starts], np.int32),
        "rotation": (turns.transpose(0, 2, 1) @ [start.rotation for start in starts]).astype(np.float32),
        "view": np.array([np.linalg.norm(centres_m, axis=1), list(map(padding_of, starts))], np.float32).T,
        "turn": turns.astype(np.float32),
        **sampler_inputs(observation.frame_bgr, observation.camera, len(starts)),
    }


@dataclass(frozen=True)
class DetectorStage:
    """The letterbox and the detector."""

    stage: Stage
    size_wh: tuple[int, int]

    def __call__(self, frame: Frame, turned: bool) -> Mapping[str, Array]:
        return self.stage(frame, letterbox_inputs(frame, self.size_wh, turned))


@dataclass(frozen=True)
class PoseStage:
    """The crops, the pose network and any search. A flipped crop is one more set of rays."""

    stage: Stage
    decoder: PoseDecoder
    size_px: int

    def __call__(
        self, observation: Observation, views: Views, objects: Array | None, averaging: FlipAveraging | None
    ) -> tuple[Predictions, Array]:
        frame, rays = observation.frame_bgr, views.rays
        asked = np.full(len(rays), -1, np.int32) if objects is None else objects
        if averaging:
            rays, asked = rays.repeat(2, 0), asked.repeat(2)
            rays[1::2] *= averaging.signs
        outputs = self.stage(frame, crop_inputs(frame, views.camera, rays, self.size_px, asked))
        found = self.decoder.read(outputs, asked)
        return (averaging.merged(found), outputs["spread"][::2]) if averaging else (found, outputs["spread"])


@dataclass(frozen=True)
class RefinerStage:
    """The drawings, their crops, the refiner's network and the normal equations."""

    stage: Stage
    shapes: Sequence[Shape]

    def __call__(self, observation: Observation, starts: Sequence[Estimate]) -> Comparison:
        inputs = pair_inputs(observation, starts, self.shapes)
        outputs = self.stage(observation.frame_bgr, inputs)
        return Comparison(
            inputs["turn"].astype(float),
            outputs["rays"].astype(float),
            outputs["focal_px"].astype(float),
            *damped(outputs["normal"]),
            outputs["misfit"],
            outputs["fit"][:, :2],
            outputs["covered"],
            outputs["shown"],
            *from_moments(*outputs["moments"].T),
            None if observation.depth_m is None else outputs["surfels"],
        )
