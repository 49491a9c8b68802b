"""Data sets in the layout of the BOP benchmark."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from posert.arrays import Array
from posert.data.images import list_images
from posert.data.sample import Sample
from posert.errors import InputError
from posert.geometry import rotations
from posert.geometry.camera import Camera
from posert.geometry.symmetry import Symmetry


@dataclass(frozen=True, eq=False)
class BopObject:
    """What `models_info.json` says of an object."""

    bounds_m: Array
    diameter_m: float
    symmetry: Symmetry


def find_scenes(folder: Path) -> list[Path]:
    """Return the scenes of a scene folder, of a split, or of a data set's test split (else its only one)."""
    for pattern in ("", "*/", "test*/*/", "*/*/"):
        if scenes := sorted(path.parent for path in folder.glob(pattern + "scene_gt.json")):
            if len(splits := {scene.parent.name for scene in scenes}) > 1:
                raise InputError(f"{folder} holds several splits ({', '.join(sorted(splits))}). Pass one of them.")
            return scenes
    return []


def read_bop(folder: Path) -> list[Sample]:
    """Read every annotation, labelled `obj_000001` and so on, with `visible`, `scene`, `frame` and `obj_id`."""
    try:
        return [sample for scene in find_scenes(folder) for sample in _read_scene(scene)]
    except (KeyError, IndexError, TypeError, AttributeError, ValueError) as error:
        raise InputError(f"{folder} does not follow the BOP format: {error!r}") from error


def _read_scene(scene: Path) -> list[Sample]:
    poses, infos, cameras = (_json(scene / f"scene_{name}.json") for name in ("gt", "gt_info", "camera"))
    images = {int(path.stem): path for path in list_images(scene / ("rgb" if (scene / "rgb").is_dir() else "gray"))}
    samples = []
    for frame, annotations in poses.items():
        k, depth = cameras[frame]["cam_K"], scene / "depth" / f"{int(frame):06d}.png"
        for pose, info in zip(annotations, infos[frame], strict=True):
            x, y, width, height = info["bbox_obj"]
            if width <= 0 or height <= 0:
                continue
            label = f"obj_{pose['obj_id']:06d}"
            columns = {"label": label, "visible": info["visib_fract"], "scene": scene.name, "frame": frame}
            samples.append(
                Sample(
                    images[int(frame)],
                    label,
                    np.array([x, y, x + width, y + height], float),
                    rotations.from_matrix(np.reshape(pose["cam_R_m2c"], (3, 3))),
                    np.ravel(pose["cam_t_m2c"]) / 1000,
                    Camera(k[0], k[4], k[2], k[5]),
                    depth if depth.exists() else None,
                    cameras[frame].get("depth_scale", 1.0) / 1000,
                    {name: str(value) for name, value in (columns | {"obj_id": pose["obj_id"]}).items()},
                )
            )
    return samples


def read_bop_objects(folder: Path) -> dict[str, BopObject]:
    """Read the `models_info.json` that belongs to a data set, split or scene folder, if there is one."""
    candidates = [root / "models" / "models_info.json" for root in (folder, *folder.resolve().parents[:2])]
    path = next((path for path in candidates if path.exists()), None)
    try:
        return {f"obj_{int(key):06d}": _object(info) for key, info in _json(path).items()} if path else {}
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        raise InputError(f"{path} does not follow the BOP format: {error!r}") from error


def _object(info: dict[str, Any]) -> BopObject:
    low, size = (np.array([info[f"{name}_{axis}"] for axis in "xyz"]) / 1000 for name in ("min", "size"))
    turns = [rotations.from_matrix(np.reshape(m, (4, 4))[:3, :3]) for m in info.get("symmetries_discrete", [])]
    axes = [rotations.normalise(np.array(spin["axis"], float)) for spin in info.get("symmetries_continuous", [])]
    symmetry = Symmetry.generated_by(turns, axes[0] if axes else None, low + size / 2)
    return BopObject(np.stack([low, low + size]), info["diameter"] / 1000, symmetry)


def _json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path}: {error}") from error
