import os

import pytest
from hypothesis import settings

from posert import PoseEstimator
from tests.world import BOX, command, scene_of

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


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
    """A checkpoint of the paper box, briefly tuned from the built-in weights, and exported beside itself."""
    path = tmp_path_factory.mktemp("trained") / "box.pt"
    command("train", "descriptor", "--mesh", BOX, "--steps", 100, "-o", path)
    command("export", path)
    return path
