"""A real graph that loads and saves each format, against the tools that own them."""

import json

import h5py
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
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


TEXT = {
    "t.csv#x": lambda values: "x\n" + "".join(f"{value}\n" for value in values),
    "t.json": json.dumps,
}


@pytest.fixture(params=TEXT)
def text_file(request, files):
    def write(values):
        (files / request.param.split("#")[0]).write_text(TEXT[request.param](values))
        return request.param

    return write


@pytest.mark.parametrize(
    "values", [[1, 2], [1, 2.5], [True, False], [2**63, -(2**53)], []], ids=str
)
def test_no_dtype_follows_from_the_values(files, text_file, values):
    assert_array_equal(files.graph_load(text_file(values)), np.float64(values), strict=True)


def test_the_square_of_a_large_whole_number(files, text_file):
    load = {"name": "x", "op": "load", "key": text_file([4_000_000_000])}
    square = {"name": "y", "op": "multiply", "inputs": ["x", "x"]}
    files.run([load, square, {"op": "save", "inputs": ["y"], "key": "y.npy"}])
    assert np.load(files / "y.npy") == [1.6e19]


def test_what_float64_cannot_hold_needs_a_dtype(files, text_file):
    key = text_file([1, 2**53 + 1])
    assert "give the load a `dtype`" in files.graph_load(key)
    assert files.graph_load(key, dtype="int64").tolist() == [1, 2**53 + 1]
    assert files.graph_load(key, dtype="float64").tolist() == [1, 2**53]
    key = text_file(["a", "007"])
    assert "text" in files.graph_load(key)
    assert files.graph_load(key, dtype="string").tolist() == ["a", "007"]
    assert "`dtype` string" in files.graph_load(text_file(["a", "b"]))
