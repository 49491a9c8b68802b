"""The rotations that leave an object looking the same."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from posert.arrays import Array
from posert.errors import InputError
from posert.geometry import rotations

Vector = tuple[float, float, float]
Quaternion = tuple[float, float, float, float]

_SPIN_STEPS = 36
_MAX_ORDER = 72


@dataclass(frozen=True)
class Symmetry:
    """Discrete turns, and optionally any spin about one axis, all about `centre_m` in the object frame."""

    turns_xyzw: tuple[Quaternion, ...] = ((0.0, 0.0, 0.0, 1.0),)
    spin_axis: Vector | None = None
    centre_m: Vector = (0.0, 0.0, 0.0)

    @classmethod
    def generated_by(cls, turns_xyzw: list[Array], spin_axis: Array | None, centre_m: Array) -> Symmetry:
        """Close some turns under composition, leaving out those that the spin already gives."""
        axis = None if spin_axis is None else tuple(spin_axis.tolist())
        spin = cls(spin_axis=axis)
        group = [rotations.IDENTITY]
        for member in group:
            for turn in turns_xyzw:
                product = rotations.multiply(member, turn)
                if len(group) < _MAX_ORDER and spin.angle_deg(np.array(group), product).min() > 4:
                    group.append(product)
        return cls(tuple(tuple(turn.tolist()) for turn in group), axis, tuple(centre_m.tolist()))

    @classmethod
    def parse(cls, text: str, centre_m: Array) -> Symmetry:
        """Read `none`, or terms joined by `+`: `z2` is a half turn about z, and `z` any turn about it."""
        turns, spin_axis = [], None
        for term in [] if text.strip().lower() == "none" else text.lower().split("+"):
            found = re.fullmatch(r"([xyz])([2-9]|[12]\d|3[0-6])?", term.strip())
            if not found or (spin_axis is not None and not found[2]):
                raise InputError(f"Unknown symmetry {text!r}. Use none, z2 (2 to 36 turns), z (any turn) or z+x2.")
            axis = np.eye(3)["xyz".index(found[1])]
            if found[2]:
                turns.append(rotations.from_rotvec(axis * 2 * np.pi / int(found[2])))
            else:
                spin_axis = axis
        return cls.generated_by(turns, spin_axis, centre_m)

    def __str__(self) -> str:
        parts = [f"{len(self.turns_xyzw)} equivalent turns"] * (len(self.turns_xyzw) > 1)
        if self.spin_axis is not None:
            parts.append("any turn about ({:.2f}, {:.2f}, {:.2f})".format(*self.spin_axis))
        return " and ".join(parts) or "none"

    @cached_property
    def sampled_xyzw(self) -> Array:
        """(s, 4) the whole group, the identity first, with a spin in 10 degree steps."""
        turns = np.array(self.turns_xyzw)
        if self.spin_axis is None:
            return turns
        spins = rotations.from_rotvec(np.outer(np.arange(_SPIN_STEPS) * (2 * np.pi / _SPIN_STEPS), self.spin_axis))
        return rotations.multiply(turns[:, None], spins).reshape(-1, 4)

    @cached_property
    def sampled_matrices(self) -> Array:
        """(s, 9) the same turns, as flattened matrices."""
        return rotations.to_matrix(self.sampled_xyzw).reshape(-1, 9)

    def nearest(self, q_xyzw: Array, reference_xyzw: Array) -> Array:
        """Return the equivalent of each (..., 4) rotation that is closest to the reference, exactly."""
        reference = reference_xyzw[..., None, :]
        options = rotations.multiply(q_xyzw[..., None, :], np.array(self.turns_xyzw))
        if self.spin_axis is not None:  # a spin sweeps the great circle through q and q times the axis
            across = rotations.multiply(options, np.array([*self.spin_axis, 0.0]))
            along = (options * reference).sum(-1, keepdims=True) + 1e-12
            options = rotations.normalise(options * along + across * (across * reference).sum(-1, keepdims=True))
        cosines = np.abs((options * reference).sum(-1))
        options = np.broadcast_to(options, (*cosines.shape, 4))
        return np.take_along_axis(options, cosines.argmax(-1)[..., None, None], -2)[..., 0, :]

    def angle_deg(self, a_xyzw: Array, b_xyzw: Array) -> Array:
        """Return the smallest angle between any equivalents of `a` and `b`."""
        return rotations.angle_deg(self.nearest(a_xyzw, b_xyzw), b_xyzw)


def stack_groups(symmetries: Sequence[Symmetry]) -> Array:
    """Return (objects, s, 4) sampled groups, the smaller ones repeated to fill the table."""
    groups = [symmetry.sampled_xyzw for symmetry in symmetries]
    return np.stack([np.resize(group, (max(map(len, groups)), 4)) for group in groups])
