import numpy as np
import pytest
import torch

from posert import PoseEstimator
from posert.model.file import load_model
from posert.model.model import REFINER
from posert.runtime.refine.solve import solve_cells
from posert.runtime.startup import open_network
from posert.train.pictures import as_uint8
from posert.train.refiner.loss import solve
from posert.train.refiner.network import REACH_CELLS, _cost_volume
from posert.train.refiner.recipe import pair_makers
from tests.world import BOX, CAMERA, command, start_near


@pytest.fixture(scope="module")
def pairs():
    torch.manual_seed(0)
    return pair_makers([], 0.003, 7, torch.device("cpu"))[0](96, 80)


@pytest.mark.parametrize("turned", [False, True])
def test_true_offsets_solve_to_the_true_change_in_training_and_at_run_time(pairs, turned):
    pairs = pairs.turned() if turned else pairs
    root, fit = torch.tensor([5.0, 0, 0, 5])[:, None].expand(96, 4, 400), torch.zeros(96, 3)
    outputs, near = {"offsets": pairs.offsets, "root": root, "fit": fit}, (pairs.labels[:, 0] == 1).numpy()
    arrays = {name: value.numpy() for name, value in outputs.items()}
    step = solve_cells(pairs.cells.numpy(), pairs.focal_px.numpy(), arrays, pairs.cells[:, 3].numpy() > 0)
    for errors in (solve(outputs, pairs).error.numpy(), step.change - pairs.changes.numpy()):
        assert (np.median(np.abs(errors[near]), 0) < [0.003, 0.003, 0.003, 0.05, 0.05, 0.003]).all()


def test_the_built_in_refiner_reads_training_pairs_at_every_quarter_turn(pairs):
    network = open_network(load_model(REFINER), "refiner", "cpu", "auto").runner
    for _ in range(2):
        pairs = pairs.turned()
        outputs = {name: torch.from_numpy(value) for name, value in network(as_uint8(pairs.images)).items()}
        cells = (pairs.cells[:, 3] > 0) & (pairs.labels[:, 1:] == 1)
        left, whole = (each.norm(dim=1)[cells].median() for each in (outputs["offsets"] - pairs.offsets, pairs.offsets))
        assert left < 0.55 * whole


def test_the_cost_volume_holds_each_cells_products_with_its_neighbours():
    drawing, crop = torch.randn(2, 2, 5, 8, 8, generator=torch.Generator().manual_seed(0))
    span = 2 * REACH_CELLS + 1
    windows = torch.nn.functional.unfold(crop, span, padding=REACH_CELLS).view(2, 5, span, span, 8, 8)
    expected = torch.einsum("ncyx,ncvuyx->nyxuv", drawing, windows).flatten(3) / 2
    assert torch.allclose(_cost_volume(drawing, crop), expected, atol=1e-5)


def test_one_command_trains_a_refiner_that_exports_and_runs(tmp_path, shot):
    command("train", "refiner", "--mesh", BOX, "--steps", 4, "-o", tmp_path / "own.pt")
    assert "matches PyTorch" in command("export", tmp_path / "own.pt", "--precision", "fp32").stderr
    start = start_near(shot, np.random.default_rng(0))
    own, built_in = (
        PoseEstimator(backend="cpu", refiner=each).refine(shot.image, [start], CAMERA)[0]
        for each in (tmp_path / "own.pose", None)
    )
    assert np.isfinite(own.covariance).all() and not np.allclose(own.matrix, built_in.matrix, atol=1e-3)
