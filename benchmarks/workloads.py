"""What is timed: models, frames and boxes."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import cv2
import numpy as np
from msgspec import structs

from posert import Camera, Pose, PoseEstimator, Tracker, open_source
from posert.arrays import Array
from posert.data.datasets import read_dataset
from posert.data.images import read_image
from posert.data.sample import by_frame
from posert.geometry.symmetry import Symmetry
from posert.model.file import load_model
from posert.model.manifest import ObjectSpec, PrecisionReport
from posert.model.model import BUILT_IN, Model, ObjectModel
from posert.onboarding.codebook_crops import build_codebook, rendered_crops
from posert.render.generated.objects import random_object
from posert.render.raycast import Renderer
from posert.runtime.startup import open_network

ROOT = Path(__file__).parents[1]
DATA = ROOT.parent / "shared" / "data"
SIZES = {"vga": (640, 480), "1080p": (1920, 1080), "4k": (3840, 2160)}
_FRAMES = 6
_GENERATED_SPACING_DEG = 18.0  # at the usual 12, filling the large codebook would take most of the run

Step = Callable[[], list[Pose]]


@dataclass(frozen=True)
class Shot:
    """A frame with its camera and its objects' boxes."""

    image: Array
    camera: Camera
    boxes: Array
    depth_m: Array | None = None


@dataclass(frozen=True)
class Workload:
    """`boxes` given per frame, or with 0 found by the detector, on every frame unless `tracks`.

    With `rotations_only` there is no camera, and so no refinement.
    """

    name: str
    model: Callable[[], Model]
    boxes: int
    size: str = "vga"
    scenery: str = "lmo"
    tracks: bool = False
    rotations_only: bool = False

    def start(self, estimator: PoseEstimator) -> Step:
        """Return a function that does the next frame."""
        shots = _shots(self.scenery, self.size)
        if self.tracks:
            tracker, frames = Tracker(estimator), zip(itertools.count(), itertools.cycle(shots + shots[::-1]))

            def track() -> list[Pose]:
                index, shot = next(frames)
                return [
                    t.pose for t in tracker.update(shot.image, shot.camera, index / 30, depth_m=shot.depth_m) if t.raw
                ]

            return track
        calls = itertools.cycle(
            [
                (
                    s.image,
                    np.resize(s.boxes, (self.boxes, 4)) if self.boxes else None,
                    None,
                    None if self.rotations_only else s.camera,
                )
                for s in shots
            ]
        )
        return lambda: estimator.estimate(*next(calls))


def _video(*, with_depth: bool) -> list[Shot]:
    """A robot lifts the mustard bottle. Every fourth frame has depth."""
    with open_source(DATA / "mustard-video", depth=with_depth) as video:
        frames = [
            frame
            for frame in itertools.islice(video, 80, 140 if with_depth else 100)
            if frame.depth_m is not None or not with_depth
        ]
    return [Shot(frame.image_bgr, frame.camera, np.zeros((0, 4)), frame.depth_m) for frame in frames if frame.camera]


@cache
def _originals(scenery: str) -> list[Shot]:
    if DATA.exists() and scenery in ("video", "rgbd-video"):
        return _video(with_depth=scenery != "video")
    if DATA.exists():
        groups = by_frame(read_dataset(DATA / ("lmo" if scenery == "lmo" else "pascal3d/val.csv")))
        groups = [group for group in groups if len(group) >= (6 if scenery == "lmo" else 2)]
        shots = []
        for group in groups[:: len(groups) // _FRAMES][:_FRAMES]:
            image = read_image(group[0].image)
            camera = group[0].camera or Camera.from_fov(60, image.shape[1], image.shape[0])
            shots.append(Shot(image, camera, np.array([row.box_in(image) for row in group])))
        return shots
    camera = Camera.load(BUILT_IN.with_name("demo.yaml"))
    with open_source(BUILT_IN.with_name("demo.mp4")) as clip, PoseEstimator(backend="cpu") as finder:
        images = [frame.image_bgr for frame in itertools.islice(clip, 0, 30, 1 if "video" in scenery else 5)]
        return [Shot(image, camera, np.array([pose.box_xyxy for pose in finder.estimate(image)])) for image in images]


@cache
def _shots(scenery: str, size: str) -> list[Shot]:
    """Scale frames to a size, mirroring their edge to fill its shape."""
    (width, height), shots = SIZES[size], []
    for shot in _originals(scenery):
        scale, camera = min(width / shot.image.shape[1], height / shot.image.shape[0]), shot.camera
        image = cv2.resize(shot.image, None, fx=scale, fy=scale)
        image = cv2.copyMakeBorder(image, 0, height - image.shape[0], 0, width - image.shape[1], cv2.BORDER_REPLICATE)
        scaled = Camera(camera.fx * scale, camera.fy * scale, camera.cx * scale, camera.cy * scale)
        shots.append(Shot(image, scaled, shot.boxes * scale, shot.depth_m))
    return shots


@cache
def built_in() -> Model:
    """Three objects, the bottle among them."""
    return load_model(BUILT_IN)


@cache
def descriptor() -> Model:
    """Six objects; or, to match the demo clip where there is no real data, the built-in three."""
    return load_model(ROOT / "models" / "lmo.pose" if DATA.exists() else BUILT_IN)


def _generated(count: int) -> tuple[ObjectModel, ...]:
    model, rng, objects = descriptor(), np.random.default_rng(0), []
    network = open_network(model, "pose", "auto", "auto").runner
    for index in range(count):
        mesh = random_object(rng)
        crops = rendered_crops(Renderer(mesh), Symmetry(), model.settings.crop_px, spacing_deg=_GENERATED_SPACING_DEG)
        spec = ObjectSpec(f"generated_{index}", score_weights=model.settings.added_score_weights)
        objects.append(ObjectModel(spec, build_codebook(network, crops)))
    network.close()
    return tuple(objects)


def _with_objects(count: int) -> Callable[[], Model]:
    @cache
    def build() -> Model:
        own = descriptor().objects[:count]
        return replace(descriptor(), objects=own + _generated(count - len(own)))

    return build


@cache
def compact() -> Model:
    """The compact viewpoint model."""
    return load_model(ROOT / "models" / "pascal3d.pose")


@cache
def paper() -> Model:
    """The paper's network with untrained weights, for timing only. No gate can judge it, so none is run."""
    import torch

    from posert.calib import quantise
    from posert.calib.rounding import round_layers
    from posert.export.tracing import trace
    from posert.train.viewpoint.network import ViewpointNet

    torch.manual_seed(0)
    reports = tuple(PrecisionReport("pose", precision, True, 0) for precision in ("fp16", "int8"))
    model = Model(
        structs.replace(compact().settings, crop_px=224, second_look=None, verdicts=reports), compact().objects
    )
    inputs = model.inputs("pose", np.array([cv2.resize(shot.image, (224, 224)) for shot in _originals("pascal")[:1]]))
    graph = trace(ViewpointNet(len(model.objects), "paper").eval(), inputs)
    rounded = round_layers(graph, inputs, quantise.layers(graph))
    int8 = quantise.quantise(graph, quantise.activation_ranges(graph, inputs), rounded)
    return replace(model, graphs={("pose", "fp32"): graph, ("pose", "int8"): int8})


WORKLOADS = [
    *(Workload(f"refined-{boxes}-boxes", descriptor, boxes) for boxes in (1, 8)),
    Workload("refined-8-boxes-4k", descriptor, 8, "4k"),
    *(Workload(f"detect-{size}", descriptor, 0, size) for size in ("vga", "4k")),
    *(Workload(f"descriptor-{boxes}-boxes", descriptor, boxes, rotations_only=True) for boxes in (1, 8, 32)),
    *(Workload(f"codebook-{count}-objects", _with_objects(count), 8, rotations_only=True) for count in (1, 60)),
    *(Workload(f"track-{size}", built_in, 0, size, "video", tracks=True) for size in SIZES),
    Workload("track-vga-depth", built_in, 0, "vga", "rgbd-video", tracks=True),
    *(Workload(f"compact-{boxes}-boxes", compact, boxes, scenery="pascal") for boxes in (1, 8)),
    *(Workload(f"paper-untrained-{boxes}-boxes", paper, boxes, scenery="pascal") for boxes in (1, 8)),
]
