"""NumPy's functions that are composed of several ops, on data in its own units."""

import itertools
import re

import numpy as np
import pymoose as pm
import pytest
from players import alice, bob, carole, evaluate, rep, run

rng = np.random.default_rng(14)
DATA = {
    # Revenues, concentrations and ages.
    "X": rng.lognormal(size=(6, 3)) * [1e12, 1e-9, 40],
    "v": np.array([1.5e9, -2.25e3, 7e-4, 3.5, -0.5, 4e6]),
    "n": np.array([3, -2, 7, 1, 100, 5], np.int8),
    "B": rng.normal(size=(2, 3, 4)),
}
CASES = {
    "diagonals": """
        np.diag(X); np.diag(X, 1); np.diag(X, -4); np.diag(X, 5); np.diag(v); np.diag(n, -2);
        np.diag(v > 0, 1); np.diag(np.diag(X.T @ X)); np.diagonal(X, -1); X.diagonal(3);
        np.diagonal(B); np.diagonal(B, 1, -1, 0); np.trace(X); B.trace(0, 1, 2); np.trace(X[:1])
    """,
    "joins": """
        np.hstack([X, X[:, :1]]); np.hstack([v, 1, v[0], n]); np.hstack((B, B));
        np.hstack([np.ones((6, 1)), X]); np.append(v, 1.0); np.append(X, n); np.append(X, X[:1], 0);
        np.full_like(X, 2e-9); np.full_like(n, 2.7); np.full_like(X, X[0]); np.full_like(v, 1, bool)
    """,
    "moments": """
        np.cov(X.T); np.cov(X, v, rowvar=False, ddof=2); np.cov(v); np.cov(v, n, bias=True);
        np.corrcoef(X.T); np.corrcoef(v, n); np.corrcoef(X, rowvar=False); np.average(X, 0);
        np.average(v, weights=X[:, 1]); np.average(X, 0, n); np.average(n, weights=n);
        np.average(X, -1, X, keepdims=True); np.average(B, 1, [1, 2, 3]);
        np.average(X[:3], 0, v[:3]); np.ptp(v); np.ptp(X, 0, keepdims=True)
    """,
    "quantiles": """
        np.median(v); np.median(v[1:]); np.median(n); np.median(X, 0); np.median(B, keepdims=True);
        np.quantile(v, 0.25); np.quantile(v, [0, 0.2, 0.6, 1]); np.quantile(X, [0.1, 0.9], 0);
        np.quantile(B, [[0.3], [0.5]], -2, keepdims=True); np.percentile(n, 90);
        np.percentile(v[:1], 30); np.percentile(B, [5, 95], keepdims=True);
        np.median(B, (0, 2)); np.quantile(v, [])
    """,
    "searches": """
        np.searchsorted(np.sort(v), X); np.searchsorted(v, 3.5, "right", np.argsort(v));
        np.searchsorted([-np.inf, 3, 5], n); np.searchsorted(np.sort(n), 1000);
        np.isin(v, [3.5, 7]); np.isin(5, n); np.isin(n, n[::2], invert=True); np.isin(X, v[:0]);
        np.take_along_axis(B, B.argsort(1), 1); np.take_along_axis(X, n % 18, None);
        np.take_along_axis(X, np.array([[2, -3]]), -1)
    """,
    "counts": """
        np.bincount(n % 5, minlength=6); np.bincount(n % 3, v, 3); np.bincount(v > 0, minlength=2);
        np.histogram(B, 4, (-1, 1))[0]; np.histogram(B, 4, (-1, 1))[1];
        np.histogram(n, [1, 5, 7])[0]; np.histogram(n, 3, (-2, 7), weights=v)[0];
        np.histogram(v, [-np.inf, 0, np.inf], weights=n.astype(int))[0];
        np.histogram(B, np.sort(B[0, 0]), density=True)[0]
    """,
    "products": """
        np.prod(v); X.prod(0); np.prod(n); np.prod(v[:0]); np.prod(B, (0, -1), keepdims=True);
        np.prod(B); np.prod(v > -1e9); np.cumprod(v); X.cumprod(1); np.cumprod(B); np.cumprod(n);
        np.cumprod(v * (v != 3.5)); np.cumprod(v[:1]); np.prod(1 + np.tile(B, 5) / 100)
    """,
    "elementwise": """
        np.logaddexp(0, v[2:]); np.logaddexp(v, v[::-1]); np.logaddexp(B, B); np.logaddexp(B, -700);
        np.trunc(v); np.trunc(B * 3); np.trunc(X * 1e20)
    """,
    "contractions": """
        np.einsum("ij,ik->jk", X, X); np.einsum("i,i", v, n); np.einsum("ji", X);
        np.einsum("i->", v);
        np.einsum("ii", X[:3]); np.einsum("iji->j", B[:, :, :2]); np.einsum("i,j", v, n);
        np.einsum("bij,ki,k->jb", B, X, v); np.einsum("ij,ij->i", X, X[:1]); np.einsum(",i", 2, v);
        np.einsum("...j,...j", B, B[0]); np.einsum("i...,ik->k...", B, X[:2]);
        np.einsum("a...b,...->b...", B, v[:3]); np.einsum("i,i", v > 0, n > 50);
        np.einsum("ij,kj", X[:, :0], X[:, :0]); np.einsum("...i,i->...", v, np.arange(6.0))
    """,
    "rearrangements": """
        np.repeat(v, 2); X.repeat(3, -1); np.repeat(X, [2, 0, 1], 1); np.repeat(B, 0, 1);
        np.repeat(n, X.shape[1]); np.repeat(v[0], [3]); np.roll(v, 2); np.roll(X, -7);
        np.roll(B, (1, -1), (0, 2)); np.roll(B, 1, (1, 1)); np.roll(v[:0], 1); np.roll(X, n[1], 0);
        np.split(X, 3)[1]; np.split(B, [1, 9], -1)[1]; np.split(B, [1, 9], 2)[2];
        np.array_split(v, 4)[1]; np.array_split(v, 4)[3]; np.split(X, [X.shape[0] - 2])[1]
    """,
    "bits": """
        n & 6; 9 | n; n ^ n[::-1]; ~n; np.bitwise_and(n, n > 2); np.invert(n); n >> 1; n >> 70;
        n.astype(int) << 3; n.astype(int) << 63; n.astype(int) << 64; 1 << abs(n.astype(int));
        -(2**63) >> abs(n.astype(int)); np.right_shift(n, abs(n[::-1])); ~n.astype(np.uint64) >> 63
    """,
    "constant masks": """
        v[np.arange(6) % 2 == 0]; X[:, [True, False, True]]; B[np.eye(2, 3, dtype=bool)];
        B[..., np.zeros(4, bool)]; X[np.arange(18).reshape(6, 3) > 9]
    """,
    "lengths": "X.size * v; X.ndim * v; np.size(B, -1) * v; np.ndim(v.sum()) + v; v[:0].size + v",
}


@pytest.mark.parametrize("on", [bob, rep], ids=["host", "secret"])
@pytest.mark.parametrize("family", CASES)
def test_they_agree_with_numpy(family, on):
    cases = [case.strip() for case in CASES[family].split(";")]

    @pm.computation
    def program(
        X: pm.Argument(alice, pm.float64),
        v: pm.Argument(bob, pm.float64),
        n: pm.Argument(alice, np.int8),
        B: pm.Argument(bob, pm.float64),
    ):
        with on:
            values = [eval(case, {"np": np, "X": X, "v": v, "n": n, "B": B}) for case in cases]
        return [pm.output(f"y{at}", value, carole) for at, value in enumerate(values)]

    results = run(program, **DATA)
    for at, case in enumerate(cases):
        found, expected = results[f"y{at}"], np.asarray(eval(case, {"np": np, **DATA}))
        assert (found.shape, found.dtype.kind) == (expected.shape, expected.dtype.kind), case
        np.testing.assert_allclose(found, expected, rtol=1e-10, atol=0, err_msg=case)


@pytest.mark.parametrize("on", [bob, rep], ids=["host", "secret"])
def test_long_arrays_are_written_and_searched_by_sorting(on):
    def program(x, i, edges):
        slots = i % x.shape[0]
        found = [np.bincount(slots, x[i], 200), np.bincount(slots, minlength=200), x[i]]
        found += [np.searchsorted(edges, x, "right"), np.isin(x, edges), np.histogram(x, edges)[0]]
        found += [np.take_along_axis(x, i, 0), np.quantile(x, [0.5, 0.01, 0.99]), np.median(i)]
        put, added, counted = x.copy(), x.copy(), i.copy()
        put[i] = i / 4
        np.add.at(added, i, x[i] / 8)
        np.add.at(counted, i, i)
        return np.hstack([*found, put, added, counted])

    x = rng.normal(size=200) * 10.0 ** rng.integers(-30, 30, 200)
    arrays = x, rng.integers(-200, 200, 300), np.sort(np.append(x[:150], x[:20]))
    found = evaluate(lambda *arrays: program(*(x.copy() for x in arrays)), *arrays, on=on)
    np.testing.assert_allclose(found, program(*arrays), rtol=1e-14, atol=0)


@pytest.mark.parametrize("count", [11, 400])
def test_a_computed_value_that_ties_with_an_edge_is_on_it(count):
    def program(x):
        tenths = np.arange(count) / 10
        return np.hstack([np.histogram(x / 10, tenths)[0], np.isin(x / 10, tenths)])

    x = np.arange(float(count))
    np.testing.assert_array_equal(evaluate(program, x), program(x))


def test_a_public_table_is_read_at_a_secret_index():
    table, i = rng.normal(size=(5, 2)), np.array([4, 0, -2])
    np.testing.assert_allclose(evaluate(lambda i: pm.take(table, i, 0), i), table[i])
    with pytest.raises((TypeError, pm.MooseError), match=r"pm\.take"):
        evaluate(lambda i: table[i], i)


@pytest.mark.parametrize("on", [bob, rep], ids=["host", "secret"])
def test_writes_through_constant_masks_shifts_and_parts(on):
    def program(x):
        x, mask = x.copy(), np.array([True, False, True, False])
        x[:, mask] = x[:, :2] * 10
        x[mask[:3]] += x[1]
        x[x > 50] >>= 2
        x[mask[1:]] <<= 1
        np.split(x, 2, 1)[1][0] = 7
        return x

    x = np.arange(12).reshape(3, 4)
    np.testing.assert_array_equal(evaluate(program, x, on=on), program(x))


def test_a_host_shifts_and_inverts_in_the_dtype_of_its_array():
    def program(x):
        return np.stack([~x, x << 7, x << 8, x >> 7, x >> 9, x << (x % 11), x >> (x % 11)])

    for dtype in np.int8, np.uint8:
        x = np.array([1, 10, 107, -128, -3]).astype(dtype)
        found = evaluate(program, x, on=alice)
        assert found.dtype == dtype and (found == program(x)).all()


def test_at_gives_updated_copies():
    x, i = np.array([1.5, -2, 4]), np.array([2, 0, 2])
    found = evaluate(
        lambda x, i: np.stack([x.at[i].set(x), x.at[i].add(x), x.at[1:].add(1), x]), x, i
    )
    np.testing.assert_array_equal(found, [[-2, -2, 4], [-0.5, -2, 9.5], [1.5, -1, 5], x])


def test_products_of_whole_numbers_are_exact():
    x = np.arange(1.0, 19) * (-1) ** np.arange(18)
    found = evaluate(lambda x: np.append(x.cumprod(), x.prod()), x)
    np.testing.assert_array_equal(found, np.append(x.cumprod(), x.prod()))


def test_they_work_in_fixed_point_and_in_a_loop():
    def summary(x):
        return np.hstack([x.prod(), x.cumprod(), np.quantile(x, 0.3), np.cov(x), np.diag(x)[1]])

    def twice(x):
        return pm.fori_loop(0, 2, lambda _, y: y.cumprod() / np.median(y), x)

    x = np.array([1.5, -2, 0.25, 3])
    np.testing.assert_allclose(evaluate(summary, x, cast=pm.fixed(12, 16)), summary(x), atol=1e-3)
    once = x.cumprod() / np.median(x)
    np.testing.assert_allclose(evaluate(twice, x), once.cumprod() / np.median(once))


def test_a_host_keeps_nan_and_infinity():
    def summary(x):
        return np.hstack([np.median(x, 1), np.quantile(x[:1], 0.1), np.logaddexp(x, x).ravel()])

    x = np.array([[1, np.nan, 2], [-np.inf, np.inf, np.inf]])
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(evaluate(summary, x, on=alice), summary(x))


def test_a_shape_unpacks_and_gives_constructors_their_lengths():
    def ridge(x):
        n, k = x.shape
        return x.T @ x / n + pm.eye(k) + pm.eye(n, k, -1)[:3]

    x = DATA["B"][0].T
    expected = x.T @ x / 4 + np.eye(3) + np.eye(4, 3, -1)[:3]
    np.testing.assert_allclose(evaluate(ridge, x), expected)
    with pytest.raises(pm.MooseError, match="does not have 2 lengths"):
        evaluate(ridge, DATA["B"])


def test_a_declared_shape_gives_the_number_of_axes():
    @pm.computation
    def program(x: pm.Argument(alice, pm.float64, shape=[-1, 3])):
        assert x.ndim == 2
        with rep:
            return pm.output("y", np.diag(x) * sum(x.shape), carole)

    np.testing.assert_allclose(run(program, x=DATA["X"])["y"], np.diag(DATA["X"]) * 9)


def test_a_diagonal_is_a_view_that_cannot_be_written():
    def follows(x):
        view = x.diagonal()
        x *= 2
        return view

    np.testing.assert_allclose(evaluate(follows, DATA["X"]), DATA["X"].diagonal() * 2)
    with pytest.raises(ValueError, match="read-only"):
        evaluate(lambda x: x.diagonal().fill(0), DATA["X"])


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: np.ones(x.shape[0]), "pm.ones"),
        (lambda x: np.zeros((x.shape[0], 1)), "pm.zeros"),
        (lambda x: np.zeros(x.shape), "pm.zeros"),
        (lambda x: np.eye(x.shape[1]), "pm.eye"),
        (lambda x: np.arange(x.shape[0]), "pm.arange"),
        (lambda x: range(x.shape[0]), "pm.fori_loop"),
        (lambda x: int(0.9 * x.shape[0]), "astype"),
        (lambda x: len(x), r"x\.shape\[0\]"),
        (lambda x: list(x.shape), "give the Argument a `shape`"),
        (lambda x: np.diag(x[None]), "one axis or two"),
        (lambda x: np.hstack([x[:1], x[0]]), "vectors with matrices"),
        (lambda x: np.einsum("i", x), "an axis for each"),
        (lambda x: np.einsum("ii", x), "differ in length"),
        (lambda x: np.einsum("ij,ij", x, x.T), "broadcast"),
        (lambda x: np.einsum("ij->k", x), "must be an operand's"),
        (lambda x: np.einsum("...j->j", x), "needs the `...`"),
        (lambda x: np.split(x, 3), "equal length"),
        (lambda x: np.repeat(x, [1, 2], 0), "a count for each"),
        (lambda x: np.repeat(x, x.argmax()), "not data"),
        (lambda x: x[[True, False]], "shape of what it picks"),
        (lambda x: x >> 1, "for integers"),
        (lambda x: x.argsort() << -1, "negative"),
        (lambda x: np.cov(x[None]), "at most two axes"),
        (lambda x: np.cov(x, aweights=x[0]), "aweights"),
        (lambda x: np.corrcoef(x * 0 + 0.1), "domain|zero"),
        (lambda x: np.average(x, weights=x[0]), "the weights need"),
        (lambda x: np.average(x, 0, x.T), "the weights need"),
        (lambda x: np.quantile(x, 50), "range"),
        (lambda x: np.quantile(x, x[0]), "must be numbers"),
        (lambda x: np.quantile(x, 0.5, method="lower"), "'linear'"),
        (lambda x: np.median(x[:0]), "no elements"),
        (lambda x: np.bincount(x[0] > 1), "needs `minlength`"),
        (lambda x: np.bincount(x.argmax(1) + 1, minlength=1), "indices are in range"),
        (lambda x: np.histogram(x, 5), "`range`"),
        (lambda x: np.histogram(x, [0, 2, 1])[0], "ascending"),
        (lambda x: np.histogram(x, x[0, ::-1])[0], "ascending"),
        (lambda x: np.searchsorted(x[0], x), "ascending"),
        (lambda x: np.take_along_axis(x, x.argsort() + 1, 1), "indices are in range"),
        (lambda x: np.linalg.inv(x @ x.T), "singular.*use lstsq"),
    ],
)
def test_what_cannot_be_honoured_says_why(function, message):
    with pytest.raises((TypeError, ValueError, pm.MooseError)) as caught:
        evaluate(function, DATA["X"][:4])
    # The lines after the first quote this file, patterns and all.
    assert re.search(message, str(caught.value).splitlines()[0])


@pytest.mark.parametrize("on", [alice, rep])
def test_every_order_of_a_filters_axes(on):
    x = np.arange(3 * 5 * 37 * 70).reshape(3, 5, 37, 70)
    orders = list(itertools.permutations(range(4)))
    found = evaluate(lambda x: np.stack([x.transpose(it).ravel() for it in orders]), x, on=on)
    assert np.array_equal(found, [x.transpose(it).ravel() for it in orders])
