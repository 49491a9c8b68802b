import json
import logging
import signal
from contextlib import nullcontext
from typing import NamedTuple

import pytest

from posert.cli import run, run_loop  # noqa: F401  (loaded before its estimator is replaced)


class Run(NamedTuple):
    out: str
    err: str

    @property
    def frames(self):
        return [json.loads(line) for line in self.out.splitlines()]

    @property
    def poses(self):
        return [frame["poses"] for frame in self.frames]


@pytest.fixture
def pose_run(estimator, capsys, monkeypatch, tmp_path):
    """`pose-run --json` in this process and in a folder of its own, on an estimator that is already started."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("posert.runtime.estimator.PoseEstimator", lambda *_, **__: nullcontext(estimator))
    for name in ("handlers", "propagate"):
        monkeypatch.setattr(logging.getLogger("posert"), name, getattr(logging.getLogger("posert"), name))
    monkeypatch.setattr(signal, "signal", lambda *_: None)

    def call(*arguments, status=0):
        with pytest.raises(SystemExit) as ending:
            run.main(["--json", *map(str, arguments)])
        result = Run(*capsys.readouterr())
        assert ending.value.code == status, result.err
        return result

    return call
