"""The labels CSV."""

import math
from pathlib import Path

import numpy as np

from posert.arrays import Array
from posert.data.sample import Sample
from posert.data.table import Table, read_table
from posert.errors import InputError
from posert.geometry import rotations
from posert.geometry.camera import Camera

_BOX = ("xmin", "ymin", "xmax", "ymax")
_QUATERNION = ("qx", "qy", "qz", "qw")
_ANGLES = ("azimuth", "elevation", "theta")
_TRANSLATION = ("tx", "ty", "tz")
_INTRINSICS = ("fx", "fy", "cx", "cy")
_NUMERIC = (*_BOX, *_QUATERNION, *_ANGLES, *_TRANSLATION, *_INTRINSICS)


def read_labels(path: Path, *, need_poses: bool = True) -> list[Sample]:
    """Read a labels CSV. Without `need_poses`, rotations and labels may be missing."""
    table, samples = read_table(path, ("image", "label"), _NUMERIC), []
    for line, row in table.rows.items():
        try:
            samples.append(_sample(row, path.parent, table, need_poses))
        except InputError as error:
            raise InputError(f"{path}, row {line}: {error}") from error
    if not samples and need_poses:
        raise InputError(f"{path} has a header but no rows.")
    return samples


def _sample(row: dict[str, str], folder: Path, table: Table, need_poses: bool) -> Sample:
    def group(names: tuple[str, ...]) -> Array | None:
        missing = [name for name in names if not row.get(name)]
        if missing and len(missing) < len(names):
            raise InputError(f"{', '.join(missing)} missing. Give all of {' '.join(names)}, or none.")
        return None if missing else np.array([table.number(name, row[name]) for name in names])

    if not row.get("image") or (need_poses and not row.get("label")):
        raise InputError("the image or the label is empty.")
    for name in ("image", "label", "depth"):
        if any(character < " " for character in row.get(name, "")):
            raise InputError(f"{name} is {row[name]!r}, with a control character in it. Remove that.")
    box, quaternion, angles, intrinsics = group(_BOX), group(_QUATERNION), group(_ANGLES), group(_INTRINSICS)
    if box is not None and (box[2:] <= box[:2]).any():
        raise InputError(f"the box {box.tolist()} is empty or inverted. The order is xmin ymin xmax ymax.")
    if quaternion is not None:
        if abs(math.hypot(*quaternion) - 1) > 0.2:
            raise InputError(f"the quaternion {quaternion.tolist()} is far from unit length, so it is no rotation.")
        quaternion = rotations.normalise(quaternion)
    elif angles is not None:
        quaternion = rotations.from_angles(angles)
    elif need_poses:
        raise InputError("no rotation. Give qx qy qz qw, or azimuth elevation theta.")
    return Sample(
        image=folder / row["image"].replace("\\", "/"),
        label=row.get("label", ""),
        box_xyxy=box,
        quaternion_xyzw=quaternion,
        translation_m=group(_TRANSLATION),
        camera=None if intrinsics is None else Camera(*intrinsics.tolist()),
        depth=folder / row["depth"].replace("\\", "/") if row.get("depth") else None,
        columns=row,
    )
