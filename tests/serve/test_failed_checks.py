"""A server whose own data fails a check."""

import numpy as np
import pytest
from servers import LINEAR, Cluster, graph


@pytest.fixture
def cluster(moose, tmp_path):
    with Cluster(moose, tmp_path) as cluster:
        yield cluster


def test_the_dummy_values_of_a_failed_run_never_become_resident(cluster):
    cluster.write_graph(graph(LINEAR))
    bob, *_ = cluster.serve()
    np.savez(cluster.folder / "bob/model.npz", w=cluster.w * np.nan, b=cluster.b)
    for _ in range(3):
        told = cluster.refusal()
        assert "a check failed" in told and "bob" not in told and "`w`" not in told
    bob.wait_for("run", 3)
    assert all("op `w`" in line["error"] for line in bob.log("run"))
    assert bob.metric("moose_resident_bytes") == 0
    np.savez(cluster.folder / "bob/model.npz", w=cluster.w, b=cluster.b)
    cluster.query()
