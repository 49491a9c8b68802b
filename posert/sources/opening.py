"""From the name of a source to its frames."""

from __future__ import annotations

import glob
import os
from functools import partial
from os import PathLike
from pathlib import Path

from posert.data.images import IMAGE_SUFFIXES, list_images, natural_order
from posert.errors import InputError, SourceError
from posert.sources.frames import Frame, Source
from posert.sources.live import LiveSource
from posert.sources.live_address import Address, is_live
from posert.sources.redaction import may_hold_secret, redacted
from posert.sources.scene import SceneSource, find_scene
from posert.sources.stills import ImageSource, Still

__all__ = ["Frame", "open_source"]


def open_source(
    source: int | str | PathLike[str],
    *,
    size_wh: tuple[int, int] | None = None,
    fps: float | None = None,
    mjpeg: bool = False,
    timeout_s: float = 5.0,
    depth: bool | str | PathLike[str] = True,
    depth_unit_m: float | None = None,
    camera_name: str | None = None,
) -> Source:
    """Open a camera, a stream, a video, an image, a folder, a glob, a BOP scene or a recording.

    A camera is an index, a device, `csi://0`, `realsense://` or a GStreamer pipeline. Live sources hand over their
    newest frame and reconnect by themselves. Files lose no frame.

    `depth` is a folder of depth images for a source of images, or False to leave out the source's own.
    `depth_unit_m` is one step in those files: by default a scene's own scale, or else a millimetre.
    `camera_name` picks the sensor in a scene that has several.
    """
    if depth_unit_m is not None and not 0 < depth_unit_m <= 1:
        raise InputError(f"The unit of depth is {depth_unit_m} m. It must be above 0, and at most a metre.")
    wanted = depth if isinstance(depth, bool) else Path(depth).expanduser()
    depth_path = wanted if isinstance(wanted, Path) else None
    is_device, path = isinstance(source, int) or is_live(str(source)), Path(os.path.expanduser(str(source)))
    if is_device or (os.path.exists(path) and not path.is_dir() and path.suffix.lower() not in IMAGE_SUFFIXES):
        if depth_path:
            raise InputError("A folder of depth goes with images, by name. It cannot go with a video or a camera.")
        if not is_device:
            return _recording(path, bool(depth))
        if str(source).startswith("realsense://"):
            return _realsense(str(source), size_wh, fps, bool(depth), timeout_s)
        address = Address.parse(str(source), size_wh, fps, mjpeg)
        return LiveSource(address.name, partial(address.open, timeout_s), timeout_s)
    if os.path.isdir(path) and _is_scene_like(path) and (scene := find_scene(path)):
        return SceneSource(scene, camera_name, wanted, depth_unit_m)
    return ImageSource([Still(*each) for each in enumerate(_images(path))], depth_path, depth_unit_m)


def _recording(path: Path, depth: bool) -> Source:
    if path.suffix.lower() in (".bag", ".db3"):
        from posert.sources.realsense import RealSenseRecording

        return RealSenseRecording(path, depth)
    from posert.sources.video import VideoSource

    return VideoSource(path)


def _realsense(name: str, size_wh: tuple[int, int] | None, fps: float | None, depth: bool, timeout_s: float) -> Source:
    from posert.sources.realsense import RealSenseCamera

    serial = name.removeprefix("realsense://").strip("/")

    def connect() -> Source:
        nonlocal serial
        camera = RealSenseCamera(serial, size_wh, fps, depth, timeout_s)
        serial = camera.serial  # another camera sees from another place, so only this one may come back
        return camera

    return LiveSource(name, connect, timeout_s)


def _is_scene_like(folder: Path) -> bool:
    """A folder with images of its own means those images, unless it says that it is a scene."""
    has_images = any(path.suffix.lower() in IMAGE_SUFFIXES for path in folder.glob("[!.]*"))
    return not has_images or any(folder.glob("scene_camera*.json"))


def _images(path: Path) -> list[Path]:
    if os.path.exists(path):
        return list_images(path) if path.is_dir() else [path]
    names = glob.glob(str(path), recursive=True)
    if not (matches := [Path(name) for name in names if Path(name).suffix.lower() in IMAGE_SUFFIXES]):
        if may_hold_secret(str(path)):
            raise SourceError(
                f"The source ({redacted(str(path))}) does not exist as a file, and matches no images. "
                "If it is a stream, begin it with its scheme, such as rtsp:// or http://."
            )
        raise SourceError(f"{path} does not exist, and matches no images.")
    return natural_order(matches)
