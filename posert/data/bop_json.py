"""Checked access to BOP's JSON files."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from posert.arrays import Array
from posert.errors import InputError
from posert.geometry import rotations
from posert.geometry.camera import Camera

_LARGEST = 1e9
_NOT_OF_THE_LENS = ("depth_scale", "cam_r_w2c", "cam_t_w2c", "elev", "mode", "view_level")


@contextmanager
def blaming(place: str) -> Iterator[None]:
    """Name the file and the entry in whatever a wrong value raises."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from error
    except OSError as error:
        raise InputError(f"Cannot read {place}: {error.strerror}.") from error
    except KeyError as error:
        raise InputError(f"{place}: {error} is missing.") from error
    except (IndexError, TypeError, AttributeError, ValueError, OverflowError, RecursionError) as error:
        raise InputError(f"{place} does not follow the BOP format: {error}") from error


def read_numbered(path: Path) -> dict[int, Any]:
    """Read a file that has an entry for each frame or object, by number."""
    with blaming(str(path)):
        document = json.loads(path.read_bytes(), object_pairs_hook=_once_each)
        entries = {int(key): entry for key, entry in document.items()}
        if len(entries) < len(document):
            raise InputError("two keys are the same number.")
        return entries


def _once_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    entries = dict(pairs)
    if len(entries) < len(pairs) and (changed := [key for key, value in pairs if entries[key] != value]):
        raise InputError(f"{changed[0]} is given twice, with different values. Keep one.")
    return entries


def numbers(entry: dict[str, Any], key: str, count: int) -> Array:
    """Return the `count` finite numbers under a key, however they are nested."""
    try:
        values = np.array(entry[key], float).ravel()
    except (TypeError, ValueError):
        values = np.array([])
    if len(values) != count or not (np.abs(values) < _LARGEST).all():
        raise InputError(f"{key} is {entry[key]!r:.80}. It must be {f'{count} numbers' if count > 1 else 'a number'}.")
    return values


def camera_in(entry: dict[str, Any]) -> tuple[Camera | None, float]:
    """Return the camera in a frame's entry of `scene_camera.json`, if any, and the metres in one step of its depth."""
    (scale,) = numbers({"depth_scale": 1} | {key.lower(): entry[key] for key in entry}, "depth_scale", 1).tolist()
    if scale <= 0:
        raise InputError(f"depth_scale is {scale}. It must be the millimetres in one step of depth.")
    lens = {key: value for key, value in entry.items() if key.lower() not in _NOT_OF_THE_LENS}
    return _camera_of(json.dumps(lens)) if lens else None, scale / 1000


@lru_cache(16)
def _camera_of(text: str) -> Camera:
    return Camera.from_mapping(json.loads(text), "the entry")


def rotation_in(matrix: Array, key: str) -> Array:
    """Return a matrix as a quaternion, unless it is no rotation."""
    if np.abs(matrix @ matrix.T - np.eye(3)).max() > 0.1 or np.linalg.det(matrix) < 0:
        raise InputError(f"{key} holds {matrix.ravel().tolist()}, which is no rotation.")
    return rotations.from_matrix(matrix)
