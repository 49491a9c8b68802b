import json
import os
import re
import subprocess
import time

import cv2
import numpy as np
import pytest
import torch

from posert import ExportError, InputError, PoseEstimator
from posert.backends.cpu import CpuRunner
from posert.codebooks.search import FaissSearch
from posert.export import checkpoint as exporting
from posert.geometry import rotations
from posert.geometry.crop import crop, face_boxes, with_depth
from posert.onboarding.object_files import Sources
from posert.runtime.predict.descriptor import DescriptorDecoder
from posert.runtime.startup import open_network
from posert.train.checkpoint import load_checkpoint
from posert.train.descriptor.loss import depth_weight, pose_loss, quaternion_loss
from posert.train.descriptor.network import DescriptorNet
from posert.train.detector.network import DetectorNet, cell_centres
from posert.train.pictures import as_runtime_network, as_uint8
from posert.train.synth.scenes import stage_scenes
from posert.train.synth.training_set import TrainingSet
from posert.train.verdict.trial import Trial
from tests.in_process import called
from tests.world import BOX, CAMERA, argv, random_shots, scene_of, write_labelled

QUICK_END = "--symmetry", "z+x2", "--no-verdict"  # a cylinder has few distinct views, so its codebook is soon built
QUICK = "descriptor", "--mesh", BOX, "--from-scratch", "--width", 4, "--no-detector", "--device", "cpu", *QUICK_END


@pytest.fixture(scope="module")
def training_set():
    torch.manual_seed(0)
    return TrainingSet(Sources([str(BOX)]).read(), [], 0.01, 0, torch.device("cpu"), upright=False, rgbd=False)


def test_a_mesh_is_enough_to_find_and_pose_an_object(trained, tmp_path):
    assert cv2.imread(str(trained.with_suffix(".preview.png"))).std() > 20
    assert torch.load(trained, weights_only=True)["posert"] == 2
    labels = write_labelled(tmp_path, random_shots(20))
    report = json.loads(called("eval", trained.with_suffix(".pose"), "--data", labels, "--json").stdout)
    assert report["refined"]["table"]["(all)"]["median_deg"] < 10
    assert report["detected"]["table"]["(all)"]["recall"] > 0.8


def test_training_ends_with_a_verdict(trained):
    said = trained.with_suffix(".log").read_text()
    assert int(re.search(r"paper_box +renders +(\d+)% of", said)[1]) > 80
    assert "Verdict:" in said and "Renders flatter" in said


def test_a_short_run_has_the_codebook_of_a_long_one(trained, estimator):
    (ours,), built_in = load_checkpoint(trained).model.objects, estimator.model.objects
    assert len(ours.codebook) == len(built_in[estimator.labels.index("paper_box")].codebook)


def test_training_crops_carry_the_labels_that_the_runtime_expects(estimator, training_set):
    torch.manual_seed(0)
    # Clutter and occluders would measure the network, and not the labels.
    bank, clean = training_set.rendered, torch.ones(400, dtype=torch.bool)
    views, rolls = bank.trained[torch.randint(len(bank.trained), (400,))], torch.rand(400) * 2 * torch.pi
    crops = training_set.augmenter.stage(bank, views, rolls, clean=clean).turned().part(1, 2)
    rows, network = (crops.objects == 0).numpy(), open_network(estimator.model, "pose", "cpu", "auto").runner
    search = FaissSearch([obj.codebook for obj in estimator.model.objects])
    predictions = DescriptorDecoder(estimator.model.objects, network, search)(as_uint8(crops.images)[rows], None)
    assert np.median(rotations.angle_deg(predictions.quaternions_xyzw, crops.quaternions_xyzw[rows].numpy())) < 4
    assert np.median(np.abs(predictions.boxes_xyxy - crops.boxes_xyxy[rows].numpy())) < 0.04


def test_scenes_mark_the_cells_that_each_object_covers(training_set):
    torch.manual_seed(0)
    scenes = stage_scenes(training_set.augmenter, training_set.rendered, training_set.rendered.trained, 8, 160).turned()
    centres, boxes = cell_centres(scenes.covers), scenes.boxes_xyxy[..., None]
    is_inside = ((centres > boxes[:, :, :2] - 2) & (centres < boxes[:, :, 2:] + 2)).all(2)
    is_covered = scenes.covers.flatten(2) > 0.6
    assert is_covered.sum() > 300 and is_inside[is_covered].float().mean() > 0.99
    assert scenes.covers.sum(1).max() < 1.001


@pytest.mark.parametrize("channels", [3, 4])
def test_the_detector_reads_the_pose_networks_features(channels):
    torch.manual_seed(0)
    pose, detector, picture = DescriptorNet(1, channels, 4), DetectorNet(1, 4), torch.rand(8, channels, 128, 128)
    picture[:, 3:] = 0.5
    pose.trunk(picture)  # moves the batch norms
    detector.adopt_trunk(pose.eval())
    inner = np.s_[..., 4:-4, 4:-4]
    assert torch.allclose(detector.trunk(picture[:, :3])[inner], pose.trunk[:6](picture)[inner], atol=1e-5)


def test_keep_pose_trains_only_the_detector(trained, tmp_path):
    keep = "train", "descriptor", "--mesh", BOX, "--keep-pose", "--steps", 5, "-o", tmp_path / "a.pt"
    keep += QUICK_END
    assert "same objects" in called(*keep, status=2).stderr
    called(*keep, "--start-from", trained.with_suffix(".pose"))
    before, after = (load_checkpoint(path) for path in (trained, tmp_path / "a.pt"))
    crops = before.samples["pose"][:16]
    a, b = (as_runtime_network(each.networks["pose"])(crops)["descriptor"] for each in (before, after))
    assert (a * b).sum(1).min() > 0.9999
    assert not torch.equal(before.networks["detector"].heat.weight, after.networks["detector"].heat.weight)


def test_a_killed_run_resumes_to_the_same_weights(tmp_path):
    often = "import posert.train.loop\nposert.train.loop._SAVE_EVERY_S = 0"
    whole, killed = tmp_path / "whole.pt", tmp_path / "killed.pt"
    called("train", *QUICK, "--steps", 18, "-o", whole)
    with subprocess.Popen(argv("train", *QUICK, "--steps", 18, "-o", killed, prelude=often)) as first:
        while not (tmp_path / "killed.pt.resume").exists():
            assert first.poll() is None
            time.sleep(0.02)
        first.kill()
    assert "other data or options" in called("train", *QUICK, "--steps", 19, "-o", killed, status=2).stderr
    assert "Resuming" in called("train", *QUICK, "--steps", 18, "-o", killed).stderr
    a, b = (load_checkpoint(path).networks["pose"].state_dict() for path in (whole, killed))
    assert all(torch.equal(a[name], b[name]) for name in a)
    assert not list(tmp_path.glob("*.resume"))


def test_two_processes_train_under_torchrun(tmp_path):
    launch = ["--nproc-per-node", 2, "--master-addr", "127.0.0.1", "--master-port", 29617, "--no-python"]
    worker = argv("train", *QUICK, "--steps", 30, "-o", tmp_path / "a.pt")
    torchrun = [worker[0], "-m", "torch.distributed.run", *map(str, launch), *worker]
    result = subprocess.run(torchrun, capture_output=True, text=True, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"})
    assert result.returncode == 0, result.stderr
    losses = [float(loss) for loss in re.findall(r"loss ([\d.]+)", result.stderr)]
    assert len(losses) == 6  # one process reports
    assert losses[-1] < losses[0]
    assert load_checkpoint(tmp_path / "a.pt").model.labels == ("paper_box",)


def test_meshes_and_labelled_frames_mix_with_depth_as_an_input(tmp_path, shot):
    labels = write_labelled(tmp_path / "data", random_shots(20), "photographed", depth=True)
    given = "--mesh", BOX, "--data", labels, "--rgbd", "--steps", 6, *QUICK_END
    called("train", "descriptor", *given, "-o", tmp_path / "a.pt")
    called("export", tmp_path / "a.pt", "--precision", "fp32")
    with PoseEstimator(tmp_path / "a.pose") as estimator:
        assert [obj.spec.detector_class for obj in estimator.model.objects] == [0, 1]
        poses = estimator.estimate(shot.image, [shot.box] * 2, estimator.labels, CAMERA, shot.depth_m)
        assert [pose.translation_m is None for pose in poses] == [False, True]
        with pytest.raises(InputError, match="needs depth_m"):
            estimator.estimate(shot.image)
        views, network = face_boxes(shot.box[None], CAMERA), CpuRunner(estimator.model.graphs["pose", "fp32"])
        near, blind = (
            with_depth(crop(shot.image, views, 64), each, views) for each in (shot.depth_m, shot.depth_m * 0)
        )
        assert not np.allclose(network(near)["descriptor"], network(blind)["descriptor"], atol=1e-4)
    rendered, photographed = Trial(Sources([str(BOX)], [labels]).read(), [], 2).run(estimator.model)
    assert rendered.searched_frames == photographed.searched_frames == len(photographed.found) == 1


def test_the_depth_channel_does_not_depend_on_distance():
    channels = []
    for distance in (0.5, 1.0):
        shot = scene_of((30, 30, 0), (0.2 * distance, 0, distance))
        views = face_boxes(shot.box[None], CAMERA)
        channels.append(with_depth(crop(shot.image, views, 64), shot.depth_m, views)[0, 24:40, 16:48, 3].astype(int))
    assert np.ptp(channels[0]) > 20
    assert np.median(np.abs(channels[0] - channels[1])) <= 2


def test_an_export_that_disagrees_with_pytorch_fails(trained, monkeypatch):
    fold = exporting.folded

    def fold_badly(network):
        result = fold(network)
        next(result.parameters()).data *= 0.7
        return result

    monkeypatch.setattr(exporting, "folded", fold_badly)
    with pytest.raises(ExportError, match="differs from PyTorch"):
        exporting.export_checkpoint(trained)


def test_the_papers_losses_vanish_where_it_says():
    angles = torch.tensor([[0.0, 1.0], [1.0, 0.0]])
    assert pose_loss(angles * 2 / torch.pi, angles, torch.ones(2, 2)) < 1e-9
    assert pose_loss(angles * 0, angles, torch.ones(2, 2)) > 0.1
    depth = torch.rand(2, 1, 64, 64).mul(torch.tensor([1.0, 0.1]).view(2, 1, 1, 1))[[0, 0, 1]]
    assert depth_weight(depth)[0].tolist() == pytest.approx([0.05, 0.05, 1])
    q = torch.tensor([[[0, 0, 0, 1.0], [0, 0, 1, 0]]])
    assert quaternion_loss(torch.outer(q[0, 1], q[0, 1])[None], q)[1] < 0.01
    assert quaternion_loss(torch.outer(q[0, 1], q[0, 1])[None], q[:, :1])[1] > 3.1
