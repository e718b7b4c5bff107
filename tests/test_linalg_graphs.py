"""Linear algebra in `graph.json`, through the command and between real processes."""

import numpy as np
import pytest
from graphs import ROLES, Parties, graph, op, write

rng = np.random.default_rng(0)
X = np.column_stack([np.ones(50), rng.integers(18, 90, 50), rng.lognormal(11, 1, 50)])
Y = X @ [569, 12, 0.03] + rng.normal(0, 20, 50)
LOADS = [op("x", "load", "alice", key="x.npy"), op("y", "load", "bob", key="y.npy")]


def saved(*names):
    return [op(f"save_{name}", "save", "carol", name, key=f"{name}.npy") for name in names]


FIT = [*LOADS, op(["w", "misfit"], "lstsq", "secret", "x", "y"), *saved("w", "misfit")]


def test_three_processes_fit_and_diagonalise(moose, tmp_path):
    gram = [op("t", "permute_dims", "secret", "x"), op("gram", "matmul", "secret", "t", "x")]
    pairs = [op(["values", "vectors"], "eigh", "secret", "gram"), *saved("values", "vectors")]
    write(tmp_path, graph([*FIT, *gram, *pairs], None), alice_x=X, bob_y=Y)
    with Parties(moose, tmp_path) as parties:
        outcomes = parties.run()
    assert [status for status, _ in outcomes.values()] == [0, 0, 0], outcomes
    found = {path.stem: np.load(path) for path in (tmp_path / "carol").glob("*.npy")}
    np.testing.assert_allclose(found["w"], np.linalg.lstsq(X, Y)[0], rtol=1e-9)
    np.testing.assert_allclose(found["misfit"], np.linalg.lstsq(X, Y)[1], rtol=1e-9)
    _, roots, rows = np.linalg.svd(X)
    np.testing.assert_allclose(found["values"], roots[::-1] ** 2, rtol=1e-9)
    np.testing.assert_allclose(np.abs(found["vectors"]), np.abs(rows[::-1].T), atol=1e-9)
    assert "within the tolerance" in moose("check", ".", cwd=tmp_path).stdout


def test_the_page_gives_one_formula_and_one_condition(moose, tmp_path):
    write(tmp_path, graph(FIT, None), alice_x=X, bob_y=Y)
    page = moose("inspect", "graph.json", cwd=tmp_path).stdout
    assert 'misfit = lstsq(x, y, result="residuals")' in page
    assert "It fails unless the matrix has full rank" in page
    limits = moose("inspect", "graph.json", "--limits", cwd=tmp_path).stdout
    assert limits.count("the matrix has full rank, by some margin, checked in secret") == 2
    assert "the operand is positive" not in limits


@pytest.mark.parametrize("command", [["run", "graph.json"], ["check", "."]])
def test_dependent_columns_are_named_and_nothing_is_saved(moose, tmp_path, command):
    write(tmp_path, graph(FIT, None), alice_x=X[:, [0, 1, 1]] * [1, 1, 12], bob_y=Y)
    done = moose(*command, cwd=tmp_path, check=False)
    assert done.returncode != 0 and "lacks full rank" in done.stdout + done.stderr
    assert not list(tmp_path.glob("carol/*.npy"))


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (op(list("abcde"), "lstsq", "secret", "x", "y"), "has 4 results"),
        (op(["a", "b"], "eigh", "secret", "x", vectors=True), "has one result"),
        (op("a", "lstsq", "secret", "x", "y", result="x"), '"rank" or "singular_values"'),
        (op("a", "det", "linear", "x"), "needs a `dealer`"),
    ],
)
def test_mistakes(moose, tmp_path, wrong, message):
    content = graph([*LOADS, wrong, *saved("a")], None)
    content["placements"]["linear"] = {"kind": "additive", "parties": ROLES}
    write(tmp_path, content)
    assert message in moose("inspect", "graph.json", cwd=tmp_path, check=False).stderr
