"""pose-calibrate"""

from __future__ import annotations

import logging
import re
import zlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from posert import __version__
from posert.cli.command import HELP, PATH, force_option, guarded, options
from posert.errors import InputError
from posert.files import check_output, replacing

if TYPE_CHECKING:
    from posert.rig.boards import Board
    from posert.rig.extrinsics import Mounting

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_YAML = (".yaml", ".yml")
_LARGEST_OUTPUT_BYTES = 50_000_000

_log = logging.getLogger(__name__)


def _pair(_: click.Context, __: click.Parameter, text: str | None) -> tuple[int, int] | None:
    found = re.fullmatch(r"\s*(\d{1,5})\s*[xX,\N{MULTIPLICATION SIGN}]\s*(\d{1,5})\s*", text or "")
    if text is not None and not found:
        raise click.BadParameter(f"{text!r} is not two whole numbers joined by x.")
    return found and (int(found[1]), int(found[2]))


_board_options = options(
    click.option("--board", "corners", default="9x6", callback=_pair, help="Inner corners, across and down."),
    click.option("--charuco", is_flag=True, help="The board has markers, so it may be partly out of view."),
    click.option("--dictionary", help="The markers' dictionary in OpenCV; 5X5_250 by default. Implies --charuco."),
    click.option("--marker-mm", type=float, help="A marker's side; by default 70% of a square's."),
)
_square_option = click.option("--square-mm", type=float, default=25.0, help="A square's side.")


def _board(
    corners: tuple[int, int], charuco: bool, dictionary: str | None, marker_mm: float | None, square_mm: float
) -> Board:
    from posert.rig.boards import Board

    share = marker_mm / square_mm if marker_mm and square_mm else Board.marker_share
    return Board(*corners, square_mm / 1000, dictionary or ("5X5_250" if charuco or marker_mm else None), share)


def _claim(output: Path, suffixes: tuple[str, ...], inputs: list[Path], force: bool, *job: object) -> str:
    """Check the output before any work, and return the mark by which the same job will know it again."""
    if output.suffix.lower() not in suffixes or output.is_dir():
        raise InputError(f"The output {output} must be a file that ends in {' or '.join(suffixes)}.")
    if not output.parent.is_dir():
        raise InputError(f"Cannot write {output}: there is no folder {output.parent}.")
    mark = f"pose-calibrate job {zlib.crc32(ascii(job).encode()):08x}"

    def is_same_job(path: Path) -> bool:
        content = path.read_bytes() if path.stat().st_size < _LARGEST_OUTPUT_BYTES else b""
        return mark.encode() in content or mark.encode("utf-16-be") in content  # as a PDF's title is stored

    check_output(output, inputs, is_same_job=is_same_job, force=force)
    return mark


def _save(output: Path, mark: str, report: list[str], text: str) -> None:
    comments = "".join(f"# {line if line.isprintable() else ascii(line)}\n" for line in (mark, *report))
    with replacing(output) as file:
        file.write((text + comments).encode())
    print(*report, sep="\n")
    _log.info("Wrote %s", output)


@click.group(context_settings=HELP)
@click.version_option(__version__, prog_name="posert")
def main() -> None:
    """Calibrate a camera's lens, and find where the camera is on a robot or in its cell."""


@main.command("board")
@_board_options
@_square_option
@click.option("--paper", type=click.Choice(["a4", "letter", "a3", "a2", "a1"], case_sensitive=False), default="a4")
@click.option("-o", "--output", type=PATH, default="board.pdf", help="A .pdf or .png file.")
@force_option
@guarded
def board_command(paper: str, output: Path, force: bool, **described: Any) -> None:
    """Write a board to print.

    \b
    Example: pose-calibrate board --charuco -o board.pdf
    """
    from posert.rig.printing import print_board

    board = _board(**described)
    mark = _claim(output, (".pdf", ".png"), [], force, board, paper)
    with replacing(output) as file:
        print_board(board, paper, file, output.suffix[1:].lower(), mark)
    _log.info("Wrote %s. Print it at 100%%, fix it to something flat, and measure its squares.", output)


@main.command("camera")
@click.option("--source", required=True, help="Photographs (a folder or a quoted glob), a video, or a live camera.")
@_board_options
@_square_option
@click.option("--lens", type=click.Choice(["plumb_bob", "rational_polynomial", "equidistant"]), default="plumb_bob")
@click.option("--size", callback=_pair, metavar="WxH", help="The size to ask a live camera for.")
@click.option("--mjpeg", is_flag=True, help="Ask a USB camera for MJPEG.")
@click.option("-o", "--output", type=PATH, default="camera.yaml", help="A file in ROS's YAML.")
@force_option
@guarded
def camera_command(
    source: str, lens: str, size: tuple[int, int] | None, mjpeg: bool, output: Path, force: bool, **described: Any
) -> None:
    """Find a camera's intrinsics from views of a board.

    \b
    Example: pose-calibrate camera --source "board/*.jpg" --board 9x6 -o camera.yaml
    """
    from posert.rig.lens import calibrate_lens, ros_yaml
    from posert.rig.views import gather_views
    from posert.sources.opening import open_source

    board = _board(**described)
    with open_source(source, size_wh=size, mjpeg=mjpeg, depth=False) as frames:
        place = (source, size) if frames.is_live else Path(source).expanduser().resolve()
        mark = _claim(output, _YAML, [*frames.paths, *frames.other_paths], force, "camera", place)
        views, size_wh, searched = gather_views(frames, board)
    fit = calibrate_lens(views, size_wh, lens)
    camera = fit.camera
    values = zip(("fx", "fy", "cx", "cy"), (camera.fx, camera.fy, camera.cx, camera.cy), strict=True)
    report = [
        *(f"Dropped {name}: its corners are {error:.2f} px off" for name, error in fit.dropped_px.items()),
        f"Used {fit.used} of {searched} pictures. Reprojection error: {fit.error_px:.2f} px",
        f"They cover {fit.coverage:.0%} of the image, and the board's tilt varies by {fit.tilt_deg:.0f} degrees",
        ", ".join(f"{name} {value:.1f}" for name, value in values) + f" at {size_wh[0]} x {size_wh[1]}",
    ]
    _save(output, mark, report, ros_yaml(camera, re.sub(r"\W", "_", output.stem, flags=re.ASCII)))


@main.command("hand-eye")
@click.option("--poses", type=_FILE, required=True, help="A CSV with each picture, and the flange's pose in the base.")
@click.option("--mounting", type=click.Choice(["fixed", "wrist"]), required=True, help="Where the camera is.")
@click.option("--intrinsics", type=_FILE, required=True, help="The camera's calibration file.")
@click.option("--camera-name", help="Which camera, in a calibration file of several.")
@click.option("--rectified", is_flag=True, help="The pictures are rectified, so use the projection matrix.")
@_board_options
@click.option("--square-mm", type=float, required=True, help="A square's side, as measured on the print.")
@click.option("-o", "--output", type=PATH, default="extrinsics.yaml")
@force_option
@guarded
def hand_eye_command(
    poses: Path,
    mounting: Mounting,
    intrinsics: Path,
    camera_name: str | None,
    rectified: bool,
    output: Path,
    force: bool,
    **described: Any,
) -> None:
    """Find where a camera is, from pictures of a board and the arm's poses.

    For a fixed camera, the arm holds the board. For a camera on the wrist, the board lies still.

    \b
    Example: pose-calibrate hand-eye --poses arm/poses.csv --mounting wrist --intrinsics camera.yaml --square-mm 25
    """
    from posert.geometry.camera import Camera
    from posert.rig.arm_poses import read_arm_poses
    from posert.rig.hand_eye import calibrate_hand_eye
    from posert.rig.views import views_of_pictures

    board, camera, arm = _board(**described), Camera.load(intrinsics, camera_name, rectified), read_arm_poses(poses)
    mark = _claim(output, _YAML, [poses, intrinsics, *arm.images], force, mounting, poses.resolve())
    _log.info("Read %d poses, with %s", len(arm.images), arm.reading)
    views, camera = views_of_pictures(arm.images, board, camera)
    fit = calibrate_hand_eye(list(views.values()), arm.base_from_flange[list(views)], camera, board, mounting)
    position_mm = ", ".join(f"{value * 1000:.1f}" for value in fit.extrinsics.mount_from_camera[:3, 3])
    report = [
        *(f"Dropped {name}: it is {error:.1f} mm from the others" for name, error in fit.dropped_mm.items()),
        f"Used {fit.used} of {len(arm.images)} poses",
        f"Residual: {fit.residual_mm:.2f} mm, {fit.residual_deg:.2f} degrees",
        f"The camera is at {position_mm} mm in the {'base' if mounting == 'fixed' else 'flange'}",
        f"Standard deviation: {fit.deviation_mm:.2f} mm, {fit.deviation_deg:.2f} degrees",
    ]
    _save(output, mark, report, fit.extrinsics.to_yaml())
