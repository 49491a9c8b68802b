"""What every backend offers."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from posert.arrays import Array
from posert.backends.self_check import Comparison, compare_values


class NetworkSpec(NamedTuple):
    """A network to start."""

    name: str
    graphs: Mapping[str, bytes]
    """For each allowed precision, the stored graph that it derives from."""
    examples: Callable[[], list[Array]]
    """Makes the inputs on which the other backends are checked against `cpu`, which never calls it."""
    batches: Sequence[int]
    threads: int | None
    compare: Comparison = compare_values
    stream: int | None = None
    """The CUDA stream to run on, if not one of its own."""


class Runner(Protocol):
    """A graph, ready to run. It takes one call at a time, from any thread."""

    @property
    def outputs(self) -> list[str]:
        """The names of its results."""

    def __call__(self, *inputs: Array) -> dict[str, Array]:
        """Run a batch of any size. The caller owns the results."""

    def close(self) -> None:
        """Free everything."""


def in_chunks(run: Callable[..., dict[str, Array]], inputs: Sequence[Array], size: int) -> dict[str, Array]:
    """Run a large batch `size` rows at a time."""
    parts = [run(*(array[start : start + size] for array in inputs)) for start in range(0, len(inputs[0]), size)]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
