"""The 22 queries of TPC-H against DuckDB, as three processes, from Parquet to Parquet."""

import os
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
os.environ.setdefault("MOOSE", str(ROOT / "target/debug/moose"))
sys.path.append(str(ROOT / "bench"))

import tpch  # noqa: E402

IS_CHECKED = "MOOSE_CHECKED" in os.environ


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Below this scale the generator repeats keys of partsupp."""
    folder = tmp_path_factory.mktemp("tpch")
    tpch.prepare(folder, 0.01)
    return folder


@pytest.mark.parametrize("number", range(1, 23))
def test_query(folder, number):
    _, rows = tpch.run(folder, number, is_checked=IS_CHECKED)
    assert rows > 0
