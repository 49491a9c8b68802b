"""Training crops: an object in its box, among clutter, seen by an imperfect camera."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from posert.geometry.crop import PADDING
from posert.train import quaternions
from posert.train.synth import sensor, warps
from posert.train.synth.backgrounds import Backgrounds
from posert.train.synth.batch_random import BatchRandom
from posert.train.synth.lighting import light
from posert.train.synth.sprite_bank import SpriteBank

_MOST_HIDDEN = 0.6
_GREY_SHARE, _TWIN_SHARE = 0.25, 0.08


class Crops(NamedTuple):
    """A batch for a pose network."""

    images: Tensor
    """(n, channels, size, size) from 0 to 255."""
    objects: Tensor
    """(n,) the bank's object numbers, or -1 where the box holds no object."""
    quaternions_xyzw: Tensor
    """(n, 4) relative to the ray through the crop."""
    boxes_xyxy: Tensor
    """(n, 4) in crop coordinates."""
    depth: Tensor
    """(n, 1, size, size) the object alone: about 0.5 and more when nearer, 0 around it and in photographs."""

    def part(self, index: int, count: int) -> Crops:
        """Return every `count`th pair of rows."""
        return Crops(*(each.unflatten(0, (-1, 2))[index::count].flatten(0, 1) for each in self))

    def turned(self) -> Crops:
        """Return the crops rolled by a quarter turn."""
        quarter = self.quaternions_xyzw.new_tensor([0, 0, 0.5**0.5, 0.5**0.5])
        images, depth = (each.rot90(-1, (2, 3)) for each in (self.images, self.depth))
        turned = quaternions.multiply(quarter, self.quaternions_xyzw)
        return Crops(images, self.objects, turned, warps.turned_boxes(self.boxes_xyxy, 0), depth)

    @staticmethod
    def join(batches: list[Crops]) -> Crops:
        """Concatenate batches."""
        return Crops(*(torch.cat(parts) for parts in zip(*batches, strict=True)))


@dataclass(frozen=True)
class CropAugmenter:
    """Stages crops of one size."""

    size_px: int
    backgrounds: Backgrounds
    clutter: SpriteBank
    rgbd: bool = False

    def stage(
        self,
        bank: SpriteBank,
        rows: Tensor,
        roll_rad: Tensor,
        *,
        missed: Tensor | None = None,
        clean: Tensor | None = None,
        jitter: Tensor | float = 1.0,
    ) -> Crops:
        """Return one crop per row of the bank.

        `missed` (n,) marks boxes that miss their object, and `clean` those shown alone on grey, as in a codebook.
        """
        random = BatchRandom(len(rows), rows.device)
        never = torch.zeros_like(rows, dtype=torch.bool)
        missed, clean = (never if marks is None else marks for marks in (missed, clean))
        turn = warps.turn_matrices(roll_rad) * random.normal(0.015, 2).exp()[:, :, 0]
        box = warps.bounds(bank.outlines[rows] @ turn.mT)
        centre, half_side = _frame(box, missed, jitter * ~clean, random)
        back = torch.linalg.inv_ex(turn).inverse.mT
        source_centre = (centre[:, None] @ back)[:, 0]
        sprites = light(bank, rows, self.backgrounds)
        target = warps.warp(sprites, back * half_side[:, None], source_centre, self.size_px)
        target[:, 3] /= half_side[:, None]
        target = target * ~(missed[:, None, None, None] & random.happens(0.0 if bank.is_photographed else 0.6))

        scene = self._surround(target, sprites, clean[:, None, None, None], bank.is_photographed, random)
        is_grey = random.happens(_GREY_SHARE) & ~clean[:, None, None, None]
        images = sensor.photograph(scene[:, :3], 0.5 if bank.is_photographed else 0.75, is_grey=is_grey)
        if self.rgbd:
            images = torch.cat([images, sensor.measure_depth(scene[:, 3:])], 1)

        ray = (source_centre - bank.axes[rows]) * bank.half_sides[rows, None] / 2
        zero, half_roll = torch.zeros_like(roll_rad), roll_rad / 2
        off_axis = functional.normalize(torch.stack([ray[:, 1], -ray[:, 0], zero, zero + 1], 1), dim=1)
        roll = torch.stack([zero, zero, half_roll.sin(), half_roll.cos()], 1)
        return Crops(
            images,
            torch.where(missed, -1, bank.objects[rows]),
            quaternions.multiply(roll, quaternions.multiply(off_axis, bank.quaternions_xyzw[rows])),
            (box - centre.repeat(1, 2)) / half_side,
            (0.6 * target[:, 4:] - target[:, 3:4]).clamp(0, 1.5) * (not bank.is_photographed),
        )

    def _surround(
        self, target: Tensor, sprites: Tensor, clean: Tensor, photographed: bool, random: BatchRandom
    ) -> Tensor:
        """Put a background, neighbours, a shadow, occluders and the frame's edge around objects."""
        count, size_px = random.count, self.size_px
        slope = warps.sampling_grid(random.normal(0.3, 4).view(-1, 2, 2), random.uniform(0.2, 1, 2).flatten(1), size_px)
        canvas = torch.cat([self.backgrounds(count, size_px), slope[:, None, ..., 0].clamp(min=0.1)], 1)
        pool = light(
            self.clutter, BatchRandom(count // 3 + 1, random.device).pick(self.clutter.trained), self.backgrounds
        )
        if not photographed:
            if sprites.shape[1:] == pool.shape[1:]:
                pool = torch.cat([pool, sprites[:: max(2 * count // len(pool), 1)]])
            for _ in range(2):
                canvas = warps.over(self._neighbour(pool, 0.5, 0.25, random), canvas)
            rows = random.happens(_TWIN_SHARE).flatten().nonzero()[:, 0]
            canvas[rows] = _with_twins(canvas[rows], target[rows])
            canvas[:, :3] *= 1 - cast_shadow(target[:, 4:], random)
        canvas = torch.where(clean, torch.cat([canvas[:, :3] * 0 + 0.5, canvas[:, 3:] + 4], 1), canvas)
        canvas = warps.over(target, canvas)

        front = self._neighbour(pool, 0.1 if photographed else 0.55, -0.5, random)
        if len(painted := random.some(0.3)):
            front[painted, :3] = self.backgrounds(len(painted), size_px) * front[painted, 4:]
        cut = random.some(0.07)
        outside = slope[cut, None, ..., 1] < random.uniform(0, 0.5)[cut]
        front[cut] = torch.where(outside, torch.eye(5, device=random.device)[4, :, None, None], front[cut])
        hidden = (front[:, 4:] * target[:, 4:]).sum((2, 3), keepdim=True) / (
            target[:, 4:].sum((2, 3), keepdim=True) + 1
        )
        return warps.over(front * ((hidden < (0.2 if photographed else _MOST_HIDDEN)) & ~clean), canvas)

    def _neighbour(self, pool: Tensor, probability: float, relief: float, random: BatchRandom) -> Tensor:
        """Return a sprite that reaches into the crop from one side."""
        radius = random.uniform(-0.8, 0.6).exp()[:, 0]
        turn = warps.turn_matrices(random.uniform(0, 2 * torch.pi).flatten())
        away = functional.normalize(random.normal(1, 2).flatten(1), dim=1)
        offset = away * (0.65 + random.uniform(0.1, 0.9)[:, 0, 0] / radius[:, 0])
        layer = pool.new_zeros(random.count, pool.shape[1], self.size_px, self.size_px)
        if len(rows := random.some(probability)):
            sprites = BatchRandom(len(rows), random.device).pick(pool)
            shown = warps.warp(sprites, (turn / radius)[rows], offset[rows], self.size_px)
            shown[:, 3] += relief * shown[:, 4]
            layer.index_copy_(0, rows, shown)
        return layer


def _with_twins(canvas: Tensor, target: Tensor) -> Tensor:
    """Lay a copy of each object on both its sides, just touching, as in a row."""
    if not len(target):
        return canvas
    random = BatchRandom(len(target), target.device)
    still = torch.eye(2, device=target.device).expand(len(target), 2, 2)
    places, mass = (
        warps.sampling_grid(still[:1], still[:1, 0] * 0, target.shape[-1]).view(-1, 2),
        target[:, 4].flatten(1),
    )
    along = functional.normalize(random.normal(1, 2).flatten(1), dim=1)
    width = 3.3 * (((along @ places.T).square() * mass).sum(1) / (mass.sum(1) + 1)).sqrt()  # of an even bar
    for side in (-1, 1):
        shift = along * (side * width * random.uniform(0.7, 1.1).flatten())[:, None]
        canvas = warps.over(warps.warp(target, still, shift, target.shape[-1]) * random.happens(0.75), canvas)
    return canvas


def cast_shadow(alpha: Tensor, random: BatchRandom, size: float = 1.0) -> Tensor:
    """Return how much light each silhouette takes from the surface behind it. `size` is its share of the picture."""
    soft = functional.adaptive_avg_pool2d(alpha, round(10 / size))
    still = torch.eye(2, device=alpha.device).expand(random.count, 2, 2)
    cast = warps.warp(soft, still, random.normal(0.13 * size, 2).flatten(1), alpha.shape[-1])
    return cast * random.uniform(-0.2, 0.8).relu()


def _frame(box: Tensor, missed: Tensor, jitter: Tensor, random: BatchRandom) -> tuple[Tensor, Tensor]:
    """Return the (n, 2) centres and (n, 1) half sides of crops around boxes that a detector or tracker might give."""
    half_box = (box[:, 2:] - box[:, :2]).amax(1, keepdim=True) / 2
    error = jitter[:, None] * random.uniform(0.1, 1).flatten(1) * (1 + random.happens(0.2).flatten(1))
    shift, zoom = random.normal(0.12, 2).flatten(1) * error, random.normal(0.11).flatten(1) * error
    astray = functional.normalize(random.normal(1, 2).flatten(1), dim=1)
    on_a_part = random.happens(0.4).flatten(1)
    shift = torch.where(missed[:, None], astray * torch.where(on_a_part, 0.7, 1.5), shift.clamp(-0.6, 0.6))
    zoom = torch.where(missed[:, None] & on_a_part, random.uniform(-1.5, -1.0).flatten(1), zoom.clamp(-0.5, 0.5))
    return (box[:, :2] + box[:, 2:]) / 2 + shift * half_box, half_box * PADDING * zoom.exp()
