"""Training the detector."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from posert.arrays import Array
from posert.geometry import boxes
from posert.onboarding.training_object import TrainingObject
from posert.train.batch_reuse import BatchReuse
from posert.train.blocks import placed
from posert.train.descriptor.network import DescriptorNet
from posert.train.detector.loss import DetectorObjective
from posert.train.detector.network import INPUT_WH, DetectorNet
from posert.train.loop import Run, Stage
from posert.train.optimiser import small_network_optimisers
from posert.train.pictures import as_uint8
from posert.train.synth.frames import Frames
from posert.train.synth.scenes import Scenes, stage_scenes
from posert.train.synth.training_set import TrainingSet
from posert.train.warm_start import Start

_FROZEN = 3  # layers: edges and colours are learnt already, and these cost the most to train
_TILES_PX = (128, 192, 160, 256, 160)  # small scenes are cheap; large ones hold near objects


class DetectorTraining:
    """A detector for the objects that have a mesh, or boxes in full frames."""

    def __init__(
        self, training_objects: Sequence[TrainingObject], training_set: TrainingSet, width: int, device: torch.device
    ) -> None:
        labels = {each.label for each in training_objects if each.full_frames()}
        self.classes = {
            s.label: index for index, s in enumerate(training_objects) if s.mesh is not None or s.label in labels
        }
        self.network = placed(DetectorNet(len(training_objects), width, _FROZEN), device)
        self._training_set = training_set
        self._frames = Frames(training_objects, self.classes, max(INPUT_WH), device) if labels else None

    def stage(self, run: Run, start: Start, pose: DescriptorNet, clutter_weight: float) -> Stage:
        """Return its training stage, on the features of a trained pose network."""
        self.network.adopt_trunk(pose)
        held_out = self._scenes(48, 160, 0, held_out=True)
        init_mode = start.apply("detector", self.network, held_out.images, ("reach",))
        if init_mode == "transfer":  # the other model's trunk knew other objects
            self.network.adopt_trunk(pose)

        parts, batch = (3, 320) if run.on_gpu else (1, 16)  # of the smallest tiles

        def make(lane: int, number: int) -> Scenes:
            run.reseed(number * len(_TILES_PX) + lane)
            return self._scenes(parts * (batch * 128**2 // _TILES_PX[lane] ** 2), _TILES_PX[lane], number + lane)

        lanes = [BatchReuse(partial(make, lane), parts, self._training_set.turns) for lane in range(len(_TILES_PX))]
        return Stage(
            "detector",
            DetectorObjective(self.network, clutter_weight),
            lambda step, _: lanes[step % len(lanes)](step // len(lanes)),
            small_network_optimisers(self.network, "transfer", taught=self.network.trunk),
            lambda: self._score(held_out),
        )

    def sample_frames(self) -> Array:
        """Return held-out inputs of the exported size."""
        scenes = [self._scenes(4, max(INPUT_WH), step, held_out=True) for step in range(8)]
        return as_uint8(torch.cat([each.images[..., : INPUT_WH[1], : INPUT_WH[0]] for each in scenes]))

    def _scenes(self, count: int, size_px: int, step: int, *, held_out: bool = False) -> Scenes:
        training_set, bank = self._training_set, self._training_set.rendered
        if self._frames and (bank is None or step % 2):
            return self._frames(count, size_px, held_out=held_out)
        assert bank is not None
        return stage_scenes(training_set.augmenter, bank, bank.held_out if held_out else bank.trained, count, size_px)

    def _score(self, scenes: Scenes) -> str:
        found = {name: value.cpu().numpy() for name, value in self.network(scenes.images).items()}
        truth, classes, visible = (part.cpu().numpy() for part in (scenes.boxes_xyxy, scenes.classes, scenes.visible))
        hits, correct = list[bool](), list[bool]()
        for index in range(len(truth)):
            sure = boxes.suppress(found["boxes"][index], found["scores"][index], found["classes"][index])
            sure &= found["scores"][index] > 0.4
            overlaps: Any = boxes.iou(found["boxes"][index, sure], truth[index]) >= 0.5
            overlaps &= found["classes"][index, sure, None] == classes[index]
            hits += overlaps.any(0)[(classes[index] >= 0) & (visible[index] >= 0.7)].tolist()
            correct += overlaps.any(1).tolist()
        return f"recall {np.mean(hits or [False]):.0%}, precision {np.mean(correct or [False]):.0%}"
