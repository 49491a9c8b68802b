import faiss
import numpy as np
import pytest

from posert.backends.cpu import CpuRunner
from posert.codebooks.codebook import Codebook
from posert.codebooks.graph_search import GraphSearch
from posert.codebooks.neighbours import blend_neighbours, blend_regression
from posert.codebooks.search import FaissSearch
from posert.geometry import rotations
from posert.geometry.crop import crop, face_boxes
from tests.world import CAMERA, random_shots


def on_cpu(codebooks):
    return GraphSearch(codebooks, lambda graph, _: CpuRunner(graph))


def on_faiss_gpu(codebooks):
    if not faiss.get_num_gpus():
        pytest.skip("FAISS has no GPU here")
    return FaissSearch(codebooks, gpu=True)


def about_z(*degrees):
    return rotations.from_rotvec(np.radians(degrees)[:, None] * [0, 0, 1])


@pytest.mark.parametrize("start", [FaissSearch, on_cpu, on_faiss_gpu])
def test_every_search_finds_the_exact_neighbour(estimator, start):
    crops = np.concatenate([crop(s.image, face_boxes(s.box[None], CAMERA), 64) for s in random_shots(100)])
    queries = CpuRunner(estimator.model.graphs["pose", "fp32"])(crops)["descriptor"]
    codebooks = [obj.codebook for obj in estimator.model.objects]
    owners = np.repeat(np.arange(len(codebooks)), [len(book) for book in codebooks])
    cosines, search = queries @ np.concatenate([book.descriptors() for book in codebooks]).T, start(codebooks)
    assert (search(queries, None)[1][:, 0] == cosines.argmax(1)).mean() >= 0.99
    asked = np.resize(np.array([1, 1, -1, 2, 0], np.int32), len(queries))
    assert (owners[search(queries, asked)[1]] == np.maximum(asked, 0)[:, None]).all()


@pytest.mark.parametrize("start", [FaissSearch, on_cpu])
def test_a_codebook_may_have_fewer_entries_than_neighbours(start):
    search = start([Codebook.of(np.eye(8)[:3], about_z(0, 10, 20)), Codebook.of(np.eye(8)[3:], about_z(*range(5)))])
    entries = search(np.eye(8, dtype=np.float32)[1:2], np.array([0], np.int32))[1][0]
    assert (entries[0], sorted(entries[:3]), set(entries[3:])) == (1, [0, 1, 2], {-1})


def test_neighbours_are_averaged_within_a_mode_and_never_across():
    neighbours = about_z(10, 20, 190, 200)[None] * np.array([1, -1, 1, 1])[:, None]
    blended, share = blend_neighbours(neighbours, np.ones((1, 4)))
    assert rotations.angle_deg(blended, about_z(15)) < 1e-4
    assert share == 0.5


def test_a_regression_that_hedges_leads_to_the_nearer_mode():
    modes = about_z(0, 180)
    refined = blend_regression(rotations.from_rotvec(np.array([[0.1, 0, 0]])), (modes.T @ modes / 2)[None], 1.0)
    assert rotations.angle_deg(refined[0], modes[0]) < 0.1


def test_a_regression_that_disagrees_is_ignored():
    far = about_z(90)
    assert rotations.angle_deg(blend_regression(about_z(0), (far.T @ far)[None], 1.0)[0], about_z(0)) < 1e-4
