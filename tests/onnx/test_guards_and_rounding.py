"""Tiny guards against zero, tiny gains, and quotients that are whole numbers."""

import numpy as np
import pytest
from onnx import TensorProto
from onnx_tools import chain, make_model, normal

F = np.float32


@pytest.mark.parametrize("first", ["Identity x", "MatMul x w"])
@pytest.mark.parametrize("options", [[], ["--fixed", "12,16"]])
def test_a_row_of_zeros_is_normalised(secret, first, options):
    nodes = chain(f"h = {first}; n = ReduceL2 h; c = Clip n least; y = Div h c", n={"axes": [1]})
    inputs = {"x": normal(3, 4) * F([[1], [0], [30]])}
    model = make_model(nodes, inputs, ["y"], {"w": normal(4, 4), "least": F(1e-12)})
    secret.agrees(model, inputs, *options, tolerance=1e-3)


@pytest.mark.parametrize("first", ["Identity x", "Mul x gain"])
@pytest.mark.parametrize(("guard", "least"), [("Clip", 1e-5), ("Add", 1e-6), ("Max", 1e-7)])
def test_a_convolution_of_guarded_logarithms(secret, first, guard, least):
    nodes = chain(f"h = {first}; c = {guard} h least; l = Log c; y = Conv l w")
    inputs = {"x": F([[[0, 1e-3, 0.5, 0], [0, 0, 20, 3e-4]]])}
    weights = {"w": normal(2, 2, 1), "gain": F([1.1, 0.9, 1.2, 1.3]), "least": F(least)}
    secret.agrees(make_model(nodes, inputs, ["y"], weights), inputs, tolerance=1e-3)


@pytest.mark.parametrize("options", [[], ["--fixed", "32,28"]])
def test_a_guarded_logarithm(secret, options):
    nodes = chain("h = MatMul x w; q = Mul h h; a = Add q least; y = Log a")
    inputs = {"x": normal(3, 4) * F([[1], [0], [30]])}
    model = make_model(nodes, inputs, ["y"], {"w": normal(4, 4), "least": F(1e-10)})
    secret.agrees(model, inputs, *options)


def test_a_layer_norm_with_a_tiny_gain(secret):
    nodes = chain("n = LayerNormalization x gain; y = Greater n threshold")
    inputs, weights = {"x": normal(25, 8)}, {"gain": np.full(8, 1e-6, F), "threshold": F(3e-7)}
    secret.agrees(make_model(nodes, inputs, ["y"], weights), inputs)


@pytest.mark.parametrize("first", ["Identity x", "Add x shift"])
@pytest.mark.parametrize("divisor", [3, 10, 60, 3600])
@pytest.mark.parametrize("op", ["Floor", "Ceil", "Round", "Cast"])
def test_quotients_that_are_whole(secret, op, divisor, first):
    whole = {"to": TensorProto.INT64} if op == "Cast" else {}
    nodes = chain(f"h = {first}; q = Div h by; y = {op} q", y=whole)
    multiples = np.random.default_rng(0).integers(-(2**22), 2**22, (40, 1)) // divisor * divisor
    inputs = {"x": F(np.vstack([multiples, [[80], [90], [0]]]) + np.array([-1, 0, 1, divisor / 2]))}
    weights = {"by": F(divisor), "shift": F([divisor] * 4)}
    secret.agrees(make_model(nodes, inputs, ["y"], weights), inputs, tolerance=0)


def test_an_owners_quotient_is_rounded_as_in_float32(secret):
    inputs = {"x": F([np.arange(100) / 10])}
    model = make_model(chain("q = Div x by; y = Floor q"), inputs, ["y"], {"by": F(0.1)})
    secret.agrees(model, inputs, tolerance=0)
