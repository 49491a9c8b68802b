"""A frame that its producer left on the GPU, offered through DLPack or the CUDA array interface."""

from __future__ import annotations

import ctypes
import weakref
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from posert.arrays import Array
from posert.backends.cuda.device import Device
from posert.errors import BackendError, InputError

_LEGACY_STREAM = 1  # CUDA's default stream, in both protocols and in the driver
_ON_HOST, _ON_CUDA = (1, 3), (2, 13)  # DLPack's device types: plain and pinned memory; device and managed memory
_DLPACK_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex", 6: "bool"}


@dataclass(eq=False)
class GpuFrame:
    """Bytes on the GPU. It has the little of an array that the stages use, and `np.asarray` downloads it."""

    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: str
    stream: int | None
    """The stream that may still be writing it."""
    owner: object
    """What keeps the memory alive."""
    _pixels: Array | None = field(default=None, init=False)

    def as_bgr(self) -> GpuFrame:
        """View a grey, BGR or BGRA frame as (height, width, 3)."""
        channel_stride = 0 if self.shape[2:] in ((), (1,)) else self.strides[2]
        return replace(self, shape=(*self.shape[:2], 3), strides=(*self.strides[:2], channel_stride))

    @property
    def span(self) -> tuple[int, int]:
        """How many of the bytes that it reaches over lie before its first pixel, and how many there are in all."""
        reaches = [(side - 1) * stride for side, stride in zip(self.shape, self.strides, strict=True)]
        return -sum(min(reach, 0) for reach in reaches), sum(map(abs, reaches)) + 1

    def queue_copy(self, device: Device, to_address: int) -> None:
        """Queue a copy of its span, for when its producer has written it."""
        if self.stream is not None:
            device.follow(self.stream)
        before, size = self.span
        device.copy(to_address, self.address - before, size)

    def copy(self) -> GpuFrame:
        """Return a copy on the GPU, which outlasts the producer's."""
        device, (before, size) = _device(), self.span
        kept = replace(self, stream=None, owner=None)
        weakref.finalize(kept, device.close).atexit = False
        with device:
            kept.address = device.allocate(size) + before
            self.queue_copy(device, kept.address - before)
            device.wait()
        return kept

    def shows_colour(self) -> bool:
        """Say whether blue and red differ in the middle row, which is all that this downloads."""
        middle = self.address + self.shape[0] // 2 * self.strides[0]
        blue, red = (
            replace(self, address=middle + channel * self.strides[2], shape=self.shape[1:2], strides=self.strides[1:2])
            for channel in (0, 2)
        )
        return bool((np.asarray(blue) != np.asarray(red)).any())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if self._pixels is None:
            before, size = self.span
            span = np.empty(size, np.uint8)
            with closing(_device()) as device, device:
                self.queue_copy(device, span.ctypes.data)
                device.wait()
            self._pixels = np.ascontiguousarray(np.ndarray(self.shape, np.uint8, span.data, before, self.strides))
        return self._pixels.astype(dtype or np.uint8, copy=bool(copy))


def _device() -> Device:
    try:
        return Device()
    except BackendError as error:
        raise InputError(f"The frame is on a GPU that posert cannot read. {error} Or pass a numpy array.") from error


def imported(frame: Any) -> Any:
    """Return another library's array as a `GpuFrame`, or if it is on the host as numpy's. Anything else is left."""
    try:
        if hasattr(frame, "__dlpack_device__"):  # first, since PyTorch's array interface does not name its stream
            return _from_dlpack(frame)
        if hasattr(frame, "__cuda_array_interface__"):
            return _from_array_interface(frame)
    except InputError:
        raise
    except (BufferError, KeyError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"The frame, a {type(frame).__name__}, cannot be read: {error!r}.") from error
    return frame


def _packed_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(int(np.prod(shape[axis + 1 :])) for axis in range(len(shape)))


def _from_array_interface(frame: Any) -> GpuFrame:
    facts = frame.__cuda_array_interface__
    if facts.get("mask") is not None:
        raise InputError("The frame is a masked array. Pass its data alone.")
    shape = tuple(map(int, facts["shape"]))
    strides = tuple(map(int, facts.get("strides") or _packed_strides(shape)))
    stream = facts.get("stream", _LEGACY_STREAM)  # before version 3, it went unsaid
    return GpuFrame(int(facts["data"][0]), shape, strides, np.dtype(facts["typestr"]).name, stream, frame)


class _DlTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


_tensor_in = ctypes.PYFUNCTYPE(ctypes.POINTER(_DlTensor), ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _from_dlpack(frame: Any) -> GpuFrame | Array:
    kind, number = map(int, frame.__dlpack_device__())
    if kind in _ON_HOST:
        return np.from_dlpack(frame)
    if kind not in _ON_CUDA or number:
        raise InputError(
            f"The frame is on device {number} of DLPack type {kind}, and posert uses the first CUDA GPU. "
            "Move it there or to the host, or choose the GPU with CUDA_VISIBLE_DEVICES."
        )
    # The producer makes that stream wait for its own. The capsule is left unclaimed, so it frees the tensor itself.
    capsule = frame.__dlpack__(stream=_LEGACY_STREAM)
    tensor = _tensor_in(capsule, b"dltensor").contents
    shape = tuple(tensor.shape[: tensor.ndim])
    strides = tuple(tensor.strides[: tensor.ndim]) if tensor.strides else _packed_strides(shape)
    dtype = f"{_DLPACK_KINDS.get(tensor.code, 'other')}{tensor.bits}" + f"x{tensor.lanes}" * (tensor.lanes > 1)
    return GpuFrame(tensor.data + tensor.byte_offset, shape, strides, dtype, _LEGACY_STREAM, capsule)
