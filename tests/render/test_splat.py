"""Surfel drawing, held to the ray caster."""

from dataclasses import replace

import numpy as np
import pytest
import trimesh

from posert import Camera
from posert.geometry import rotations
from posert.render.generated.objects import random_object
from posert.render.mesh import Mesh
from posert.render.raycast import Renderer
from posert.render.splat import draw
from posert.render.surfels import shape_of
from tests.world import box_renderer


def cup():
    profile = [[0, 0], [0.04, 0], [0.04, 0.1], [0.038, 0.1], [0.038, 0.002], [0, 0.002]]
    solid = trimesh.creation.revolve(profile, sections=48)
    return Mesh(np.array(solid.vertices), np.array(solid.faces))


def sheet():
    return Mesh(
        np.array([[0, 0, 0], [0.1, 0, 0], [0.1, 0.06, 0.02], [0, 0.06, 0.02]]), np.array([[0, 1, 2], [0, 3, 2]])
    )


MESHES = {
    "box": lambda: box_renderer().mesh,
    "far origin": lambda: replace(box_renderer().mesh, vertices_m=box_renderer().mesh.vertices_m + [1.5, -2, 0.7]),
    "assembly": lambda: random_object(np.random.default_rng(4), machined_share=0.5),
    "thin-walled cup": cup,
    "sheet wound both ways": sheet,
}


@pytest.mark.parametrize("name", MESHES)
def test_a_drawing_has_the_ray_casters_outline_depth_and_normals(name):
    mesh, rng = MESHES[name](), np.random.default_rng(0)
    shape, renderer, distance_m = shape_of(mesh), Renderer(mesh), 6 * mesh.radius_m
    for rotation in rotations.to_matrix(rotations.normalise(rng.normal(size=(10, 4)))):
        drawing = draw(shape, rotation, distance_m, 80)
        camera = Camera(drawing.focal_px, drawing.focal_px, *(np.array(drawing.axis_px) - 0.5))
        true = renderer.render(rotation, [0, 0, distance_m] - rotation @ shape.centre_m, camera, (80, 80), 2)
        inside = (true.mask == 1) & (drawing.mask > 0)
        assert np.abs(drawing.paint[..., 3] / 255 - true.mask).sum() < 80
        assert ((true.mask == 1) & (drawing.mask == 0)).sum() < 0.01 * inside.sum()  # the deepest crevices are left out
        gaps_px = np.abs(drawing.depth_px - (true.depth_m / distance_m - 1) * drawing.focal_px)
        gaps_px = (gaps_px * np.abs(true.normals[..., 2]))[inside]  # across the surface
        assert np.median(gaps_px) < 1 and (gaps_px > 6).mean() < 0.03
        assert np.median((((drawing.surface[..., :3] - 128.0) / 127) * true.normals).sum(2)[inside]) > 0.97


def test_no_colour_differs_from_black():
    black = replace(cup(), colours_bgr=np.zeros((len(cup().faces), 3, 3), np.float32))
    plain, painted = (draw(shape_of(mesh), np.eye(3), 0.5, 80) for mesh in (cup(), black))
    assert not plain.paint[..., :3].any() and painted.paint[painted.mask > 0][:, :3].all()
