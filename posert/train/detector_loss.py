"""The detector's objective."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from posert.train.networks.detector import STRIDE_PX, DetectorNet, decode_boxes
from posert.train.scenes import CLUTTER, Scenes

_FOUND_VISIBLE, _ABSENT_VISIBLE = 0.5, 0.1  # in between, either answer is free


class DetectorObjective(nn.Module):
    """A focal loss on a bump at each object's centre, and the box at every cell under the bump."""

    def __init__(self, network: DetectorNet, clutter_weight: float) -> None:
        """The boxes of generated objects count too, with some weight: they teach where any object ends."""
        super().__init__()
        self.network, self._clutter_weight = network, clutter_weight

    def forward(self, batch: Scenes) -> Tensor:
        heat, shape = self.network.maps(batch.images.contiguous(memory_format=torch.channels_last))
        steps = (torch.arange(heat.shape[-1], device=heat.device) + 0.5) * STRIDE_PX
        cells = torch.stack(torch.meshgrid(steps, steps, indexing="xy"), -1).view(-1, 2)
        boxes, heat = batch.boxes_xyxy, heat.flatten(2)
        centres, sizes = (boxes[..., :2] + boxes[..., 2:]) / 2, (boxes[..., 2:] - boxes[..., :2]).clamp(min=1)
        widths = (sizes * 0.1).clamp(min=0.5 * STRIDE_PX)
        bumps = (-0.5 * ((cells - centres[:, :, None]) / widths[:, :, None]).square().sum(-1)).exp()
        bumps = bumps / bumps.amax(2, keepdim=True).clamp(min=0.3)  # (n, k, cells)
        is_ours, is_clutter = batch.classes >= 0, batch.classes == CLUTTER
        wanted = (is_ours | is_clutter) & (batch.visible >= _FOUND_VISIBLE)
        excused = is_ours & (batch.visible >= _ABSENT_VISIBLE) & ~wanted

        def by_class(chosen: Tensor) -> Tensor:
            index = batch.classes.clamp(min=0)[..., None].expand_as(bumps)
            return torch.zeros_like(heat).scatter_reduce(1, index, bumps * chosen[..., None], "amax")

        target = by_class(wanted & is_ours)
        focal = functional.binary_cross_entropy_with_logits(heat, target, reduction="none")
        focal = focal * (heat.sigmoid() - target).square() * (by_class(excused) <= target + 0.05)

        counts = wanted * (is_ours + is_clutter * self._clutter_weight)
        weights = bumps * counts[..., None] / (bumps.sum(2, keepdim=True) + 1e-3)
        weight, owner = weights.max(1)
        owner = owner[..., None].expand(-1, -1, 4)
        scale = (sizes + sizes.mean(-1, keepdim=True)).repeat(1, 1, 2) / 2
        error = (decode_boxes(shape.flatten(2).mT, cells) - boxes.gather(1, owner)).abs() / scale.gather(1, owner)
        return (focal.sum() + 3 * (error.sum(-1).log1p() * weight).sum()) / counts.sum().clamp(min=4)
