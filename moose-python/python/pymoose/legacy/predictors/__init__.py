"""The predictors of Moose 0.2.2, whose weights are public. `from_onnx` keeps them secret."""

from pymoose.legacy.predictors import onnx_convert, predictor, predictor_utils
from pymoose.legacy.predictors.linear_predictor import LinearClassifier, LinearRegressor
from pymoose.legacy.predictors.multilayer_perceptron_predictor import MLPClassifier, MLPRegressor
from pymoose.legacy.predictors.neural_network_predictor import NeuralNetwork
from pymoose.legacy.predictors.onnx_convert import from_onnx
from pymoose.legacy.predictors.tree_ensemble import TreeEnsembleClassifier, TreeEnsembleRegressor

__all__ = [
    "LinearClassifier",
    "LinearRegressor",
    "MLPClassifier",
    "MLPRegressor",
    "NeuralNetwork",
    "TreeEnsembleClassifier",
    "TreeEnsembleRegressor",
    "from_onnx",
    "onnx_convert",
    "predictor",
    "predictor_utils",
]
