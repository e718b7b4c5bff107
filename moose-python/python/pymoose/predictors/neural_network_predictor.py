"""Networks from PyTorch and TensorFlow."""

from pymoose.predictors.predictor import Predictor


class NeuralNetwork(Predictor):
    """Gives the network's last output."""
