"""A real graph that loads and saves each format, against the tools that own them."""

import json

import h5py
import numpy as np
import pandas as pd
from safetensors.numpy import load_file, save_file

ROLES = ["alice", "bob", "carol"]


def test_a_graph_loads_and_saves_every_format(moose, tmp_path):
    folder = tmp_path / "alice"
    folder.mkdir()
    x = np.array([1.0, -2.0, 30.0])
    pd.DataFrame({"x": x.astype(int)}).to_csv(folder / "in.csv", index=False)
    pd.DataFrame({"x": x}).to_parquet(folder / "in.parquet")
    save_file({"x": x}, folder / "in.safetensors")
    np.savez(folder / "in.npz", x=x)
    with h5py.File(folder / "in.h5", "w") as file:
        file["x"] = x
    read = {
        "csv": pd.read_csv,
        "parquet": pd.read_parquet,
        "safetensors": load_file,
        "npz": np.load,
        "h5": h5py.File,
    }
    ops = []
    for kind in read:
        ops += [
            {"name": kind, "op": "load", "on": "alice", "key": f"in.{kind}#x", "dtype": "float64"},
            {"name": f"{kind}.relu", "op": "relu", "on": "secret", "inputs": [kind]},
            {"op": "save", "on": "alice", "inputs": [f"{kind}.relu"], "key": f"out.{kind}#y"},
        ]
    placements = {role: {"kind": "host"} for role in ROLES}
    placements["secret"] = {"kind": "replicated", "parties": ROLES}
    graph = {"moose": 1, "placements": placements, "ops": ops}
    (tmp_path / "graph.json").write_text(json.dumps(graph))

    moose("run", "graph.json", cwd=tmp_path)

    for kind, reader in read.items():
        y = np.asarray(reader(folder / f"out.{kind}")["y"])
        np.testing.assert_array_equal(y, [1.0, 0.0, 30.0], err_msg=kind, strict=True)
