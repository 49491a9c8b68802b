"""What all commands share: messages, exit statuses and common options."""

import functools
import logging
import os
import signal
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

from posert import __version__
from posert.backends.table import BACKEND_NAMES, PRECISIONS
from posert.errors import InputError, PoseError

Function = Callable[..., Any]
EXISTING = click.Path(exists=True, path_type=Path)
PATH = click.Path(path_type=Path)
HELP = {"help_option_names": ["-h", "--help"], "show_default": True, "max_content_width": 110}

_MESH_EXTRA = ("cascadio", "collada", "DracoPy", "embreex", "lxml", "networkx", "OpenEXR", "scipy", "trimesh")
_TRAIN_EXTRA = (*_MESH_EXTRA, "huggingface_hub", "onnxscript", "safetensors", "torch")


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
            package = (error.name or "").split(".")[0]
            if package not in _TRAIN_EXTRA:
                raise
            extra = "mesh" if package in _MESH_EXTRA and function.__module__ != "posert.cli.train" else "train"
            _fail(f'This needs {package}, from the {extra} extra. In the posert folder, run: pip install ".[{extra}]"')
        except (PoseError, OSError) as error:
            _fail(str(error))

    return click.version_option(__version__, prog_name="posert")(run)


def _fail(message: str) -> None:
    print(f"Error: {message}", file=sys.stderr)
    sys.exit(2)


def _detector_classes(pairs: Sequence[str]) -> dict[str, str] | None:
    classes: dict[str, str] = {}
    for pair in pairs:
        name, _, label = (part.strip() for part in pair.partition("="))
        if not name or not label or classes.setdefault(name, label) != label:
            raise click.BadParameter(f"{pair!r}. Write CLASS=LABEL, such as bottle=mustard, once for each class.")
    return classes or None


runtime_options = options(
    click.option("--backend", type=click.Choice(BACKEND_NAMES), default="auto"),
    click.option("--precision", type=click.Choice(PRECISIONS), default="auto"),
    click.option("--threads", type=click.IntRange(1), help="CPU threads for the networks; by default all, up to 8."),
    click.option("--looks", type=click.IntRange(1, 2), default=2, help="1: no flip averaging, and no second search."),
    click.option("--detector", type=EXISTING, help="A DETR or YOLO ONNX file to find boxes with."),
    click.option(
        "--detector-class",
        "detector_classes",
        multiple=True,
        metavar="CLASS=LABEL",
        callback=lambda _context, _option, pairs: _detector_classes(pairs),
        help="Take a class of --detector for one of the model's labels, such as bottle=mustard.",
    ),
    click.option("--refiner", type=EXISTING, help="A .pose file from pose-train refiner, instead of the built-in one."),
)
force_option = click.option("--force", is_flag=True, help="Replace an output that holds something else.")
where_option = click.option(
    "--where", multiple=True, metavar="TEST", help="Use only rows such as easy=1 or 'visible>=0.7'."
)
mesh_options = options(
    click.option("--mesh", "meshes", multiple=True, metavar="[LABEL=]FILE...", help="PLY, OBJ, STL, GLB, STEP, DAE..."),
    click.option("--units", type=click.Choice(["m", "cm", "mm", "in"]), help="The meshes' unit; metres by default."),
    click.option(
        "--colour",
        "--color",
        "colours",
        multiple=True,
        metavar="[LABEL=]COLOUR",
        help="Paint meshes that have none: silver, or '#rrggbb'.",
    ),
    click.option("--shape-only", is_flag=True, help="Ignore the meshes' colours and textures."),
)
object_options = options(
    mesh_options,
    click.option("--data", multiple=True, type=EXISTING, metavar="CSV...", help="Posed photographs."),
    click.option(
        "--symmetry", "symmetries", multiple=True, metavar="[LABEL=]SPEC", help="none, z2, z or z+x2; found by default."
    ),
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


def check_writable(path: Path, suffix: str) -> None:
    """Refuse, before any work is done, a file that has the wrong suffix or cannot be written."""
    if path.suffix != suffix:
        raise InputError(f"The output {path} must end in {suffix}.")
    folder = path.resolve().parent
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise InputError(f"Cannot write {path}: its folder is missing or read-only.")
    if path.is_dir():
        raise InputError(f"Cannot write {path}: it is a folder. Name a file.")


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
