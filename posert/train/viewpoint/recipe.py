"""Training RGB-Net + PD-Net in the paper's three phases."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch

from posert.arrays import Array
from posert.data.datasets import PREVIEW_SUFFIX, list_photographs, read_dataset
from posert.data.sample import select
from posert.errors import InputError
from posert.geometry import rotations
from posert.model.manifest import ObjectSpec, Settings
from posert.model.model import Model, ObjectModel
from posert.onboarding.scoring import fit_score
from posert.runtime.predict.viewpoint import CLOSE_DEG, score_features
from posert.train.blocks import placed
from posert.train.checkpoint import Checkpoint, load_checkpoint, save_checkpoint
from posert.train.loop import Budget, Run, Stage
from posert.train.pictures import as_runtime_network, as_uint8, write_preview
from posert.train.synth.crops import Crops
from posert.train.synth.training_set import make_augmenter
from posert.train.viewpoint.backbones import Backbone
from posert.train.viewpoint.data import ViewpointData, render_categories
from posert.train.viewpoint.loss import ViewpointObjective
from posert.train.viewpoint.network import PRESETS, ViewpointNet

_RATES = {"compact": (4e-4, 1.5e-3), "paper": (2e-5, 1e-4), "teacher": (2e-5, 1e-3)}  # backbones, heads
_PHASES = {1: ("DepthNet", 0.06), 2: ("embedding", 0.08), 3: ("whole network", 1.0)}
_STORED_BYTES = 12_000_000

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ViewpointRecipe:
    """What to train. The switches are those of the paper's ablation."""

    data: Sequence[Path]
    cad: Path | None = None
    where: Sequence[str] = ()
    backgrounds: Path | None = None
    preset: str = "compact"
    renders: bool = True
    photographs: bool = True
    rgb_net: bool = True
    pd_net: bool = True
    adaptation: str = "supervised"
    teacher: Path | None = None
    pretrained: bool = True
    about: str = ""


def train_viewpoint(recipe: ViewpointRecipe, budget: Budget, output: Path, started_at: float | None = None) -> None:
    """Train, calibrate the score and write a checkpoint."""
    has_pd_net = recipe.pd_net and recipe.renders and recipe.preset != "teacher"
    adaptation = recipe.adaptation if recipe.renders and recipe.photographs else "none"
    if recipe.renders and recipe.cad is None:
        raise InputError("Renders need CAD models. Pass --cad DIR, or --no-renders to train on photographs alone.")
    if not (recipe.renders or recipe.photographs) or not (recipe.rgb_net or has_pd_net):
        raise InputError("These switches leave no data or no network. PD-Net needs renders.")
    run = Run(output, budget, recipe, started_at)
    samples = select([sample for path in recipe.data for sample in read_dataset(path, "train")], recipe.where)
    labels = sorted({sample.label for sample in samples})
    grouped = [[sample for sample in samples if sample.label == label] for label in labels]
    _log.info("%d objects in %d categories: %s", len(samples), len(labels), ", ".join(labels))

    network = ViewpointNet(len(labels), recipe.preset, recipe.rgb_net, has_pd_net)
    objective = ViewpointObjective(network, len(labels), adaptation, _teacher(recipe.teacher, labels, run.device))
    backbones = [module for module in objective.modules() if isinstance(module, Backbone)]
    for backbone in backbones if recipe.pretrained else ():
        backbone.load_pretrained()
    placed(objective, run.device)

    on_gpu, crop_px = run.on_gpu, PRESETS[recipe.preset].crop_px
    effort = min(budget.steps / 2000 if budget.steps else budget.minutes / (4 if on_gpu else 30), 1)
    photographs = (
        list_photographs(recipe.backgrounds) if recipe.backgrounds else sorted({each.image for each in samples})
    )
    augmenter = make_augmenter(crop_px, [], photographs, effort, budget.seed, run.device)
    views = round(32 + 2400 * effort * min(1, 12 / len(labels)))
    rendered = (
        render_categories(recipe.cad, grouped, views, 104, budget.seed, run.device)
        if recipe.cad and recipe.renders
        else None
    )
    data = ViewpointData(grouped, augmenter, rendered, run.device)
    held_out = data.crops(data.photographed, round(64 + 700 * effort), held_out=True)
    if run.rank == 0:
        shown = data.batch(16 * recipe.renders, 16).images
        write_preview([(shown, torch.zeros(len(shown), 0, 4))], output.with_suffix(PREVIEW_SUFFIX))

    size = (256 if on_gpu else 16) // (4 if recipe.preset == "paper" else 1)
    renders = (size // 2 if recipe.photographs else size) * recipe.renders
    blends = size * bool(recipe.teacher and recipe.photographs)
    for phase in (1, 2, 3) if has_pd_net else (3,):
        objective.phase, (name, share) = phase, _PHASES[phase]
        counts = (renders, size - renders, blends) if phase == 3 else (size, 0, 0)
        in_backbones = {id(weight) for backbone in backbones for weight in backbone.parameters()}
        groups = [
            {
                "params": [weight for weight in objective.parameters() if (id(weight) in in_backbones) == is_backbone],
                "lr": rate,
            }
            for is_backbone, rate in zip((True, False), _RATES[recipe.preset], strict=True)
        ]
        report = partial(_score, network, held_out) if phase == 3 else partial(_depth_score, objective, data)
        optimiser = torch.optim.AdamW(groups, weight_decay=0.05, fused=True)
        batch = partial(lambda counts, _, progress: data.batch(*counts, progress), counts)  # type: ignore[call-arg]
        run.fit(Stage(name, objective, batch, [optimiser], report), share, 5 if on_gpu else 10 + 20 * effort)

    if run.rank == 0:
        outputs, error_deg = _predict(network, held_out)
        weights = fit_score(score_features(outputs), error_deg < CLOSE_DEG)
        objects = tuple(
            ObjectModel(ObjectSpec(label, head, score_weights=weights)) for head, label in enumerate(labels)
        )
        stored = as_uint8(held_out.images[: _STORED_BYTES // (3 * crop_px**2)])
        model = Model(Settings("viewpoint", crop_px, second_look="mirrored", about=recipe.about), objects)
        save_checkpoint(Checkpoint(model, {"pose": network}, {"pose": stored}), output)
    run.close()


def _teacher(path: Path | None, labels: list[str], device: torch.device) -> ViewpointNet | None:
    if path is None:
        return None
    checkpoint = load_checkpoint(path)
    teacher = checkpoint.networks["pose"]
    if not isinstance(teacher, ViewpointNet) or list(checkpoint.model.labels) != labels:
        raise InputError(f"{path} is not a viewpoint model of the same categories ({', '.join(labels)}).")
    return placed(teacher, device)


def _predict(network: ViewpointNet, crops: Crops) -> tuple[dict[str, Array], Array]:
    """Return the outputs and errors for the crops that hold an object, given their categories."""
    rows = crops.objects >= 0
    outputs = dict(as_runtime_network(network)(as_uint8(crops.images[rows]), crops.objects[rows].cpu().numpy()))
    return outputs, rotations.angle_deg(
        rotations.from_angles(outputs["angles"]), crops.quaternions_xyzw[rows].cpu().numpy()
    )


def _score(network: ViewpointNet, crops: Crops) -> str:
    error_deg = _predict(network, crops)[1]
    return f"median {np.median(error_deg):.1f} deg, {(error_deg < CLOSE_DEG).mean():.0%} under {CLOSE_DEG:.0f}"


def _depth_score(objective: ViewpointObjective, data: ViewpointData) -> str:
    assert data.rendered
    crops = data.crops(data.rendered, 32, held_out=True)
    right = objective.see_depth(crops.depth)[0].categories.argmax(1) == crops.objects
    return f"category from depth {right[crops.objects >= 0].float().mean():.0%} right"
