"""The predictors of Moose 0.2.2, whose weights are public. `from_onnx` keeps them secret."""

from pymoose.predictors import onnx_convert, predictor, predictor_utils
from pymoose.predictors.linear_predictor import LinearClassifier, LinearRegressor
from pymoose.predictors.multilayer_perceptron_predictor import MLPClassifier, MLPRegressor
from pymoose.predictors.neural_network_predictor import NeuralNetwork
from pymoose.predictors.onnx_convert import from_onnx
from pymoose.predictors.tree_ensemble import TreeEnsembleClassifier, TreeEnsembleRegressor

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
