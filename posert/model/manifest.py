"""What the JSON manifest of a model holds. The names of these fields are stored in every `.pose` file."""

from __future__ import annotations

from typing import Annotated, Literal

from msgspec import Meta, Struct

from posert.geometry.crop import PADDING, Framing
from posert.geometry.symmetry import Symmetry
from posert.limits import MAX_CROP_PX

SCORE_FEATURES = 6
FIT_FEATURES, DEPTH_FEATURES = 10, 3
MAX_OBJECTS = 10_000

Side = Annotated[int, Meta(ge=8, le=MAX_CROP_PX)]
Index = Annotated[int, Meta(ge=0, lt=MAX_OBJECTS)]
Number = Annotated[float, Meta(ge=-1e9, le=1e9)]
Positive = Annotated[float, Meta(ge=1e-9, le=1e9)]
ScoreWeights = Annotated[tuple[Number, ...], Meta(min_length=SCORE_FEATURES, max_length=SCORE_FEATURES)]


class ObjectSpec(Struct, frozen=True):
    """An object or a category, as the manifest describes it."""

    label: Annotated[str, Meta(min_length=1)]
    head: Index | None = None
    """Its place in the pose network's outputs; none for an object added after training."""
    detector_class: Index | None = None
    symmetry: Symmetry = Symmetry()
    regression_trust: Annotated[float, Meta(ge=0, le=1)] = 0.0
    score_weights: ScoreWeights = (0.0,) * SCORE_FEATURES
    surfel_spacing_m: Positive | None = None
    """About how far apart the points of its shape are, if it has one."""


class RefinerCalibration(Struct, frozen=True):
    """What is fitted after a refiner is trained, on objects that it has not seen."""

    score_weights: Annotated[tuple[Number, ...], Meta(min_length=FIT_FEATURES, max_length=FIT_FEATURES)]
    depth_weights: Annotated[tuple[Number, ...], Meta(min_length=DEPTH_FEATURES, max_length=DEPTH_FEATURES)]
    """What depth adds to the log odds."""
    covariance_scale: Positive


class PrecisionReport(Struct, frozen=True):
    """How one network at one precision compared with its FP32 form."""

    network: str
    precision: str
    passed: bool
    size_bytes: Annotated[int, Meta(ge=0, le=2**40)]
    latency_ms: Number | None = None
    median_deg: Number | None = None
    p95_deg: Number | None = None
    changed: Number = 0.0
    """The share of labels changed, or of detections lost or gained."""
    note: str = ""


class Settings(Struct, frozen=True):
    """What holds for the whole model."""

    family: Literal["descriptor", "viewpoint", "refiner"]
    crop_px: Side
    rgbd: bool = False
    detector_wh: tuple[Side, Side] | None = None
    added_score_weights: ScoreWeights = (0.0,) * SCORE_FEATURES
    """For objects added later, which only the codebook can vouch for."""
    second_look: Literal["turned", "mirrored"] | None = None
    """A change to a crop that the model was trained to follow: a half turn, or a mirror image."""
    about: str = ""
    verdicts: tuple[PrecisionReport, ...] = ()
    calibration: RefinerCalibration | None = None
    crop_padding: Annotated[float, Meta(ge=0.5, le=4)] = PADDING
    crop_stretch: Annotated[float, Meta(ge=0, le=1)] = 0.0

    @property
    def framing(self) -> Framing:
        """How the pose network expects a box to lie in its crop."""
        return Framing(self.crop_padding, self.crop_stretch)
