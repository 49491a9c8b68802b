"""Backgrounds: one large picture, tiled from photographs and generated patterns."""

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
from posert.render.patterns import pattern
from posert.train import warps
from posert.train.chance import Chance

_TILE_PX = 256
_PHOTO_SHARE = 0.7


class Backgrounds:
    """Cuts random windows from `tiles_across` squared tiles."""

    def __init__(self, photographs: Sequence[Path], tiles_across: int, seed: int, device: torch.device) -> None:
        order = np.random.default_rng(seed).permutation(len(photographs))
        photo_share = min(_PHOTO_SHARE, len(photographs) / 50)  # a handful would be learnt by heart

        def tile(index: int) -> Array:
            rng = np.random.default_rng([seed, index])
            if rng.random() >= photo_share:
                return pattern(_TILE_PX, rng, int(300 ** rng.uniform(0.3, 1)))
            image = read_image(photographs[order[index % len(order)]])
            side = max(int(min(image.shape[:2]) * rng.uniform(0.7, 1)), 1)
            top, left = (rng.integers(extent - side + 1) for extent in image.shape[:2])
            window = image[top : top + side, left : left + side]
            return cv2.resize(window, (_TILE_PX, _TILE_PX), interpolation=cv2.INTER_AREA)

        with ThreadPoolExecutor(4) as pool:
            tiles = torch.from_numpy(np.array(list(pool.map(tile, range(tiles_across**2))))).to(device)
        self._side_px = tiles_across * _TILE_PX
        rows = tiles.view(tiles_across, tiles_across, _TILE_PX, _TILE_PX, 3).permute(4, 0, 2, 1, 3)
        self._atlas = rows.reshape(1, 3, self._side_px, self._side_px).float().div_(255)

    def __call__(self, count: int, size_px: int) -> Tensor:
        """Return (count, 3, size_px, size_px) from 0 to 1."""
        chance = Chance(count, self._atlas.device)
        zoom = chance.uniform(-1.2, 0.5).exp()[:, 0] * (size_px / self._side_px)
        linear = warps.turn_matrices(chance.uniform(0, 2 * torch.pi).flatten()) * zoom
        grid = warps.sampling_grid(linear, chance.uniform(-1, 1, 2).flatten(1), size_px).view(1, -1, size_px, 2)
        strip = functional.grid_sample(self._atlas, grid, padding_mode="reflection", align_corners=False)
        return (
            strip.view(3, count, size_px, size_px).transpose(0, 1) * (chance.normal(0.2) + chance.normal(0.08, 3)).exp()
        )
