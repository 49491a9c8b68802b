"""Ray casting with Embree."""

import cv2
import numpy as np
from embreex import mesh_construction, rtcore_scene

from posert.arrays import Array
from posert.geometry.camera import Camera
from posert.render.mesh import Mesh
from posert.render.shading import Surface


class Renderer:
    """Draws one mesh."""

    def __init__(self, mesh: Mesh) -> None:
        self.mesh = mesh
        self._scene = rtcore_scene.EmbreeScene()
        # Embree works in float32, so it gets a centred mesh of radius 1.
        vertices = ((mesh.vertices_m - mesh.centre_m) / mesh.radius_m).astype(np.float32)
        mesh_construction.TriangleMesh(self._scene, vertices, mesh.faces.astype(np.int32))

    def render(
        self, rotation: Array, translation_m: Array, camera: Camera, size_wh: tuple[int, int], supersample: int = 1
    ) -> Surface:
        """Draw the mesh at a pose, with `supersample` squared rays a pixel."""
        mesh, (width, height) = self.mesh, (side * supersample for side in size_wh)
        xs, ys = (((np.arange(side) + 0.5) / supersample - 0.5).astype(np.float32) for side in (width, height))
        rays = np.ones((height * width, 3), np.float32)
        rays[:, :2] = camera.unproject(np.stack(np.meshgrid(xs, ys), -1).reshape(-1, 2))
        eye = (-translation_m @ rotation - mesh.centre_m) / mesh.radius_m
        turn = rotation.astype(np.float32)
        hits = self._scene.run(np.tile(eye.astype(np.float32), (len(rays), 1)), rays @ turn, output=1)
        hit = np.flatnonzero(hits["primID"] >= 0)
        faces, u, v = hits["primID"][hit], hits["u"][hit], hits["v"][hit]
        weights = np.stack([1 - u - v, u, v], 1)
        normals = np.einsum("nc,nck->nk", weights, mesh.corner_normals.take(faces, 0)) @ turn.T
        normals *= -np.sign(np.einsum("nk,nk->n", normals, rays[hit]))[:, None]
        pixels = np.zeros((height * width, 8), np.float32)
        pixels[hit] = np.column_stack([mesh.colour_at(faces, weights), normals, hits["tfar"][hit], np.ones_like(u)])
        image = pixels.reshape(height, width, 8)
        if supersample > 1:
            halves = [cv2.resize(half, size_wh, interpolation=cv2.INTER_AREA) for half in np.split(image, 2, -1)]
            image = np.concatenate(halves, -1)
        depth_m = image[..., 6] / np.maximum(image[..., 7], 1e-6) * np.float32(mesh.radius_m)
        return Surface(image[..., :3], image[..., 3:6], depth_m, image[..., 7])
