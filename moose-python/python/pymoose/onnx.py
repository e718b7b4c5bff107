"""ONNX models as functions on traced values."""

from __future__ import annotations

import json
import os
from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from pymoose import _native, dtypes
from pymoose.arrays import unpack
from pymoose.expression import Expression, Operand, operand
from pymoose.node import Node, current_trace, make_op, result_type
from pymoose.placements import (
    HostPlacement,
    MirroredPlacement,
    Placement,
    SharedPlacement,
    chosen,
)
from pymoose.values import Labelled, Weight, with_labels


class ModelProto(Protocol):
    """What `onnx.load` gives."""

    def SerializeToString(self) -> bytes: ...


ModelSource: TypeAlias = str | os.PathLike[str] | bytes | ModelProto


class _Check(Node):
    """An op that nothing reads, but that fails the run unless what its name says holds."""

    __slots__ = ()

    def emit(self, builder: _native.Builder, on: str, inputs: list[int]) -> int:
        # Each call of a model has its own checks, and names may not repeat.
        name = self.name and f"{self.name.rpartition(' (')[0] or self.name} ({inputs[0]})"
        return builder.op(on, self.op, inputs, name)


class OnnxModel:
    """An ONNX model. Calling it on traced values traces its ops, on the current placement.

    It takes its `inputs` by position or by name, and gives one value or, if there are several
    `outputs`, a tuple. In secret, an output of strings is their positions among its `classes`. A
    host that is given it by `output`, `save` or `identity` gets the strings.
    """

    #: What it was read from.
    source: ModelSource | None = None

    def __init__(
        self,
        model: _native.Model,
        owner: HostPlacement | None,
        outputs: Sequence[str],
        label: bool,
        floats: bool = False,
    ) -> None:
        self._model, self._owner, self._options = model, owner, (list(outputs), label, floats)
        self._translations: dict[tuple[object, ...], _native.Fragment] = {}
        self._trained: dict[tuple[str, ...], OnnxModel] = {}
        self.inputs = model.inputs()
        # Whatever cannot be translated is refused now, rather than at the first call.
        _, found, _ = self._translate([0] * len(self.inputs), current_trace().floats.scalar)
        self.outputs = [name for name, *_ in found]
        self.classes = {name: classes for name, _, classes in found if classes}

    def _translate(self, hosts: list[int | None], floats: _native.Scalar) -> _native.Fragment:
        key = (floats, *hosts)
        if key not in self._translations:
            graph, outputs, weights = self._model.translate(
                hosts, self._options, self._owner is not None, floats
            )
            # A weight that comes out as before stays one tensor, which is kept and shared once.
            for _, _, earlier in self._translations.values():
                weights |= {name: one for name, one in earlier.items() if weights.get(name) == one}
            # Each may hold a copy of the weights, so only those for the latest type are kept.
            self._translations = {
                other: kept for other, kept in self._translations.items() if other[0] == floats
            }
            self._translations[key] = graph, outputs, weights
        return self._translations[key]

    def __call__(
        self, /, *args: Operand, placement: Placement | None = None, **kwargs: Operand
    ) -> Any:
        return self.apply({}, *args, placement=placement, **kwargs)

    def apply(
        self,
        parameters: Mapping[str, Operand],
        /,
        *args: Operand,
        placement: Placement | None = None,
        **kwargs: Operand,
    ) -> Any:
        """The model with `parameters` in place of the weights of those names, to be differentiated.

        It then computes in the computation's own type, whatever its weights show.
        """
        on = chosen(placement)
        named = self.inputs[len(args) :]
        if len(args) > len(self.inputs) or kwargs.keys() != set(named):
            raise TypeError(f"the model takes each of {self.inputs} once")
        values = [operand(value, on) for value in (*args, *(kwargs[name] for name in named))]
        clear = [isinstance(value.placement, HostPlacement) for value in values]
        values += [operand(value, on) for value in parameters.values()]
        model = self._taking(tuple(parameters)) if parameters else self
        outputs = model.trace(values, on, clear + [False] * len(parameters))
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def _taking(self, names: tuple[str, ...]) -> OnnxModel:
        if names not in self._trained:
            model, (outputs, label, _) = self._model.taking(list(names)), self._options
            self._trained[names] = OnnxModel(model, self._owner, outputs, label, floats=True)
        return self._trained[names]

    @cached_property
    def _stored(self) -> dict[str, _native.Held]:
        return dict(self._model.parameters())

    def parameters(self) -> dict[str, Expression]:
        """The weights that can be trained, by their names in the model, at their owner."""

        def weight(name: str, held: _native.Held) -> Expression:
            value = unpack(held.unpacked())
            if self._owner is None:
                return operand(value, chosen(None))
            dtype = dtypes.as_dtype(value.dtype)
            attributes = {"key": name, "dtype": dtype, "shape": value.shape}
            node = Weight(make_op("load", attributes), (), self._owner, dtype.scalar, dtype)
            node.tensor, node.attributes = held, attributes
            return Expression(node, is_array=True)

        return {name: weight(name, held) for name, held in self._stored.items()}

    def to_onnx(self, parameters: Mapping[str, ArrayLike]) -> Any:
        """An `onnx.ModelProto` with these arrays as weights. It needs the `onnx` package."""
        import onnx

        source = self.source
        if isinstance(source, str | os.PathLike):
            model = onnx.load(source)
        elif source is not None:
            data = source if isinstance(source, bytes) else source.SerializeToString()
            model = onnx.load_model_from_string(data)
        else:
            raise ValueError("only a model from `from_onnx` can be written back")
        stored = {tensor.name: tensor for tensor in model.graph.initializer}
        for name, value in parameters.items():
            if name not in stored:
                raise ValueError(f"the model has no weight {name!r}")
            old = onnx.numpy_helper.to_array(stored[name])
            if np.shape(value) != old.shape:
                raise ValueError(f"{name!r} has shape {old.shape}, not {np.shape(value)}")
            stored[name].CopyFrom(onnx.numpy_helper.from_array(np.asarray(value, old.dtype), name))
        return model

    def trace(self, inputs: list[Expression], on: Placement, clear: list[bool]) -> list[Expression]:
        """The outputs. The host of an input that is `clear` prepares it before it is shared."""
        owners = [value.placement for value in inputs]
        hosts = [
            owners.index(it) if known else None for it, known in zip(owners, clear, strict=True)
        ]
        graph, outputs, weights = self._translate(hosts, current_trace().floats_on(on).scalar)
        public = MirroredPlacement("public", on.players) if isinstance(on, SharedPlacement) else on
        places = {str(position): value.placement for position, value in enumerate(inputs)}
        places |= {"on": on, "public": public, "owner": self._owner or on}
        values, nodes = [x.node for x in inputs], graph.nodes(False)[len(inputs) :]
        used = {read for *_, reads in nodes for read in reads} | {at for _, at, _ in outputs}
        reused = current_trace().reused
        for position, name, place, op, reads in nodes:
            placement, operands = places[place], [values[position] for position in reads]
            # Every call in a computation gets the same nodes for what does not depend on its
            # inputs. The planner shares a node once, however many ops read it.
            key: Hashable = (placement, op.name, *operands)
            if op.name == "load":
                attributes = json.loads(op.attributes())
                tensor = weights[attributes["key"]]
                key = (key, id(tensor))
            else:
                key = (key, (graph, position) if op.name == "constant" else op.attributes())
            if key in reused:
                node = reused[key]
            elif op.name == "load":
                scalar = _native.Scalar(attributes["dtype"])
                node = Weight(op, (), placement, scalar, dtypes.of_scalar(scalar))
                node.tensor, node.attributes = tensor, attributes
            else:
                kind = Node if position in used else _Check
                node = kind(op, operands, placement, *result_type(op, operands, placement, None))
                node.name = None if position in used else name
            values.append(reused.setdefault(key, node))
        checks = [value for value in values[len(inputs) :] if isinstance(value, _Check)]
        results = []
        for _, position, classes in outputs:
            node = values[position]
            node.checks = [*node.checks, *checks]
            result = Expression(Labelled(node, classes) if classes else node, is_array=True)
            results.append(with_labels(result, on))
        return results


def read_model(model: ModelSource) -> _native.Model:
    """Reads a file, its bytes, or a `ModelProto`."""
    if isinstance(model, str | os.PathLike):
        return _native.Model.open(model)
    if not isinstance(model, bytes) and not hasattr(model, "SerializeToString"):
        raise ValueError(
            f"expected a path, bytes or an onnx.ModelProto, not {type(model).__name__}"
        )
    return _native.Model(model if isinstance(model, bytes) else model.SerializeToString())


def from_onnx(
    model: ModelSource,
    owner: HostPlacement | None = None,
    *,
    public_weights: bool = False,
    outputs: Sequence[str] = (),
    label_only: bool = False,
    floats: bool = False,
) -> OnnxModel:
    """A function that runs an ONNX model inside any computation.

    The weights stay with `owner`: a local runtime gives them to that host, and `save` writes them
    to its folder. With `public_weights` instead, they are constants of the graph. `outputs` picks
    some of the model's, and `label_only` gives just the predicted class. A model whose weights show
    that fixed point is right for it runs in that, which is faster, unless `floats` is true.
    """
    if isinstance(owner, HostPlacement) == public_weights:
        raise ValueError("name the host that owns the weights, or else pass public_weights=True")
    chosen_outputs = [outputs] if isinstance(outputs, str) else outputs
    result = OnnxModel(read_model(model), owner, chosen_outputs, label_only, floats)
    result.source = model
    return result
