"""Weights that could be mistaken for something else, or that the usual type would lose."""

import numpy as np
from onnx import TensorProto, helper
from onnx_tools import make_model
from skl2onnx import to_onnx
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor


def test_a_very_negative_bias_is_no_mask(secret):
    nodes = [
        helper.make_node("Gemm", ["x", "w", "b"], ["s"]),
        helper.make_node("Softmax", ["s"], ["y"]),
    ]
    weights = {"w": np.float32([[0, 10], [0, 1]]), "b": np.float32([0, -20200])}
    inputs = {"x": np.float32([[2025, 1]])}
    secret.agrees(make_model(nodes, inputs, ["y"], weights), inputs)


def test_quantised_weights_stay_out_of_the_graph(secret):
    nodes = [
        helper.make_node("Cast", ["w"], ["f"], to=TensorProto.FLOAT),
        helper.make_node("MatMul", ["x", "f"], ["y"]),
    ]
    inputs = {"x": np.float32([[1, 2]])}
    secret.agrees(make_model(nodes, inputs, ["y"], {"w": np.int8([[17, -93], [55, 101]])}), inputs)
    assert "-93" not in str(secret.ops())


def test_tiny_features_behind_a_scaler(secret):
    x = (np.random.default_rng(0).normal(size=(40, 3)) * 1e-6).astype(np.float32)
    pipeline = make_pipeline(StandardScaler(), LogisticRegression()).fit(x, x.sum(axis=1) > 0)
    secret.agrees(to_onnx(pipeline, x[:1], options={"zipmap": False}), {"X": x}, tolerance=3e-4)


def test_leaves_that_would_vanish_are_refused(secret):
    x = np.float32([[0], [1], [2]])
    tree = DecisionTreeRegressor().fit(x, [0.3, 7.7, 1e12])
    assert "leaves range too widely" in secret.refusal(to_onnx(tree, x[:1]))
