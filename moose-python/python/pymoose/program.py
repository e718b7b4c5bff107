"""A traced computation: its graph, and which of its loads and saves are arguments and results."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias

from pymoose import _native, keys
from pymoose.arrays import pack, unpack
from pymoose.columns import Columns
from pymoose.dtypes import of_scalar
from pymoose.errors import MooseError, Origin, error_at, pointing_at
from pymoose.node import make_op
from pymoose.tables import in_order

#: The tensors of imported models, by owner and key.
Weights: TypeAlias = dict[str, dict[str, _native.Held]]
#: Mermaid draws no more edges than this, and nobody could read them.
_MOST_DRAWN = 500


@dataclass(frozen=True)
class File:
    """A load or a save."""

    position: int
    name: str | None
    on: str
    op: str
    attributes: dict[str, Any]
    #: Whether it stands for several loads, each of some columns of one table.
    is_split: bool = False

    @property
    def key(self) -> str:
        return str(self.attributes["key"])

    @property
    def is_load(self) -> bool:
        return self.op.startswith("load")

    @property
    def is_table(self) -> bool:
        return self.op.endswith("_table")

    @property
    def stem(self) -> str:
        """Its key, less the extension that an argument's or a result's has."""
        if self.is_table:
            return re.sub(r"\.(parquet|csv)$", "", self.key)
        return self.key.removesuffix(".npy")

    def packed(self, value: object) -> _native.Input:
        """`value` as a run takes it for this load."""
        columns, declared = self.attributes.get("columns"), self.attributes.get("dtype")
        if self.is_table or self.is_split or (columns and isinstance(value, str | os.PathLike)):
            from pymoose.frames import pack_table

            return pack_table(value, list(columns or ()))
        dtype = of_scalar(_native.Scalar(declared)) if declared else None
        array = in_order(value, columns, dtype)
        is_column = array.ndim < 2 and self.attributes.get("shape") == [-1, 1]
        return pack(array.reshape(-1, 1) if is_column else array)

    def joined(self, other: File | None) -> File:
        """One argument for this load and an `other` of the same table."""
        both = [it.attributes.get("columns") for it in (other, self) if it and it.is_load]
        if len(both) < 2 or not all(both) or self.is_table or both[0] == both[1]:
            return self
        columns = [name for names in both for name in names or ()]
        return replace(self, attributes=self.attributes | {"columns": columns}, is_split=True)

    def unpacked(self, saved: _native.Output) -> Any:
        """What a run gave for this save, as an array or a pandas DataFrame."""
        if isinstance(saved, list):
            from pymoose.frames import unpack_table

            return unpack_table(saved, self.attributes.get("index", ()))
        return unpack(saved)


class MooseComputation:
    """A graph, ready to run or to hand to the parties.

    Argument `x` is the load called `x`, with key `x.npy`. Result `y` is the save called
    `return y`, with key `y.npy`. A table has `.parquet` instead. So the
    text of the graph is all that there is to keep.
    """

    def __init__(
        self, graph: _native.Graph, origins: Sequence[Origin] = (), weights: Weights | None = None
    ) -> None:
        self.graph, self.origins, self.weights = graph, origins, weights or {}
        self.arguments: dict[str, File] = {}
        self.results: dict[str, File] = {}
        #: The loads and saves that go to the hosts' storage.
        self.stored: list[File] = []
        hosts = graph.hosts
        for position, name, on, op, _ in graph.nodes(True):
            file = File(position, name, on, op.name, json.loads(op.attributes()))
            own_file = name and keys.file_of(name, is_table="columns" in file.attributes)
            is_own = file.stem == name if file.is_table else file.key == own_file
            if name and on in hosts and file.is_load and is_own:
                self.arguments[name] = file
            elif name and on in hosts and not file.is_load and name.startswith(keys.RESULT):
                self.results[name.removeprefix(keys.RESULT)] = file
            else:
                self.stored.append(file)

    def _error(self, file: File, message: str) -> MooseError:
        return error_at(message, self.origins[file.position] if self.origins else None, "Load")

    def _rewritten(self, change: Callable[[File], dict[str, Any]]) -> MooseComputation:
        """The same computation, with new attributes for its stored loads and saves."""
        taken = {(file.on, file.key): name for name, file in self.arguments.items()}
        ops = {}
        for file in self.stored:
            attributes = file.attributes | change(file)
            if file.is_load and (clash := taken.get((file.on, attributes["key"]))):
                raise self._error(file, f"this load and argument `{clash}` have the same file")
            if attributes != file.attributes:
                ops[file.position] = make_op(file.op, attributes)
        with pointing_at(self.origins):
            graph = self.graph.replacing(ops) if ops else None
        return MooseComputation(graph, self.origins, self.weights) if graph else self

    def with_strings(self, arguments: Mapping[str, object]) -> MooseComputation:
        """The same computation, with the values of its string arguments written in."""

        def value(file: File, name: str) -> str:
            text = arguments.get(name)
            if not isinstance(text, str | os.PathLike):
                raise self._error(file, f"argument `{name}` needs a string, not {text!r}")
            return str(os.fspath(text))

        def change(file: File) -> dict[str, Any]:
            changes: dict[str, Any] = {}
            if name := keys.argument_in(file.key):
                changes["key"] = keys.escape(value(file, name))
            if name := keys.argument_in("".join(file.attributes.get("columns", ()))):
                try:
                    changes["columns"] = keys.columns_of(value(file, name))
                except ValueError as error:
                    raise self._error(file, str(error)) from None
            return changes

        return self._rewritten(change)

    def for_files(self, arguments: Mapping[str, object] | None = None) -> MooseComputation:
        """The same computation for parties whose storage is a folder."""
        hosts = self.graph.hosts

        def change(file: File) -> dict[str, Any]:
            key = keys.unescape(file.key)
            return {"key": keys.with_extension(key) if file.on in hosts else key}

        program = self.with_strings(arguments or {})._rewritten(change)
        with pointing_at(self.origins):
            program.graph.check_runnable()
        return program

    def seen_by(self, host: str) -> MooseComputation:
        """The same graph, in which every load of `host` is an argument and every save a result."""
        program = MooseComputation(self.graph, self.origins, self.weights)
        program.stored = []
        for file in self.stored:
            if file.on != host or file.key in self.weights.get(host, {}):
                program.stored.append(file)
            else:
                files = program.arguments if file.is_load else program.results
                files[file.stem] = file.joined(files.get(file.stem))
        return program

    def inputs_of(self, host: str, arguments: Mapping[str, object]) -> dict[str, _native.Input]:
        """The arguments and weights that `host` owns, by key."""
        inputs: dict[str, _native.Input] = dict(self.weights.get(host, {}))
        for name, file in self.arguments.items():
            if file.on != host:
                continue
            if isinstance(arguments, Columns) and file.attributes.get("columns"):
                value = arguments.table
            elif name in arguments:
                value = arguments[name]
            else:
                raise self._error(file, f"argument `{name}` is missing")
            try:
                inputs[file.key] = file.packed(value)
            except ValueError as error:
                raise self._error(file, f"argument `{name}`: {error}") from None
        return inputs

    @property
    def digest(self) -> str:
        """The hash that the parties compare, and that `moose inspect` prints."""
        return self.graph.digest

    def save(
        self, path: str | os.PathLike[str], arguments: Mapping[str, str] | None = None
    ) -> None:
        """Writes the graph for `moose run`. `arguments` gives the values of string arguments.

        Other arguments stay out of it: `x` is read from its owner's `x.npy`. Results are saved as
        `<tag>.npy` or `output_<i>.npy`, and a storage key with no extension gets `.npy`.
        A table is read from `x.parquet` or else `x.csv`, and saved as `.parquet`.
        The weights of imported models go to `<owner>/<function>.safetensors`, beside the graph.
        """
        program = self.for_files(arguments)
        for owner, tensors in self.weights.items():
            _native.save_tensors(Path(path).parent / owner, list(tensors.items()))
        program.to_disk(path)

    def to_textual(self) -> str:
        """The graph as JSON, with its keys as the program gave them."""
        return self.graph.to_json()

    def to_bytes(self) -> bytes:
        """`to_textual`, in UTF-8."""
        return self.to_textual().encode()

    def to_disk(self, path: str | os.PathLike[str]) -> None:
        """Writes `to_bytes` to a file."""
        Path(path).write_bytes(self.to_bytes())

    @classmethod
    def from_textual(cls, text: str) -> MooseComputation:
        """Reads the text of a graph."""
        with pointing_at(()):
            return cls(_native.Graph(text))

    @classmethod
    def from_bytes(cls, data: bytes) -> MooseComputation:
        """Reads a graph in any of JSON's encodings."""
        return cls.from_textual(data.decode(json.detect_encoding(data)))

    @classmethod
    def from_disk(cls, path: str | os.PathLike[str]) -> MooseComputation:
        """Reads a graph from a file."""
        return cls.from_bytes(Path(path).read_bytes())

    def to_mermaid(self) -> str:
        """The picture of the graph, in Mermaid."""
        return self.graph.mermaid()

    def to_graphviz(self) -> str:
        """The picture of the graph, in DOT."""
        return self.graph.graphviz()

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        if sum(len(node[4]) for node in self.graph.nodes(False)) > _MOST_DRAWN:
            return {}
        picture = self.to_mermaid()
        return {"text/vnd.mermaid": picture, "text/markdown": f"```mermaid\n{picture}```"}

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self.to_textual(), self.origins)

    def __repr__(self) -> str:
        names = [", ".join(names) for names in (self.arguments, self.results, self.graph.hosts)]
        return "<MooseComputation ({}) -> ({}) on {}>".format(*names)


def _restore(text: str, origins: Sequence[Origin]) -> MooseComputation:
    return MooseComputation(_native.Graph(text), origins)
