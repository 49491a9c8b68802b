"""pose-doctor"""

import platform
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from importlib import import_module, metadata
from pathlib import Path

import click

from posert import __version__
from posert.backends.machine import is_jetson
from posert.backends.table import BACKENDS, AbsentError
from posert.cli.command import HELP, PATH, force_option, guarded
from posert.errors import PoseError

_TWINS = {
    "cv2": ("opencv-python-headless", "opencv-python", "opencv-contrib-python", "opencv-contrib-python-headless"),
    "onnxruntime": ("onnxruntime", "onnxruntime-gpu"),
    "faiss": ("faiss-cpu", "faiss-gpu", "faiss-gpu-cu12", "faiss-gpu-cuvs"),
}
_OPTIONAL = ("cuda-bindings", "torch", "trimesh", "embreex")
_MOST_APART_DEG = 5.0

Finding = tuple[str, str]
"""ok, note or FAULT, and the text."""


@click.command(context_settings=HELP)
@click.option("--report", "report_path", type=PATH, metavar="FILE", help="Also write a text file for a bug report.")
@force_option
@guarded
def main(report_path: Path | None, force: bool) -> None:
    """Say what is installed and whether it works. The exit status is 1 if something needs mending.

    \b
    Example: pose-doctor --report board.txt
    """
    from posert.cli.doctor_report import Report

    report, faults = Report(report_path, force=force) if report_path else None, 0

    def say(line: str) -> None:
        print(line, flush=True)
        if report:
            report.findings.append(line)

    with report or nullcontext():
        say(f"posert {__version__}, Python {platform.python_version()}, {platform.platform()}")
        for check in (_packages, _cameras, _libraries, lambda: _engines(report.add_timings if report else None)):
            for level, text in check():
                say(f"{level:5}  {text}")
                faults += level == "FAULT"
            if faults and check is _packages:  # the rest would only fail for the same reason
                break
    if faults:
        raise SystemExit(1)


def _version(name: str) -> str | None:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None


def _packages() -> Iterator[Finding]:
    on_jetson = is_jetson()
    for module in ("numpy", "onnx", *_TWINS):
        installed = [name for name in _TWINS.get(module, (module,)) if _version(name)]
        if len(installed) > 1:
            names = " ".join(installed)
            yield "FAULT", f"{names} overwrite each other. Run pip uninstall {names}, and install one of them again."
        if on_jetson and module == "cv2" and installed:
            yield (
                "FAULT",
                f"{installed[0]} hides JetPack's OpenCV and its CSI cameras. Run pip uninstall {installed[0]}.",
            )
        try:
            if module == "onnxruntime":
                import_module("posert.backends.onnx_library")  # which refuses where the import would abort
            yield "ok", f"{' '.join(installed) or module} {import_module(module).__version__}"
        except PoseError as error:
            yield "FAULT", str(error)
        except (ImportError, AttributeError) as error:
            cure = (
                'JetPack\'s OpenCV needs pip install "numpy<2".' if on_jetson and module == "cv2" else "Reinstall it."
            )
            yield "FAULT", f"{module} does not import: {error}. {cure}"
    for name in _OPTIONAL:
        yield ("ok", f"{name} {version}") if (version := _version(name)) else ("note", f"{name} is not installed")


def _cameras() -> Iterator[Finding]:
    from posert.sources.live_address import cameras_present, has_gstreamer

    if has_gstreamer():
        yield "ok", "OpenCV has GStreamer"
    else:
        yield "note", "OpenCV has no GStreamer. CSI cameras and pipelines need JetPack's or Debian's build of it."
    cameras = cameras_present()
    yield "ok" if cameras else "note", f"Cameras: {', '.join(cameras) or 'none'}"


def _libraries() -> Iterator[Finding]:
    for name, backend in BACKENDS.items():
        try:
            yield "ok", f"{name}: {backend.load().describe()}"
        except PoseError as error:
            yield "note" if isinstance(error, AbsentError) else "FAULT", f"{name}: {error}"


def _engines(add_timings: Callable[..., None] | None) -> Iterator[Finding]:
    """Run the built-in model everywhere it can run, against FP32 on the CPU."""
    from posert.backends.choice import usable
    from posert.geometry.rotations import angle_deg
    from posert.model.model import BUILT_IN
    from posert.runtime.estimator import PoseEstimator
    from posert.sources.opening import open_source

    with open_source(BUILT_IN.with_name("demo.mp4")) as frames, PoseEstimator(None, "cpu", "fp32") as reference:
        frame = next(iter(frames)).image_bgr
        expected = {pose.label: pose.quaternion_xyzw for pose in reference.estimate(frame)}
    for backend, precision in usable(reference.model.precisions("pose"), "auto", "auto"):
        try:
            with PoseEstimator(reference.model, backend, precision) as estimator:
                found = {pose.label: pose.quaternion_xyzw for pose in estimator.estimate(frame)}
            apart = max(
                (angle_deg(q, found[label]) if label in found else 180 for label, q in expected.items()), default=180
            )
            outcome = f"{len(found)} objects, within {apart:.2f} deg of the CPU's FP32"
        except PoseError as error:
            apart, outcome = 180, str(error)
        cure = "" if apart < _MOST_APART_DEG else " Update the driver, or choose another --backend or --precision."
        yield "FAULT" if cure else "ok", f"built-in model on {backend} {precision}: {outcome.rstrip('.')}.{cure}"
        if add_timings and not cure:
            add_timings(frame, backend, precision)
