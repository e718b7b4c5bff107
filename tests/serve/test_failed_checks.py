"""What servers keep, count and show of a run that fails a check."""

import numpy as np
import pytest
from raw_client import CONTROL, RawClient, fields
from servers import FEATURES, LINEAR, Cluster, graph, op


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


def test_nobody_keeps_shares_of_a_failed_run_and_no_metric_shows_whose_check_it_was(cluster):
    servers = cluster.serve()
    for _ in range(3):
        cluster.refusal(x=np.full((1, FEATURES), np.nan))
    for server in servers:
        server.wait_for("run", 3)
    assert [server.metric("moose_resident_bytes") for server in servers] == [0, 0, 0]
    np.savez(cluster.folder / "bob/model.npz", w=cluster.w * np.nan, b=cluster.b)
    cluster.refusal()
    for server in servers:
        server.wait_for("run", 4)
        assert server.metric("moose_failures_total", kind="range") == 4


def hang_up_after_hearing_from(role, client):
    streams = client.agreed()
    messages = (fields(body[2]) for body in map(fields, streams[role]) if 2 in body)
    assert any(message.get(1) != CONTROL for message in messages)
    for stream in streams.values():
        stream.end()


def test_a_client_that_is_told_of_a_check_cannot_escape_the_cap_by_hanging_up(cluster):
    holds = op("holds", "greater", "secret", "b", "b")
    check = op("told", "check", "secret", "holds", message="no", tell="alice")
    cluster.write_graph(graph([LINEAR[0], LINEAR[2], holds, check]))
    servers = cluster.serve("--max-range-faults", 2)
    with RawClient(cluster) as client:
        for count in 1, 2:
            hang_up_after_hearing_from("carol", client)
            assert all(each.wait_for("run", count)["outcome"] == "lost" for each in servers)
    assert "--max-range-faults" in cluster.refusal()


def test_a_client_that_stalls_before_the_stop_cannot_find_which_server_had_failed(cluster):
    cluster.write_graph(graph([LINEAR[0], {**LINEAR[1], "bound": 1e-9}, *LINEAR[2:]]))
    servers = cluster.serve("--max-range-faults", 1, "--max-idle", 1)
    with RawClient(cluster) as client:
        assert "--max-idle" in client.agreed()["bob"].abort()
    assert "op `w`" in servers[0].wait_for("run")["error"]
    assert servers[0].metric("moose_failures_total", kind="limit") == 1
    assert "a check failed" in cluster.refusal()
