"""Reading `torch.export` files without running anything in them.

PyTorch's own loader trusts its input: it unpickles, evaluates size expressions, and generates Python from names.
So it is only ever given a copy, rebuilt from the parts that are shown to be plain data.
"""

import io
import json
import pickle
import re
import zipfile
from pathlib import Path
from typing import Any

import onnx
import torch

from posert.errors import ModelError
from posert.export.tracing import to_onnx
from posert.model.file import check_unpacked_size
from posert.model.validation import parse_graph

_RAW = re.compile(r"archive_format|archive_version|byteorder|\.data/\w+|data/(weights/weight|constants/tensor)_\d+")
_JSON = re.compile(r"models/model\.json|data/(weights|constants)/model_\w+_config\.json")
_SAMPLES = "data/sample_inputs/model.pt"
_PLAIN = re.compile(r"[\w.+-]*", re.ASCII)
_OPERATOR = re.compile(
    r"torch\.ops\.aten\.(?!from_file|save|_)\w+\.\w+|torch\.ops\.aten\._(native_batch|to_copy|unsafe_view|softmax|assert)\w*\.\w+|_operator\.(getitem|add|sub|mul|floordiv)"
)
_SIZE = re.compile(r"(Symbol\('[su]\d+'(, (positive|integer|nonnegative)=True)*\)|Integer|Mul|Add|FloorDiv|[-\d(), ])+")
_CONTAINERS = {None, "builtins.tuple", "builtins.list", "builtins.dict"}


def program_to_onnx(path: Path) -> onnx.ModelProto:
    """Convert a `.pt2` file."""
    try:
        program = torch.export.load(_rebuilt(path))
        return parse_graph(to_onnx(program, ()).SerializeToString())
    except (ModelError, pickle.UnpicklingError) as error:
        found = str(error) if isinstance(error, ModelError) else "it holds pickled code"
        raise ModelError(f"Cannot use {path}: {found}, which is never run. Export the network as ONNX.") from error
    except Exception as error:  # the loader and the exporter raise many unrelated types
        raise ModelError(f"Cannot read {path} as a torch.export file: {str(error).splitlines()[0]}") from error


def _rebuilt(path: Path) -> io.BytesIO:
    with zipfile.ZipFile(path) as archive, zipfile.ZipFile(copy := io.BytesIO(), "w") as rebuilt:
        check_unpacked_size(archive)
        for info in archive.infolist():
            name, data = info.filename.partition("/")[2], archive.open(info).read(info.file_size)
            if _JSON.fullmatch(name):
                data = json.dumps(_plain(json.loads(data))).encode()
            elif name == _SAMPLES and data:
                torch.save(torch.load(io.BytesIO(data), "cpu", weights_only=True), samples := io.BytesIO())
                data = samples.getvalue()
            elif not _RAW.fullmatch(name) and data:
                raise ModelError(f"it holds {info.filename}")
            rebuilt.writestr(f"program/{name}", data)
    copy.seek(0)
    return copy


def _plain(value: Any, key: str = "") -> Any:
    """Return JSON without its notes and guards, refusing anything that could become code."""
    if key in ("metadata", "guards_code"):
        return type(value)()
    if isinstance(value, dict):
        return {_plain(name): _plain(item, name) for name, item in value.items()}
    if isinstance(value, list):
        return [_plain(item, key) for item in value]
    if key == "use_pickle" and value:
        raise ModelError("it holds a pickled object")
    if key in ("in_spec", "out_spec"):
        _check_nesting(json.loads(value)[1])
    elif isinstance(value, str):
        allowed = {"target": _OPERATOR, "as_operator": _OPERATOR, "expr_str": _SIZE}.get(key, _PLAIN)
        if not allowed.fullmatch(value):
            raise ModelError(f"it holds the code {value[:80]!r}")
    return value


def _check_nesting(spec: dict[str, Any]) -> None:
    if spec["type"] not in _CONTAINERS:
        raise ModelError(f"it takes or gives the class {spec['type']}")
    keys = json.loads(spec["context"] or "null") or []
    if not all(isinstance(each, str) for each in _plain(list(keys))):
        raise ModelError("it takes or gives a dictionary whose keys are objects")
    for child in spec["children_spec"]:
        _check_nesting(child)
