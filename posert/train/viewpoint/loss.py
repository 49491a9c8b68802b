"""The objective of Kao et al., phase by phase."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from posert.train.viewpoint.network import BINS, Beliefs, Head, ViewpointNet

EMBEDDING_WEIGHT = 0.01
_WIDTHS_DEG = (7.0, 4.0, 3.0)
_REVERSAL = 0.1


class Viewed(NamedTuple):
    """A batch. Renders come first, then photographs, then blends for the teacher alone to label."""

    images: Tensor
    categories: Tensor
    """(labelled,) with the number of categories itself for a box that holds nothing."""
    angles_deg: Tensor
    """(labelled, 3)"""
    depth: Tensor
    """(renders, 1, size, size)"""
    progress: float

    def part(self, index: int, count: int) -> "Viewed":
        """Return every `count`th sample of each kind."""
        images, categories, angles_deg, depth = (each[index::count] for each in self[:4])
        return Viewed(images, categories, angles_deg, depth, self.progress)


def structure_aware_loss(logits: Tensor, angles_deg: Tensor) -> Tensor:
    """Su et al.'s loss for (n, 3, 360) logits: cross-entropy with weights that fall off around the true angle."""
    apart = ((torch.arange(BINS, device=logits.device) - angles_deg[..., None] + 180) % 360 - 180).abs()
    weights = torch.stack([(-apart[:, index] / width).softmax(1) for index, width in enumerate(_WIDTHS_DEG)], 1)
    return -(weights * logits.log_softmax(2)).sum((1, 2))


def pose_and_class_loss(head: Head, beliefs: Beliefs, categories: Tensor, angles_deg: Tensor) -> Tensor:
    """L_d and L_rgbd, over the first rows of `beliefs`: three angles and the category."""
    count, last = len(categories), beliefs.angles.shape[1] - 1
    logits = head.logits(beliefs._replace(angles=beliefs.angles[:count]), categories.clamp(max=last))
    angles = structure_aware_loss(logits, angles_deg) * (categories <= last)
    return angles.mean() + functional.cross_entropy(beliefs.categories[:count], categories)


class _Reversal(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, features: Tensor, strength: float) -> Tensor:
        context.strength = strength
        return features.view_as(features)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return -context.strength * gradients[0], None


def reverse_gradient(features: Tensor, strength: float) -> Tensor:
    """Pass features on unchanged, and their gradient back reversed."""
    reversed_: Tensor = _Reversal.apply(features, strength)
    return reversed_


class ViewpointObjective(nn.Module):
    """Holds the parts that only training needs: DepthNet, the domain classifier and any teacher."""

    def __init__(self, network: ViewpointNet, categories: int, adaptation: str, teacher: ViewpointNet | None) -> None:
        super().__init__()
        self.network, self.adaptation, self.phase = network, adaptation, 3
        self._teachers = [teacher.eval().requires_grad_(False)] if teacher else []  # a list keeps it out of our state
        has_depth_net = network.pd_net and not network.is_folded  # an exported model has left its own behind
        self.depth_net = network.preset.backbone() if has_depth_net else None
        self.depth_head = Head(network.preset, 1, categories) if has_depth_net else None
        width = min(network.preset.dense, 1024)
        layers = (
            nn.Linear(network.head.fused_size, width),
            nn.ReLU(),
            nn.Linear(width, width),
            nn.ReLU(),
            nn.Linear(width, 2),
        )
        self.domain = nn.Sequential(*layers) if adaptation != "none" else None

    def forward(self, batch: Viewed) -> Tensor:
        return torch.stack(list(self.terms(batch).values())).sum()

    def see_depth(self, depth: Tensor) -> tuple[Beliefs, list[Tensor]]:
        """Run DepthNet and its own head."""
        assert self.depth_net and self.depth_head
        features = self.depth_net((depth * 3 - 1).expand(-1, 3, -1, -1).contiguous(memory_format=torch.channels_last))
        return self.depth_head(features[-1]), features

    def terms(self, batch: Viewed) -> dict[str, Tensor]:
        """Return the current phase's losses by name."""
        network, renders, terms = self.network, len(batch.depth), {}
        images = batch.images.contiguous(memory_format=torch.channels_last)
        pseudo_depth: list[Tensor] = []
        if self.phase == 3:
            beliefs, pseudo_depth = network.believe(images)
            terms = self._fused_terms(batch, beliefs)
        elif self.phase == 2 and network.pd_net:
            pseudo_depth = network.pd_net(network.normalised(images))
        if self.depth_head:
            seen, features = self.see_depth(batch.depth)
            terms["depth"] = pose_and_class_loss(
                self.depth_head, seen, batch.categories[:renders], batch.angles_deg[:renders]
            )
            apart = [
                (ours[:renders] - theirs).flatten(1).float().norm(dim=1).mean()
                for ours, theirs in zip(pseudo_depth, features, strict=False)
            ]
            if apart:
                terms["embedding"] = EMBEDDING_WEIGHT * torch.stack(apart).sum()
        return terms

    def _fused_terms(self, batch: Viewed, beliefs: Beliefs) -> dict[str, Tensor]:
        head, renders, staged = self.network.head, len(batch.depth), len(batch.categories)
        taught = renders if self.adaptation == "unsupervised" else staged
        terms = {"pose": pose_and_class_loss(head, beliefs, batch.categories[:taught], batch.angles_deg[:taught])}
        if self.domain:
            is_real = (torch.arange(staged, device=batch.images.device) >= renders).long()
            features = reverse_gradient(beliefs.fused[:staged], _REVERSAL * min(5 * batch.progress, 1))
            terms["domain"] = functional.cross_entropy(self.domain(features).float(), is_real)
        for teacher in self._teachers:
            with torch.no_grad():
                lesson = teacher.believe(functional.interpolate(batch.images, teacher.preset.crop_px, mode="area"))[0]
            category = lesson.categories[:, :-1].argmax(1)
            wanted = teacher.head.logits(lesson, category).softmax(2)
            angles = -(wanted * head.logits(beliefs, category).log_softmax(2)).sum((1, 2)).mean()
            terms["teacher"] = 2 * (angles + functional.cross_entropy(beliefs.categories, lesson.categories.softmax(1)))
        return terms
