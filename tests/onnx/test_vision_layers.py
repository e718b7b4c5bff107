"""Resizing, transposed and three-dimensional windows, Einsum and scatters, against onnxruntime."""

import numpy as np
import pytest
from onnx import TensorProto
from onnx.helper import make_node
from onnx_tools import chain, make_model, normal, typed

PICTURES = {"x": typed(TensorProto.FLOAT, "batch", 3, "height", "width")}


def test_a_unet_takes_pictures_of_any_size(secret):
    nodes = chain(
        "a = Conv x w1; top = Relu a; small = MaxPool top; b = Conv small w2; middle = Relu b;"
        "least = MaxPool middle; up = ConvTranspose least w3 bias; both = Concat up middle;"
        "c = Conv both w4; d = Relu c; large = Resize d none twice; all = Concat large top;"
        "y = Conv all w5",
        **{key: {"pads": [1] * 4} for key in ["a", "b", "c"]},
        **{key: {"kernel_shape": [2, 2], "strides": [2, 2]} for key in ["small", "least"]},
        **{key: {"axis": 1} for key in ["both", "all"]},
        up={"strides": [2, 2]},
        large={"mode": "linear"},
    )
    shapes = [(4, 3, 3, 3), (8, 4, 3, 3), (8, 6, 2, 2), (4, 14, 3, 3), (2, 8, 1, 1)]
    weights = {f"w{at}": normal(*shape) / 4 for at, shape in enumerate(shapes, 1)}
    weights |= {"bias": normal(6), "none": np.float32([]), "twice": np.float32([1, 1, 2, 2])}
    model = make_model(nodes, PICTURES, ["y"], weights)
    assert "64-bit ring" in secret.agrees(model, {"x": normal(20, 3, 16, 16)}, tolerance=2e-3)
    secret.check(model, {"x": normal(1, 3, 8, 20)}, 2e-3)


def test_long_attention_gets_more_fraction_bits(secret):
    nodes = chain(
        "a = Conv x w; b = Gelu a; h = Transpose b; n = LayerNormalization h gain; k = Transpose n;"
        "q = Slice n from to from; s = MatMul q k; p = Softmax s; y = MatMul p n",
        a={"strides": [2], "pads": [1, 1]},
        **{key: {"perm": [0, 2, 1]} for key in ["h", "k"]},
    )
    weights = {"w": normal(4, 2, 3), "gain": normal(4), "from": [1], "to": [9]}
    inputs = {"x": normal(1, 2, 3000)}
    model = make_model(nodes, inputs, ["y"], weights, opset=20)
    assert "fixed(12, 22)" in secret.agrees(model, inputs)


def test_resizing_follows_each_runs_sizes(secret):
    ways = {
        "nearest": {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"},
        "rounded": {},
        "corners": {"mode": "linear", "coordinate_transformation_mode": "align_corners"},
        "cubic": {"mode": "cubic", "coordinate_transformation_mode": "pytorch_half_pixel"},
    }
    nodes = chain("lead = Shape x; to = Concat lead size", lead={"end": 2}, to={"axis": 0})
    nodes += [make_node("Resize", ["x", "", "", "to"], [y], **way) for y, way in ways.items()]
    model = make_model(nodes, PICTURES, ways, {"size": [46, 6]})
    secret.load(model, "--fixed", "32,28")
    for shape in [(2, 3, 14, 9), (1, 3, 46, 1), (1, 3, 69, 4)]:
        secret.check(model, {"x": normal(*shape)})


@pytest.mark.parametrize(
    ("op", "opset", "mode"), [("Upsample", 7, "linear"), ("Resize", 10, "nearest")]
)
def test_resizing_before_opset_11(secret, op, opset, mode):
    scales, inputs = [1, 1, 2.5, 1.0 if opset == 7 else 0.6], {"x": normal(2, 1, 4, 7)}
    if opset == 7:
        node = make_node(op, ["x"], ["y"], mode=mode, scales=np.float32(scales))
    else:
        node = make_node(op, ["x", "scales"], ["y"], mode=mode)
    secret.agrees(make_model([node], inputs, ["y"], {"scales": np.float32(scales)}, opset), inputs)


WINDOWS = [
    ("ConvTranspose", [(4, 3, 5)], {"strides": [3], "group": 2, "pads": [2, 1]}),
    ("ConvTranspose", [(4, 2, 2)], {"strides": [4], "output_padding": [3]}),
    ("ConvTranspose", [(4, 2, 3, 2)], {"strides": [2, 3], "dilations": [3, 2]}),
    ("ConvTranspose", [(4, 1, 3, 4)], {"strides": [2, 1], "auto_pad": "SAME_LOWER", "group": 4}),
    ("ConvTranspose", [(4, 2, 3, 2, 2), (2,)], {"strides": [2, 2, 1], "pads": [1, 0, 0, 0, 1, 1]}),
    ("Conv", [(6, 2, 3, 2, 2), (6,)], {"group": 2, "strides": [2, 1, 2], "pads": [1, 0, 1] * 2}),
    ("Conv", [(2, 4, 2, 3, 1)], {"dilations": [3, 1, 1]}),
]


@pytest.mark.parametrize(("op", "shapes", "attributes"), WINDOWS, ids=str)
def test_convolutions_of_any_size(secret, op, shapes, attributes):
    weights = {f"w{at}": normal(*shape) for at, shape in enumerate(shapes)}
    axes = len(shapes[0]) - 2
    ports = {"x": typed(TensorProto.FLOAT, "batch", 4, *"dhw"[:axes])}
    model = make_model([make_node(op, ["x", *weights], ["y"], **attributes)], ports, ["y"], weights)
    sizes = [word for name in "dhw"[:axes] for word in ("--size", f"{name}=8")]
    secret.agrees(model, {"x": normal(2, 4, *(6, 5, 4)[:axes])}, *sizes, tolerance=1e-3)


def test_the_positions_of_a_max_pool_and_unpooling(secret):
    odd = {"kernel_shape": [3, 2], "pads": [2, 1, 1, 1], "dilations": [2, 1], "strides": [2, 3]}
    even = {"kernel_shape": [2, 2], "strides": [2, 2]}
    nodes = [
        make_node("MaxPool", ["x"], ["a", "first"], **odd),
        make_node("MaxPool", ["x"], ["b", "at"], **even),
        make_node("MaxUnpool", ["b", "at"], ["y"], **even),
    ]
    model = make_model(nodes, PICTURES, ["first", "y"])
    secret.agrees(model, {"x": normal(2, 3, 6, 8).round()}, "--fixed", "12,16")


def test_einsum(secret):
    equations = {
        "bij,jk->bik": "xw",
        "...ij,...kj": "xx",
        "bij,jk,bil->lbk": "xwx",
        "bij,bil->bijl": "xx",
        "bij,jj->b": "xw",
        "b...,b...->...": "xx",
        "bij,ij->bi": "xv",
    }
    outputs = [f"y{at}" for at in range(len(equations))]
    nodes = [
        make_node("Einsum", list(inputs), [y], equation=equation)
        for y, (equation, inputs) in zip(outputs, equations.items(), strict=True)
    ]
    inputs = {"x": normal(5, 2, 3)}
    secret.agrees(
        make_model(nodes, inputs, outputs, {"w": normal(3, 3), "v": normal(1, 3)}), inputs
    )


def test_scatters_at_secret_and_public_positions(secret):
    reductions = ["add", "mul", "max", "min"]
    nodes = [
        make_node("ScatterElements", ["x", "at", "new"], [name], axis=1, reduction=name)
        for name in reductions
    ]
    nodes += chain("first = Gather x rows; y = ScatterND x places first")
    at = np.random.default_rng(0).integers(-4, 4, size=(3, 6))
    inputs = {"x": normal(3, 4), "at": at, "new": normal(3, 6)}
    weights = {"rows": [1, 0], "places": [[-1], [1]]}
    model = make_model(nodes, inputs, [*reductions, "y"], weights, opset=18)
    secret.agrees(model, inputs, "--size", "batch=3")
    assert secret.start(inputs | {"at": at + 1}, check=False).returncode == 1


@pytest.mark.parametrize(("options", "tolerance"), [([], 1e-6), (["--fixed", "12,16"], 1e-3)])
def test_trigonometry_over_each_domain(secret, options, tolerance):
    wide = np.float32([0, 1e-6, -0.01, 0.4, -1, 1, 2.5, -30, 60])
    inputs = {"wide": wide, "small": np.clip(wide, -1.4, 1.4), "large": 1 + wide**2}
    inputs |= {"unit": np.clip(wide, -1, 1), "open": np.clip(wide, -0.9, 0.9)}
    functions = {"Atan": "wide", "Asinh": "wide", "Acosh": "large", "Atanh": "open"}
    functions |= {"Asin": "unit", "Acos": "unit", "Tan": "small", "Sinh": "small", "Cosh": "small"}
    nodes = [make_node(op, [x], [op]) for op, x in functions.items()]
    model = make_model(nodes, inputs, functions)
    secret.agrees(model, inputs, *options, tolerance=tolerance)
    assert secret.start(inputs | {"unit": wide}, check=False).returncode == 1
