"""A scene folder in BOP's layout, such as `pose-run --record` writes."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any, get_args

from posert.data.bop import find_scenes
from posert.data.bop_json import blaming, camera_in, read_numbered
from posert.data.images import list_images
from posert.data.table import read_table
from posert.errors import InputError
from posert.runtime.inputs import checked_boxes
from posert.runtime.track.capture import SearchTiming
from posert.sources.frames import Cue
from posert.sources.stills import ImageSource, Still

CAMERAS, TIMES, SETTINGS, BOXES = "scene_camera.json", "times.csv", "recording.json", "boxes.csv"
_EDGES = ("xmin", "ymin", "xmax", "ymax")
CUES, CUE_COLUMNS = "tracking.csv", ("frame", "timing", *_EDGES)
_PICTURES = re.compile(r"(?:rgb|gray|color)(_.+)?")


def find_scene(folder: Path) -> Path | None:
    """Return a scene folder itself, or the only scene of a split or a data set."""
    if _picture_folders(folder):
        return folder
    scenes = find_scenes(folder)
    if len(scenes) > 1:
        raise InputError(f"{folder} holds {len(scenes)} scenes. Pass one of them, such as {scenes[0]}.")
    return scenes[0] if scenes else None


def _picture_folders(scene: Path) -> dict[str, Path]:
    """Return each sensor's folder of pictures by its suffix, such as `_cam1`, preferring rgb."""
    named = [(_PICTURES.fullmatch(path.name), path) for path in sorted(scene.glob("*")) if path.is_dir()]
    return {match[1] or "": path for match, path in named if match}


def read_settings(scene: Path) -> dict[str, Any]:
    """Return how the run that recorded a scene was set up, or nothing for another program's scene."""
    with blaming(str(scene / SETTINGS)):
        return dict(json.loads((scene / SETTINGS).read_bytes())) if (scene / SETTINGS).exists() else {}


class SceneSource(ImageSource):
    """`rgb/`, with any of `depth/`, `scene_camera.json` and `times.csv`. With times, it is a sequence."""

    def __init__(self, scene: Path, sensor: str | None, depth: Path | bool, depth_unit_m: float | None) -> None:
        folders = _picture_folders(scene)
        suffix = next((each for each in (f"_{sensor}", "") if each in folders), next(iter(folders), ""))
        if suffix not in folders or (suffix not in (f"_{sensor}", "") and (sensor or len(folders) > 1)):
            names = ", ".join(each[1:] for each in folders) or "none"
            raise InputError(f"The cameras in {scene} are: {names}. Choose one with --camera-name.")
        stills = _numbered(list_images(folders[suffix]))
        cameras, own_depth = scene / f"scene_camera{suffix}.json", scene / f"depth{suffix}"
        if cameras.exists():
            stills = _with_cameras(stills, cameras)
        if has_times := (scene / TIMES).exists():
            stills = _with_times(stills, scene / TIMES)
        if depth is True and any(own_depth.glob("[!.]*")):
            depth = own_depth
        super().__init__(stills, depth if isinstance(depth, Path) else None, depth_unit_m)
        self.other_paths += (scene, cameras, scene / TIMES)
        settings = read_settings(scene)
        self.is_sequence = bool(settings.get("track", has_times))
        self.boxes = scene / BOXES if settings.get("boxes") else None
        if settings and (scene / CUES).exists():
            self.cues = _read_cues(scene / CUES)
        if (span_s := (stills[-1].time_s or 0) - (stills[0].time_s or 0)) > 0:
            self.fps = (len(stills) - 1) / span_s


def _numbered(images: list[Path]) -> list[Still]:
    """Number frames as BOP does, by their names, or else in order."""
    named = [int(path.stem) for path in images if path.stem.isdecimal()]
    return list(map(Still, named if len(set(named)) == len(images) else range(len(images)), images))


def _with_cameras(stills: list[Still], path: Path) -> list[Still]:
    entries, known = read_numbered(path), []
    for still in stills:
        if still.number not in entries:
            raise InputError(f"{path} has no entry for frame {still.number}, {still.image.name}. Add one.")
        with blaming(f"{path}, frame {still.number}"):
            camera, depth_unit_m = camera_in(entries[still.number])
        known.append(still._replace(camera=camera, depth_unit_m=depth_unit_m))
    return known


def _with_times(stills: list[Still], path: Path) -> list[Still]:
    table, times = read_table(path, ("frame", "time_s"), ("time_s",)), dict[float, float]()
    for line, row in table.rows.items():
        try:
            frame, time_s = (table.number(name, row.get(name, "")) for name in ("frame", "time_s"))
            if times.setdefault(frame, time_s) != time_s:
                raise InputError(f"frame {frame:.0f} already has another time.")
        except InputError as error:
            raise InputError(f"{path}, row {line}: {error}") from error
    if missing := [still for still in stills if still.number not in times]:
        raise InputError(f"{path} has no row for frame {missing[0].number}, {missing[0].image.name}. Add one.")
    return [still._replace(time_s=times[still.number]) for still in stills]


def _read_cues(path: Path) -> dict[int, Cue]:
    table, cues = read_table(path, CUE_COLUMNS, _EDGES), dict[int, Cue]()
    timings: dict[str, SearchTiming] = {timing: timing for timing in get_args(SearchTiming)}
    for line, row in table.rows.items():
        with blaming(f"{path}, row {line}"):
            if (timing := timings.get(row.get("timing", ""))) is None:
                raise InputError(f"timing is {row.get('timing', '')!r}. It must be one of {', '.join(timings)}.")
            has_box = any(map(row.get, _EDGES))
            box = checked_boxes([table.number(edge, row.get(edge, "")) for edge in _EDGES]) if has_box else None
            cues[int(table.number("frame", row["frame"]))] = Cue(timing, box)
    return cues
