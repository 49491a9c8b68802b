"""Training a descriptor model and its detector."""

import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path

import numpy as np
import torch

from posert.arrays import Network
from posert.data.datasets import PREVIEW_SUFFIX, list_photographs
from posert.data.sample import is_held_out
from posert.errors import InputError
from posert.geometry.symmetry import Symmetry, stack_groups
from posert.model.manifest import ObjectSpec, Settings
from posert.model.model import Model, ObjectModel
from posert.onboarding.codebook_crops import SPACING_DEG, build_codebook
from posert.onboarding.object_files import Sources
from posert.onboarding.scoring import RIGHT_DEG, calibrate
from posert.onboarding.training_object import TrainingObject
from posert.train.batch_reuse import BatchReuse
from posert.train.blocks import folded, placed
from posert.train.checkpoint import Checkpoint, save_checkpoint
from posert.train.descriptor.loss import DescriptorObjective, quaternion_loss
from posert.train.descriptor.network import CROP_PX, DescriptorNet
from posert.train.descriptor.presence import limit_false_presence
from posert.train.detector.network import INPUT_WH
from posert.train.detector.recipe import DetectorTraining
from posert.train.loop import Budget, Run, Stage
from posert.train.optimiser import small_network_optimisers
from posert.train.pictures import as_runtime_network, as_uint8, write_preview
from posert.train.quaternions import multiply
from posert.train.synth.crops import Crops
from posert.train.synth.scenes import stage_scenes
from posert.train.synth.training_set import TrainingSet
from posert.train.verdict.trial import Trial
from posert.train.warm_start import Start

_STORED_CROPS = 512
_POSE_SHARE = 0.6

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class DescriptorRecipe:
    """What to train."""

    sources: Sources
    backgrounds: Path | None = None
    start_from: Path | None = None
    upright: bool = False
    rgbd: bool = False
    detector: bool = True
    keep_pose: bool = False
    """Train only the detector, for the pose network of `start_from`."""
    generated_share: float = 0.15
    """How much of each batch is generated objects. More makes descriptors suit objects added later."""
    width: int = 32
    about: str = ""


def train_descriptor(
    recipe: DescriptorRecipe, budget: Budget, output: Path, started_at: float | None = None, *, judged: bool = True
) -> Trial | None:
    """Train, build the codebooks, calibrate the score and write a checkpoint.

    If the model is to be `judged`, time is left for that, and the first process returns the trial.
    """
    run = Run(output, budget, recipe, started_at)
    on_gpu, training_objects = run.on_gpu, recipe.sources.read()
    photographs = list_photographs(recipe.backgrounds) if recipe.backgrounds else []
    is_unseen = is_held_out(len(photographs))
    start = Start(recipe.start_from, [training_object.label for training_object in training_objects])
    if recipe.keep_pose and not (recipe.detector and start.has_same_objects):
        raise InputError("--keep-pose trains only a detector, for a --start-from model of the same objects in order.")

    def make_training_set(scale: float) -> TrainingSet:
        return TrainingSet(
            training_objects,
            list(compress(photographs, ~is_unseen)),
            scale,
            budget.seed,
            run.device,
            upright=recipe.upright,
            rgbd=recipe.rgbd,
        )

    if run.rank == 0:
        _preview(make_training_set(0), training_objects, output.with_suffix(PREVIEW_SUFFIX))
    # A short run sees few samples, so it needs less material.
    effort = min(budget.steps / 2000 if budget.steps else budget.minutes / (2 if on_gpu else 10), 1)
    training_set = make_training_set(effort * (8 if on_gpu else 1))
    trial = Trial(training_objects, list(compress(photographs, is_unseen)), round(24 + 24 * effort), recipe.upright)
    detection = DetectorTraining(training_objects, training_set, recipe.width, run.device) if recipe.detector else None
    detection = detection if detection and detection.classes else None

    network = placed(DescriptorNet(len(training_objects), 3 + recipe.rgbd, recipe.width), run.device)
    groups = torch.tensor(
        stack_groups([*(training_object.symmetry for training_object in training_objects), Symmetry()]),
        dtype=torch.float32,
    )
    objective = DescriptorObjective(network, groups).to(run.device)
    held_out = training_set.pairs(round(256 + 3000 * effort), 0.15, held_out=True)
    init_mode = start.apply("pose", network, held_out.images[::4], ("descriptor", "box"))
    parts, batch = (4, 1024) if on_gpu else (1, 128 if effort == 1 else 64)  # small batches waste a quarter of a CPU

    def make(number: int) -> Crops:
        run.reseed(number)
        return training_set.pairs(parts * batch, recipe.generated_share)

    reuse = BatchReuse(make, parts, training_set.turns)
    stage = Stage(
        "pose",
        objective,
        lambda step, _: reuse(step),
        small_network_optimisers(network, init_mode),
        lambda: _regression_score(objective, held_out),
    )
    reserve_s = _finishing_time_s(network, training_objects, held_out) + judged * trial.expected_s
    if not budget.steps and reserve_s > 30 * budget.minutes:
        _log.warning(
            "Finishing takes about %.1f minutes, which leaves little to train in. Raise --minutes.", reserve_s / 60
        )
    if not recipe.keep_pose:
        run.fit(stage, _POSE_SHARE if detection else 1.0, reserve_s)
    elif init_mode != "refine":
        raise InputError(f"--keep-pose needs the --width that {recipe.start_from} was trained with.")
    networks: dict[str, torch.nn.Module] = {"pose": network}
    samples = {"pose": as_uint8(held_out.images[:: max(len(held_out.images) // _STORED_CROPS, 1) | 1][:_STORED_CROPS])}
    if detection:
        run.fit(detection.stage(run, start, network, recipe.generated_share), 1.0, reserve_s)
        networks["detector"], samples["detector"] = detection.network, detection.sample_frames()
    if run.rank == 0:
        classes = detection.classes if detection else {}
        settings = Settings(
            "descriptor",
            CROP_PX,
            recipe.rgbd,
            INPUT_WH if detection else None,
            second_look="turned" if training_set.turns == 4 else None,
            about=recipe.about,
        )
        limit_false_presence(network, held_out)
        exact = _encoder(network)
        model = Model(settings, _learn_objects(exact, training_objects, classes, recipe))
        truth = held_out.objects.cpu().numpy(), held_out.quaternions_xyzw.cpu().numpy()
        model = calibrate(model, [each.held_out for each in training_objects], exact(as_uint8(held_out.images)), *truth)
        save_checkpoint(Checkpoint(model, networks, samples), output)
    run.close()
    return trial if judged and run.rank == 0 else None


def _preview(training_set: TrainingSet, training_objects: Sequence[TrainingObject], path: Path) -> None:
    crops = training_set.pairs(96, 0.1)
    is_ours = (crops.objects >= 0) & (crops.objects < len(training_objects))
    sheets = [(crops.images, ((crops.boxes_xyxy + 1) * (CROP_PX / 2) - 999 * ~is_ours[:, None])[:, None])]
    if training_set.rendered is not None:
        scenes = stage_scenes(training_set.augmenter, training_set.rendered, training_set.rendered.trained, 16, 128)
        sheets.append(
            (scenes.images, scenes.boxes_xyxy - 999 * ((scenes.classes < 0) | (scenes.visible < 0.5))[..., None])
        )
    write_preview(sheets, path)
    _log.info("Training pictures: %s", path)


def _encoder(network: DescriptorNet) -> Network:
    """With its batch norms folded away, training mode only selects the quicker convolutions."""
    return as_runtime_network(folded(network).train())


def _regression_score(objective: DescriptorObjective, held_out: Crops) -> str:
    known = len(objective.groups_xyzw) - 1
    rows = ((held_out.objects >= 0) & (held_out.objects < known)).nonzero()[:, 0]
    rows = rows[:: len(rows) // 300 + 1]
    objects, outputs = held_out.objects[rows], objective.network(held_out.images[rows])
    equivalents = multiply(held_out.quaternions_xyzw[rows, None], objective.groups_xyzw[objects])
    error = quaternion_loss(outputs["rotation"][torch.arange(len(rows)), objects], equivalents)[1].rad2deg()
    return f"median {error.median():.1f} deg, {(error < RIGHT_DEG).float().mean():.0%} under {RIGHT_DEG:.0f}"


def _finishing_time_s(network: DescriptorNet, training_objects: Sequence[TrainingObject], held_out: Crops) -> float:
    """Estimate, generously, how long the codebooks and the score will take."""
    encode, crops = _encoder(network), as_uint8(held_out.images[:30])
    encode(crops)
    began = time.monotonic()
    encode(crops)
    per_crop_s = (time.monotonic() - began) / len(crops) + 4e-4
    views = 8 * np.pi**2 / np.radians(SPACING_DEG) ** 3
    count = sum(
        views * (training_object.mesh is not None) + 2 * len(training_object.photographs)
        for training_object in training_objects
    )
    return float(5 + 1.3 * per_crop_s * (count + len(held_out.images)))


def _learn_objects(
    network: Network,
    training_objects: Sequence[TrainingObject],
    classes: dict[str, int],
    recipe: DescriptorRecipe,
) -> tuple[ObjectModel, ...]:
    _log.info("Building codebooks")
    objects = []
    for head, training_object in enumerate(training_objects):
        crops = training_object.posed_crops(CROP_PX, upright=recipe.upright, rgbd=recipe.rgbd, spacing_deg=SPACING_DEG)
        spec = ObjectSpec(training_object.label, head, classes.get(training_object.label), training_object.symmetry)
        objects.append(ObjectModel(spec, build_codebook(network, crops), training_object.shape()))
    return tuple(objects)
