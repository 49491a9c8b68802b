import numpy as np
import pytest
import trimesh
from scipy.spatial import KDTree

from posert.geometry import rotations
from posert.render.generated.liveries import Donor, draw_category, without_objects
from posert.render.generated.variants import random_variant
from posert.render.mesh import Mesh


def table(length):
    legs = [trimesh.creation.box((0.1, 0.1, 1)).apply_translation((x, y, 0)) for x in (-1, 1) for y in (-1, length)]
    top = trimesh.creation.box((2.2, length + 1.2, 0.1)).apply_translation((0, (length - 1) / 2, 0.6))
    whole = trimesh.util.concatenate([top, *legs])
    return Mesh(np.array(whole.vertices), np.array(whole.faces))


@pytest.mark.parametrize("seed", range(20))
def test_a_variant_stays_symmetric_and_upright(seed):
    variant = random_variant([table(1), table(2)], np.random.default_rng(seed))
    assert KDTree(variant.vertices_m).query(variant.vertices_m * [-1, 1, 1])[0].max() < 1e-5
    largest = variant.area_vectors[np.linalg.norm(variant.area_vectors, axis=1).argmax()]
    assert abs(largest[2]) > 0.9 * np.linalg.norm(largest)


def test_variants_differ_in_their_proportions_and_parts():
    variants = [random_variant([table(1), table(2)], np.random.default_rng(seed)) for seed in range(40)]
    sides = np.array([np.ptp(each.bounds_m, axis=0) for each in variants])
    assert np.log(sides[:, 2] / sides[:, 0]).std() > 0.1
    assert len({len(each.faces) for each in variants}) > 2


@pytest.mark.parametrize("channel", range(3))
def test_renders_take_their_colours_and_viewpoints_from_the_photographs(channel):
    photograph, view = np.full((30, 50, 3), 20, np.uint8), rotations.from_angles(np.array([[40.0, 20, 0]]))[0]
    photograph[..., channel] = 230
    sprites = draw_category([table(1)], [Donor(photograph, view)] * 16, 48, 0)
    albedo = sprites.pixels[:, :3].transpose(0, 2, 3, 1)[sprites.pixels[:, 8] == 255].mean(0)
    assert albedo[channel] > 2 * np.delete(albedo, channel).max()
    assert 3 < np.median(rotations.angle_deg(sprites.quaternions_xyzw, view)) < 25


def test_scenery_does_not_show_the_photographed_objects():
    photograph = np.full((300, 400, 3), 60, np.uint8)
    photograph[100:200, 50:250] = 255
    assert without_objects(photograph, np.array([[50, 100, 250, 200]]), 160).max() < 80
