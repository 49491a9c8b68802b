"""Exporting a checkpoint, and checking the result against PyTorch."""

import logging
from dataclasses import replace
from pathlib import Path

from posert.backends.cpu import CpuRunner
from posert.calib.comparators import comparator_for
from posert.calib.samples import Samples
from posert.errors import ExportError, ModelError
from posert.export.tracing import trace
from posert.model.model import Model
from posert.train.blocks import folded
from posert.train.checkpoint import load_checkpoint
from posert.train.pictures import as_runtime_network

_MOST_MEDIAN_DEG = 0.1
_WEIGHT_BITS = {"pose": 11, "detector": 7, "refiner": 11}  # the pose network corrects the detector's boxes anyway
_CHECK_BYTES = 2_000_000

_log = logging.getLogger(__name__)


def export_checkpoint(path: Path) -> tuple[Model, dict[str, Samples]]:
    """Return a checkpoint's model with FP32 graphs, and the samples that it carries."""
    checkpoint = load_checkpoint(path)
    model, graphs = checkpoint.model, {}
    samples = {name: Samples(images) for name, images in checkpoint.samples.items()}
    for name, network in checkpoint.networks.items():
        if getattr(network, "is_teacher", False):
            raise ModelError(f"{path} is a teacher, which is not exported. Pass it to pose-train viewpoint --teacher.")
        few = Samples(samples[name].images[: max(_CHECK_BYTES // samples[name].images[0].nbytes, 4)])
        graphs[name, "fp32"] = trace(folded(network), model.inputs(name, few.images), _WEIGHT_BITS[name])
        comparator = comparator_for(model, name, few, as_runtime_network(network), everything=True)
        deviation = comparator(CpuRunner(graphs[name, "fp32"]))
        apart = (
            f"{deviation.changed:.1%} of detections"
            if deviation.median_deg is None
            else f"a median of {deviation.median_deg:.3f} deg"
        )
        # The tail is left out: where a network can only guess, any rounding may flip it.
        if (deviation.median_deg or 0) > _MOST_MEDIAN_DEG or deviation.changed > 0.05:
            raise ExportError(f"The exported {name} network differs from PyTorch by {apart}. Nothing was written.")
        _log.info("The %s network matches PyTorch: they differ by %s", name, apart)
    return replace(model, graphs=graphs), samples
