"""Networks from PyTorch and TensorFlow."""

from pymoose.legacy.predictors.predictor import Predictor


class NeuralNetwork(Predictor):
    """Gives the network's last output."""
