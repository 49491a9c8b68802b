import json

import numpy as np
import onnxruntime
import pytest
import torch
import trimesh
from msgspec.structs import replace
from torch.utils.flop_counter import FlopCounterMode

from posert import InputError, PoseEstimator
from posert.data.datasets import read_dataset
from posert.data.images import read_image
from posert.model.file import load_model
from posert.train.pictures import as_runtime_network
from posert.train.viewpoint.fine_tuning import reopened
from posert.train.viewpoint.loss import Viewed, ViewpointObjective, reverse_gradient, structure_aware_loss
from posert.train.viewpoint.network import AngleDecoder, ViewpointNet
from posert.train.warm_start import stored_weights
from tests.in_process import called
from tests.world import ROOT, random_shots, write_labelled


def bump(centre_deg):
    return -(((torch.arange(360) - centre_deg + 180) % 360 - 180) ** 2) / 30


@pytest.mark.parametrize("angle", [0.3, 359.6, 123.45])
def test_angles_are_decoded_finer_than_a_bin_and_across_zero(angle):
    angles, certainty = AngleDecoder()(bump(angle).expand(1, 3, 360))
    assert ((angles - angle + 180) % 360 - 180).abs().max() < 0.02
    assert certainty > 0.99


def test_confusing_front_and_back_halves_the_certainty_and_picks_one():
    angles, certainty = AngleDecoder()(torch.stack([torch.maximum(bump(20), bump(200) - 0.1), bump(0), bump(0)])[None])
    assert angles[0, 0] == pytest.approx(20, abs=0.1)
    assert certainty == pytest.approx(0.52, abs=0.02)


def test_the_loss_grows_with_the_angle_the_short_way_round():
    losses = [structure_aware_loss(bump(at).expand(1, 3, 360), torch.zeros(1, 3)) for at in (2, 358, 40)]
    assert losses[0] == pytest.approx(losses[1], rel=1e-4)
    assert losses[0] < losses[2]


def test_the_gradient_is_reversed():
    features = torch.ones(3, requires_grad=True)
    reverse_gradient(features, 0.5).sum().backward()
    assert features.grad.tolist() == [-0.5] * 3


def test_the_paper_preset_has_its_published_size_and_the_compact_a_tenth_of_the_work():
    sizes = {}
    for preset in ("paper", "compact"):
        with torch.device("meta"), FlopCounterMode(display=False) as counter:
            network = ViewpointNet(12, preset).eval()
            network.believe(torch.zeros(1, 3, network.preset.crop_px, network.preset.crop_px))
        sizes[preset] = sum(weight.numel() for weight in network.parameters()), counter.get_total_flops()
    assert round(sizes["paper"][0] / 1e6) == 207
    assert sizes["compact"][1] < sizes["paper"][1] / 10


@pytest.mark.parametrize(("phase", "term"), [(1, "depth"), (2, "embedding"), (3, "pose")])
def test_each_phase_learns(phase, term):
    torch.manual_seed(0)
    objective = ViewpointObjective(ViewpointNet(2), 2, "supervised", None)
    objective.phase, optimiser, losses = phase, torch.optim.Adam(objective.parameters(), 1e-3), []
    depth = torch.nn.functional.interpolate(torch.rand(4, 1, 4, 4), 128)
    batch = Viewed(
        depth.expand(-1, 3, -1, -1) * 255, torch.tensor([0, 1, 0, 1]), torch.rand(4, 3) * 360, depth[:2], 0.5
    )
    for _ in range(10):
        terms = objective.terms(batch)
        sum(terms.values()).backward()
        optimiser.step()
        optimiser.zero_grad()
        losses.append(terms[term].item())
    assert losses[-1] < 0.85 * losses[0]


def test_unsupervised_adaptation_never_reads_a_photographs_label():
    objective = ViewpointObjective(ViewpointNet(2, pd_net=False), 2, "unsupervised", None).eval()
    batch = Viewed(torch.rand(2, 3, 128, 128), torch.tensor([0, 0]), torch.zeros(2, 3), torch.zeros(1, 1, 128, 128), 1)
    relabelled = batch._replace(categories=torch.tensor([0, 1]), angles_deg=torch.tensor([[0.0, 0, 0], [90, 9, 9]]))
    assert objective(batch) == objective(relabelled)


def test_the_commands_take_any_categories_from_training_to_metrics(tmp_path):
    data = [write_labelled(tmp_path / name, random_shots(10), name) for name in ("crate", "tin")]
    for name in ("crate", "tin"):
        (tmp_path / "cad" / name).mkdir(parents=True)
        trimesh.creation.box((1, 2, 3)).export(tmp_path / "cad" / name / "01.off")
    common = "viewpoint", "--data", *data, "--no-pretrained", "--steps", 1
    called("train", *common, "--no-renders", "-o", tmp_path / "teacher.pt")
    called("train", *common, "--cad", tmp_path / "cad", "--teacher", tmp_path / "teacher.pt", "-o", tmp_path / "a.pt")
    called("export", tmp_path / "a.pt", "--precision", "fp32")
    report = json.loads(called("eval", tmp_path / "a.pose", "--data", data[1], "--json").stdout)
    assert report["labels_found"]["table"]["tin"]["class_accuracy"] > 0.8
    estimator = PoseEstimator(tmp_path / "a.pose")
    frames = [(read_image(each.image), each) for each in read_dataset(data[1])]
    labels = [estimator.estimate(image, [each.box_in(image)], camera=each.camera)[0].label for image, each in frames]
    assert estimator.labels == ("crate", "tin") and set(labels) <= set(estimator.labels)
    assert report["labels_found"]["table"]["tin"]["class_accuracy"] == labels.count("tin") / 10
    assert b"depth_net" not in estimator.model.graphs["pose", "fp32"]


def test_a_reopened_model_answers_as_its_graph_does():
    path = ROOT / "models" / "pascal3d.pose"
    model, crops = load_model(path), np.random.default_rng(0).integers(0, 255, (2, 128, 128, 3), np.uint8)
    network = reopened(path, model.labels)[0]
    session = onnxruntime.InferenceSession(model.graphs["pose", "fp32"])
    inputs = crops, np.array([1, 5], np.int32)
    (wanted,) = session.run(
        ["categories"], dict(zip((each.name for each in session.get_inputs()), inputs, strict=True))
    )
    np.testing.assert_allclose(as_runtime_network(network)(*inputs)["categories"], wanted, atol=1e-4)


@pytest.mark.parametrize("name", ["pascal3d.pose", "lmo.pose"])
def test_fine_tuning_refuses_a_model_of_other_things(name):
    with pytest.raises(InputError, match=r"same categories \(crate, tin\)"):
        reopened(ROOT / "models" / name, ["crate", "tin"])


def test_fine_tuning_keeps_the_preset_the_score_and_the_first_layers(tmp_path):
    common = "viewpoint", "--data", write_labelled(tmp_path / "tin", random_shots(10), "tin"), "--no-renders"
    called("train", *common, "--steps", 1, "--preset", "tiny", "--no-pretrained", "-o", tmp_path / "a.pt")
    called("export", tmp_path / "a.pt", "--precision", "fp32")
    called("train", *common, "--steps", 2, "--start-from", tmp_path / "a.pose", "-o", tmp_path / "b.pt")
    called("export", tmp_path / "b.pt", "--precision", "fp32")
    models = [load_model(tmp_path / f"{name}.pose") for name in "ab"]
    assert models[0].objects[0].spec == models[1].objects[0].spec
    assert models[1].settings.crop_px == 64
    assert replace(models[0].settings, verdicts=()) == replace(models[1].settings, verdicts=())  # those hold timings
    before, after = (stored_weights(model.graphs["pose", "fp32"]) for model in models)
    assert before.keys() == after.keys()
    assert torch.equal(before["rgb_net.block1.conv.weight"], after["rgb_net.block1.conv.weight"])
    assert 0 < (before["head.fc6.weight"] - after["head.fc6.weight"]).abs().max() < 1e-4


def test_without_boxes_it_says_how_to_get_some():
    with pytest.raises(InputError, match="--detector"):
        PoseEstimator(ROOT / "models" / "pascal3d.pose").estimate(np.zeros((99, 99, 3), np.uint8))
