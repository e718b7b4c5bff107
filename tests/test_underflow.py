"""An owner refuses an input that its fixed-point type would round to almost nothing."""

import numpy as np
import pytest
from graphs import Parties, graph, op, product, write

TINY = np.array([[3e-6, -1e-5], [0, 2e-5], [1e-4, 4e-7]])
REFUSAL = "too small for its fixed-point type"


def outcomes(moose, folder):
    """A real run and a simulated one."""
    return [moose(command, "graph.json", cwd=folder, check=False) for command in ("run", "check")]


@pytest.mark.parametrize("w", [TINY, TINY * 1e-20, np.tile(TINY, (1, 10_000))])
def test_it_is_refused_with_advice_that_works(moose, tmp_path, w):
    x = np.full((2, 3), 1000.0)
    write(tmp_path, graph(product()), alice_x=x, bob_w=w)
    for done in outcomes(moose, tmp_path):
        assert done.returncode == 1 and "op `w`" in done.stderr and REFUSAL in done.stderr
        assert "name no `fixed`" in done.stderr
    assert not (tmp_path / "alice/z.npy").exists()
    write(tmp_path, graph(product(), None))
    moose("run", "graph.json", cwd=tmp_path)
    np.testing.assert_allclose(np.load(tmp_path / "alice/z.npy"), np.maximum(x @ w, 0), rtol=1e-9)


def test_only_its_owner_hears_why(moose, tmp_path):
    write(tmp_path, graph(product()), alice_x=np.ones((2, 3)), bob_w=TINY)
    with Parties(moose, tmp_path) as parties:
        results = parties.run()
    for role, (status, errors) in results.items():
        assert status != 0 and (REFUSAL in errors) == (role == "bob"), errors


def with_last(value):
    w = np.tile(TINY, (1, 10_000))
    w[-1, -1] = value
    return w


@pytest.mark.parametrize(
    "w",
    [np.zeros((3, 2)), np.full((3, 2), 2.0**-16), TINY * 2, with_last(0.5)],
    ids=["zeros", "exact", "just large enough", "one ordinary element"],
)
def test_other_inputs_pass(moose, tmp_path, w):
    write(tmp_path, graph(product()), alice_x=np.ones((2, 3)), bob_w=w)
    moose("run", "graph.json", cwd=tmp_path)
    assert REFUSAL not in moose("check", "graph.json", cwd=tmp_path, check=False).stderr


LAYER = op("y", "square", "secret", "x")


@pytest.mark.parametrize(
    ("ops", "is_refused"),
    [
        ([LAYER, op("z", "add", "secret", "y", "b")], False),
        (
            [LAYER, op("row", "flip", "secret", "b"), op("z", "subtract", "secret", "row", "y")],
            False,
        ),
        ([op("z", "layer_norm", "secret", "x", "x", "b")], False),
        (
            [op("z", "cast", "bob", "b", dtype="fixed(12, 16)"), op("s", "abs", "secret", "z")],
            False,
        ),
        ([op("one", "slice", "secret", "b", stop=1), op("z", "abs", "secret", "one")], False),
        ([op("z", "add", "secret", "x", "b")], True),
        (
            [LAYER, op("s", "add", "secret", "y", "b"), op("z", "multiply", "secret", "s", "b")],
            True,
        ),
    ],
    ids=["bias", "moved bias", "bias of a norm", "cast", "element", "summand", "bias and factor"],
)
def test_a_tiny_bias_passes_where_it_is_only_that(moose, tmp_path, ops, is_refused):
    loads = [op("x", "load", "alice", key="x.npy"), op("b", "load", "bob", key="b.npy")]
    save = op("out", "save", "alice", ops[-1]["name"], key="z.npy")
    write(tmp_path, graph([*loads, *ops, save]), alice_x=np.array([1.0, 3.0]), bob_b=TINY[0])
    real, simulated = outcomes(moose, tmp_path)
    assert real.returncode == is_refused
    assert (REFUSAL in real.stderr) == (REFUSAL in simulated.stderr) == is_refused
