"""An integer is never rounded unless the load asks for floats."""

import decimal
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

LONG = 2**53 + 1


@pytest.mark.parametrize("name", ["t.csv", "t.parquet"])
def test_beside_floats(files, name):
    frame = pd.DataFrame({"id": [LONG, 2], "price": [1.25, 3]})
    getattr(frame, f"to_{name[2:]}")(files / name, index=False)
    assert "cannot hold exactly" in files.graph_load(name)
    assert "integer" in files.refusal(name)
    assert files.graph_load(name, dtype="float64").tolist() == frame.to_numpy().tolist()
    assert files.graph_load(f"{name}#id", dtype="int64").tolist() == [LONG, 2]


@pytest.mark.parametrize("name", ["t.csv#id", "t.json#id", "t.parquet#id"])
def test_beyond_64_bits(files, name):
    def write(value):
        (files / "t.csv").write_text(f"id\n{value}\n5\n")
        (files / "t.json").write_text(json.dumps({"id": [value, 5], "x": [np.nan, 1e30]}))
        column = pa.array([decimal.Decimal(value), decimal.Decimal(5)], pa.decimal128(38, 0))
        pq.write_table(pa.table({"id": column}), files / "t.parquet")

    for value in [LONG, 2**64 + 1, -(2**63) - 1]:
        write(value)
        assert "cannot hold exactly" in files.graph_load(name)
        assert files.graph_load(name, dtype="float64").tolist() == [float(value), 5]
    assert "integer" in files.refusal(name)
    for value in [2**70, 10**23]:
        write(value)
        assert files.graph_load(name).tolist() == [float(value), 5]
