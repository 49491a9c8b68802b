"""What all commands share: messages, exit statuses and common options."""

import functools
import logging
import os
import signal
import sys
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

from posert import __version__
from posert.errors import InputError, PoseError

Function = Callable[..., Any]
EXISTING = click.Path(exists=True, path_type=Path)
PATH = click.Path(path_type=Path)
HELP = {"help_option_names": ["-h", "--help"], "show_default": True, "max_content_width": 110}

_TRAIN_EXTRA = ("torch", "onnxscript", "trimesh", "embreex", "scipy", "safetensors", "huggingface_hub", "cascadio")


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        clear_line = "\r\x1b[K" * sys.stderr.isatty()
        print(clear_line + "Warning: " * (record.levelno >= logging.WARNING) + record.getMessage(), file=sys.stderr)


def options(*decorators: Callable[[Function], Function]) -> Callable[[Function], Function]:
    """Bundle click options."""
    return lambda function: functools.reduce(lambda result, decorate: decorate(result), reversed(decorators), function)


def guarded(function: Function) -> Function:
    """Send messages to stderr, and turn what a user can cause into a message and exit status 2."""

    @functools.wraps(function)
    def run(*arguments: Any, **named: Any) -> None:
        logger = logging.getLogger("posert")
        logger.handlers, logger.propagate = [_Messages()], False
        logger.setLevel(logging.INFO)
        # Their own messages repeat ours, and could show a password.
        os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
        os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # pose-doctor and the exporter load it by themselves
        # Our matrices are tiny, and idle BLAS workers would spin on the cores that the network needs.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
        sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
        for ending in (signal.SIGINT, signal.SIGTERM):
            signal.signal(ending, signal.default_int_handler)
        try:
            function(*arguments, **named)
            sys.stdout.flush()
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        except KeyboardInterrupt:
            sys.exit(130)
        except ModuleNotFoundError as error:
            if (error.name or "").split(".")[0] not in _TRAIN_EXTRA:
                raise
            _fail(f'This needs {error.name}, from the train extra. In the posert folder, run: pip install ".[train]"')
        except (PoseError, OSError) as error:
            _fail(str(error))

    return click.version_option(__version__, prog_name="posert")(run)


def _fail(message: str) -> None:
    print(f"Error: {message}", file=sys.stderr)
    sys.exit(2)


runtime_options = options(
    click.option("--backend", type=click.Choice(["auto", "tensorrt", "cuda", "cpu"]), default="auto"),
    click.option("--precision", type=click.Choice(["auto", "fp32", "fp16", "int8"]), default="auto"),
    click.option("--threads", type=click.IntRange(1), help="CPU threads for the networks; by default all, up to 8."),
    click.option("--looks", type=click.IntRange(1, 2), default=2, help="At each box; 1 is faster and less accurate."),
    click.option("--detector", type=EXISTING, help="A DETR or YOLO ONNX file to find boxes with."),
)
force_option = click.option("--force", is_flag=True, help="Replace an output that holds something else.")
where_option = click.option(
    "--where", multiple=True, metavar="TEST", help="Use only rows such as easy=1 or 'visible>=0.7'."
)
object_options = options(
    click.option("--mesh", "meshes", multiple=True, metavar="[LABEL=]FILE...", help="PLY, OBJ, STL, OFF, GLB or STEP."),
    click.option("--data", multiple=True, type=EXISTING, metavar="CSV...", help="Posed photographs."),
    click.option("--units", type=click.Choice(["m", "cm", "mm", "in"]), help="The meshes' unit; metres by default."),
    click.option(
        "--symmetry", "symmetries", multiple=True, metavar="[LABEL=]SPEC", help="none, z2, z or z+x2; found by default."
    ),
    click.option("--shape-only", is_flag=True, help="Ignore the meshes' colours and textures."),
    click.option("--upright", is_flag=True, help="Leave out the views from below an object that rests with +z up."),
    where_option,
)


class ListCommand(click.Command):
    """Lets `--mesh` and `--data` take several files, as a shell's wildcard gives them."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        spread: list[str] = []
        for argument in args:
            is_more = spread[-2:-1] in (["--mesh"], ["--data"]) and not argument.startswith("-")
            is_model = Path(argument).suffix.lower() in (".pose", ".onnx", ".pt2", ".pt")
            spread += [spread[-2], argument] if is_more and not is_model else [argument]
        return super().parse_args(ctx, spread)


def check_output(path: Path, suffix: str) -> None:
    """Refuse, before any work is done, an output that cannot be written or would replace an unrelated file."""
    if path.suffix != suffix:
        raise InputError(f"The output {path} must end in {suffix}.")
    if not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
        raise InputError(f"Cannot write {path}: its folder is missing or read-only.")
    if path.exists() and (path.is_dir() or (path.stat().st_size and suffix != ".csv" and not _is_ours(path))):
        raise InputError(f"{path} exists, and posert did not write it. Choose another name with -o, or delete it.")


def _is_ours(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            pickles = [name for name in archive.namelist() if name.endswith("/data.pkl")]
            return "manifest.json" in archive.namelist() or any(
                b"posert" in archive.open(name).read(64) for name in pickles
            )
    except zipfile.BadZipFile:
        return False


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]], text_columns: Sequence[int] = (0,)) -> None:
    """Print aligned columns, with numbers to the right."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    for row in (header, *rows):
        cells = [
            cell.ljust(widths[at]) if at in text_columns else cell.rjust(widths[at]) for at, cell in enumerate(row)
        ]
        print("  ".join(cells).rstrip())


def number(value: float | None, layout: str) -> str:
    """Format a figure that may not have been measured."""
    return "-" if value is None else format(value, layout)
