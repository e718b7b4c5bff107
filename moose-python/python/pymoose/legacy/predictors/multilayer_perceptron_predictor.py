"""scikit-learn's multilayer perceptrons."""

from pymoose.dtypes import DType
from pymoose.expression import Expression
from pymoose.legacy.predictors.predictor import Predictor


class MLPClassifier(Predictor):
    """Gives probabilities, of shape (rows, classes)."""


class MLPRegressor(Predictor):
    """Gives (rows, targets)."""

    def _predict(self, x: Expression, dtype: DType) -> Expression:
        # skl2onnx may stack the targets into one column.
        return super()._predict(x, dtype).reshape(x.shape[0], -1)
