"""Batches as the runtime and people see them."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
import torch
from PIL import Image, PngImagePlugin
from torch import Tensor, nn

from posert.arrays import Array, Network
from posert.files import replacing

_SHEET_PX = 1024


def as_uint8(images: Tensor) -> Array:
    """(n, channels, h, w) from 0 to 255 to the (n, h, w, channels) that graphs take."""
    return images.round().clamp(0, 255).byte().permute(0, 2, 3, 1).contiguous().cpu().numpy()


def as_runtime_network(network: nn.Module) -> Network:
    """Give a torch network the interface of an exported one."""
    device = next(network.parameters()).device

    @torch.no_grad()
    def run(images: Array, *others: Array) -> dict[str, Array]:
        inputs = [torch.tensor(array, device=device).split(64) for array in (images, *others)]
        parts = [network(chunk.permute(0, 3, 1, 2).float(), *rest) for chunk, *rest in zip(*inputs, strict=True)]
        return {name: torch.cat([part[name] for part in parts]).cpu().numpy() for name in parts[0]}

    return run


def write_preview(batches: Sequence[tuple[Tensor, Tensor]], path: Path) -> None:
    """Write a sheet of batches, each of images and their (n, k, 4) boxes in pixels."""
    rows = []
    for images, boxes in batches:
        tiles = [np.ascontiguousarray(image[..., :3]) for image in as_uint8(images)]
        for tile, tile_boxes in zip(tiles, boxes.round().int().tolist(), strict=True):
            for left, top, right, bottom in tile_boxes:
                cv2.rectangle(tile, (left, top), (right - 1, bottom - 1), (0, 255, 0))
        across = _SHEET_PX // images.shape[-1]
        tiles += [np.zeros_like(tiles[0])] * (-len(tiles) % across)
        rows += [np.hstack(tiles[start : start + across]) for start in range(0, len(tiles), across)]
    sheet = np.vstack([np.pad(row, ((0, 0), (0, _SHEET_PX - row.shape[1]), (0, 0))) for row in rows])
    with replacing(path) as file:
        (mark := PngImagePlugin.PngInfo()).add_text("Software", "pose-train")  # lets the next run replace it
        Image.fromarray(sheet[..., ::-1]).save(file, "PNG", pnginfo=mark, compress_level=1)
