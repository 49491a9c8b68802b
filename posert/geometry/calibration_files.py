"""Reading the calibration files of ROS, OpenCV and BOP."""

import json
import re
from pathlib import Path
from typing import Any

import numpy as np

from posert.errors import InputError
from posert.limits import MAX_CALIBRATION_BYTES

_MATRIX_KEYS = ("camera_matrix", "cameramatrix", "cam_k", "k")
_DISTORTION_KEYS = ("distortion_coefficients", "distcoeffs", "dist_coeffs", "dist_coeff", "d")
_LENSES = {"": False, "plumb_bob": False, "rational_polynomial": False, "equidistant": True, "fisheye": True}


def read_calibration(path: Path) -> dict[str, Any]:
    """Return the fields of a `Camera`."""
    import yaml

    try:
        if path.stat().st_size > MAX_CALIBRATION_BYTES:
            raise InputError(f"{path} is over {MAX_CALIBRATION_BYTES:,} bytes, so it is no calibration file.")
        text = path.read_text("utf-8-sig")
        if path.suffix.lower() == ".json":
            document = json.loads(text)
        else:
            # OpenCV's header is not YAML. `ros2 topic echo` ends a message with a document marker.
            document = next(yaml.load_all(re.sub(r"(?m)^%YAML.*$", "", text), yaml.BaseLoader), None)
        return _fields(document, path)
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except (yaml.YAMLError, ValueError, TypeError, KeyError, OverflowError, RecursionError) as error:
        raise InputError(f"{path} is not a valid calibration in UTF-8 YAML or JSON: {error}") from error


def _fields(document: Any, path: Path) -> dict[str, Any]:
    entries = {key.lower(): value for key, value in document.items()} if isinstance(document, dict) else {}
    if entries and all(key.isdigit() for key in entries):  # BOP's scene_camera.json: one camera per image
        cameras = [_fields(entry, path) for entry in entries.values()]
        if any(camera != cameras[0] for camera in cameras):
            raise InputError(f"{path} holds different intrinsics for different images. Pass a file with one camera.")
        return cameras[0]
    if matrix := _numbers(entries, _MATRIX_KEYS):
        if len(matrix) != 9 or not np.allclose([matrix[3], *matrix[6:]], [0, 0, 0, 1]):
            raise InputError(f"{path}: the camera matrix must be [fx, 0, cx, 0, fy, cy, 0, 0, 1]; got {matrix}.")
        fields: dict[str, Any] = {"fx": matrix[0], "fy": matrix[4], "cx": matrix[2], "cy": matrix[5]}
    elif all(key in entries for key in ("fx", "fy", "cx", "cy")):
        fields = {key: float(entries[key]) for key in ("fx", "fy", "cx", "cy")}
    else:
        raise InputError(f"{path} has no camera_matrix, cam_K, or fx, fy, cx and cy. Pass a camera calibration.")
    lens = str(entries.get("distortion_model", "")).lower()
    if lens not in _LENSES:
        raise InputError(f"{path} uses the lens model {lens!r}. Known: {', '.join(filter(None, _LENSES))}.")
    for side in ("width", "height"):
        fields[side] = int(float(entries.get(f"image_{side}", entries.get(side, 0)))) or None
    fisheye = _LENSES[lens] or str(entries.get("fisheye_model")) == "1"
    return fields | {"distortion": _numbers(entries, _DISTORTION_KEYS), "fisheye": fisheye}


def _numbers(entries: dict[str, Any], keys: tuple[str, ...]) -> tuple[float, ...]:
    value: Any = next((entries[key] for key in keys if key in entries), [])
    rows = value["data"] if isinstance(value, dict) else value
    if not isinstance(rows, list):
        raise TypeError(f"{keys[0]} is not a list of numbers")
    return tuple(float(number) for row in rows for number in (row if isinstance(row, list) else [row]))
