"""The peers: a stock runtime on posert's stored graphs, at each precision that it offers, with a flat FAISS index.

They get posert's own OpenCV crop, decoding, drawing, solver and tracker, so no gap comes from careless glue code.
They run each batch whole, once it is drawn, and their flip averaging is the plain kind, with a twin for every crop.
"""

import copy
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from importlib.util import find_spec
from typing import Any

import faiss
import numpy as np
import onnx
import onnxruntime

from benchmarks.meter import METER
from posert import BackendError, PoseEstimator
from posert.arrays import Array, Network
from posert.backends.choice import describe
from posert.backends.cuda import tensorrt
from posert.backends.cuda.device import Device
from posert.backends.cuda.runner import GpuRunner
from posert.backends.cuda.tensorrt_builder import build_plan
from posert.backends.machine import processor_facts
from posert.backends.self_check import probe_inputs
from posert.backends.table import BACKENDS
from posert.codebooks.codebook import Codebook
from posert.codebooks.search import NEIGHBOURS
from posert.graphs.editor import Editor
from posert.graphs.variants import for_onnx_cuda, for_tensorrt
from posert.model.file import load_model
from posert.model.model import REFINER, Model
from posert.runtime.detect.detector import OwnDetector
from posert.runtime.predict.descriptor import DescriptorDecoder
from posert.runtime.predict.predictions import PoseDecoder
from posert.runtime.predict.predictor import Predictor
from posert.runtime.predict.viewpoint import ViewpointDecoder
from posert.runtime.refine.refiner import Refiner

Peer = Callable[..., Network]
"""Takes a model, the name of one of its networks and `threads`, and starts that network."""


class FlatSearch:
    """Exact search, on the GPU if FAISS has one."""

    name, threads = "flat", 1

    def __init__(self, codebooks: Sequence[Codebook], on_gpu: bool) -> None:
        self._index: Any = faiss.IndexFlatIP(codebooks[0].codes.shape[1])
        self._index.add(np.concatenate([codebook.descriptors() for codebook in codebooks]))
        self._own = [faiss.IndexFlatIP(self._index.d) for _ in codebooks]
        for index, codebook in zip(self._own, codebooks, strict=True):
            index.add(codebook.descriptors())
        if on_gpu and faiss.get_num_gpus():
            self._index = faiss.index_cpu_to_all_gpus(self._index, ngpu=1)
        self._starts = np.cumsum([0, *map(len, codebooks)])

    def __call__(self, descriptors: Array, objects: Array | None) -> tuple[Array, Array]:
        if objects is not None and objects.min() >= 0:
            faiss.omp_set_num_threads(1)
            found = [self._own[at].search(row[None], NEIGHBOURS) for row, at in zip(descriptors, objects, strict=True)]
            cosines, entries = map(np.concatenate, zip(*found, strict=True))
            return cosines, entries + self._starts[objects, None]
        faiss.omp_set_num_threads(self.threads)
        cosines, entries = self._index.search(descriptors, NEIGHBOURS)
        return cosines, entries

    def close(self) -> None:
        """There is nothing to free."""


def _stored(model: Model, name: str, precision: str) -> bytes:
    return model.graphs[name, "int8" if precision == "int8" else "fp32"]


def _stock_onnxruntime(provider: str, precision: str = "fp32") -> Peer:
    def start(model: Model, name: str, threads: int) -> Network:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 3
        # Or each network's idle threads would spin on the cores that the next one needs.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        graph = _stored(model, name, precision)
        if provider == "CUDAExecutionProvider":  # as its own converters would, so that no node is left on the CPU
            graph = for_onnx_cuda(graph, precision)
        session = onnxruntime.InferenceSession(graph, options, [provider])
        if session.get_providers()[0] != provider:
            raise BackendError(f"ONNX Runtime could not start its {provider}.")
        inputs, outputs = ([value.name for value in each] for each in (session.get_inputs(), session.get_outputs()))
        return lambda *arrays: dict(
            zip(outputs, session.run(None, dict(zip(inputs, arrays, strict=True))), strict=True)
        )

    return start


def _openvino(precision: str, model: Model, name: str, threads: int) -> Network:
    import openvino

    core, graph = openvino.Core(), _stored(model, name, precision)
    floats = "bf16" if precision == "bf16" else "f32"
    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": floats}
    network, outputs = core.read_model(graph), [value.name for value in onnx.load_model_from_string(graph).graph.output]
    requests: dict[int, Any] = {}

    def run(*arrays: Array) -> dict[str, Array]:
        if (batch := len(arrays[0])) not in requests:  # fixed shapes are its fast path
            with METER.compiling():
                network.reshape({index: list(array.shape) for index, array in enumerate(arrays)})
                requests[batch] = core.compile_model(network, "CPU", settings).create_infer_request()
        return dict(zip(outputs, requests[batch].infer(arrays, share_inputs=True).to_tuple(), strict=True))

    return run


def _pytorch(device: str, *, compiled: bool = False) -> Peer:
    def start(model: Model, name: str, threads: int) -> Network:
        import torch

        from posert.train.blocks import folded, placed
        from posert.train.descriptor.network import DescriptorNet
        from posert.train.detector.network import DetectorNet
        from posert.train.refiner.network import RefinerNet
        from posert.train.viewpoint.network import ViewpointNet

        torch.set_num_threads(threads)
        torch.backends.cudnn.benchmark = True
        editor = Editor(model.graphs[name, "fp32"])
        weights = {key.removeprefix("network."): torch.tensor(editor.array(key)) for key in editor.constants}
        network: Any
        if name == "refiner":
            network = RefinerNet()
        elif name == "detector":
            network = DetectorNet(len(weights["heat.weight"]))
        elif model.settings.family == "descriptor":
            network = DescriptorNet(len(weights["presence.weight"]))
        else:
            network = ViewpointNet(len(model.objects), "paper" if model.settings.crop_px == 224 else "compact")
        network = folded(network)
        network.load_state_dict(weights, strict=False)
        network = placed(network, torch.device(device))

        def forward(images: torch.Tensor, *rest: torch.Tensor) -> dict[str, torch.Tensor]:
            with torch.autocast(device, torch.float16, enabled=device == "cuda"):
                outputs: dict[str, torch.Tensor] = network(images.permute(0, 3, 1, 2).float(), *rest)
            return outputs

        torch.compiler.config.recompile_limit = 64
        call = torch.compile(forward, mode="reduce-overhead", dynamic=False) if compiled else forward

        @torch.inference_mode()
        def run(*arrays: Array) -> dict[str, Array]:
            count = len(arrays[0])
            if compiled and count not in (1, 8, 32):  # each new batch size would compile again
                arrays = tuple(
                    np.resize(array, (8 if count < 8 else max(count, 32), *array.shape[1:])) for array in arrays
                )
            outputs = call(*(torch.from_numpy(array).to(device) for array in arrays))
            return {key: value.cpu().numpy()[:count] for key, value in outputs.items()}

        return run

    return start


class _WithoutGraphs(Device):
    def record(self, work: Callable[[], None]) -> None:
        return None


def _stock_tensorrt(precision: str, model: Model, name: str, threads: int) -> Network:
    """Copy in, execute, copy out and wait, as NVIDIA's samples do."""
    trt, batches, graph = (
        tensorrt.library(),
        (1, 4, 8, 16, 32),
        for_tensorrt(_stored(model, name, precision), precision),
    )
    examples = probe_inputs(model, name)
    outputs = _stock_onnxruntime("CPUExecutionProvider")(model, name, threads)(*examples)
    with _WithoutGraphs() as device:
        engine = tensorrt.TensorRtEngine(trt, build_plan(trt, graph, batches, timings=bytearray()), device, batches)
    return GpuRunner(device, engine, dict(zip(("images", "category"), examples, strict=False)), outputs, batches)


def _runs(backend: str) -> bool:
    try:
        return bool(describe(backend))
    except BackendError:
        return False


def peers_for(on_gpu: bool) -> Mapping[str, Peer | None]:
    """Return the peers by name, with None for one that cannot run here."""
    has_torch = find_spec("torch") is not None
    if not on_gpu:
        has_openvino = find_spec("openvino") is not None
        has_bf16 = any(flag in processor_facts().get("flags", "") for flag in ("avx512_bf16", "amx_bf16"))
        return {
            "pytorch-fp32": _pytorch("cpu") if has_torch else None,
            **{f"onnxruntime-{kind}": _stock_onnxruntime("CPUExecutionProvider", kind) for kind in ("fp32", "int8")},
            **{
                f"openvino-{kind}": partial(_openvino, kind) if has_openvino else None
                for kind in ["fp32", *["bf16"] * has_bf16, "int8"]
            },
        }
    has_torch = has_torch and __import__("torch").cuda.is_available()
    return {
        "pytorch-fp16": _pytorch("cuda") if has_torch else None,
        "torch.compile-fp16": _pytorch("cuda", compiled=True) if has_torch else None,
        **{
            f"onnxruntime-{kind}": _stock_onnxruntime("CUDAExecutionProvider", kind) if _runs("cuda") else None
            for kind in ("fp32", "fp16")
        },
        **{
            f"tensorrt-{kind}": partial(_stock_tensorrt, kind) if _runs("tensorrt") else None
            for kind in ("fp16", "int8")
        },
    }


def assemble(ours: PoseEstimator, start: Callable[[Model, str], Network]) -> PoseEstimator:
    """Return a copy of an estimator that runs on a peer's networks and a flat index."""
    model, theirs, on_gpu = ours.model, copy.copy(ours), BACKENDS[ours.backend].on_gpu
    decoder: PoseDecoder = ViewpointDecoder(model.objects, start(model, "pose"))
    if codebooks := [obj.codebook for obj in model.objects if obj.codebook]:
        decoder = DescriptorDecoder(model.objects, start(model, "pose"), FlatSearch(codebooks, on_gpu))
    size_wh, refiner = model.settings.detector_wh, _refiner()
    assert refiner.settings.calibration is not None
    with ours.pipeline() as stages:
        theirs._pipeline = dataclasses.replace(
            stages,
            predict=Predictor(model, decoder, flips=True, tightens=stages.predict.tightens),
            find=OwnDetector(model.objects, start(model, "detector"), size_wh) if size_wh else None,
            refine=stages.refine and Refiner(start(refiner, "refiner"), refiner.settings.calibration),
        )
    return theirs


@cache
def _refiner() -> Model:
    return load_model(REFINER)
