"""Scenes with known poses, and the commands as users run them."""

import csv
import subprocess
import sys
from functools import cache
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import pytest

from posert import Camera, Pose
from posert.geometry import rotations
from posert.render.generated.patterns import pattern
from posert.render.mesh_files import load_object
from posert.render.raycast import Renderer
from posert.render.scene import draw_scene

ROOT = Path(__file__).parents[1]
BOX = ROOT / "docs" / "paper_box.glb"
DATA = ROOT.parent / "shared" / "data"
CAMERA = Camera(560, 562, 322, 238)
needs_data = pytest.mark.skipif(not DATA.exists(), reason="the real data sets are not here")


class Shot(NamedTuple):
    image: np.ndarray
    depth_m: np.ndarray
    box: np.ndarray
    quaternion: np.ndarray
    translation_m: np.ndarray


@cache
def box_renderer():
    return Renderer(load_object(BOX))


@cache
def background(seed=0):
    return cv2.resize(pattern(256, np.random.default_rng(seed), 40), (640, 480))


def scene_of(pose, translation_m, camera=CAMERA, renderer=None, seed=0):
    """`pose` is a quaternion, or azimuth, elevation and theta."""
    quaternion = rotations.from_angles(np.array(pose, float)) if len(pose) == 3 else np.array(pose)
    placed = renderer or box_renderer(), rotations.to_matrix(quaternion), np.array(translation_m, float)
    scene = draw_scene([placed], camera, background(seed))
    return Shot(scene.image_bgr, scene.depth_m, scene.boxes_xyxy[0], quaternion, placed[2])


def random_shots(count, seed=0, renderer=None):
    rng = np.random.default_rng(seed)
    for index in range(count):
        place = rng.uniform([-0.12, -0.08, 0.4], [0.12, 0.08, 0.7])
        yield scene_of(rotations.normalise(rng.normal(size=4)), place, renderer=renderer, seed=index % 5)


def write_labelled(folder, shots, label="paper_box", depth=False):
    folder.mkdir(exist_ok=True)
    with (folder / "labels.csv").open("w", newline="") as file:
        rows = csv.writer(file)
        file.write("image,label,xmin,ymin,xmax,ymax,qx,qy,qz,qw,tx,ty,tz,fx,fy,cx,cy,depth\r\n")
        for index, shot in enumerate(shots):
            cv2.imwrite(str(folder / f"{index}.jpg"), shot.image)
            if depth:
                (folder / "depth").mkdir(exist_ok=True)
                cv2.imwrite(str(folder / f"depth/{index}.png"), np.rint(shot.depth_m * 1000).astype(np.uint16))
            numbers = [*shot.box, *shot.quaternion, *shot.translation_m, CAMERA.fx, CAMERA.fy, CAMERA.cx, CAMERA.cy]
            rows.writerow([f"{index}.jpg", label, *map(float, numbers), f"depth/{index}.png" * depth])
    return folder / "labels.csv"


def argv(name, *arguments, prelude=""):
    return [sys.executable, "-c", f"{prelude}\nfrom posert.cli.{name} import main\nmain()", *map(str, arguments)]


def blocking(*modules):
    """A prelude under which some modules are not installed."""
    return f"import sys\nsys.modules.update(dict.fromkeys({modules!r}))"


def command(name, *arguments, status=0, prelude="", **options):
    result = subprocess.run(argv(name, *arguments, prelude=prelude), capture_output=True, text=True, **options)
    assert result.returncode == status, result.stderr
    assert "Traceback" not in result.stderr
    return result


def matrix_of(shot):
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = rotations.to_matrix(shot.quaternion), shot.translation_m
    return matrix


def start_near(shot, rng, degrees=10, share=0.03, label="paper_box"):
    """A pose that is off by an angle and by a share of the distance."""
    matrix, (axis, away) = matrix_of(shot), rotations.normalise(rng.normal(size=(2, 3)))
    matrix[:3, :3] = cv2.Rodrigues(axis * np.radians(degrees))[0] @ matrix[:3, :3]
    matrix[:3, 3] += away * share * np.linalg.norm(shot.translation_m)
    return Pose.from_matrix(label, matrix)


def error_of(pose, shot):
    """Degrees and metres."""
    angle_deg = rotations.angle_deg(pose.quaternion_xyzw, shot.quaternion)
    return float(angle_deg), float(np.linalg.norm(pose.translation_m - shot.translation_m))
