import os
import random
import subprocess
import sys
import time
import zipfile
from dataclasses import replace

import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from posert import InputError, ModelError, PoseEstimator
from posert.model import file as model_file
from posert.model.file import load_model, pack, save_model
from posert.model.model import BUILT_IN, REFINER
from tests.world import ROOT

TINY = ROOT / "tests" / "data" / "format1.pose"


def write(path, files):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return path


@pytest.mark.parametrize("path", [BUILT_IN, REFINER], ids=lambda path: path.stem)
def test_each_built_in_model_is_small_and_holds_only_data(path):
    assert BUILT_IN.stat().st_size + REFINER.stat().st_size <= 16_000_000
    with zipfile.ZipFile(path) as archive:
        assert {name.rsplit(".")[-1] for name in archive.namelist()} <= {"json", "onnx", "npy"}
    for data in load_model(path).graphs.values():
        graph = onnx.load_model_from_string(data)
        onnx.checker.check_model(graph, full_check=True)
        assert (graph.ir_version, graph.opset_import[0].version) == (9, 19)
        assert b".py" + b'"' not in data


@given(at=st.floats(0, 0.999), cuts=st.booleans())
def test_damage_is_noticed_or_harmless(tmp_path_factory, at, cuts):
    data, path = bytearray(TINY.read_bytes()), tmp_path_factory.getbasetemp() / "damaged.pose"
    data[int(at * len(data))] ^= 0x55
    path.write_bytes(data[: int(at * len(data))] if cuts else data)
    try:
        assert pack(load_model(path)) == pack(load_model(TINY))
    except ModelError as error:
        assert path.name in str(error)


def test_each_fault_is_named(tmp_path, monkeypatch):
    files = pack(load_model(TINY))
    newer = files["manifest.json"].replace(b'"format": 2', b'"format": 3')
    wider = files["manifest.json"].replace(b'"crop_px": 64', b'"crop_px": 96')
    for change, message in (
        ({"manifest.json": newer}, "Upgrade posert"),
        ({"manifest.json": wider}, "does not match"),
        ({"objects/0/codes.npy": b""}, "checksum"),
    ):
        with pytest.raises(ModelError, match=message):
            load_model(write(tmp_path / "a.pose", files | change))
    monkeypatch.setattr(model_file, "MAX_MODEL_BYTES", 10**6)
    with pytest.raises(ModelError, match="limit"):
        load_model(write(tmp_path / "a.pose", files | {"bomb": bytes(10**6)}))


@pytest.mark.parametrize("hidden", [False, True])
def test_a_graph_cannot_name_another_file(tmp_path, hidden):
    model = load_model(TINY)
    graph = onnx.load_model_from_string(model.graphs["pose", "fp32"])
    tensor = graph.graph.node.add().attribute.add().g.initializer.add() if hidden else graph.graph.initializer[0]
    tensor.data_location = onnx.TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value="secret.txt")
    save_model(replace(model, graphs=model.graphs | {("pose", "fp32"): graph.SerializeToString()}), tmp_path / "a.pose")
    with pytest.raises(ModelError, match="another file"):
        PoseEstimator(tmp_path / "a.pose")


def test_a_full_disk_leaves_the_old_file(tmp_path):
    resource = pytest.importorskip("resource")
    save_model(load_model(TINY), path := tmp_path / "a.pose")
    before, limits = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) // 2, limits[1]))
    try:
        with pytest.raises(InputError, match="Nothing was changed"):
            save_model(load_model(TINY), path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (path.read_bytes(), os.listdir(tmp_path)) == (before, ["a.pose"])


def test_a_kill_at_any_moment_leaves_a_whole_file(tmp_path):
    program = """
import sys, pathlib, posert.files
while True:
    with posert.files.replacing(pathlib.Path(sys.argv[1])) as file:
        for _ in range(100):
            file.write(bytes(10_000))
    print(flush=True)
"""
    rng = random.Random(0)
    for _ in range(8):
        with subprocess.Popen([sys.executable, "-c", program, tmp_path / "a"], stdout=subprocess.PIPE) as writer:
            writer.stdout.readline()
            time.sleep(rng.uniform(0, 0.02))
            writer.kill()
        assert (tmp_path / "a").stat().st_size == 1_000_000
