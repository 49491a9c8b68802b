"""The detector's objective."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from posert.train.detector.network import STRIDE_PX, DetectorNet, cell_centres, overlap
from posert.train.synth.scenes import CLUTTER, Scenes

_FOUND_VISIBLE = 0.3
_ON_COVER, _OFF_COVER = 0.4, 0.15  # of a cell; in between, either answer is free
_USUAL_CELLS = 6
_FALL_OFF = 1.5  # of the score's log, from the middle of a box to its edge


class DetectorObjective(nn.Module):
    """Every cell on an object learns its box. Its score is how good that box is, and how central the cell.

    So each of two twins that touch has a peak of its own.
    """

    def __init__(self, network: DetectorNet, clutter_weight: float) -> None:
        """The boxes of generated objects count too, with some weight: they teach where any object ends."""
        super().__init__()
        self.network, self._clutter_weight = network, clutter_weight

    def forward(self, batch: Scenes) -> Tensor:
        heat, boxes = self.network.maps(batch.images.contiguous(memory_format=torch.channels_last))
        centres, heat, covers = cell_centres(heat), heat.flatten(2), batch.covers.flatten(2)
        cover, owner = covers.max(1)  # (n, cells), as is all that follows
        classes, visible, area, fullest = (
            each.gather(1, owner) for each in (batch.classes, batch.visible, covers.sum(2), covers.amax(2))
        )
        truth = batch.boxes_xyxy.mT.gather(2, owner[:, None].expand(-1, 4, -1))
        is_inside = ((centres > truth[:, :2]) & (centres < truth[:, 2:])).all(1)
        is_on = (cover > (0.8 * fullest).clamp(_OFF_COVER, _ON_COVER)) & (visible > _FOUND_VISIBLE) & is_inside
        outward = (2 * centres - truth[:, :2] - truth[:, 2:]) / (truth[:, 2:] - truth[:, :2]).clamp(min=2 * STRIDE_PX)
        central = is_on * (-_FALL_OFF * outward.square().sum(1)).exp()
        most = torch.zeros_like(batch.visible).scatter_reduce(1, owner, central, "amax")  # the middle may be hidden
        central = central / most.gather(1, owner).clamp(min=1e-3)
        weight = is_on * (0.3 + central) * (_USUAL_CELLS / area.clamp(min=2)) ** 0.7  # so that small objects count too
        quality = overlap(boxes, truth)

        is_own = classes[:, None] == torch.arange(heat.shape[1], device=heat.device)[:, None]
        target, chance = is_own * (central * quality.detach().clamp(min=0).sqrt())[:, None], heat.sigmoid()
        focus = torch.where(target > 0, 0.5 * target + (chance - target).abs().detach(), chance.square())
        focus = focus * torch.where(is_own, (2 * weight + (cover < _OFF_COVER))[:, None], 1.0)
        scores = (functional.binary_cross_entropy_with_logits(heat, target, reduction="none") * focus).sum()
        is_ours = classes >= 0
        fits = ((1 - quality) * weight * (is_ours + self._clutter_weight * (classes == CLUTTER))).sum()
        return (scores + 3 * fits) / ((weight * is_ours).sum() + _USUAL_CELLS)
