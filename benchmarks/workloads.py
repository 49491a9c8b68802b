"""What is timed: a model, and what it is asked about some frames."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial

import cv2
import numpy as np
from msgspec import structs

from benchmarks.scenes import DATA, PAPER_BOX, ROOT, SIZES, Shot, bottle_video, stills, turning_boxes
from posert import Pose, PoseEstimator, Tracker
from posert.codebooks.codebook import Codebook
from posert.model.file import load_model
from posert.model.manifest import ObjectSpec, PrecisionReport
from posert.model.model import BUILT_IN, Model, ObjectModel
from posert.onboarding.editing import untrained_model
from posert.onboarding.object_files import Sources

__all__ = ["DATA", "ROOT", "WORKLOADS", "Step", "Workload", "built_in"]

_STAND_IN_VIEWS = 2540
_LEAD_IN = 3

Step = Callable[[], list[Pose]]


@dataclass(frozen=True)
class Workload:
    """`boxes` given per frame, or with 0 searched for, on every frame unless `tracks`.

    With `rotations_only` there is no camera, and so no refinement.
    """

    name: str
    model: Callable[[], Model]
    scenery: Callable[[], list[Shot]]
    boxes: int = 0
    size: str = "vga"
    tracks: bool = False
    depth: bool = False
    rotations_only: bool = False
    on_request: bool = False
    """Whether it runs only if `--only` names it."""

    def shots(self) -> list[Shot]:
        """Load the frames."""
        return [
            replace(shot.at_size(self.size), depth_m=shot.depth_m if self.depth else None) for shot in self.scenery()
        ]

    def steps(self, estimator: PoseEstimator, shots: list[Shot]) -> list[Step]:
        """Return a function for each frame of one pass. Every pass does the same work."""
        if not self.tracks:
            return [
                partial(
                    estimator.estimate,
                    shot.image,
                    np.resize(shot.boxes, (self.boxes, 4)) if self.boxes else None,
                    camera=None if self.rotations_only else shot.camera,
                )
                for shot in shots
            ]
        tracker = Tracker(estimator)

        def track(index: int, shot: Shot) -> list[Pose]:
            tracks = tracker.update(shot.image, shot.camera, index / 30, depth_m=shot.depth_m)
            return [each.pose for each in tracks if each.state == "tracked"]

        for index, shot in enumerate(shots[:_LEAD_IN]):
            track(index, shot)
        return [partial(track, index, shot) for index, shot in enumerate(shots) if index >= _LEAD_IN]


def _lmo(count: int = 6) -> list[Shot]:
    return stills("lmo", 6)[:count]


def _pascal(count: int = 6) -> list[Shot]:
    return stills("pascal3d/val.csv", 2)[:count]


@cache
def built_in() -> Model:
    """Three objects, the bottle among them."""
    return load_model(BUILT_IN)


@cache
def descriptor() -> Model:
    """Six objects; or, to match the demo clip where there is no real data, the built-in three."""
    return load_model(ROOT / "models" / "lmo.pose" if DATA.exists() else BUILT_IN)


def _stand_ins(count: int) -> tuple[ObjectModel, ...]:
    """Further objects to search among: real codebooks, thinned, and turned to other parts of the descriptors' space."""
    model, rng, objects = descriptor(), np.random.default_rng(0), []
    real = [obj.codebook for obj in model.objects if obj.codebook]
    for index in range(count):
        book = real[index % len(real)]
        rows, turn = (
            rng.permutation(len(book))[:_STAND_IN_VIEWS],
            np.linalg.qr(rng.normal(size=book.codes.shape[1:] * 2))[0],
        )
        spec = ObjectSpec(f"stand_in_{index}", score_weights=model.settings.added_score_weights)
        objects.append(ObjectModel(spec, Codebook.of(book.descriptors()[rows] @ turn, book.quaternions_xyzw()[rows])))
    return tuple(objects)


def _with_objects(count: int) -> Callable[[], Model]:
    @cache
    def build() -> Model:
        own = descriptor().objects[:count]
        return replace(descriptor(), objects=own + _stand_ins(count - len(own)))

    return build


@cache
def compact() -> Model:
    """The compact viewpoint model."""
    return load_model(ROOT / "models" / "pascal3d.pose")


@cache
def paper() -> Model:
    """The paper's network with untrained weights, for timing only. It has 790 MB, and takes minutes to build."""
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
    inputs = model.inputs("pose", np.array([cv2.resize(shot.image, (224, 224)) for shot in _pascal()[:1]]))
    graph = trace(ViewpointNet(len(model.objects), "paper").eval(), inputs)
    rounded = round_layers(graph, inputs, quantise.layers(graph))
    int8 = quantise.quantise(graph, quantise.activation_ranges(graph, inputs), rounded)
    return replace(model, graphs={("pose", "fp32"): graph, ("pose", "int8"): int8})


@cache
def untrained() -> Model:
    """The driller, or with no real data the paper box, straight from its mesh."""
    mesh = (
        Sources([str(DATA / "linemod-meshes/driller.ply")], units="mm") if DATA.exists() else Sources([str(PAPER_BOX)])
    )
    return untrained_model(mesh.read())


_video = partial(bottle_video, with_depth=False)
WORKLOADS = [
    Workload("refined-1-boxes", descriptor, _lmo, 1),
    Workload("refined-8-boxes", descriptor, partial(_lmo, 3), 8),
    Workload("refined-8-boxes-4k", descriptor, partial(_lmo, 3), 8, "4k"),
    *(Workload(f"detect-{size}", descriptor, _lmo, size=size) for size in ("vga", "4k")),
    *(Workload(f"descriptor-{n}-boxes", descriptor, _lmo, n, rotations_only=True) for n in (1, 8, 32)),
    *(Workload(f"codebook-{n}-objects", _with_objects(n), _lmo, 8, rotations_only=True) for n in (1, 60)),
    *(Workload(f"track-{size}", built_in, _video, size=size, tracks=True) for size in SIZES),
    Workload("track-vga-depth", built_in, partial(bottle_video, with_depth=True), tracks=True, depth=True),
    Workload("track-10-objects", built_in, partial(turning_boxes, 10), tracks=True),
    Workload("untrained-search-vga", untrained, partial(_lmo, 2)),
    Workload("compact-1-boxes", compact, partial(stills, "pascal3d/val.csv", 2, 24), 1),
    Workload("compact-8-boxes", compact, _pascal, 8),
    *(Workload(f"paper-untrained-{n}-boxes", paper, partial(_pascal, 1), n, on_request=True) for n in (1, 8)),
]
