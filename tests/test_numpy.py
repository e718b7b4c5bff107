"""Every op against NumPy and SciPy, on a host and in secret, through real files."""

import itertools
import json

import numpy as np
import pytest
from graphs import ROOT, graph, op, write
from numpy.lib.stride_tricks import sliding_window_view
from scipy import special

rng = np.random.default_rng(0)
REAL = np.round(rng.uniform(-5, 5, (3, 4, 5)) * 4) / 4
OTHER = np.round(rng.uniform(0.5, 5, (4, 1)) * 4) / 4
WHOLE = rng.integers(-9, 9, (3, 4, 5))
LONG = rng.integers(-(2**63), 2**63, (4, 5))
BITS = rng.random((3, 4, 5)) < 0.6
IMAGE = np.round(rng.uniform(-3, 3, (2, 4, 7, 6)) * 8) / 8


def windows(x, fill):
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)], constant_values=fill)
    return sliding_window_view(padded, (3, 3), axis=(2, 3))[:, :, ::2, ::2]


def grouped_conv(x, w, b):
    halves = zip(np.split(windows(x, 0), 2, axis=1), np.split(w, 2), strict=True)
    return (
        np.concatenate([np.einsum("nchwij,ocij->nohw", *half) for half in halves], 1)
        + b[:, None, None]
    )


def dilated_conv(x, w):
    return np.einsum("nclk,ock->nol", sliding_window_view(x, 5, axis=2)[..., ::2], w)


def layer_norm(x, scale):
    return (
        (x - x.mean((1, 2), keepdims=True)) / np.sqrt(x.var((1, 2), keepdims=True) + 1e-5) * scale
    )


def cases():
    """Each is an op, its attributes, its inputs and what it should give."""

    def numpy(names, *inputs, **attributes):
        for name in names.split():
            yield name, attributes, inputs, getattr(np, name)(*inputs, **attributes)

    def written(name, function, *inputs, **attributes):
        yield name, attributes, inputs, function(*inputs)

    logic = (
        "logical_and logical_or logical_xor less less_equal greater greater_equal equal not_equal"
    )
    for x, y in (REAL, OTHER), (WHOLE, WHOLE[0, 0] | 1), (LONG, LONG[0]):
        yield from numpy(f"add subtract multiply maximum minimum {logic}", x, y)
        yield from numpy("negative abs sign square floor ceil round logical_not", x)
        yield from numpy("where", x > 0, x, y)
        yield from numpy("matmul", x, x.reshape(-1, 5)[:3].T)
        for axis in None, 0, -1:
            yield from numpy("sum max min any all argmax argmin", x, axis=axis, keepdims=axis == 0)
        yield from numpy("sort flip", x, axis=1)
        yield from numpy("cumulative_sum", x, axis=1, include_initial=True)
    for x, y in (
        (WHOLE, WHOLE[0, 0] | 1),
        (LONG, LONG[0] >> 20),
        (LONG.astype("u8"), LONG[0].astype("u8")),
    ):
        yield from numpy("floor_divide remainder bitwise_and bitwise_or bitwise_xor", x, y)
    yield from numpy("pow", WHOLE, np.arange(5) * 9)
    yield from numpy("pow", OTHER, REAL)
    yield from numpy("divide floor_divide remainder", REAL, -OTHER)
    yield from numpy("exp expm1 sin cos tanh", REAL)
    yield from numpy("reciprocal sqrt log log2 log10 log1p", OTHER)
    yield from numpy("mean", WHOLE, axis=(0, 2))
    yield from numpy("var std", REAL, axis=1, correction=1)
    yield from numpy("clip", REAL, min=-1, max=2.5)
    yield from numpy("reshape", REAL, shape=(-1, 6))
    yield from numpy("permute_dims", REAL, axes=(2, 0, 1))
    yield from numpy("squeeze", OTHER)
    yield from numpy("expand_dims", OTHER, axis=(0, -1))
    yield from numpy("broadcast_to", OTHER, shape=(2, 4, 3))
    yield from numpy("take", REAL, np.array([[0, -1], [2, 2]]), axis=1)
    yield from numpy("take", REAL, np.array(59))
    for mode in "constant", "edge", "reflect", "wrap":
        yield from numpy("pad", REAL, pad_width=[(0, 1), (5, 0), (2, 9)], mode=mode)
    yield from numpy("pad", WHOLE, pad_width=1, constant_values=-7)
    yield from numpy("zeros ones", shape=(2, 0, 3))
    yield from numpy("arange", start=9, stop=-3, step=-4)
    yield from written("identity", lambda x: x, BITS)
    yield from written("constant", lambda: np.array([[1.5], [2]]), value=[[1.5], [2]])
    yield from written("cast", lambda x: x.astype(int), REAL, dtype="int64")
    yield from written("quantise", lambda x: x, np.round(REAL * 4) / 4, dtype="fixed(8, 2)")
    yield from written(
        "block_float",
        lambda x: np.ldexp(x, -np.frexp(abs(x).max(-1, keepdims=True))[1]),
        REAL,
        dtype="fixed(12, 48)",
    )
    yield from written("shape", lambda x: np.array(x.shape), REAL)
    yield from written(
        "argsort", lambda x: np.argsort(-x, 0, stable=True), WHOLE, axis=0, descending=True
    )
    yield from written("top_k", lambda x: -np.sort(-x)[..., :2], REAL, k=2)
    yield from written("concat", lambda *xs: np.concat(xs, axis=1), REAL, WHOLE, axis=1)
    yield from written("stack", lambda *xs: np.stack(xs, -1), BITS, ~BITS, axis=-1)
    yield from written("tile", lambda x: np.tile(x, (2, 1, 3)), OTHER, repetitions=[2, 1, 3])
    yield from written(
        "slice", lambda x: x[-2:99, 3::-2], REAL, start=[-2, 3], stop=[99, None], step=[1, -2]
    )
    yield from written("one_hot", lambda x: np.eye(9, dtype=int)[x], WHOLE % 9, num_classes=9)
    yield from numpy("take_along_axis", REAL, WHOLE[:1, :2] % 8 - 4, axis=1)
    yield from numpy("median", REAL, axis=(0, 2), keepdims=True)
    yield from numpy("quantile", WHOLE, q=[0, 0.25, 0.5], axis=1)
    yield from numpy("isin", REAL, OTHER)
    yield from numpy("searchsorted", np.sort(LONG[0]), LONG)
    yield from numpy("bincount", WHOLE[0, 0] % 7, REAL[0, 0], minlength=8)
    yield from written("histogram", lambda *xs: np.histogram(*xs)[0], REAL, np.sort(OTHER[:, 0]))
    yield from written(
        "tally", lambda i, x: np.tensordot(np.eye(7)[i], x, (0, 0)), WHOLE % 7, REAL, length=7
    )
    for name, update in ("put", np.ndarray.__setitem__), ("add_at", np.add.at):

        def updated(x, indices, values, update=update):
            update(x := x.copy(), (slice(None), indices), values)
            return x

        yield from written(name, updated, REAL, WHOLE[0, 0] % 4, OTHER[0] + REAL[0, 0], axis=1)
    yield from written("select", lambda x, mask: x[..., mask], REAL, BITS[0, 0], axis=2)
    square = REAL[:, :, :4]
    definite = square @ square.mT + np.eye(4)
    yield from written("inv", np.linalg.inv, square)
    yield from written("solve", np.linalg.solve, square, OTHER)
    yield from written("det", np.linalg.det, square)
    yield from written("slogdet", lambda x: np.linalg.slogdet(x).logabsdet, square, log=True)
    yield from written("cholesky", np.linalg.cholesky, definite)
    yield from written("lstsq", lambda a, b: np.linalg.lstsq(a, b)[0], REAL[0].T, REAL[1].T)
    yield from written("eigh", lambda x: np.linalg.eigh(x).eigenvalues, square[0, :3, :3])
    yield from written("eigvalsh", np.linalg.eigvalsh, square[:, :2, :2])
    yield from written(
        "ordinal",
        lambda x: np.abs(x).view(np.int32) * np.sign(x).astype(np.int32),
        np.float32(REAL),
    )
    yield from written("rsqrt", lambda x: x**-0.5, OTHER)
    yield from written("relu", lambda x: np.maximum(x, 0), REAL)
    yield from written(
        "leaky_relu", lambda x: np.where(x > 0, x, 0.2 * x), REAL, negative_slope=0.2
    )
    yield from written("sigmoid", special.expit, REAL)
    yield from written("erf", special.erf, REAL)
    yield from written("gelu", lambda x: x * special.ndtr(x), REAL)
    yield from written("silu", lambda x: x * special.expit(x), REAL)
    yield from written("log_softmax", lambda x: special.log_softmax(x, 1), REAL, axis=1)
    keep = np.array([True, False, True, True, False])
    yield from written(
        "softmax", lambda x, mask: special.softmax(np.where(mask, x, -np.inf), -1), REAL, keep
    )
    yield from written("layer_norm", layer_norm, REAL, OTHER, axis=1)
    sliding = {"stride": 2, "padding": 1}
    yield from written(
        "conv",
        grouped_conv,
        IMAGE,
        IMAGE[0, :, :6, :3].reshape(4, 2, 3, 3),
        OTHER[:, 0],
        groups=2,
        **sliding,
    )
    yield from written("conv", dilated_conv, IMAGE[0], IMAGE[1, :, :, :3], dilation=2)
    yield from written(
        "max_pool", lambda x: windows(x, -np.inf).max((4, 5)), IMAGE, kernel=3, **sliding
    )
    yield from written("avg_pool", lambda x: windows(x, 0).mean((4, 5)), IMAGE, kernel=3, **sliding)


def run_all(moose, folder, on, cases, fixed=None):
    ops, inputs = [], {}
    for n, (name, attributes, operands, _) in enumerate(cases):
        keys = [f"in{n}x{position}" for position in range(len(operands))]
        inputs |= {f"bob_{key}": operand for key, operand in zip(keys, operands, strict=True)}
        ops += [op(key, "load", "bob", key=f"{key}.npy") for key in keys]
        ops += [
            op(f"out{n}", name, on, *keys, **attributes),
            op(f"save{n}", "save", "alice", f"out{n}", key=f"out{n}.npy"),
        ]
    write(folder, graph(ops, fixed), **inputs)
    moose("run", "graph.json", cwd=folder)
    return [np.load(folder / f"alice/out{n}.npy") for n in range(len(cases))]


@pytest.mark.parametrize(
    ("on", "fixed", "tolerance"),
    [
        ("bob", None, 1e-12),
        ("secret", None, 1e-12),
        ("secret", {"integer": 32, "fraction": 28}, 2.0 ** (4 - 28)),
    ],
    ids=["host", "floats", "fixed point"],
)
def test_every_op_agrees_with_numpy(moose, tmp_path, on, fixed, tolerance):
    on_hosts = ("select", "ordinal")
    chosen = [case for case in cases() if on == "bob" or case[0] not in on_hosts]
    for (name, attributes, _, expected), got in zip(
        chosen, run_all(moose, tmp_path, on, chosen, fixed), strict=True
    ):
        label = f"{name} {attributes}"
        assert (got.shape, got.dtype) == (np.shape(expected), expected.dtype), label
        if got.dtype.kind == "f":
            assert np.all(np.abs(got - expected) <= tolerance * np.maximum(1, np.abs(expected))), (
                label
            )
        else:
            assert np.array_equal(got, expected), label
    # So do the simulation and the run in the clear that `moose check` compares.
    assert "within the tolerance" in moose("check", ".", "--tolerance", 1e-6, cwd=tmp_path).stdout


def test_hosts_promote_and_wrap_as_numpy_does(moose, tmp_path):
    dtypes = ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"]
    pairs = [
        [np.array([100, 3, 0]).astype(dtype) for dtype in pair]
        for pair in itertools.product(dtypes, repeat=2)
    ]
    chosen = [
        (name, {}, pair, getattr(np, name)(*pair))
        for pair in pairs
        for name in ("multiply", "less")
    ]
    for (_, _, pair, expected), got in zip(
        chosen, run_all(moose, tmp_path, "bob", chosen), strict=True
    ):
        assert got.dtype == expected.dtype and np.array_equal(got, expected), pair


def test_constants_promote_as_python_scalars_do(moose, tmp_path):
    for dtype, value in ("f4", 0.1), ("i4", 7), ("i4", 0.5), ("?", 2), ("u1", 200):
        x = np.array([100, 1]).astype(dtype)
        ops = [
            op("x", "load", "bob", key="x.npy"),
            op("c", "constant", "bob", value=value),
            op("y", "add", "bob", "x", "c"),
        ]
        write(tmp_path, graph([*ops, op("out", "save", "bob", "y", key="y.npy")]), bob_x=x)
        moose("run", "graph.json", cwd=tmp_path)
        got = np.load(tmp_path / "bob/y.npy")
        assert got.dtype == (x + value).dtype and np.array_equal(got, x + value)


def test_every_array_api_op_has_a_case():
    ops = json.loads((ROOT / "docs/graph.schema.json").read_text())["properties"]["ops"]["items"][
        "oneOf"
    ]
    assert {each["properties"]["op"]["const"] for each in ops} - {case[0] for case in cases()} == {
        "load",
        "save",
        "text_hash",
        "label",
        "backward",
        "check",
        "loop",
        "random_normal",
        "random_permutation",
        "random_uniform",
        # These are tested against pandas and DuckDB.
        *("load_table", "save_table", "make_table", "to_tensor", "filter", "project", "join"),
        *("group_by", "distinct", "unique", "union", "order_by", "window"),
        "private_group_by",
    }
