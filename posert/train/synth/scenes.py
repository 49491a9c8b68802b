"""Training scenes for the detector."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from posert.train.detector.network import STRIDE_PX
from posert.train.synth import sensor, warps
from posert.train.synth.batch_random import BatchRandom
from posert.train.synth.crops import CropAugmenter, cast_shadow
from posert.train.synth.lighting import light
from posert.train.synth.sprite_bank import SpriteBank

CLUTTER = -2
_SMALLEST_PX, _MEDIUM_PX, _LARGE_PX = 21.0, 48.0, 70.0  # an object's longer side
_PX_PER_LAYER, _TWINS = 14, 3
_GREY_SHARE = 0.25


class Scenes(NamedTuple):
    """A batch for the detector."""

    images: Tensor
    """(n, 3, size, size) from 0 to 255."""
    boxes_xyxy: Tensor
    """(n, k, 4) in pixels."""
    classes: Tensor
    """(n, k), with `CLUTTER` for a generated object and -1 for none."""
    visible: Tensor
    """(n, k) the share of each object that can be seen."""
    covers: Tensor
    """(n, k, cells, cells) the share of each of the detector's cells that each object fills."""

    def part(self, index: int, count: int) -> Scenes:
        """Return every `count`th scene."""
        return Scenes(*(each[index::count] for each in self))

    def turned(self) -> Scenes:
        """Return the scenes rolled by a quarter turn."""
        boxes = warps.turned_boxes(self.boxes_xyxy, self.images.shape[-1] / 2)
        images, covers = (each.rot90(-1, (2, 3)) for each in (self.images, self.covers))
        return self._replace(images=images, boxes_xyxy=boxes, covers=covers)


class _Layer(NamedTuple):
    """One sprite in each scene of a batch. They lie close together, so that pasting them is one slice."""

    picked: Tensor
    """(n,) rows of the pool."""
    turn: Tensor
    """(n, 2, 2)"""
    middle_px: Tensor
    """(n, 2)"""
    side_px: float
    """About the longer side of each sprite's box."""
    shown: Tensor
    """(n, 1, 1, 1)"""


def stage_scenes(augmenter: CropAugmenter, bank: SpriteBank, rows: Tensor, count: int, size_px: int) -> Scenes:
    """Lay some of the bank's `rows`, and clutter, on a surface: scattered, in rows and in heaps."""
    random = BatchRandom(count, rows.device)
    ours = count * size_px // (3 * _PX_PER_LAYER) + 1
    pool, outlines, pool_classes = _lit_sprites(augmenter, bank, rows, ours)
    levels = [pool, half := functional.avg_pool2d(pool, 2), functional.avg_pool2d(half, 2)]
    sums = levels[2].sum((2, 3), keepdim=True)
    areas = sums[:, 3].flatten() * (2 / levels[2].shape[-1]) ** 2
    layers = list(_arrange(outlines, pool_classes, ours, size_px, random))
    colours = sums[layers[2].picked]
    canvas = _surface(augmenter.backgrounds(count, size_px, 1.8), colours[:, :3] / colours[:, 3:].clamp(min=1), random)
    boxes, classes, silhouettes = [], [], []
    for picked, turn, middle_px, side_px, shown in layers:
        box = warps.bounds(outlines[picked] @ turn.mT)
        centre, half_box = (box[:, :2] + box[:, 2:]) / 2, (box[:, 2:] - box[:, :2]) / 2
        zoom = side_px / (2 * half_box.amax(1, keepdim=True))  # pixels for each of the sprite's units
        boxes.append(torch.cat([middle_px - half_box * zoom, middle_px + half_box * zoom], 1))
        classes.append(torch.where(shown.flatten(), pool_classes[picked], -1))
        low, high = boxes[-1][:, :2].amin(0) - 0.1 * side_px, boxes[-1][:, 2:].amax(0) + 0.1 * side_px
        side = min(int((high - low).max()) + 1, size_px)
        corner = low.floor().clamp(0, size_px - side)
        level = levels[min(max(int(math.log2(pool.shape[-1] / side_px) - 0.2), 0), 2)]
        offset = centre + (corner + side / 2 - middle_px) / zoom
        patch = (
            warps.warp(level[picked], turn * (side / 2 / zoom[..., None]), (offset[:, None] @ turn)[:, 0], side) * shown
        )
        left, top = map(int, corner.tolist())
        window = np.s_[..., top : top + side, left : left + side]
        # A real object shows crisp detail at any size, which an enlarged sprite lacks. The surface lends some.
        detail = canvas[window][:, 1:2].flip(2, 3)
        patch[:, :3] *= 1 + (detail - detail.mean((2, 3), keepdim=True)) * random.uniform(-0.7, 1).relu()
        canvas[window] = warps.over(patch, canvas[window] * (1 - cast_shadow(patch[:, 3:], random, side_px / side)))
        silhouettes.append((window, patch[:, 3], areas[picked] * zoom.flatten().square()))
    clear, visible, covers = torch.ones_like(canvas[:, 0]), [], []
    for window, alpha, area in reversed(silhouettes):
        seen = torch.zeros_like(clear)
        seen[window] = alpha * clear[window]
        clear[window] -= seen[window]
        covers.append(functional.avg_pool2d(seen, STRIDE_PX))
        visible.append(covers[-1].sum((1, 2)) * STRIDE_PX**2 / (area + 1e-3))
    images = sensor.photograph(canvas, 0.45, 0.6, is_grey=random.happens(_GREY_SHARE))
    return Scenes(images, *(torch.stack(each, 1) for each in (boxes, classes, visible[::-1], covers[::-1])))


def _arrange(outlines: Tensor, classes: Tensor, ours: int, size_px: int, random: BatchRandom) -> Iterator[_Layer]:
    """Yield layers from back to front: two large, the rest small and medium, and among them a group of twins."""
    count = size_px // _PX_PER_LAYER
    own_rows, rows = torch.arange(ours, device=random.device), torch.arange(ours, len(outlines), device=random.device)
    large = [0, int(torch.randint(1, count, ()))]
    for order, (size, x, y) in enumerate(torch.rand(count, 3).tolist()):
        if order in large:
            smallest, largest = _LARGE_PX, 0.85 * size_px
        else:
            smallest, largest = (_SMALLEST_PX, _MEDIUM_PX) if order % 2 else (0.8 * _MEDIUM_PX, 0.55 * size_px)
        side_px, is_group = smallest * (largest / smallest) ** size, order == count // 2
        is_clutter = random.happens(0 if order in large or is_group else 0.45).flatten()
        layer = _Layer(
            torch.where(is_clutter, random.pick(rows), random.pick(own_rows)),
            warps.turn_matrices(random.uniform(0, 2 * math.pi).flatten()),
            random.uniform(-0.1, 0.1, 2).flatten(1) * side_px
            + (outlines.new_tensor([x, y]) - 0.5) * (size_px - side_px / 2)
            + size_px / 2,
            side_px,
            random.happens(0.4 if order in large or is_group else 0.7),
        )
        yield from _twins(layer, outlines, classes[:ours], size_px, random) if is_group else [layer]


def _twins(first: _Layer, outlines: Tensor, classes: Tensor, size_px: int, random: BatchRandom) -> Iterator[_Layer]:
    """Yield a row of copies that touch or overlap, towards the scene's middle. In a heap, each lies its own way."""
    along = functional.normalize(size_px / 2 - first.middle_px, dim=1)
    points = outlines[first.picked] @ first.turn.mT
    reach, size = (points @ along[..., None])[..., 0], points.amax(1) - points.amin(1)
    width_px = (reach.amax(1) - reach.amin(1)) * first.side_px / size.amax(1)
    step_px = along * (width_px * random.uniform(0.65, 1.1).flatten())[:, None]
    is_heap, is_kin = random.happens(0.4).flatten(), classes[first.picked, None] == classes
    for place in range(_TWINS):
        turn = warps.turn_matrices(random.normal(1).flatten() * torch.where(is_heap, 3, 0.03))
        yield first._replace(
            picked=torch.where(is_heap, is_kin.float().multinomial(1)[:, 0], first.picked),
            turn=turn @ first.turn,
            middle_px=first.middle_px + step_px * place,
        )


def _lit_sprites(augmenter: CropAugmenter, bank: SpriteBank, rows: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """Return `count` of the bank's sprites and then some clutter, with their outlines and classes."""
    clutter = augmenter.clutter
    ours, others = (
        BatchRandom(count, rows.device).pick(rows),
        BatchRandom(count // 2 + 1, rows.device).pick(clutter.trained),
    )
    lit = torch.cat([light(bank, ours, augmenter.backgrounds), light(clutter, others, augmenter.backgrounds)])
    # Cut-outs of the background make occluders of every kind, and show that a pasted edge means nothing.
    cut_outs = lit[count::3]
    cut_outs[:, :3] = augmenter.backgrounds(len(cut_outs), lit.shape[-1]) * cut_outs[:, 4:]
    outlines = torch.cat([bank.outlines[ours], clutter.outlines[others]])
    return lit[:, [0, 1, 2, 4]], outlines, torch.cat([bank.objects[ours], torch.full_like(others, CLUTTER)])


def _surface(canvas: Tensor, colours: Tensor, random: BatchRandom) -> Tensor:
    """Dye parts of some backgrounds in an object's colour, so that colour alone finds nothing. Some end up plain."""
    grey = canvas.mean(1, keepdim=True)
    dyed = colours * (grey / grey.mean((2, 3), keepdim=True)) ** random.uniform(0, 1)
    region = (random.field(4, canvas.shape[-1]) * 30 + 8).sigmoid() * random.uniform(0.5, 1) * random.happens(0.3)
    return torch.lerp(canvas, dyed.clamp(max=1), region).contiguous()
