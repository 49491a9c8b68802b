"""A detector that grows from the pose network's own features."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from posert.train.blocks import Block, folded
from posert.train.descriptor.network import DescriptorNet, early_layers

INPUT_WH = (320, 240)
STRIDE_PX = 8
_PEAKS = 64


class DetectorNet(nn.Module):
    """Gives each cell of an 8 px grid a score per class, and the box of the object that it lies on.

    Its trunk starts as a copy of the pose network's first layers, which already tell these objects from clutter.
    They know objects at about the size of a crop, so they see the frame at full, half and quarter size.
    """

    def __init__(self, classes: int, width: int = 32, frozen: int = 6) -> None:
        """The trunk's first `frozen` layers do not train. Checkpoints that state no number froze all six."""
        super().__init__()
        self.config = {"classes": classes, "width": width, "frozen": frozen}
        layers = early_layers(3, width)
        self.trunk = nn.Sequential(*(folded(each).requires_grad_(False) for each in layers[:frozen]), *layers[frozen:])
        self.fine = Block(4 * width, 2 * width, 1)
        self.middle = Block(8 * width, 3 * width, 1)
        self.down = Block(3 * width, 3 * width, stride=2)
        self.coarse = nn.Sequential(
            Block(7 * width, 3 * width, 1), Block(3 * width, 3 * width), Block(3 * width, 3 * width)
        )
        self.merge_middle = nn.Sequential(Block(3 * width, 3 * width), Block(3 * width, 2 * width, 1))
        self.merge_fine = Block(2 * width, 2 * width)
        self.heat = nn.Conv2d(2 * width, classes, 1)
        self.reach = nn.Conv2d(2 * width, 4, 1)
        self.reach.weight.data *= 0.1
        nn.init.constant_(self.heat.get_parameter("bias"), -3.5)

    @torch.no_grad()
    def adopt_trunk(self, pose: DescriptorNet) -> None:
        """Copy a pose network's first layers. If they read depth, they get that of a flat wall."""
        frozen = self.config["frozen"]
        weights = folded(pose.trunk[:frozen]).state_dict() | pose.trunk[frozen : len(self.trunk)].state_dict()
        first = weights["0.conv.weight"]
        weights["0.conv.weight"] = first[:, :3]
        weights["0.conv.bias"] += first[:, 3:].sum((1, 2, 3)) / 2
        self.trunk.load_state_dict(weights)

    def maps(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        """Return (n, classes, h, w) log odds, and (n, 4, h x w) boxes in pixels."""
        frames = frames * (1 / 255)
        halved = functional.avg_pool2d(frames, 2)
        full, norms = self.trunk(frames), nn.ModuleList(block.get_submodule("norm") for block in self.trunk)
        norms.eval()  # one set of statistics serves all three sizes
        half, quarter = self.trunk(halved), self.trunk(functional.avg_pool2d(halved, 2))
        norms.train(self.training)
        middle = self.middle(torch.cat([half, functional.max_pool2d(full, 2)], 1))
        coarse = self.coarse(torch.cat([self.down(middle), quarter], 1))
        middle = self.merge_middle(middle + functional.interpolate(coarse, middle.shape[2:]))
        features = self.merge_fine(self.fine(full) + functional.interpolate(middle, scale_factor=2))
        reach = self.reach(features).float().flatten(2).clamp(max=3).exp() * (2 * STRIDE_PX)
        centres = cell_centres(features)
        return self.heat(features).float(), torch.cat([centres - reach[:, :2], centres + reach[:, 2:]], 1)

    def forward(self, frames: Tensor) -> dict[str, Tensor]:
        """Return the strongest peaks. Their number is fixed, so the graph can be replayed on a GPU."""
        heat, boxes = self.maps(frames)
        # Each class has its own peaks, so that a faint object is not lost beside a strong one.
        peaks = heat - 100 * (functional.max_pool2d(heat, 3, 1, 1) > heat).float()
        peak_odds, places = peaks.flatten(1).topk(_PEAKS)
        peak_classes = torch.div(places, boxes.shape[2], rounding_mode="trunc")
        cells, odds = places - peak_classes * boxes.shape[2], heat.flatten(2)
        own_odds = odds.gather(1, peak_classes[..., None].expand(-1, -1, odds.shape[2]))
        peak_boxes = boxes.gather(2, cells[:, None].expand(-1, 4, -1))
        # A cell sees only part of a large object, so all that agree with a peak vote on its box.
        overlaps = overlap(peak_boxes[..., None], boxes[:, :, None])
        votes = (overlaps - 0.4).relu() * (own_odds.sigmoid().square() + 1e-6)
        return {
            "boxes": votes @ boxes.transpose(1, 2) / (votes.sum(2, keepdim=True) + 1e-12),  # (n, 64, 4) in pixels
            "scores": peak_odds.sigmoid(),  # (n, 64), best first
            "classes": peak_classes.int(),  # (n, 64)
        }


def cell_centres(grid: Tensor) -> Tensor:
    """Return the (2, h x w) pixel positions of the cells of (..., h, w) maps."""
    ys, xs = ((torch.arange(side, device=grid.device) + 0.5) * STRIDE_PX for side in grid.shape[-2:])
    return torch.stack(torch.meshgrid(xs, ys, indexing="xy")).flatten(1)


def overlap(a_xyxy: Tensor, b_xyxy: Tensor) -> Tensor:
    """Return the intersections over union of (n, 4, ...) boxes."""
    a, b = a_xyxy.unbind(1), b_xyxy.unbind(1)
    across, down = ((a[axis + 2].minimum(b[axis + 2]) - a[axis].maximum(b[axis])).relu() for axis in (0, 1))
    shared = across * down
    return shared / ((a[2] - a[0]) * (a[3] - a[1]) + 1e-6 + (b[2] - b[0]) * (b[3] - b[1]) - shared)
