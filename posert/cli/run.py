"""pose-run"""

from __future__ import annotations

import atexit
import gc
import logging
import re
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import click

from posert.cli.command import EXISTING, HELP, PATH, force_option, guarded, runtime_options
from posert.errors import InputError
from posert.sources.redaction import may_hold_secret, redacted

if TYPE_CHECKING:
    from posert.cli.run_loop import Loop
    from posert.sources.recording import Recorder
    from posert.viz.saving import Saver

_ASSETS = Path(__file__).parents[1] / "assets"
_METRES = {"m": 1.0, "cm": 0.01, "mm": 0.001, "um": 1e-6}
_RUNTIME = [str(option.name) for option in click.command()(runtime_options(lambda: None)).params]

_log = logging.getLogger(__name__)


class _Discreet(click.Command):
    """Click repeats an argument that it cannot place, which may be an address with its password."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        words = list(args)
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as error:
            message = error.format_message()
            values = [word.partition("=")[2] if word.startswith("--") else word for word in words]
            # Click may have escaped the text, but not each run of letters in it.
            for value in filter(may_hold_secret, values):
                if not Path(value[:255]).exists() and all(part in message for part in re.findall(r"\w+", value)):
                    raise click.UsageError(
                        f"An argument ({redacted(value)}) is not a file. A stream's address or a pipeline goes after "
                        "--source, in quotes.",
                        ctx,
                    ) from None
            raise


@click.command(cls=_Discreet, context_settings=HELP)
@click.argument("model", type=EXISTING, required=False)
@click.option("--camera", metavar="N", help="A USB camera's index or device path.")
@click.option("--source", help="Images, a video, a BOP scene, a recording, a URL, realsense://, csi://0 or a pipeline.")
@click.option("--demo", is_flag=True, help="Run a short built-in clip.")
@click.option("--boxes", type=EXISTING, help="A labels CSV whose boxes, labels and intrinsics to use.")
@click.option("--depth", type=EXISTING, help="A folder of depth images, aligned with the frames and named like them.")
@click.option(
    "--depth-unit", metavar="UNIT", help="One step in depth files: mm, m, 0.1mm... By default a scene's, or mm."
)
@click.option("--no-depth", is_flag=True, help="Leave out the depth that the source has.")
@click.option("--intrinsics", type=EXISTING, help="A camera calibration. Needed for translations.")
@click.option("--camera-name", metavar="NAME", help="Which camera, in a calibration file or a scene that has several.")
@click.option("--rectified", is_flag=True, help="The frames are rectified, so use the file's projection matrix.")
@click.option("--fov", type=float, metavar="DEGREES", help="Guess the intrinsics from the horizontal field of view.")
@click.option(
    "--extrinsics", type=EXISTING, help="A fixed camera's place in the robot's base. Adds poses in that frame."
)
@click.option("--workspace", metavar="BOX", help="Leave out what is beyond xmin,ymin,zmin,xmax,ymax,zmax, in metres.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON line per frame.")
@click.option("--save", type=PATH, help="Write annotated frames to a video, an image or a folder.")
@click.option("--record", type=PATH, metavar="DIR", help="Store the raw input, which --source DIR replays.")
@force_option
@click.option("--show", is_flag=True, help="Serve a live page.")
@click.option("--host", default="127.0.0.1", help="Where --show listens. Anyone who can reach it sees the camera.")
@click.option("--port", type=click.IntRange(0, 65535), default=8765)
@click.option("--track/--no-track", default=None, help="On by default for cameras, streams, video and timed scenes.")
@click.option("--size", metavar="WxH", help="Ask the camera for this size.")
@click.option("--fps", type=click.FloatRange(0, 1000, min_open=True), help="Ask the camera for this rate.")
@click.option("--mjpeg", is_flag=True, help="Ask the camera for MJPEG, which USB carries faster.")
@click.option("--timeout", type=click.FloatRange(0.1, 1e6), default=5.0, help="Seconds before reconnecting.")
@click.option("--frames", type=click.IntRange(1), help="Stop after this many frames.")
@runtime_options
@guarded
def main(**given: Any) -> None:
    """Estimate poses in a camera's frames or in files. With no MODEL, use the built-in one.

    The exit status is 1 if a frame could not be read or recorded, and 2 for bad input.

    \b
    Examples: pose-run --demo --save demo.mp4
              pose-run drill.pose --camera 0 --intrinsics camera.yaml --show
              pose-run drill.pose --source realsense:// --json --record take
    """
    options = SimpleNamespace(**given)
    _check(options)
    if options.demo:
        options.source = str(_ASSETS / "demo.mp4")
        options.intrinsics = options.intrinsics or (None if options.fov else _ASSETS / "demo.yaml")
    with ExitStack() as stack:
        with _kept_from_the_collector(stack):
            loop = _open_inputs(options, stack)
            _open_outputs(options, loop, stack)
        estimator = loop.estimator
        _log.info("Running on %s %s, for %s", estimator.backend, estimator.precision, ", ".join(estimator.labels))
        loop.run(options.frames)
    if loop.source.skipped or (loop.recorder and loop.recorder.left_out):
        raise SystemExit(1)


@contextmanager
def _kept_from_the_collector(stack: ExitStack) -> Iterator[None]:
    """What start-up makes lasts for the run. Walking it for garbage would slow the start, some frames and the exit."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
        stack.callback(gc.unfreeze)
        atexit.register(gc.freeze)


def _check(options: SimpleNamespace) -> None:
    camera, save, record = options.camera, options.save, options.record
    if (camera is not None) + (options.source is not None) + options.demo != 1:
        raise InputError("Give one source of frames: --camera N, --source PATH_OR_URL or --demo.")
    if camera is not None and not (camera.isdecimal() or camera.startswith(("/dev/", "csi://", "realsense://"))):
        raise InputError(
            "--camera takes an index such as 0, a path such as /dev/video0, or csi://0. Else use --source."
        )
    if options.intrinsics and options.fov is not None:
        raise InputError("Give --intrinsics or --fov, not both.")
    if options.rectified and not options.intrinsics:
        raise InputError("--rectified says how to read a calibration file, so it needs --intrinsics.")
    if options.no_depth and (options.depth or options.depth_unit):
        raise InputError("--no-depth goes with neither --depth nor --depth-unit.")
    if any(re.match(r"\w\w+:/", str(path)) for path in (save, record)):
        raise InputError("--save and --record write files, not streams. Give a path.")
    if save and record and record.resolve() in (save.resolve(), *save.resolve().parents):
        raise InputError("A recording holds only raw frames. Give --save a place outside the folder of --record.")


def _size_wh(text: str | None) -> tuple[int, int] | None:
    if text and not re.fullmatch(r"\d{1,5}[xX]\d{1,5}", text):
        raise InputError(f"--size is {text!r}; write it as 1280x720.")
    width, _, height = (text or "").lower().partition("x")
    return (int(width), int(height)) if text else None


def _depth_unit_m(text: str | None) -> float | None:
    if text is None:
        return None
    # A bare number is in metres to RealSense and in millimetres to BOP, and to TUM it is a divisor.
    if not (parts := re.fullmatch(r"\s*(\d*\.?\d+(?:e-?\d+)?)?\s*(m|cm|mm|um)\s*", text.lower())):
        raise InputError(f"--depth-unit is {text!r}. Give the length of one step with its unit: mm, m or 0.1mm.")
    return float(parts[1] or 1) * _METRES[parts[2]]


def _open_inputs(options: SimpleNamespace, stack: ExitStack) -> Loop:
    size_wh, depth_unit_m = _size_wh(options.size), _depth_unit_m(options.depth_unit)
    from posert.cli.run_loop import Loop
    from posert.geometry.camera import Camera
    from posert.rig.extrinsics import Extrinsics
    from posert.rig.workspace import Workspace
    from posert.runtime.estimator import PoseEstimator
    from posert.sources.given_boxes import GivenBoxes
    from posert.sources.opening import open_source

    camera = Camera.load(options.intrinsics, options.camera_name, options.rectified) if options.intrinsics else None
    base_from_camera = Extrinsics.load(options.extrinsics).base_from_camera() if options.extrinsics else None
    workspace = None if options.workspace is None else Workspace.parse(options.workspace)
    estimator = stack.enter_context(PoseEstimator(options.model, **{name: getattr(options, name) for name in _RUNTIME}))
    source = open_source(
        int(options.camera) if (options.camera or "").isdecimal() else options.camera or options.source,
        size_wh=size_wh,
        fps=options.fps,
        mjpeg=options.mjpeg,
        timeout_s=options.timeout,
        depth=options.depth or not options.no_depth,
        depth_unit_m=depth_unit_m,
        camera_name=options.camera_name,
    )
    stack.enter_context(source)
    tracks = source.is_sequence if options.track is None else options.track
    loop = Loop(estimator, source, camera, options.fov, tracks, options.as_json, base_from_camera, workspace)
    if boxes := options.boxes or source.boxes:
        loop.given = GivenBoxes(boxes, source.paths, estimator.labels, not options.no_depth, depth_unit_m)
    has_camera = camera or options.fov is not None or source.has_camera or (loop.given and loop.given.has_camera)
    placing = [f"--{name}" for name in ("extrinsics", "workspace") if getattr(options, name)]
    if placing and not estimator.bounds_m:
        raise InputError(f"{placing[0]} needs translations, and this model knows no object's size.")
    if not has_camera:
        cure = "the camera's intrinsics: pass --intrinsics FILE or --fov DEGREES"
        if needy := placing + ["--depth"] * bool(options.depth):
            raise InputError(f"{needy[0]} needs {cure}.")
        if estimator.bounds_m:
            _log.info("Translations and depth need %s", cure)
    return loop


def _open_outputs(options: SimpleNamespace, loop: Loop, stack: ExitStack) -> None:
    source, model = loop.source, options.model or _ASSETS / "builtin.pose"
    inputs = [model, options.boxes, options.depth, options.intrinsics, options.extrinsics, options.detector]
    inputs += [*source.paths, *source.other_paths, *(loop.given.paths if loop.given else ())]

    def close_at_end(output: Recorder | Saver) -> None:
        stack.push(lambda kind, *_: output.close(is_complete=kind in (None, BrokenPipeError)))

    if options.record:
        from posert.sources.recording import Recorder

        loop.recorder = Recorder(
            options.record, source, inputs, track=loop.tracks, boxes=bool(loop.given), force=options.force
        )
        close_at_end(loop.recorder)
    if options.save:
        from posert.viz.saving import Saver

        loop.saver = Saver(options.save, source, inputs, model=model, most_frames=options.frames, force=options.force)
        close_at_end(loop.saver)
    if options.show:
        from posert.viz.live_page import LivePage

        loop.page = stack.enter_context(closing(LivePage(options.host, options.port)))
        _log.info("Live page: %s", loop.page.url)
