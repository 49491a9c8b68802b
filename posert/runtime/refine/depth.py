"""Depth in the same solve: point-to-plane terms for all six degrees of freedom, and a check of what they found."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from posert.arrays import Array
from posert.geometry.camera import Camera
from posert.runtime.refine.solve import inverse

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
    distance_m = math.sqrt(centre_m.dot(centre_m))
    points_m, normals, visible = surface
    ratios = _ratios(points_m + centre_m[:, None], depth_m, camera)
    known = (ratios > 0).nonzero()[0]
    if len(known) < _FEWEST_POINTS:
        return DepthFit(None, covariance, np.zeros(3), 1.0)
    known = known.take(ratios.take(known).argsort())
    ratio = float(ratios[known[len(known) // 2]])
    loose = covariance.copy()
    loose[:3, :3] += centre_m[:, None] * centre_m * _SIZE_ERROR**2
    prior, change = np.linalg.inv(loose), np.zeros(6)
    slide_variance = centre_m.dot(loose[:3, :3]).dot(centre_m) / distance_m**4
    change[:3] = centre_m * _slide(ratios.take(known) - 1, visible.take(known), slide_variance)

    # The rounds turn the surface by a few degrees at most, so only the depth under it is looked up anew.
    facing = ((points_m + (centre_m + change[:3])[:, None]) * normals).sum(0)
    rows = np.concatenate([normals, _CROSS.dot((points_m[:, None] * normals).reshape(9, -1))])
    trusted = rows * ((0.1 + visible) * (_INDEPENDENT_POINTS / len(visible) / (_NOISE * distance_m) ** 2))
    for reach in _REACHES:
        moved = cv2.Rodrigues(change[3:])[0].dot(points_m) + (centre_m + change[:3])[:, None]
        gaps = _ratios(moved, depth_m, camera) - 1
        errors = gaps * facing
        nearness = np.maximum(1 - np.square(errors / (reach * distance_m)), 0) * (np.abs(gaps) < 3 * reach)
        weighted = trusted * (nearness * nearness)
        joined = inverse(weighted.dot(rows.T) + prior)
        change += joined.dot(weighted.dot(errors) - prior.dot(change))
    agrees = nearness > 0
    counts = _counts(gaps, agrees, visible)
    if np.count_nonzero(agrees) >= _FEWEST_POINTS and counts[0] > _LEAST_AGREEING * sum(counts):
        measured, errors = (moved * (1 + gaps)).compress(agrees, 1), errors.compress(agrees)
        if not _is_wall(measured, errors.dot(errors) / len(errors), depth_m, camera):
            # Once depth has found the object, whatever else is in front merely hides it.
            return DepthFit(change, joined, _shares(counts, visible) * [1, 1, 0], ratio)
    # The picture's distance is loose, so only what lies well off it speaks against the pose, and nothing for it.
    counts = _counts(ratios - 1, np.abs(ratios - 1) < _SIZE_ERROR, visible)
    return DepthFit(None, covariance, _shares(counts, visible) * [0, 1, 1], ratio)


def _ratios(points_m: Array, depth_m: Array, camera: Camera) -> Array:
    """Return the depth measured at each of (3, k) points over the point's own, or at most 0 where none is."""
    x, y = camera.project(points_m.T).T[:, None].astype(np.float32, order="C")
    ratios: Array = cv2.remap(depth_m, x, y, cv2.INTER_NEAREST)[0] / points_m[2]
    return ratios


def _slide(gaps: Array, visible: Array, variance: float) -> float:
    """Return the move along the ray that most of the sorted gaps agree on, favouring the smaller of two."""
    total = np.zeros(len(gaps) + 1)
    (visible + 0.05).cumsum(out=total[1:])
    starts, ends = gaps.searchsorted(gaps - _REACHES[-1]), gaps.searchsorted(gaps + _REACHES[-1])
    support = (total.take(ends) - total.take(starts)) / (variance + gaps * gaps) * (np.abs(gaps) < _FURTHEST_SLIDE)
    best = support.argmax()
    return float(gaps[(starts[best] + ends[best]) // 2]) if support[best] > 0 else 0.0


def _is_wall(measured: Array, misfit: float, depth_m: Array, camera: Camera) -> bool:
    """Say whether (3, k) points that agree are better explained as a plane: a wall, or the face of an occluder."""
    middle = measured.sum(1, keepdims=True) / measured.shape[1]
    offsets = measured - middle
    variances, axes, _ = cv2.SVDecomp(offsets.dot(offsets.T) / measured.shape[1])
    noise_m, thickness = _NOISE * middle[2, 0], variances[2, 0]
    if thickness > 1.5 * misfit + noise_m**2:
        return False
    if thickness < 0.25 * misfit - (0.2 * noise_m) ** 2:
        return True
    # A flat side fits both ways. But it ends at the outline, and a wall goes on.
    offsets = offsets[:, ::4]
    deviations = np.sqrt((np.square(axes.T[:2].dot(offsets)) / (variances[:2] + 1e-12)).sum(0) + 1e-9)
    ratios = _ratios(middle + offsets * (2.6 / deviations), depth_m, camera)
    return bool(np.count_nonzero(np.abs(ratios - 1) < _REACHES[-1] / 2) > 0.6 * np.count_nonzero(ratios > 0))


def _counts(gaps: Array, agrees: Array, visible: Array) -> list[float]:
    """Sum the visible points where depth agrees, is behind them, and is in front."""
    agreeing, off = visible.dot(agrees), visible * ~agrees
    behind = off.dot(gaps > 0)
    return [agreeing, behind, off.dot(gaps > -1) - behind]


def _shares(counts: list[float], visible: Array) -> Array:
    shares: Array = np.array(counts) / (max(sum(counts), 0.5 * visible.sum()) + 1e-6)  # a few points say little
    return shares
