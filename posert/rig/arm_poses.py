"""The CSV of an arm's poses, as robot controllers spell them."""

from pathlib import Path, PureWindowsPath
from typing import NamedTuple

import numpy as np

from posert.arrays import Array
from posert.data.table import Table, read_table
from posert.errors import InputError
from posert.geometry import rotations

_POSITIONS = ("x y z", "tx ty tz")
_QUATERNION, _VECTOR = "qx qy qz qw", "rx ry rz"
# Turns about the fixed x, y and z, in that order: ROS's names, then KUKA's and FANUC's.
_ROTATIONS = (_QUATERNION, _VECTOR, "roll pitch yaw", "c b a", "w p r")
_LENGTHS, _ANGLES = {"m": 1.0, "cm": 0.01, "mm": 0.001}, {"rad": 1.0, "deg": np.pi / 180}
_SPELLINGS = ("{}_{}", "{} {}", "{} ({})", "{}({})", "{} [{}]", "{}[{}]")
_COLUMNS = {
    spelling.format(name, unit) if unit else name: (name, unit)
    for groups, units in ((_POSITIONS, _LENGTHS), (_ROTATIONS, _ANGLES))
    for name in " ".join(groups).split()
    for unit in ("", *units)
    for spelling in _SPELLINGS
}
_MOST_BYTES, _MOST_ROWS = 1_000_000, 500
_LONGEST_REACH_M = 20


class ArmPoses(NamedTuple):
    """Pictures, and where the arm was for each."""

    images: list[Path]
    base_from_flange: Array
    """(n, 4, 4) in metres."""
    reading: str
    """How the columns were understood."""


def read_arm_poses(path: Path) -> ArmPoses:
    """Read `image`, a position and a rotation from each row. A unit that the header lacks is told by the values."""
    if path.stat().st_size > _MOST_BYTES:
        raise InputError(f"{path} is over {_MOST_BYTES:,} bytes. It should have one row for each picture.")
    table = read_table(path, ["image"], list(_COLUMNS))
    if not 0 < len(table.rows) <= _MOST_ROWS:
        raise InputError(f"{path} has {len(table.rows)} poses. It should have about 15, and at most {_MOST_ROWS}.")
    _, position, length = _columns(table, _POSITIONS, path)
    length = length or ("mm" if np.abs(position).max() > _LONGEST_REACH_M else "m")
    names, rotation, angle = _columns(table, _ROTATIONS, path)
    angle = angle or ("deg" if np.abs(rotation).max() > 2 * np.pi + 0.01 else "rad")
    if names == _QUATERNION:
        for line, norm in zip(table.rows, np.linalg.norm(rotation, axis=1), strict=True):
            if abs(norm - 1) > 0.02:
                raise InputError(f"{path}, row {line}: qx, qy, qz and qw have a length of {norm:.3g}, not 1.")
        quaternion, kind = rotations.normalise(rotation), "quaternions"
    elif (names, angle) == (_VECTOR, "rad"):
        quaternion, kind = rotations.from_rotvec(rotation), "rotation vectors in rad"
    else:
        x, y, z = rotations.from_rotvec(rotation.T[..., None] * _ANGLES[angle] * np.eye(3)[:, None])
        quaternion, kind = rotations.multiply(z, rotations.multiply(y, x)), f"roll, pitch and yaw in {angle}"
    matrices = np.tile(np.eye(4), (len(position), 1, 1))
    matrices[:, :3, :3], matrices[:, :3, 3] = rotations.to_matrix(quaternion), position * _LENGTHS[length]
    return ArmPoses(_images(table, path), matrices, f"positions in {length}, and {kind}")


def _columns(table: Table, groups: tuple[str, ...], path: Path) -> tuple[str, Array, str]:
    """Return the first group of columns that the table has, its values, and its unit if the header gives one."""
    headers = {_COLUMNS[header][0]: header for row in table.rows.values() for header in row if header in _COLUMNS}
    group = next((group for group in groups if set(group.split()) <= set(headers)), None)
    if group is None:
        raise InputError(f"{path} needs the columns {' or '.join(group.replace(' ', ',') for group in groups)}.")
    used = [headers[name] for name in group.split()]
    if len(units := {_COLUMNS[header][1] for header in used} - {""}) > 1:
        raise InputError(f"{path}: the columns {', '.join(used)} must share one unit.")
    values = []
    for line, row in table.rows.items():
        try:
            values.append([table.number(header, row.get(header, "")) for header in used])
        except InputError as error:
            raise InputError(f"{path}, row {line}: {error}") from error
    if np.abs(values).max() > 1e6:
        raise InputError(f"{path}: the columns {', '.join(used)} reach {np.abs(values).max():g}, which is no pose.")
    return group, np.array(values), next(iter(units), "")


def _images(table: Table, path: Path) -> list[Path]:
    lines: dict[Path, int] = {}
    for line, row in table.rows.items():
        image = path.parent / PureWindowsPath(row.get("image", "")).as_posix()
        if "*" in image.name and len(matches := list(image.parent.glob(image.name.replace("**", "*")))) == 1:
            image = matches[0]
        if not image.is_file():
            raise InputError(f"{path}, row {line}: {image} is not one picture. Give its path from the CSV's folder.")
        if lines.setdefault(image, line) != line:
            raise InputError(f"{path}: rows {lines[image]} and {line} both name {image.name}. Keep one.")
    return list(lines)
