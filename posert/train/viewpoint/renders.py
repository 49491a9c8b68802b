"""An endless supply of renders of categories, posed, painted and cut as their photographs are."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
import torch

from posert.arrays import Array
from posert.data.images import read_image
from posert.data.sample import Sample, by_frame
from posert.errors import InputError
from posert.geometry import boxes
from posert.geometry.crop import crop, face_boxes
from posert.render.generated.liveries import Donor, draw_category, without_objects
from posert.render.mesh import Mesh
from posert.render.mesh_files import MESH_SUFFIXES, read_mesh
from posert.render.sprites import Sprites
from posert.train.synth.sprite_bank import SpriteBank
from posert.train.workers import spread

_VIEWS_PER_SHAPE = 32
_MOST_DONORS = 600
_SCENERY_PX = 160
_CUT_SHARE = 0.3


class CategoryRenders:
    """Draws banks of views. Each bank has new shapes, so a longer run sees more of them."""

    def __init__(
        self, cad: Path, samples: Sequence[Sequence[Sample]], size_px: int, seed: int, device: torch.device
    ) -> None:
        """`samples` are each category's photographs, without those that are held out."""
        self._size_px, self._seed, self._device = size_px, seed, device
        self._models = [_read_models(cad / rows[0].label) for rows in samples]
        everything = {frame[0].image: frame for frame in by_frame(row for rows in samples for row in rows)}
        self._donors: list[list[Donor]] = []
        scenery = []
        for rows in samples:
            self._donors.append([])
            for frame in by_frame(rows[:: -(-len(rows) // _MOST_DONORS)]):
                image = read_image(frame[0].image)
                self._donors[-1] += [_donor(image, row, size_px) for row in frame]
                taken = np.array([row.box_in(image) for row in everything[frame[0].image]])
                scenery.append((len(self._donors) - 1, without_objects(image, taken, _SCENERY_PX)))
        categories, pictures = zip(*scenery, strict=True)
        self._scenery = torch.from_numpy(np.array(pictures)).permute(0, 3, 1, 2).contiguous().to(device)
        self._scenery_counts = torch.tensor(categories, device=device).bincount()

    def bank(self, number: int, views: int) -> SpriteBank:
        """Draw about `views` views, evenly of all categories. The same number gives the same bank."""
        rng, count = np.random.default_rng([self._seed, number]), len(self._models)
        each = min(-(-views // count), _VIEWS_PER_SHAPE)
        categories = list(range(count)) * max(round(views / count / each), 1)
        picks = [
            [self._donors[category][row] for row in rng.integers(len(self._donors[category]), size=each)]
            for category in categories
        ]
        jobs = [
            (self._models[category], donors, self._size_px, int(rng.integers(2**31)))
            for category, donors in zip(categories, picks, strict=True)
        ]
        drawn = spread(draw_category, jobs, views * (self._size_px / 72) ** 2 * 0.001)
        cut = [_truncated(sprites, donors, rng) for sprites, donors in zip(drawn, picks, strict=True)]
        return SpriteBank(cut, categories, [False] * len(cut), self._device)

    def scenery(self, categories: torch.Tensor) -> torch.Tensor:
        """Return (n, 3, size, size) places where each category was photographed, from 0 to 1."""
        counts = self._scenery_counts
        within = (torch.rand(len(categories), device=self._device) * counts[categories]).long()
        return self._scenery[(counts.cumsum(0) - counts)[categories] + within] / 255


def _read_models(folder: Path) -> list[Mesh]:
    paths = [path for path in sorted(folder.glob("*")) if path.suffix.lower() in MESH_SUFFIXES]
    if not paths:
        raise InputError(f"{folder} holds no CAD models. --cad takes one folder of meshes per category.")
    return [read_mesh(path, shape_only=True) for path in paths]


def _donor(image: Array, sample: Sample, size_px: int) -> Donor:
    assert sample.quaternion_xyzw is not None
    box = sample.box_in(image)
    size = box[2:] - box[:2]
    size_wh = np.maximum(size * (size_px / size.max()), 2).astype(int).tolist()
    return Donor(
        cv2.resize(crop(image, face_boxes(box[None], None, 1, 1), size_px)[0], size_wh), sample.quaternion_xyzw
    )


def _truncated(sprites: Sprites, donors: Sequence[Donor], rng: np.random.Generator) -> Sprites:
    """Cut some boxes towards the shape of their donor's, as truncation and occlusion do."""
    low, high = np.split(boxes.around(sprites.outlines), 2, 1)
    real_aspects = np.array([donor.box_bgr.shape[1] / donor.box_bgr.shape[0] for donor in donors])
    ratio = (real_aspects / ((high - low)[:, 0] / (high - low)[:, 1])) ** (rng.random(len(low)) < _CUT_SHARE)
    cut = (high - low) * (1 - np.stack([ratio, 1 / ratio], 1).clip(0.5, 1))
    low = low + cut * rng.random(cut.shape)
    high = low + np.ptp(sprites.outlines, axis=1) - cut
    return sprites._replace(outlines=sprites.outlines.clip(low[:, None], high[:, None]))
