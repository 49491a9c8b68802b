"""Backgrounds: one large picture, tiled from photographs and generated patterns."""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from posert.arrays import Array
from posert.data.images import read_image
from posert.render.generated.patterns import background
from posert.train.synth import warps
from posert.train.synth.batch_random import BatchRandom
from posert.train.workers import spread

_TILE_PX = 256
_PHOTO_SHARE = 0.5


class Backgrounds:
    """Cuts random windows from `tiles_across` squared tiles."""

    def __init__(self, photographs: Sequence[Path], tiles_across: int, seed: int, device: torch.device) -> None:
        rng = np.random.default_rng(seed)
        photo_share = min(_PHOTO_SHARE, len(photographs) / 50)  # a handful would be learnt by heart
        count = round(tiles_across**2 * photo_share)
        chosen = [photographs[index] for index in np.resize(rng.permutation(len(photographs)), count).tolist()]
        with ThreadPoolExecutor(4) as pool:
            pictures = list(pool.map(_square, chosen, rng.random((count, 3))))
        jobs = [(_TILE_PX, seed * 100_003 + index) for index in range(tiles_across**2 - count)]
        pictures += spread(background, jobs, len(jobs) * 0.012)
        tiles = torch.from_numpy(np.array(pictures)[rng.permutation(len(pictures))]).to(device)
        self._side_px = tiles_across * _TILE_PX
        rows = tiles.view(tiles_across, tiles_across, _TILE_PX, _TILE_PX, 3).permute(4, 0, 2, 1, 3)
        self._atlas = rows.reshape(1, 3, self._side_px, self._side_px).float().div_(255)

    def strew(self, sprites: Tensor, share: float) -> None:
        """Heap (n, 4, size, size) lit objects, premultiplied, on some of the picture, as on a crowded table."""
        sizes = [functional.interpolate(sprites, side, mode="area") for side in (24, 36, 52, 72)]
        for heap in torch.rand(round(share * (self._side_px / _TILE_PX) ** 2), 1, 2):
            places = (heap * (self._side_px - _TILE_PX - 72) + torch.rand(40, 2) * _TILE_PX).int().tolist()
            for order, ((top, left), index) in enumerate(
                zip(places, torch.randint(len(sprites), (40,)).tolist(), strict=True)
            ):
                sprite = sizes[order % 4][index]
                window = self._atlas[0, :, top : top + sprite.shape[1], left : left + sprite.shape[1]]
                window.mul_(1 - sprite[3]).add_(sprite[:3])

    def recede(self) -> None:
        """Fill half the picture with all of it at half size. A real desk, a metre away, is full of fine detail."""
        far = functional.avg_pool2d(self._atlas, 2)
        self._atlas[..., : far.shape[2], :] = torch.cat([far, far.flip(3)], 3)

    def __call__(self, count: int, size_px: int, most_zoom: float = 2.2) -> Tensor:
        """Return (count, 3, size_px, size_px) from 0 to 1, enlarged by at most `most_zoom`."""
        random = BatchRandom(count, self._atlas.device)
        step = random.uniform(-math.log(most_zoom), 0.7).exp()[:, 0] * (size_px / self._side_px)
        linear = warps.turn_matrices(random.uniform(0, 2 * torch.pi).flatten()) * step
        grid = warps.sampling_grid(linear, random.uniform(-1, 1, 2).flatten(1), size_px).flatten(0, 1)[None]
        strip = functional.grid_sample(self._atlas, grid, padding_mode="reflection", align_corners=False)
        windows = strip.view(3, count, size_px, size_px).transpose(0, 1)
        # More contrast makes edges as hard as those of print and of shiny clutter.
        contrast, gain = 1 + random.uniform(-1, 1.2).relu(), (random.normal(0.2) + random.normal(0.06, 3) - 0.1).exp()
        return torch.addcmul(0.45 * gain * (1 - contrast), windows, contrast * gain).clamp_(0.02, 1)


def _square(path: Path, chances: Array) -> Array:
    image = read_image(path)
    side = max(int(min(image.shape[:2]) * (0.7 + 0.3 * chances[0])), 1)
    top, left = ((np.array(image.shape[:2]) - side) * chances[1:]).astype(int)
    return cv2.resize(image[top : top + side, left : left + side], (_TILE_PX, _TILE_PX), interpolation=cv2.INTER_AREA)
