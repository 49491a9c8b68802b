"""A model in memory: what it knows, and the graphs that it runs."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from posert.arrays import Array
from posert.codebooks.codebook import Codebook
from posert.model.manifest import ObjectSpec, Settings
from posert.render.shape import Shape

BUILT_IN = Path(__file__).parents[1] / "assets" / "builtin.pose"
REFINER = BUILT_IN.with_name("refiner.pose")
PAIR_CHANNELS = 12


@dataclass(frozen=True, eq=False)
class ObjectModel:
    """An object or a category, with its arrays."""

    spec: ObjectSpec
    codebook: Codebook | None = None
    shape: Shape | None = None

    @property
    def bounds_m(self) -> Array | None:
        """(2, 3) the mesh's lowest and highest corner."""
        return self.shape.bounds_m if self.shape else None


@dataclass(frozen=True, eq=False)
class Model:
    """The contents of a `.pose` file. A refiner is a model with one network and no objects."""

    settings: Settings
    objects: tuple[ObjectModel, ...]
    graphs: dict[tuple[str, str], bytes] = field(default_factory=dict)
    """ONNX by network (`pose`, `detector`, `refiner`) and stored precision (`fp32`, `int8`)."""

    @property
    def labels(self) -> tuple[str, ...]:
        """The names of the objects or categories."""
        return tuple(obj.spec.label for obj in self.objects)

    @property
    def networks(self) -> list[str]:
        """The names of the networks."""
        if self.settings.family == "refiner":
            return ["refiner"]
        return ["pose"] + ["detector"] * (self.settings.detector_wh is not None)

    def input_shape(self, network: str) -> tuple[int, int, int]:
        """Return the height, width and channels of a network's uint8 input."""
        settings = self.settings
        if network == "detector" and settings.detector_wh:
            return settings.detector_wh[1], settings.detector_wh[0], 3
        return settings.crop_px, settings.crop_px, PAIR_CHANNELS if network == "refiner" else 3 + settings.rgbd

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
