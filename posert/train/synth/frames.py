"""Training scenes for the detector, cut from labelled photographs."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from posert.data.images import read_image
from posert.data.sample import by_frame
from posert.onboarding.training_object import TrainingObject
from posert.runtime.detect.letterbox import letterbox
from posert.train.detector.network import STRIDE_PX, cell_centres
from posert.train.synth import sensor, warps
from posert.train.synth.batch_random import BatchRandom
from posert.train.synth.scenes import Scenes


class Frames:
    """Labelled full frames, at the detector's size, a few of them held out from training."""

    def __init__(
        self, objects: Sequence[TrainingObject], classes: Mapping[str, int], size_px: int, device: torch.device
    ):
        groups = by_frame(sample for each in objects for sample in each.full_frames())
        unseen = {sample for each in objects for sample in each.held_out_photographs()}
        images, boxes = [], np.zeros((len(groups), max(map(len, groups)), 5), np.float32) - 1
        for index, group in enumerate(groups):
            image = read_image(group[0].image)
            fitted, scale = letterbox(image, (size_px, size_px))
            images.append(fitted)
            boxes[index, : len(group)] = [[*sample.box_in(image) * scale, classes[sample.label]] for sample in group]
        self._images = torch.from_numpy(np.array(images)).to(device).permute(0, 3, 1, 2)
        self._boxes = torch.from_numpy(boxes).to(device)
        held = torch.tensor([unseen.issuperset(group) for group in groups], device=device)
        self._trained = (~held | held.all()).nonzero()[:, 0]
        self._held_out = held.nonzero()[:, 0] if held.any() else self._trained

    def __call__(self, count: int, size_px: int, *, held_out: bool = False) -> Scenes:
        """Return windows of random frames at random scales, most of them around an object."""
        random, full_px = BatchRandom(count, self._images.device), self._images.shape[-1]
        rows = random.pick(self._held_out if held_out else self._trained)
        boxes, classes = self._boxes[rows, :, :4] * (2 / full_px) - 1, self._boxes[rows, :, 4].long()
        half_side = random.normal(0.25).exp()[:, 0] * (size_px / full_px)
        chosen = boxes[torch.arange(count), (torch.rand_like(boxes[..., 0]) + (classes >= 0)).argmax(1)]
        centre = (chosen[:, :2] + chosen[:, 2:]) / 2 + random.normal(0.6, 2).flatten(1) * half_side[:, 0]
        linear = torch.eye(2, device=random.device) * half_side
        images = warps.warp(self._images[rows].float() / 255, linear, centre, size_px)
        boxes = ((boxes - centre.repeat(1, 2)[:, None]) / half_side + 1) * (size_px / 2)
        seen = boxes.clamp(0, size_px)
        visible = ((seen[..., 2:] - seen[..., :2]) / (boxes[..., 2:] - boxes[..., :2] + 1e-3)).prod(-1)
        return Scenes(sensor.photograph(images, 0.7, 0.5), boxes, classes, visible, _ovals(boxes, classes, size_px))


def _ovals(boxes_xyxy: Tensor, classes: Tensor, size_px: int) -> Tensor:
    """Guess the cells that objects cover from their boxes alone. Where two overlap, the nearer centre wins."""
    grid = boxes_xyxy.new_empty(size_px // STRIDE_PX, size_px // STRIDE_PX)
    low, high = boxes_xyxy[..., :2, None], boxes_xyxy[..., 2:, None]
    outward = ((2 * cell_centres(grid) - low - high) / (high - low).clamp(min=STRIDE_PX)).square().sum(2)
    covers = (1 - 0.6 * outward).relu() * (classes >= 0)[..., None]
    return covers.view(*classes.shape, *grid.shape)
