"""The gradient of every op against JAX's: on a host, in secret floats and in fixed point."""

import collections
import functools
import inspect
import json

import jax
import numpy as np
import pymoose as pm
import pytest
from gradient_cases import CASES, draw, function
from graphs import graph, op, write
from players import alice, assert_close, bob, carole, rep, run

jax.config.update("jax_enable_x64", True)
# These programs are tiny, so compiling them is all the time that JAX takes.
jax.config.update("jax_disable_most_optimizations", True)

WITHOUT_GRADIENTS = """
shape zeros ones arange ordinal select one_hot floor ceil round sign floor_divide any all argmax
argmin argsort searchsorted isin less less_equal greater greater_equal equal not_equal logical_and
logical_or logical_xor logical_not bitwise_and bitwise_or bitwise_xor text_hash label
"""


def computation(body, arrays, fixed=None, on=rep):
    """`body` of arrays that alice and bob own in turn. carole gets each of its results."""

    def traced(*values):
        with on:
            return [pm.output(str(at), y, carole) for at, y in enumerate(body(*values))]

    traced.__signature__ = inspect.Signature(
        inspect.Parameter(
            f"x{at}",
            inspect.Parameter.POSITIONAL_ONLY,
            annotation=pm.Argument([alice, bob][at % 2], array.dtype),
        )
        for at, array in enumerate(arrays)
    )
    return pm.computation(traced, fixed=fixed)


def results(body, arrays, fixed=None, on=rep):
    return run(computation(body, arrays, fixed, on), **{f"x{at}": x for at, x in enumerate(arrays)})


def gradient_of(case, grad, in_jax):
    """The gradient of a weighted sum of the case's result. The weights are its last argument."""
    operands, f = case.rpartition("; ")[2].split(), function(case, in_jax)
    reals = [at for at, operand in enumerate(operands) if operand[0] != "i"]
    return grad(lambda *args: (f(*args[:-1]) * args[-1]).sum(), reals)


@functools.cache
def arrays_and_expected(case):
    random = np.random.default_rng(len(case))
    arrays = [draw(random, operand) for operand in case.rpartition("; ")[2].split()]
    shape = jax.eval_shape(function(case, True), *arrays).shape
    arrays.append(np.asarray(random.integers(1, 9, shape) * random.choice([-0.25, 0.25], shape)))
    return arrays, jax.jit(gradient_of(case, jax.grad, True))(*arrays)


@pytest.mark.parametrize("case", CASES)
def test_each_op_as_in_jax(case):
    arrays, expected = arrays_and_expected(case)
    for on, fixed, tolerance in (
        (bob, None, 1e-11),
        (rep, None, 1e-9),
        (rep, pm.fixed(12, 16), 2e-3),
    ):
        found = results(gradient_of(case, pm.grad, False), arrays, fixed, on)
        for got, wanted in zip(found.values(), expected, strict=True):
            assert got.shape == wanted.shape
            scale = max(1.0, float(np.abs(wanted).max()))
            np.testing.assert_allclose(got, wanted, 0, tolerance * scale, err_msg=f"{on} {fixed}")


def test_every_op_that_has_a_gradient_has_a_case():
    covered = set()
    for case in CASES:
        graph = computation(gradient_of(case, pm.grad, False), arrays_and_expected(case)[0])
        ops = json.loads(pm.trace(graph).to_textual())["ops"]
        covered |= {op["of"]["op"] for op in ops if op["op"] == "backward"}
    assert pm.ops.DEFINITIONS.keys() - covered == set(WITHOUT_GRADIENTS.split())


X, W = np.random.default_rng(0).normal(size=(2, 3, 3))


def test_structures_argnums_and_aux_as_in_jax():
    Layer = collections.namedtuple("Layer", "weights bias")

    def loss(params, x, unused, scale=1.0):
        layer, (gain,) = params["layer"], params["rest"]
        y = (x @ layer.weights + layer.bias) * gain
        return (y * y).mean() * scale, {"y": y}

    def all_results(library, x, w):
        params = {"layer": Layer(w, w[0]), "none": None, "rest": [0.5]}
        both = library.value_and_grad(loss, (0, -2, 2), has_aux=True)
        (value, aux), (of_params, of_x, of_unused) = both(params, x, w, scale=3.0)
        assert type(of_params["layer"]) is Layer and of_params["none"] is None
        of_w, again = library.grad(loss, 1, has_aux=True)(params, w, x)
        leaves = [*of_params["layer"], *of_params["rest"]]
        return [value, aux["y"], *leaves, of_x, of_unused, of_w, again["y"]]

    found = results(functools.partial(all_results, pm), [X, W])
    for got, wanted in zip(found.values(), all_results(jax, X, W), strict=True):
        assert_close(got, wanted, 1e-9)


def test_through_a_loop_and_inside_one():
    def loss(w, x, loop):
        return loop(0, 3, lambda i, h: h @ w * 0.5 + x[i], x[0]).sum() + loop(0, 0, None, w).sum()

    def trained(library, loop, x, w):
        def step(i, w):
            # The row is picked by an index that only the run knows.
            return w - 0.1 * library.grad(lambda w: loss(w, x, loop) + (w[i] ** 2).sum())(w)

        return [loop(0, 3, step, w)]

    def plainly(lower, upper, body, value):
        return functools.reduce(lambda value, i: body(i, value), range(lower, upper), value)

    def in_moose(lower, upper, body, value):
        return pm.fori_loop(lower, upper, body or (lambda _, x: x), value)

    found = results(functools.partial(trained, pm, in_moose), [X, W])["0"]
    assert_close(found, trained(jax, plainly, X, W)[0], 1e-9)


def test_a_slice_that_moves_with_a_loop():
    def total(w):
        def step(i, total):
            return total + pm.grad(lambda w: (w[:, i : i + 2] ** 2).sum())(w)

        return [pm.fori_loop(0, 2, step, np.zeros((3, 3)))]

    assert_close(results(total, [W], pm.fixed(12, 16))["0"], 2 * W * [1, 2, 1], 1e-3)


def test_a_mean_over_many_rows_costs_no_precision_and_no_range():
    random = np.random.default_rng(1)
    x, w = random.normal(size=(20_000, 2)).round(2), np.array([[0.5, -1.0], [0.25, 1.0]])

    def gradient(library, x, w):
        def loss(w):
            hidden = x @ w
            return (hidden * hidden).mean() + (hidden @ w).mean() / 3

        return [library.grad(loss)(w)]

    found = results(functools.partial(gradient, pm), [x, w], pm.fixed(12, 16))["0"]
    assert_close(found, gradient(jax, x, w)[0], 1e-4)


def test_the_backward_pass_of_relu_and_pooling_compares_nothing():
    x = np.random.default_rng(2).normal(size=(2, 4, 16, 16))

    def sent(layer):
        def loss(x, w):
            return (layer(x) * w).sum()

        def cost(f):
            found = results(lambda x, w: [f(x, w)], [x, x[..., ::2, ::2]], pm.fixed(12, 16))
            return sum(it.bytes_sent for it in found.report.values())

        return cost(loss), cost(
            lambda x, w: sum(part.sum() for part in pm.value_and_grad(loss)(x, w))
        )

    forward, both = sent(lambda x: pm.max_pool(pm.relu(x), 2))
    assert (forward, both) == sent(lambda x: pm.relu(pm.max_pool(x, 2)))
    # Each element's gradient is one choice by a known bit: 2 x 32 bits, and a resharing.
    assert (both - forward) * 8 < 200 * x.size


def test_no_gradient_reaches_a_host_that_prepared_a_value():
    @pm.computation
    def gradient(x: pm.Argument(alice, pm.float64), w: pm.Argument(bob, pm.float64)):
        def loss(w):
            with bob:
                prepared = np.exp(w)
            with rep:
                return (prepared * x).sum()

        return pm.output("g", pm.grad(loss)(w), carole)

    ops = json.loads(pm.trace(gradient).to_textual())["ops"]
    assert {op["on"] for op in ops if op["op"] == "backward"} == {"rep"}
    assert_close(run(gradient, x=X, w=W)["g"], X * np.exp(W), 1e-9)


def on_two_hosts(w):
    with alice:
        y = w * w
    with bob:
        return y.sum()


def through_a_table(w):
    return pm.table({"w": w[0]}).w.to_tensor().sum()


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (lambda w: w * w, "a loss must be one number"),
        (lambda w: (w > 0).sum(), "a loss must be one float"),
        (lambda w: (w.sum(), w), "has_aux=True"),
        (lambda w: np.log(w).sum(), "outside its domain"),
        (lambda w: np.sqrt(w * 0).sum(), "not zero"),
        (
            lambda w: pm.while_loop(lambda x: x < 1, lambda x: x * 2, w.sum(), 9),
            "through this loop",
        ),
        (on_two_hosts, "would show alice something new"),
        (through_a_table, "tables have no gradients"),
    ],
)
def test_what_has_no_gradient_says_why(loss, message):
    with pytest.raises((TypeError, pm.MooseError), match=message):
        results(lambda w: [pm.grad(loss)(w)], [W])


def test_a_matrix_that_is_transposed_twice_is_multiplied_as_it_is():
    def products(x, w):
        # Four like steps are run as one, after which the plan is simplified a second time.
        return [(x @ x.T) @ w.T.T, *(x[row] * w[row] for row in (0, 1, 2, slice(1)))]

    assert_close(results(products, [X, W], pm.fixed(12, 16))["0"], X @ X.T @ W, 1e-3)


def test_a_rehearsal_and_the_page_cover_gradients(moose, tmp_path):
    def gradient(x, w):
        return [pm.grad(lambda w: np.log(pm.sigmoid(pm.relu(x @ w))).mean())(w)]

    computation(gradient, [X, W], pm.fixed(12, 16)).save(tmp_path / "graph.json")
    for owner, name, value in ("alice", "x0", X), ("bob", "x1", W):
        (tmp_path / owner).mkdir()
        np.save(tmp_path / owner / f"{name}.npy", value)
    assert "within the tolerance" in moose("check", ".", "--tolerance", 1e-2, cwd=tmp_path).stdout
    page = moose("inspect", "graph.json", cwd=tmp_path).stdout
    assert 'of={"op":"matmul"}, input=1' in page and "unless the gradient is finite" in page
    # The gradient of the weights sums over alice's rows, and has an element for each of bob's.
    assert "A VALUE FOR EACH ROW of bob's data" in page and "ROW of alice's" not in page


@pytest.mark.parametrize(
    ("of", "wanted", "inputs"),
    [("stack", 2, "x one one one one"), ("divide", 1, "mask x one"), ("maximum", 1, "x mask one")],
)
def test_the_page_warns_of_a_gradient_that_is_one_row(moose, tmp_path, of, wanted, inputs):
    (tmp_path / "alice").mkdir()
    np.save(tmp_path / "alice/x.npy", [11.0, 22, 33, 44])
    ops = [
        op("x", "load", "alice", key="x.npy", shape=[4], dtype="float64"),
        op("one", "constant", "secret", value=0.5),
        op(
            "mask", "constant", "secret", value=[0.0, 0, 1, 0] if of == "divide" else [2.0, 2, 0, 2]
        ),
        op("row", "backward", "secret", *inputs.split(), of={"op": of}, input=wanted),
        op("out", "save", "bob", "row", key="out.npy"),
    ]
    write(tmp_path, graph(ops))
    moose("run", "graph.json", cwd=tmp_path)
    assert abs(np.load(tmp_path / "bob/out.npy")) == pytest.approx(
        132 if of == "divide" else 33, 1e-3
    )
    assert "!! CHOSEN ROWS" in moose("inspect", "graph.json", cwd=tmp_path).stdout
