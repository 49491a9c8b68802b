import logging
import signal

import pytest
from click.testing import CliRunner

from posert.cli.calibrate import main


@pytest.fixture
def calibrate(tmp_path, monkeypatch):
    """Run pose-calibrate in this process and in a new folder, and return all that it says."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    for name in ("handlers", "propagate"):
        monkeypatch.setattr(logging.getLogger("posert"), name, getattr(logging.getLogger("posert"), name))

    def run(*arguments, status=0):
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    return run
