"""`moose check`: ranges, errors and a type, from a simulation on sample data."""

import json
import re
import shutil
import subprocess

import numpy as np
import pytest
from graphs import ROOT, graph, op, product, write


def figures(text):
    """The largest value and the error in each row of the table, by the op's name or key."""
    header, *lines = text.split("\n\n")[0].splitlines()
    largest, error = header.index("largest"), header.index("error")
    return {
        re.match(r' *(?:save ")?([^ "]+)', line)[1]: [
            float(cell) if cell.strip() else None for cell in (line[largest:error], line[error:])
        ]
        for line in lines
    }


def test_it_names_the_op_behind_a_range_fault_and_recommends_a_type(moose, tmp_path):
    ops = [
        op("x", "load", "alice", key="x.npy"),
        op("square", "square", "secret", "x"),
        op("fourth", "square", "secret", "square"),
        op("root", "sqrt", "secret", "fourth"),
        op("out", "save", "bob", "root", key="out.npy"),
    ]
    write(tmp_path, graph(ops), alice_x=np.array([0.5, 300.0]))
    assert "op `fourth`" in moose("run", "graph.json", cwd=tmp_path, check=False).stderr
    done = moose("check", "graph.json", cwd=tmp_path, check=False)
    assert done.returncode == 1 and "op `fourth`" in done.stderr and "reaches 90000" in done.stderr
    write(tmp_path, graph(ops, json.loads("{" + done.stdout.splitlines()[-1] + "}")["fixed"]))
    assert "the sample runs" in moose("check", "graph.json", cwd=tmp_path).stdout
    assert not (tmp_path / "bob").exists()


def test_it_recommends_the_narrow_ring_where_it_is_enough(moose, tmp_path):
    write(
        tmp_path, graph(product(), None), alice_x=np.full((2, 3), 0.1), bob_w=np.full((3, 2), 7.3)
    )
    text = moose("check", "graph.json", cwd=tmp_path).stdout
    assert "Fixed point is faster" in text and "64-bit ring" in text
    assert "128-bit ring" in moose("check", "graph.json", "--tolerance", 1e-9, cwd=tmp_path).stdout


def rates(*more):
    return [
        op("cases", "load", "alice", key="cases.npy"),
        op("share", "load", "bob", key="share.npy"),
        op("rate", "multiply", "secret", "cases", "share"),
        *more,
        op("out", "save", "bob", more[-1]["name"] if more else "rate", key="out.npy"),
    ]


@pytest.mark.parametrize(
    ("ops", "cases"),
    [
        (rates(), [3e-5, 2.1e-5, 4.4e-5]),
        (rates(), [3e-5, 250.0, 17.5]),
        (rates(op("logs", "log", "secret", "rate")), [3e-7, 2.1e-7, 4.4e-7]),
    ],
)
def test_it_recommends_a_type_that_holds_small_values(moose, tmp_path, ops, cases):
    write(tmp_path, graph(ops, None), alice_cases=np.array(cases), bob_share=np.full(3, 0.9))
    advice = moose("check", "graph.json", cwd=tmp_path).stdout.splitlines()[-1]
    write(tmp_path, graph(ops, json.loads("{" + advice + "}")["fixed"]))
    moose("run", "graph.json", cwd=tmp_path)
    expected = np.array(cases) * 0.9
    expected = np.log(expected) if ops[-2]["op"] == "log" else expected
    np.testing.assert_allclose(np.load(tmp_path / "bob/out.npy"), expected, rtol=3e-3)


def test_it_recommends_floats_when_no_fixed_type_holds_the_sample(moose, tmp_path):
    data = {"alice_cases": np.array([3e-20, 1e20]), "bob_share": np.ones(2)}
    write(tmp_path, graph(rates()), **data)
    done = moose("check", "graph.json", cwd=tmp_path, check=False)
    assert done.returncode == 1 and "No fixed-point type runs" in done.stdout
    assert "Floats do" in done.stdout
    write(tmp_path, graph(rates(), None))
    text = moose("check", "graph.json", cwd=tmp_path).stdout
    assert "With floats the sample runs" in text and "keep the floats" in text


def test_it_fails_when_nothing_keeps_the_tolerance(moose, tmp_path):
    ops = rates(op("logs", "log", "secret", "rate"))
    write(tmp_path, graph(ops), alice_cases=np.linspace(2, 9, 50), bob_share=np.array(0.9))
    done = moose("check", "graph.json", "--tolerance", 1e-18, cwd=tmp_path, check=False)
    assert done.returncode == 1 and "PAST" in done.stdout and "Floats do" not in done.stdout


def test_its_verdict_is_the_same_in_any_units(moose, tmp_path):
    # In float64 the first sum is a little over zero, by the rounding of its terms.
    table = np.array([[0.1, 0.2, -0.3], [1, 2, 3.1], [4, 5, -6.2]])
    ops = rates(op("totals", "sum", "secret", "rate", axis=1))
    for unit in [1e-20, 1.0, 1e20]:
        write(tmp_path, graph(ops, None), alice_cases=table, bob_share=np.array(unit))
        assert figures(moose("check", "graph.json", cwd=tmp_path).stdout)["out.npy"][1] < 1e-12


def test_it_takes_a_sum_that_cancels_for_zero(moose, tmp_path):
    ops = rates(op("total", "sum", "secret", "rate"))
    write(tmp_path, graph(ops, None), alice_cases=np.array([0.1, 0.2, -0.3]), bob_share=np.ones(3))
    assert "within the tolerance" in moose("check", "graph.json", cwd=tmp_path).stdout


def test_it_refuses_what_cannot_fit_in_memory(moose, tmp_path):
    huge = op("huge", "zeros", "alice", shape=[2**33])
    write(tmp_path, graph([huge, op("out", "save", "alice", "huge", key="out.npy")]))
    limited = f"ulimit -v 8000000; exec '{moose.path}' check graph.json"
    done = subprocess.run(["bash", "-c", limited], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1 and "op `huge`" in done.stderr and "memory" in done.stderr


def test_it_refuses_a_secret_that_cannot_fit_in_memory(moose, tmp_path):
    ops = [
        op("x", "load", "alice", key="x.npy"),
        op("wide", "broadcast_to", "secret", "x", shape=[2**26]),
        op("total", "sum", "secret", "wide"),
        op("out", "save", "alice", "total", key="out.npy"),
    ]
    write(tmp_path, graph(ops), alice_x=np.array(True))
    limited = f"ulimit -v 3000000; exec '{moose.path}' check graph.json"
    done = subprocess.run(["bash", "-c", limited], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1 and "memory" in done.stderr, done.stderr
    assert "op `wide`" in done.stderr or "op `total`" in done.stderr


def test_it_shows_the_op_at_which_an_error_starts(moose, tmp_path):
    ops = [
        op("x", "load", "alice", key="x.npy"),
        op("twice", "add", "secret", "x", "x"),
        op("tiny", "square", "secret", "twice"),
        op("logs", "log1p", "secret", "tiny"),
        op("out", "save", "bob", "logs", key="out.npy"),
    ]
    write(tmp_path, graph(ops), alice_x=np.array([3, -5]) / 2**12)
    text = moose("check", "graph.json", cwd=tmp_path).stdout
    table = figures(text)
    assert table["twice"] == [pytest.approx(10 / 2**12, rel=0.05), 0]
    assert table["tiny"][1] > 0.3 and "PAST" in text
    assert text == moose("check", "graph.json", cwd=tmp_path).stdout


def test_its_error_is_that_of_a_real_run(moose, tmp_path):
    rng = np.random.default_rng(0)
    x, w = rng.uniform(1, 2, (200, 100)), rng.uniform(1, 2, (100, 110)) / 100
    write(tmp_path, graph(product()), alice_x=x, bob_w=w)
    predicted = figures(moose("check", "graph.json", cwd=tmp_path).stdout)["z.npy"][1]
    moose("run", "graph.json", cwd=tmp_path)
    measured = np.abs(np.load(tmp_path / "alice/z.npy") / (x @ w) - 1).max()
    assert predicted == pytest.approx(measured, rel=0.2)


@pytest.mark.parametrize("x", [-1.0, 1e-9], ids=["in the clear too", "once it is rounded"])
@pytest.mark.parametrize("tell", [{}, {"tell": "carol"}])
def test_it_gives_the_text_of_a_failed_check(moose, tmp_path, x, tell):
    ops = [
        op("x", "load", "alice", key="x.npy"),
        op("zero", "constant", value=0.0),
        op("positive", "greater", "secret", "x", "zero"),
        op("sane", "check", "secret", "positive", message="a weight is not positive", **tell),
        op("out", "save", "bob", "x", key="out.npy"),
    ]
    write(tmp_path, graph(ops), alice_x=np.array([2.0, x]))
    done = moose("check", "graph.json", cwd=tmp_path, check=False)
    assert done.returncode == 1 and "op `sane` (check): a weight is not positive" in done.stderr


@pytest.mark.parametrize(("bad", "load"), [(np.nan, {}), (5e9, {}), (7.5, {"bound": 7})])
def test_it_names_an_element_that_its_owner_would_refuse(moose, tmp_path, bad, load):
    w = np.ones((3, 2))
    w[2, 1] = bad
    write(tmp_path, graph(product(**load)), alice_x=np.ones((2, 3)), bob_w=w)
    done = moose("check", "graph.json", cwd=tmp_path, check=False)
    assert done.returncode == 1 and "op `w` (load): element (2, 1) is" in done.stderr


def test_it_blames_a_nan_and_not_the_op_that_it_would_spoil(moose, tmp_path):
    ops = [
        op("x", "load", "alice", key="x.npy"),
        op("inverse", "inv", "secret", "x"),
        op("out", "save", "bob", "inverse", key="out.npy"),
    ]
    write(tmp_path, graph(ops, None), alice_x=np.array([[1, 2], [np.nan, 4]]))
    done = moose("check", "graph.json", cwd=tmp_path, check=False)
    assert done.returncode == 1 and "op `x` (load): element (1, 0) is NaN" in done.stderr


def test_it_follows_a_shape_that_depends_on_data(moose, tmp_path):
    ops = [
        op("x", "load", "alice", key="x.npy"),
        op("keep", "load", "alice", key="keep.npy"),
        op("kept", "select", "alice", "x", "keep"),
        op("third", "reciprocal", "secret", "kept"),
        op("out", "save", "bob", "third", key="out.npy"),
    ]
    write(tmp_path, graph(ops), alice_x=np.array([0, 3.0]), alice_keep=np.array([False, True]))
    largest, error = figures(moose("check", "graph.json", cwd=tmp_path).stdout)["third"]
    assert largest == 0.333 and 0 < error < 1e-3


def test_it_adds_up_stored_shares(moose, tmp_path):
    shutil.copytree(ROOT / "tests/data/shares-v1", tmp_path, dirs_exist_ok=True)
    table = figures(moose("check", "graph.json", cwd=tmp_path).stdout)
    largest = [table[name][0] for name in ["real", "wide", "whole", "bits"]]
    assert largest == [4000, 1e9, 9.2e18, 1]


def test_it_refuses_shares_of_different_saves(moose, tmp_path):
    store = [
        op("x", "load", "alice", key="x.npy"),
        op("kept", "save", "secret", "x", key="x.share"),
    ]
    write(tmp_path, graph(store), alice_x=np.ones(2))
    assert figures(moose("check", "graph.json", cwd=tmp_path).stdout)["x.share"] == [1, 0]
    moose("run", "graph.json", cwd=tmp_path)
    earlier = (tmp_path / "bob/x.share").read_bytes()
    moose("run", "graph.json", cwd=tmp_path)
    (tmp_path / "bob/x.share").write_bytes(earlier)
    fetch = [op("x", "load", "secret", key="x.share"), op("out", "save", "bob", "x", key="x.npy")]
    write(tmp_path, graph(fetch))
    assert "different saves" in moose("check", "graph.json", cwd=tmp_path, check=False).stderr


def loop(results, steps, carries, body, **more):
    carry = [dict(zip(["name", "initial", "next"], each, strict=True)) for each in carries]
    fields = {"steps": steps, "carry": carry, "body": body, **more}
    return {"name": results, "op": "loop", "on": "secret", **fields}


def check_loop(moose, folder, the_loop, x):
    ops = [
        op("x", "load", "alice", key="x.npy"),
        op("zero", "constant", value=0.0),
        op("limit", "constant", value=100.0),
        the_loop,
        op("out", "save", "bob", the_loop["name"][0], key="out.npy"),
    ]
    write(folder, graph(ops), alice_x=np.array(x))
    return moose("check", "graph.json", cwd=folder, check=False)


SUM_ROWS = [
    op("row", "take", "secret", "x", "i", axis=0),
    op("more", "add", "secret", "sum", "row"),
]


def test_an_op_in_a_loop_shows_its_largest_value_and_error_over_all_steps(moose, tmp_path):
    total = loop(["total"], 4, [("sum", "zero", "more")], SUM_ROWS, index="i")
    # Only the second row is rounded, and the third makes the largest sum.
    table = figures(check_loop(moose, tmp_path, total, [1, 2**-18, 40, -39]).stdout)
    assert [table[name][0] for name in ["row", "more", "total"]] == [40, 41, 2]
    assert table["more"][1] == pytest.approx(2**-18, rel=0.05)
    assert table["total"][1] == pytest.approx(2**-19, rel=0.05)


@pytest.mark.parametrize("steps", [0, 1, 3])
def test_nested_loops_and_swapped_carries_are_followed_step_by_step(moose, tmp_path, steps):
    grow = [op("larger", "add", "secret", "part", "b")]
    inner = loop(["grown"], 2, [("part", "a", "larger")], grow)
    outer = loop(["first", "second"], steps, [("a", "x", "b"), ("b", "limit", "grown")], [inner])
    table = figures(check_loop(moose, tmp_path, outer, 1.0).stdout)
    a, b = 1, 100
    for _ in range(steps):
        a, b = b, a + 2 * b
    assert (table["first"], table["second"]) == ([a, 0], [b, 0])
    assert table["larger"] == ([b, 0] if steps else [None, None])


@pytest.mark.parametrize(("steps", "largest"), [(5, 120), (3, 120), (2, None)])
def test_a_loop_ends_at_its_condition_or_runs_out_of_steps(moose, tmp_path, steps, largest):
    more = {"index": "i", "test": [op("go", "less", "secret", "sum", "limit")], "while": "go"}
    total = loop(["total"], steps, [("sum", "zero", "more")], SUM_ROWS, **more)
    done = check_loop(moose, tmp_path, total, [40.0] * 5)
    if largest:
        assert figures(done.stdout)["total"] == [largest, 0]
    else:
        assert done.returncode == 1 and "still true after 2 steps" in done.stderr


def test_a_range_fault_in_a_loop_is_named_and_cured(moose, tmp_path):
    squares = loop(["last"], 5, [("y", "x", "next")], [op("next", "square", "secret", "y")])
    done = check_loop(moose, tmp_path, squares, [2.0, 1.0])
    assert done.returncode == 1 and "past a limit" in done.stderr and "4.3e9" in done.stderr
    assert "128-bit ring" in done.stdout
