import fcntl
import os
import sys

import pytest
from hypothesis import settings

from posert import PoseEstimator
from tests.in_process import called
from tests.world import BOX, scene_of

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")

# The Makefile installs without compiling. If no bytecode were kept, each command would compile torch or scipy afresh.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False

_SLOWEST_FILES = ("test_training.py", "test_evaluation.py", "test_gate.py", "test_viewpoint.py", "test_refiner.py")


def pytest_configure(config):
    config.option.loadscopereorder = False  # xdist would put the files with the most tests first


def pytest_collection_modifyitems(items):
    """Start the slowest files first, so that the workers finish together and none waits for `trained`."""
    ranks = {name: rank for rank, name in enumerate(_SLOWEST_FILES)}
    items.sort(key=lambda item: ranks.get(item.path.name, len(ranks)))


@pytest.fixture(autouse=True, scope="session")
def _own_cache(tmp_path_factory):
    os.environ["POSERT_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def estimator():
    with PoseEstimator(backend="cpu") as opened:
        yield opened


@pytest.fixture(scope="session")
def shot():
    return scene_of((30, 30, 10), (0.08, -0.05, 0.5))


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """A checkpoint of the paper box, briefly tuned from the built-in weights, and exported beside itself.

    All of xdist's workers share it. What training said is in `box.log`.
    """
    folder = tmp_path_factory.getbasetemp()
    path = (folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder) / "box.pt"
    with path.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.with_suffix(".log").exists():
            said = called("train", "descriptor", "--mesh", BOX, "--steps", 100, "-o", path).stderr
            called("export", path)
            path.with_suffix(".log").write_text(said)
    return path
