"""Measuring how much evidence a trained model finds for each object where it is absent."""

import dataclasses
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import cv2
from msgspec.structs import replace

from posert.arrays import Array, Network
from posert.codebooks.search import FaissSearch
from posert.data.images import read_image
from posert.model.model import Model
from posert.runtime.detect.detector import OwnDetector
from posert.runtime.detect.verifying import Verifier
from posert.runtime.predict.crop_stage import CropStage, Observation
from posert.runtime.predict.descriptor import DescriptorDecoder
from posert.train.detector.network import INPUT_WH
from posert.train.pictures import as_uint8
from posert.train.synth.scenes import stage_scenes
from posert.train.synth.training_set import TrainingSet

_FALSE_PER_FRAME = 0.1
_MOST_EVIDENCE = 8.0  # more would lose real objects, as when the photographs show them after all
_FEWEST_PHOTOGRAPHS = 50
_LONGEST_PX = 640


def empty_frames(training_set: TrainingSet, photographs: Sequence[Path], count: int) -> Iterator[Array]:
    """Yield up to `count` background photographs or, if there are too few, scenes of generated objects."""
    if len(photographs) >= _FEWEST_PHOTOGRAPHS:
        for path in photographs[:: max(len(photographs) // count, 1)][:count]:
            image = read_image(path)
            scale = min(_LONGEST_PX / max(image.shape), 1)
            yield cv2.resize(
                image, [max(round(side * scale), 1) for side in image.shape[1::-1]], None, 0, 0, cv2.INTER_AREA
            )
        return
    clutter = training_set.augmenter.clutter
    for done in range(0, count, 10):
        scenes = stage_scenes(training_set.augmenter, clutter, clutter.trained, min(10, count - done), max(INPUT_WH))
        yield from as_uint8(scenes.images[:, :, : INPUT_WH[1]])


def with_false_evidence(model: Model, pose: Network, detector: Network, frames: Sequence[Array]) -> Model:
    """Return the model with thresholds that few detections pass in frames that show none of its objects."""
    decoder = DescriptorDecoder(
        model.objects, pose, FaissSearch([obj.codebook for obj in model.objects if obj.codebook])
    )
    find, crop_stage, verify = OwnDetector(model.objects, detector, INPUT_WH), CropStage(model), Verifier(model)
    alarms = [list[float]() for _ in model.objects]
    for frame in frames:
        if found := verify(partial(crop_stage, decoder, Observation(frame)), find(frame), 2):
            rows = found.is_real
            for index, evidence in zip(found.predictions.objects[rows], found.evidence[rows].tolist(), strict=True):
                alarms[index].append(min(evidence, _MOST_EVIDENCE))
    allowed = int(len(frames) * _FALSE_PER_FRAME)
    thresholds = [sorted(own)[-1 - allowed] if len(own) > allowed else 0.0 for own in alarms]
    objects = tuple(
        dataclasses.replace(obj, spec=replace(obj.spec, false_evidence=threshold))
        for obj, threshold in zip(model.objects, thresholds, strict=True)
    )
    return dataclasses.replace(model, objects=objects)
