"""Stand-ins for the CUDA driver and for TensorRT, so that the whole GPU loop runs without a GPU.

Work is queued and only happens on a wait, as on a real stream. Every TensorRT call is checked against the
signatures of real bindings, and against the documented order of calls.
"""

import ctypes
import re
import threading
import zlib
from collections import Counter, defaultdict
from enum import Enum
from hashlib import sha256
from types import ModuleType

import numpy as np
from cuda.bindings import driver as real_driver

from posert.backends.cpu import CpuRunner
from posert.backends.cuda.runner import FRAME
from tests.backends.tensorrt_rules import broken_rules

_TYPES = {"bytes": ("Buffer", "buffer"), "tuple": ("tuple", "Dims"), "int": ("int", "SupportsInt"), "str": ("str",)}
_DTYPES = {"tensor(uint8)": np.uint8, "tensor(float)": np.float32, "tensor(int32)": np.int32}
Severity = Enum("Severity", "INTERNAL_ERROR ERROR WARNING INFO VERBOSE")


class _Thread(threading.local):
    def __init__(self):
        self.depth, self.queue, self.captured = 0, [], None


class Driver:
    def __init__(self):
        self.memory, self.allocations, self.uncaptured = {}, 0, 0
        self.retained, self.thread = 0, _Thread()
        self.calls, self.pinned, self.streams_made, self.streams_used = Counter(), set(), 0, set()
        self.moved = Counter()
        """Bytes copied, by where from and to: `device`, `pinned` or `pageable`."""
        self.producers = defaultdict(list)
        """The unfinished work of other libraries, by stream. It happens only once something waits for it."""

    def __getattr__(self, name):
        real = getattr(real_driver, name)  # fails for a name that CUDA lacks
        if not name.startswith("cu"):
            return real

        def call(*arguments):
            outside_context = name.startswith(("cuInit", "cuDevice", "cuDriver", "cuCtx"))
            assert outside_context or self.thread.depth, f"{name} needs a current context"
            self.calls[name] += 1
            result = getattr(type(self), "_" + name[2:], lambda *_: 1)(self, *arguments)
            return (0, *result) if isinstance(result, tuple) else (0, result)

        return call

    def submit(self, work, stream):
        self.streams_used.add(int(stream))
        self.uncaptured += self.thread.captured is None
        (self.thread.queue if self.thread.captured is None else self.thread.captured).append(work)

    def _DeviceGetName(self, *_):
        return b"Stand-in\0 "

    def _DevicePrimaryCtxRetain(self, _):
        self.retained += 1

    def _DevicePrimaryCtxRelease(self, _):
        self.retained -= 1

    def _CtxPushCurrent(self, _):
        self.thread.depth = self.thread.depth + 1

    def _CtxPopCurrent(self):
        self.thread.depth -= 1

    def _MemAlloc(self, size, *_):
        block, self.allocations = np.full(size, 0x7F, np.uint8), self.allocations + 1
        self.memory[block.ctypes.data] = block
        return block.ctypes.data

    def _MemHostAlloc(self, size, _):
        self.pinned.add(address := self._MemAlloc(size))
        return address

    def _MemFree(self, address):
        del self.memory[address]
        self.pinned.discard(address)

    def _kind(self, address, size):
        for start, block in list(self.memory.items()):
            if start <= address < start + len(block):
                assert address + size <= start + len(block)
                return "pinned" if start in self.pinned else "device"
        return "pageable"

    def _MemcpyAsync(self, to, source, size, stream):
        route = self._kind(source, size), self._kind(to, size)
        assert "device" in route
        self.submit(lambda: (ctypes.memmove(to, source, size), self.moved.update({route: size})), stream)

    _MemFreeHost, _MemcpyHtoDAsync, _MemcpyDtoHAsync = _MemFree, _MemcpyAsync, _MemcpyAsync

    def _StreamCreate(self, _):
        self.streams_made += 1
        return 100 + self.streams_made

    def _EventCreate(self, _):
        return []

    def _EventRecord(self, event, stream):
        event += self.producers.pop(int(stream), [])

    def _StreamWaitEvent(self, stream, event, _):
        for work in event:
            self.submit(work, stream)

    def _StreamSynchronize(self, _):
        assert self.thread.captured is None
        while self.thread.queue:
            self.thread.queue.pop(0)()

    def _StreamBeginCapture(self, *_):
        self.thread.captured = []

    def _StreamEndCapture(self, _):
        graph, self.thread.captured = self.thread.captured, None
        return graph

    def _GraphGetNodes(self, graph, count=0):
        return graph[:count], len(graph)

    def _GraphInstantiate(self, graph, _):
        return graph

    def _GraphLaunch(self, graph, stream):
        self.streams_used.add(int(stream))
        self.thread.queue += graph


_answers = {}


def _by_rows(runner, inputs):
    """Run each row that no test has run yet. Start-up repeats a few examples at every batch size, hundreds of times."""
    frame = inputs.get(FRAME)
    context, rows = (runner.digest, frame is None or zlib.crc32(frame)), []
    for row in range(len(next(iter(inputs.values())))):
        own = {name: array[row : row + 1] for name, array in inputs.items() if name != FRAME}
        key = context, sha256(b"".join(own.values())).digest()
        if key not in _answers:
            _answers[key] = runner(*(own.get(name, frame) for name in runner.inputs))
        rows.append(_answers[key])
    return {name: np.concatenate([each[name] for each in rows]) for name in runner.outputs}


def tensorrt(signatures, driver, faults):
    """`signatures` maps `Class.member` to the real docstring.

    `faults` may hold `build` (of INT8), `load`, and functions that change the dictionary of an engine's outputs.
    """
    builds, timed = [], []

    def held_to(real_name):
        def checked(name, method):
            overloads = re.findall(rf"{name}\((self: .*?)\) ->", signatures[f"{real_name}.{name}"])

            def fits(overload, arguments):
                wanted = re.split(r", (?=\w+: )", overload)[1:]
                kinds = [_TYPES.get(type(argument).__name__, ("",)) for argument in arguments]
                typed = all(any(kind in each for kind in names) for each, names in zip(wanted, kinds, strict=False))
                return typed and sum(" = " not in each for each in wanted) <= len(arguments) <= len(wanted)

            def call(self, *arguments):
                assert any(fits(overload, arguments) for overload in overloads), (real_name, name, overloads)
                return method(self, *arguments)

            return call

        def decorate(kind):
            for name, member in list(vars(kind).items()):
                if name == "__init__" or not name.startswith("_"):
                    assert f"{real_name}.{name}" in signatures, f"{real_name} has no {name}"
                    if callable(member) and real_name not in ("IProgressMonitor", "ILogger"):
                        setattr(kind, name, checked(name, member))
            return kind

        return decorate

    @held_to("ILogger")
    class ILogger:
        def __init__(self): ...
        def log(self): ...

    @held_to("ITimingCache")
    class TimingCache:
        def serialize(self):
            return memoryview(self._graphs)

    @held_to("IProgressMonitor")
    class IProgressMonitor:
        def phase_start(self): ...
        def step_complete(self): ...
        def phase_finish(self): ...

    @held_to("NetworkDefinitionCreationFlag")
    class NetworkDefinitionCreationFlag:
        STRONGLY_TYPED = 5  # it differs between versions

    @held_to("ITensor")
    class Tensor:
        name = shape = None

    @held_to("INetworkDefinition")
    class Network:
        num_inputs = 0

        def get_input(self, index):
            tensor, value = Tensor(), self._session.get_inputs()[index]
            tensor.name, tensor.shape = value.name, tuple(side if isinstance(side, int) else -1 for side in value.shape)
            return tensor

    @held_to("OnnxParser")
    class OnnxParser:
        num_errors = 0

        def __init__(self, network, logger):
            self._network = network

        def parse(self, graph):
            self._network._graph, self._network._session = graph, CpuRunner(graph)._session
            self._network.num_inputs = len(self._network._session.get_inputs())
            self._errors = broken_rules(graph)
            self.num_errors = len(self._errors)
            return not self._errors

        def get_error(self, index):
            return self._errors[index]

    @held_to("IOptimizationProfile")
    class Profile:
        def set_shape(self, name, least, usual, most):
            if name != FRAME:
                self._batch = usual[0]

    @held_to("IBuilderConfig")
    class Config:
        progress_monitor, _batches = None, b""

        def add_optimization_profile(self, profile):
            self._batches += bytes([profile._batch])

        def create_timing_cache(self, stored):
            timings = TimingCache()
            timings._graphs = stored
            return timings

        def set_timing_cache(self, timings, ignore_mismatch):
            assert not ignore_mismatch
            self._timings = timings
            return True

    @held_to("Builder")
    class Builder:
        def __init__(self, logger):
            self._log = logger.log

        def create_network(self, flags):
            assert flags == 1 << 5
            return Network()

        def create_builder_config(self):
            return Config()

        def create_optimization_profile(self):
            return Profile()

        def build_serialized_network(self, network, config):
            builds.append(network._graph)
            config.progress_monitor.phase_start("Building", None, 1)
            assert config.progress_monitor.step_complete("Building", 0)
            config.progress_monitor.phase_finish("Building")
            self._log(Severity.VERBOSE, "Trying a tactic")
            if "build" in faults and b"QuantizeLinear" in network._graph:
                self._log(Severity.ERROR, "Could not find any implementation for node")
                return None
            if (digest := sha256(network._graph).digest()) not in config._timings._graphs:
                config._timings._graphs += digest
                timed.append(digest)
            self._log(Severity.INFO, "Engine generation completed")
            return config._batches.ljust(16, b"\0") + network._graph

    @held_to("IExecutionContext")
    class Context:
        def set_optimization_profile_async(self, index, stream):
            self._batch, self._shapes, self._addresses, self._has_run = self._batches[index], {}, {}, False
            return True

        def set_input_shape(self, name, shape):
            self._shapes[name] = shape
            return shape[0] == (1 if name == FRAME else self._batch)

        def set_tensor_address(self, name, address):
            self._addresses[name] = driver.memory[address]
            return True

        def execute_async_v3(self, stream):
            assert stream, "the default stream cannot be captured"
            assert driver.thread.captured is None or self._has_run, "it must run once before capture"
            self._has_run = True
            driver.submit(self._run, stream)
            return set(self._addresses) == {*self._runner.inputs, *self._runner.outputs}

        def _run(self):
            types = {value.name: _DTYPES[value.type] for value in self._runner._session.get_inputs()}
            outputs = _by_rows(
                self._runner, {n: np.ndarray(s, types[n], self._addresses[n]) for n, s in self._shapes.items()}
            )
            for change in filter(callable, faults):
                outputs = change(outputs)
            for name, result in outputs.items():
                np.ndarray(result.shape, result.dtype, self._addresses[name])[:] = result

    @held_to("ICudaEngine")
    class Engine:
        def create_execution_context(self):
            context = Context()
            context._runner, context._batches = self._runner, self._batches
            return context

    @held_to("Runtime")
    class Runtime:
        def __init__(self, logger): ...

        def deserialize_cuda_engine(self, plan):
            if "load" in faults:
                faults.remove("load")
                return None
            engine = Engine()
            engine._batches, engine._runner = plan[:16], CpuRunner(plan[16:], 1, literal=True)
            engine._runner.digest = sha256(plan[16:]).digest()
            return engine

    public = ILogger, IProgressMonitor, NetworkDefinitionCreationFlag, OnnxParser, Builder, Runtime
    module = ModuleType("tensorrt")
    vars(module).update({kind.__name__: kind for kind in public}, __version__="10.3.0", builds=builds, timed=timed)
    return module
