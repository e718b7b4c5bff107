"""Runtimes: what evaluates a computation."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike

from pymoose import _native, keys
from pymoose.arrays import Array, pack, unpack
from pymoose.columns import Arguments, by_name
from pymoose.datasets import Declared, contribution, declared, host_name, receipt
from pymoose.errors import MooseError, pointing_at
from pymoose.placements import HostPlacement
from pymoose.program import MooseComputation
from pymoose.report import Receipt, Results
from pymoose.tables import with_names
from pymoose.tracing import Computation, trace

if TYPE_CHECKING:
    from pymoose.legacy.grpc_runtime import GrpcMooseRuntime as GrpcMooseRuntime

__all__ = ["LocalMooseRuntime", "get_current_runtime", "set_current_runtime"]

_current: Runtime | None = None


class Runtime(ABC):
    """Evaluates computations."""

    @abstractmethod
    def evaluate_computation(
        self,
        computation: Computation | MooseComputation,
        arguments: Mapping[str, object] | None = None,
    ) -> Any:
        """Runs `computation`. Arguments that it does not have are ignored."""

    def set_default(self) -> None:
        """Makes this the runtime that calling a computation uses."""
        set_current_runtime(self)


def set_current_runtime(runtime: Runtime | None) -> None:
    """Sets the runtime that calling a computation uses."""
    global _current
    _current = runtime


def get_current_runtime() -> Runtime | None:
    """The runtime that calling a computation uses, if one has been set."""
    return _current


class LocalMooseRuntime(Runtime):
    """Runs every host in this process, with the real protocols.

    Each of `identities` has a storage in memory, which lasts from run to run and starts as
    `storage_mapping[host]`. Runs release the GIL, and may overlap in several threads.
    """

    def __init__(
        self,
        identities: Iterable[HostPlacement | str],
        storage_mapping: Mapping[Any, Mapping[str, ArrayLike]] | None = None,
    ) -> None:
        self._stores = {host_name(host): _native.Store() for host in identities}
        self._datasets = _native.Datasets()
        for host, contents in (storage_mapping or {}).items():
            if host_name(host) not in self._stores:
                raise ValueError(f"`storage_mapping` names {host!r}, which `identities` does not")
            for key, value in contents.items():
                self.write_value_to_storage(host, key, value)

    def _store(self, host: HostPlacement | str) -> _native.Store:
        if host_name(host) not in self._stores:
            raise MooseError(f"the runtime has no host {host!r}; it has {', '.join(self._stores)}")
        return self._stores[host_name(host)]

    def evaluate_computation(
        self,
        computation: Computation | MooseComputation,
        arguments: Arguments = None,
        compiler_passes: Sequence[str] | None = None,
        *,
        progress: Callable[[float], object] | None = None,
    ) -> Results:
        """Runs `computation`, and gives its results by name. `compiler_passes` has no effect.

        During a long run, `progress` is called with the part of it that is done, from 0 to 1.
        """
        arguments = by_name(arguments)
        program = trace(computation).with_strings(arguments)
        data = {
            host: (self._store(host), program.inputs_of(host, arguments), set[str]())
            for host in program.graph.hosts
        }
        for file in program.results.values():
            data[file.on][2].add(file.key)
        with pointing_at(program.origins):
            saved, reports = _native.run_local(program.graph, data, self._datasets, progress)
        results = program.results.items()
        return Results({name: it.unpacked(saved[it.on][it.key]) for name, it in results}, reports)

    def submit(
        self,
        dataset: Declared,
        table: object,
        contributor: HostPlacement | str,
        member: str | None = None,
    ) -> Receipt:
        """As `Client.submit`, from a role or from one `member` of it, to data sets in memory."""
        graph, packed = contribution(dataset, table)
        return receipt(self._datasets.submit, graph, (host_name(contributor), member), packed)

    def withdraw(
        self, dataset: Declared, contributor: HostPlacement | str, member: str | None = None
    ) -> Receipt:
        """As `Client.withdraw`, for a role or for one `member` of it."""
        graph = declared(dataset).graph
        return receipt(self._datasets.submit, graph, (host_name(contributor), member), None)

    def evaluate_compiled(
        self, comp_bin: MooseComputation, arguments: Mapping[str, object] | None = None
    ) -> Results:
        """The same as `evaluate_computation`."""
        return self.evaluate_computation(comp_bin, arguments)

    def read_value_from_storage(self, identity: HostPlacement | str, key: str) -> Array:
        """A copy of the tensor that a host has stored at `key`."""
        store = self._store(identity)
        value = store.get(keys.escape(key))
        if value is None:
            stored = ", ".join(map(keys.unescape, store.keys())) or "nothing"
            raise MooseError(f"{identity!r} has no tensor at {key!r}; it stores {stored}")
        return unpack(value)

    def write_value_to_storage(
        self, identity: HostPlacement | str, key: str, value: ArrayLike
    ) -> None:
        """Stores a copy of `value` at `key` on a host. A table keeps the names of its columns."""
        table, columns = with_names(value)
        self._store(identity).put(keys.escape(key), pack(table), columns)
