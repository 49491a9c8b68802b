"""Batches of photographs and of rendered colour-depth pairs, for the viewpoint network."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from posert.arrays import Array
from posert.data.sample import Sample
from posert.errors import InputError
from posert.geometry import boxes, rotations
from posert.render.mesh_files import MESH_SUFFIXES, read_mesh
from posert.render.sprites import Sprites
from posert.train.synth.batch_random import BatchRandom
from posert.train.synth.crops import CropAugmenter, Crops
from posert.train.synth.sprite_bank import SpriteBank, cut_photographs, draw_meshes
from posert.train.viewpoint.loss import Viewed

_VIEW_NOISE_DEG = (12, 4, 3)
_VIEWS_PER_SHAPE = 60
_MISSED_SHARE = 0.04
_MIRROR = torch.tensor([1.0, -1, -1, 1])


def render_categories(
    cad: Path, samples: Sequence[Sequence[Sample]], views: int, size_px: int, seed: int, device: torch.device
) -> SpriteBank:
    """Draw about `views` of each category's CAD models, stretched a little, posed and boxed as its photographs are."""
    rng, meshes, poses, aspects, categories = np.random.default_rng(seed), [], [], [], []
    for category, rows in enumerate(samples):
        folder = cad / rows[0].label
        models = [
            read_mesh(path, shape_only=True)
            for path in sorted(folder.glob("*"))
            if path.suffix.lower() in MESH_SUFFIXES
        ]
        if not models:
            raise InputError(f"{folder} holds no CAD models. --cad takes one folder of meshes per category.")
        angles = rotations.to_angles(np.array([row.quaternion_xyzw for row in rows]))
        sizes = np.array([(1, 1) if row.box_xyxy is None else row.box_xyxy[2:] - row.box_xyxy[:2] for row in rows])
        for index in range(-(-views // _VIEWS_PER_SHAPE)):
            picked = rng.integers(len(rows), size=min(views, _VIEWS_PER_SHAPE))
            meshes.append(models[index % len(models)].stretched(np.exp(rng.normal(0, 0.1, 3))))
            poses.append(rotations.from_angles(angles[picked] + rng.normal(0, _VIEW_NOISE_DEG, (len(picked), 3))))
            aspects.append(sizes[picked, 0] / sizes[picked, 1])
            categories.append(category)
    drawn = draw_meshes(meshes, poses, size_px, seed)
    return SpriteBank(
        [_truncated(each, aspect, rng) for each, aspect in zip(drawn, aspects, strict=True)],
        categories,
        [True] * len(drawn),
        device,
    )


def _truncated(sprites: Sprites, real_aspects: Array, rng: np.random.Generator) -> Sprites:
    """Cut each box towards the shape of the real one that gave its viewpoint, as truncation and occlusion do."""
    low, high = np.split(boxes.around(sprites.outlines), 2, 1)
    ratio = (real_aspects / ((high - low)[:, 0] / (high - low)[:, 1])) ** rng.random(len(low))
    cut = (high - low) * (1 - np.stack([ratio, 1 / ratio], 1).clip(0.5, 1))
    low = low + cut * rng.random(cut.shape)
    high = low + np.ptp(sprites.outlines, axis=1) - cut
    return sprites._replace(outlines=sprites.outlines.clip(low[:, None], high[:, None]))


class ViewpointData:
    """Stages both kinds of sample, mirrored at random."""

    def __init__(
        self,
        samples: Sequence[Sequence[Sample]],
        augmenter: CropAugmenter,
        rendered: SpriteBank | None,
        device: torch.device,
    ):
        self._augmenter, self._count, self.rendered = augmenter, len(samples), rendered
        sprites = [cut_photographs(rows, augmenter.size_px) for rows in samples]
        self.photographed = SpriteBank(sprites, range(len(samples)), [False] * len(samples), device)

    def crops(self, bank: SpriteBank, count: int, *, held_out: bool = False) -> Crops:
        """Return crops from one bank."""
        random = BatchRandom(count, bank.pixels.device)
        rows, missed = random.pick(bank.held_out if held_out else bank.trained), random.happens(_MISSED_SHARE).flatten()
        roll = random.normal(0.03 if held_out else 0.07).flatten()
        crops = self._augmenter.stage(bank, rows, roll, missed=missed, jitter=0.3 if held_out else 1.0)
        mirrored = random.happens(0.5)
        return crops._replace(
            images=torch.where(mirrored, crops.images.flip(3), crops.images),
            depth=torch.where(mirrored, crops.depth.flip(3), crops.depth),
            quaternions_xyzw=crops.quaternions_xyzw * torch.where(mirrored[:, 0, 0], _MIRROR.to(random.device), 1),
        )

    def batch(self, renders: int, photographs: int, blends: int = 0, progress: float = 0.0) -> Viewed:
        """Return a batch. Blends of two photographs show a student more than the few labelled ones can."""
        parts = [(self.rendered, renders), (self.photographed, photographs)]
        crops = Crops.join([self.crops(bank, count) for bank, count in parts if bank and count])
        images, device = crops.images, crops.images.device
        if blends:
            random = BatchRandom(blends, device)
            mix = (random.field(2, images.shape[-1]) + random.normal(1) - 1).sigmoid()
            images = torch.cat([images, torch.lerp(random.pick(images[renders:]), random.pick(images), mix)])
        angles = torch.tensor(rotations.to_angles(crops.quaternions_xyzw.cpu().numpy()), device=device)
        return Viewed(
            images, crops.objects.where(crops.objects >= 0, self._count), angles, crops.depth[:renders], progress
        )
