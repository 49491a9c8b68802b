"""What the refiner learns from."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from posert.runtime.refine.pairs import CELL_PX
from posert.runtime.refine.solve import PRIOR_DEVIATION, jacobians
from posert.train.refiner.network import REACH_CELLS, RefinerNet
from posert.train.refiner.pairs import Pairs

_TAILS = 4.0  # degrees of freedom of Student's t


class Solved(NamedTuple):
    """One Gauss-Newton step for each pair."""

    error: Tensor
    """(n, 6) the step less the true change."""
    information: Tensor
    """(n, 6, 6) as if the cells' errors were independent."""


class RefinerObjective(nn.Module):
    """The likelihood of each cell's offset, the pose's error after the solve, and whether drawing and crop match.

    Early on, the plain errors of the offsets and of the cost volume count most: the likelihood and the pose alone
    learn to find things slowly, since they can settle for being unsure.
    """

    def __init__(self, network: RefinerNet) -> None:
        super().__init__()
        self.network, self.progress = network, 0.0

    def forward(self, pairs: Pairs) -> Tensor:
        outputs, costs = self.network.with_costs(pairs.images)
        with torch.autocast(pairs.images.device.type, enabled=False):
            in_reach = pairs.labels[:, 1]
            weights = (pairs.cells[:, 3] > 0) * in_reach[:, None]
            plain = _cost_volume_loss(costs.float(), pairs) + _end_point_error(outputs, pairs)
            cells = _cell_loss(outputs, pairs) + (1 - 0.7 * self.progress) * plain
            pose, spread = _pose_losses(outputs, pairs)
            poses = (0.1 + 0.6 * self.progress) * pose + 0.03 * spread
            match = functional.binary_cross_entropy_with_logits(outputs["fit"][:, :2], pairs.labels)
            return 0.6 * _mean(cells, weights) + _mean(poses, in_reach) + match


def _mean(values: Tensor, weights: Tensor) -> Tensor:
    return (values * weights).sum() / (weights.sum() + 1e-3)


def _end_point_error(outputs: dict[str, Tensor], pairs: Pairs) -> Tensor:
    return ((outputs["offsets"] - pairs.offsets).square().sum(1) + 0.01).sqrt()


def _cost_volume_loss(costs: Tensor, pairs: Pairs) -> Tensor:
    """Return each visible cell's cross-entropy with the four neighbours around its true place."""
    shifts = torch.arange(-REACH_CELLS, REACH_CELLS + 1, device=costs.device)
    tent = (1 - (pairs.offsets[..., None] / CELL_PX - shifts).abs()).relu()
    wanted = (tent[:, 0, :, :, None] * tent[:, 1, :, None, :]).flatten(2)
    return -(costs.flatten(1, 2).log_softmax(2) * wanted).sum(2) * pairs.visible


def _cell_loss(outputs: dict[str, Tensor], pairs: Pairs) -> Tensor:
    root = outputs["root"].unflatten(1, (2, 2))
    whitened = (root * (outputs["offsets"] - pairs.offsets)[:, None]).sum(2).square().sum(1)
    log_determinant = (root[:, 0, 0] * root[:, 1, 1] - root[:, 0, 1].square()).clamp(min=1e-12).log()
    hidden = functional.binary_cross_entropy_with_logits(outputs["visible"], pairs.visible, reduction="none")
    loss: Tensor = (_TAILS / 2 + 1) * (whitened / _TAILS).log1p() - log_determinant + 0.7 * hidden
    return loss


def _pose_losses(outputs: dict[str, Tensor], pairs: Pairs) -> tuple[Tensor, Tensor]:
    """Return the log of each pose's error, and how badly its covariance describes that error."""
    solved = solve(outputs, pairs)
    turn, shift, zoom = (part.square().sum(1) for part in solved.error.split([3, 2, 1], 1))
    pose = 0.5 * (turn + 1e-4).log() + 0.1 * (shift + 0.02).log() + 0.2 * (zoom + 1e-5).log()
    # Neighbouring cells err together. The network learns by how much that thins out their information.
    share, gap = outputs["fit"][:, 2].clamp(-6, 3) - 2, solved.error.detach()[:, None]
    distance = (gap @ solved.information.detach() @ gap.mT).flatten() * share.exp()
    return pose, (_TAILS + 3) * (distance / (2 * _TAILS)).log1p() - 3 * share


def solve(outputs: dict[str, Tensor], pairs: Pairs) -> Solved:
    """Take the step that the runtime takes first, differentiably."""
    rows = torch.from_numpy(jacobians(pairs.cells.cpu().numpy(), pairs.focal_px.cpu().numpy())).to(pairs.cells.device)
    root = outputs["root"].unflatten(1, (2, 2)) * (pairs.cells[:, 3] > 0)[:, None, None]
    system = torch.cat([rows, outputs["offsets"][:, None]], 1)
    system = (root[:, None, :, 0] * system[:, :, :1] + root[:, None, :, 1] * system[:, :, 1:]).flatten(2)
    normal = (system[:, :6] @ system.mT).double()
    information = normal[..., :6] + torch.diag(normal.new_tensor(10 / PRIOR_DEVIATION**2))
    step = torch.linalg.solve_ex(information, normal[..., 6]).result
    return Solved(step.float() - pairs.changes, information.float())
