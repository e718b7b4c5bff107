"""Branches, missing values, base values and transforms of trees, against onnxruntime."""

import numpy as np
import pytest
from onnx import helper, numpy_helper
from onnx_tools import assert_close, make_model

MODES = ["LEQ", "LT", "GTE", "GT", "EQ", "NEQ"]
THRESHOLDS = np.float32([0.1, -0.1, 0, 1e-40, 16777216, -3e38, np.inf])


def stumps(prefix, thresholds, mode, weights, targets, missing=0, **attributes):
    """A tree of one branch for each threshold, with two `weights` for its entry of `targets`."""
    count = len(thresholds)
    return {
        "domain": "ai.onnx.ml",
        "nodes_treeids": np.repeat(range(count), 3).tolist(),
        "nodes_nodeids": [0, 1, 2] * count,
        "nodes_featureids": [0] * 3 * count,
        "nodes_modes": [f"BRANCH_{mode}", "LEAF", "LEAF"] * count,
        "nodes_values": np.repeat(thresholds, 3).astype(float).tolist(),
        "nodes_truenodeids": [1, 0, 0] * count,
        "nodes_falsenodeids": [2, 0, 0] * count,
        "nodes_missing_value_tracks_true": [missing, 0, 0] * count,
        f"{prefix}_treeids": np.repeat(range(count), 2).tolist(),
        f"{prefix}_nodeids": [1, 2] * count,
        f"{prefix}_ids": np.repeat(targets, 2).tolist(),
        f"{prefix}_weights": [float(weight) for weight in weights],
        **attributes,
    }


def around(values, steps=1):
    all_ = [np.float32(values)]
    for direction in np.float32([np.inf, -np.inf]):
        near = all_[0]
        for _ in range(steps):
            near = np.nextafter(near, direction)
            all_.append(near)
    return np.concatenate([*all_, np.float32([-0.0, np.nan, -np.inf])])[:, None]


def branches(source, mode, missing, thresholds=THRESHOLDS):
    count = len(thresholds)
    trees = stumps("target", thresholds, mode, [1, 2] * count, range(count), missing)
    return helper.make_node("TreeEnsembleRegressor", [source], ["y"], n_targets=count, **trees)


@pytest.mark.parametrize("missing", [0, 1])
@pytest.mark.parametrize("mode", MODES)
def test_features_at_and_beside_a_threshold(secret, mode, missing):
    inputs = {"x": around(THRESHOLDS)}
    secret.agrees(make_model([branches("x", mode, missing)], inputs, ["y"]), inputs)


@pytest.mark.parametrize("scale", [0.37, -1.9])
@pytest.mark.parametrize("mode", MODES)
def test_branches_stay_exact_behind_a_scaler(secret, mode, scale):
    raw = np.float32([3.3, -41.7, 1000.1])
    thresholds = (raw - np.float32(2.2)) * np.float32(scale)
    scaler = helper.make_node(
        "Scaler", ["x"], ["scaled"], domain="ai.onnx.ml", offset=[2.2], scale=[scale]
    )
    inputs = {"x": around(raw, steps=3)}
    nodes = [scaler, branches("scaled", mode, 1, thresholds)]
    secret.agrees(make_model(nodes, inputs, ["y"]), inputs)


INPUTS = {"x": np.float32([[-1], [0.5], [1.5], [3]])}
TRANSFORMS = ["NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO", "PROBIT"]


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_transforms_and_a_base_value_for_each_class(secret, transform):
    base = [0.0 if transform == "SOFTMAX_ZERO" else 0.05, 0.2, 0.3]
    trees = stumps("class", [0, 1, 2], "LEQ", [0.9, 0, 0.4, 0.1, -0.1, 0.5], range(3))
    node = helper.make_node(
        "TreeEnsembleClassifier",
        ["x"],
        ["label", "scores"],
        classlabels_int64s=[7, -1, 3],
        base_values=base,
        post_transform=transform,
        **trees,
    )
    secret.agrees(make_model([node], INPUTS, ["label", "scores"]), INPUTS)


@pytest.mark.parametrize("aggregate", ["SUM", "AVERAGE", "MIN", "MAX"])
def test_aggregates(secret, aggregate):
    trees = stumps("target", [0, 1, 2], "LT", [5, -7, 0.25, 9, -3, 2], [0, 0, 0])
    attributes = {"n_targets": 1, "aggregate_function": aggregate, "base_values": [100.0]}
    node = helper.make_node("TreeEnsembleRegressor", ["x"], ["y"], **attributes, **trees)
    secret.agrees(make_model([node], INPUTS, ["y"]), INPUTS)


@pytest.mark.parametrize("leaves", [[0.1, 0.2], [0.1, -0.7]])
def test_boosted_trees_that_are_single_leaves_keep_their_transform(secret, leaves):
    zeros = dict.fromkeys(
        ["nodes_nodeids", "nodes_featureids", "class_nodeids", "class_ids"], (0, 0)
    )
    node = helper.make_node(
        "TreeEnsembleClassifier",
        ["x"],
        ["label", "scores"],
        domain="ai.onnx.ml",
        nodes_treeids=[0, 1],
        nodes_modes=["LEAF"] * 2,
        nodes_values=[0.0] * 2,
        nodes_truenodeids=[0, 0],
        nodes_falsenodeids=[0, 0],
        class_treeids=[0, 1],
        class_weights=leaves,
        classlabels_int64s=[0, 1],
        post_transform="LOGISTIC",
        **zeros,
    )
    secret.load(make_model([node], INPUTS, ["label", "scores"]))
    secret.start(INPUTS)
    second = 1 / (1 + np.exp(-sum(leaves)))
    assert_close(secret.result("scores"), np.tile([1 - second, second], (4, 1)))
    assert_close(secret.result("label"), np.full(4, int(second > 0.5)))


@pytest.mark.parametrize("missing", [0, 1])
def test_membership(secret, missing):
    def tensor(values, dtype=np.float32):
        return numpy_helper.from_array(np.array(values, dtype))

    node = helper.make_node(
        "TreeEnsemble",
        ["x"],
        ["y"],
        domain="ai.onnx.ml",
        n_targets=1,
        tree_roots=[0],
        nodes_modes=tensor([6, 0], np.uint8),
        nodes_featureids=[0, 0],
        nodes_splits=tensor([0, 4]),
        nodes_truenodeids=[0, 1],
        nodes_trueleafs=[1, 1],
        nodes_falsenodeids=[1, 2],
        nodes_falseleafs=[0, 1],
        nodes_missing_value_tracks_true=[missing, 0],
        membership_values=tensor([2, 7, 3, np.nan]),
        leaf_targetids=[0, 0, 0],
        leaf_weights=tensor([10, 20, 30]),
    )
    inputs = {"x": np.float32([[1], [2], [3], [4], [6], [7], [8], [np.nan]])}
    secret.load(make_model([node], inputs, ["y"], opset=21, ml=5))
    secret.start(inputs)
    expected = [20, 10, 10, 20, 30, 10, 30, 10 if missing else 30]
    assert_close(secret.result("y"), np.float32(expected)[:, None])


@pytest.mark.parametrize("transform", ["NONE", "LOGISTIC"])
def test_a_linear_classifier_with_one_score(secret, transform):
    node = helper.make_node(
        "LinearClassifier",
        ["x"],
        ["label", "scores"],
        domain="ai.onnx.ml",
        classlabels_ints=[4, 9],
        coefficients=[0.7],
        intercepts=[-0.2],
        post_transform=transform,
    )
    secret.agrees(make_model([node], INPUTS, ["label", "scores"]), INPUTS)


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_transforms_of_a_linear_regressor(secret, transform):
    attributes = {"coefficients": [0.1, -0.1], "intercepts": [0.3, 0.6], "targets": 2}
    node = helper.make_node(
        "LinearRegressor", ["x"], ["y"], domain="ai.onnx.ml", post_transform=transform, **attributes
    )
    secret.agrees(make_model([node], INPUTS, ["y"]), INPUTS)


@pytest.mark.parametrize("norm", ["MAX", "L1", "L2"])
def test_normalizer(secret, norm):
    inputs = {"x": np.float32([[1, -5, 2], [0, 0, 0], [-1, -2, -3], [1e-9, 2e-9, 0]])}
    node = helper.make_node("Normalizer", ["x"], ["y"], domain="ai.onnx.ml", norm=norm)
    secret.agrees(make_model([node], inputs, ["y"]), inputs)


def test_chances_against_the_rest_are_normalised_even_if_all_are_tiny(secret):
    attributes = {"classlabels_ints": [0, 1], "coefficients": [9.0, 8.0], "intercepts": [-20.0] * 2}
    ml = {"domain": "ai.onnx.ml"}
    nodes = [
        helper.make_node(
            "LinearClassifier", ["x"], ["label", "p"], post_transform="LOGISTIC", **ml, **attributes
        ),
        helper.make_node("Normalizer", ["p"], ["y"], norm="L1", **ml),
    ]
    secret.load(make_model(nodes, INPUTS, ["y"]))
    secret.start(INPUTS)
    chances = 1 / (1 + np.exp(20 - INPUTS["x"] * [9.0, 8.0]))
    assert_close(secret.result("y"), chances / chances.sum(1, keepdims=True))


def test_a_tree_with_a_cycle_is_refused(secret):
    trees = stumps("target", [0], "LT", [1, 2], [0])
    trees |= {"nodes_modes": ["BRANCH_LT", "BRANCH_LT", "LEAF"], "target_nodeids": [2, 2]}
    trees |= {"nodes_truenodeids": [1, 1, 0], "nodes_falsenodeids": [2, 2, 0]}
    node = helper.make_node("TreeEnsembleRegressor", ["x"], ["y"], n_targets=1, **trees)
    assert "cycle" in secret.refusal(make_model([node], INPUTS, ["y"]))
