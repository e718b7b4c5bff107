"""Any order of nodes, any batch and any axis, and tensors that cannot fit."""

import resource
import subprocess

import numpy as np
import onnx
import pytest
from onnx_tools import assert_close, chain, make_model, normal, reference, typed
from onnxruntime.transformers.float16 import convert_float_to_float16

F = np.float32
X = {"x": normal(3, 4)}


def test_nodes_in_any_order(secret):
    nodes = chain("h = MatMul x w; r = Relu h; s = Add r h; y = Softmax s")
    secret.agrees(make_model(nodes[::-1], X, ["y"], {"w": normal(4, 2)}), X)


def test_onnxruntimes_float16_converter(secret):
    model = make_model(chain("h = MatMul x w; y = Relu h"), X, ["y"], {"w": normal(4, 2)})
    model.graph.output[0].type.CopyFrom(typed(1, "batch", 2))
    model = convert_float_to_float16(model, keep_io_types=True)
    assert model.graph.node[0].op_type == "MatMul"
    secret.agrees(model, X, tolerance=3e-3)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("a = Add x y; y = Relu a", "cycle"),
        ("y = Relu x; y = Neg x", "made twice"),
        ("y = Add x absent", 'no node makes its input "absent"'),
    ],
)
def test_nodes_in_no_order(secret, text, words):
    assert words in secret.refusal(make_model(chain(text), X, ["y"]))


@pytest.mark.parametrize(
    ("width", "after"),
    [(1, "Identity s"), (1, "Sigmoid s"), (3, "Softmax s"), (3, "MatMul s v"), (1, "Reshape s to")],
)
def test_a_squeezed_batch_runs_for_one_row_and_for_many(secret, width, after):
    weights = {"w": normal(4, width), "v": normal(3, 2), "to": np.int64([-1, 1])}
    model = make_model(chain(f"h = MatMul x w; s = Squeeze h; y = {after}"), X, ["y"], weights)
    secret.load(model)
    for rows in (1, 2, 5):
        secret.check(model, {"x": normal(rows, 4)})


def test_an_op_that_needs_the_squeezed_axis_refuses_one_row(secret):
    nodes = chain("s = Squeeze x; y = Flatten s")
    secret.agrees(make_model(nodes, X, ["y"]), X)
    assert "a squeeze leaves other axes" in secret.start({"x": normal(1, 4)}, check=False).stderr


def test_the_batch_may_be_any_axis(secret):
    ports = {"x": typed(1, "batch", 4), "state": typed(1, 3, "batch", 4)}
    model = make_model(chain("y = Add x state"), ports, ["y"])
    secret.agrees(model, {"x": normal(5, 4), "state": normal(3, 5, 4)})


@pytest.mark.parametrize(
    ("text", "axis"),
    [
        ("channels = Softmax x", 1),
        ("rows = LogSoftmax x", 2),
        ("c = Conv x w; r = Relu c", 1),
        ("c = Conv x w; last = Transpose c", 3),
        ("c = Conv x w; p = GlobalAveragePool c", 1),
        ("channels = Softmax x; last = Transpose channels", 3),
        ("m = MatMul x v; s = Sigmoid m", 3),
    ],
)
def test_the_label_is_along_the_axis_of_the_classes(secret, text, axis):
    nodes = chain(text, channels={"axis": 1}, rows={"axis": 2}, last={"perm": [0, 2, 3, 1]})
    inputs, weights = {"x": normal(1, 5, 2, 4)}, {"w": normal(3, 5, 1, 1), "v": normal(4, 3)}
    weights["w"] += 0.5
    model = make_model(nodes, inputs, nodes[-1].output, weights)
    secret.load(model, "--label-only")
    secret.start(inputs)
    [scores] = reference(model, inputs).values()
    assert_close(secret.result("label"), scores.argmax(axis))


def test_no_label_is_guessed(secret):
    model = make_model(chain("y = Relu x"), {"x": normal(1, 5, 2)}, ["y"])
    assert "which axis has the classes" in secret.refusal(model, "--label-only")


HUGE = {
    "OneHot": ("i = Cast x; y = OneHot i n pair", lambda n: {"n": n, "pair": F([0, 1])}),
    "Pad": ("y = Pad x n", lambda n: {"n": [0, 0, 0, n]}),
    "ConstantOfShape": ("c = ConstantOfShape n; y = Add x c", lambda n: {"n": [n, 1, 1]}),
    "Expand": ("y = Expand x n", lambda n: {"n": [32 * n, 1, 1]}),
    "Tile": ("y = Tile x n", lambda n: {"n": [1, 32 * n]}),
    "Range": ("r = Range zero n one; y = Gather x r", lambda n: {"n": n, "zero": 0, "one": 1}),
}


def import_in(gibibytes, secret, model):
    onnx.save(model, secret.folder / "model.onnx")
    return subprocess.run(
        [secret.moose.path, "import", secret.folder / "model.onnx", "-o", secret.out],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, [int(gibibytes * 2**30)] * 2),
        capture_output=True,
        text=True,
    )


@pytest.mark.parametrize("size", [10**8, 2**33, 2**57])
@pytest.mark.parametrize("op", HUGE)
def test_a_huge_tensor_is_refused_by_its_node(secret, op, size):
    text, weights = HUGE[op]
    done = import_in(2, secret, make_model(chain(text, i={"to": 7}), X, ["y"], weights(size)))
    assert done.returncode == 1 and f'{op} "' in done.stderr, done.stderr


def test_a_constant_within_the_limits_that_memory_cannot_hold(secret):
    text, weights = HUGE["ConstantOfShape"]
    done = import_in(1.5, secret, make_model(chain(text), X, ["y"], weights(2**24)))
    assert done.returncode == 1 and "more than is left" in done.stderr, done.stderr
