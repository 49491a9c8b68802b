"""What a robot's camera makes of an object: lit, crowded, held, cut off and blurred."""

from dataclasses import dataclass

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from posert.arrays import Array
from posert.train.pictures import as_uint8
from posert.train.synth import sensor, warps
from posert.train.synth.backgrounds import Backgrounds
from posert.train.synth.batch_random import BatchRandom
from posert.train.synth.crops import cast_shadow
from posert.train.synth.lighting import light, light_layers
from posert.train.synth.sprite_bank import SpriteBank

_MOST_HIDDEN = 0.7


@dataclass(frozen=True)
class SceneMaker:
    """Surrounds objects that are already in their crops."""

    backgrounds: Backgrounds
    clutter: SpriteBank
    graspers: SpriteBank

    def __call__(self, layers: Tensor, rng: np.random.Generator) -> tuple[Array, Tensor]:
        """Take (n, 9, size, size) sprite layers to (n, size, size, 3) uint8 crops and where the objects show."""
        random, size_px = BatchRandom(len(layers), layers.device), layers.shape[-1]
        target = light_layers(layers, random.happens(0.04).flatten(), self.backgrounds)[:, [0, 1, 2, 4]]
        alpha, canvas = target[:, 3:], self.backgrounds(random.count, size_px, 3.0)
        own_colour = target[:, :3].sum((2, 3), keepdim=True) / (alpha.sum((2, 3), keepdim=True) + 1)
        canvas = torch.lerp(
            canvas, own_colour * random.normal(0.25).exp(), random.uniform(0.3, 0.9) * random.happens(0.12)
        )
        things, graspers = self._lit(self.clutter, random.count // 6), self._lit(self.graspers, random.count // 16)
        self._add(canvas, things, 0.45, rng)
        self._add(canvas, target, 0.12, rng, twins=True)
        contact = functional.avg_pool2d(alpha, 3, 2, 1)
        still = torch.eye(2, device=alpha.device).expand(random.count, 2, 2)
        contact = (
            warps.warp(contact, still, random.normal(0.04, 2).flatten(1), size_px) * random.uniform(-0.7, 0.8).relu()
        )
        canvas = warps.over(target, canvas * ((1 - cast_shadow(alpha, random)) * (1 - contact)))

        front = torch.zeros_like(target)
        self._add(front, things, 0.35, rng)
        self._add(front, graspers, 0.15, rng)
        self._add(front, target, 0.04, rng, twins=True)
        across = warps.sampling_grid(warps.turn_matrices(random.uniform(0, 7).flatten()), still[:, 0] * 0, size_px)
        is_outside = (across[:, None, ..., 0] > random.uniform(-0.1, 0.9)) & random.happens(0.08)
        shown = alpha * (1 - front[:, 3:]) * ~is_outside
        is_fair = shown.sum((2, 3), keepdim=True) >= (1 - _MOST_HIDDEN) * alpha.sum((2, 3), keepdim=True)
        canvas = warps.over(front * is_fair, canvas)

        pictures = sensor.photograph(canvas, 0.85, 1.1)
        pictures = torch.where(random.happens(0.12), pictures.mean(1, keepdim=True), pictures)
        crops = as_uint8(pictures)
        for crop in crops:
            _degrade(crop, rng)
        crops *= ~(is_outside & is_fair).permute(0, 2, 3, 1).cpu().numpy()
        return crops, torch.where(is_fair, shown, alpha)

    def _lit(self, bank: SpriteBank, count: int) -> Tensor:
        rows = BatchRandom(count + 1, bank.pixels.device).pick(bank.trained)
        return light(bank, rows, self.backgrounds)[:, [0, 1, 2, 4]]

    def _add(
        self, canvas: Tensor, pool: Tensor, share: float, rng: np.random.Generator, *, twins: bool = False
    ) -> None:
        """Lay a sprite that reaches in from one side over a share of the pictures. A twin is the picture's own."""
        rows = torch.from_numpy(np.flatnonzero(rng.random(len(canvas)) < share)).to(canvas.device)
        if not len(rows):
            return
        random = BatchRandom(len(rows), canvas.device)
        radius = (random.normal(0.05) if twins else random.uniform(-0.8, 0.6)).exp()[:, 0]
        angle = random.uniform(0, 2 * torch.pi) * random.happens(0.4 if twins else 1)
        away = functional.normalize(random.normal(1, 2).flatten(1), dim=1)
        offset = away * (0.6 + random.uniform(0.05, 0.85)[:, 0, 0] / radius[:, 0])
        sprites = pool[rows] if twins else random.pick(pool)
        layer = warps.warp(sprites, warps.turn_matrices(angle.flatten()) / radius, offset, canvas.shape[-1])
        canvas[rows] = layer[:, : canvas.shape[1]] + canvas[rows] * (1 - layer[:, 3:])


def _degrade(crop: Array, rng: np.random.Generator) -> None:
    """Smear some crops as motion does, and show some as an object of few pixels would be."""
    if rng.random() < 0.08:
        streak, reach = np.zeros((36, 36), np.uint8), np.rint(rng.normal(0, 7, 2).clip(-17, 17)).astype(int)
        cv2.line(streak, (18 + reach).tolist(), (17 - reach).tolist(), [255], 2)
        kernel = cv2.resize(streak, (9, 9), interpolation=cv2.INTER_AREA).astype(np.float32)
        crop[:] = cv2.filter2D(crop, -1, kernel / kernel.sum())
    if rng.random() < 0.2:
        side = round(len(crop) * rng.uniform(0.4, 0.9))
        crop[:] = cv2.resize(cv2.resize(crop, (side, side), interpolation=cv2.INTER_AREA), crop.shape[:2])
