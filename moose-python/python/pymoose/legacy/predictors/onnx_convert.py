"""Picks the predictor for an ONNX model."""

from pymoose.legacy.predictors.linear_predictor import LinearClassifier, LinearRegressor
from pymoose.legacy.predictors.multilayer_perceptron_predictor import MLPClassifier, MLPRegressor
from pymoose.legacy.predictors.neural_network_predictor import NeuralNetwork
from pymoose.legacy.predictors.predictor import Predictor
from pymoose.legacy.predictors.tree_ensemble import TreeEnsembleClassifier, TreeEnsembleRegressor
from pymoose.onnx import ModelSource, read_model


def from_onnx(model_proto: ModelSource) -> Predictor:
    """The predictor of the class that suits the model."""
    model = read_model(model_proto)
    nodes = model.op_types()
    for kind in LinearRegressor, LinearClassifier, TreeEnsembleRegressor, TreeEnsembleClassifier:
        if kind.marker in nodes:
            return kind.of_model(model)
    if not {"MatMul", "Gemm", "Conv"} & set(nodes):
        raise ValueError("this is no linear model, tree ensemble or network; try pymoose.from_onnx")
    if getattr(model_proto, "producer_name", None) != "skl2onnx":
        return NeuralNetwork.of_model(model)
    is_classifier = "ZipMap" in nodes or len(model.outputs()) > 1
    return MLPClassifier.of_model(model) if is_classifier else MLPRegressor.of_model(model)
