"""Trees, forests and boosted ensembles."""

from pymoose.dtypes import DType
from pymoose.expression import Expression
from pymoose.legacy.predictors.predictor import Predictor


class TreeEnsembleClassifier(Predictor):
    """Gives probabilities, of shape (rows, classes)."""

    marker = "TreeEnsembleClassifier"


class TreeEnsembleRegressor(Predictor):
    """Gives one target, of shape (rows,)."""

    marker = "TreeEnsembleRegressor"

    def _predict(self, x: Expression, dtype: DType) -> Expression:
        return super()._predict(x, dtype).squeeze(1)
