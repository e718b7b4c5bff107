"""What four real servers do when one of them has changed its shares."""

import json

import numpy as np
import pytest
from blake3 import blake3
from servers import Cluster, graph, op

FOUR = ["bob", "carol", "dave", "erin"]
KEEP = [op("w", "load", "bob", key="w.npy"), op("keep", "save", "secret", "w", key="w.share")]
USE = [
    op("x", "load", "alice", key="x.npy"),
    op("w", "load", "secret", key="w.share"),
    op("y", "multiply", "secret", "x", "w"),
    op("out", "save", "alice", "y", key="y.npy"),
]


@pytest.mark.parametrize("cheat", ["bob", "dave"])
def test_a_cheat_is_logged_counted_and_capped(moose, tmp_path, cheat):
    with Cluster(moose, tmp_path, FOUR) as cluster:
        np.save(tmp_path / "bob/w.npy", [1.5, -2.0])
        cluster.write_graph(graph(KEEP, FOUR))
        moose("run", "graph.json", cwd=tmp_path)
        cluster.write_graph(graph(USE, FOUR))
        servers = cluster.serve("--max-range-faults", 2, roles=FOUR)
        cluster.run([2.0, 3.0], check=True)
        assert np.load(tmp_path / "alice/y.npy").tolist() == [3.0, -6.0]

        share = tmp_path / cheat / "w.share"
        content = bytearray(share.read_bytes()[:-32])
        content[-8] ^= 1
        share.write_bytes(content + blake3(content).digest())
        for count in 1, 2:
            told = cluster.refusal(x=[2.0, 3.0])
            assert "a party cheated" in told and not any(role in told for role in FOUR)
            for server in servers:
                assert server.wait_for("run", count + 1)["outcome"] == "cheat"
                server.wait_for("a cheat was detected", count)
                assert server.metric("moose_cheats_total") == count
        assert "--max-range-faults" in cluster.refusal(x=[2.0, 3.0])


def test_four_names_import_a_model_that_four_servers_keep(moose, tmp_path):
    from skl2onnx import to_onnx
    from sklearn.neural_network import MLPRegressor

    x = np.random.default_rng(0).normal(size=(40, 6)).astype(np.float32)
    model = MLPRegressor(hidden_layer_sizes=(8,), solver="lbfgs", tol=0.1, random_state=0).fit(
        x, x[:, 0] * x[:, 1]
    )
    (tmp_path / "model.onnx").write_bytes(to_onnx(model, x[:1]).SerializeToString())
    with Cluster(moose, tmp_path, FOUR) as cluster:
        moose("import", "model.onnx", "-o", ".", "--parties", ",".join(FOUR), cwd=tmp_path)
        placements = json.loads((tmp_path / "graph.json").read_text())["placements"]
        assert placements["secret"] == {"kind": "checked", "parties": FOUR}
        assert "not caught" not in moose("inspect", tmp_path / "graph.json").stdout
        bob, *_ = cluster.serve(roles=FOUR)
        for rows in x[:3], x[3:]:
            np.save(tmp_path / "alice/X.npy", rows)
            moose("run", "graph.json", "--role", "alice", cwd=tmp_path)
            found = np.load(tmp_path / "alice/variable.npy")
            np.testing.assert_allclose(found.ravel(), model.predict(rows), atol=2e-3)
        assert bob.metric("moose_resident_bytes") > 0
