"""Spreading set-up work over the cores."""

from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any, TypeVar

from posert.backends.cpu import usable_cores

_START_S = 2.0
_MOST_WORKERS = 16
_Result = TypeVar("_Result")


def spread(work: Callable[..., _Result], jobs: Sequence[tuple[Any, ...]], expected_s: float) -> list[_Result]:
    """Call a torch-free function on each job's arguments, in other processes if that repays starting them."""
    workers = min(usable_cores(), _MOST_WORKERS)
    if expected_s * (1 - 1 / workers) < _START_S:
        return [work(*job) for job in jobs]
    with ProcessPoolExecutor(workers, get_context("spawn")) as pool:
        return list(pool.map(work, *zip(*jobs, strict=True), chunksize=len(jobs) // (8 * workers) + 1))
