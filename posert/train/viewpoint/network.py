"""RGB-Net + PD-Net, after Kao et al."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from posert.train.blocks import Block, fold
from posert.train.viewpoint.backbones import Backbone, Dino, ResNet, Vgg

BINS = 360
_WINDOW_DEG, _CLOSE_DEG = 25, 25


class Preset(NamedTuple):
    """A size of network."""

    backbone: type[Backbone]
    crop_px: int
    conv_c: int
    dense: int
    harmonics: int | None
    """With a number, each angle's 360 outputs are a Fourier series of that length: far fewer weights to learn."""


PRESETS = {
    "tiny": Preset(ResNet, 64, 128, 256, 16),
    "compact": Preset(ResNet, 128, 128, 256, 16),
    "paper": Preset(Vgg, 224, 512, 4096, None),
    "teacher": Preset(Dino, 128, 256, 512, 16),
}


class Beliefs(NamedTuple):
    """A head's outputs."""

    angles: Tensor
    """(n, categories, 3, k): logits over the bins, or their Fourier coefficients."""
    categories: Tensor
    """(n, categories + 1) logits, the last for none of them."""
    fused: Tensor
    """(n, features) after Conv_c, where adaptation acts."""


class Head(nn.Module):
    """Conv_c, FC6, FC7, and each category's own angle classifiers."""

    basis: Tensor | None

    def __init__(self, preset: Preset, streams: int, categories: int) -> None:
        super().__init__()
        channels, side = streams * preset.backbone.channels, preset.crop_px // preset.backbone.stride_px
        basis = None
        if preset.harmonics is None:
            self.conv_c: nn.Module = nn.Sequential(nn.Conv2d(channels, preset.conv_c, 3, padding=1), nn.ReLU())
        else:
            self.conv_c, side = Block(channels, preset.conv_c, stride=side // 4), 4
            phases = torch.outer(torch.arange(1.0, preset.harmonics + 1), torch.arange(BINS) * (2 * torch.pi / BINS))
            basis = (
                torch.cat([phases.cos(), phases.sin()])
                * torch.arange(1.0, preset.harmonics + 1).repeat(2)[:, None] ** -0.75
            )
        self.register_buffer("basis", basis, persistent=False)
        self.fused_size = preset.conv_c * side**2
        self.fc6, self.fc7 = nn.Linear(self.fused_size, preset.dense), nn.Linear(preset.dense, preset.dense)
        self.dropout = nn.Dropout(0.5 if basis is None else 0.1)
        self._shape = categories, 3, BINS if basis is None else len(basis)
        self.angles = nn.Linear(preset.dense, categories * 3 * self._shape[2])
        self.categories = nn.Linear(preset.dense, categories + 1)

    def forward(self, features: Tensor) -> Beliefs:
        fused = self.conv_c(features).flatten(1)
        hidden = self.fc7(self.dropout(self.fc6(self.dropout(fused)).relu())).relu()
        return Beliefs(self.angles(hidden).float().view(-1, *self._shape), self.categories(hidden).float(), fused)

    def logits(self, beliefs: Beliefs, category: Tensor) -> Tensor:
        """Return the (n, 3, 360) logits of one category per row."""
        own = beliefs.angles.gather(1, category.view(-1, 1, 1, 1).expand(-1, 1, *self._shape[1:])).squeeze(1)
        with torch.autocast(own.device.type, enabled=False):
            return own if self.basis is None else own @ self.basis


class AngleDecoder(nn.Module):
    """From (n, 3, 360) logits to angles finer than a bin, and the belief that lies near them."""

    offsets: Tensor
    window: Tensor

    def __init__(self) -> None:
        super().__init__()
        bins = torch.arange(float(BINS))
        offsets = (bins - bins[:, None] + 180) % 360 - 180  # row: a peak; column: the short way to each bin
        self.register_buffer("offsets", offsets, persistent=False)
        self.register_buffer("window", (1 - (offsets / _WINDOW_DEG) ** 2).relu(), persistent=False)

    def forward(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        belief = logits.softmax(2)
        peak = (belief @ self.window).argmax(2)
        offsets = nn.functional.embedding(peak, self.offsets)
        near = belief * (offsets.abs() < _WINDOW_DEG + 0.5).float()
        close = (belief * (offsets.abs() < _CLOSE_DEG).float()).sum(2)
        return peak.float() + (near * offsets).sum(2) / near.sum(2), close[:, 0] * close[:, 1] * close[:, 2]


class ViewpointNet(nn.Module):
    """The streams that run at test time, fused by one head."""

    mean: Tensor

    def __init__(
        self, categories: int, preset: str = "compact", rgb_net: bool = True, pd_net: bool = True, folded: bool = False
    ) -> None:
        """A `folded` one has no batch norms, like an exported graph."""
        super().__init__()
        self.config = {"categories": categories, "preset": preset, "rgb_net": rgb_net, "pd_net": pd_net}
        self.config["folded"] = self.is_folded = folded
        self.preset, self.is_teacher, self._count = PRESETS[preset], preset == "teacher", categories
        self.rgb_net = self.preset.backbone() if rgb_net else None
        self.pd_net = self.preset.backbone() if pd_net else None
        self.head, self.decoder = Head(self.preset, rgb_net + pd_net, categories), AngleDecoder()
        self.register_buffer("mean", torch.tensor([103.5, 116.3, 123.7]).view(3, 1, 1), persistent=False)
        if folded:
            fold(self)

    def normalised(self, images: Tensor) -> Tensor:
        """Centre and scale as the backbones expect; ImageNet's three deviations are within 2% of each other."""
        return (images - self.mean) * (1 / 57.6)

    def believe(self, images: Tensor) -> tuple[Beliefs, list[Tensor]]:
        """Return the head's outputs, and PD-Net's three feature maps."""
        images = self.normalised(images)
        pseudo_depth = [] if self.pd_net is None else self.pd_net(images)
        streams = ([] if self.rgb_net is None else self.rgb_net(images)[-1:]) + pseudo_depth[-1:]
        return self.head(torch.cat(streams, 1) if len(streams) > 1 else streams[0]), pseudo_depth

    def forward(self, images: Tensor, category: Tensor) -> dict[str, Tensor]:
        """`category` (n,) selects whose angles to give, or with -1 leaves that to the network."""
        beliefs = self.believe(images)[0]
        logits = self.head.logits(beliefs, chosen_category(beliefs.categories[:, : self._count], category))
        angles, certainty = self.decoder(logits)
        return {"angles": angles, "certainty": certainty, "categories": beliefs.categories.softmax(1)}


def chosen_category(logits: Tensor, asked: Tensor) -> Tensor:
    """Return the category asked for, or where that is -1 the likeliest."""
    return torch.where(asked < 0, logits.argmax(1), asked.long())
