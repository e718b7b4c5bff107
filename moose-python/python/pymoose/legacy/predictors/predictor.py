"""What all predictors share."""

from __future__ import annotations

from typing import Annotated, Any, ClassVar, TypeVar

from pymoose import _native, placements, values
from pymoose.dtypes import DType
from pymoose.expression import Expression
from pymoose.legacy import aes, functions
from pymoose.legacy.predictors.predictor_utils import DEFAULT_FIXED_DTYPE, DEFAULT_FLOAT_DTYPE
from pymoose.onnx import ModelSource, OnnxModel, read_model
from pymoose.placements import HostPlacement, Placement
from pymoose.tracing import Argument, Computation, computation
from pymoose.value_types import AesKeyType, AesTensorType

_P = TypeVar("_P", bound="Predictor")
_ENCRYPTED = AesTensorType(DEFAULT_FIXED_DTYPE)


class Predictor:
    """A model with public weights. Inside `with p.replicated`, `p(x)` predicts for each row."""

    #: The ONNX node that marks a model of this class, if one does.
    marker: ClassVar[str | None] = None
    _model: OnnxModel | None = None

    def __init__(self) -> None:
        hosts = tuple(map(placements.host_placement, ["alice", "bob", "carole"]))
        self.alice, self.bob, self.carole = self.host_placements = hosts
        self.replicated = placements.replicated_placement("replicated", hosts)
        self.mirrored = placements.mirrored_placement("mirrored", hosts)

    @classmethod
    def from_onnx(cls: type[_P], model_proto: ModelSource) -> _P:
        """A predictor that runs every node of the model."""
        return cls.of_model(read_model(model_proto))

    @classmethod
    def of_model(cls: type[_P], model: _native.Model) -> _P:
        """As `from_onnx`, for a model that has been read."""
        if cls.marker and cls.marker not in model.op_types():
            raise ValueError(f"a {cls.__name__} needs a {cls.marker} node, and the model has none")
        if len(model.inputs()) != 1:
            raise ValueError("a predictor has one input; pymoose.from_onnx takes any number")
        predictor = cls.__new__(cls)
        Predictor.__init__(predictor)
        # A classifier's label comes first, and its probabilities last.
        predictor._model = OnnxModel(model, None, model.outputs()[-1:], False)
        return predictor

    def _predict(self, x: Expression, dtype: DType) -> Expression:
        if self._model is None:
            raise ValueError(f"make a {type(self).__name__} with from_onnx")
        # An owner rounds its input to float32, which only the splits of trees gain from.
        is_clear = isinstance(x.placement, HostPlacement) and "Tree" in (self.marker or "")
        return self._model.trace([x], placements.chosen(None), [is_clear])[0]

    def __call__(self, x: Expression, fixedpoint_dtype: DType = DEFAULT_FIXED_DTYPE) -> Expression:
        """The predictions for `x`, of shape (rows, features)."""
        return functions.cast(self._predict(x, fixedpoint_dtype), fixedpoint_dtype)

    @classmethod
    def fixedpoint_constant(
        cls, x: object, plc: Placement | None = None, dtype: DType = DEFAULT_FIXED_DTYPE
    ) -> Expression:
        """A public constant of a fixed-point type."""
        return values.constant(x, dtype, placement=plc)

    @classmethod
    def handle_output(
        cls,
        prediction: Expression,
        prediction_handler: Placement,
        output_dtype: DType = DEFAULT_FLOAT_DTYPE,
    ) -> Expression:
        """Reveals a prediction to a host."""
        with prediction_handler:
            return prediction.astype(output_dtype)


def AesWrapper(inner_model_cls: type[Predictor]) -> type[Any]:
    """A subclass whose instances, called with no input, give a computation on encrypted data.

    Its arguments are `aes_data`, on alice, and the replicated `aes_key`. Bob gets the result.
    """

    def call(self: Predictor, fixedpoint_dtype: DType = DEFAULT_FIXED_DTYPE) -> Computation:
        @computation
        def predictor(
            aes_data: Annotated[Expression, Argument(self.alice, vtype=_ENCRYPTED)],
            aes_key: Annotated[Expression, Argument(self.replicated, vtype=AesKeyType())],
        ) -> Expression:
            with self.replicated:
                x = aes.decrypt(aes_key, aes_data)
                y = inner_model_cls.__call__(self, x, fixedpoint_dtype)
            return self.handle_output(y, self.bob)

        return predictor

    return type(f"Aes{inner_model_cls.__name__}", (inner_model_cls,), {"__call__": call})
