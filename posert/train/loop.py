"""The training loop of every network: on a budget, resumable, and across processes under torchrun."""

import ctypes
import logging
import os
import platform
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import distributed, nn
from tqdm import tqdm

from posert.errors import InputError, ModelError, PoseError
from posert.files import replacing
from posert.train.checkpoint import read_tensors
from posert.train.fingerprint import fingerprint

_SAVE_EVERY_S = 20.0
_REPORTS = 6
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Budget:
    """How long to train: `minutes` for the whole command, or exactly `steps` a stage, which repeats bit for bit."""

    minutes: float = 30.0
    steps: int | None = None
    seed: int = 0
    device: str = "auto"
    force: bool = field(default=False, repr=False)
    """Start afresh, rather than refuse, where another job has left its state."""


@dataclass(frozen=True)
class Stage:
    """One network, or one phase of one."""

    name: str
    objective: nn.Module
    """Takes a batch to its loss."""
    batch: Callable[[int, float], Any]
    """Takes the step, and the progress from 0 to 1, to a batch."""
    optimisers: Sequence[torch.optim.Optimizer]
    report: Callable[[], str]
    """Describes the score on held-out data."""


class Run:
    """One training command. Its state is kept beside the output, so that the same command resumes after a kill."""

    def __init__(self, output: Path, budget: Budget, recipe: object, started_at: float | None = None) -> None:
        """`recipe` is a dataclass of the options. Its files are compared by their contents."""
        self.budget, self._started_at = budget, started_at or time.monotonic()
        self.device = _device(budget.device)
        self.on_gpu = self.device.type == "cuda"
        self._has_bfloat16 = self.on_gpu or torch.cpu._is_amx_tile_supported()  # with only AVX-512, float32 is quicker
        self._processes = int(os.environ.get("WORLD_SIZE", "1"))
        if self._processes > 1:
            distributed.init_process_group("nccl" if self.on_gpu else "gloo")
        self.rank = distributed.get_rank() if self._processes > 1 else 0
        self._path = output.with_name(output.name + ".resume")
        job = f"{fingerprint(recipe)} {budget}"
        self._state: dict[str, Any] = {"recipe": job, "elapsed_s": 0.0, "stages": {}}
        if saved := self._unfinished(job):
            self._state = saved
            _log.info("Resuming from %s, %.1f minutes in", self._path, saved["elapsed_s"] / 60)
        torch.manual_seed(budget.seed)
        _keep_freed_memory()

    def _unfinished(self, job: str) -> dict[str, Any] | None:
        if not self._path.exists():
            return None
        with suppress(ModelError):
            saved = read_tensors(self._path)
            if isinstance(saved, dict) and saved.get("recipe") == job:
                return saved
        if not self.budget.force:
            raise InputError(
                f"{self._path} holds an unfinished run with other data or options, or is damaged. "
                "Repeat that command, on the same data, to resume it, or pass --force to start afresh."
            )
        return None

    def fit(self, stage: Stage, share: float, reserve_s: float) -> None:
        """Train for `share` of the time that is left, less `reserve_s` for what follows the last stage."""
        self._started_at = min(self._started_at, time.monotonic() - self._state["elapsed_s"])
        left_s = self.budget.minutes * 60 - (time.monotonic() - self._started_at)
        fresh = {"step": 0, "progress": 0.0, "span_s": max(share * (left_s - reserve_s), 1.0)}
        state = self._state["stages"].setdefault(stage.name, fresh)
        rates = [(group, group["lr"]) for optimiser in stage.optimisers for group in optimiser.param_groups]
        if "weights" in state:
            stage.objective.load_state_dict(state["weights"])
            for optimiser, saved in zip(stage.optimisers, state["optimisers"], strict=False):
                optimiser.load_state_dict(saved)
            groups = [group for optimiser in stage.optimisers for group in optimiser.param_groups]
            rates = [(group, rate) for group, (_, rate) in zip(groups, rates, strict=True)]
        objective = stage.objective
        if self._processes > 1:
            objective = nn.parallel.DistributedDataParallel(objective, find_unused_parameters=True)
        saved_at = time.monotonic()
        began_at = saved_at - state["progress"] * state["span_s"]
        layout = "{desc} {bar} {percentage:3.0f}% {remaining} left"
        with tqdm(
            desc=stage.name, total=1, initial=state["progress"], bar_format=layout, disable=self.rank > 0 or None
        ) as bar:
            while (progress := state["progress"]) < 1:
                for group, rate in rates:
                    group["lr"] = rate * min((state["step"] + 1) / 20, 1, (1 - progress) / 0.8)
                loss = self._step(stage, objective, state["step"], progress)
                state["step"] += 1
                spent = (time.monotonic() - began_at) / state["span_s"]
                state["progress"] = self._agree(
                    min(state["step"] / self.budget.steps if self.budget.steps else spent, 1)
                )
                bar.update(state["progress"] - progress)
                if int(state["progress"] * _REPORTS) > int(progress * _REPORTS):
                    bar.clear()
                    self._report(stage, state, float(loss))
                if self.rank == 0 and (state["progress"] == 1 or time.monotonic() - saved_at > _SAVE_EVERY_S):
                    self._save(stage, state)
                    saved_at = time.monotonic()
        stage.objective.eval()

    def reseed(self, number: int) -> None:
        """Make what is drawn next depend only on the seed, the process and a number, so that a resumed run repeats."""
        seed = (self.budget.seed * 10_000_019 + number) * self._processes + self.rank
        torch.default_generator.manual_seed(seed)
        if self.on_gpu:
            torch.cuda.manual_seed(seed)

    def _step(self, stage: Stage, objective: nn.Module, step: int, progress: float) -> torch.Tensor:
        self.reseed(step)
        with torch.no_grad():
            batch = stage.batch(step, progress)
        if not objective.training or not step:
            objective.train()
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self._has_bfloat16):
            loss: torch.Tensor = objective(batch)
        torch.autograd.backward(loss)
        for optimiser in stage.optimisers:
            optimiser.step()
        objective.zero_grad()
        return loss.detach()

    def _agree(self, progress: float) -> float:
        """Take the first process's progress, so that all stop at the same step."""
        if self._processes == 1:
            return progress
        shared = torch.tensor(progress, dtype=torch.float64, device=self.device)
        distributed.broadcast(shared, 0)
        return float(shared)

    def _report(self, stage: Stage, state: dict[str, Any], loss: float) -> None:
        if loss != loss:
            raise PoseError(f"Training diverged in {stage.name}. Look at the preview sheet, or try another --seed.")
        if self.rank == 0:
            stage.objective.eval()
            with torch.no_grad():
                score = stage.report()
            stage.objective.train()
            _log.info(
                "%s %3.0f%%, step %d, loss %.3f; held out: %s",
                stage.name,
                state["progress"] * 100,
                state["step"],
                loss,
                score,
            )

    def _save(self, stage: Stage, state: dict[str, Any]) -> None:
        state["weights"] = {name: value.cpu().clone() for name, value in stage.objective.state_dict().items()}
        state["optimisers"] = [each.state_dict() for each in stage.optimisers if state["progress"] < 1]
        self._state["elapsed_s"] = time.monotonic() - self._started_at
        with replacing(self._path) as file:
            torch.save(self._state, file)

    def close(self) -> None:
        """Call once the result is safely written."""
        if self.rank == 0:
            self._path.unlink(missing_ok=True)
        if self._processes > 1:
            distributed.destroy_process_group()


def _keep_freed_memory() -> None:
    """Stop glibc from giving each step's tensors back to the kernel, only to fault them in again on the next."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 32 << 20)  # the most that it allows
        ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, 1 << 30)


def _device(name: str) -> torch.device:
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise InputError("This PyTorch sees no CUDA GPU. Install a CUDA build, or pass --device cpu.")
    torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", "0")))
    return torch.device("cuda", torch.cuda.current_device())
