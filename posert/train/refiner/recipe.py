"""Training the refiner."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

from posert.data.datasets import PREVIEW_SUFFIX
from posert.geometry.symmetry import Symmetry
from posert.model.manifest import Settings
from posert.model.model import Model
from posert.onboarding.object_files import Sources
from posert.render.mesh import Mesh
from posert.runtime.refine.pairs import CROP_CHANNELS, PAIR_PX
from posert.train.batch_reuse import BatchReuse
from posert.train.blocks import folded, placed
from posert.train.checkpoint import Checkpoint, save_checkpoint
from posert.train.loop import Budget, Run, Stage
from posert.train.optimiser import small_network_optimisers
from posert.train.pictures import as_runtime_network, as_uint8, write_preview
from posert.train.refiner.calibration import calibrate
from posert.train.refiner.loss import RefinerObjective, solve
from posert.train.refiner.network import RefinerNet
from posert.train.refiner.objects import grasper_sprites, specimen_jobs, specimen_of
from posert.train.refiner.pairs import PairMaker, Pairs
from posert.train.refiner.scenes import SceneMaker
from posert.train.synth.backgrounds import Backgrounds
from posert.train.synth.batch_random import BatchRandom
from posert.train.synth.lighting import light
from posert.train.synth.sprite_bank import SpriteBank
from posert.train.workers import spread

_EARLY_PX, _EARLY_SHARE = 64, 0.55  # smaller pictures teach the coarse skills in two thirds of the time
_PARTS, _TURNS = 4, 4
_TRIALS, _TRIAL_S = 3000, 0.04


@dataclass(frozen=True)
class RefinerRecipe:
    """What to train on, besides generated objects."""

    sources: Sources
    about: str = ""


def train_refiner(recipe: RefinerRecipe, budget: Budget, output: Path, started_at: float | None = None) -> None:
    """Train, fit the score and the covariance, and write a checkpoint."""
    run = Run(output, budget, recipe, started_at)
    meshes = [each.mesh for each in recipe.sources.read() if each.mesh] if recipe.sources.meshes else []
    effort = min(budget.steps / 10_000 if budget.steps else budget.minutes / (10 if run.on_gpu else 60), 1)
    trained, held_out, symmetries = pair_makers(meshes, effort, budget.seed, run.device)
    pairs = Pairs(*map(torch.cat, zip(*(held_out(48, PAIR_PX) for _ in range(round(1 + 11 * effort))), strict=True)))
    if run.rank == 0:
        halves = torch.stack([pairs.images[:48, :3], pairs.images[:48, CROP_CHANNELS : CROP_CHANNELS + 3]], 1).flatten(
            0, 1
        )
        write_preview([(halves, halves.new_zeros(len(halves), 0, 4))], output.with_suffix(PREVIEW_SUFFIX))
    network, trials = placed(RefinerNet(), run.device), round(40 + _TRIALS * effort)
    run.fit(refiner_stage(run, network, trained, pairs), 1.0, trials * _TRIAL_S)
    if run.rank == 0:
        calibration = calibrate(as_runtime_network(folded(network)), held_out, symmetries, trials)
        model = Model(Settings("refiner", PAIR_PX, about=recipe.about, calibration=calibration), ())
        save_checkpoint(Checkpoint(model, {"refiner": network}, {"refiner": as_uint8(pairs.images)}), output)
    run.close()


def pair_makers(
    meshes: Sequence[Mesh], effort: float, seed: int, device: torch.device
) -> tuple[PairMaker, PairMaker, list[Symmetry]]:
    """Generate objects and backgrounds. Returns makers of training and held-out pairs, and the latter's symmetries."""
    jobs = specimen_jobs(meshes, round(4 + 1900 * effort), seed)
    held = len(jobs) // 25 + 1
    specimens = spread(specimen_of, [(*job, index < held) for index, job in enumerate(jobs)], 0.1 * len(jobs))
    grasper_jobs = [(seed * 100_003 + index,) for index in range(round(1 + 100 * effort))]
    graspers = spread(grasper_sprites, grasper_jobs, 0.02 * len(grasper_jobs))
    parts = specimens[held:], specimens[:held]
    bank, held_bank, grasper_bank = (
        SpriteBank(sprites, range(len(sprites)), [False] * len(sprites), device)
        for sprites in (*([each.sprites for each in part] for part in parts), graspers)
    )
    backgrounds = Backgrounds([], round(2 + 26 * effort**0.5), seed, device)
    strewn = light(bank, BatchRandom(min(len(jobs), 1500), device).pick(bank.trained), backgrounds)
    backgrounds.strew(strewn[:, [0, 1, 2, 4]], 0.5)
    scenes, (shapes, held_shapes) = SceneMaker(backgrounds, bank, grasper_bank), ([s.shape for s in p] for p in parts)
    return PairMaker(shapes, bank, scenes), PairMaker(held_shapes, held_bank, scenes), [s.symmetry for s in parts[1]]


def refiner_stage(run: Run, network: RefinerNet, maker: PairMaker, held_out: Pairs) -> Stage:
    """Describe the training to the loop."""
    batch, size_px = 256 if run.on_gpu else 40, _EARLY_PX

    def make(number: int) -> Pairs:
        run.reseed(number)
        return Pairs(*map(torch.cat, zip(*(maker(batch, size_px) for _ in range(_PARTS)), strict=True)))

    reuse, objective = BatchReuse(make, _PARTS, _TURNS), RefinerObjective(network)

    def next_batch(step: int, progress: float) -> Pairs:
        nonlocal size_px
        objective.progress, size_px = progress, _EARLY_PX if progress < _EARLY_SHARE else PAIR_PX
        return reuse(step)

    optimisers = small_network_optimisers(network, "transfer")
    return Stage("refiner", objective, next_batch, optimisers, lambda: _score(network, held_out))


def _score(network: RefinerNet, pairs: Pairs) -> str:
    outputs = network(pairs.images)
    before, after = (turns[:, :3].norm(dim=1).rad2deg() for turns in (pairs.changes, solve(outputs, pairs).error))
    near, far = (pairs.labels[:, 1] == 1) & (before < 10), (pairs.labels[:, 1] == 1) & (before >= 10)
    right = ((outputs["fit"][:, 0] > 0) == pairs.labels[:, 0]).float().mean()
    steps = " and ".join(f"{before[rows].median():.1f} to {after[rows].median():.2f}" for rows in (near, far))
    return f"one step takes {steps} deg; {right:.0%} of matches are told right"
