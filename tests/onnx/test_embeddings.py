"""A lookup in a table sends about as much as its result, however long the table is."""

import re

import numpy as np
import pytest
from onnx.helper import make_node
from onnx_tools import make_model, normal

ROLES = {"member": [], "client": ["--parties", "bob,carol,dave"]}
IDS = {"ids": np.int64([[0, 1, 31, 32, 999, -1, -1000, 500, 500]])}


def lookup(table, axis=0):
    nodes = [make_node("Gather", ["table", "ids"], ["y"], axis=axis)]
    return make_model(nodes, IDS, ["y"], {"table": table})


@pytest.mark.parametrize("role", ROLES)
def test_the_bytes_follow_the_result_and_not_the_table(secret, role):
    def megabytes(rows):
        printed = secret.load(lookup(normal(rows, 64)), "--fixed", "12,16", *ROLES[role]).stdout
        return float(re.findall(r"([\d.]+) MB in \d+ rounds", printed)[0])

    assert megabytes(32_000) < 1.5 * megabytes(1000) < 0.1


@pytest.mark.parametrize("role", ROLES)
@pytest.mark.parametrize("options", [["--floats"], ["--fixed", "32,28"]], ids=str)
def test_each_row_is_right_and_an_index_past_the_end_fails(secret, role, options):
    secret.agrees(lookup(normal(8, 1000, 9), axis=1), IDS, *options, *ROLES[role], tolerance=1e-7)
    assert secret.start({"ids": IDS["ids"] + 1}, check=False).returncode == 1
