"""Finding the cameras in a calibration file, and choosing one."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from posert.errors import InputError
from posert.geometry import calibration_keys as keys
from posert.geometry.calibration_formats import numbers_in
from posert.geometry.calibration_keys import Entry, plain

_SIDE = r"left|right|colou?r|rgb|depth|ir|[lr]|\d"
_PER_SIDE = "|".join((keys.MATRIX, keys.DISTORTION, keys.PROJECTION, keys.SIZE, keys.WIDTH, keys.HEIGHT, "roi"))
_MOST_LISTED = 12
_Named = tuple[tuple[str, ...], list[Entry]]


def read_calibration(document: Any, name: str | None, rectified: bool) -> dict[str, Any]:
    """Return the fields of a `Camera`. Of several, that is the one named, or else the only colour camera."""
    cameras = list(_cameras(document))
    if not cameras:
        raise InputError("it has no camera_matrix, cam_K, or fx, fy, cx and cy. Pass a camera calibration.")
    chosen = _chosen(cameras, name)
    first = keys.camera_fields(chosen[0][1], rectified=rectified)
    if any(keys.camera_fields(entries, rectified=rectified) != first for _, entries in chosen[1:]):
        raise InputError(
            f"it holds different intrinsics for {_listed(chosen)}. "
            "Choose one with --camera-name, or with `name` in Camera.load."
        )
    return first


def _listed(cameras: Sequence[_Named]) -> str:
    names = ["/".join(names) or "the top level" for names, _ in cameras]
    return ", ".join(names[:_MOST_LISTED]) + f" and {len(names) - _MOST_LISTED} more" * (len(names) > _MOST_LISTED)


def _chosen(cameras: list[_Named], name: str | None) -> list[_Named]:
    if name is None:
        colour = [camera for camera in cameras if re.search(r"(?i)colou?r|rgb(?!-?d)", "/".join(camera[0]))]
        return [camera for camera in cameras if not camera[0]] or colour or cameras
    named = [camera for camera in cameras if f"/{name}/".casefold() in f"/{'/'.join(camera[0])}/".casefold()]
    if not named:
        raise InputError(f"it has no camera named {name!r}. It has: {_listed(cameras)}.")
    return named


def _cameras(node: Any) -> Iterator[_Named]:
    """Yield each camera's path and keys, with the keys around it that belong to no other camera."""
    if isinstance(node, list):
        for index, item in enumerate(node):
            if isinstance(item, dict):
                place = () if _own_name(item) else (str(index),)
                yield from (((*place, *names), entries) for names, entries in _cameras(item))
    if not isinstance(node, dict):
        return
    own_name, node = _own_name(node), _grouped(node)
    inner = {key: found for key, value in node.items() if (found := list(_cameras(value)))}
    shared = list(_flattened({key: value for key, value in node.items() if key not in inner}, 0))
    if _is_camera(node):
        yield own_name, shared
        shared = []
    for key, found in inner.items():
        for names, entries in found:
            furthest = max((entry.distance for entry in entries), default=0) + 1
            around = [entry._replace(distance=entry.distance + furthest) for entry in shared]
            yield (*own_name, key, *names), entries + around


def _own_name(node: dict[str, Any]) -> tuple[str, ...]:
    return tuple(str(node[key]) for key in ("name", "camera_name") if isinstance(node.get(key), str | int))[:1]


def _is_camera(node: dict[str, Any]) -> bool:
    names = {plain(key): value for key, value in node.items()}
    if any(re.fullmatch(keys.MATRIX, name) and _is_listed(value) for name, value in names.items()):
        return True
    has_focal = any(re.fullmatch(keys.FOCAL, name) for name in names)
    return has_focal and (len(names) > 3 or not names.keys().isdisjoint({"fx", "principalpoint"}))


def _is_listed(value: Any) -> bool:
    if isinstance(value, list):
        return bool(value) and not isinstance(value[0], dict)
    return "data" in value if isinstance(value, dict) else len(numbers_in(value) or ()) > 1


def _flattened(node: dict[str, Any], distance: int) -> Iterator[Entry]:
    for key, value in node.items():
        name = plain(key)
        if isinstance(value, dict) and "data" not in value and name != "roi":
            if re.search(r"crop|window|region|aoi", name):
                yield Entry(key if "crop" in name else f"{key} (a crop)", value, distance)
            elif not re.search(keys.NOT_THE_CAMERA, name):
                yield from _flattened(_spelled_out(name, value), distance + 1)
        elif isinstance(value, str) and re.fullmatch(keys.DISTORTION, name) and value[:1].isalpha():
            yield Entry("distortion_model", value, distance)
        else:
            yield Entry(key, value, distance)


def _spelled_out(parent: str, node: dict[str, Any]) -> dict[str, Any]:
    """Keep the meaning of keys that say nothing without their parent, as in `distortion: {k: [...]}`."""
    is_lens = re.fullmatch(keys.DISTORTION, parent)
    known = rf"[kps]\d|tau[xy]|(radial|tangential).*|{keys.DISTORTION}"
    return {
        f"{parent}.{key}"
        if plain(key) in ("x", "y") or (is_lens and not re.fullmatch(known, plain(key)))
        else key: value
        for key, value in node.items()
    }


def _grouped(node: dict[str, Any]) -> dict[str, Any]:
    """Nest the keys that name their camera: `Camera.fx`, `M1` and `D1`, or `left_camera_matrix`."""
    sides = {
        found[0]
        for key, value in node.items()
        if (found := _side_of(key, keys.MATRIX)) and len(numbers_in(value) or ()) == 9
    }
    grouped: dict[str, Any] = {}
    groups: dict[str, dict[str, Any]] = {}
    for key, value in node.items():
        if re.fullmatch(r"[A-Za-z]\w*\.\w+", key):
            group, _, rest = key.partition(".")
            groups.setdefault(group, {})[rest] = value
        elif sides and (found := _side_of(key, _PER_SIDE)) and found[0] in sides:
            groups.setdefault(found[0], {})[found[1]] = value
        else:
            grouped[key] = value
    return grouped | groups


def _side_of(key: str, pattern: str) -> tuple[str, str] | None:
    name = plain(key)
    found = re.fullmatch(f"(?P<side>{_SIDE})(?P<rest>{pattern})", name)
    found = found or re.fullmatch(f"(?P<rest>{pattern})(?P<side>{_SIDE})", name)
    return found and (found["side"], found["rest"])
