"""Builds ONNX models, and runs them in secret and in onnxruntime."""

import json
import re

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

onnxruntime.set_default_logger_severity(3)


def make_model(nodes, inputs, outputs, weights=None, opset=17, ml=3):
    """`inputs` maps names to examples, whose first axis becomes symbolic, or to ONNX types."""

    def port(name, value):
        if isinstance(value, onnx.TypeProto):
            return helper.make_value_info(name, value)
        code = helper.np_dtype_to_tensor_dtype(value.dtype)
        return helper.make_tensor_value_info(name, code, ["batch", *value.shape[1:]])

    graph = helper.make_graph(
        nodes,
        "model",
        [port(*each) for each in inputs.items()],
        [onnx.ValueInfoProto(name=name) for name in outputs],
        [numpy_helper.from_array(np.asarray(v), name) for name, v in (weights or {}).items()],
    )
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("ai.onnx.ml", ml)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def typed(code, *shape):
    return helper.make_tensor_type_proto(code, shape)


def chain(text, **attributes):
    """Nodes from lines such as `y = Add a b`. `attributes` are by output."""
    lines = [line.split() for line in text.split(";")]
    return [
        helper.make_node(op, inputs, [out], **attributes.get(out, {}))
        for out, _, op, *inputs in lines
    ]


def reference(model, inputs):
    """onnxruntime's outputs by name, with a ZipMap's as a matrix."""
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    session = onnxruntime.InferenceSession(source)
    values = session.run(None, inputs)
    found = {}
    for output, value in zip(session.get_outputs(), values, strict=True):
        if output.type.startswith("seq(tensor"):
            found |= {f"{output.name}_{at}": part for at, part in enumerate(value)}
        elif isinstance(value, list):
            found[output.name] = np.array([[*row.values()] for row in value])
        else:
            found[output.name] = value
    return found


def file_name(name):
    return re.sub(r'[/\\:#*?"<>|]', "_", name) + ".npy"


class Secret:
    """Imports a model into a scratch folder, and runs it there."""

    def __init__(self, moose, folder):
        self.moose = moose
        self.folder = folder
        self.out = folder / "out"

    def load(self, model, *options, check=True):
        if isinstance(model, onnx.ModelProto):
            onnx.save(model, self.folder / "model.onnx")
            model = self.folder / "model.onnx"
        return self.moose("import", model, "-o", self.out, *options, check=check)

    def start(self, inputs, owner="alice", check=True):
        for name, value in inputs.items():
            is_text = np.asarray(value).dtype == object
            np.save(self.out / owner / file_name(name), value.astype(str) if is_text else value)
        return self.moose("run", self.out / "graph.json", check=check)

    def result(self, name, receiver="alice"):
        return np.load(self.out / receiver / file_name(name))

    def ops(self):
        return json.loads((self.out / "graph.json").read_text())["ops"]

    def op_names(self):
        return [op["op"] for op in self.ops()]

    def check(self, model, inputs, tolerance=1e-4):
        """Runs the model that was imported last, and compares every output with onnxruntime's."""
        self.start(inputs)
        for name, expected in reference(model, inputs).items():
            assert_close(self.result(name), expected, tolerance)

    def agrees(self, model, inputs, *options, tolerance=1e-4):
        printed = self.load(model, *options).stdout
        self.check(model, inputs, tolerance)
        return printed

    def refusal(self, model, *options):
        done = self.load(model, *options, check=False)
        assert done.returncode == 1, done.stdout
        assert not self.out.exists()
        return done.stderr


def assert_close(found, expected, tolerance=1e-4):
    assert found.shape == expected.shape
    if expected.dtype.kind != "f":
        np.testing.assert_array_equal(found, expected)
        return
    scale = np.maximum(1, np.abs(np.nan_to_num(expected.astype(np.float64))))
    np.testing.assert_allclose(found / scale, expected / scale, rtol=0, atol=tolerance)
