"""What the JSON manifest of a model holds. The names of these fields are stored in every `.pose` file."""

from __future__ import annotations

from typing import Annotated, Literal

from msgspec import Meta, Struct

from posert.geometry.symmetry import Symmetry
from posert.limits import MAX_CROP_PX

SCORE_FEATURES = 6

Side = Annotated[int, Meta(ge=8, le=MAX_CROP_PX)]
Index = Annotated[int, Meta(ge=0)]
ScoreWeights = Annotated[tuple[float, ...], Meta(min_length=SCORE_FEATURES, max_length=SCORE_FEATURES)]


class ObjectSpec(Struct, frozen=True):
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


class PrecisionReport(Struct, frozen=True):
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
    verdicts: tuple[PrecisionReport, ...] = ()
