"""A small U-Net over a cost volume, which compares a drawing with a crop."""

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor, nn
from torch.nn import functional

from posert.arrays import Array
from posert.runtime.refine.pairs import CHANNELS, CROP_CHANNELS
from posert.train.blocks import Block

REACH_CELLS = 3
"""How far each cell of the drawing is compared with the crop's, each way."""

_SPAN = 2 * REACH_CELLS + 1
_FEATURES = 24
_TILE = 4


class RefinerNet(nn.Module):
    """Says, for each cell of the drawing, where that part of the object is in the crop, and how surely."""

    def __init__(self, width: int = 16) -> None:
        super().__init__()
        self.config = {"width": width}
        fine, middle, coarse = 3 * width, 6 * width, 8 * width
        self.crop_stem = Block(CROP_CHANNELS, width, 4, 2, 1)
        self.drawing_stem = Block(CHANNELS - CROP_CHANNELS, width, 4, 2, 1)
        self.crop_features, self.drawing_features = (
            nn.Sequential(
                Block(width, 2 * width, stride=2), Block(2 * width, 2 * width), nn.Conv2d(2 * width, _FEATURES, 1)
            )
            for _ in range(2)
        )
        self.from_stems, self.from_costs = Block(2 * width, fine, stride=2), Block(_SPAN**2, fine, 1)
        self.fine = Block(fine, fine)
        self.middle = nn.Sequential(Block(fine, middle, stride=2), Block(middle, middle))
        self.coarse = nn.Sequential(Block(middle, coarse, stride=2), Block(coarse, coarse))
        self.context = nn.Conv2d(coarse, coarse, 1)
        self.merge_coarse = nn.Sequential(Block(coarse, coarse), Block(coarse, middle, 1))
        self.merge_middle = nn.Sequential(Block(middle, middle), Block(middle, fine, 1))
        self.merge_fine = nn.Sequential(Block(fine, fine), Block(fine, fine, 1))
        self.cells = nn.Conv2d(fine, 6, 1)
        self.cells.weight.data *= 0.2
        self.fit = nn.Sequential(nn.Linear(coarse + middle + fine, coarse), nn.ReLU(), nn.Linear(coarse, 3))

    def forward(self, pairs: Tensor) -> dict[str, Tensor]:
        return self.with_costs(pairs)[0]

    def with_costs(self, pairs: Tensor) -> tuple[dict[str, Tensor], Tensor]:
        """Return the outputs, and the cost volume, which training supervises too."""
        crop, drawing = (part * (1 / 255) for part in pairs.split([CROP_CHANNELS, CHANNELS - CROP_CHANNELS], 1))
        crop, drawing = self.crop_stem(crop), self.drawing_stem(drawing)  # (n, 16, 40, 40)
        costs = _cost_volume(self.drawing_features(drawing), self.crop_features(crop))  # (n, 20, 20, 49)
        fine = self.from_stems(torch.cat([crop, drawing], 1)) + self.from_costs(costs.softmax(3).permute(0, 3, 1, 2))
        fine = self.fine(fine)  # (n, 48, 20, 20)
        middle = self.middle(fine)  # (n, 96, 10, 10)
        coarse = self.coarse(middle)  # (n, 128, 5, 5)
        whole = coarse.mean((2, 3), keepdim=True)
        coarse = self.merge_coarse(coarse + self.context(whole))
        middle = self.merge_middle(middle + functional.interpolate(coarse, scale_factor=2))
        fine = self.merge_fine(fine + functional.interpolate(middle, scale_factor=2))
        fit = self.fit(torch.cat([whole.flatten(1), coarse.mean((2, 3)), fine.mean((2, 3))], 1)).float()
        offsets, scale, stretch, shear, visible = self.cells(fine).float().flatten(2).split([2, 1, 1, 1, 1], 1)
        # A symmetric root of the precision, smooth in every direction of an edge, with determinant exp(2 scale).
        even = (stretch * stretch + shear * shear + 1).sqrt()
        root = torch.cat([even + stretch, shear, shear, even - stretch], 1) * (scale - 0.5).clamp(-6, 3).exp()
        outputs = {
            "offsets": offsets * 3,  # (n, 2, cells) in pixels
            "root": root,  # (n, 4, cells) 2 x 2 matrices that whiten the offsets' errors
            "visible": visible[:, 0],  # (n, cells) log odds that nothing hides the cell
            "fit": fit,  # (n, 3) log odds of a match, and of being in reach; log of the cells' independent share
        }
        return outputs, costs


def _cost_volume(drawing: Tensor, crop: Tensor) -> Tensor:
    """Take two (n, c, side, side) maps to each cell's (n, side, side, 49) products with its neighbours, x first.

    One matrix product for each tile of cells compares it with all of the crop that it reaches.
    """
    channels, side = drawing.shape[1], drawing.shape[2]
    own, reached, picks = (torch.from_numpy(each).to(crop.device) for each in _tiling(side))
    padded = functional.pad(crop.permute(0, 2, 3, 1), (0, 0) + (REACH_CELLS,) * 4)
    tiles, around = (
        features.flatten(1, 2).index_select(1, cells.flatten()).view(-1, *cells.shape, channels)
        for features, cells in ((drawing.permute(0, 2, 3, 1) * 0.5, own), (padded, reached))
    )
    products = (around @ tiles.mT).flatten(1)
    return products.gather(1, picks.expand(products.shape[0], -1)).view(-1, side, side, _SPAN**2)


def _tiling(side: int) -> tuple[Array, Array, Array]:
    """Return each tile's cells, the cells that it reaches in the padded crop, and each cost's place in the products."""
    wide, reach = side + _SPAN - 1, _TILE + _SPAN - 1
    own, reached = (
        sliding_window_view(np.arange(n * n).reshape(n, n), (k, k))[::_TILE, ::_TILE].reshape(-1, k * k)
        for n, k in ((side, _TILE), (wide, reach))
    )
    y, x, across, down = np.indices((side, side, _SPAN, _SPAN))
    tile, cell = y // _TILE * (side // _TILE) + x // _TILE, y % _TILE * _TILE + x % _TILE
    neighbour = (y % _TILE + down) * reach + x % _TILE + across
    return own.copy(), reached.copy(), ((tile * reach**2 + neighbour) * _TILE**2 + cell).reshape(1, -1)
