"""RNN, GRU and LSTM against onnxruntime, in the ways that the node tests leave out."""

import re

import numpy as np
import pytest
from onnx import TensorProto
from onnx.helper import make_node
from onnx_tools import chain, make_model, normal, typed

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
UNITS, FEATURES = 4, 3


def layer(op, direction="forward", lengths=False, peepholes=False, **attributes):
    ways, rows = 1 + (direction == "bidirectional"), GATES[op] * UNITS
    weights = {"w": normal(ways, rows, FEATURES), "r": normal(ways, rows, UNITS) / 2}
    weights["b"] = normal(ways, 2 * rows)
    ports = {"x": typed(TensorProto.FLOAT, "steps", "batch", FEATURES)}
    ports["h"] = typed(TensorProto.FLOAT, ways, "batch", UNITS)
    if lengths:
        ports["lengths"] = typed(TensorProto.INT32, "batch")
    inputs = ["x", "w", "r", "b", "lengths" if lengths else "", "h"]
    if peepholes:
        weights["p"] = normal(ways, 3 * UNITS)
        inputs += ["h", "p"]
    outputs = ["y", "last", "cell"][: 2 + (op == "LSTM")]
    node = make_node(op, inputs, outputs, hidden_size=UNITS, direction=direction, **attributes)
    return make_model([node], ports, outputs, weights), ways


HARD = ["HardSigmoid", "Softsign", "Tanh", "Sigmoid", "LeakyRelu", "ScaledTanh"]
LAYERS = [
    ("RNN", {"direction": "bidirectional", "lengths": True, "activations": ["Relu", "Tanh"]}),
    ("GRU", {"direction": "reverse", "lengths": True, "clip": 1.5}),
    ("GRU", {"direction": "bidirectional", "linear_before_reset": 1}),
    ("LSTM", {"direction": "bidirectional", "lengths": True, "peepholes": True}),
    ("LSTM", {"input_forget": 1, "clip": 0.75}),
    (
        "LSTM",
        {
            "direction": "bidirectional",
            "activations": HARD,
            "activation_alpha": [0.3, 0.1, 0.9],
            "activation_beta": [0.4, 0.8],
        },
    ),
]


@pytest.mark.parametrize(("op", "options"), LAYERS, ids=str)
def test_one_import_takes_any_number_of_steps(secret, op, options):
    model, ways = layer(op, **options)
    assert "64-bit ring" in secret.load(model).stdout
    assert secret.op_names().count("loop") == 1
    for steps in (1, 9):
        inputs = {"x": normal(steps, 3, FEATURES), "h": normal(ways, 3, UNITS)}
        if options.get("lengths"):
            inputs["lengths"] = np.int32([steps, steps // 2, 1])
        secret.check(model, inputs, 5e-3)


def test_a_length_past_the_steps_fails_the_run(secret):
    secret.load(layer("GRU", lengths=True)[0])
    inputs = {"x": normal(2, 1, FEATURES), "h": normal(1, 1, UNITS), "lengths": np.int32([3])}
    assert "length is out of range" in secret.start(inputs, check=False).stderr


@pytest.mark.parametrize("options", [[], ["--floats"]], ids=str)
def test_an_lstm_classifier_of_tokens(secret, options):
    nodes = chain(
        "e = Gather table ids; x = Transpose e; all = LSTM x w r b; h = Gather all end;"
        "flat = Squeeze h ways; y = MatMul flat head",
        x={"perm": [1, 0, 2]},
        all={"hidden_size": 8},
    )
    weights = {"table": normal(50, 6), "w": normal(1, 32, 6) / 2, "r": normal(1, 32, 8) / 3}
    weights |= {"b": normal(1, 64), "head": normal(8, 3), "end": -1, "ways": [0]}
    inputs = {"ids": np.random.default_rng(0).integers(50, size=(20, 24))}
    secret.agrees(make_model(nodes, inputs, ["y"], weights), inputs, *options, tolerance=2e-3)


@pytest.mark.parametrize("options", [[], ["--floats"]], ids=str)
def test_the_bytes_of_all_outputs_grow_with_the_steps_and_not_their_square(secret, options):
    def megabytes(steps):
        printed = secret.load(layer("LSTM")[0], "--size", f"steps={steps}", *options).stdout
        return float(re.findall(r"([\d.]+) MB in \d+ rounds", printed)[0])

    assert megabytes(1000) < 10.5 * megabytes(100)
