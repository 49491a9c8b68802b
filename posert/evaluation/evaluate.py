"""Running a model over a data set."""

import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tqdm import tqdm

from posert.arrays import Array
from posert.data.datasets import read_dataset
from posert.data.images import read_image
from posert.data.sample import Sample, by_frame, select
from posert.errors import InputError
from posert.evaluation import metrics
from posert.evaluation.bop_labels import Match, match_objects, relabel
from posert.evaluation.detection import DetectionScores
from posert.evaluation.truth import Truth
from posert.runtime.estimator import PoseEstimator
from posert.runtime.pose import Pose


@dataclass
class Evaluation:
    """The figures, and BOP's result rows."""

    report: dict[str, Any] = field(default_factory=dict)
    bop_csv: str = "scene_id,im_id,obj_id,score,R,t,time\n"


def evaluate(
    estimator: PoseEstimator,
    data: Path,
    where: Sequence[str] = (),
    *,
    unrefined: PoseEstimator | None = None,
    use_depth: bool = True,
    stated: Mapping[str, Match] | None = None,
) -> Evaluation:
    """Score an estimator with true boxes, with true boxes and labels, and with its own boxes if it finds any.

    Rows whose label the model does not know are counted as skipped; their frames still test for false poses.
    """
    model, result = estimator.model, Evaluation()
    matches, read = match_objects(model, data, stated), read_dataset(data)
    if unknown := (stated or {}).keys() - {sample.label for sample in read}:
        raise InputError(f"--map names {', '.join(sorted(unknown))}, which {data} does not have.")
    hulls_m = {label: shape.hull_m for label, shape in estimator.shapes.items()}
    samples = [sample.boxed_by(hulls_m.get(sample.label)) for sample in relabel(read, matches)]
    wanted = select(samples, where)
    sensors = {sample.columns.get("sensor") for sample in wanted}
    samples = [sample for sample in samples if sample.columns.get("sensor") in sensors]
    selected = {sample for sample in wanted if sample.label in model.labels}
    if not selected and not estimator.can_detect:
        raise InputError(f"{data} has none of the model's labels ({', '.join(model.labels)}).")
    truth = Truth(model, matches)
    detection = DetectionScores(truth, selected) if estimator.can_detect else None
    is_viewpoint = model.settings.family == "viewpoint"
    modes = [
        ("retrieval", unrefined, False),
        ("labels_found" if is_viewpoint else "refined", estimator, False),
        ("labels_given", estimator, True),
    ]
    outcomes: dict[str, list[metrics.Outcome]] = defaultdict(list)
    ids = {sample.label: sample.columns.get("obj_id") for sample in samples}
    shifts_m = {match.label: match.shift_m for match in matches.values() if match.shift_m is not None}
    for group in tqdm(by_frame(samples), "Evaluating", leave=False, disable=None):
        rows = [sample for sample in group if sample in selected]
        if not rows and not detection:
            continue
        frame, camera = read_image(group[0].image), group[0].camera
        depth_m = group[0].read_depth() if camera and (use_depth or model.settings.rgbd) else None
        boxes, labels = [row.box_in(frame) for row in rows], [row.label for row in rows]
        for mode, runner, gives_labels in modes:
            began = time.perf_counter()
            poses = runner.estimate(frame, boxes, labels if gives_labels else None, camera, depth_m) if runner else []
            outcomes[mode] += [truth.outcome(row, pose, frame.shape[1]) for row, pose in zip(rows, poses, strict=False)]
        if detection:
            began = time.perf_counter()
            poses = estimator.estimate(frame, camera=camera, depth_m=depth_m)
        result.bop_csv += _bop_rows(group[0], poses, ids, shifts_m, time.perf_counter() - began)
        if detection:
            detection.add(frame, group, poses)
    result.report = {
        "backend": estimator.backend,
        "precision": estimator.precision,
        "skipped": len(wanted) - len(selected),
    }
    for mode, found in outcomes.items():
        if found:
            error = metrics.calibration_error(found)
            result.report[mode] = {"score_calibration_error": error, "table": metrics.tabulate(found)}
    if detection:
        result.report["detected"] = detection.summary(with_avp=is_viewpoint)
    return result


def _bop_rows(
    frame: Sample, poses: Sequence[Pose], ids: Mapping[str, str | None], shifts_m: Mapping[str, Array], seconds: float
) -> str:
    scene, image, rows = frame.columns.get("scene", "0").lstrip("0") or "0", frame.columns.get("frame", "0"), ""
    for pose in poses:
        if pose.translation_m is not None and (number := ids.get(pose.label or "")):
            origin_m = pose.translation_m - pose.rotation @ shifts_m.get(str(pose.label), (0, 0, 0))
            turn, place = (" ".join(f"{x:.6f}" for x in each) for each in (pose.rotation.flat, origin_m * 1000))
            rows += f"{scene},{image},{number},{pose.score:.4f},{turn},{place},{seconds:.5f}\n"
    return rows
