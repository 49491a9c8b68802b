"""Depth in the same solve: point-to-plane terms for all six degrees of freedom, and a check of what they found."""

from typing import NamedTuple

import cv2
import numpy as np

from posert.arrays import Array
from posert.geometry.camera import Camera

# Lengths are shares of the distance, since a sensor's errors grow with it.
_FURTHEST_SLIDE = 0.25
_SIZE_ERROR = 0.04  # of the mesh, the focal length or the outline: what a picture alone cannot know of distance
_REACHES = (0.025, 0.016, 0.011)
_NOISE = 0.003
_INDEPENDENT_POINTS = 6.0  # a sensor's errors are smooth, so hundreds of points say little more than a few
_FEWEST_POINTS, _LEAST_AGREEING = 20, 0.3
_CROSS = np.array([[0, 0, 0, 0, 0, 1, 0, -1, 0], [0, 0, -1, 0, 0, 0, 1, 0, 0], [0, 1, 0, -1, 0, 0, 0, 0, 0]], float)


class Surface(NamedTuple):
    """Points of an object that face the camera, about its middle and in the camera's axes."""

    points_m: Array
    """(3, k)"""
    normals: Array
    """(3, k)"""
    visible: Array
    """(k,) the chance, from the picture, that nothing hides each."""


class DepthFit(NamedTuple):
    """What depth made of a pose."""

    change: Array | None
    """(6,) a shift and a turn; None if depth shows something else, or too little."""
    covariance: Array
    shares: Array
    """(3,) of the visible surface, where depth agrees with it, is behind it, and is in front."""
    depth_ratio: float
    """The median measured depth over the expected."""


def fit_depth(surface: Surface, centre_m: Array, covariance: Array, depth_m: Array, camera: Camera) -> DepthFit:
    """Join depth to a pose that the picture gave with a (6, 6) covariance, shift first."""
    distance_m = float(np.sqrt(centre_m.dot(centre_m)))
    ray, placed = centre_m / distance_m, surface.points_m + centre_m[:, None]
    ratios = _ratios(placed, depth_m, camera)
    known = ratios > 0
    if np.count_nonzero(known) < _FEWEST_POINTS:
        return DepthFit(None, covariance, np.zeros(3), 1.0)
    loose = covariance.copy()
    loose[:3, :3] += np.outer(ray, ray) * (_SIZE_ERROR * distance_m) ** 2
    prior, change = np.linalg.inv(loose), np.zeros(6)
    slide = _slide(ratios[known] - 1, surface.visible[known], ray.dot(loose[:3, :3]).dot(ray) / distance_m**2)
    change[:3] = centre_m * slide
    for reach in _REACHES:
        turn = cv2.Rodrigues(change[3:])[0]
        arms, normals = turn.dot(surface.points_m), turn.dot(surface.normals)
        moved = arms + (centre_m + change[:3])[:, None]
        gaps = _ratios(moved, depth_m, camera) - 1
        errors = gaps * (moved * normals).sum(0)
        nearness = np.maximum(1 - np.square(errors / (reach * distance_m)), 0) * (np.abs(gaps) < 3 * reach)
        weights = nearness * nearness * (0.1 + surface.visible)
        rows = np.vstack([normals, _CROSS.dot((arms[:, None] * normals).reshape(9, -1))])
        weighted = rows * (weights * (_INDEPENDENT_POINTS / len(weights) / (_NOISE * distance_m) ** 2))
        information = weighted.dot(rows.T) + prior
        change = change + np.linalg.solve(information, weighted.dot(errors) - prior.dot(change))
    agrees, ratio = nearness > 0, float(np.median(ratios[known]))
    is_enough = np.count_nonzero(agrees) >= _FEWEST_POINTS
    is_enough = is_enough and surface.visible.dot(agrees) > _LEAST_AGREEING * surface.visible.dot(gaps > -1)
    if is_enough and not _is_wall(moved, gaps, errors, agrees, depth_m, camera):
        # Once depth has found the object, whatever else is in front merely hides it.
        return DepthFit(change, np.linalg.inv(information), _shares(gaps, agrees, surface.visible) * [1, 1, 0], ratio)
    # The picture's distance is loose, so only what lies well off it speaks against the pose, and nothing for it.
    shares = _shares(ratios - 1, np.abs(ratios - 1) < _SIZE_ERROR, surface.visible)
    return DepthFit(None, covariance, shares * [0, 1, 1], ratio)


def _ratios(points_m: Array, depth_m: Array, camera: Camera) -> Array:
    """Return the depth measured at each of (3, k) points over the point's own, or 0 where none is."""
    x, y = (np.minimum(np.maximum(camera.project(points_m.T).T, -2), 1e6) + 1.5).astype(np.intp) - 1
    height, width = depth_m.shape
    is_inside = (x >= 0) & (y >= 0) & (x < width) & (y < height) & (points_m[2] > 0)
    ratios: Array = depth_m.take(y * width + x, mode="clip") * is_inside / (np.abs(points_m[2]) + 1e-9)
    return ratios


def _slide(gaps: Array, visible: Array, variance: float) -> float:
    """Return the move along the ray that most of the surface agrees on, favouring the smaller of two."""
    order = gaps.argsort()
    gaps, total = gaps.take(order), np.concatenate([[0], np.cumsum(visible.take(order) + 0.05)])
    starts, ends = gaps.searchsorted(gaps - _REACHES[-1]), gaps.searchsorted(gaps + _REACHES[-1])
    support = (total.take(ends) - total.take(starts)) / (1 + gaps * gaps / variance) * (np.abs(gaps) < _FURTHEST_SLIDE)
    best = support.argmax()
    return float(gaps[(starts[best] + ends[best]) // 2]) if support[best] > 0 else 0.0


def _is_wall(moved: Array, gaps: Array, errors: Array, agrees: Array, depth_m: Array, camera: Camera) -> bool:
    """Say whether the depth that agrees is better explained as a plane: a wall, or the face of an occluder."""
    measured = (moved * (1 + gaps))[:, agrees]
    middle = measured.mean(1, keepdims=True)
    variances, axes = np.linalg.eigh((measured - middle).dot((measured - middle).T) / measured.shape[1])
    noise_m, misfit = _NOISE * float(middle[2, 0]), float(np.square(errors[agrees]).mean())
    if variances[0] > 1.5 * misfit + noise_m**2:
        return False
    if variances[0] < 0.25 * misfit - (0.2 * noise_m) ** 2:
        return True
    # A flat side fits both ways. But it ends at the outline, and a wall goes on.
    beyond = middle + (measured[:, ::4] - middle) * (
        2.6
        / np.sqrt((np.square(axes.T[1:].dot(measured[:, ::4] - middle)) / (variances[1:, None] + 1e-12)).sum(0) + 1e-9)
    )
    ratios = _ratios(beyond, depth_m, camera)
    return bool(np.count_nonzero(np.abs(ratios - 1) < _REACHES[-1] / 2) > 0.6 * np.count_nonzero(ratios))


def _shares(gaps: Array, agrees: Array, visible: Array) -> Array:
    off = ~agrees & (gaps > -1)
    counts = np.array([agrees, off & (gaps > 0), off & (gaps < 0)]).dot(visible)
    shares: Array = counts / (max(counts.sum(), 0.5 * visible.sum()) + 1e-6)  # a few points say little
    return shares
