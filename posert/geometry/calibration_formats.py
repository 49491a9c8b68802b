"""Turning a calibration file, whatever tool wrote it, into plain dictionaries and lists."""

import json
import re
import tokenize
import zipfile
import zlib
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from posert.errors import InputError
from posert.limits import MAX_CALIBRATION_BYTES

_MOST_VALUES = 2_000_000
_SEPARATORS = re.compile(r"[\s,;\[\]()]+")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


def read_document(path: Path) -> Any:
    """Read YAML, JSON, XML, ROS's INI, numpy's files or a matrix as text. Numbers may be left as text."""
    import yaml

    try:
        with path.open("rb") as file:
            content = file.read(MAX_CALIBRATION_BYTES + 1)
        _check_size(len(content), path)
        if content.startswith((b"\x93NUMPY", b"PK\x03\x04")):
            return _from_numpy(path)
        document = _from_text(content.decode("utf-8-sig", "replace"), path.suffix.lower())
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from error
    except (
        yaml.YAMLError, ElementTree.ParseError, zipfile.BadZipFile, zlib.error, tokenize.TokenError,
        ValueError, TypeError, SyntaxError, EOFError, RuntimeError, MemoryError,
    ) as error:  # fmt: skip
        raise InputError(
            f"{path} is not a valid calibration in UTF-8 YAML, JSON, XML or text, or in numpy's format: {error}"
        ) from error
    values = [document]
    for value in values:  # YAML's aliases let a small file stand for a huge or endless one
        values += value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
        if len(values) > _MOST_VALUES:
            raise InputError(f"{path} holds over {_MOST_VALUES:,} values, so it is no calibration file.")
    return document


def numbers_in(value: Any) -> list[float] | None:
    """Flatten a number, nested lists, text, or a matrix with `data`. Return None if any part is no number."""
    if isinstance(value, dict):
        return numbers_in(value["data"]) if "data" in value else None
    if isinstance(value, list):
        parts = [numbers_in(part) for part in value]
        return None if None in parts else [number for part in parts for number in part or ()]
    words = [word for word in _SEPARATORS.split(str(value)) if word]
    return [float(word) for word in words] if all(map(_NUMBER.fullmatch, words)) else None


def _check_size(size_bytes: int, path: Path) -> None:
    if size_bytes > MAX_CALIBRATION_BYTES:
        raise InputError(f"{path} is over {MAX_CALIBRATION_BYTES:,} bytes, so it is no calibration file.")


def _from_numpy(path: Path) -> Any:
    loaded = np.load(path, mmap_mode="r")
    if isinstance(loaded, np.ndarray):
        return {"camera_matrix": loaded.ravel()[:17].tolist()}
    with loaded:
        _check_size(sum(member.file_size for member in loaded.zip.infolist()), path)
        # Corners and poses per view are often saved beside the lens, as pickled arrays that we must not open.
        names = [name for name in loaded.files if not re.search(r"(?i)vecs|points|pts|corners|ids$", name)]
        arrays = {name: np.asarray(loaded[name]).tolist() for name in names}
    unnamed = {"arr_0": "camera_matrix", "arr_1": "distortion"}  # np.savez(file, matrix, distortion)
    return {unnamed.get(name, name): array for name, array in arrays.items()}


def _from_text(text: str, suffix: str) -> Any:
    import yaml

    text = "\n".join(text.splitlines()).replace("\N{NO-BREAK SPACE}", " ").expandtabs(4)
    if not text.strip():
        raise ValueError("it is empty")
    if text.lstrip().startswith("<"):
        root = ElementTree.fromstring(text.strip())
        return _from_visp(root) if root.find("camera/model/px") is not None else _from_xml(root)
    bare = re.sub(r"#.*", "", text)
    if re.search(r"(?m)^\s*\[image\]\s*$", bare):
        return _from_ros_ini(bare)
    if numbers := numbers_in(bare):
        is_matrix = len(numbers) == 16
        return {"camera_matrix": numbers} if is_matrix else {"camera_matrix": numbers[:9], "distortion": numbers[9:]}
    if suffix == ".json":
        return json.loads(text)
    if text.startswith("%YAML:"):  # OpenCV needs no space after a key
        text = re.sub(r"(?m)^( *[\w.]+:)(?=\S)", r"\1 ", text)
    # OpenCV's header is not YAML. `ros2 topic echo` ends a message with a document marker.
    return next(yaml.load_all(re.sub(r"(?m)^%YAML.*$", "", text), yaml.BaseLoader), None)


def _from_xml(element: ElementTree.Element) -> Any:
    if not len(element):
        return (element.text or "").strip().strip('"') or element.attrib
    if len({child.tag for child in element}) == 1 < len(element):
        return [_from_xml(child) for child in element]
    groups: dict[str, list[Any]] = {}
    for child in element:
        groups.setdefault(child.tag, []).append(_from_xml(child))
    return element.attrib | {tag: group if len(group) > 1 else group[0] for tag, group in groups.items()}


def _from_visp(root: ElementTree.Element) -> Any:
    """ViSP lists a camera with and without distortion. `kud` is OpenCV's k1, and `kdu` its inverse."""
    cameras = []
    for camera in root.iterfind("camera[model]"):
        model = min(camera.iterfind("model"), key=lambda each: "Without" in each.findtext("type", ""))
        names = {"px": "fx", "py": "fy", "kud": "k1", "type": "distortion_model"}
        leaves = [*(child for child in camera if not len(child)), *model]
        cameras.append({names.get(leaf.tag, leaf.tag): _from_xml(leaf) for leaf in leaves})
    return cameras


def _from_ros_ini(text: str) -> Any:
    """Read ost.txt: `[image]` with the size, then a named camera, and for a stereo pair both again."""
    cameras: list[dict[str, str]] = []
    key = ""
    for line in filter(None, map(str.strip, text[text.index("[image]") :].splitlines())):
        if line.startswith("[image]"):
            cameras.append({})
        elif line.startswith("["):
            cameras[-1]["name"] = line.strip("[]")
        elif line[0].isalpha():
            key = line
        else:
            cameras[-1][key] = f"{cameras[-1].get(key, '')} {line}"
    return cameras
