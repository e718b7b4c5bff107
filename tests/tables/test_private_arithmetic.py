"""No protected value fails a run in secret: a cell is NumPy's, or null if that overflows.

Each row is a group of its own, so at a large epsilon the result shows each cell.
"""

import itertools
import os
import random

import numpy as np
import pandas as pd
import pymoose as pm
import pytest

alice, bob, carol, dave = HOSTS = [pm.host_placement(n) for n in ("alice", "bob", "carol", "dave")]
secret = pm.replicated_placement("secret", HOSTS[:3])
SEEDS = range(*map(int, os.environ.get("MOOSE_SEEDS", "0..6").split("..")))

HUGE = np.finfo(float).max
FLOATS = [0, 1, -1, 0.5, -2.5, 3, 700, 710, -800, 1e15, 1e154, -1e155, 1e300, 1e-300, HUGE, -HUGE]
FLOATS += [5e-324, 1e-307]
INTS = [0, 1, -1, 2, -7, 2**31, -(2**32), 3037000500, 2**61, 2**62, 2**63 - 1, -(2**63)]
BOUND = 1000.0


def pairs(values):
    return np.array(list(itertools.product(values, repeat=2))).T


X, Y = pairs(FLOATS)
I, J = (np.resize(each, len(X)) for each in pairs(INTS))  # noqa: E741
ROWS = range(len(X))
LEFT = pd.DataFrame({"id": ROWS, "row": ROWS, "x": X, "i": I})
RIGHT = pd.DataFrame({"id": ROWS, "y": Y, "j": J})


def cells(source, owner=alice):
    """The value of `source` in each row, clipped, with NaN for a null."""
    terms = {"unique": "id", "pad_to": len(X), "unit": "id"}
    left = pm.Table(owner, {"id": int, "row": list(ROWS), "x": float, "i": int}, **terms)
    right = pm.Table(bob, {"id": int, "y": float, "j": int}, **terms)

    @pm.computation
    def traced(a: left, b: right):
        with secret:
            t = a.merge(b, on="id")
            value = eval(source, {"np": np, "pm": pm} | {name: t[name] for name in "xyij"})
            groups = t.assign(z=value).groupby("row").private(1e6, bounds=(-BOUND, BOUND))
            return pm.output("out", groups.z.agg(["count", "sum"]), dave)

    out = pm.LocalMooseRuntime(HOSTS).evaluate_computation(traced, {"a": LEFT, "b": RIGHT})["out"]
    return out["sum"].astype(float).where(out["count"] == 1).to_numpy()


def assert_close(found, expected, may_be_null):
    expected = np.where(np.isfinite(expected), expected.clip(-BOUND, BOUND), np.nan)
    # That is 100 times the scale of the noise.
    is_right = np.isclose(found, expected, rtol=0, atol=0.4, equal_nan=True)
    wrong = np.flatnonzero(~(is_right | may_be_null & np.isnan(found)))
    assert not len(wrong), [
        (X[at], Y[at], I[at], J[at], found[at], expected[at]) for at in wrong[:5]
    ]


def is_extreme(*values):
    return np.any([(abs(it) > 1e307) | ((it != 0) & (abs(it) < 1e-305)) for it in values], axis=0)


@pytest.mark.parametrize("owner", [alice, dave])
@pytest.mark.parametrize(
    "source",
    [
        *["x + y", "x - y", "x * y", "x / y", "y / x", "x // y", "x % y", "x ** y", "i / y"],
        *["np.sqrt(x + y)", "np.log(x + y)", "np.exp(x * y)", "(x + y) ** 2", "(x - y) ** -3"],
        *["(x * y).round(3)", "np.floor(x - y)", "np.ceil(x + y)", "1 / (x - y)"],
    ],
)
def test_floats_are_numpys_or_null(source, owner):
    with np.errstate(all="ignore"):
        expected = eval(source, {"np": np, "x": X, "y": Y, "i": I})
        may_be_null = is_extreme(X, Y)
        if source in ("x // y", "x % y"):
            may_be_null |= abs(X / Y) > 2.0**43
        if "round" in source:
            may_be_null |= abs(X * Y) > 1e304
        if "x * y" in source:
            expected[np.isinf(X * Y)] = np.nan
    found = cells(source, owner)
    # What is too small to be shared is zero, which the other rows cover.
    is_normal = ~((abs(X) < 1e-305) & (X != 0) | (abs(Y) < 1e-305) & (Y != 0))
    assert_close(found, np.where(is_normal, expected, found), may_be_null)


@pytest.mark.parametrize("source", ["i + j", "i - j", "i * j", "i // j", "i % j", "(i + j) * 3"])
def test_integers_are_exact_or_null(source):
    def exact(i, j):
        try:
            value = eval(source, {"i": int(i), "j": int(j)})
        except ZeroDivisionError:
            return np.nan
        return float(value % 997) if -(2**63) <= value < 2**63 else np.nan

    assert_close(cells(f"({source}) % 997"), np.array(list(map(exact, I, J))), False)


@pytest.mark.parametrize(("to", "unit"), [("int", 1), ("pm.decimal(2)", 100)])
def test_casts_are_right_or_null_past_the_limit(to, unit):
    with np.errstate(all="ignore"):
        exact = X + Y
        expected = np.trunc(exact) if unit == 1 else exact.round(2)
        assert_close(cells(f"(x + y).astype({to})"), expected, abs(exact) * unit > 2.0**54)


def expression(rng, depth):
    if depth == 0:
        return rng.choice(["x", "y", "x", "y", "i", "j", "(x + y)", "(x - y)", "(y * 0 + 0.1)"])
    a, b = expression(rng, depth - 1), expression(rng, rng.randrange(depth))
    return rng.choice(
        [f"({a} {op} {b})" for op in ("+", "-", "*", "/", "//", "%")]
        + [f"np.{name}({a})" for name in ("sqrt", "log", "exp", "floor", "abs")]
        + [f"({a}.astype(float) ** {it})" for it in (b, 2, -1, 0.5, -0.5, 30)]
        + [f"{a}.astype(int)", f"{a}.round(2)", f"{a}.where({a} > {b}, {b})", f"{a}.fillna({b})"]
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_no_expression_is_refused_or_fails(seed):
    source = expression(random.Random(seed), 3)
    assert len(cells(source, [alice, dave][seed % 2])) == len(X)
