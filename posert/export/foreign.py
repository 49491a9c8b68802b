"""Bringing a network that was trained with other code."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from posert.arrays import Array
from posert.backends.cpu import CpuRunner
from posert.calib.samples import Samples
from posert.errors import BackendError, InputError, ModelError
from posert.export import wrapping
from posert.geometry import rotations
from posert.model.manifest import SCORE_FEATURES, ObjectSpec, Settings
from posert.model.model import Model, ObjectModel
from posert.model.validation import read_graph
from posert.onboarding.codebook_crops import SPACING_DEG, build_codebook, photographed_crops, rendered_crops
from posert.onboarding.object_files import Sources
from posert.onboarding.scoring import calibrate
from posert.onboarding.training_object import TrainingObject
from posert.render.generated.patterns import pattern

_OFF_GRID_DEG = 47.0
_MOST_SAMPLES = 400


@dataclass(frozen=True)
class ImportOptions:
    """What a file cannot say about its network."""

    family: str | None
    size_px: int | None = None
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    bgr: bool = False
    labels: str | None = None
    upright: bool = False


def import_network(path: Path, options: ImportOptions, sources: Sources) -> tuple[Model, dict[str, Samples]]:
    """Return a model around an ONNX or `torch.export` file, and any samples to calibrate it on."""
    if options.family is None or options.mean is None or options.std is None:
        raise InputError(
            f"Say what {path} is and how it wants its input: --family descriptor or viewpoint, --mean R G B and "
            "--std R G B. For plain values from 0 to 1, pass --mean 0 0 0 --std 1 1 1."
        )
    graph = _read(path)
    try:
        wrapped, size_px = wrapping.taking_crops(graph, options.size_px, options.mean, options.std, bgr=options.bgr)
        if options.family == "viewpoint":
            return _viewpoint(wrapped, size_px, options.labels), {}
        return _descriptor(wrapping.giving_descriptors(wrapped), size_px, sources, options.upright)
    except (ModelError, BackendError) as error:
        raise ModelError(f"Cannot use {path}: {str(error).rstrip('.')}.") from error


def _read(path: Path) -> onnx.ModelProto:
    if path.suffix.lower() == ".onnx":
        return read_graph(path)
    if path.suffix.lower() == ".pt2":
        from posert.export.programs import program_to_onnx

        return program_to_onnx(path)
    from posert.train.checkpoint import load_checkpoint

    load_checkpoint(path)  # says what the file holds, unless it is one of ours
    raise InputError(f"{path} is a pose-train checkpoint, so leave out --family and the options that go with it.")


def _viewpoint(graph: bytes, size_px: int, labels: str | None) -> Model:
    from posert.export.foreign_viewpoint import giving_angles

    names = [name.strip() for name in (labels or "").split(",")]
    if not all(names) or len(set(names)) < len(names):
        raise InputError("Name the network's categories in order, each once: --labels car,chair.")
    as_believed = (0.0, 1.0) + (0.0,) * (SCORE_FEATURES - 2)
    objects = tuple(ObjectModel(ObjectSpec(name, head, score_weights=as_believed)) for head, name in enumerate(names))
    return Model(Settings("viewpoint", size_px), objects, {("pose", "fp32"): giving_angles(graph, len(names))})


def _descriptor(graph: bytes, size_px: int, sources: Sources, upright: bool) -> tuple[Model, dict[str, Samples]]:
    network, training_objects, objects = CpuRunner(graph), sources.read(), []
    for training_object in training_objects:
        crops = training_object.posed_crops(size_px, upright=upright, rgbd=False, spacing_deg=SPACING_DEG)
        codebook = build_codebook(network, crops)
        spec = ObjectSpec(
            training_object.label, 0 if "rotation" in network.outputs else None, symmetry=training_object.symmetry
        )
        objects.append(ObjectModel(spec, codebook, training_object.shape()))
    rng = np.random.default_rng(0)
    tests = [
        (*batch, index) for index, each in enumerate(training_objects) for batch in _test_crops(each, size_px, upright)
    ]
    strangers = np.array([pattern(size_px, rng, 20) for _ in range(32)])
    tests.append((strangers, np.tile(rotations.IDENTITY, (len(strangers), 1)), -1))
    images, turns = (np.concatenate([test[part] for test in tests]) for part in (0, 1))
    truth = np.concatenate([np.full(len(crops), index) for crops, _, index in tests])
    held_out = [training_object.held_out for training_object in training_objects]
    model = Model(Settings("descriptor", size_px), tuple(objects), {("pose", "fp32"): graph})
    samples = Samples(images[:: len(images) // _MOST_SAMPLES + 1])
    return calibrate(model, held_out, network(images), truth, turns), {"pose": samples}


def _test_crops(training_object: TrainingObject, size_px: int, upright: bool) -> list[tuple[Array, Array]]:
    """Return views that the codebook is judged without: held-out photographs, and renders off its grid."""
    batches = list(photographed_crops(training_object.held_out_photographs(), size_px))
    if training_object.mesh is not None:
        from posert.render.raycast import Renderer

        renderer = Renderer(training_object.mesh)
        batches += rendered_crops(
            renderer, training_object.symmetry, size_px, upright=upright, spacing_deg=_OFF_GRID_DEG
        )
    return batches
