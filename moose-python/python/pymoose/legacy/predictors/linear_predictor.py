"""Linear models."""

from __future__ import annotations

from enum import Enum

import numpy as np
from numpy.typing import ArrayLike

from pymoose import ops
from pymoose.dtypes import DType
from pymoose.expression import Expression
from pymoose.legacy.predictors.predictor import Predictor


class PostTransform(Enum):
    """What turns a classifier's scores into its result."""

    NONE = 1
    SIGMOID = 2
    SOFTMAX = 3


class LinearPredictor(Predictor):
    """`x @ coeffs.T + intercepts`, with a row of `coeffs` for each column of the result."""

    def __init__(self, coeffs: ArrayLike, intercepts: ArrayLike | None = None) -> None:
        super().__init__()
        self.coeffs = np.atleast_2d(np.asarray(coeffs, np.float64))
        rows = len(self.coeffs)
        self.intercepts = np.zeros(rows) if intercepts is None else np.ravel(intercepts) * 1.0
        if self.coeffs.ndim != 2 or len(self.intercepts) != rows:
            raise ValueError("expected a matrix of coefficients, and an intercept for each row")

    def _transform(self, scores: Expression) -> Expression:
        return scores

    def _predict(self, x: Expression, dtype: DType) -> Expression:
        if self._model is not None:
            return super()._predict(x, dtype)
        return self._transform(x @ self.coeffs.T + self.intercepts)


class LinearRegressor(LinearPredictor):
    """Gives (rows, targets)."""

    marker = "LinearRegressor"


class LinearClassifier(LinearPredictor):
    """Gives (rows, classes). One row of coefficients scores the second of two classes."""

    marker = "LinearClassifier"

    def __init__(
        self,
        coeffs: ArrayLike,
        intercepts: ArrayLike | None = None,
        post_transform: PostTransform = PostTransform.NONE,
    ) -> None:
        super().__init__(coeffs, intercepts)
        self.post_transform = PostTransform(post_transform)

    def _transform(self, scores: Expression) -> Expression:
        if len(self.coeffs) == 1:
            scores = ops.concat([-scores, scores], 1)
        if self.post_transform is PostTransform.NONE:
            return scores
        if self.post_transform is PostTransform.SOFTMAX:
            return ops.softmax(scores)
        if len(self.coeffs) <= 2:
            return ops.sigmoid(scores)
        # Normalising the logarithms stays right where every sigmoid would round to zero.
        return ops.softmax(ops.minimum(scores, 0) - ops.log(1 + ops.exp(-abs(scores))))
