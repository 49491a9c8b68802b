"""Several engines in one CUDA graph, reading a frame that stays on the device."""

from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np

from posert.arrays import Array
from posert.backends.cuda.device import Buffer, Device
from posert.backends.cuda.gpu_frame import GpuFrame
from posert.backends.cuda.runner import FRAME, MOST_FRAME_WORDS, GpuRunner, Replayer
from posert.errors import InputError

_FIRST_WORDS = 1920 * 1080


def layout_of(frame: Array | GpuFrame) -> Array:
    """Return how a frame lies among its words: width, height, the strides of x, y and colour, and its first byte."""
    height, width = frame.shape[:2]
    if isinstance(frame, GpuFrame):
        return np.array([width, height, frame.strides[1], frame.strides[0], frame.strides[2], frame.span[0]], np.int32)
    return np.array([width, height, 3, 3 * width, 1, 0], np.int32)


class ResidentFrame:
    """The latest frame's bytes on a device, where every stage of one pipeline reads them."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self._held: Array | GpuFrame | None = None
        with device:
            self.buffer = self._allocated(_FIRST_WORDS)

    def _allocated(self, words: int) -> Buffer:
        return self.device.buffer(1, np.empty((1, words), np.int32))

    def hold(self, frame: Array | GpuFrame) -> None:
        """Queue a copy of a frame, unless it is held already."""
        if frame is self._held:
            return
        size = frame.span[1] if isinstance(frame, GpuFrame) else frame.nbytes
        if size > 4 * MOST_FRAME_WORDS:
            raise InputError(f"The frame's pixels are spread over {size:,} bytes. Pass a contiguous copy.")
        with self.device as device:
            if size > self.buffer.host.nbytes:  # the old one stays until the end, so it at least doubles
                self.buffer = self._allocated(min(max(size // 4 + 1, 2 * self.buffer.host.size), MOST_FRAME_WORDS))
            if isinstance(frame, GpuFrame):
                frame.queue_copy(device, self.buffer.device_address)
            else:
                np.ndarray(frame.shape, np.uint8, self.buffer.host.data)[:] = frame
                device.copy(self.buffer.device_address, self.buffer.host_address, size)
        self._held = frame

    def release(self) -> None:
        """Let go of the caller's array, which may hold another picture the next time."""
        self._held = None


class Stage:
    """Takes over the engines of some runners on the frame's stream, each of which may read the outputs before it.

    Every engine keeps its own precision. Only the inputs that no engine makes go up, and only `outputs` come down.
    """

    def __init__(self, frame: ResidentFrame, parts: Sequence[GpuRunner], outputs: Collection[str]) -> None:
        self._frame, self._parts, self._bound_to = frame, parts, frame.buffer
        self._made = {name: buffer for part in parts for name, buffer in part.output_buffers.items()}
        wanted = {name: buffer for part in parts for name, buffer in part.input_buffers.items()}
        self._given = {name: buffer for name, buffer in wanted.items() if name not in (*self._made, FRAME)}
        returned = {name: self._made[name] for name in outputs}
        self.replayer = Replayer(frame.device, self._bind, self._given, returned, parts[0].batches)

    def _bind(self, batch: int) -> Callable[[], None]:
        buffers, steps = {**self._given, **self._made, FRAME: self._frame.buffer}, []
        for part in self._parts:
            part.unbind()
            inputs = {name: buffers[name] for name in part.input_buffers}
            steps.append(part.engine.bind(batch, inputs, part.output_buffers))

        def enqueue() -> None:
            for step in steps:
                step()

        return enqueue

    def __call__(self, frame: Array | GpuFrame, inputs: Mapping[str, Array]) -> dict[str, Array]:
        """Run a batch on a frame. Inputs that no engine reads are ignored."""
        self._frame.hold(frame)
        if self._bound_to is not self._frame.buffer:
            self._bound_to = self._frame.buffer
            self.replayer.unbind()
        return self.replayer(*(inputs[name] for name in self._given))

    def made(self, count: int) -> dict[str, Array]:
        """Download the first rows of all that the last batch made, for checks."""
        with self._frame.device as device:
            for buffer in self._made.values():
                device.download(buffer, count)
            device.wait()
        return {name: buffer.host[:count].copy() for name, buffer in self._made.items()}
