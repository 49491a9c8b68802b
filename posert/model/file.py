"""The `.pose` file: a zip of a JSON manifest, ONNX graphs and arrays. Nothing in it is executed."""

import hashlib
import io
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np
from msgspec.structs import replace

from posert.cache import CacheEntry
from posert.errors import ModelError
from posert.files import replacing
from posert.limits import MAX_MANIFEST_BYTES, MAX_MODEL_BYTES
from posert.model.manifest import MAX_OBJECTS, ObjectSpec, Settings
from posert.model.model import Model
from posert.model.object_arrays import arrays_of, read_object

FORMAT = 2
_MANIFEST = "manifest.json"


class _Version(msgspec.Struct):
    format: Annotated[int, msgspec.Meta(ge=1)]


class _Manifest(_Version):
    settings: Settings
    objects: Annotated[list[ObjectSpec], msgspec.Meta(max_length=MAX_OBJECTS)]
    sha256: dict[str, str]


def pack(model: Model) -> dict[str, bytes]:
    """Return a model's files by name."""
    files = {f"{network}.{precision}.onnx": graph for (network, precision), graph in model.graphs.items()}
    for index, obj in enumerate(model.objects):
        for name, array in arrays_of(obj).items():
            np.save(buffer := io.BytesIO(), np.ascontiguousarray(array), allow_pickle=False)
            files[f"objects/{index}/{name}.npy"] = buffer.getvalue()
    digests = {name: hashlib.sha256(data).hexdigest() for name, data in files.items()}
    specs = [replace(obj.spec, surfel_spacing_m=obj.shape.spacing_m if obj.shape else None) for obj in model.objects]
    manifest = _Manifest(FORMAT, model.settings, specs, digests)
    return {_MANIFEST: msgspec.json.format(msgspec.json.encode(manifest))} | files


def unpack(files: Mapping[str, bytes]) -> Model:
    """Undo `pack`. Raises `ValueError` or `KeyError` for damage."""
    version = msgspec.json.decode(files[_MANIFEST], type=_Version).format
    if version > FORMAT:
        raise ModelError(f"it has format version {version}, and this posert reads up to {FORMAT}. Upgrade posert")
    manifest = msgspec.json.decode(files[_MANIFEST], type=_Manifest)
    for name, digest in manifest.sha256.items():
        if hashlib.sha256(files[name]).hexdigest() != digest:
            raise ValueError(f"the checksum of {name} is wrong")
    checked = {name: files[name] for name in manifest.sha256}
    objects = tuple(
        read_object(spec, checked, f"objects/{index}/", version) for index, spec in enumerate(manifest.objects)
    )
    names = {name: name.split(".") for name in checked if name.endswith(".onnx")}
    model = Model(manifest.settings, objects, {(net, kind): files[name] for name, (net, kind, _) in names.items()})
    if model.settings.family == "refiner":
        if objects or model.settings.calibration is None:
            raise ValueError("it is a refiner with objects, or with no calibration")
    elif not objects or len(set(model.labels)) < len(objects):
        raise ValueError("it has no objects, or two with one label")
    if model.settings.family == "descriptor" and any(obj.codebook is None for obj in objects):
        raise ValueError("an object has no codebook")
    return model


def save_model(model: Model, path: Path) -> None:
    """Write a `.pose` file atomically. The same model always gives the same bytes."""
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, data in pack(model).items():
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED, 6 if len(data) < 1e8 else 1)


def load_model(path: Path) -> Model:
    """Read and check a `.pose` file."""
    try:
        with zipfile.ZipFile(path) as archive:
            check_unpacked_size(archive)
            if _MANIFEST not in archive.namelist():
                is_checkpoint = any(name.endswith("data.pkl") for name in archive.namelist())
                cure = f"Run pose-export {path} first" if is_checkpoint else "Pass a file from pose-export"
                raise ModelError(f"it is not a .pose file. {cure}")
            if archive.getinfo(_MANIFEST).file_size > MAX_MANIFEST_BYTES:
                raise ModelError(f"its manifest is over the limit of {MAX_MANIFEST_BYTES:,} bytes")
            # Reading by the declared size stops a member that lies about it.
            files = {info.filename: archive.open(info).read(info.file_size) for info in archive.infolist()}
        model = unpack(files)
        # The manifest holds every checksum, so it identifies the file. Importing onnx takes most of a second.
        CacheEntry(files[_MANIFEST]).remembered("checked", lambda: _check_graphs(model))
    except ModelError as error:
        raise ModelError(f"Cannot use {path}: {error}.") from error
    except OSError as error:
        raise ModelError(f"Cannot read {path}: {error.strerror or error}.") from error
    except (
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        ValueError,
        KeyError,
        RuntimeError,
        msgspec.MsgspecError,
    ) as error:
        raise ModelError(
            f"{path} is damaged, cut short or not a .pose file ({error}). Copy or export it again."
        ) from error
    return model


def _check_graphs(model: Model) -> bytes:
    from posert.model.validation import check_graphs

    check_graphs(model)
    return b""


def check_unpacked_size(archive: zipfile.ZipFile) -> None:
    """Refuse an archive that would unpack past the limit."""
    if sum(info.file_size for info in archive.infolist()) > MAX_MODEL_BYTES:
        raise ModelError(f"it unpacks to over the limit of {MAX_MODEL_BYTES:,} bytes")
    if any(info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for info in archive.infolist()):
        raise ModelError("it is compressed with something other than deflate")
