"""A table's columns are matched by name, or it is refused."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pymoose as pm
import pytest
from parties import HOSTS, alice, assert_close, bob, rep, run

FRAME = pd.DataFrame({"income": [10.0, 20.0], "name": ["a", "b"], "age": [3, 4]})
ORDERED = FRAME[["age", "income"]].to_numpy()
WEIGHTS = np.array([1.0, 100.0])


def score(**declared):
    @pm.computation
    def comp(x: pm.Argument(alice, pm.float64, **declared)):
        with rep:
            return pm.output("y", x @ WEIGHTS, bob)

    return comp


@pytest.mark.parametrize(
    "x", [FRAME, pa.Table.from_pandas(FRAME), ORDERED, pd.DataFrame(ORDERED)], ids=type
)
def test_declared_columns_are_matched_by_name(x):
    assert_close(run(score(columns=["age", "income"]), x=x)["y"], ORDERED @ WEIGHTS)


def test_a_row_is_matched_too():
    row = FRAME[["income", "age"]].iloc[0]
    assert_close(run(score(columns=["age", "income"]), x=row)["y"], ORDERED[0] @ WEIGHTS)


@pytest.mark.parametrize(
    ("x", "declared", "message"),
    [
        (FRAME[["income", "age"]], {}, "names no columns"),
        (pa.table({"income": [1.0], "age": [2.0]}), {}, "names no columns"),
        (FRAME, {"columns": ["age", "wage"]}, "one column called 'wage'"),
        (FRAME[["age", "age", "income"]], {"columns": ["age", "income"]}, "called 'age'"),
        (np.ones((2, 3)), {"columns": ["age", "income"]}, "needs 2 columns"),
    ],
)
def test_what_cannot_be_matched_is_refused(x, declared, message):
    with pytest.raises(pm.MooseError, match=message):
        run(score(**declared), x=x)


def test_a_stored_table_keeps_its_names():
    @pm.computation
    def comp():
        return pm.load("t", columns=["age", "income"], placement=alice)

    runtime = pm.LocalMooseRuntime(HOSTS, {alice: {"t": FRAME[["income", "age"]]}})
    assert_close(runtime.evaluate_computation(comp)["output_0"], ORDERED)


def test_a_saved_graph_reads_the_table_from_a_file(moose, tmp_path):
    score(columns=["age", "income"]).save(tmp_path / "graph.json")
    (tmp_path / "alice").mkdir()
    FRAME.to_csv(tmp_path / "alice/x.csv", index=False)
    moose("run", tmp_path / "graph.json")
    assert_close(np.load(tmp_path / "bob/y.npy"), ORDERED @ WEIGHTS)
    again = pm.MooseComputation.from_disk(tmp_path / "graph.json")
    assert_close(run(again, x=FRAME)["y"], ORDERED @ WEIGHTS)
