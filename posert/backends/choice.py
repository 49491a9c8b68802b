"""Choosing a backend and a precision, and falling back loudly."""

import logging
from collections.abc import Collection
from functools import cache
from typing import NamedTuple

from posert.backends import table
from posert.backends.cuda.device import may_have_gpu
from posert.backends.runner import NetworkSpec, Runner
from posert.errors import BackendError

_log = logging.getLogger(__name__)


class Chosen(NamedTuple):
    """A started network."""

    runner: Runner
    backend: str
    precision: str


def describe(backend: str) -> str:
    """Return a backend's library and device, or raise to say why it cannot run here."""
    return table.BACKENDS[backend].load().describe()


def usable(passed: Collection[str], backend: str, precision: str) -> list[tuple[str, str]]:
    """List the backends and precisions to try, fastest first. What was asked for by name is never swapped."""
    options = []
    for name in table.BACKENDS if backend == "auto" else [backend]:
        if backend == "auto" and table.BACKENDS[name].on_gpu and not may_have_gpu():
            continue
        try:
            describe(name)
        except BackendError as error:
            if backend != "auto":
                raise BackendError(f"The {name} backend cannot run here. {error}") from error
            if not isinstance(error, table.AbsentError):
                _warn_once(f"The {name} backend cannot run here, so a slower one is used. {error}")
            continue
        kinds = [kind for kind in table.BACKENDS[name].precisions if kind in passed]
        options += [(name, kind) for kind in (kinds if precision == "auto" else [precision])]
    return options


@cache
def _warn_once(message: str) -> None:
    _log.warning("%s", message)


def choose(spec: NetworkSpec, backend: str, precision: str) -> Chosen:
    """Start the first usable combination that works."""
    failure = ""
    for name, kind in usable(spec.graphs, backend, precision):
        if failure:
            _log.warning("%s. Falling back to %s %s.", failure.rstrip("."), name, kind)
        try:
            runner = table.BACKENDS[name].load().start(spec, kind, retry="auto" not in (backend, precision))
            return Chosen(runner, name, kind)
        except BackendError as error:
            failure = f"The {spec.name} network failed on {name} {kind}: {error}"
    raise BackendError(failure)
