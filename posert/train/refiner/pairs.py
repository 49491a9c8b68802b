"""Training pairs: the runtime's own drawing at a wrong pose, and a scene that shows the true one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from posert.arrays import Array
from posert.geometry import rotations
from posert.render.shape import Shape
from posert.render.splat import PADDING, Drawing, draw
from posert.runtime.refine import pairs as inputs
from posert.train.refiner.scenes import SceneMaker
from posert.train.refiner.starts import pick_kinds, random_start
from posert.train.synth.batch_random import BatchRandom
from posert.train.synth.sprite_bank import SpriteBank

_MATCH_DEG, _MATCH_ZOOM, _MATCH_SHIFT = 15.0, 0.07, 0.06  # the shift is a share of the picture's side
_REACH_DEG = 42.0
_REPRINTED, _VISIBLE_CHANGE = 0.35, 0.1


class Pairs(NamedTuple):
    """A batch for the refiner. Cells and changes are as in `runtime.refine`."""

    images: Tensor
    """(n, channels, size, size) from 0 to 255."""
    cells: Tensor
    """(n, 4, cells)"""
    offsets: Tensor
    """(n, 2, cells) from each cell to where its part of the object truly is."""
    visible: Tensor
    """(n, cells) whether it shows there."""
    changes: Tensor
    """(n, 6) from the start to the truth."""
    focal_px: Tensor
    labels: Tensor
    """(n, 2) whether the start matches, and whether it is in reach."""

    def part(self, index: int, count: int) -> Pairs:
        """Return one of `count` runs of rows."""
        return Pairs(*(each.chunk(count)[index] for each in self))

    def turned(self) -> Pairs:
        """Return the pairs rolled by a quarter turn, which takes (x, y) to (-y, x)."""
        side = self.images.shape[-1] // inputs.CELL_PX
        cells, offsets, visible = (
            each.unflatten(-1, (side, side)).rot90(-1, (-2, -1)).flatten(-2)
            for each in (self.cells, self.offsets, self.visible)
        )
        images, changes = self.images.permute(0, 2, 3, 1).rot90(-1, (1, 2)).contiguous(), self.changes.clone()
        images = images.permute(0, 3, 1, 2)
        for values, x in ((images, inputs.NORMAL_X), (cells, 0), (offsets, 0), (changes, 0), (changes, 3)):
            values[:, x], values[:, x + 1] = 256 * (values is images) - values[:, x + 1], values[:, x].clone()
        return Pairs(images, cells, offsets, visible, changes, self.focal_px, self.labels)


class Drawn(NamedTuple):
    """A start, seen through a camera that faces it, and the way from there to the truth."""

    kind: str
    obj: int
    rotation: Array
    distance: float
    drawing: Drawing
    cells: Array
    offsets: Array
    change: Array
    to_sprite: Array
    """(3, 3) from pixels, counted from the drawing's corner, to sprite coordinates."""
    half_side: float
    """The sprite's, on the plane z = 1."""

    @property
    def is_there(self) -> bool:
        """Whether the scene shows the thing that is drawn."""
        return self.kind not in ("other", "absent", "reprinted")


class Staged(NamedTuple):
    """Drawings, and the scenes that their cameras see."""

    drawn: list[Drawn]
    layers: Tensor
    """(n, 9, size, size) the true objects, unlit."""
    crops: Array
    shown: Tensor
    """(n, 1, size, size) where the true objects show."""
    orders: list[Array]
    """How each object's colour channels were shuffled in its scene."""
    rng: np.random.Generator


class PairMaker:
    """Makes batches from objects' shapes and their sprites."""

    def __init__(self, shapes: Sequence[Shape], bank: SpriteBank, scenes: SceneMaker) -> None:
        self.shapes, self.bank, self.scenes = shapes, bank, scenes
        self._rotations = rotations.to_matrix(bank.quaternions_xyzw.cpu().double().numpy())
        self._objects, self._axes, self._half_sides, self._distances = (
            each.cpu().numpy() for each in (bank.objects, bank.axes, bank.half_sides, bank.distances_radii)
        )

    def stage(self, count: int, size_px: int, padding: float = PADDING, shuffled_share: float = 0.0) -> Staged:
        """Draw `count` starts and make their scenes, with torch's generator."""
        rng = np.random.default_rng(int(torch.randint(2**62, ())))
        rows, kinds = rng.integers(len(self._objects), size=count), pick_kinds(count, rng)
        drawn = [self._draw(row, kind, size_px, padding, rng) for row, kind in zip(rows.tolist(), kinds, strict=True)]
        to_sprite = self._tensor([each.to_sprite for each in drawn])
        layers = self._true_layers(rows, to_sprite, size_px)
        layers[torch.tensor([kind == "absent" for kind in kinds]), 8] = 0
        for row in self._reprint(layers, rows, to_sprite, [k == "fine" and rng.random() < _REPRINTED for k in kinds]):
            drawn[row] = drawn[row]._replace(kind="reprinted")
        orders = [rng.permutation(3) if rng.random() < shuffled_share else np.arange(3) for _ in kinds]
        shuffled = layers[torch.arange(count)[:, None], torch.from_numpy(np.array(orders))]
        return Staged(drawn, layers, *self.scenes(torch.cat([shuffled, layers[:, 3:]], 1), rng), orders, rng)

    def _reprint(self, layers: Tensor, rows: Array, to_sprite: Tensor, marks: Sequence[bool]) -> list[int]:
        """Give marked objects the print of another of their sides, as a box has when it is half a turn off.

        Few generated objects are symmetric in shape alone, so wrong starts seldom show this by themselves.
        Returns those whose looks that changes.
        """
        chosen = np.flatnonzero(marks)
        if not len(chosen):
            return []
        other = self._true_layers(rows[chosen] ^ 1, to_sprite[chosen], layers.shape[-1])  # views come in even numbers
        own, mask = layers[chosen, :3], layers[chosen, 8:]
        area = mask.sum((2, 3), keepdim=True) + 1
        reprinted = (other[:, :3] + (1 - other[:, 8:]) * own.sum((2, 3), keepdim=True) / area) * mask
        change = functional.avg_pool2d(reprinted - own, 2).abs().mean(1).sum((1, 2)) * 4 / area.flatten()
        is_changed = (change > _VISIBLE_CHANGE).cpu().numpy()
        layers[chosen[is_changed], :3] = reprinted[is_changed]
        return list(chosen[is_changed])

    def _tensor(self, values: Sequence[Array]) -> Tensor:
        return torch.from_numpy(np.array(values, np.float32)).to(self.bank.pixels.device)

    def __call__(self, count: int, size_px: int) -> Pairs:
        """Return `count` pairs to train on."""
        drawn, layers, crops, shown, orders, rng = self.stage(count, size_px, shuffled_share=0.7)
        kinds, device = [each.kind for each in drawn], layers.device
        cells, offsets, changes = map(self._tensor, zip(*((d.cells, d.offsets, d.change) for d in drawn), strict=True))
        images = np.empty((count, size_px, size_px, inputs.CHANNELS), np.uint8)
        for each, kind, order, crop, image in zip(drawn, kinds, orders, crops, images, strict=True):
            _repaint(each.drawing, order, crop, kind, rng)
            inputs.pair(crop, each.drawing, image)
        axes = torch.tensor([each.drawing.axis_px for each in drawn], device=device)
        places = (cells[:, :2] + offsets + axes[..., None]) * (2 / size_px) - 1
        spots = torch.cat([shown, layers[:, 8:]], 1)
        spots = functional.grid_sample(functional.avg_pool2d(spots, 4), places.mT[:, None], align_corners=False)[
            :, :, 0
        ]
        is_same = torch.tensor([each.is_there for each in drawn], device=device)
        angle_deg = changes[:, :3].norm(dim=1).rad2deg()
        is_placed = (changes[:, 5].abs() < _MATCH_ZOOM) & (changes[:, 3:5].norm(dim=1) < _MATCH_SHIFT * size_px)
        labels = (
            torch.stack([(angle_deg < _MATCH_DEG) & is_placed, angle_deg < _REACH_DEG], 1) & is_same[:, None]
        ).float()
        return Pairs(
            torch.from_numpy(images).to(device).permute(0, 3, 1, 2).float(),
            cells,
            offsets,
            (spots[:, 0] / (spots[:, 1] + 1e-3)).clamp(0, 1),
            changes,
            torch.tensor([each.drawing.focal_px for each in drawn], device=device),
            labels,
        )

    def _draw(self, row: int, kind: str, size_px: int, padding: float, rng: np.random.Generator) -> Drawn:
        """Draw a start through a camera that faces it, at any roll, and work out where each cell belongs."""
        true, rotation, distance = self.shapes[self._objects[row]], self._rotations[row], float(self._distances[row])
        obj = int(rng.integers(len(self.shapes)) if kind == "other" else self._objects[row])
        shape = self.shapes[obj]
        start = random_start(kind, true, shape, rotation, distance, rng)
        turn = rotations.facing(start.centre) @ cv2.Rodrigues(np.array([0, 0, rng.uniform(0, 2 * np.pi)]))[0]
        start_distance = float(np.linalg.norm(start.centre))
        drawing = draw(shape, turn.T @ start.rotation, start_distance, size_px, padding * rng.uniform(0.92, 1.1))
        cells, focal_px = inputs.cells_of(drawing), drawing.focal_px

        correction, middle_px = (
            turn.T @ rotation @ start.rotation.T @ turn,
            turn[2] * (distance / start_distance * focal_px),
        )
        points = np.vstack([cells[:2] * (1 + cells[2] / focal_px), cells[2]])
        moved = correction @ points + middle_px[:, None]
        offsets = moved[:2] / np.maximum(moved[2] / focal_px, 0.1) - cells[:2]
        change = np.concatenate([cv2.Rodrigues(correction)[0][:, 0], middle_px[:2], [middle_px[2] / focal_px - 1]])
        (x, y), (across, down), step = drawing.axis_px, self._axes[row], 1 / self._half_sides[row]
        to_sprite = (
            np.array([[step, 0, across], [0, step, down], [0, 0, 1]])
            @ turn
            @ [[1, 0, -x], [0, 1, -y], [0, 0, focal_px]]
        )
        return Drawn(
            kind,
            obj,
            turn.T @ start.rotation,
            start_distance,
            drawing,
            cells,
            offsets,
            change,
            to_sprite,
            float(1 / step),
        )

    def _true_layers(self, rows: Array, to_sprite: Tensor, size_px: int) -> Tensor:
        """Warp sprites into the drawings' cameras. Some are bent a little, as no real object is quite its mesh."""
        random, steps = BatchRandom(len(rows), to_sprite.device), torch.arange(0.5, size_px, device=to_sprite.device)
        columns = to_sprite[..., None, None]
        places = columns[:, :, 0] * steps + (columns[:, :, 1] * steps[:, None] + columns[:, :, 2])
        bend = random.field(6, size_px, 2) * (random.uniform(0, 0.02) * random.happens(0.3))
        grid = (places[:, :2] / places[:, 2:] + bend).permute(0, 2, 3, 1)
        sprites = self.bank.pixels[torch.from_numpy(rows)].float()
        return functional.grid_sample(sprites, grid, padding_mode="border", align_corners=False).div_(255)


def _repaint(drawing: Drawing, order: Array, crop: Array, kind: str, rng: np.random.Generator) -> None:
    """Give a drawing the scene's colours, with a scan's faults; or no colour, or a wrong one."""
    chance, paint = rng.random(), drawing.paint[..., order].astype(np.float32)
    if chance < 0.22 and kind != "reprinted":
        drawing.paint[..., :3] = 0
        return
    if kind in ("other", "absent") and chance < 0.6:  # a false detection is usually of the right colour
        wanted = np.array(cv2.mean(crop, drawing.mask)[:3]) + 20
        paint *= wanted / wanted.mean() * 130 / (np.array(cv2.mean(paint, drawing.mask)[:3]) + 1)
    elif chance > 0.96 and kind != "reprinted":
        paint[:] = rng.uniform(50, 220, 3)
    if rng.random() < 0.25:
        weights = cv2.GaussianBlur(drawing.mask / np.float32(255), (0, 0), blur_px := rng.uniform(0.5, 1.5))[..., None]
        paint = cv2.GaussianBlur(paint * (drawing.mask[..., None] > 0), (0, 0), blur_px) / (weights + 1e-4)
    if rng.random() < 0.5:  # the light under which it was scanned
        blotches = cv2.resize(rng.normal(1, rng.uniform(0, 0.12), (8, 8)).astype(np.float32), drawing.mask.shape)
        slope = rng.normal(0, 0.18 / 127, 4).astype(np.float32)
        paint *= (blotches + (drawing.surface - np.float32(128)) @ slope)[..., None]
    drawing.paint[..., :3] = paint.clip(20, 255) * (drawing.mask[..., None] > 0)
