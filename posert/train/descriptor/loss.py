"""The objective of Papaioannidis and Pitas, with terms for ranking, presence and the box."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from posert.onboarding.scoring import RIGHT_DEG
from posert.train import quaternions
from posert.train.descriptor.network import DescriptorNet
from posert.train.synth.crops import Crops

_SQUARED_PER_RAD = 2 / math.pi  # unit descriptors of opposite views are at right angles
_RANK_WIDTH_RAD = math.radians(7)
_WEIGHTS = {"pose": 1.0, "obj": 0.5, "qreg": 2.0, "rank": 0.4, "presence": 0.8, "certainty": 0.2, "box": 5.0}


def pose_loss(squared: Tensor, angle_rad: Tensor, weight: Tensor) -> Tensor:
    """L_pose: the squared distance between two descriptors of an object should be the angle between its poses."""
    return _mean((squared - angle_rad * _SQUARED_PER_RAD).square(), weight)


def depth_weight(depth: Tensor) -> Tensor:
    """The (n, n) weight phi: views whose depth images are alike are not forced apart. 1 for photographs."""
    flat = functional.adaptive_avg_pool2d(depth, 16).flatten(1)
    energy = flat.square().sum(1)
    difference = (energy[:, None] + energy - 2 * flat @ flat.T) / (energy[:, None] + energy + 1e-6)
    return torch.where((energy[:, None] > 0) & (energy > 0), (difference * 4).clamp(0.05, 1), 1.0)


def object_loss(squared: Tensor, same: Tensor, is_object: Tensor) -> Tensor:
    """L_obj: each crop should be nearer to its partner, in the next row, than to anything else's nearest crop."""
    rows = torch.arange(len(squared), device=squared.device)
    distance = (squared + 1e-4).sqrt()
    return _mean(distance[rows, rows ^ 1] / ((distance + 9 * same).amin(1) + 0.1), is_object)


def rank_loss(squared: Tensor, angle_rad: Tensor, same: Tensor, is_object: Tensor) -> Tensor:
    """Search is decided among close views, which L_pose treats like any others. This ranks them."""
    itself = torch.eye(len(squared), device=squared.device) * 1e4
    wanted = (-angle_rad / _RANK_WIDTH_RAD - 1e3 * ~same - itself).softmax(1)
    found = (-squared / (_RANK_WIDTH_RAD * _SQUARED_PER_RAD) - itself).log_softmax(1)
    return _mean(-(wanted * found).sum(1), is_object)


def quaternion_loss(outer: Tensor, equivalents_xyzw: Tensor) -> tuple[Tensor, Tensor]:
    """L_qreg, to the nearest of (n, s, 4) equivalent rotations. Returns the loss and the angle, each (n,)."""
    rows = torch.arange(len(outer), device=outer.device)
    target = equivalents_xyzw[rows, ((equivalents_xyzw @ outer.detach()) * equivalents_xyzw).sum(2).argmax(1)]
    column = outer[rows, outer.diagonal(dim1=1, dim2=2).argmax(1)]
    regressed = functional.normalize((outer @ (outer @ column[..., None]))[..., 0], dim=1)
    angle = quaternions.angle_rad((regressed * target).sum(1))
    # The matrix term gives a steady gradient while the angle is still large.
    matrix = ((outer - quaternions.outer(target, target)).square().sum((1, 2)) + 1e-5).sqrt()
    return matrix + 0.5 * angle.clamp(max=0.5), angle.detach()


class DescriptorObjective(nn.Module):
    """The loss of a batch whose rows come in pairs of near views of one object."""

    groups_xyzw: Tensor

    def __init__(self, network: DescriptorNet, groups_xyzw: Tensor) -> None:
        """`groups_xyzw` (objects + 1, s, 4) holds symmetries; its last row serves all generated objects."""
        super().__init__()
        self.network = network
        self.register_buffer("groups_xyzw", groups_xyzw, persistent=False)

    def forward(self, batch: Crops) -> Tensor:
        outputs = self.network(batch.images.contiguous(memory_format=torch.channels_last))
        with torch.autocast(batch.images.device.type, enabled=False):
            return torch.stack([_WEIGHTS[name] * loss for name, loss in self.terms(outputs, batch).items()]).sum()

    def terms(self, outputs: dict[str, Tensor], batch: Crops) -> dict[str, Tensor]:
        """Return each loss by name."""
        objects, known = batch.objects, len(self.groups_xyzw) - 1
        is_object = objects >= 0
        is_known = is_object & (objects < known)
        equivalents = quaternions.multiply(batch.quaternions_xyzw[:, None], self.groups_xyzw[objects.clamp(max=known)])
        angles = quaternions.angle_rad((equivalents @ batch.quaternions_xyzw.T).abs().amax(1))
        same = (objects[:, None] == objects) & is_object
        squared = (2 - 2 * outputs["descriptor"] @ outputs["descriptor"].T).clamp(min=0)
        own = outputs["rotation"][torch.arange(len(objects), device=objects.device), objects.clamp(0, known - 1)]
        regression, error_rad = quaternion_loss(own, equivalents)
        present = (objects[:, None] == torch.arange(known, device=objects.device)).float()
        is_close = (error_rad < math.radians(RIGHT_DEG)).float()
        entropy = functional.binary_cross_entropy_with_logits
        return {
            "pose": pose_loss(squared, angles, same * depth_weight(batch.depth)),
            "obj": object_loss(squared, same, is_object),
            "qreg": _mean(regression, is_known),
            "rank": rank_loss(squared, angles, same, is_object),
            "presence": entropy(outputs["presence"], present, reduction="none").sum(1).mean(),
            "certainty": _mean(entropy(outputs["certainty"][:, 0], is_close, reduction="none"), is_known),
            "box": _mean((outputs["box"] - batch.boxes_xyxy).abs().mean(1), is_object),
        }


def _mean(values: Tensor, weight: Tensor) -> Tensor:
    return (values * weight).sum() / (weight.sum() + 1e-6)
