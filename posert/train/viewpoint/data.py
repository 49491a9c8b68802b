"""Batches of photographs and of rendered colour-depth pairs, for the viewpoint network."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from posert.data.sample import Sample
from posert.geometry import rotations
from posert.geometry.crop import Framing
from posert.train import quaternions
from posert.train.synth import sensor, warps
from posert.train.synth.backgrounds import Backgrounds
from posert.train.synth.batch_random import BatchRandom
from posert.train.synth.crops import Crops, cast_shadow
from posert.train.synth.lighting import light
from posert.train.synth.sprite_bank import SpriteBank, cut_photographs
from posert.train.viewpoint.loss import Viewed
from posert.train.viewpoint.renders import CategoryRenders

_DETAIL = 1.15  # a stored box's longer side, over the crop's
_CONTEXT = 1.5  # a stored photograph's side, over its box's
_BANK_BYTES, _USES = 400_000_000, 3
_GPU_BANKS, _GPU_USES = 8, 24  # drawing is done on the host, and would keep it waiting
_MISSED_SHARE, _GREY_SHARE, _SCENERY_SHARE = 0.03, 0.08, 0.7
_MIRROR = torch.tensor([1.0, -1, -1, 1])


class ViewpointData:
    """Stages both kinds of sample, mirrored at random."""

    def __init__(
        self,
        samples: Sequence[Sequence[Sample]],
        cad: Path | None,
        backgrounds: Backgrounds,
        crop_px: int,
        framing: Framing,
        effort: float,
        seed: int,
        device: torch.device,
    ):
        """With less `effort` than 1, fewer views are drawn at a time."""
        self._backgrounds, self._crop_px, self._framing, self._count = backgrounds, crop_px, framing, len(samples)
        box_px = round(crop_px * _DETAIL)
        sprites = [cut_photographs(rows, round(box_px * _CONTEXT), _CONTEXT) for rows in samples]
        self.photographed = bank = SpriteBank(sprites, range(len(samples)), [False] * len(samples), device)
        categories = bank.objects[bank.trained]
        self._chances = categories.bincount()[categories] ** -0.5  # halfway to drawing all categories alike
        rows, trained = [row for each in samples for row in each], bank.trained.tolist()
        donors = [[rows[row] for row in trained if rows[row].label == each[0].label] for each in samples]
        self._renders = CategoryRenders(cad, donors, box_px, seed, device) if cad else None
        banks, self._uses = (_GPU_BANKS, _GPU_USES) if device.type == "cuda" else (1, _USES)
        self._views = round(16 + effort * banks * min(_BANK_BYTES / (9 * box_px**2), 3000))
        self._held: tuple[int, SpriteBank] | None = None

    def rendered(self, used: int | None = None) -> SpriteBank:
        """Return the views to train on once that many renders have been `used`, or else the latest."""
        assert self._renders
        number = (self._held[0] if self._held else 0) if used is None else used // (self._views * self._uses)
        if self._held is None or self._held[0] != number:
            self._held = None  # frees it first
            self._held = number, self._renders.bank(number, self._views)
        return self._held[1]

    def crops(self, bank: SpriteBank, count: int, *, held_out: bool = False) -> Crops:
        """Return crops from one bank."""
        random, roughness = BatchRandom(count, bank.pixels.device), 0.3 if held_out else 1.0
        rows = random.pick(bank.held_out if held_out else bank.trained)
        if bank.is_photographed and not held_out:
            rows = bank.trained[self._chances.multinomial(count, replacement=True)]
        missed, roll = random.happens(_MISSED_SHARE).flatten(), random.normal(0.08 * roughness).flatten()
        turn = warps.turn_matrices(roll)
        box = warps.bounds(bank.outlines[rows] @ turn.mT)
        centre, half_sides = self._framed(box, missed, roughness, random)
        sprites = light(bank, rows, self._backgrounds)
        target = warps.warp(sprites, turn * half_sides[..., None], (centre[:, None] @ turn)[:, 0], self._crop_px)
        images = target[:, :3] if bank.is_photographed else self._in_scenery(target, bank.objects[rows], random)
        if not held_out:
            images = self._covered(images, random)
        is_grey = random.happens(_GREY_SHARE * roughness)
        images = sensor.photograph(images, roughness * 0.6, is_grey=is_grey)
        relief = target[:, 3:4] / half_sides.amax(1)[:, None, None, None]
        depth = (0.6 * target[:, 4:] - relief).clamp(0, 1.5) * (not bank.is_photographed)
        rolled = functional.pad(torch.stack([(roll / 2).sin(), (roll / 2).cos()], 1), (2, 0))
        turns, mirrored = quaternions.multiply(rolled, bank.quaternions_xyzw[rows]), random.happens(0.5)
        return Crops(
            torch.where(mirrored, images.flip(3), images),
            torch.where(missed, -1, bank.objects[rows]),
            turns * torch.where(mirrored[:, 0, 0], _MIRROR.to(random.device), 1),
            (box - centre.repeat(1, 2)) / half_sides.repeat(1, 2),
            torch.where(mirrored, depth.flip(3), depth),
        )

    def _framed(self, box: Tensor, missed: Tensor, roughness: float, random: BatchRandom) -> tuple[Tensor, Tensor]:
        """Return the (n, 2) centres and half sides of crops, for boxes as a detector might give them."""
        error = roughness * (random.uniform(0.3, 1) * (1 + random.happens(0.2))).flatten(1)
        half_box = (box[:, 2:] - box[:, :2]).clamp(min=0.02) / 2
        centre = (box[:, :2] + box[:, 2:]) / 2 + half_box * random.normal(0.1, 2).flatten(1) * error
        half_box = half_box * (random.normal(0.09, 2).flatten(1) * error).exp()
        longer = half_box.amax(1, keepdim=True)
        half_sides = longer * (half_box / longer) ** self._framing.stretch * self._framing.padding
        astray = centre + random.normal(1, 2).flatten(1).sign() * half_box * 1.15
        return torch.where(missed[:, None], astray, centre), half_sides * torch.where(missed[:, None], 0.25, 1)

    def _in_scenery(self, target: Tensor, categories: Tensor, random: BatchRandom) -> Tensor:
        """Lay renders on places where their categories are found, or on clutter. Some come out small and so blurred."""
        assert self._renders
        reach = random.uniform(0.35, 0.9, 2).flatten(1)
        middle = (1 - reach) * random.uniform(-1, 1, 2).flatten(1)
        scenery = warps.warp(self._renders.scenery(categories), reach.diag_embed(), middle, self._crop_px)
        canvas = torch.where(random.happens(_SCENERY_SHARE), scenery, self._backgrounds(random.count, self._crop_px))
        shade = 1 - cast_shadow(target[:, 4:], random)
        images = warps.over(target[:, [0, 1, 2, 4]], canvas * shade)
        if len(far := random.some(0.15)):
            small = functional.interpolate(images[far], int(torch.randint(36, 72, ())), mode="area")
            images[far] = functional.interpolate(small, self._crop_px, mode="bilinear")
        return images

    def _covered(self, images: Tensor, random: BatchRandom) -> Tensor:
        """Hide a part of some objects behind clutter, and put the frame's edge just beside others."""
        steps = torch.linspace(-1, 1, self._crop_px, device=random.device)
        places = torch.stack(torch.meshgrid(steps, steps, indexing="xy"))
        apart = ((places - random.uniform(-1, 1, 2)) / random.uniform(0.15, 0.65, 2)).square().sum(1, keepdim=True)
        blob = ((1 - apart + 0.4 * random.field(5, self._crop_px)) * 12).sigmoid() * random.happens(0.22)
        images = torch.lerp(images, self._backgrounds(random.count, self._crop_px), blob)
        edge = random.uniform(0.95, 1.08, 2) / self._framing.padding
        is_outside = (places * random.normal(1, 2).sign() > edge).any(1, keepdim=True)
        return images * ~(is_outside & random.happens(0.12))

    def batch(self, renders: int, photographs: int, blends: int = 0, used: int = 0) -> Viewed:
        """Return a batch. Blends of two photographs show a student more than the few labelled ones can."""
        parts = [(self.rendered(used), renders)] if renders else []
        crops = Crops.join([self.crops(*part) for part in (*parts, (self.photographed, photographs)) if part[1]])
        images, device = crops.images, crops.images.device
        if blends:
            random = BatchRandom(blends, device)
            mix = (random.field(2, images.shape[-1]) + random.normal(1) - 1).sigmoid()
            images = torch.cat([images, torch.lerp(random.pick(images[renders:]), random.pick(images), mix)])
        angles = torch.tensor(rotations.to_angles(crops.quaternions_xyzw.cpu().numpy()), device=device)
        return Viewed(images, crops.objects.where(crops.objects >= 0, self._count), angles, crops.depth[:renders], 0.0)
