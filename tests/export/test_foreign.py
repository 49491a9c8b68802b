import json
import os
import zipfile

import numpy as np
import pytest
import torch
from torch import nn

from posert import ModelError, PoseEstimator
from posert.backends.cpu import CpuRunner
from posert.export.foreign import ImportOptions, import_network
from posert.export.programs import program_to_onnx
from posert.export.tracing import to_onnx
from posert.geometry import rotations
from posert.onboarding.object_files import Sources
from posert.train.checkpoint import load_checkpoint
from tests.world import CAMERA, random_shots, write_labelled

MEAN, STD = (0.4, 0.5, 0.6), (0.2, 0.3, 0.25)


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm, self.dense = nn.Conv2d(3, 8, 8, 8), nn.BatchNorm2d(8), nn.Linear(128, 20)

    def forward(self, images):
        features = self.dense(self.norm(self.conv(images)).relu().view(images.shape[0], -1))
        return features[:, :16], features[:, 16:]


class Viewpoint(nn.Module):
    def forward(self, images):
        peaks = torch.tensor([[350.0, 10, 5], [90, 20, 355]])[..., None]
        logits = -(((torch.arange(360) - peaks + 180) % 360 - 180) ** 2) / 20 + images.mean((1, 2, 3)).view(-1, 1, 1, 1)
        return *(logits[:, :, angle].flatten(1) for angle in range(3)), images.mean((2, 3))[:, :2] * 50


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.fixture(scope="module")
def encoder():
    torch.manual_seed(0)
    return Encoder().eval()


@pytest.mark.parametrize("kind", ["onnx", "pt2", "dynamic.pt2"])
def test_an_encoder_gives_its_own_descriptors_and_finds_its_photographs(encoder, tmp_path, kind):
    path, shots = tmp_path / f"net.{kind}", list(random_shots(12))
    if kind == "onnx":
        path.write_bytes(to_onnx(encoder, (torch.zeros(1, 3, 32, 32),)).SerializeToString())
    else:
        shapes = [{0: torch.export.Dim("n")}] if "dynamic" in kind else None
        torch.export.save(torch.export.export(encoder, (torch.zeros(2, 3, 32, 32),), dynamic_shapes=shapes), path)
    sources = Sources(data=[write_labelled(tmp_path, shots)])
    model, samples = import_network(path, ImportOptions("descriptor", mean=MEAN, std=STD), sources)
    crops = samples["pose"].images[:5]
    theirs = encoder(torch.tensor((crops[..., ::-1] / 255 - MEAN) / STD).float().permute(0, 3, 1, 2).contiguous())[0]
    ours = CpuRunner(model.graphs["pose", "fp32"])(crops)["descriptor"]
    assert np.allclose(ours, rotations.normalise(theirs.detach().numpy()), atol=1e-4)
    (pose,) = PoseEstimator(model, "cpu", refine=False).estimate(shots[3].image, [shots[3].box], camera=CAMERA)
    assert rotations.angle_deg(pose.quaternion_xyzw, shots[3].quaternion) < 0.1


def test_a_viewpoint_network_gets_our_decoder(tmp_path):
    (path := tmp_path / "v.onnx").write_bytes(
        to_onnx(Viewpoint().eval(), (torch.zeros(1, 3, 32, 32),)).SerializeToString()
    )
    model = import_network(
        path, ImportOptions("viewpoint", mean=(0,) * 3, std=(1,) * 3, labels="red, green"), Sources()
    )[0]
    red = np.full((50, 50, 3), (0, 0, 255), np.uint8)
    found, asked = PoseEstimator(model, "cpu").estimate(red, [[15, 15, 35, 35]] * 2, [None, "green"])
    assert found.label == "red"
    assert np.allclose(rotations.to_angles(found.quaternion_xyzw), [350, 10, 5], atol=0.01)
    assert np.allclose(rotations.to_angles(asked.quaternion_xyzw), [90, 20, -5], atol=0.01)


def test_pickles_and_state_dicts_are_described_and_never_run(encoder, tmp_path):
    for content, message in ((Trap(tmp_path / "ran"), "pickled code .*mkdir"), (encoder.state_dict(), "conv.weight")):
        torch.save(content, tmp_path / "a.pt")
        with pytest.raises(ModelError, match=f"{message}.*torch.onnx.export"):
            load_checkpoint(tmp_path / "a.pt")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("where", ["samples", "guards", "sizes", "weights"])
def test_nothing_in_a_torch_export_file_is_run(encoder, tmp_path, where):
    program = torch.export.export(encoder, (torch.zeros(2, 3, 32, 32),), dynamic_shapes=[{0: torch.export.Dim("n")}])
    torch.export.save(program, tmp_path / "a.pt2")
    torch.save(Trap(tmp_path / "ran"), tmp_path / "trap")
    code = f"__import__('os').mkdir('{tmp_path}/ran')"
    with zipfile.ZipFile(tmp_path / "a.pt2") as good, zipfile.ZipFile(tmp_path / "b.pt2", "w") as bad:
        for name in good.namelist():
            data = good.read(name)
            if (where == "samples" and "sample_inputs" in name) or (where == "weights" and name.endswith("weight_0")):
                data = (tmp_path / "trap").read_bytes()
            elif where == "weights":
                data = data.replace(b'"use_pickle": false', b'"use_pickle": true', 1)
            elif where == "guards" and name.endswith("model.json"):
                data = json.dumps(json.loads(data) | {"guards_code": [code]}).encode()
            elif where == "sizes":
                data = data.replace(b"Symbol(", f"{code} or Symbol(".encode())
            bad.writestr(name, data)
    if where == "guards":
        assert program_to_onnx(tmp_path / "b.pt2").graph.node
    else:
        with pytest.raises(ModelError, match="never run"):
            program_to_onnx(tmp_path / "b.pt2")
    assert not (tmp_path / "ran").exists()
