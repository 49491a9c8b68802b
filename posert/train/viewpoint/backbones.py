"""Pretrained feature extractors. Each takes normalised BGR to feature maps, fine to coarse.

They load published weights without timm or transformers, and so without torchvision.
"""

import os
import re
from pathlib import Path

from torch import Tensor, nn
from torch.nn import functional

from posert.errors import InputError
from posert.train.blocks import Block


class Backbone(nn.Module):
    """Base of them all."""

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
        self._adopt(weights | {first: weights[first].flip(1)})  # they expect RGB

    def pace(self, name: str) -> float:
        """Return how fast a weight should learn, as a share of the backbone's rate."""
        return 1.0

    def _adopt(self, weights: dict[str, Tensor]) -> None:
        self.load_state_dict(weights, strict=False)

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
    _DEPTHS = 2, 2, 2

    def __init__(self) -> None:
        super().__init__()
        self.block1 = Block(3, 64, 7, 2)
        self.layer1, self.layer2, self.layer3 = (
            nn.Sequential(
                _Residual(inputs, outputs, outputs // inputs),
                *(_Residual(outputs, outputs, 1) for _ in range(1, depth)),
            )
            for inputs, outputs, depth in zip((64, 64, 128), (64, 128, 256), self._DEPTHS, strict=True)
        )

    def forward(self, images: Tensor) -> list[Tensor]:
        fine = self.layer1(functional.max_pool2d(self.block1(images), 3, 2, 1))
        middle = self.layer2(fine)
        return [fine, middle, self.layer3(middle)]

    def _published_name(self, key: str) -> str:
        key = re.sub(r"block(\d)\.norm", r"bn\1", re.sub(r"block(\d)\.conv", r"conv\1", key))
        return key.replace("shortcut.conv", "downsample.0").replace("shortcut.norm", "downsample.1")


class DeepResNet(ResNet):
    """ResNet-34, cut where it costs a little less than two of the other."""

    repository = "timm/resnet34.tv_in1k"
    _DEPTHS = 3, 4, 4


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
