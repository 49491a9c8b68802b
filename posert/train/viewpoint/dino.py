"""DINOv2's vision transformers (Oquab et al.), as backbones. Each gives one feature map."""

import math
import re

import torch
from torch import Tensor, nn
from torch.nn import functional

from posert.train.viewpoint.backbones import Backbone

_PATCH_PX, _HEAD_WIDTH = 14, 64
_LAYER_DECAY = 0.88


class Layer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(width, 1e-6), nn.LayerNorm(width, 1e-6)
        self.query, self.key, self.value, self.dense = (nn.Linear(width, width) for _ in range(4))
        self.fc1, self.fc2 = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.layer_scale1, self.layer_scale2 = nn.Parameter(torch.ones(width)), nn.Parameter(torch.ones(width))

    def forward(self, tokens: Tensor) -> Tensor:
        rows = tokens.flatten(0, 1)  # layers on plain rows are exported as Gemm, which can be INT8
        normal = self.norm1(rows)
        query, key, value = (
            each(normal).view(-1, tokens.shape[1], tokens.shape[2] // _HEAD_WIDTH, _HEAD_WIDTH).transpose(1, 2)
            for each in (self.query, self.key, self.value)
        )
        if tokens.is_cuda:
            attended = functional.scaled_dot_product_attention(query, key, value)
        else:  # with so few tokens, this is quicker than the fused kernel, and exports to fewer nodes
            attended = (query @ key.mT * _HEAD_WIDTH**-0.5).softmax(3) @ value
        rows = rows + self.dense(attended.transpose(1, 2).reshape(rows.shape)) * self.layer_scale1
        result: Tensor = rows + self.fc2(functional.gelu(self.fc1(self.norm2(rows)))) * self.layer_scale2
        return result.view_as(tokens)


class Dino(Backbone):
    """DINOv2-S, for a teacher. It enlarges its input to a fixed number of patches, and pools what they give."""

    repository, channels, stride_px = "facebook/dinov2-small", 384, 32
    _LAYERS, _PATCHES, _PLACES = 12, 12, 37

    def __init__(self) -> None:
        super().__init__()
        self.cls_token = nn.Parameter(torch.zeros(1, 1, self.channels))
        self.position_embeddings = nn.Parameter(torch.randn(1, 1 + self._PLACES**2, self.channels) * 0.02)
        self.projection = nn.Conv2d(3, self.channels, _PATCH_PX, _PATCH_PX)
        self.layer = nn.Sequential(*(Layer(self.channels) for _ in range(self._LAYERS)))
        self.layernorm = nn.LayerNorm(self.channels, 1e-6)

    def forward(self, images: Tensor) -> list[Tensor]:
        side = images.shape[-1] // self.stride_px
        patches = self.projection(resized(images, self._PATCHES * _PATCH_PX)).flatten(2).mT
        tokens = torch.cat([self.cls_token.expand(images.shape[0], -1, -1), patches], 1)
        tokens = self.layernorm(self.layer(tokens + _places(self.position_embeddings, self._PATCHES)))
        return [resized((tokens[:, 1:] + tokens[:, :1]).mT.unflatten(2, (self._PATCHES, -1)), side, "area")]

    def pace(self, name: str) -> float:
        """Early layers know more that is worth keeping."""
        layer = int(name.split(".")[1]) if name.startswith("layer.") else self._LAYERS * name.startswith("layernorm")
        return _LAYER_DECAY ** max(self._LAYERS - 1 - layer, 0)

    def _adopt(self, weights: dict[str, Tensor]) -> None:
        super()._adopt(weights | {"position_embeddings": _places(weights["position_embeddings"], self._PLACES)})

    def _published_name(self, key: str) -> str:
        for ours, theirs in (
            (r"^(cls_token|position)", r"embeddings.\1"),
            (r"^projection", "embeddings.patch_embeddings.projection"),
            (r"^layer\.", "encoder.layer."),
            (r"\.(query|key|value)", r".attention.attention.\1"),
            (r"\.dense", ".attention.output.dense"),
            (r"\.fc", ".mlp.fc"),
            (r"(layer_scale\d)", r"\1.lambda1"),
        ):
            key = re.sub(ours, theirs, key)
        return key


class BaseDino(Dino):
    """DINOv2-B, for a better teacher."""

    repository, channels, stride_px = "facebook/dinov2-base", 768, 18
    _LAYERS, _PATCHES, _PLACES = 12, 14, 14


class ShallowDino(Dino):
    """DINOv2-S without its last layers, which add nothing about the viewpoint, on few patches."""

    stride_px = 18
    _LAYERS, _PATCHES, _PLACES = 8, 7, 7


def resized(maps: Tensor, side: int, mode: str = "bilinear") -> Tensor:
    """Resize (n, channels, k, k) maps, unless they have that side already."""
    return maps if maps.shape[-1] == side else functional.interpolate(maps, side, mode=mode)


def _places(embeddings: Tensor, side: int) -> Tensor:
    """Fit (1, 1 + n x n, channels) position embeddings, the class token's first, to a grid of another side."""
    stored = math.isqrt(embeddings.shape[1] - 1)
    if stored == side:
        return embeddings
    grid = resized(embeddings[:, 1:].mT.unflatten(2, (stored, -1)), side, "bicubic")
    return torch.cat([embeddings[:, :1], grid.flatten(2).mT], 1)
