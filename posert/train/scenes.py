"""Training scenes for the detector."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from posert.data.images import read_image
from posert.data.sample import Sample, by_frame
from posert.runtime.letterbox import letterbox
from posert.train import sensor, warps
from posert.train.bank import Bank
from posert.train.chance import Chance
from posert.train.crops import Studio, cast_shadow
from posert.train.lighting import light

CLUTTER = -2
_LAYERS = 12
_SMALLEST_PX = 14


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

    def part(self, index: int, count: int) -> Scenes:
        """Return every `count`th scene."""
        return Scenes(*(each[index::count] for each in self))

    def turned(self) -> Scenes:
        """Return the scenes rolled by a quarter turn."""
        boxes = warps.turned_boxes(self.boxes_xyxy, self.images.shape[-1] / 2)
        return self._replace(images=self.images.rot90(-1, (2, 3)), boxes_xyxy=boxes)


def stage_scenes(studio: Studio, bank: Bank, rows: Tensor, count: int, size_px: int) -> Scenes:
    """Scatter some of the bank's `rows`, and clutter, near and far.

    Each layer has the same place in every scene of the batch, so that pasting it is one slice.
    """
    chance, clutter = Chance(count, rows.device), studio.clutter
    ours, others = Chance(count, rows.device).pick(rows), Chance(count, rows.device).pick(clutter.trained)
    pool = torch.cat([light(bank, ours, studio.backgrounds), light(clutter, others, studio.backgrounds)])[
        :, [0, 1, 2, 4]
    ]
    outlines = torch.cat([bank.outlines[ours], clutter.outlines[others]])
    pool_classes = torch.cat([bank.objects[ours], torch.full_like(others, CLUTTER)])
    levels = [pool, half := functional.avg_pool2d(pool, 2), functional.avg_pool2d(half, 2)]
    canvas = studio.backgrounds(count, size_px).contiguous()
    boxes, classes, covers = [], [], []
    for layer, (size, left, top) in enumerate(torch.rand(_LAYERS, 3).tolist()):
        largest = size_px * (0.95 if layer == 0 else 0.6 if layer % 2 else 0.35)
        smallest = size_px * 0.4 if layer == 0 else size_px * 0.2 if layer % 4 == 1 else _SMALLEST_PX
        side = round(1.3 * smallest * (largest / smallest) ** size)
        left, top = (round(place * (size_px - side * 0.4) - side * 0.3) for place in (left, top))
        picked = chance.pick(torch.arange(len(pool), device=rows.device))
        shown = chance.happens(0.4 if layer == 0 else 0.7)
        turn = warps.turn_matrices(chance.uniform(0, 2 * math.pi).flatten())
        box = warps.bounds(outlines[picked] @ turn.mT)
        half_side = (box[:, 2:] - box[:, :2]).amax(1, keepdim=True) / 2 * chance.uniform(1.15, 1.5).flatten(1)
        centre = (box[:, :2] + box[:, 2:]) / 2 + chance.uniform(-0.1, 0.1, 2).flatten(1)
        level = levels[min(max(round(math.log2(1.3 * pool.shape[-1] / side) - 0.2), 0), 2)]
        patch = warps.warp(level[picked], turn * half_side[:, None], (centre[:, None] @ turn)[:, 0], side) * shown
        inside = np.s_[..., max(-top, 0) : size_px - top, max(-left, 0) : size_px - left]
        window = np.s_[..., max(top, 0) : top + side, max(left, 0) : left + side]
        canvas[window] = warps.over(patch[inside], canvas[window] * (1 - cast_shadow(patch[:, 3:], chance)[inside]))
        box = ((box - centre.repeat(1, 2)) / half_side + 1) * (side / 2)
        box[:, 0::2] += left
        box[:, 1::2] += top
        boxes.append(box)
        classes.append(torch.where(shown.flatten(), pool_classes[picked], -1))
        covers.append((window, patch[inside][:, 3], patch[:, 3].sum((1, 2))))
    clear, visible = torch.ones_like(canvas[:, 0]), []
    for window, alpha, area in reversed(covers):
        visible.append((alpha * clear[window]).sum((1, 2)) / (area + 1e-3))
        clear[window] *= 1 - alpha
    images = sensor.photograph(canvas, blur_px=0.7)
    return Scenes(images, torch.stack(boxes, 1), torch.stack(classes, 1), torch.stack(visible[::-1], 1))


class Frames:
    """Labelled full frames, at the detector's size."""

    def __init__(self, samples: Sequence[Sample], classes: Mapping[str, int], size_px: int, device: torch.device):
        groups = by_frame(samples)
        images, boxes = [], np.zeros((len(groups), max(map(len, groups)), 5), np.float32) - 1
        for index, group in enumerate(groups):
            image = read_image(group[0].image)
            fitted, scale = letterbox(image, (size_px, size_px))
            images.append(fitted)
            boxes[index, : len(group)] = [[*sample.box_in(image) * scale, classes[sample.label]] for sample in group]
        self._images = torch.from_numpy(np.array(images)).to(device).permute(0, 3, 1, 2)
        self._boxes = torch.from_numpy(boxes).to(device)

    def __call__(self, count: int, size_px: int) -> Scenes:
        """Return windows of random frames at random scales, most of them around an object."""
        chance, full_px = Chance(count, self._images.device), self._images.shape[-1]
        rows = chance.pick(torch.arange(len(self._images), device=chance.device))
        boxes, classes = self._boxes[rows, :, :4] * (2 / full_px) - 1, self._boxes[rows, :, 4].long()
        half_side = chance.normal(0.25).exp()[:, 0] * (size_px / full_px)
        chosen = boxes[torch.arange(count), (torch.rand_like(boxes[..., 0]) + (classes >= 0)).argmax(1)]
        centre = (chosen[:, :2] + chosen[:, 2:]) / 2 + chance.normal(0.6, 2).flatten(1) * half_side[:, 0]
        linear = torch.eye(2, device=chance.device) * half_side
        images = warps.warp(self._images[rows].float() / 255, linear, centre, size_px)
        boxes = ((boxes - centre.repeat(1, 2)[:, None]) / half_side + 1) * (size_px / 2)
        seen = boxes.clamp(0, size_px)
        visible = ((seen[..., 2:] - seen[..., :2]) / (boxes[..., 2:] - boxes[..., :2] + 1e-3)).prod(-1)
        return Scenes(sensor.photograph(images, 0.7, 0.7), boxes, classes, visible)
