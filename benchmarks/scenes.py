"""The frames that are timed. Without the data sets, the demo clip stands in for the real ones."""

import itertools
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import cv2
import numpy as np

from posert import Camera, PoseEstimator, open_source
from posert.arrays import Array
from posert.data.datasets import read_dataset
from posert.data.images import read_image
from posert.data.sample import by_frame
from posert.geometry import rotations
from posert.model.model import BUILT_IN
from posert.render.generated.patterns import pattern
from posert.render.mesh_files import load_object
from posert.render.raycast import Renderer
from posert.render.scene import draw_scene

ROOT = Path(__file__).parents[1]
DATA = ROOT.parent / "shared" / "data"
PAPER_BOX = ROOT / "docs" / "paper_box.glb"
SIZES = {"vga": (640, 480), "1080p": (1920, 1080), "4k": (3840, 2160)}
CLIP_FRAMES = 33  # three in which tracks start, and two rounds from one detection to the next
_STILLS = 6
_NO_BOXES = np.zeros((0, 4))
_CRACKER_BOX = np.s_[:64, :80]


@dataclass(frozen=True)
class Shot:
    """A frame with its camera and its objects' boxes."""

    image: Array
    camera: Camera
    boxes: Array
    depth_m: Array | None = None

    def at_size(self, size: str) -> "Shot":
        """Scale to one of `SIZES`, repeating the edge to fill its shape."""
        (width, height), camera = SIZES[size], self.camera
        scale = min(width / self.image.shape[1], height / self.image.shape[0])
        image = cv2.resize(self.image, None, fx=scale, fy=scale)
        image = cv2.copyMakeBorder(image, 0, height - image.shape[0], 0, width - image.shape[1], cv2.BORDER_REPLICATE)
        scaled = Camera(camera.fx * scale, camera.fy * scale, camera.cx * scale, camera.cy * scale)
        return Shot(image, scaled, self.boxes * scale, self.depth_m)


@cache
def stills(name: str, least_objects: int, count: int = _STILLS) -> list[Shot]:
    """Return frames from all through a data set."""
    if not DATA.exists():
        with PoseEstimator(backend="cpu") as finder:
            found = [(shot, finder.estimate(shot.image)) for shot in _demo()[::5][:count]]
        return [Shot(shot.image, shot.camera, np.array([pose.box_xyxy for pose in poses])) for shot, poses in found]
    groups, shots = [group for group in by_frame(read_dataset(DATA / name)) if len(group) >= least_objects], []
    for group in groups[:: len(groups) // count][:count]:
        image = read_image(group[0].image)
        camera = group[0].camera or Camera.from_fov(60, image.shape[1], image.shape[0])
        shots.append(Shot(image, camera, np.array([row.box_in(image) for row in group])))
    return shots


@cache
def bottle_video(*, with_depth: bool, first: int = 80, count: int = CLIP_FRAMES) -> list[Shot]:
    """A robot lifts the mustard bottle. Every fourth frame has depth, and `with_depth` takes only those.

    A cracker box in one corner is painted out, so that exactly one object is in view.
    """
    if not DATA.exists():
        return turning_boxes(1) if with_depth else _demo()
    with open_source(DATA / "mustard-video", depth=with_depth) as video:
        frames = (each for each in itertools.islice(video, first, None) if each.depth_m is not None or not with_depth)
        shots = [Shot(f.image_bgr, f.camera, _NO_BOXES, f.depth_m) for f in itertools.islice(frames, count) if f.camera]
    for shot in shots:
        shot.image[_CRACKER_BOX] = 50
    return shots


@cache
def turning_boxes(count: int) -> list[Shot]:
    """Render up to ten paper boxes that turn and drift, since no real clip has ten known objects."""
    renderer, camera = Renderer(load_object(PAPER_BOX)), Camera(560, 560, 320, 240)
    background, shots = cv2.resize(pattern(256, np.random.default_rng(0), 20), SIZES["vga"]), []
    pitch_m = 2.1 * renderer.mesh.radius_m
    for frame in range(CLIP_FRAMES):
        placed = []
        for index in range(count):
            turn = rotations.to_matrix(rotations.from_angles(np.array([30 + 33.0 * index + frame, 25, 0])))
            row, column = divmod((index + 5) % 12, 4)
            place = np.array([column - 1.5 + frame / 300, row - 1, 4.2]) * pitch_m
            placed.append((renderer, turn, place - turn @ renderer.mesh.centre_m))
        scene = draw_scene(placed, camera, background)
        shots.append(Shot(scene.image_bgr, camera, _NO_BOXES, scene.depth_m))
    return shots


@cache
def _demo() -> list[Shot]:
    camera = Camera.load(BUILT_IN.with_name("demo.yaml"))
    with open_source(BUILT_IN.with_name("demo.mp4")) as clip:
        return [Shot(frame.image_bgr, camera, _NO_BOXES) for frame in itertools.islice(clip, CLIP_FRAMES)]
