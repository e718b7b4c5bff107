"""What a trace records of each op."""

from __future__ import annotations

import itertools
import json
import math
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from functools import lru_cache

import numpy as np

from pymoose import _native, dtypes
from pymoose.computation.types import TensorType, ValueType
from pymoose.dtypes import DType
from pymoose.errors import Origin, caller
from pymoose.placements import Placement

#: What floats become in secret, in the computation being traced.
secret_floats: ContextVar[DType] = ContextVar("secret_floats", default=dtypes.DEFAULT_FIXED)

_serials = itertools.count()
# An input of unknown type is tried as each of these.
_CANDIDATES = [
    dtype.scalar
    for dtype in (dtypes.bool_, dtypes.int64, dtypes.uint64, dtypes.float32, dtypes.fixed(1, 27))
]


class Node:
    """An op on a placement, with its inputs and the type of its value."""

    __slots__ = (
        "_vtype",
        "checks",
        "dtype",
        "inputs",
        "name",
        "op",
        "origin",
        "placement",
        "scalar",
        "serial",
    )

    def __init__(
        self,
        op: _native.Op,
        inputs: Sequence[Node],
        placement: Placement,
        scalar: _native.Scalar | None,
        dtype: DType | None,
        vtype: ValueType | None = None,
    ) -> None:
        self.op, self.inputs, self.placement = op, inputs, placement
        self.scalar = scalar
        #: Ops that must run if this does, though nothing reads them, since they may fail the run.
        self.checks: Sequence[Node] = ()
        #: The element type, or None if only the data will tell.
        self.dtype = dtype
        self._vtype = vtype
        #: Its name in the graph, if it needs a particular one.
        self.name: str | None = None
        self.origin: Origin = caller()
        self.serial = next(_serials)

    @property
    def vtype(self) -> ValueType:
        """What kind of value it is."""
        return self._vtype or TensorType(self.dtype)

    def emit(self, builder: _native.Builder, on: str, inputs: list[int]) -> int:
        """Adds it to a graph, and gives the position of the op that has its value."""
        return builder.op(on, self.op, inputs, self.name)


def _plain(value: object) -> object:
    """An attribute as the graph format spells it."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple | range):
        return [_plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    if isinstance(value, DType):
        return value.scalar.name
    if value is None or isinstance(value, int | float | str):
        return value
    raise TypeError(f"an attribute must be a plain Python value, not {type(value).__name__}")


@lru_cache(maxsize=1024)
def _parse(name: str, attributes: str) -> _native.Op:
    return _native.Op(name, attributes)


def make_op(name: str, attributes: Mapping[str, object]) -> _native.Op:
    """The op of the graph format with this name and these attributes."""
    if not attributes:
        return _parse(name, "{}")
    return _parse(name, json.dumps({key: _plain(value) for key, value in attributes.items()}))


def result_type(
    op: _native.Op, inputs: Sequence[Node], placement: Placement, named: DType | None
) -> tuple[_native.Scalar | None, DType | None]:
    """Asks Rust for the type of an op's result. `named` is the op's own `dtype`, if it has one."""
    floats = secret_floats.get()
    secret = floats.scalar if placement.is_secret else None
    known = [node.scalar for node in inputs if node.scalar is not None]
    if len(known) == len(inputs):
        scalar = op.result(known, secret)
    else:
        results, refusals = set(), []
        for candidate in _CANDIDATES:
            try:
                results.add(op.result([node.scalar or candidate for node in inputs], secret))
            except ValueError as refusal:
                refusals.append(refusal)
        if not results:
            raise refusals[0]
        if len(results) > 1:
            return None, None
        scalar = results.pop()
    # Several dtypes have one spelling in a graph, so keep the one that the program used.
    for dtype in (named, *(node.dtype for node in inputs), floats):
        if dtype is not None and dtype.scalar == scalar:
            return scalar, dtype
    return scalar, dtypes.of_scalar(scalar)
