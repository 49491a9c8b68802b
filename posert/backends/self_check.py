"""Checking a GPU's answers against the CPU's before they are trusted."""

from collections.abc import Mapping

import numpy as np

from posert.arrays import Array
from posert.errors import BackendError
from posert.model.model import Model
from posert.render.patterns import pattern

_TOLERANCE = {"fp32": 0.02, "fp16": 0.05, "int8": 0.2}
# These come from an argmax or a sort, so on pictures of nothing a rounding error can change them wholly.
_CHOICES = frozenset({"angles", "boxes", "classes", "entries", "pred_boxes"})


def probe_inputs(model: Model, network: str) -> list[Array]:
    """Return a batch of generated inputs, since a model file holds no images."""
    (height, width, channels), rng = model.input_shape(network), np.random.default_rng(0)
    pictures = np.array([pattern(max(height, width), rng, 30) for _ in range(1 if network == "detector" else 4)])
    images = np.ascontiguousarray(np.concatenate([pictures, pictures], -1)[:, :height, :width, :channels])
    return [images] + [np.zeros_like(category) for category in model.inputs(network, images)[1:]]


def check_outputs(found: Mapping[str, Array], expected: Mapping[str, Array], precision: str) -> None:
    """Raise unless every output is finite, and close to the reference."""
    for name, reference in expected.items():
        if not np.isfinite(found[name]).all():
            raise BackendError(f"its output {name!r} is not finite")
        scale = np.linalg.norm(reference) + 0.05 * np.sqrt(reference.size)
        error = float(np.linalg.norm(found[name].astype(float) - reference) / scale)
        if name not in _CHOICES and error > _TOLERANCE[precision]:
            raise BackendError(f"its output {name!r} differs from the CPU's by {error:.0%}")
