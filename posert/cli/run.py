"""pose-run"""

import logging
import re
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import click

from posert.cli.command import EXISTING, HELP, PATH, guarded, runtime_options
from posert.errors import InputError

_ASSETS = Path(__file__).parents[1] / "assets"

_log = logging.getLogger(__name__)


@click.command(context_settings=HELP)
@click.argument("model", type=EXISTING, required=False)
@click.option("--camera", metavar="N", help="A USB camera's index or device path.")
@click.option("--source", help="An image, folder, glob, video, URL, csi://0 or GStreamer pipeline.")
@click.option("--demo", is_flag=True, help="Run a short built-in clip.")
@click.option("--boxes", type=EXISTING, help="A labels CSV whose boxes, labels and intrinsics to use.")
@click.option("--intrinsics", type=EXISTING, help="ROS or OpenCV YAML, or BOP JSON. Needed for translations.")
@click.option("--fov", type=float, metavar="DEGREES", help="Guess the intrinsics from the horizontal field of view.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON line per frame.")
@click.option("--save", type=PATH, help="Write annotated frames to a video, an image or a folder.")
@click.option("--show", is_flag=True, help="Serve a live page.")
@click.option("--host", default="127.0.0.1", help="Where --show listens. Anyone who can reach it sees the camera.")
@click.option("--port", type=click.IntRange(0, 65535), default=8765)
@click.option("--track/--no-track", default=None, help="On by default for cameras, streams and video.")
@click.option("--size", metavar="WxH", help="Ask the camera for this size.")
@click.option("--fps", type=click.FloatRange(0, min_open=True), help="Ask the camera for this rate.")
@click.option("--mjpeg", is_flag=True, help="Ask the camera for MJPEG, which USB carries faster.")
@click.option("--timeout", "timeout_s", type=click.FloatRange(0.1), default=5.0, help="Seconds before reconnecting.")
@click.option("--frames", type=click.IntRange(1), help="Stop after this many frames.")
@runtime_options
@guarded
def main(
    model: Path | None,
    camera: str | None,
    source: str | None,
    demo: bool,
    boxes: Path | None,
    intrinsics: Path | None,
    fov: float | None,
    as_json: bool,
    save: Path | None,
    show: bool,
    host: str,
    port: int,
    track: bool | None,
    size: str | None,
    fps: float | None,
    mjpeg: bool,
    timeout_s: float,
    frames: int | None,
    **runtime: Any,
) -> None:
    """Estimate poses in a camera's frames or in files. With no MODEL, use the built-in one.

    The exit status is 1 if a frame could not be read, and 2 for bad input.

    \b
    Examples: pose-run --demo --save demo.mp4
              pose-run drill.pose --camera 0 --intrinsics camera.yaml --show
    """
    if (camera is not None) + (source is not None) + demo != 1:
        raise InputError("Give one source of frames: --camera N, --source PATH_OR_URL or --demo.")
    if camera is not None and not (camera.isdigit() or camera.startswith(("/dev/", "csi://"))):
        raise InputError(
            "--camera takes an index such as 0, a path such as /dev/video0, or csi://0. Else use --source."
        )
    if intrinsics and fov is not None:
        raise InputError("Give --intrinsics or --fov, not both.")
    if not (sides := re.fullmatch(r"(\d{1,5})[xX](\d{1,5})|", size or "")):
        raise InputError(f"--size is {size!r}; write it as 1280x720.")
    if demo:
        source, intrinsics = str(_ASSETS / "demo.mp4"), intrinsics or (None if fov else _ASSETS / "demo.yaml")
    from posert.cli.run_loop import Loop
    from posert.geometry.camera import Camera
    from posert.runtime.estimator import PoseEstimator
    from posert.sources.given_boxes import GivenBoxes
    from posert.sources.opening import open_source

    calibrated = Camera.load(intrinsics) if intrinsics else None
    with ExitStack() as stack:
        estimator = stack.enter_context(PoseEstimator(model, **runtime))
        size_wh = (int(sides[1]), int(sides[2])) if size else None
        named = int(camera) if camera and camera.isdigit() else str(camera or source)
        opened = stack.enter_context(open_source(named, size_wh=size_wh, fps=fps, mjpeg=mjpeg, timeout_s=timeout_s))
        loop = Loop(estimator, opened, calibrated, fov, opened.is_sequence if track is None else track, as_json)
        loop.given = GivenBoxes(boxes, opened.paths, estimator.labels) if boxes else None
        if save:
            from posert.viz.saving import Saver

            loop.saver = stack.enter_context(closing(Saver(save, opened)))
        if show:
            from posert.viz.live_page import LivePage

            loop.page = stack.enter_context(closing(LivePage(host, port)))
            _log.info("Live page: %s", loop.page.url)
        _log.info("Running on %s %s, for %s", estimator.backend, estimator.precision, ", ".join(estimator.labels))
        if not (calibrated or fov or boxes or opened.has_camera) and estimator.bounds_m:
            _log.info("Translations need the camera's intrinsics: pass --intrinsics FILE or --fov DEGREES")
        loop.run(frames)
    if opened.skipped:
        raise SystemExit(1)
