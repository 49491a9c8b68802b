"""Sprites on the training device."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from posert.arrays import Array
from posert.data.sample import Sample, crop_samples, is_held_out
from posert.geometry import rotations
from posert.render.mesh import Mesh
from posert.render.sprites import RELIEF_RANGE, Sprites, draw_sprites
from posert.train.workers import spread

_PARTNERS = 8
_VIEWS_PER_JOB = 500


class SpriteBank:
    """The sprites of several objects, a few of each held out from training."""

    def __init__(
        self,
        sprites: Sequence[Sprites],
        objects: Sequence[int],
        plain: Sequence[bool],
        device: torch.device,
        held_out: Sequence[Array] = (),
    ):
        """`held_out` marks each object's sprites, where the usual few will not do."""

        def joined(arrays: Sequence[Array]) -> Tensor:
            return torch.cat([torch.from_numpy(array).to(device) for array in arrays])

        counts = torch.tensor([len(each.pixels) for each in sprites])
        self.pixels = joined([each.pixels for each in sprites])
        self.quaternions_xyzw, self.outlines, self.axes, self.half_sides, self.distances_radii = (
            joined([each[field] for each in sprites]).float() for field in range(1, 6)
        )
        self.objects = torch.tensor(objects).repeat_interleave(counts).to(device)
        self.is_plain = torch.tensor(plain).repeat_interleave(counts).to(device)
        """Whether the mesh has no colour of its own."""
        self.is_photographed = self.pixels.shape[1] == 4
        held = torch.from_numpy(np.concatenate(held_out or [is_held_out(count) for count in counts.tolist()]))
        self.trained = (~held).nonzero()[:, 0].to(device)
        self.held_out = held.nonzero()[:, 0].to(device) if held.any() else self.trained
        self.partners = self._find_partners(held.to(device), counts.tolist())
        """(n, k) the nearest views of the same object, never held-out ones."""

    def _find_partners(self, held: Tensor, counts: list[int]) -> Tensor:
        partners, start = [], 0
        for count in counts:
            own, columns = self.quaternions_xyzw[start : start + count], torch.arange(_PARTNERS) % (count // 4 + 1)
            for chunk in own.split(2048):
                nearness = (chunk @ own.T).abs() - held[start : start + count].float()
                partners.append(nearness.topk(min(_PARTNERS, count)).indices[:, columns] + start)
            start += count
        return torch.cat(partners)


def draw_meshes(meshes: Sequence[Mesh], views_xyzw: Sequence[Array], size_px: int, seed: int) -> list[Sprites]:
    """Draw each mesh at its views."""
    jobs: list[tuple[Mesh, Array, int, int, int]] = []
    owners = []
    for index, (mesh, views) in enumerate(zip(meshes, views_xyzw, strict=True)):
        supersample = 2 if any(len(texture) > 2 * size_px for texture in mesh.textures_bgr) else 1
        for start in range(0, len(views), _VIEWS_PER_JOB):
            jobs.append((mesh, views[start : start + _VIEWS_PER_JOB], size_px, seed * 100_003 + len(jobs), supersample))
            owners.append(index)
    drawn = spread(draw_sprites, jobs, sum(len(job[1]) * job[4] ** 2 for job in jobs) * (size_px / 72) ** 2 * 0.002)
    parts: list[list[Sprites]] = [[] for _ in meshes]
    for owner, sprites in zip(owners, drawn, strict=True):
        parts[owner].append(sprites)
    return [Sprites(*map(np.concatenate, zip(*each, strict=True))) for each in parts]


def cut_photographs(samples: Sequence[Sample], size_px: int, padding: float, *, rgbd: bool = False) -> Sprites:
    """Crop photographs. The `padding` should leave room to spare for moving their boxes."""
    crops, views = crop_samples(samples, size_px, padding, rgbd=rgbd)
    relief = np.where(crops[..., 3] > 0, crops[..., 3] - 128.0, 127) / 127 if rgbd else np.zeros(crops.shape[:3], "f2")
    pixels = np.concatenate([crops[..., :3], ((relief / RELIEF_RANGE + 0.5) * 255).astype(np.uint8)[..., None]], -1)
    edges, turns = (np.concatenate([getattr(view, name) for view in views]) for name in ("edges", "turn_xyzw"))
    sizes = edges[:, 2:] - edges[:, :2]
    angles = np.arange(32) * (2 * np.pi / 32)
    rounded_box = np.stack([np.cos(angles), np.sin(angles)], 1)
    rounded_box = np.sign(rounded_box) * np.abs(rounded_box) ** 0.8
    return Sprites(
        np.ascontiguousarray(pixels.transpose(0, 3, 1, 2)),
        rotations.multiply(rotations.invert(turns), np.array([sample.quaternion_xyzw for sample in samples])),
        rounded_box * (sizes / sizes.max(1, keepdims=True) / padding)[:, None],
        np.zeros((len(samples), 2)),
        np.array([view.half_side[0] if sample.camera else 0 for sample, view in zip(samples, views, strict=True)]),
        np.zeros(len(samples)),
    )
