"""The spellings that exporters use, symbolic sizes, and what other importers got wrong."""

import numpy as np
import pytest
from onnx.helper import make_node as node
from onnx_tools import assert_close, chain, make_model, normal, typed

F = np.float32
NARROW = 5e-3


@pytest.mark.parametrize("opset", [11, 13])
@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax"])
def test_softmax_flattens_before_opset_13(secret, op, opset):
    inputs = {"x": normal(3, 4, 5)}
    secret.agrees(make_model([node(op, ["x"], ["y"], axis=1)], inputs, ["y"], opset=opset), inputs)


def test_identity_on_a_weight_is_applied_and_stays_secret(secret):
    inputs, weights = {"x": normal(3, 4)}, {"w": normal(2, 4), "b": F(0.7123)}
    nodes = chain("v = Identity w; p = Gemm x v; y = Add p b", p={"transB": 1})
    secret.agrees(make_model(nodes, inputs, ["y"], weights), inputs, "--fixed", "32,28")
    assert "permute_dims" not in secret.op_names()
    assert "0.712" not in (secret.out / "graph.json").read_text()
    loads = [op for op in secret.ops() if op["op"] == "load" and op["on"] == "bob"]
    assert [(op["resident"], np.log2(op["bound"]) % 1) for op in loads] == [(True, 0)] * 2


NUMBERS = {"half": 0.5, "one": 1, "two": 2, "three": 3, "root": 2**0.5, "inverse_root": 0.5**0.5}
NUMBERS |= {"slope": (2 / np.pi) ** 0.5, "cubic": 0.044715, "epsilon": 1e-12, "other": 1.5}
MEANS = {"m": {"axes": [-1]}, "v": {"axes": [2]}}
SPELLINGS = [
    ("gelu", "u = Div x root; e = Erf u; g = Add e one; p = Mul x g; y = Mul p half"),
    ("gelu", "u = Mul x inverse_root; e = Erf u; g = Add one e; h = Mul half g; y = Mul x h"),
    ("gelu", "n = Neg x; u = Div n root; e = Erf u; g = Sub one e; h = Mul x half; y = Mul h g"),
    (
        "gelu",
        "c = Pow x three; k = Mul c cubic; s = Add x k; u = Mul s slope; t = Tanh u;"
        "g = Add t one; h = Mul x half; y = Mul h g",
    ),
    ("erf", "u = Div x other; e = Erf u; g = Add e one; p = Mul x g; y = Mul p half"),
    ("silu", "s = Sigmoid x; y = Mul s x"),
    (
        "layer_norm",
        "m = ReduceMean x; d = Sub x m; q = Pow d two; v = ReduceMean q; s = Add v epsilon;"
        "r = Sqrt s; y = Div d r",
    ),
    (
        "layer_norm",
        "m = ReduceMean x; d = Sub x m; again = Sub x m; q = Mul d d; v = ReduceMean q;"
        "s = Add v epsilon; r = Sqrt s; i = Reciprocal r; y = Mul again i",
    ),
]


@pytest.mark.parametrize(("op", "text"), SPELLINGS)
def test_spellings(secret, op, text):
    inputs, numbers = {"x": 3 * normal(2, 3, 16)}, {name: F(v) for name, v in NUMBERS.items()}
    secret.agrees(make_model(chain(text, **MEANS), inputs, ["y"], numbers), inputs)
    computed = [each["op"] for each in secret.ops() if each["on"] == "secret"]
    assert computed == [op] or (op == "erf" and "gelu" not in computed)


def test_the_rounding_of_a_layer_norms_mean_does_not_add_up_over_its_row(secret):
    """Left in, it would be 768 times 2^-16 over the deviation of 0.1, and so about 0.05."""
    nodes = chain("n = LayerNormalization x gain; y = MatMul n w")
    weights = {"gain": np.ones(768, F), "w": np.ones((768, 1), F)}
    inputs = {"x": normal(20, 768) / 10}
    secret.agrees(make_model(nodes, inputs, ["y"], weights), inputs, tolerance=NARROW)


def test_the_tanh_form_of_gelu_gets_more_bits_in_the_narrow_ring(secret):
    inputs = {"x": np.arange(-8, 8, 2**-8, F)[None]}
    model = make_model([node("Gelu", ["x"], ["y"], approximate="tanh")], inputs, ["y"], opset=20)
    secret.agrees(model, inputs, "--fixed", "12,16", tolerance=3.5 * 2**-16)


def test_layer_norm_as_tf2onnx_spells_it(secret):
    nodes = chain(
        "m = GlobalAveragePool x; d = Sub x m; q = Mul d d; v = GlobalAveragePool q;"
        "e = GlobalAveragePool d; f = Mul e e; c = Sub v f; p = Max c zero; s = Add p epsilon;"
        "r = Sqrt s; i = Reciprocal r; g = Mul i gain; n = Mul d g; y = Add n shift"
    )
    weights = {"zero": F(0), "epsilon": F(1e-3), "gain": normal(16), "shift": normal(1, 16)}
    inputs = {"x": 3 * normal(2, 3, 16)}
    secret.agrees(make_model(nodes, inputs, ["y"], weights), inputs, tolerance=NARROW)
    computed = [each["op"] for each in secret.ops() if each["on"] == "secret"]
    assert computed == ["layer_norm", "multiply", "add"]


@pytest.mark.parametrize("bias", ["", "b"])
@pytest.mark.parametrize(("shape", "folds"), [((1, 4, 1, 1), True), ((4, 1), False)])
def test_channels_last_and_batch_norm_as_tf2onnx_spells_them(secret, bias, shape, folds):
    nodes = chain(
        f"t = Transpose x; c = Conv t w {bias}; g = Mul c gain; n = Add g shift;"
        "r = Clip n zero six; y = Transpose r",
        t={"perm": [0, 3, 1, 2]},
        c={"group": 2, "strides": [2, 2], "pads": [0, 0, 1, 1]},
        y={"perm": [0, 2, 3, 1]},
    )
    weights = {"w": normal(4, 1, 3, 3), "b": normal(4), "zero": F(0), "six": F(6)}
    weights |= {"gain": normal(*shape), "shift": normal(*shape) ** 2}
    inputs = {"x": normal(2, 8, 8, 2)}
    secret.agrees(make_model(nodes, inputs, ["y"], weights), inputs, tolerance=NARROW)
    assert {"multiply", "add"}.isdisjoint(secret.op_names()) == folds


def test_batch_norm_folds_and_pooling_comes_before_relu(secret):
    weights = {"w": normal(4, 3, 3, 3), "b": normal(4), "d": normal(4, 4)}
    weights |= {"gain": normal(4) * 2, "shift": -normal(4), "mean": normal(4) / 3}
    weights["variance"] = normal(4) ** 2 + 0.5
    statistics = "gain shift mean variance"
    nodes = chain(
        f"c = Conv x w b; n = BatchNormalization c {statistics}; r = Relu n; p = MaxPool r;"
        "a = GlobalAveragePool p; f = Flatten a; g = Gemm f d b;"
        f"y = BatchNormalization g {statistics}",
        p={"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1, 1, 1, 1]},
    )
    model = make_model(nodes, {"x": typed(1, "n", "c", "h", "w")}, ["y"], weights)
    secret.load(model, "--fixed", "32,28")
    computed = [op["op"] for op in secret.ops() if op["on"] == "secret"]
    assert computed[:3] == ["conv", "max_pool", "relu"]
    for shape in [(1, 3, 9, 12), (3, 3, 8, 8)]:
        secret.check(model, {"x": normal(*shape)})


def test_symbolic_sizes_need_no_second_import(secret):
    weights = {"zero": np.int64(0), "one": np.int64(1), "first": np.int64([0])}
    weights |= {"heads": np.int64([2, -1]), "keep": np.int64([0, -1]), "two": np.int64([2])}
    weights |= {"words": normal(50, 8), "places": normal(200, 8)}
    nodes = chain(
        "s = Shape ids; n = Gather s one; r = Range zero n one; p = Gather places r;"
        "w = Gather words ids; e = Add w p; lead = Slice s first two; to = Concat lead heads;"
        "h = Reshape e to; t = Transpose h; y = Reshape t keep",
        to={"axis": 0},
        t={"perm": [0, 2, 1, 3]},
    )
    model = make_model(nodes, {"ids": typed(7, "batch", "sequence")}, ["y"], weights)
    secret.load(model)
    for shape in [(1, 1), (3, 7), (2, 130)]:
        secret.check(model, {"ids": np.random.default_rng(0).integers(0, 50, shape)})
    assert secret.start({"ids": np.int64([[50]])}, check=False).returncode == 1


def test_padding_that_depends_on_a_symbolic_size_is_checked(secret):
    nodes = [node("Conv", ["x", "w"], ["y"], auto_pad="SAME_UPPER", strides=[2])]
    model = make_model(nodes, {"x": typed(1, "n", 1, "length")}, ["y"], {"w": normal(1, 1, 3)})
    secret.agrees(model, {"x": normal(2, 1, 8)}, "--size", "length=8", tolerance=NARROW)
    refused = secret.start({"x": normal(2, 1, 9)}, check=False)
    assert refused.returncode == 1 and "imported for" in refused.stderr


@pytest.mark.parametrize("batch", [1, "batch"])
def test_a_baked_in_batch_of_one_refuses_eight_rows(secret, batch):
    weights = {"to": np.int64([1, 4]), "w": normal(4, 2)}
    nodes = chain("flat = Reshape x to; y = MatMul flat w")
    model = make_model(nodes, {"x": typed(1, batch, 2, 2)}, ["y"], weights)
    secret.agrees(model, {"x": normal(1, 2, 2)})
    refused = secret.start({"x": normal(8, 2, 2)}, check=False)
    assert refused.returncode == 1 and ("`x`" if batch == 1 else "`flat`") in refused.stderr


def test_narrow_integers_overflow_as_they_do_in_the_clear(secret):
    inputs = {"x": np.int32([[2**30, -(2**31), 5]])}
    nodes = chain("s = Add x x; y = Less s x")
    secret.load(make_model(nodes, inputs, ["y"]))
    secret.start(inputs)
    assert_close(secret.result("y"), inputs["x"] + inputs["x"] < inputs["x"])
