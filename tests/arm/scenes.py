"""A pytest plugin that lets the runtime's tests run on aarch64, for which the ray caster has no wheel.

Run on the host, it stores each scene that the tests draw. Run under emulation, it reads them back.
"""

import hashlib
import os
import platform
import sys
from pathlib import Path
from unittest.mock import MagicMock

import numpy as np

FOLDER, IS_EMULATED = Path(os.environ["POSERT_SCENES"]), platform.machine() == "aarch64"

if IS_EMULATED:
    sys.modules.update({f"posert.render.{name}": MagicMock() for name in ("raycast", "mesh_files")})

from posert.render import scene  # noqa: E402


def from_host(key, make):
    """Return what `make` gave on the host."""
    path = FOLDER / f"{hashlib.sha256(repr(key).encode()).hexdigest()[:16]}.npz"
    if not IS_EMULATED:
        FOLDER.mkdir(exist_ok=True)
        np.savez(path, *make())
    return list(np.load(path).values())


def _draw_scene(placed, camera, background_bgr, draw=scene.draw_scene):
    poses = [(np.append(rotation, place).round(4) + 0.0).tolist() for _, rotation, place in placed]
    return scene.Scene(*from_host((poses, camera.fx, camera.cx), lambda: draw(placed, camera, background_bgr)))


scene.draw_scene = _draw_scene
