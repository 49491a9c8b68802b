"""Training scenes for the detector."""

from __future__ import annotations

import math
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
_SMALLEST_PX, _MEDIUM_PX, _LARGE_PX = 18.0, 48.0, 70.0  # an object's longer side
_PX_PER_LAYER = 13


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


def stage_scenes(augmenter: CropAugmenter, bank: SpriteBank, rows: Tensor, count: int, size_px: int) -> Scenes:
    """Scatter some of the bank's `rows`, and clutter: two large layers at the back, then small and medium ones.

    Each layer has the same place in every scene of the batch, so that pasting it is one slice.
    """
    random, layers = BatchRandom(count, rows.device), size_px // _PX_PER_LAYER
    ours = count * layers // 3 + 1
    pool, outlines, pool_classes = _lit_sprites(augmenter, bank, rows, ours)
    levels = [pool, half := functional.avg_pool2d(pool, 2), functional.avg_pool2d(half, 2)]
    picks = torch.randint(ours, (layers, count), device=rows.device)
    is_clutter = torch.rand(layers, count, device=rows.device) < 0.45
    is_clutter[0] = False
    picks = torch.where(is_clutter, ours + picks % (len(pool) - ours), picks)
    colours = levels[2].sum((2, 3), keepdim=True)[picks[2]]
    canvas = augmenter.backgrounds(count, size_px, most_zoom=1.3)
    canvas = _camouflaged(canvas, colours[:, :3] / colours[:, 3:].clamp(min=1), random)
    boxes, classes, silhouettes = [], [], []
    for layer, (picked, (size, left, top)) in enumerate(zip(picks, torch.rand(layers, 3).tolist(), strict=True)):
        if layer < 2:
            smallest, largest = _LARGE_PX, 0.85 * size_px
        else:
            smallest, largest = (_SMALLEST_PX, _MEDIUM_PX) if layer % 3 else (0.8 * _MEDIUM_PX, 0.55 * size_px)
        side = round(1.3 * smallest * (largest / smallest) ** size)
        left, top = (round(place * (size_px - side * 0.5) - side * 0.25) for place in (left, top))
        shown = random.happens(0.45 if layer < 2 else 0.7)
        turn = warps.turn_matrices(random.uniform(0, 2 * math.pi).flatten())
        box = warps.bounds(outlines[picked] @ turn.mT)
        half_side = (box[:, 2:] - box[:, :2]).amax(1, keepdim=True) / 2 * random.uniform(1.15, 1.5).flatten(1)
        centre = (box[:, :2] + box[:, 2:]) / 2 + random.uniform(-0.1, 0.1, 2).flatten(1)
        level = levels[min(max(round(math.log2(1.3 * pool.shape[-1] / side) - 0.2), 0), 2)]
        patch = warps.warp(level[picked], turn * half_side[:, None], (centre[:, None] @ turn)[:, 0], side) * shown
        inside = np.s_[..., max(-top, 0) : size_px - top, max(-left, 0) : size_px - left]
        window = np.s_[..., max(top, 0) : top + side, max(left, 0) : left + side]
        canvas[window] = warps.over(patch[inside], canvas[window] * (1 - cast_shadow(patch[:, 3:], random)[inside]))
        box = ((box - centre.repeat(1, 2)) / half_side + 1) * (side / 2)
        box[:, 0::2] += left
        box[:, 1::2] += top
        boxes.append(box)
        classes.append(torch.where(shown.flatten(), pool_classes[picked], -1))
        silhouettes.append((window, patch[inside][:, 3], patch[:, 3].sum((1, 2))))
    clear, visible, covers = torch.ones_like(canvas[:, 0]), [], []
    for window, alpha, area in reversed(silhouettes):
        seen = torch.zeros_like(clear)
        seen[window] = alpha * clear[window]
        clear -= seen
        covers.append(functional.avg_pool2d(seen, STRIDE_PX))
        visible.append(covers[-1].sum((1, 2)) * STRIDE_PX**2 / (area + 1e-3))
    images = sensor.photograph(canvas, 0.7, 0.5)
    return Scenes(images, *(torch.stack(each, 1) for each in (boxes, classes, visible[::-1], covers[::-1])))


def _lit_sprites(augmenter: CropAugmenter, bank: SpriteBank, rows: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """Return `count` of the bank's sprites and then some clutter, with their outlines and classes."""
    clutter = augmenter.clutter
    ours, others = (
        BatchRandom(count, rows.device).pick(rows),
        BatchRandom(count // 2 + 1, rows.device).pick(clutter.trained),
    )
    lit = torch.cat([light(bank, ours, augmenter.backgrounds), light(clutter, others, augmenter.backgrounds)])
    outlines = torch.cat([bank.outlines[ours], clutter.outlines[others]])
    return lit[:, [0, 1, 2, 4]], outlines, torch.cat([bank.objects[ours], torch.full_like(others, CLUTTER)])


def _camouflaged(canvas: Tensor, colours: Tensor, random: BatchRandom) -> Tensor:
    """Dye parts of some backgrounds in an object's colour, so that colour alone finds nothing."""
    grey = canvas.mean(1, keepdim=True)
    dyed = colours * (grey / grey.mean((2, 3), keepdim=True)) ** random.uniform(0.2, 1)
    region = (random.field(4, canvas.shape[-1]) * 30 + 8).sigmoid() * random.uniform(0.5, 1) * random.happens(0.3)
    return torch.lerp(canvas, dyed.clamp(max=1), region).contiguous()
