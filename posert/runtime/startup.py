"""Starting a model's networks, its search, its detector and the refiner."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from os import PathLike
from pathlib import Path
from typing import NamedTuple

from posert.arrays import Array, Network
from posert.backends.choice import Chosen, choose
from posert.backends.machine import default_threads
from posert.backends.runner import NetworkSpec, Runner
from posert.backends.self_check import Comparison, compare_values
from posert.backends.table import BACKEND_NAMES, BACKENDS, PRECISIONS
from posert.codebooks.search import FaissSearch, Search
from posert.errors import BackendError, InputError, ModelError
from posert.model.file import load_model
from posert.model.model import REFINER, Model, ObjectModel
from posert.runtime.checks.comparisons import comparison_for
from posert.runtime.checks.examples import example_inputs
from posert.runtime.detect.detector import Finder, OwnDetector
from posert.runtime.pipeline import Pipeline
from posert.runtime.predict.descriptor import DescriptorDecoder
from posert.runtime.predict.predictions import PoseDecoder
from posert.runtime.predict.predictor import Predictor
from posert.runtime.predict.viewpoint import ViewpointDecoder
from posert.runtime.refine.compare import Comparer
from posert.runtime.refine.compare import compare as compare_on_host
from posert.runtime.refine.overlap import Overlap
from posert.runtime.refine.pairs import PAIR_PX
from posert.runtime.refine.refiner import Refiner

SEARCHES = ("auto", "faiss-cpu", "faiss-gpu", "graph")
_BATCHES = (1, 4, 8, 16, 32)


@dataclass(frozen=True)
class Options:
    """The arguments of `PoseEstimator`, checked."""

    backend: str
    precision: str
    threads: int | None
    search: str
    detector: str | PathLike[str] | None
    detector_classes: Mapping[str, str] | None
    refine: bool
    refiner: str | PathLike[str] | None
    looks: int

    def __post_init__(self) -> None:
        for name, choices in (("backend", BACKEND_NAMES), ("precision", PRECISIONS), ("search", SEARCHES)):
            if getattr(self, name) not in choices:
                raise InputError(f"Unknown {name} {getattr(self, name)!r}. Choose from {', '.join(choices)}.")
        if self.threads is not None and not (isinstance(self.threads, int) and 1 <= self.threads <= 1024):
            raise InputError(f"threads must be a whole number from 1, or None for all cores; got {self.threads!r}.")
        if self.looks not in (1, 2):
            raise InputError(f"looks must be 1 or 2; got {self.looks!r}.")
        if self.detector_classes and self.detector is None:
            raise InputError("detector_classes maps the classes of an outside detector. Pass that detector too.")


class Started(NamedTuple):
    """The stages, and what they run on."""

    pipeline: Pipeline
    backend: str
    precision: str
    search: str | None
    gpu_stages: tuple[str, ...]
    release_frame: Callable[[], None]
    """To call between frames, since the stages on a GPU upload an array only the first time that they see it."""


def open_network(
    model: Model,
    network: str,
    backend: str,
    precision: str,
    threads: int | None = None,
    objects: Sequence[ObjectModel] = (),
    stream: int | None = None,
) -> Chosen:
    """Start one of a model's networks. A GPU is checked on drawings of its objects, or for the refiner of `objects`."""
    graphs = {kind: model.graphs[network, "int8" if kind == "int8" else "fp32"] for kind in model.precisions(network)}
    if precision != "auto" and precision not in graphs:
        notes = [v.note for v in model.settings.verdicts if (v.network, v.precision) == (network, precision)]
        why = f"it failed the accuracy gate ({notes[0]})" if notes else "run pose-export with --precision and --calib"
        raise BackendError(
            f"The {network} network has no {precision} form: {why}. It has {', '.join(graphs)}. "
            "With the precision auto, each network runs in its fastest."
        )
    batches = (1,) if network == "detector" else _BATCHES
    examples = partial(example_inputs, model, network, model.objects or objects)
    spec = NetworkSpec(network, graphs, examples, batches, threads, comparison_for(model, network), stream)
    return choose(spec, backend, precision)


def _overlapping(refiner: Model, network: Chosen, threads: int, resources: ExitStack) -> Comparer | None:
    """Return a comparer that draws and compares at once, if the network is on a CPU with threads to spare."""
    if threads == 1 or BACKENDS[network.backend].on_gpu:
        return None
    process = os.getpid()

    def start_runner() -> Runner:  # it runs late, perhaps in a forked child, where only ONNX Runtime can start
        backend = network.backend if os.getpid() == process else "cpu"
        return open_network(refiner, "refiner", backend, network.precision, 1).runner

    overlap = Overlap(start_runner, threads)
    return partial(compare_on_host, network.runner, overlap=resources.enter_context(closing(overlap)))


def start_pipeline(model: Model, options: Options, resources: ExitStack) -> Started:
    """Start everything, leaving it to `resources` to close."""

    def kept(chosen: Chosen) -> Chosen:
        resources.callback(chosen.runner.close)
        return chosen

    pose = kept(open_network(model, "pose", options.backend, options.precision, options.threads))
    # Once the pose network has fallen back, the others need not try what it could not use.
    backend = "cpu" if pose.backend == "cpu" else options.backend
    device = stream = None
    if BACKENDS[pose.backend].on_gpu and os.environ.get("POSERT_GPU_STAGES") != "0":
        from posert.runtime.device.start import DeviceStages

        device = DeviceStages(model, pose, resources, retry="auto" not in (options.backend, options.precision))
        stream = device.frame.device.stream

    def start_network(owner: Model, name: str) -> Chosen:
        return kept(open_network(owner, name, backend, options.precision, options.threads, model.objects, stream))

    def start_graph(
        graph: bytes,
        examples: list[Array],
        compare: Comparison = compare_values,
        batches: tuple[int, ...] = (1,),
        on: str = backend,
    ) -> Network:
        spec = NetworkSpec("auxiliary", {"fp32": graph}, lambda: examples, batches, options.threads, compare, stream)
        return kept(choose(spec, on, "fp32")).runner

    decoder: PoseDecoder = ViewpointDecoder(model.objects, pose.runner)
    search: Search | None = None
    if model.settings.family == "descriptor":
        codebooks = [obj.codebook for obj in model.objects if obj.codebook]
        if options.search == "graph":
            from posert.codebooks.graph_search import GraphSearch

            search = GraphSearch(
                codebooks, lambda graph, examples: start_graph(graph, examples, batches=_BATCHES, on=pose.backend)
            )
        else:
            search = FaissSearch(codebooks, gpu=options.search == "faiss-gpu")
        resources.enter_context(closing(search))
        decoder = DescriptorDecoder(model.objects, pose.runner, search, refined=options.refine)
    is_trained = search is not None and any(obj.spec.head is not None for obj in model.objects)
    tightens = is_trained and "box" in pose.runner.outputs
    searches = search is not None and options.search in ("auto", "graph")
    look = device.pose(decoder, searches=searches) if device and not model.settings.rgbd else None
    predict = Predictor(model, decoder, flips=options.looks > 1, tightens=tightens, stage=look)

    find: Finder | None = None
    if options.detector is not None:
        from posert.runtime.detect.external_detector import OutsideDetector

        find = OutsideDetector(Path(options.detector), model.labels, start_graph, options.detector_classes)
    elif size_wh := model.settings.detector_wh:
        network = start_network(model, "detector")
        stage = device.detector(network, size_wh) if device and BACKENDS[network.backend].on_gpu else None
        find = OwnDetector(model.objects, network.runner, size_wh, stage)

    refine = None
    if options.refine and any(obj.shape for obj in model.objects):
        refiner = load_model(Path(options.refiner or REFINER))
        if refiner.settings.calibration is None or refiner.settings.crop_px != PAIR_PX:
            raise ModelError(f"{options.refiner} is no refiner. Pass a file from pose-train refiner and pose-export.")
        network = start_network(refiner, "refiner")
        on_device = device.refiner(network, refiner) if device and BACKENDS[network.backend].on_gpu else None
        comparer = on_device or _overlapping(refiner, network, options.threads or default_threads(), resources)
        refine = Refiner(network.runner, refiner.settings.calibration, comparer)
    sought = [obj for obj in model.objects if obj.shape and obj.spec.detector_class is None]
    sought = sought if refine and options.detector is None else []
    return Started(
        Pipeline(model, find, predict, refine, sought, searches_twice=options.looks > 1),
        pose.backend,
        pose.precision,
        "graph" if look and searches else search.name if search else None,
        tuple(device.running) if device else (),
        device.frame.release if device else lambda: None,
    )
