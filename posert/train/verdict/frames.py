"""Frames with known poses that training has not seen."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import torch

from posert.arrays import Array
from posert.codebooks import grid
from posert.data.images import read_image
from posert.data.sample import by_frame
from posert.geometry import boxes, rotations
from posert.geometry.camera import Camera
from posert.onboarding.training_object import TrainingObject
from posert.render.sprites import Sprites, draw_sprites
from posert.train.pictures import as_uint8
from posert.train.synth import sensor
from posert.train.synth.lighting import light, light_layers
from posert.train.synth.training_set import make_augmenter

OBJECTS_PER_FRAME = 4
LEAST_VISIBLE = 0.7
_WIDTH, _HEIGHT = 640, 480
_CAMERA = Camera(600, 600, 319.5, 239.5)
_SPRITE_PX = 128
_DISTANCES_RADII = (6.0, 18.0)  # objects then span 200 to 70 px
_CLUTTER_BEHIND, _CLUTTER_IN_FRONT = 6, 2
_UNSEEN_SEED = 2**32  # past any that --seed allows


class Truth(NamedTuple):
    """An object in a frame."""

    label: str
    box_xyxy: Array
    quaternion_xyzw: Array
    translation_m: Array | None
    counts: bool = True
    """Whether enough of it shows that it must be found."""


class Frame(NamedTuple):
    """What an estimator is given, and the right answer."""

    image_bgr: Array
    camera: Camera | None
    depth_m: Array | None
    truths: list[Truth]
    is_whole: bool = True
    """Whether the detector has not seen it either, so that finding things in it is a test."""


def photographed_frames(objects: Sequence[TrainingObject], most: int, *, rgbd: bool) -> Iterator[Frame]:
    """Yield the frames of up to `most` held-out photographs of each object."""
    held = [each.held_out_photographs() for each in objects]
    unseen = {sample for samples in held for sample in samples}
    whole = unseen.intersection(sample for each in objects for sample in each.full_frames())
    chosen = {sample for samples in held for sample in samples[:: -(-len(samples) // most) or 1]}
    for group in by_frame(sample for each in objects for sample in each.photographs):
        if chosen.intersection(group):
            image, truths = read_image(group[0].image), []
            for sample in group:
                assert sample.quaternion_xyzw is not None
                pose = sample.quaternion_xyzw, sample.translation_m
                truths.append(Truth(sample.label, sample.box_in(image), *pose, sample in unseen))
            is_whole = whole.issuperset(group)
            yield Frame(image, group[0].camera, group[0].read_depth() if rgbd else None, truths, is_whole)


def rendered_frames(
    objects: Sequence[TrainingObject], backgrounds: Sequence[Path], views: int, *, upright: bool, rgbd: bool
) -> Iterator[Frame]:
    """Yield frames that show each mesh at `views` new poses, among new clutter, lit and photographed as in training."""
    meshes = {each.label: each.mesh for each in objects if each.mesh}
    if not meshes:
        return
    rng = np.random.default_rng(_UNSEEN_SEED)
    torch.manual_seed(_UNSEEN_SEED)
    world = make_augmenter(_SPRITE_PX, list(meshes.values()), backgrounds, 0.04, _UNSEEN_SEED, torch.device("cpu"))
    clutter = light(world.clutter, torch.arange(len(world.clutter.pixels)), world.backgrounds).numpy()
    sprites, grid_xyzw = {}, grid.view_grid(1009, upright=upright)
    for label, mesh in meshes.items():
        turns = grid.rolled(rng.choice(grid_xyzw, views), rng.uniform(0, 2 * np.pi, views))
        sprites[label] = draw_sprites(mesh, turns, _SPRITE_PX, int(rng.integers(2**31)), 2, _DISTANCES_RADII)
    queue = [(label, view) for view in range(views) for label in meshes]
    at_once = min(2 * len(meshes), OBJECTS_PER_FRAME)
    for start in range(0, len(queue), at_once):
        canvas = _Canvas(world.backgrounds(1, _WIDTH, 2.5)[0].numpy())
        for sprite in rng.choice(clutter, _CLUTTER_BEHIND):
            canvas.scatter(sprite, rng.uniform(60, 220), rng)
        placed: list[tuple[Truth, int]] = []
        for quadrant, (label, view) in zip(rng.permutation(4), queue[start : start + at_once], strict=False):
            mesh, drawn = meshes[label], sprites[label]
            layers = torch.from_numpy(drawn.pixels[view : view + 1]) / 255
            lit = light_layers(layers, torch.tensor([mesh.colours_bgr is None]), world.backgrounds)[0].numpy()
            middle_px = (np.array(divmod(quadrant, 2)) + rng.uniform(0.3, 0.7, 2)) * [_WIDTH / 2, _HEIGHT / 2]
            facing = rotations.facing(np.append(_CAMERA.unproject(middle_px), 1))
            distance_m = drawn.distances_radii[view] * mesh.radius_m
            area_px = canvas.paste_view(lit, drawn, view, facing, distance_m, len(placed))
            rotation = facing @ rotations.to_matrix(drawn.quaternions_xyzw[view])
            translation_m = facing[:, 2] * distance_m - rotation @ mesh.centre_m
            box = boxes.around(_CAMERA.project(mesh.hull_m @ rotation.T + translation_m)) + 0.5
            placed.append((Truth(label, box, rotations.from_exact_matrix(rotation), translation_m), area_px))
        for sprite in rng.choice(clutter, _CLUTTER_IN_FRONT):
            canvas.scatter(sprite, rng.uniform(50, 130), rng)
        truths = [
            truth._replace(counts=bool((canvas.owners[:_HEIGHT] == index).sum() >= LEAST_VISIBLE * area_px))
            for index, (truth, area_px) in enumerate(placed)
        ]
        image = as_uint8(sensor.photograph(torch.from_numpy(canvas.colour).permute(2, 0, 1)[None], 0.7))[0]
        yield Frame(image[:_HEIGHT], _CAMERA, canvas.depth_m[:_HEIGHT] if rgbd else None, truths)


class _Canvas:
    """A square picture that lit sprites are laid on. Only the objects have depth."""

    def __init__(self, background: Array) -> None:
        self.colour = np.ascontiguousarray(background.transpose(1, 2, 0))
        self.depth_m = np.zeros(background.shape[1:], np.float32)
        self.owners = np.full(background.shape[1:], -1)

    def scatter(self, sprite: Array, side_px: float, rng: np.random.Generator) -> None:
        """Lay a sprite anywhere."""
        to_frame = np.diag([side_px / sprite.shape[-1]] * 2 + [1])
        to_frame[:2, 2] = rng.uniform(0, [_WIDTH, _HEIGHT]) - side_px / 2
        self._paste(sprite, to_frame, np.zeros_like(sprite[0]), -1)

    def paste_view(self, sprite: Array, drawn: Sprites, view: int, facing: Array, distance_m: float, owner: int) -> int:
        """Lay a view as the frame's camera sees it, if its own camera was turned by `facing`. Returns its area."""
        half_side, step = drawn.half_sides[view], 2 / _SPRITE_PX
        to_rays = np.diag([half_side * step] * 2 + [1])
        to_rays[:2, 2] = (step / 2 - 1 - drawn.axes[view]) * half_side
        across, down, first = facing[2] @ to_rays  # the frame's z, for each unit of the sprite's
        tilt = np.add.outer(down * np.arange(_SPRITE_PX), across * np.arange(_SPRITE_PX)) + first
        depth_m = distance_m * tilt * (1 + 2 * half_side * sprite[3] / sprite[4].clip(1e-3))
        return self._paste(sprite, _CAMERA.matrix @ facing @ to_rays, depth_m, owner)

    def _paste(self, sprite: Array, to_frame: Array, depth_m: Array, owner: int) -> int:
        side = sprite.shape[-1]
        corners = cv2.perspectiveTransform(np.array([[[0.0, 0], [side, 0], [0, side], [side, side]]]), to_frame)[0]
        left, top, right, bottom = np.rint(boxes.around(corners)).clip(0, _WIDTH).astype(int).tolist()
        to_window, window = np.array([[1, 0, -left], [0, 1, -top], [0, 0, 1]]) @ to_frame, np.s_[top:bottom, left:right]
        layer = np.dstack([*sprite[:3], sprite[4]])
        layer = cv2.GaussianBlur(layer, (0, 0), 0.4 * side / np.ptp(corners[:, 0]))  # against aliasing
        layer, depth_m = (
            cv2.warpPerspective(each, to_window, (right - left, bottom - top)) for each in (layer, depth_m)
        )
        self.colour[window] = layer[..., :3] + self.colour[window] * (1 - layer[..., 3:])
        is_solid = layer[..., 3] > 0.5
        self.owners[window][is_solid], self.depth_m[window][is_solid] = owner, depth_m[is_solid]
        return int(is_solid.sum())
