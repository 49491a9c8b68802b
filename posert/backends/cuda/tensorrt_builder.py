"""Building a TensorRT engine, and keeping what TensorRT says meanwhile."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

from posert.backends.cuda.runner import FRAME, MOST_FRAME_WORDS
from posert.errors import BackendError

_FRAME_SHAPES = (1, 1), (1, 2**21), (1, MOST_FRAME_WORDS)  # least, usual and most

_log = logging.getLogger(__name__)
_listeners: dict[int, list[str]] = {}


@cache
def logger(trt: Any) -> Any:
    """Return the one logger, which must outlive every builder, runtime and engine."""

    class Logger(trt.ILogger):  # type: ignore[misc]
        def __init__(self) -> None:
            trt.ILogger.__init__(self)

        def log(self, severity: Any, message: str) -> None:
            if severity.name == "VERBOSE":
                return
            for lines in list(_listeners.values()):
                lines.append(f"{severity.name}: {message}")
            if "ERROR" in severity.name and not _listeners:
                _log.warning("TensorRT: %s", message)

    return Logger()


@contextmanager
def collected_log() -> Iterator[list[str]]:
    """Yield a list that gathers TensorRT's messages. It has one logger, so builds that overlap share their lines."""
    lines: list[str] = []
    _listeners[id(lines)] = lines
    try:
        yield lines
    finally:
        del _listeners[id(lines)]


def _progress(trt: Any, bar: Any) -> Any:
    class Progress(trt.IProgressMonitor):  # type: ignore[misc]
        def phase_start(self, phase_name: str, parent_phase: str, num_steps: int) -> None:
            bar.set_description_str(phase_name)

        def step_complete(self, phase_name: str, step: int) -> bool:
            bar.update()
            return True

        def phase_finish(self, phase_name: str) -> None:
            bar.refresh()

    return Progress()


def build_plan(
    trt: Any,
    graph: bytes,
    batches: Sequence[int],
    configure: Callable[[Any], None] | None = None,
    *,
    timings: bytearray | None = None,
) -> bytes:
    """Build a serialised engine, with one optimisation profile per batch size.

    `timings` is a timing cache, updated in place. Layers that are in it are not timed again, which is most of a build.
    """
    from tqdm import tqdm

    builder = trt.Builder(logger(trt))
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, logger(trt))
    if not parser.parse(graph):
        errors = "; ".join(str(parser.get_error(index)) for index in range(parser.num_errors))
        raise BackendError(f"TensorRT cannot parse the graph: {errors}")
    config = builder.create_builder_config()
    for batch in batches:
        profile = builder.create_optimization_profile()
        for tensor in map(network.get_input, range(network.num_inputs)):
            shape = (batch, *tuple(tensor.shape)[1:])
            profile.set_shape(tensor.name, *(_FRAME_SHAPES if tensor.name == FRAME else [shape] * 3))
        config.add_optimization_profile(profile)
    if configure is not None:
        configure(config)
    # TensorRT-RTX times no kernels as it builds.
    timing_cache = None if timings is None or trt.__name__ == "tensorrt_rtx" else _timing_cache(config, timings)
    is_quiet = None if _log.isEnabledFor(logging.INFO) else True
    with tqdm(bar_format="{elapsed} {desc}", leave=False, disable=is_quiet) as bar, collected_log() as lines:
        config.progress_monitor = monitor = _progress(trt, bar)
        plan = builder.build_serialized_network(network, config)
        del monitor  # TensorRT holds no reference to it
    if plan is None:
        errors = "; ".join([line.partition(": ")[2] for line in lines if "ERROR" in line.partition(": ")[0]][:3])
        raise BackendError(f"TensorRT failed to build an engine: {errors or 'it gave no reason'}")
    if timings is not None and timing_cache is not None:
        timings[:] = bytes(timing_cache.serialize())
    return bytes(plan)


def _timing_cache(config: Any, timings: bytearray) -> Any:
    """Attach the stored timings, or empty ones if TensorRT finds that they are another device's."""
    for stored in (bytes(timings), b""):
        timing_cache = config.create_timing_cache(stored)
        if timing_cache is not None and config.set_timing_cache(timing_cache, False):
            return timing_cache
    return None
