"""Render the demo clip. It needs ffmpeg.

Run from the repository's root: python models/make_demo.py YCB_FOLDER
"""

import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np

from posert import Camera
from posert.arrays import Array
from posert.geometry import rotations
from posert.model.model import BUILT_IN
from posert.render.generated.patterns import clouds
from posert.render.mesh import Mesh
from posert.render.mesh_files import load_object
from posert.render.raycast import Renderer
from posert.render.scene import draw_scene

FRAMES = 120


def table() -> Mesh:
    """Return a square of wooden planks. Training never shows one."""
    rng = np.random.default_rng(1)
    grain = [
        cv2.resize(clouds(256, rng)[:24, :, 0], (1024, 128)) * 9 + rng.normal(0, 7) - 40 * (np.arange(128) < 2)[:, None]
        for _ in range(8)
    ]
    wood = (np.vstack(grain)[..., None] + [120, 160, 195]).clip(0, 255).astype(np.uint8)
    corners, faces = np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * 0.999, np.array([[0, 1, 2], [0, 2, 3]])
    vertices = np.column_stack([corners - 0.5, np.zeros(4)]) * 1.1
    return Mesh(vertices, faces, np.ones((2, 3, 3), np.float32), corners[faces], (wood,), np.zeros(2, int))


def standing(mesh: Mesh, x: float, y: float, heading_deg: float) -> tuple[Array, Array]:
    """Return the pose of a mesh that stands on the table."""
    rotation = rotations.to_matrix(rotations.from_rotvec(np.array([0, 0, np.radians(heading_deg)])))
    return rotation, np.array([x, y, 0]) - rotation @ [*mesh.centre_m[:2], mesh.bounds_m[0, 2]]


def main(ycb: Path) -> None:
    """Circle the three objects while the paper box spins."""
    camera, rng = Camera.load(BUILT_IN.with_name("demo.yaml")), np.random.default_rng(0)
    paths = Path("docs/paper_box.glb"), ycb / "mustard_bottle/textured.obj", ycb / "cracker_box/textured.obj"
    renderers, floor = [Renderer(load_object(path)) for path in paths], Renderer(table())
    wall = np.linspace([95, 85, 80], [140, 130, 125], 480).astype(np.uint8)[:, None].repeat(640, 1)
    raw = "-f rawvideo -pix_fmt bgr24 -s 640x480 -r 30 -i - -pix_fmt yuv420p -crf 25 -map_metadata -1"
    ffmpeg = ["ffmpeg", "-y", "-loglevel", "error", *raw.split(), str(BUILT_IN.with_name("demo.mp4"))]
    frames = []
    for time in np.linspace(0, 1, FRAMES):
        view = rotations.to_matrix(
            rotations.from_angles(np.array([36 * time - 18, 24 + 10 * time, 4 * np.sin(5 * time)]))
        )
        away = np.array([0, 0.06, 0.72])
        places = (0, -0.15, 20 + 200 * time), (-0.18, 0.02, 30), (0.16, 0.08, 65)
        poses = [standing(renderer.mesh, *place) for renderer, place in zip(renderers, places, strict=True)]
        placed = [(each, view @ turn, view @ at + away) for each, (turn, at) in zip(renderers, poses, strict=True)]
        image = draw_scene(placed, camera, draw_scene([(floor, view, away)], camera, wall).image_bgr).image_bgr
        frames.append((image + rng.normal(0, 1.5, image.shape)).clip(0, 255).astype(np.uint8))
    subprocess.run(ffmpeg, input=np.array(frames).tobytes(), check=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
