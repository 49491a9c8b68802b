"""The CUDA driver: the primary context, a stream, pinned buffers and graphs. Both GPU backends use it."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np

from posert.arrays import Array
from posert.backends import forks
from posert.backends.machine import is_jetson
from posert.backends.table import AbsentError
from posert.errors import BackendError

AFTER_FORK = (
    "CUDA cannot be used in a process that was forked after its parent used it. "
    'Start workers with multiprocessing.get_context("spawn"), and make the estimator in the worker.'
)
_cuda_process: int | None = None


class Buffer(NamedTuple):
    """Pinned host memory and its twin on the device."""

    host: Array
    host_address: int
    device_address: int


def _checked(result: tuple[Any, ...]) -> Any:
    if result[0]:
        raise BackendError(f"CUDA failed: {getattr(result[0], 'name', result[0])}")
    return result[1] if len(result) == 2 else result[1:]


def may_have_gpu() -> bool:
    """Say whether the driver's library is here, with no slow import. A Jetson that lacks it has a fault to name."""
    try:
        return is_jetson() or bool(ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1"))
    except OSError:
        return False


def device_name() -> str:
    """Return the first GPU's name, architecture and driver, or raise to say why there is none."""
    device = Device()
    device.close()
    return device.name


def _started_driver() -> Any:
    global _cuda_process
    if _cuda_process not in (None, os.getpid()):
        raise BackendError(AFTER_FORK)
    try:
        from cuda.bindings import driver
    except ImportError as error:
        raise BackendError(
            f"cuda-bindings does not import ({error}). "
            'In the posert folder, run pip install ".[cuda12]" for CUDA 12 (JetPack 6), or ".[cuda13]".'
        ) from error
    try:
        status = driver.cuInit(0)[0]
    except Exception:  # with no driver library, the loader raises its own types
        status = driver.CUresult.CUDA_ERROR_NO_DEVICE
    if status == driver.CUresult.CUDA_ERROR_NO_DEVICE and not is_jetson():
        raise AbsentError("There is no NVIDIA GPU or driver.")
    if status:
        raise BackendError(
            f"The NVIDIA driver does not start ({status.name}). Check that this user is in the video group, "
            "that a container has --runtime nvidia, and that the machine was restarted after a driver update."
        )
    _cuda_process = os.getpid()
    return driver


class Device:
    """One stream on the first GPU. Enter it to make its context current in the calling thread.

    The context is the primary one, which torch, CuPy and `pycuda.autoprimaryctx` also use.
    Given another device's `stream`, it queues its work there, and must be closed first.
    """

    def __init__(self, stream: int | None = None) -> None:
        driver = _started_driver()
        device = _checked(driver.cuDeviceGet(0))
        self._driver, self._owned, self._is_inherited = driver, ExitStack(), False
        attribute = driver.CUdevice_attribute
        major = _checked(driver.cuDeviceGetAttribute(attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device))
        minor = _checked(driver.cuDeviceGetAttribute(attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device))
        name = _checked(driver.cuDeviceGetName(128, device)).split(b"\0")[0].decode()
        self.name = f"{name} (sm_{major}{minor}, CUDA driver {_checked(driver.cuDriverGetVersion())})"
        self._context = _checked(driver.cuDevicePrimaryCtxRetain(device))
        self._release: Callable[[], Any] | None = lambda: driver.cuDevicePrimaryCtxRelease(device)
        if stream is None:
            with self:
                self._stream = _checked(driver.cuStreamCreate(driver.CUstream_flags.CU_STREAM_NON_BLOCKING))
            self._owned.callback(driver.cuStreamDestroy, self._stream)
        else:
            self._stream = driver.CUstream(stream)
        self.stream = int(self._stream)
        forks.watch(self)

    def after_fork(self) -> None:
        """The GPU's state is the parent's, so the child may neither use it nor free it."""
        self._release, self._is_inherited = None, True

    def __enter__(self) -> Device:
        if self._is_inherited:
            raise BackendError(AFTER_FORK)
        _checked(self._driver.cuCtxPushCurrent(self._context))
        return self

    def __exit__(self, *_: object) -> None:
        self._driver.cuCtxPopCurrent()

    def buffer(self, rows: int, like: Array) -> Buffer:
        """Allocate a zeroed buffer for `rows` rows shaped like those of an array."""
        size = max(rows * like[:1].nbytes, 1)
        host = int(_checked(self._driver.cuMemHostAlloc(size, 0)))
        self._owned.callback(self._driver.cuMemFreeHost, host)
        array = np.ndarray((rows, *like.shape[1:]), like.dtype, memoryview((ctypes.c_byte * size).from_address(host)))
        array.fill(0)
        return Buffer(array, host, self.allocate(size))

    def allocate(self, size: int) -> int:
        """Return the address of some new bytes on the device."""
        address = int(_checked(self._driver.cuMemAlloc(size)))
        self._owned.callback(self._driver.cuMemFree, address)
        return address

    def copy(self, to_address: int, from_address: int, size: int) -> None:
        """Queue a copy of some bytes. The driver can tell from an address where its memory is."""
        _checked(self._driver.cuMemcpyAsync(to_address, from_address, size, self._stream))

    def follow(self, stream: int) -> None:
        """Hold back whatever is queued next until another stream has done what it has now. The host does not wait."""
        driver = self._driver
        event = _checked(driver.cuEventCreate(driver.CUevent_flags.CU_EVENT_DISABLE_TIMING))
        try:
            _checked(driver.cuEventRecord(event, driver.CUstream(stream)))
            _checked(driver.cuStreamWaitEvent(self._stream, event, 0))
        finally:
            driver.cuEventDestroy(event)  # the driver keeps it for as long as it is needed

    def upload(self, buffer: Buffer, rows: int) -> None:
        """Queue a copy of the first rows to the device."""
        size = buffer.host[:rows].nbytes
        _checked(self._driver.cuMemcpyHtoDAsync(buffer.device_address, buffer.host_address, size, self._stream))

    def download(self, buffer: Buffer, rows: int) -> None:
        """Queue a copy of the first rows to the host."""
        size = buffer.host[:rows].nbytes
        _checked(self._driver.cuMemcpyDtoHAsync(buffer.host_address, buffer.device_address, size, self._stream))

    def wait(self) -> None:
        """Block until the stream is idle."""
        _checked(self._driver.cuStreamSynchronize(self._stream))

    def record(self, work: Callable[[], None]) -> Callable[[], Any] | None:
        """Capture what `work` queues as a CUDA graph, and return its launcher; None if it cannot be replayed."""
        driver = self._driver
        # Thread-local, so that the host program's other threads may go on using CUDA meanwhile.
        _checked(
            driver.cuStreamBeginCapture(self._stream, driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)
        )
        try:
            work()
            queued = True
        except BackendError:
            queued = False
        finally:
            status, graph = driver.cuStreamEndCapture(self._stream)
        if status:
            return None
        try:
            nodes = _checked(driver.cuGraphGetNodes(graph, _checked(driver.cuGraphGetNodes(graph))[1]))[0]
            kinds = {_checked(driver.cuGraphNodeGetType(node)) for node in nodes}
            if not queued or driver.CUgraphNodeType.CU_GRAPH_NODE_TYPE_HOST in kinds:  # a callback runs only once
                return None
            executable = _checked(driver.cuGraphInstantiate(graph, 0))
        finally:
            driver.cuGraphDestroy(graph)
        self._owned.callback(driver.cuGraphExecDestroy, executable)
        return lambda: _checked(driver.cuGraphLaunch(executable, self._stream))

    def close(self) -> None:
        """Free the graphs, the buffers and the stream."""
        if self._release is not None:
            with self:
                self._owned.close()
            self._release()
            self._release = None
