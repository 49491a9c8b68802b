"""The labels CSV."""

import csv
import io
import math
from pathlib import Path

import numpy as np

from posert.arrays import Array
from posert.data.sample import Sample
from posert.errors import InputError
from posert.geometry import rotations
from posert.geometry.camera import Camera

_BOX = ("xmin", "ymin", "xmax", "ymax")
_QUATERNION = ("qx", "qy", "qz", "qw")
_ANGLES = ("azimuth", "elevation", "theta")
_TRANSLATION = ("tx", "ty", "tz")
_INTRINSICS = ("fx", "fy", "cx", "cy")
_NUMERIC = (*_BOX, *_QUATERNION, *_ANGLES, *_TRANSLATION, *_INTRINSICS)
_TITLE_ROWS = 20


def read_labels(path: Path, *, need_poses: bool = True) -> list[Sample]:
    """Read a labels CSV. Without `need_poses`, rotations and labels may be missing."""
    try:
        text = path.read_text("utf-8-sig")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from error
    try:
        rows, delimiter = _rows(text, path)
    except csv.Error as error:
        raise InputError(f"{path} is not a valid CSV: {error}.") from error
    decimal_comma = delimiter != "," and any("," in row.get(name, "") for row in rows.values() for name in _NUMERIC)
    samples = []
    for line, row in rows.items():
        try:
            samples.append(_sample(row, path.parent, decimal_comma, need_poses))
        except InputError as error:
            raise InputError(f"{path}, row {line}: {error}") from error
    if not samples and need_poses:
        raise InputError(f"{path} has a header but no rows.")
    return samples


def _rows(text: str, path: Path) -> tuple[dict[int, dict[str, str]], str]:
    """Return the rows under the header by line number, and the delimiter that the header uses."""
    lines = io.StringIO(text).readlines()
    for start, delimiter in ((start, delimiter) for start in range(_TITLE_ROWS) for delimiter in ",;\t"):
        cells = next(csv.reader(lines[start : start + 1], delimiter=delimiter, skipinitialspace=True), [])
        header = [name.strip().lower() for name in cells]
        if "image" in header and "label" in header:
            break
    else:
        raise InputError(f"{path} has no header row with the columns image and label.")
    if repeated := {name for name in header if name and header.count(name) > 1}:
        raise InputError(f"{path} has more than one column named {', '.join(sorted(repeated))}.")
    rows = {}
    reader = csv.reader(lines[start + 1 :], delimiter=delimiter, skipinitialspace=True)
    for cells in reader:
        line, cells = start + 1 + reader.line_num, [cell.strip() for cell in cells]
        if any(cells[len(header) :]):
            raise InputError(f"{path}, row {line}: {len(cells)} cells under {len(header)} columns. Quote any commas.")
        if any(cells) and [cell.lower() for cell in cells] != header:
            rows[line] = {name: cell for name, cell in zip(header, cells, strict=False) if name}
    return rows, delimiter


def _sample(row: dict[str, str], folder: Path, decimal_comma: bool, need_poses: bool) -> Sample:
    def group(names: tuple[str, ...]) -> Array | None:
        missing = [name for name in names if not row.get(name)]
        if missing and len(missing) < len(names):
            raise InputError(f"{', '.join(missing)} missing. Give all of {' '.join(names)}, or none.")
        return None if missing else np.array([_number(name, row[name], decimal_comma) for name in names])

    if not row.get("image") or (need_poses and not row.get("label")):
        raise InputError("the image or the label is empty.")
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


def _number(name: str, cell: str, decimal_comma: bool) -> float:
    if decimal_comma and "." in cell:
        raise InputError(f"{name} is {cell!r}, but the file has decimal commas. Use one mark, and no digit grouping.")
    try:
        number = float((cell.replace(",", ".") if decimal_comma else cell).replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise InputError(f"{name} is {cell!r}, not a finite number such as 1234.5.")
    return number
