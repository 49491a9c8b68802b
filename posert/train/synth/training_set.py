"""The material that descriptor and detector batches are made from."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from posert.codebooks import grid
from posert.geometry.crop import PADDING
from posert.onboarding.training_object import TrainingObject
from posert.render.mesh import Mesh
from posert.render.sprites import draw_clutter
from posert.train.descriptor.network import CROP_PX
from posert.train.synth.backgrounds import Backgrounds
from posert.train.synth.batch_random import BatchRandom
from posert.train.synth.crops import CropAugmenter, Crops
from posert.train.synth.lighting import light
from posert.train.synth.sprite_bank import SpriteBank, cut_photographs, draw_meshes
from posert.train.workers import spread

_SPRITE_PX = 72
_PHOTO_CONTEXT = 1.5
_PHOTO_ROLL_RAD = math.radians(12)
_MISSED_SHARE = 0.14
_ROUGH_SHARE = 0.3


def make_augmenter(
    size_px: int,
    meshes: Sequence[Mesh],
    photographs: Sequence[Path],
    scale: float,
    seed: int,
    device: torch.device,
    *,
    rgbd: bool = False,
    first_object: int = 0,
) -> CropAugmenter:
    """Generate backgrounds and clutter, a quarter of it in the meshes' own colours. A `scale` of 1 suits a CPU."""
    rng = np.random.default_rng(seed)
    coloured = [mesh.sample(50, rng)[2] for mesh in meshes if mesh.colours_bgr is not None]
    jobs = []
    for index in range(round(3 + 200 * scale)):
        alike = np.median(coloured[index // 4 % len(coloured)][:: rng.integers(1, 50)], 0) if coloured else None
        jobs.append((seed * 100_003 + index, None if index % 4 else alike, round(3 + 3 * min(scale, 2)), _SPRITE_PX))
    sprites = spread(draw_clutter, jobs, len(jobs) * 0.06)
    bank = SpriteBank(sprites, range(first_object, first_object + len(jobs)), [False] * len(jobs), device)
    backgrounds = Backgrounds(photographs, round(2 + 26 * min(scale, 4) ** 0.5), seed, device)
    strewn = light(bank, BatchRandom(min(4 * len(jobs), 4000), device).pick(bank.trained), backgrounds)
    backgrounds.strew(strewn[:, [0, 1, 2, 4]], 0.4)
    backgrounds.recede()
    return CropAugmenter(size_px, backgrounds, bank, rgbd)


class TrainingSet:
    """Sprites of the objects to learn, and of generated ones that teach what else the world holds."""

    def __init__(
        self,
        training_objects: Sequence[TrainingObject],
        backgrounds: Sequence[Path],
        scale: float,
        seed: int,
        device: torch.device,
        *,
        upright: bool,
        rgbd: bool,
    ) -> None:
        meshes = {
            index: training_object.mesh
            for index, training_object in enumerate(training_objects)
            if training_object.mesh is not None
        }
        photographs = {
            index: training_object.photographs
            for index, training_object in enumerate(training_objects)
            if training_object.photographs
        }
        self.augmenter = make_augmenter(
            CROP_PX,
            list(meshes.values()),
            backgrounds,
            scale,
            seed,
            device,
            rgbd=rgbd,
            first_object=len(training_objects),
        )
        self.turns = 1 if photographs else 4
        """How many quarter turns of a picture are still views to learn."""
        self.rendered = self.photographed = None
        if meshes:
            views = grid.view_grid(round(16 + 2500 * min(scale, 6) ** 0.5 * min(1, 6 / len(meshes))), upright=upright)
            sprites = draw_meshes(list(meshes.values()), [views] * len(meshes), _SPRITE_PX, seed)
            self.rendered = SpriteBank(
                sprites, list(meshes), [mesh.colours_bgr is None for mesh in meshes.values()], device
            )
        if photographs:
            most = None if scale else 16
            size_px, padding = round(CROP_PX * _PHOTO_CONTEXT), PADDING * _PHOTO_CONTEXT
            sprites = [cut_photographs(samples[:most], size_px, padding, rgbd=rgbd) for samples in photographs.values()]
            held_out = [training_objects[index].held_out for index in photographs] if scale else []
            self.photographed = SpriteBank(sprites, list(photographs), [False] * len(sprites), device, held_out)

    def pairs(self, count: int, generated_share: float, *, held_out: bool = False) -> Crops:
        """Return about `count` crops, in pairs of near views."""
        banks = [bank for bank in (self.rendered, self.photographed) if bank is not None]
        shares = [(bank, (1 - generated_share) / len(banks)) for bank in banks] + [
            (self.augmenter.clutter, generated_share)
        ]
        return Crops.join([self._pairs(bank, max(round(count * share / 2), 1), held_out) for bank, share in shares])

    def _pairs(self, bank: SpriteBank, count: int, held_out: bool) -> Crops:
        random = BatchRandom(count, bank.pixels.device)
        rows = random.pick(bank.held_out if held_out else bank.trained)
        nearest = bank.partners[rows, torch.randint(bank.partners.shape[1], (count,), device=random.device)]
        limit = _PHOTO_ROLL_RAD if bank.is_photographed else math.pi
        roll = random.uniform(-limit, limit).flatten()
        partner_roll = roll + random.normal(0.06 if bank.is_photographed else 0.12).flatten()
        missed = random.happens(_MISSED_SHARE).flatten()
        clean = random.happens(0.0 if bank.is_photographed or held_out else 0.25).flatten() & ~missed
        # A detector's first box is far rougher than the one that is scored, and the network must find its way in.
        rough = BatchRandom(2 * count, random.device).happens(0.0 if held_out else _ROUGH_SHARE).flatten()
        return self.augmenter.stage(
            bank,
            _interleave(rows, rows if held_out else nearest),
            _interleave(roll, partner_roll),
            missed=_interleave(missed, missed),
            clean=_interleave(torch.zeros_like(clean), clean),
            jitter=0.6 if bank.is_photographed else 1 + 1.8 * rough,
        )


def _interleave(first: Tensor, second: Tensor) -> Tensor:
    return torch.stack([first, second], 1).flatten()
