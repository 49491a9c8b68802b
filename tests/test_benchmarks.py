from functools import partial

import pytest

from benchmarks.__main__ import measure
from benchmarks.meter import METER
from benchmarks.peers import assemble, peers_for
from benchmarks.scenes import Shot
from benchmarks.workloads import Workload, built_in
from tests.world import CAMERA


@pytest.mark.parametrize("options", [{"boxes": 2}, {"tracks": True}])
def test_a_peer_does_the_same_work_on_its_own_networks(estimator, shot, options):
    start = partial(peers_for(on_gpu=False)["onnxruntime-fp32"], threads=1)
    peer = assemble(estimator, lambda model, name: METER.metered(start(model, name)))
    workload = Workload("test", built_in, lambda: [Shot(shot.image, CAMERA, shot.box[None])] * 4, **options)
    row = measure(workload, {"posert": estimator, "peer": peer}, 0, 1)
    assert row["poses"] == options.get("boxes", 1) and row["unmatched"] == 0 and row["differ_deg"] < 2
    assert row["best_peer_network_rows"] >= row["poses"] and row["best_peer_network_ms"] < row["best_peer_mean_ms"]
