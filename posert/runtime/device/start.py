"""Building each stage around a network that runs on a GPU already. If that fails, the host does the work around it."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial

import numpy as np

from posert.arrays import Array
from posert.backends.choice import Chosen, choose
from posert.backends.cpu import CpuRunner
from posert.backends.cuda.runner import GpuRunner
from posert.backends.cuda.stage import ResidentFrame, Stage
from posert.backends.runner import NetworkSpec
from posert.backends.self_check import Comparison, compare_values
from posert.codebooks.graph_search import search_graph
from posert.errors import BackendError
from posert.geometry.crop import crop, face_boxes
from posert.model.model import Model
from posert.runtime.checks.comparisons import comparison_for
from posert.runtime.checks.examples import example_inputs
from posert.runtime.detect.letterbox import letterbox
from posert.runtime.device import stages
from posert.runtime.device.checks import (
    check_stage,
    compare_equations,
    compare_pictures,
    example_scene,
    example_starts,
    frame_words,
)
from posert.runtime.device.comparing import equations_graph, pair_graph
from posert.runtime.device.sampling import crop_graph
from posert.runtime.predict.predictions import PoseDecoder
from posert.runtime.refine.compare import compare

_REFINER_BATCHES = (1, 4, 8, 16)  # each row takes megabytes, and each size has its own
_REFINER_RESULTS = ("rays", "focal_px", "normal", "misfit", "fit", "covered", "shown", "moments", "surfels")

_log = logging.getLogger(__name__)


def _on_gpu(chosen: Chosen) -> GpuRunner:
    assert isinstance(chosen.runner, GpuRunner)
    return chosen.runner


class DeviceStages:
    """One pipeline's stages. They share the pose network's stream, and one copy of the frame."""

    def __init__(self, model: Model, pose: Chosen, resources: ExitStack, *, retry: bool) -> None:
        self._model, self._pose, self._resources, self._retry = model, pose, resources, retry
        self.frame = ResidentFrame(_on_gpu(pose).device)
        self.running: list[str] = []
        """The names of the stages that passed."""

    @contextmanager
    def _attempt(self, name: str, network: Chosen) -> Iterator[Callable[..., GpuRunner]]:
        """Yield a function that starts a graph beside a network. A failure ends the block, with a warning."""
        with ExitStack() as parts:

            def start(
                graph: bytes,
                examples: Mapping[str, Array],
                batches: Sequence[int],
                compare: Comparison = compare_values,
            ) -> GpuRunner:
                with closing(CpuRunner(graph, 1)) as cpu:
                    inputs = [examples[each] for each in cpu.inputs]
                stream = self.frame.device.stream
                spec = NetworkSpec(f"{name} stage", {"fp32": graph}, lambda: inputs, batches, 1, compare, stream)
                runner = _on_gpu(choose(spec, network.backend, "fp32" if self._retry else "auto"))
                return parts.enter_context(closing(runner))

            try:
                yield start
            except BackendError as error:
                _log.warning(
                    "The %s stage cannot run on the GPU: %s. Falling back to the CPU for all of it but the network.",
                    name,
                    str(error).rstrip("."),
                )
            else:
                self._resources.push(parts.pop_all())
                self.running.append(name)
            self.frame.release()

    def detector(self, network: Chosen, size_wh: tuple[int, int]) -> stages.DetectorStage | None:
        """Start the letterbox and the detector."""
        runner, model = _on_gpu(network), self._model
        with self._attempt("detector", network) as start:
            frame = example_scene(example_inputs(model, "detector", model.objects)[0][:1])[0].pixels_bgr
            inputs, images = stages.letterbox_inputs(frame, size_wh), letterbox(frame, size_wh)[0][None]
            expected = runner(images)
            crops = start(crop_graph(*size_wh), inputs | frame_words(frame), runner.batches, compare_pictures)
            stage = Stage(self.frame, [crops, runner], runner.outputs)
            check_stage(stage, frame, inputs, images, expected, comparison_for(model, "detector"))
            return stages.DetectorStage(stage, size_wh)
        return None

    def pose(self, decoder: PoseDecoder, *, searches: bool) -> stages.PoseStage | None:
        """Start the crops, the pose network and, with `searches`, the search."""
        runner, model, size_px = _on_gpu(self._pose), self._model, self._model.settings.crop_px
        with self._attempt("pose", self._pose) as start:
            scene, boxes_xyxy = example_scene(example_inputs(model, "pose", model.objects)[0])
            frame, views = scene.pixels_bgr, face_boxes(boxes_xyxy, scene.camera)
            images, anything = crop(frame, views, size_px), np.full(len(boxes_xyxy), -1, np.int32)
            inputs = stages.crop_inputs(frame, views.camera, views.rays, size_px, anything)
            expected = runner(*model.inputs("pose", images))
            crops = start(crop_graph(size_px, size_px), inputs | frame_words(frame), runner.batches, compare_pictures)
            parts = [crops, runner]
            if searches:
                graph = search_graph([obj.codebook for obj in model.objects if obj.codebook])
                parts.append(start(graph, inputs | expected, runner.batches))
                expected["cosines"] = parts[-1](expected["descriptor"], anything)["cosines"]
            stage = Stage(self.frame, parts, ["spread", *(name for part in parts[1:] for name in part.outputs)])
            # A category's angles follow from an argmax, which a small change in an example may move anywhere.
            check_stage(stage, frame, inputs, images, expected, partial(compare_values, but=("angles", "certainty")))
            return stages.PoseStage(stage, decoder, size_px)
        return None

    def refiner(self, network: Chosen, refiner: Model) -> stages.RefinerStage | None:
        """Start the drawing, the pairing, the refiner's network and the normal equations."""
        runner, objects = _on_gpu(network), [obj for obj in self._model.objects if obj.shape]
        shapes = [obj.shape for obj in objects if obj.shape]
        with self._attempt("refiner", network) as start:
            scene, boxes_xyxy = example_scene(example_inputs(refiner, "refiner", objects)[0])
            assert scene.camera is not None
            frame, starts, seen = scene.pixels_bgr, example_starts(scene.camera, boxes_xyxy, objects), []

            def watched(images: Array) -> dict[str, Array]:
                seen.append((images.copy(), runner(images)))
                return seen[0][1]

            compare(watched, scene, starts)
            inputs, (images, expected) = stages.pair_inputs(scene, starts, shapes), seen[0]
            examples = inputs | frame_words(frame)
            pairs = start(pair_graph(shapes), examples, _REFINER_BATCHES, compare_pictures)
            examples = pairs(*(examples[name] for name in pairs.input_buffers)) | expected
            equations = start(equations_graph(), examples, _REFINER_BATCHES)
            stage = Stage(self.frame, [pairs, runner, equations], _REFINER_RESULTS)
            made = check_stage(stage, frame, inputs, images, expected, compare_values)
            comparer = stages.RefinerStage(stage, shapes)
            compare_equations(comparer(scene, starts), compare(lambda _: made, scene, starts))
            return comparer
        return None
