"""Servers run loops, on weights that stay resident."""

import pytest
from servers import LINEAR, Cluster, graph, op, until


def accumulating(steps, **condition):
    """`LINEAR`, with its product added up in four quarters."""
    body = [
        op("scaled", "multiply", "secret", "xw", "quarter"),
        op("more", "add", "secret", "sum", "scaled"),
    ]
    loop = {
        "name": ["y"],
        "op": "loop",
        "on": "secret",
        "index": "i",
        "steps": steps,
        "carry": [{"name": "sum", "initial": "start", "next": "more"}],
        "body": [LINEAR[3], *body],
        **condition,
    }
    before = [
        op("quarter", "constant", value=0.25),
        op("three", "constant", value=3),
        op("start", "expand_dims", "secret", "b", axis=0),
    ]
    return graph([*LINEAR[:3], *before, loop, LINEAR[-1]])


UP_TO_THREE = {"test": [op("early", "less_equal", "secret", "i", "three")], "while": "early"}


@pytest.mark.parametrize("content", [accumulating(4), accumulating(10**9, **UP_TO_THREE)])
def test_a_loop_reads_resident_weights(moose, tmp_path, content):
    with Cluster(moose, tmp_path) as cluster:
        cluster.write_graph(content)
        bob, *_ = cluster.serve()
        first = bob.audit(cluster.query())
        until(lambda: bob.metric("moose_resident_bytes") >= cluster.w.nbytes)
        second = bob.audit(cluster.query())
        assert second["bytes_sent"] < first["bytes_sent"] - cluster.w.nbytes // 2
