"""Data sets in the layout of the BOP benchmark."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from posert.arrays import Array
from posert.data.bop_json import blaming, camera_in, numbers, read_numbered, rotation_in
from posert.data.bop_objects import BopObject, bop_label, read_bop_objects
from posert.data.images import image_size, list_images, read_image
from posert.data.sample import Sample
from posert.errors import InputError
from posert.geometry.boxes import around

__all__ = ["BopObject", "find_scenes", "read_bop", "read_bop_objects"]

_POSES = re.compile(r"scene_gt((?!_info|_coco)(?:_\w+)?)\.json")


def find_scenes(folder: Path) -> list[Path]:
    """Return the scenes of a scene folder, of a split, or of a data set's test split (else its only one)."""
    for pattern in ("", "*/", "test*/*/", "*/*/"):
        if scenes := sorted(
            {path.parent for path in folder.glob(pattern + "scene_gt*.json") if _POSES.fullmatch(path.name)}
        ):
            if len(splits := {scene.parent.name for scene in scenes}) > 1:
                raise InputError(f"{folder} holds several splits ({', '.join(sorted(splits))}). Pass one of them.")
            return scenes
    return []


def read_bop(folder: Path) -> list[Sample]:
    """Read every annotation, labelled `obj_000001` and so on.

    The columns are `scene`, `frame` and `obj_id`, with `visible` if it is known and `sensor` if the files name one.
    """
    objects = cache(lambda: read_bop_objects(folder))
    return [
        sample
        for scene in find_scenes(folder)
        for path in sorted(scene.iterdir())
        if (name := _POSES.fullmatch(path.name)) and (not name[1] or (scene / f"scene_camera{name[1]}.json").exists())
        for sample in _read_scene(scene, name[1], objects)
    ]


def _read_scene(scene: Path, suffix: str, objects: Callable[[], dict[str, BopObject]]) -> Iterator[Sample]:
    """Read one sensor's files, whose names end in `suffix`."""
    poses_path, infos_path, cameras_path = (
        scene / f"scene_{name}{suffix}.json" for name in ("gt", "gt_info", "camera")
    )
    poses, cameras = read_numbered(poses_path), read_numbered(cameras_path)
    infos = read_numbered(infos_path) if infos_path.exists() else None
    names = [*(kind + suffix for kind in ("rgb", "gray", "color")), suffix[1:] or "rgb"]
    pictures = next((scene / name for name in names if (scene / name).is_dir()), scene / names[0])
    images, depths = _by_number(pictures), _by_number(scene / f"depth{suffix}")
    for frame, annotations in poses.items():
        if frame not in images:
            raise InputError(f"{poses_path} has frame {frame}, but {pictures} has no image of that number.")
        with blaming(f"{cameras_path}, frame {frame}"):
            camera, depth_unit_m = camera_in(cameras[frame])
            if camera is None:
                raise InputError("cam_K is missing.")
        with blaming(f"{poses_path}, frame {frame}"):
            columns = {"scene": scene.name, "frame": str(frame)} | ({"sensor": suffix[1:]} if suffix else {})
            shared = Sample(images[frame], "", None, None, None, camera, depths.get(frame), depth_unit_m, columns)
            samples = [_posed(shared, annotation) for annotation in annotations]
        if infos is None:
            masks = [
                [scene / f"{kind}{suffix}/{frame:06d}_{at:06d}.png" for kind in ("mask", "mask_visib")]
                for at in range(len(samples))
            ]
            framed = [_measured(sample, objects(), *own) for sample, own in zip(samples, masks, strict=True)]
        else:
            with blaming(f"{infos_path}, frame {frame}"):
                if len(entries := infos[frame] if samples else []) != len(samples):
                    raise InputError(f"it has {len(entries)} entries, for {len(samples)} poses.")
                framed = list(map(_as_stated, samples, entries))
        yield from (sample for sample in framed if sample is not None)


def _by_number(folder: Path) -> dict[int, Path]:
    images = list_images(folder) if any(folder.glob("[!.]*")) else []
    return {int(path.stem): path for path in images if path.stem.isdecimal()}


def _posed(frame: Sample, annotation: dict[str, Any]) -> Sample:
    (obj_id,) = numbers(annotation, "obj_id", 1)
    if obj_id % 1 or obj_id < 0:
        raise InputError(f"obj_id is {obj_id}. It must be a whole number.")
    label = bop_label(int(obj_id))
    return replace(
        frame,
        label=label,
        quaternion_xyzw=rotation_in(numbers(annotation, "cam_R_m2c", 9).reshape(3, 3), "cam_R_m2c"),
        translation_m=numbers(annotation, "cam_t_m2c", 3) / 1000,
        columns={**frame.columns, "label": label, "obj_id": str(int(obj_id))},
    )


def _as_stated(sample: Sample, info: dict[str, Any]) -> Sample | None:
    x, y, width, height = numbers(info, "bbox_obj", 4)
    if width <= 0 or height <= 0:  # how BOP marks an object that is out of view
        return None
    visible = {"visible": str(numbers(info, "visib_fract", 1)[0])} if "visib_fract" in info else {}
    return replace(sample, box_xyxy=np.array([x, y, x + width, y + height]), columns={**sample.columns, **visible})


def _measured(sample: Sample, objects: dict[str, BopObject], mask: Path, visible_mask: Path) -> Sample | None:
    """Work out what `scene_gt_info.json` would say, or return None for an object that is out of view."""
    described, silhouette = objects.get(sample.label), _mask(mask)
    if silhouette is not None and not (described and described.mesh):
        x, y, width, height = cv2.boundingRect(silhouette)
        outline = np.array([[x, y], [x + width, y], [x + width, y + height], [x, y + height]], float)
    elif described:
        outline = sample.outline(described.hull_m)
    else:
        raise InputError(
            f"{sample.image} has no box for {sample.label}. The data set needs scene_gt_info.json, masks, "
            "or a models folder with that object's mesh or models_info.json."
        )
    if not (in_view := _share_inside(outline, image_size(sample.image))):
        return None
    columns = dict(sample.columns)
    if silhouette is not None and (shown := _mask(visible_mask)) is not None:
        columns["visible"] = str(min(in_view * cv2.countNonZero(shown) / max(cv2.countNonZero(silhouette), 1), 1.0))
    return replace(sample, box_xyxy=around(outline), columns=columns)


def _mask(path: Path) -> Array | None:
    return read_image(path).max(2) if path.exists() else None


def _share_inside(outline: Array, size_wh: tuple[int, int]) -> float:
    if not len(outline) or not (area := cv2.contourArea(hull := cv2.convexHull(outline.astype(np.float32)))):
        return 0.0
    if outline.min() >= 0 and (outline <= size_wh).all():
        return 1.0
    frame = np.array([[0, 0], [1, 0], [1, 1], [0, 1]], np.float32) * np.array(size_wh, np.float32)
    return max(float(cv2.intersectConvexConvex(hull, frame)[0]) / area, 0.0)
