"""Scenes and videos as other programs write them."""

import json
import resource
from contextlib import contextmanager
from functools import cache

import av
import cv2
import numpy as np

from tests.world import CAMERA, scene_of


@cache
def shots():
    return [scene_of((30 + 2 * step, 30, 10), (0.08 - 0.004 * step, -0.05, 0.5)) for step in range(4)]


def write_depth(path, depth_m, unit_m=0.001):
    cv2.imwrite(str(path), np.rint(depth_m / unit_m).astype(np.uint16))


def write_scene(folder, numbers=(3, 4, 6, 7), times=True, suffix=""):
    """A BOP scene with depth in tenths of a millimetre, which its second frame lacks."""
    for name in ("rgb", "depth"):
        (folder / f"{name}{suffix}").mkdir(parents=True)
    for at, (number, shot) in enumerate(zip(numbers, shots(), strict=False)):
        cv2.imwrite(str(folder / f"rgb{suffix}/{number:06d}.jpg"), shot.image)
        if at != 1:
            write_depth(folder / f"depth{suffix}/{number:06d}.png", shot.depth_m, 0.0001)
    entry = {"cam_K": CAMERA.matrix.ravel().tolist(), "depth_scale": 0.1, "cam_t_w2c": [0, 0, 0]}
    (folder / f"scene_camera{suffix}.json").write_text(json.dumps(dict.fromkeys(numbers, entry)))
    if times:
        (folder / "times.csv").write_text("frame,time_s\n" + "".join(f"{n},{100 + n / 30}\n" for n in numbers))
    return folder


def write_camera(path):
    path.write_text(json.dumps({"cam_K": CAMERA.matrix.ravel().tolist()}))
    return path


def noise(width=64, height=48, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)


def write_video(path, images, codec="mpeg4", hidden=0, sound_s=0, layouts=("bgr24", None)):
    """Ten frames a second. `hidden` frames come before time zero, as after a cut without re-encoding."""
    with av.open(str(path), "w", options={"movflags": "faststart"} if path.suffix == ".mp4" else {}) as container:
        container.metadata["title"] = "Gruen"
        stream = container.add_stream(codec, 10)
        stream.codec_context.height, stream.codec_context.width = images[0].shape[:2]
        stream.codec_context.pix_fmt = layouts[1] or ("yuvj420p" if codec == "mjpeg" else "yuv420p")
        sound = container.add_stream("pcm_s16le", 8000, layout="mono") if sound_s else None
        for index, image in enumerate(images):
            picture = av.VideoFrame.from_ndarray(image, layouts[0])
            picture.pts = index
            for packet in stream.encode(picture):
                packet.pts, packet.dts = packet.pts - hidden, packet.dts - hidden
                container.mux(packet)
        container.mux(stream.encode())
        for second in range(sound_s):
            silence = av.AudioFrame.from_ndarray(np.zeros((1, 8000), np.int16), "s16", "mono")
            silence.sample_rate, silence.pts = 8000, 8000 * second
            container.mux(sound.encode(silence))
    return path


@contextmanager
def room_for(file_bytes):
    """The kernel refuses to let a file grow past this size, as it does when the disk is full."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (file_bytes, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
