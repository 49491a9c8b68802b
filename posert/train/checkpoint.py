"""The `.pt` file: tensors and plain data only."""

import pickle
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import torch
from torch import nn

from posert.arrays import Array
from posert.errors import ModelError
from posert.files import replacing
from posert.model.file import check_unpacked_size, pack, unpack
from posert.model.model import Model
from posert.train.descriptor.network import DescriptorNet
from posert.train.detector.network import DetectorNet
from posert.train.refiner.network import RefinerNet
from posert.train.viewpoint.network import ViewpointNet

_FORMAT = 2
_NETWORKS: dict[str, type[nn.Module]] = {
    kind.__name__: kind for kind in (DescriptorNet, DetectorNet, RefinerNet, ViewpointNet)
}
_BRING_IT = "Export it with torch.onnx.export or torch.export.save, and pass that file to pose-export --family"


@dataclass(frozen=True, eq=False)
class Checkpoint:
    """A trained model before export."""

    model: Model
    """Everything but the graphs."""
    networks: dict[str, nn.Module]
    samples: dict[str, Array]
    """Held-out uint8 inputs of each network, to check the export and calibrate INT8 on."""


def save_checkpoint(checkpoint: Checkpoint, path: Path) -> None:
    """Write a `.pt` file atomically."""
    files = pack(checkpoint.model)
    contents = {
        "posert": _FORMAT,
        "model": {name: torch.frombuffer(bytearray(data), dtype=torch.uint8) for name, data in files.items()},
        "networks": {
            name: {
                "kind": type(network).__name__,
                "config": network.config,
                "weights": {key: value.cpu().contiguous() for key, value in network.state_dict().items()},
            }
            for name, network in checkpoint.networks.items()
        },
        "samples": {name: torch.from_numpy(images) for name, images in checkpoint.samples.items()},
    }
    with replacing(path) as file:
        torch.save(contents, file)


def load_checkpoint(path: Path) -> Checkpoint:
    """Read a `.pt` file that `pose-train` wrote."""
    contents = read_tensors(path)
    if not isinstance(contents, dict) or not isinstance(contents.get("posert"), int):
        keys = ", ".join(map(str, list(contents)[:4])) if isinstance(contents, dict) else ""
        holds = f"a state dict ({keys}, ...) without its network" if keys else f"a {type(contents).__name__}"
        raise ModelError(f"{path} holds {holds}, not a pose-train checkpoint. {_BRING_IT}.")
    if contents["posert"] > _FORMAT:
        raise ModelError(
            f"{path} has format version {contents['posert']}; this posert reads {_FORMAT}. Upgrade posert."
        )
    try:
        model = unpack({name: data.numpy().tobytes() for name, data in contents["model"].items()})
        networks = {name: _network(contents["networks"][name]) for name in model.networks}
        return Checkpoint(model, networks, {name: contents["samples"][name].numpy() for name in networks})
    except (KeyError, ValueError, TypeError, AttributeError, RuntimeError, msgspec.MsgspecError) as error:
        raise ModelError(f"{path} is damaged ({error}). Copy it again.") from error


def _network(saved: dict[str, Any]) -> nn.Module:
    kind = _NETWORKS[saved["kind"]]
    with torch.device("meta"):  # checks the sizes that the file claims before anything is allocated
        kind(**saved["config"]).load_state_dict(saved["weights"], assign=True)
    network = kind(**saved["config"])
    network.load_state_dict(saved["weights"])
    return network.eval()


def read_tensors(path: Path) -> Any:
    """Load a torch file without running anything in it."""
    try:
        with zipfile.ZipFile(path) as archive:
            check_unpacked_size(archive)
            if any("/code/" in name for name in archive.namelist()):
                raise ModelError(f"it is TorchScript, which is code, and is never run. {_BRING_IT}")
            if damaged := archive.testzip():
                raise ModelError(f"the checksum of {damaged} is wrong. Copy it again")
        return torch.load(path, "cpu", weights_only=True)
    except ModelError as error:
        raise ModelError(f"Cannot use {path}: {error}.") from error
    except pickle.UnpicklingError as error:
        names = ", ".join(sorted(torch.serialization.get_unsafe_globals_in_checkpoint(path))[:4])
        raise ModelError(f"{path} holds pickled code ({names}), which is never run. {_BRING_IT}.") from error
    except OSError as error:
        raise ModelError(f"Cannot read {path}: {error.strerror}.") from error
    except (zipfile.BadZipFile, RuntimeError, EOFError, ValueError) as error:
        raise ModelError(f"{path} is cut short, damaged, or a bare pickle, which is never run ({error}).") from error
