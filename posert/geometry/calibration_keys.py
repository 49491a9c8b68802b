"""What the keys of one camera's calibration mean. A key that changes the projection is used, or refused by name."""

import math
import re
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from posert.errors import InputError
from posert.geometry.calibration_formats import numbers_in

# Each is matched against a whole key, in lower case and without punctuation.
MATRIX = r"(cam(era)?|intrinsics?|cameraintrinsics?|calibration)?(matrix|mat|mtx|k)|(cam(era)?)?intrinsics?|m"
FOCAL = r"fx|fu|flx|focal(length)?x|focal(length)?|fc|f"
DISTORTION = r"(cam(era)?|lens)?dist(ortions?)?(co?eff?(icient)?s?|param(eter)?s|matrix|vector)?|coeff(icient)?s|d|kc"
_NEW_MATRIX = r"(new|optimal|optimalnew)(cam(era)?)?(matrix|mtx|k)|knew"
PROJECTION = rf"projection(matrix)?|p|{_NEW_MATRIX}"
_IMAGE = r"(image|img|im|frame|cam(era)?|calib(ration)?|color|rgb|video)?"
SIZE = rf"{_IMAGE}(size|shape|res(olution)?|dim(ension)?s?)(wh|hw|px)?"
WIDTH = rf"{_IMAGE}(width|w|cols|(res(olution)?|size)(x|width))(px)?|xres(olution)?|nx"
HEIGHT = rf"{_IMAGE}(height|h|rows|(res(olution)?|size)(y|height))(px)?|yres(olution)?|ny"
NOT_THE_CAMERA = r"board|pattern|target|chess|aruco|grid|marker|square|header|extrinsic|viewer|std|err|uncertain"

_PLAIN_LENS = (
    r"|none|pinhole(radtan)?|simplepinhole|perspective(projwith(out)?distortion)?|rectified|plumbbob|radtan8?|"
    r"radialtangential|rational(polynomial)?|(full)?opencv|(inverse|modified)?brown(conrady)?|standard"
)
_FISHEYE_LENS = r"(pinhole)?equi(distant)?|(opencv)?fisheye|kb4|(projwith)?kannalabrandt([48]|distortion)?"
_OTHER_LENS = r"ds|mei|e?ucm|.*(omni|sphere|fov|ftheta|scaramuzza|equirect|fisheye|prism|division|ortho).*"
_COEFFICIENTS = ("k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6", "s1", "s2", "s3", "s4", "taux", "tauy")
_CHANGES_PROJECTION = (
    r"distort|coef|fisheye|skew|shear|radial|tangential|^(xi|omega|roi|rotate|rotationdeg(rees)?)$|"
    r"crop|binning|flip|mirror|decimat|sampl(e|ing)(factor|width|height)|zoom|^[xy]offset$|^offset[xy]$|imagescale"
)
_SETTING = r"fix|zero|flag|estimate|num|undist|show|valid"
_LARGEST_OTHER_SIZE = 60
"""A larger size is in pixels, and no count of corners or sensor's side in millimetres."""
_NO = ("", "false", "no", "none", "null", "off", "~", "{}")


def plain(key: object) -> str:
    """Return a key as the patterns here see it."""
    return re.sub(r"[\W_]", "", str(key).lower())


class Entry(NamedTuple):
    """A key as the file spells it, and its value."""

    key: str
    value: Any
    distance: int = 0
    """How many levels of the file lie between it and the camera's matrix. The nearest of two wins."""


class _Entries:
    """Looks keys up, and remembers which were never asked for."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        self._all = [(plain(entry.key), entry) for entry in entries if str(entry.value).lower() not in ("", "none")]
        self._asked: set[str] = set()

    def matching(self, pattern: str) -> list[Entry]:
        found = [(name, entry) for name, entry in self._all if re.fullmatch(pattern, name)]
        self._asked.update(name for name, _ in found)
        nearest = min((entry.distance for _, entry in found), default=0)
        return [entry for _, entry in found if entry.distance == nearest]

    def numbers(self, pattern: str, counts: Collection[int]) -> list[float]:
        found: dict[tuple[float, ...], str] = {}
        for key, value, _ in self.matching(pattern):
            numbers = numbers_in(re.sub(r"(?<=\d)\s*[xX]\s*(?=\d)", " ", value) if isinstance(value, str) else value)
            if numbers is None or len(numbers) not in counts or not all(map(math.isfinite, numbers)):
                wanted = " or ".join(str(count) for count in counts if count)
                raise InputError(f"{key} must be {wanted} number{'s' * (wanted != '1')}; got {str(value)[:200]}.")
            found[tuple(numbers)] = key
        if len(found) > 1:
            raise InputError(f"{' and '.join(found.values())} disagree. Keep the one that is right.")
        return list(next(iter(found), ()))

    def number(self, pattern: str) -> float | None:
        return next(iter(self.numbers(pattern, (1,))), None)

    def unread(self) -> list[tuple[str, Entry]]:
        return [(name, entry) for name, entry in self._all if name not in self._asked]


def camera_fields(given: Sequence[Entry], *, rectified: bool) -> dict[str, Any]:
    """Return the fields of a `Camera`, for the raw or the rectified image."""
    entries = _Entries(given)
    fields = _pinhole(entries)
    fields["width"], fields["height"] = _size(entries, fields["cx"], fields["cy"])
    fields |= _lens(entries)
    if rectified:
        if projection := entries.numbers(PROJECTION, (9, 12)):
            fields |= _from_matrix(projection)
        elif any(fields["distortion"]) or fields["fisheye"]:
            raise InputError(
                "it has no projection_matrix, so the rectified image's intrinsics are unknown. "
                "Add the matrix that the images were rectified to, under that key."
            )
        fields |= {"distortion": (), "fisheye": False}
    _apply_window(entries, fields, rectified)
    _refuse_unread(entries, has_size=fields["width"] is not None)
    if (fields["width"] or 0) > 32 and max(fields["fx"], fields["cx"]) < 4:
        raise InputError(f"fx is {fields['fx']} and cx {fields['cx']}, which are not pixels. Multiply by the size.")
    return fields


def _from_matrix(numbers: Sequence[float]) -> dict[str, Any]:
    matrix = np.reshape(numbers, (4 if len(numbers) == 16 else 3, -1))[:3, :3]
    if not matrix[:2, 2].any():  # Open3D and MATLAB store it by columns
        matrix = matrix.T
    if not matrix[0, 0]:
        raise InputError("the camera is not calibrated: its focal length is zero.")
    if not np.allclose([matrix[1, 0], *matrix[2]], [0, 0, 0, 1]):
        raise InputError(f"the camera matrix must be [fx, 0, cx, 0, fy, cy, 0, 0, 1]; got {list(numbers)}.")
    (fx, skew, cx), (_, fy, cy) = matrix[:2].tolist()
    return {"fx": fx, "fy": fy, "cx": cx, "cy": cy, "skew": skew}


def _pinhole(entries: _Entries) -> dict[str, Any]:
    names = ("fx", "fy", "cx", "cy")
    listed = entries.numbers(MATRIX, (4, 9, 16))
    fields = _from_matrix(listed) if len(listed) > 4 else dict(zip(names, listed, strict=False))
    if not fields:  # beside a matrix, a focal length may be the lens's, in millimetres
        focal = entries.numbers(r"focal(length)?|fc|f", (1, 2))
        fields = dict(zip(names, (focal * 2)[:2], strict=False))
        fields |= dict(zip(names[2:], entries.numbers(r"principalpoint|pp|cc|cent(er|re)", (2,)), strict=False))
    for name, pattern in (
        ("fx", r"fx|fu|flx" + "|focal(length)?x" * (not listed)),
        ("fy", r"fy|fv|fly" + "|focal(length)?y" * (not listed)),
        ("cx", r"cx|cu|u0|ppx|principal(point)?x|cent(er|re)x"),
        ("cy", r"cy|cv|v0|ppy|principal(point)?y|cent(er|re)y"),
        ("skew", r"skew|s"),
    ):
        if (value := entries.number(pattern)) is not None:
            if listed and fields.get(name) and abs(value - fields[name]) > 0.51:
                raise InputError(f"{name} is {value}, but {fields[name]} in the matrix. Keep the one that is right.")
            fields[name] = (listed and fields.get(name)) or value
    if missing := [name for name in names if name not in fields]:
        raise InputError(f"it has no {' or '.join(missing)}. A camera needs fx, fy, cx and cy, in pixels.")
    return fields | {"skew": fields.get("skew") or (entries.number("alphac") or 0.0) * fields["fx"]}


def _size(entries: _Entries, cx: float, cy: float) -> tuple[int | None, int | None]:
    sides = [entries.number(WIDTH) or 0.0, entries.number(HEIGHT) or 0.0]
    pair = entries.numbers(SIZE, (1, 2, 3))[:2]
    if len(pair) == 2 and all(pair):
        pair = pair[::-1] if re.search("shape|hw", plain(entries.matching(SIZE)[0].key)) else pair
        # Tools disagree on the order, but the principal point is near the middle.
        if off_centre(cx, cy, pair[::-1]) < min(0.1, off_centre(cx, cy, pair)):
            pair.reverse()
    elif max(pair, default=0) > _LARGEST_OTHER_SIZE:
        raise InputError(f"{entries.matching(SIZE)[0].key} must be the image's width and height; got {pair}.")
    # `rows`, `nx` and `size` may describe the board, whose few corners could not hold the principal point.
    sizes = [size for size in (sides, pair) if len(size) == 2 and max(size) > min(cx / 2, _LARGEST_OTHER_SIZE)]
    if len(sizes) == 2 and sorted(sides) != sorted(pair):
        keys = entries.matching(WIDTH + "|" + HEIGHT)[0].key, entries.matching(SIZE)[0].key
        raise InputError(f"{keys[0]} and {keys[1]} disagree. Keep the size that it was calibrated at.")
    size = sizes[0] if sizes and any(sizes[0]) else [0.0, 0.0]
    if any(side % 1 for side in size):
        raise InputError(f"the image's width and height must be whole pixels; got {size[0]} x {size[1]}.")
    return int(size[0]) or None, int(size[1]) or None


def off_centre(cx: float, cy: float, size_wh: Sequence[float]) -> float:
    """Return how far a principal point is from the middle of an image, as a share of its side."""
    return max(abs((cx + 0.5) / size_wh[0] - 0.5), abs((cy + 0.5) / size_wh[1] - 0.5))


def _is_set(value: Any) -> bool:
    numbers = numbers_in(value)
    return str(value).lower() not in _NO if numbers is None else any(numbers)


def _is_fisheye(entries: _Entries, is_bent: bool) -> bool | None:
    """Return None if the file does not say."""
    said = [_is_set(entry.value) for entry in entries.matching(r"(is|use)?fisheye(model|lens)?")]
    certain = entries.matching(r"(dist(ortion)?|lens|projection)(model|type)")
    for entry in (*certain, *entries.matching(r"(cam(era)?)?(model|type|modeltype)|lens")):
        lens = plain(entry.value).removeprefix("rs2").removeprefix("distortion")
        if re.fullmatch(f"{_PLAIN_LENS}|{_FISHEYE_LENS}", lens):
            said.append(bool(re.fullmatch(_FISHEYE_LENS, lens)))
        elif is_bent if lens.isdigit() else entry in certain or re.fullmatch(_OTHER_LENS, lens):
            # What is left is a product's name, or a library's number for a lens with no distortion.
            raise InputError(
                f"{entry.key} is {entry.value!r}, a lens model that posert does not have. "
                "Known: pinhole, plumb_bob, radtan, rational_polynomial, brown_conrady, equidistant, fisheye."
            )
    return any(said) if said else None


def _lens(entries: _Entries) -> dict[str, Any]:
    listed = entries.numbers(DISTORTION, (0, 4, 5, 8, 12, 14))
    named = dict(zip(("k1", "k2", "k3"), entries.numbers(r"radial(distortion)?", (1, 2, 3)), strict=False))
    named |= dict(zip(("p1", "p2"), entries.numbers(r"tangential(distortion)?", (2,)), strict=False))
    named |= {name: value for name in _COEFFICIENTS if (value := entries.number(name)) is not None}
    entries.matching("kdu")  # ViSP's inverse of k1
    fisheye = _is_fisheye(entries, any([*listed, *named.values()]))
    if fisheye is None and named.get("k4") and "p1" not in named:
        raise InputError("k1 to k4 with no p1 may be a fisheye's. Add distortion_model: equidistant, or plumb_bob.")
    order = ("k1", "k2", "k3", "k4") if fisheye else _COEFFICIENTS
    if extra := [name for name, value in named.items() if value and name not in order]:
        raise InputError(f"a fisheye has only k1 to k4, but {extra[0]} is {named[extra[0]]}.")
    for name, value in zip(order, listed, strict=False):
        if abs(named.get(name, value) - value) > 1e-3:
            raise InputError(f"{name} is {named[name]}, but {value} in the list. Keep the one that is right.")
    values = listed + [named.get(name, 0.0) for name in order[len(listed) :]]
    counts = (4,) if fisheye else (4, 5, 8, 12, 14) if listed else (5, 8, 12, 14)
    fitting = [count for count in counts if not any(values[count:]) and (fisheye or count >= len(listed))]
    return {"distortion": tuple(values[: fitting[0]] if fitting else values), "fisheye": bool(fisheye)}


def _apply_window(entries: _Entries, fields: dict[str, Any], rectified: bool) -> None:
    """Apply ROS's region of interest, and then its binning."""
    for key, value, _ in entries.matching("roi")[:1]:
        if isinstance(value, dict) and "data" not in value:
            window = _Entries([Entry(f"{key}.{name}", part) for name, part in value.items()])
            sides = ("x|xoffset|offsetx|left", "y|yoffset|offsety|top", "w|width", "h|height")
            left, top, width, height = (window.number(f"roi({side})") or 0 for side in sides)
            window.matching("roidorectify")
            if any(_is_set(entry.value) for _, entry in window.unread()) or ((left or top) and not width * height):
                raise InputError(f"{key} must have x_offset, y_offset, width and height; got {value}.")
            if width and height:
                fields.update(cx=fields["cx"] - left, cy=fields["cy"] - top, width=int(width), height=int(height))
        elif not rectified and entries.matching(_NEW_MATRIX):
            pass  # OpenCV's valid part of the undistorted image, which is no crop of the raw one
        elif _is_set(value) and numbers_in(value) != [0, 0, fields["width"], fields["height"]]:
            raise InputError(
                f"{key} is {value}, which does not say whether the frames are cropped to it. If they are, "
                f"write it as {{x_offset: X, y_offset: Y, width: W, height: H}}. If not, delete {key}."
            )
    for axis, side, scaled in (("x", "width", ("fx", "skew")), ("y", "height", ("fy",))):
        if (binning := entries.number(f"binning{axis}?") or 1) > 1:
            fields.update({name: fields[name] / binning for name in scaled})
            fields[f"c{axis}"] = (fields[f"c{axis}"] + 0.5) / binning - 0.5
            fields[side] = fields[side] and int(fields[side] // binning)


def _refuse_unread(entries: _Entries, has_size: bool) -> None:
    for name, (key, value, _) in entries.unread():
        if re.search(f"{NOT_THE_CAMERA}|{_SETTING}", name) or not _is_set(value):
            continue
        numbers = numbers_in(value) or []
        count, is_large = len(numbers), max(numbers, default=0) > _LARGEST_OTHER_SIZE
        is_size = count in (1, 2, 3) and re.search(r"(width|height|size|shape|resolution)(px|pixels)?$", name)
        if is_size and is_large and not has_size and not re.search("tag|batch|buffer|file", name):
            raise InputError(f"{key} may be the image's size. If so, give it as width and height. If not, delete it.")
        is_coefficient = re.search(r"^([kpd]\d+|t[12])$|dist.*\d$" if count == 1 else r"dist(?!ance)", name)
        if is_coefficient or re.search(_CHANGES_PROJECTION, name):
            raise InputError(
                f"{key} may change the projection, and posert does not know it. Give a lens's coefficients as "
                f"distortion_coefficients, in OpenCV's order, or delete {key} if it does not apply to these frames."
            )
