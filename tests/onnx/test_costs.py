"""The predicted cost of imported models, which must not grow. Lower a figure when it falls."""

import json

import numpy as np
import pytest
from onnx import TensorProto, helper
from onnx_tools import chain, make_model

F = np.float32


def wave(*shape):
    """Numbers up to 1/2 that no library's random generator decides."""
    return np.sin(1 + np.arange(np.prod(shape))).reshape(shape).astype(F) / 2


def linear():
    nodes = chain("s = Gemm x w b; y = Softmax s")
    return nodes, {"x": wave(64, 30)}, {"w": wave(30, 3), "b": wave(3)}


def forest():
    """Ten complete trees of depth 4, numbered level by level."""
    trees, nodes = np.divmod(np.arange(10 * 31), 31)
    is_leaf = nodes >= 15
    lists = {
        "nodes_treeids": trees,
        "nodes_nodeids": nodes,
        "nodes_featureids": (3 * trees + nodes) % 12,
        "nodes_modes": np.where(is_leaf, "LEAF", "BRANCH_LEQ"),
        "nodes_values": wave(len(nodes)),
        "nodes_truenodeids": np.where(is_leaf, 0, 2 * nodes + 1),
        "nodes_falsenodeids": np.where(is_leaf, 0, 2 * nodes + 2),
        "target_treeids": trees[is_leaf],
        "target_nodeids": nodes[is_leaf],
        "target_ids": 0 * nodes[is_leaf],
        "target_weights": wave(is_leaf.sum()),
    }
    attributes = {name: values.tolist() for name, values in lists.items()}
    node = helper.make_node(
        "TreeEnsembleRegressor", ["x"], ["y"], domain="ai.onnx.ml", n_targets=1, **attributes
    )
    return [node], {"x": wave(64, 12)}, {}


def convolutions():
    nodes = chain(
        "c = Conv x k; n = BatchNormalization c gain shift shift gain; r = Relu n; p = MaxPool r;"
        "d = Conv p l; s = Relu d; g = GlobalAveragePool s; f = Flatten g; y = Gemm f w",
        p={"kernel_shape": [2, 2], "strides": [2, 2]},
    )
    weights = {"k": wave(8, 3, 3, 3), "l": wave(16, 8, 3, 3), "w": wave(16, 10)}
    return nodes, {"x": wave(1, 3, 16, 16)}, weights | {"gain": 1 + wave(8), "shift": wave(8)}


def transformer():
    nodes = chain(
        "e = Gather table ids; n = LayerNormalization e gain; q = MatMul n wq; k = MatMul n wk;"
        "keys = Transpose k; x = MatMul q keys; row = Unsqueeze mask axis; f = Cast row;"
        "t = Sub one f; m = Mul t lowest; s = Add x m; p = Softmax s; a = MatMul p n;"
        "r = Add a e; u = MatMul r up; g = Gelu u; y = MatMul g down",
        keys={"perm": [0, 2, 1]},
        f={"to": TensorProto.FLOAT},
    )
    shapes = {"table": (50, 16), "wq": (16, 16), "wk": (16, 16), "up": (16, 32), "down": (32, 16)}
    weights = {name: wave(*shape) for name, shape in shapes.items()} | {"gain": 1 + wave(16)}
    constants = {"axis": np.int64([1]), "one": F(1), "lowest": np.finfo(F).min}
    tokens = np.ones((1, 12), np.int64)
    return nodes, {"ids": tokens, "mask": tokens}, weights | constants


# The bytes that all parties send, weights included, and the most rounds that one takes.
COSTS = {
    linear: (116_496, 45),
    forest: (593_056, 11),
    convolutions: (144_238, 21),
    transformer: (181_996, 93),
}


@pytest.mark.parametrize("build", COSTS, ids=lambda build: build.__name__)
def test_an_imported_model_costs_no_more_than_it_did(secret, moose, build):
    nodes, inputs, weights = build()
    secret.load(make_model(nodes, inputs, ["y"], weights, opset=20))
    for name, value in inputs.items():
        np.save(secret.out / "alice" / f"{name}.npy", value)
    roles = json.loads(moose("inspect", secret.out, "--json").stdout)["roles"].values()
    sent, rounds = sum(role["bytes_sent"] for role in roles), max(role["rounds"] for role in roles)
    most_bytes, most_rounds = COSTS[build]
    assert 0 < sent <= most_bytes and 0 < rounds <= most_rounds, (sent, rounds)
