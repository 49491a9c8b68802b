"""A model in memory: what it knows, and the graphs that it runs."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta, Struct

from posert.arrays import Array
from posert.codebooks.codebook import Codebook
from posert.geometry.symmetry import Symmetry
from posert.limits import MAX_CROP_PX

BUILT_IN = Path(__file__).parents[1] / "assets" / "builtin.pose"
SCORE_FEATURES = 6

Side = Annotated[int, Meta(ge=8, le=MAX_CROP_PX)]
Index = Annotated[int, Meta(ge=0)]
ScoreWeights = Annotated[tuple[float, ...], Meta(min_length=SCORE_FEATURES, max_length=SCORE_FEATURES)]


class Entry(Struct, frozen=True):
    """An object or a category, as the manifest describes it."""

    label: Annotated[str, Meta(min_length=1)]
    head: Index | None = None
    """Its place in the pose network's outputs; none for an object added after training."""
    detector_class: Index | None = None
    symmetry: Symmetry = Symmetry()
    regression_trust: Annotated[float, Meta(ge=0, le=1)] = 0.0
    score_weights: ScoreWeights = (0.0,) * SCORE_FEATURES
    false_evidence: float = 0.0
    """The evidence that other things seldom pass. A detection needs this as well as the model's `least_evidence`."""


class Verdict(Struct, frozen=True):
    """How one network at one precision compared with its FP32 form."""

    network: str
    precision: str
    passed: bool
    size_bytes: int
    latency_ms: float | None = None
    median_deg: float | None = None
    p95_deg: float | None = None
    changed: float = 0.0
    """The share of labels changed, or of detections lost or gained."""
    note: str = ""


class Settings(Struct, frozen=True):
    """What holds for the whole model."""

    family: Literal["descriptor", "viewpoint"]
    crop_px: Side
    rgbd: bool = False
    detector_wh: tuple[Side, Side] | None = None
    added_score_weights: ScoreWeights = (0.0,) * SCORE_FEATURES
    """For objects added later, which only the codebook can vouch for."""
    least_evidence: float = 3.0
    """The summed log odds of presence, score and detector that a detection needs."""
    second_look: Literal["turned", "mirrored"] | None = None
    """A change to a crop that the model was trained to follow: a half turn, or a mirror image."""
    about: str = ""
    verdicts: tuple[Verdict, ...] = ()


@dataclass(frozen=True, eq=False)
class Known:
    """An object or a category, with its arrays."""

    entry: Entry
    codebook: Codebook | None = None
    hull_m: Array | None = None
    """(k, 3) outermost points of the mesh."""
    surface: Array | None = None
    """(k, 6) points and normals of the mesh."""

    @property
    def bounds_m(self) -> Array | None:
        """(2, 3) the mesh's lowest and highest corner."""
        return None if self.hull_m is None else np.stack([self.hull_m.min(0), self.hull_m.max(0)])


@dataclass(frozen=True, eq=False)
class Model:
    """The contents of a `.pose` file."""

    settings: Settings
    objects: tuple[Known, ...]
    graphs: dict[tuple[str, str], bytes] = field(default_factory=dict)
    """ONNX by network (`pose`, `detector`) and stored precision (`fp32`, `int8`)."""

    @property
    def labels(self) -> tuple[str, ...]:
        """The names of the objects or categories."""
        return tuple(known.entry.label for known in self.objects)

    @property
    def networks(self) -> list[str]:
        """The names of the networks."""
        return ["pose"] + ["detector"] * (self.settings.detector_wh is not None)

    def input_shape(self, network: str) -> tuple[int, int, int]:
        """Return the height, width and channels of a network's uint8 input."""
        settings = self.settings
        if network == "detector" and settings.detector_wh:
            return settings.detector_wh[1], settings.detector_wh[0], 3
        return settings.crop_px, settings.crop_px, 3 + settings.rgbd

    def inputs(self, network: str, images: Array) -> list[Array]:
        """Return all of a graph's inputs for some images, leaving any category to the network."""
        asks_category = network == "pose" and self.settings.family == "viewpoint"
        return [images] + [np.full(len(images), -1, np.int32)] * asks_category

    def precisions(self, network: str) -> list[str]:
        """Return the precisions that passed the gate."""
        passed = {v.precision for v in self.settings.verdicts if v.network == network and v.passed}
        return (
            ["fp32"]
            + ["fp16"] * ("fp16" in passed)
            + ["int8"] * ("int8" in passed and (network, "int8") in self.graphs)
        )
