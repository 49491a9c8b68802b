"""Training RGB-Net + PD-Net in the paper's three phases."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
import torch

from posert.arrays import Array
from posert.data.datasets import PREVIEW_SUFFIX, list_photographs, read_dataset
from posert.data.sample import select
from posert.errors import InputError
from posert.geometry import rotations
from posert.geometry.crop import Framing
from posert.model.manifest import ObjectSpec, Settings
from posert.model.model import Model, ObjectModel
from posert.onboarding.scoring import fit_score
from posert.runtime.predict.viewpoint import CLOSE_DEG, score_features
from posert.train.blocks import placed
from posert.train.checkpoint import Checkpoint, load_checkpoint, save_checkpoint
from posert.train.loop import Budget, Run, Stage
from posert.train.pictures import as_runtime_network, as_uint8, write_preview
from posert.train.synth.backgrounds import Backgrounds
from posert.train.synth.crops import Crops
from posert.train.viewpoint import fine_tuning
from posert.train.viewpoint.backbones import Backbone
from posert.train.viewpoint.data import ViewpointData
from posert.train.viewpoint.loss import Viewed, ViewpointObjective
from posert.train.viewpoint.network import ViewpointNet

_FRAMING = Framing(padding=1.12, stretch=0.7)
_RENDER_SHARE = 0.58
_RATES = {"tiny": (4e-4, 1.5e-3), "compact": (4e-4, 1.5e-3), "paper": (2e-5, 1e-4), "teacher": (2e-5, 1e-3)}
"""The learning rates of the backbones, and of the heads."""
_PHASES = {1: ("DepthNet", 0.06), 2: ("embedding", 0.08), 3: ("whole network", 1.0)}
_GPU_PARTS = 4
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
    start_from: Path | None = None
    """A model to fine-tune. It then decides the preset and the streams."""
    about: str = ""


def train_viewpoint(recipe: ViewpointRecipe, budget: Budget, output: Path, started_at: float | None = None) -> None:
    """Train, calibrate the score and write a checkpoint."""
    has_pd_net = recipe.pd_net and recipe.renders and recipe.preset != "teacher"
    adaptation = recipe.adaptation if recipe.renders and recipe.photographs and not recipe.start_from else "none"
    if recipe.renders and recipe.cad is None:
        raise InputError("Renders need CAD models. Pass --cad DIR, or --no-renders to train on photographs alone.")
    if not (recipe.renders or recipe.photographs) or not (recipe.rgb_net or has_pd_net):
        raise InputError("These switches leave no data or no network. PD-Net needs renders.")
    if recipe.start_from and recipe.teacher:
        raise InputError("Pass --start-from or --teacher, and not both: each model has its own crops.")
    run = Run(output, budget, recipe, started_at)
    samples = select([sample for path in recipe.data for sample in read_dataset(path, "train")], recipe.where)
    labels = sorted({sample.label for sample in samples})
    grouped = [[sample for sample in samples if sample.label == label] for label in labels]
    _log.info("%d objects in %d categories: %s", len(samples), len(labels), ", ".join(labels))

    teacher, framing, weights = None, _FRAMING, None
    if recipe.start_from:
        network, start = fine_tuning.reopened(recipe.start_from, labels)
        # It may have trained on what is now held out, and a score fitted to that would be too sure.
        framing, weights = start.settings.framing, start.objects[0].spec.score_weights
        rates, render_share = (fine_tuning.RATE, fine_tuning.RATE), fine_tuning.RENDER_SHARE
    else:
        network = ViewpointNet(len(labels), recipe.preset, recipe.rgb_net, has_pd_net)
        rates, render_share = _RATES[recipe.preset], _RENDER_SHARE
    if recipe.teacher:
        teacher, framing = _teacher(recipe.teacher, labels, run.device)
    objective = ViewpointObjective(network, len(labels), adaptation, teacher)
    backbones = [module for module in objective.modules() if isinstance(module, Backbone)]
    for backbone in backbones if recipe.pretrained and not recipe.start_from else ():
        backbone.load_pretrained()
    placed(objective, run.device)

    on_gpu, crop_px = run.on_gpu, network.preset.crop_px
    effort = min(budget.steps / 2000 if budget.steps else budget.minutes / (4 if on_gpu else 30), 1)
    photographs = (
        list_photographs(recipe.backgrounds) if recipe.backgrounds else sorted({each.image for each in samples})
    )
    backgrounds = Backgrounds(photographs, round(2 + 22 * effort**0.5), budget.seed, run.device)
    cad = recipe.cad if recipe.renders else None
    data = ViewpointData(grouped, cad, backgrounds, crop_px, framing, effort, budget.seed, run.device)
    held_out = data.crops(data.photographed, round(64 + 700 * effort), held_out=True)
    if run.rank == 0:
        shown = data.batch(16 * recipe.renders, 16).images
        write_preview([(shown, torch.zeros(len(shown), 0, 4))], output.with_suffix(PREVIEW_SUFFIX))

    size = (256 if on_gpu else 24) // (4 if recipe.preset == "paper" else 1)
    renders = (round(size * render_share) if recipe.photographs else size) * recipe.renders
    blends = size * bool(recipe.teacher and recipe.photographs)
    for phase in (1, 2, 3) if objective.depth_net else (3,):
        objective.phase, (name, share) = phase, _PHASES[phase]
        batches = _batches(run, data, (renders, size - renders, blends) if phase == 3 else (size, 0, 0))
        optimiser = _optimiser(objective, backbones, *rates)
        stage = Stage(name, objective, batches, [optimiser], partial(_report, objective, data, held_out))
        run.fit(stage, share, 5 if on_gpu else 10 + 20 * effort)

    if run.rank == 0:
        outputs, error_deg = _predict(network, held_out)
        weights = weights or fit_score(score_features(outputs), error_deg < CLOSE_DEG)
        objects = tuple(
            ObjectModel(ObjectSpec(label, head, score_weights=weights)) for head, label in enumerate(labels)
        )
        stored = as_uint8(held_out.images[: _STORED_BYTES // (3 * crop_px**2)])
        settings = Settings(
            "viewpoint",
            crop_px,
            second_look="mirrored",
            about=recipe.about,
            crop_padding=framing.padding,
            crop_stretch=framing.stretch,
        )
        model = Model(settings, objects)
        save_checkpoint(Checkpoint(model, {"pose": network}, {"pose": stored}), output)
    run.close()


def _optimiser(
    objective: ViewpointObjective, backbones: Sequence[Backbone], backbone_rate: float, head_rate: float
) -> torch.optim.Optimizer:
    pretrained = {id(weight): weight for backbone in backbones for weight in backbone.parameters()}
    heads = [weight for weight in objective.parameters() if id(weight) not in pretrained]
    groups = [{"params": list(pretrained.values()), "lr": backbone_rate}, {"params": heads, "lr": head_rate}]
    return torch.optim.AdamW(groups, weight_decay=0.05, fused=True)


def _batches(run: Run, data: ViewpointData, counts: tuple[int, int, int]) -> Callable[[int, float], Viewed]:
    """Staging makes a GPU stop many times, so it stages several batches at once."""
    parts = _GPU_PARTS if run.on_gpu else 1
    renders, photographs, blends = (parts * count for count in counts)

    @lru_cache(1)
    def staged(number: int) -> Viewed:
        run.reseed(number * parts)
        return data.batch(renders, photographs, blends, number * renders)

    return lambda step, progress: staged(step // parts).part(step % parts, parts)._replace(progress=progress)


def _teacher(path: Path, labels: list[str], device: torch.device) -> tuple[ViewpointNet, Framing]:
    """Return a teacher, and the framing that its student must share."""
    checkpoint = load_checkpoint(path)
    teacher = checkpoint.networks["pose"]
    if not isinstance(teacher, ViewpointNet) or list(checkpoint.model.labels) != labels:
        raise InputError(f"{path} is not a viewpoint model of the same categories ({', '.join(labels)}).")
    return placed(teacher, device), checkpoint.model.settings.framing


def _predict(network: ViewpointNet, crops: Crops) -> tuple[dict[str, Array], Array]:
    """Return the outputs and errors for the crops that hold an object, given their categories."""
    rows = crops.objects >= 0
    outputs = dict(as_runtime_network(network)(as_uint8(crops.images[rows]), crops.objects[rows].cpu().numpy()))
    return outputs, rotations.angle_deg(
        rotations.from_angles(outputs["angles"]), crops.quaternions_xyzw[rows].cpu().numpy()
    )


def _report(objective: ViewpointObjective, data: ViewpointData, held_out: Crops) -> str:
    """Score what the phase trains. DepthNet's head reads PD-Net's features of photographs, which it has never seen."""
    network, head = objective.network, objective.depth_head
    if objective.phase == 3 or head is None or network.pd_net is None:
        return _summary(_predict(network, held_out)[1])
    if objective.phase == 1:
        crops = data.crops(data.rendered(), len(held_out.images) // 2, held_out=True)
        beliefs = objective.see_depth(crops.depth)[0]
    else:
        crops, beliefs = held_out, head(network.pd_net(network.normalised(held_out.images))[-1])
    angles = network.decoder(head.logits(beliefs, crops.objects.clamp(min=0)))[0]
    error_deg = rotations.angle_deg(rotations.from_angles(angles.cpu().numpy()), crops.quaternions_xyzw.cpu().numpy())
    source = "from rendered depth" if objective.phase == 1 else "from PD-Net's features of photographs"
    return f"{_summary(error_deg[crops.objects.cpu().numpy() >= 0])}, {source}"


def _summary(error_deg: Array) -> str:
    return f"median {np.median(error_deg):.1f} deg, {(error_deg < CLOSE_DEG).mean():.0%} under {CLOSE_DEG:.0f}"
