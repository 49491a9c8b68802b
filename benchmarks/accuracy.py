"""The figures that pose-eval does not give: hard views, grey frames, twins, refining from a start, and tracking.

python -m benchmarks.accuracy [views] [grey] [rows] [starts] [renders] [video].
All but `rows` and `renders` need the data sets.
"""

import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from benchmarks.workloads import DATA, ROOT, built_in
from posert import Camera, Pose, PoseEstimator, Tracker, open_source
from posert.arrays import Array
from posert.data.datasets import read_dataset
from posert.data.images import read_image
from posert.data.sample import Sample, by_frame
from posert.evaluation.bop_labels import match_objects, relabel
from posert.evaluation.detection import DetectionScores
from posert.evaluation.metrics import Outcome, tabulate
from posert.evaluation.truth import Truth
from posert.geometry import rotations
from posert.model.manifest import ObjectSpec
from posert.render.generated.objects import random_object
from posert.render.generated.patterns import pattern
from posert.render.mesh import Mesh
from posert.render.mesh_files import load_object
from posert.render.raycast import Renderer
from posert.render.scene import draw_scene
from posert.render.surfels import shape_of

_CHI_SQUARE_95 = 12.592
_HARD_VIEWS = ("plain", "box 20% too large", "box cut to three quarters", "a third cut off", "a third covered")


def _labelled(estimator: PoseEstimator, name: str) -> tuple[list[Sample], Truth]:
    matches = match_objects(estimator.model, DATA / name)
    samples = [sample for sample in relabel(read_dataset(DATA / name), matches) if sample.label in estimator.labels]
    return samples, Truth(estimator.model, matches)


def _report(name: str, outcomes: Sequence[Outcome], more: str = "") -> None:
    row = {key: value or 0.0 for key, value in tabulate(outcomes)["(all)"].items()}
    print(
        f"{name}: {len(outcomes)} poses, median {row['median_deg']:.2f} deg, {row['under_5']:.1%} under 5, "
        f"{row['under_20']:.1%} under 20, {row['translation_mm']:.1f} mm, {row['translation_share']:.2%}; "
        f"{row['sure']:.0%} score 0.9, {row['right_if_sure']:.1%} of those right{more}",
        flush=True,
    )


def _hard_view(kind: str, image: Array, box: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """Spoil a view or its box on one side. Where the frame is cut or covered, the box holds only what shows."""
    inward, side = np.tile(box[2:] - box[:2], 2) * [1, 1, -1, -1], np.eye(4)[rng.integers(4)]
    if kind in _HARD_VIEWS[:3]:
        return image, box + inward * {"plain": 0, _HARD_VIEWS[1]: -0.1, _HARD_VIEWS[2]: side / 4}[kind]
    if kind == "a third cut off":  # on the right or below, which leaves the intrinsics as they are
        shown = box + inward * np.eye(4)[rng.integers(2, 4)] / 3
        width, height = np.where(shown[2:] < box[2:], shown[2:], image.shape[1::-1]).astype(int).clip(8)
        return image[:height, :width], shown
    shown, around = box + inward * side / 3, box - inward / 5
    left, top, right, bottom = np.where(np.roll(side, 2), np.roll(shown, 2), around).astype(int).clip(0)
    covered = image.copy()
    covered[top:bottom, left:right] = np.roll(image, (200, 280), (0, 1))[top:bottom, left:right]
    return covered, shown


def views() -> None:
    """Given boxes, on real frames that are made harder."""
    for name, model in (("lmo", ROOT / "models/lmo.pose"), ("ycbv", None)):
        estimator, everything = PoseEstimator(model), list[Outcome]()
        samples, truth = _labelled(estimator, name)
        for kind in _HARD_VIEWS:
            outcomes, rng = [], np.random.default_rng(0)
            for sample in (sample for sample in samples if float(sample.columns["visible"]) >= 0.7):
                image, box = _hard_view(kind, frame := read_image(sample.image), sample.box_in(frame), rng)
                (pose,) = estimator.estimate(image, [box], [sample.label], sample.camera)
                outcomes.append(truth.outcome(sample, pose, frame.shape[1]))
            _report(f"{name}, {kind}", outcomes)
            everything += outcomes
        _report(f"{name}, all", everything)


def grey() -> None:
    """The model's own detector, on LineMod-Occluded as a monochrome camera would see it."""
    estimator = PoseEstimator(ROOT / "models/lmo.pose")
    samples, truth = _labelled(estimator, "lmo")
    scores = DetectionScores(truth, {sample for sample in samples if float(sample.columns["visible"]) >= 0.7})
    for group in by_frame(samples):
        image = cv2.cvtColor(read_image(group[0].image), cv2.COLOR_BGR2GRAY)
        scores.add(image, group, estimator.estimate(image, camera=group[0].camera))
    summary = scores.summary(with_avp=False)
    print(f"lmo in grey: recall {summary['table']['(all)']['recall']:.1%}, precision {summary['precision']:.1%}")


def rows() -> None:
    """The built-in model looks for four paper boxes that touch in a row, along each of their axes in turn."""
    estimator, renderer = PoseEstimator(), Renderer(load_object(ROOT / "docs/paper_box.glb"))
    rng, camera, size_m = (
        np.random.default_rng(4),
        Camera.from_fov(60, 640, 480),
        np.ptp(estimator.bounds_m["paper_box"], axis=0),
    )
    counts = list[tuple[int, int]]()
    while len(counts) < 30:
        turn, axis = rotations.normalise(rng.normal(size=4)), len(counts) % 3
        rotation = rotations.to_matrix(turn)
        if abs(rotation[2, axis]) > 0.5:  # seen along the row, the first hides the rest
            continue
        places = [0, 0, rng.uniform(0.5, 0.7)] + np.outer(np.arange(-1.5, 2) * size_m[axis], rotation[:, axis])
        background = cv2.resize(pattern(256, rng, 40), (640, 480))
        scene = draw_scene([(renderer, rotation, place) for place in places], camera, background)
        poses = [each for each in estimator.estimate(scene.image_bgr, camera=camera) if each.label == "paper_box"]
        turned = np.reshape(
            [p.translation_m for p in poses if rotations.angle_deg(p.quaternion_xyzw, turn) < 15], (-1, 3)
        )
        is_right = np.linalg.norm(turned - places[:, None], axis=2) < size_m.min() / 2
        counts.append((is_right.any(1).sum(), len(poses)))
    right, given = np.array(counts).T
    print(f"rows of four: all right in {(right == 4).sum()} of 30; {right.sum()} of {given.sum()} poses right")


def _knowing(meshes: Mapping[str, Mesh]) -> PoseEstimator:
    """Refining needs only shapes, so any codebook will do."""
    first = built_in().objects[0]
    objects = tuple(replace(first, spec=ObjectSpec(label), shape=shape_of(mesh)) for label, mesh in meshes.items())
    return PoseEstimator(replace(built_in(), objects=objects))


def _refined(
    name: str, estimator: PoseEstimator, truth: Truth, cases: Iterator[tuple[Sample, Array, Array | None]]
) -> None:
    """Start 10 degrees and 5% of the distance off, each in a random direction."""
    outcomes, inside, rng = [], [], np.random.default_rng(0)
    for sample, image, depth_m in cases:
        assert sample.quaternion_xyzw is not None and sample.translation_m is not None
        rotation, start, (axis, away) = (
            rotations.to_matrix(sample.quaternion_xyzw),
            np.eye(4),
            rotations.normalise(rng.normal(size=(2, 3))),
        )
        start[:3, :3] = cv2.Rodrigues(axis * np.radians(10))[0] @ rotation
        start[:3, 3] = sample.translation_m + away * 0.05 * np.linalg.norm(sample.translation_m)
        (pose,) = estimator.refine(image, [Pose.from_matrix(sample.label, start)], sample.camera, depth_m)
        assert pose.covariance is not None
        gap = np.concatenate(
            [pose.translation_m - sample.translation_m, cv2.Rodrigues(pose.rotation @ rotation.T)[0][:, 0]]
        )
        outcomes.append(truth.outcome(sample, pose, image.shape[1]))
        inside.append(gap @ np.linalg.solve(pose.covariance, gap) < _CHI_SQUARE_95)
    _report(name, outcomes, f"; {np.mean(inside):.0%} inside the 95% region")


def starts() -> None:
    """`refine` on YCB-Video, three times for each object, and on LineMod-Occluded."""
    estimator = _knowing({path.stem: load_object(path, "mm") for path in sorted(DATA.glob("ycbv/models/*.ply"))})
    samples, truth = _labelled(estimator, "ycbv")
    for name in ("ycbv", "ycbv with depth"):
        cases = ((s, read_image(s.image), s.read_depth() if "depth" in name else None) for s in samples * 3)
        _refined(name, estimator, truth, cases)
    estimator = PoseEstimator(ROOT / "models/lmo.pose")
    samples, truth = _labelled(estimator, "lmo")
    _refined(
        "lmo", estimator, truth, ((s, read_image(s.image), None) for s in samples if float(s.columns["visible"]) >= 0.7)
    )


def renders() -> None:
    """`refine` on ray-cast frames of generated objects that training has not seen."""
    rng, camera = np.random.default_rng(987_654_321), Camera.from_fov(60, 640, 480)
    meshes = {str(index): random_object(rng, machined_share=0.3) for index in range(30)}
    estimator = _knowing(meshes)

    def cases(*, with_depth: bool) -> Iterator[tuple[Sample, Array, Array | None]]:
        for label, mesh in meshes.items():
            renderer, background = Renderer(mesh), cv2.resize(pattern(256, rng, 40), (640, 480))
            for turn in rotations.normalise(rng.normal(size=(5, 4))):
                place = rng.uniform([-0.15, -0.1, 0.5], [0.15, 0.1, 0.9])
                scene = draw_scene([(renderer, rotations.to_matrix(turn), place)], camera, background)
                depth_m = scene.depth_m * rng.normal(1, 0.003, scene.depth_m.shape) if with_depth else None
                yield Sample(Path(), label, None, turn, place, camera), scene.image_bgr, depth_m

    for name in ("renders", "renders with depth"):
        _refined(name, estimator, Truth(estimator.model, {}), cases(with_depth="depth" in name))


def video() -> None:
    """The built-in model finds and tracks the mustard bottle. A frame in which it is lost counts as wrong."""
    estimator = PoseEstimator()
    samples, truth = _labelled(estimator, "mustard-video")
    for name, with_depth, limit_m in (("video", False, 0.05), ("video, frames with depth", True, 0.01)):
        tracker, outcomes, ids = Tracker(estimator), [], set()
        with open_source(DATA / "mustard-video", depth=with_depth) as source:
            for frame, sample in zip(source, samples, strict=True):
                if frame.depth_m is not None or not with_depth:
                    tracks = tracker.update(frame.image_bgr, frame.camera, frame.time_s, depth_m=frame.depth_m)
                    found = [t for t in tracks if t.state == "tracked" and t.pose.label == sample.label]
                    outcomes.append(truth.outcome(sample, found[0].pose if found else None, frame.image_bgr.shape[1]))
                    ids |= {track.id for track in found}
        close = np.mean([each.angle_deg < 5 and (each.translation_m or 0) < limit_m for each in outcomes])
        _report(name, outcomes, f"; {close:.1%} within 5 deg and {limit_m * 100:.0f} cm; {len(ids)} id")


if __name__ == "__main__":
    for part in (views, grey, rows, starts, renders, video):
        if part.__name__ in sys.argv or not sys.argv[1:]:
            part()
