"""Going on from an exported category model."""

from collections.abc import Sequence
from itertools import product
from pathlib import Path

from posert.errors import InputError
from posert.model.file import load_model
from posert.model.model import Model
from posert.train.viewpoint.backbones import ResNet
from posert.train.viewpoint.network import PRESETS, ViewpointNet
from posert.train.warm_start import stored_weights

RATE = 5e-5
RENDER_SHARE = 0.7
"""More than in a first run, since renders are what is new to the network."""

_SMALL_PRESETS = ("tiny", "compact")
_STREAMS = ((True, True), (True, False), (False, True))


def reopened(path: Path, labels: Sequence[str]) -> tuple[ViewpointNet, Model]:
    """Return a model's network, and the model. The first layers, which cost the most to train, are frozen."""
    model = load_model(path)
    if model.settings.family != "viewpoint" or list(model.labels) != list(labels):
        raise InputError(f"{path} is not a viewpoint model of the same categories ({', '.join(labels)}).")
    stored = stored_weights(model.graphs["pose", "fp32"])
    presets = [name for name in _SMALL_PRESETS if PRESETS[name].crop_px == model.settings.crop_px]
    for preset, streams in product(presets, _STREAMS):
        network = ViewpointNet(len(labels), preset, *streams, folded=True)
        wanted = network.state_dict()
        if all(name in stored and stored[name].shape == weight.shape for name, weight in wanted.items()):
            network.load_state_dict({name: stored[name] for name in wanted})
            for stream in network.children():
                if isinstance(stream, ResNet):
                    stream.block1.requires_grad_(False)
                    stream.layer1.requires_grad_(False)
            return network, model
    raise InputError(f"{path} is not of the preset {' or '.join(_SMALL_PRESETS)}, so training cannot go on from it.")
