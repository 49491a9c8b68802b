"""Pretrained feature extractors. Each takes normalised BGR to three feature maps, fine to coarse.

They load timm's and DINOv2's published weights without those libraries, and so without torchvision.
"""

import os
import re
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from posert.errors import InputError
from posert.train.blocks import Block


class Backbone(nn.Module):
    """Base of the three."""

    repository: str
    channels: int
    stride_px: int

    def load_pretrained(self) -> None:
        """Download the weights from the Hugging Face hub, or read them from the folder `POSERT_WEIGHTS`."""
        from huggingface_hub import hf_hub_download
        from safetensors.torch import load_file

        folder, name = os.environ.get("POSERT_WEIGHTS"), "model.safetensors"
        try:
            published = load_file(
                Path(folder, self.repository, name) if folder else hf_hub_download(self.repository, name)
            )
        except Exception as error:  # the hub's client raises several unrelated types
            raise InputError(
                f"Cannot get the weights of {self.repository}: {error}. Put them in "
                f"$POSERT_WEIGHTS/{self.repository}/{name}, or pass --no-pretrained."
            ) from error
        weights = {key: published[self._published_name(key)] for key in self.state_dict() if "num_batches" not in key}
        first = next(key for key, value in weights.items() if value.dim() == 4)
        self.load_state_dict(weights | {first: weights[first].flip(1)}, strict=False)  # they expect RGB

    def _published_name(self, key: str) -> str:
        return key


class _Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.block1, self.block2 = Block(inputs, outputs, stride=stride), Block(outputs, outputs)
        self.shortcut = Block(inputs, outputs, 1, stride) if stride > 1 else None

    def forward(self, features: Tensor) -> Tensor:
        kept = features if self.shortcut is None else self.shortcut.linear(features)
        return (self.block2.linear(self.block1(features)) + kept).relu()


class ResNet(Backbone):
    """ResNet-18 without its last stage, which holds three quarters of its weights."""

    repository, channels, stride_px = "timm/resnet18.tv_in1k", 256, 16

    def __init__(self) -> None:
        super().__init__()
        self.block1 = Block(3, 64, 7, 2)
        self.layer1, self.layer2, self.layer3 = (
            nn.Sequential(_Residual(inputs, outputs, outputs // inputs), _Residual(outputs, outputs, 1))
            for inputs, outputs in ((64, 64), (64, 128), (128, 256))
        )

    def forward(self, images: Tensor) -> list[Tensor]:
        fine = self.layer1(functional.max_pool2d(self.block1(images), 3, 2, 1))
        middle = self.layer2(fine)
        return [fine, middle, self.layer3(middle)]

    def _published_name(self, key: str) -> str:
        key = re.sub(r"block(\d)\.norm", r"bn\1", re.sub(r"block(\d)\.conv", r"conv\1", key))
        return key.replace("shortcut.conv", "downsample.0").replace("shortcut.norm", "downsample.1")


class Vgg(Backbone):
    """VGG-16 up to pool5."""

    repository, channels, stride_px = "timm/vgg16.tv_in1k", 512, 32

    def __init__(self) -> None:
        super().__init__()
        self.features, inputs = nn.Sequential(), 3
        for outputs, count in ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3)):
            for _ in range(count):
                convolution, inputs = nn.Conv2d(inputs, outputs, 3, padding=1), outputs
                nn.init.kaiming_normal_(convolution.weight)
                self.features.append(convolution).append(nn.ReLU())
            self.features.append(nn.MaxPool2d(2))

    def forward(self, images: Tensor) -> list[Tensor]:
        pools = []
        for layer in self.features:
            images = layer(images)
            if isinstance(layer, nn.MaxPool2d):
                pools.append(images)
        return pools[2:]


class _Attention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(width, 1e-6), nn.LayerNorm(width, 1e-6)
        self.query, self.key, self.value, self.dense = (nn.Linear(width, width) for _ in range(4))
        self.fc1, self.fc2 = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.layer_scale1, self.layer_scale2 = nn.Parameter(torch.ones(width)), nn.Parameter(torch.ones(width))

    def forward(self, tokens: Tensor) -> Tensor:
        normal = self.norm1(tokens)
        query, key, value = (
            each(normal).unflatten(2, (-1, 64)).transpose(1, 2) for each in (self.query, self.key, self.value)
        )
        attended = functional.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)
        tokens = tokens + self.dense(attended) * self.layer_scale1
        mixed: Tensor = tokens + self.fc2(functional.gelu(self.fc1(self.norm2(tokens)))) * self.layer_scale2
        return mixed


class Dino(Backbone):
    """DINOv2-S, for a teacher. It enlarges its input, to have 12 patches a side."""

    repository, channels, stride_px = "facebook/dinov2-small", 384, 32
    _PATCHES, _PATCH_PX, _PUBLISHED_PATCHES = 12, 14, 37

    def __init__(self) -> None:
        super().__init__()
        self.cls_token = nn.Parameter(torch.zeros(1, 1, self.channels))
        self.position_embeddings = nn.Parameter(torch.randn(1, 1 + self._PUBLISHED_PATCHES**2, self.channels) * 0.02)
        self.projection = nn.Conv2d(3, self.channels, self._PATCH_PX, self._PATCH_PX)
        self.layer = nn.Sequential(*(_Attention(self.channels) for _ in range(12)))
        self.layernorm = nn.LayerNorm(self.channels, 1e-6)

    def forward(self, images: Tensor) -> list[Tensor]:
        patches = self.projection(functional.interpolate(images, self._PATCHES * self._PATCH_PX, mode="bilinear"))
        places = self.position_embeddings.detach()
        grid = places[:, 1:].mT.unflatten(2, (self._PUBLISHED_PATCHES, -1))
        patches = patches + functional.interpolate(grid, self._PATCHES, mode="bicubic")
        tokens = torch.cat([(self.cls_token + places[:, :1]).expand(len(images), -1, -1), patches.flatten(2).mT], 1)
        tokens = self.layernorm(self.layer(tokens))
        features = (tokens[:, 1:] + tokens[:, :1]).mT.unflatten(2, (self._PATCHES, -1))
        return [functional.adaptive_avg_pool2d(features, images.shape[-1] // self.stride_px)]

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
