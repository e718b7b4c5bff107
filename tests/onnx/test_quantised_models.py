"""Models as onnxruntime's quantiser writes them, against onnxruntime."""

import json

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from onnx_tools import chain, make_model, normal, reference
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType


def network():
    nodes = chain(
        "a = Conv x w1 b1; b = Relu a; c = MaxPool b; d = Conv c w2; e = Sigmoid d; f = Mul e c;"
        "g = Add f c; h = LeakyRelu d; i = Concat g h; j = AveragePool i; k = GlobalAveragePool j;"
        "l = Flatten k; m = Gemm l w3 b3; y = MatMul m w4; z = Softmax y",
        a={"pads": [1] * 4},
        c={"kernel_shape": [2, 2], "strides": [2, 2]},
        i={"axis": 1},
        j={"kernel_shape": [3, 3]},
        m={"transB": 1},
    )
    weights = {"w1": normal(4, 3, 3, 3) / 5, "b1": normal(4), "w2": normal(4, 4, 1, 1) / 2}
    weights |= {"w3": normal(12, 8) / 3, "b3": normal(12), "w4": normal(12, 5) / 3}
    inputs = {"x": normal(20, 3, 8, 8)}
    return make_model(nodes, inputs, ["y", "z"], weights), inputs


def described(model, path):
    """Saves the model with the types of its outputs, which the quantiser needs."""
    for output in model.graph.output:
        output.type.tensor_type.elem_type = TensorProto.FLOAT
    onnx.save(onnx.shape_inference.infer_shapes(model), path)
    return path


def assert_near(secret, model, inputs, steps):
    """A value nearly halfway between two levels may take either, so results differ by steps."""
    secret.start(inputs)
    for name, expected in reference(model, inputs).items():
        errors = np.abs(secret.result(name) - expected) / np.ptp(expected) * 255
        assert errors.max() <= steps
        assert np.median(errors) < 0.25


class Sample(quantization.CalibrationDataReader):
    def __init__(self, inputs):
        self.batches = iter([inputs])

    def get_next(self):
        return next(self.batches, None)


STATIC = [
    (QuantFormat.QDQ, QuantType.QInt8, QuantType.QInt8, True),
    (QuantFormat.QDQ, QuantType.QUInt16, QuantType.QInt4, False),
    (QuantFormat.QOperator, QuantType.QUInt8, QuantType.QUInt8, True),
]


@pytest.mark.parametrize(("form", "activations", "weights", "per_channel"), STATIC, ids=str)
def test_static_quantisation(secret, tmp_path, form, activations, weights, per_channel):
    model, inputs = network()
    path = tmp_path / "small.onnx"
    types = {"activation_type": activations, "weight_type": weights, "per_channel": per_channel}
    source = described(model, tmp_path / "float.onnx")
    # Half the inputs are then past the calibrated ranges, and must be clipped.
    quantization.quantize_static(source, path, Sample({"x": inputs["x"] * 0.7}), form, **types)
    assert ("fixed(32, 28)" in secret.load(path).stdout) == (activations != QuantType.QUInt16)
    assert_near(secret, path, inputs, 2)


def test_steps_zero_points_and_biases_stay_secret(secret):
    nodes = chain(
        "q = QuantizeLinear x step zero; a = DequantizeLinear q step zero;"
        "b = DequantizeLinear bias step; y = Add a b"
    )
    weights = {"step": np.float32(0.125), "zero": np.uint8(77), "bias": np.int32([1234, -4321])}
    inputs = {"x": np.float32([[0.0625, 0.1875], [-100, 3000], [1.3, -0.31]])}
    model = make_model(nodes, inputs, ["y"], weights)
    secret.agrees(model, inputs, "--floats")
    assert [op for op in secret.ops() if op["op"] == "constant"] == []
    secret.agrees(model, inputs)
    assert "77" not in json.dumps([op.get("value") for op in secret.ops()])


@pytest.mark.parametrize("options", [[], ["--floats"], ["--fixed", "12,16"]], ids=str)
def test_dynamic_quantisation(secret, tmp_path, options):
    model, inputs = network()
    path = tmp_path / "small.onnx"
    source = described(model, tmp_path / "float.onnx")
    quantization.quantize_dynamic(source, path, weight_type=QuantType.QUInt8)
    assert ("fixed(32, 28)" in secret.load(path, *options).stdout) == (not options)
    assert_near(secret, path, inputs, 4)


def test_a_dynamically_quantised_lstm(secret, tmp_path):
    nodes = chain("x = Gather table ids; y = LSTM x w r", y={"hidden_size": 8})
    weights = {"table": normal(50, 6), "w": normal(1, 32, 6) / 2, "r": normal(1, 32, 8) / 3}
    inputs, path = {"ids": np.arange(24).reshape(12, 2)}, tmp_path / "small.onnx"
    source = described(make_model(nodes, inputs, ["y"], weights), tmp_path / "float.onnx")
    quantization.quantize_dynamic(source, path, per_channel=True)
    assert "DynamicQuantizeLSTM" in [node.op_type for node in onnx.load(path).graph.node]
    secret.agrees(path, inputs, tolerance=0.02)


def with_microsoft(model):
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return model


def bytes_of(*shape):
    return np.random.default_rng(shape).integers(256, size=shape, dtype=np.uint8)


@pytest.mark.parametrize(("bits", "has_zeros"), [(4, False), (4, True), (8, True), (2, False)])
def test_weights_packed_in_blocks(secret, bits, has_zeros):
    # The third block of each row is partly padding, and so is the last byte of its zero points.
    terms, outputs, block = 40, 5, 16
    weights = {"w": bytes_of(outputs, 3, block * bits // 8), "steps": normal(outputs * 3) / 2**bits}
    if has_zeros:
        weights["zeros"] = bytes_of(outputs * -(-3 * bits // 8))
    sizes = {"K": terms, "N": outputs, "bits": bits, "block_size": block}
    node = helper.make_node("MatMulNBits", ["x", *weights], ["y"], domain="com.microsoft", **sizes)
    inputs = {"x": normal(3, 2, terms)}
    secret.agrees(with_microsoft(make_model([node], inputs, ["y"], weights)), inputs)


@pytest.mark.parametrize("code", [TensorProto.INT4, TensorProto.UINT8])
def test_a_table_packed_in_blocks(secret, code):
    table = bytes_of(7, 16)
    names, inputs = ["table", "ids", "steps"], {"ids": np.int64([[6, 0], [3, 3]])}
    node = helper.make_node(
        "GatherBlockQuantized", names, ["y"], domain="com.microsoft", block_size=16
    )
    model = with_microsoft(make_model([node], inputs, ["y"], {"steps": normal(7, 2)}))
    shape = (7, 32 if code == TensorProto.INT4 else 16)
    model.graph.initializer.append(helper.make_tensor("table", code, shape, table.tobytes(), True))
    secret.agrees(model, inputs)


def test_weights_of_every_narrow_type(secret):
    names = "FLOAT8E4M3FN FLOAT8E4M3FNUZ FLOAT8E5M2 FLOAT8E5M2FNUZ FLOAT4E2M1 INT4 UINT4 INT2 UINT2"
    weights, nodes = {"step": np.float32(0.3)}, []
    for name in names.split():
        dtype = helper.tensor_dtype_to_np_dtype(getattr(TensorProto, name))
        values = np.arange(1 << (int(name.strip("UINTFLOA")[0])), dtype=np.uint8).view(dtype)
        weights[name] = np.resize(values[np.isfinite(values.astype(np.float32))], 255)
        nodes += chain(f"{name}_ = DequantizeLinear {name} step; {name}_y = Mul {name}_ x")
    inputs, outputs = {"x": np.float32([[1]])}, [f"{name}_y" for name in names.split()]
    secret.load(make_model(nodes, inputs, outputs, weights, opset=25))
    secret.start(inputs)
    for name in names.split():
        expected = weights[name].astype(np.float32) * weights["step"]
        np.testing.assert_allclose(secret.result(f"{name}_y")[0], expected, rtol=1e-6)
