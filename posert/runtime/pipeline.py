"""Starting a model's networks, search and detector."""

from contextlib import ExitStack, closing
from os import PathLike
from pathlib import Path
from typing import NamedTuple

from posert.arrays import Array, Network
from posert.backends.choice import BACKENDS, PRECISIONS, Chosen, choose
from posert.backends.runner import NetworkSpec
from posert.backends.self_check import probe_inputs
from posert.codebooks.search import FaissSearch, Search
from posert.errors import BackendError, InputError
from posert.model.model import Model
from posert.runtime.detect.detector import Finder, OwnDetector
from posert.runtime.predict.descriptor import DescriptorDecoder
from posert.runtime.predict.predictions import PoseDecoder
from posert.runtime.predict.viewpoint import ViewpointDecoder

SEARCHES = ("auto", "faiss-cpu", "faiss-gpu", "graph")


class Pipeline(NamedTuple):
    """What an estimator runs."""

    decoder: PoseDecoder
    find: Finder | None
    tightens: bool
    """Whether the pose network can check and tighten a box."""
    backend: str
    precision: str
    search: str | None


def open_network(model: Model, network: str, backend: str, precision: str, threads: int | None = None) -> Chosen:
    """Start one of a model's networks."""
    graphs = {kind: model.graphs[network, "int8" if kind == "int8" else "fp32"] for kind in model.precisions(network)}
    if precision != "auto" and precision not in graphs:
        notes = [v.note for v in model.settings.verdicts if (v.network, v.precision) == (network, precision)]
        why = f"it failed the accuracy gate ({notes[0]})" if notes else "run pose-export with --precision and --calib"
        raise BackendError(f"The {network} network has no {precision} form: {why}. It has {', '.join(graphs)}.")
    batches = (1,) if network == "detector" else (1, 4, 8, 16, 32)
    return choose(
        NetworkSpec(network, graphs, lambda: probe_inputs(model, network), batches, threads), backend, precision
    )


def open_pipeline(
    model: Model,
    backend: str,
    precision: str,
    threads: int | None,
    search: str,
    detector: str | PathLike[str] | None,
    refine: bool,
    resources: ExitStack,
) -> Pipeline:
    """Start everything, leaving it to `resources` to close."""
    for name, value, options in (
        ("backend", backend, BACKENDS),
        ("precision", precision, PRECISIONS),
        ("search", search, SEARCHES),
    ):
        if value not in options:
            raise InputError(f"Unknown {name} {value!r}. Choose from {', '.join(options)}.")
    if threads is not None and not (isinstance(threads, int) and 1 <= threads <= 1024):
        raise InputError(f"threads must be a whole number from 1, or None for all cores; got {threads!r}.")

    def kept(chosen: Chosen) -> Chosen:
        resources.callback(chosen.runner.close)
        return chosen

    pose = kept(open_network(model, "pose", backend, precision, threads))
    # Once the pose network has fallen back, the others need not try what it could not use.
    backend = "cpu" if pose.backend == "cpu" else backend

    def start(graph: bytes, examples: list[Array], batches: tuple[int, ...] = (1,), on: str = backend) -> Network:
        return kept(
            choose(NetworkSpec("auxiliary", {"fp32": graph}, lambda: examples, batches, threads), on, "fp32")
        ).runner

    decoder: PoseDecoder = ViewpointDecoder(model.objects, pose.runner)
    searcher: Search | None = None
    if model.settings.family == "descriptor":
        codebooks = [obj.codebook for obj in model.objects if obj.codebook]
        if search == "graph":
            from posert.codebooks.graph_search import GraphSearch

            searcher = GraphSearch(codebooks, lambda graph, examples: start(graph, examples, (1, 8, 32), pose.backend))
        else:
            searcher = FaissSearch(codebooks, gpu=search == "faiss-gpu")
        decoder = DescriptorDecoder(
            model.objects, pose.runner, resources.enter_context(closing(searcher)), refined=refine
        )

    find: Finder | None = None
    if detector is not None:
        from posert.runtime.detect.external_detector import OutsideDetector

        find = OutsideDetector(Path(detector), model.labels, start)
    elif model.settings.detector_wh:
        own = precision if precision in model.precisions("detector") else "auto" if precision == "auto" else "fp32"
        find = OwnDetector(
            model.objects,
            kept(open_network(model, "detector", backend, own, threads)).runner,
            model.settings.detector_wh,
        )
    tightens = (
        searcher is not None
        and any(obj.spec.head is not None for obj in model.objects)
        and "box" in pose.runner.outputs
    )
    return Pipeline(decoder, find, tightens, pose.backend, pose.precision, searcher.name if searcher else None)
