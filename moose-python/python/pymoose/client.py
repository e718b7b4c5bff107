"""Starting runs on servers, over connections that last."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Generator, Mapping
from pathlib import Path
from typing import TypeAlias

from pymoose import _native
from pymoose.arrays import Array, unpack
from pymoose.columns import Arguments, by_name
from pymoose.datasets import Declared, contribution, declared, host_name, receipt
from pymoose.errors import MooseError, pointing_at
from pymoose.placements import HostPlacement
from pymoose.program import MooseComputation
from pymoose.report import Receipt, Results
from pymoose.runtime import Runtime
from pymoose.tracing import Computation, trace

PathLike: TypeAlias = str | os.PathLike[str]
#: A computation, or the path of a graph.
Runnable: TypeAlias = Computation | MooseComputation | PathLike
CLUSTER_FILE = "cluster.toml"


def default_key(cluster: PathLike, role: str) -> Path:
    """Where `moose init` puts the key of a role."""
    return Path(cluster).parent / "keys" / f"{role}.key"


class Query:
    """A graph as one role runs it: that role's loads are arguments, and its saves results.

    Each has the name of its key, less `.npy` or, for a table, `.parquet` or `.csv`.
    """

    def __init__(self, computation: Runnable, role: str, strings: Mapping[str, object]) -> None:
        if isinstance(computation, str | os.PathLike):
            program = MooseComputation.from_disk(computation)
        else:
            program = trace(computation).for_files(strings)
        self.program, self.role = program.seen_by(role), role

    def data(self, arguments: Mapping[str, object], folder: Path) -> _native.HostData:
        """What the role brings to a run. Its stored shares are in `folder`."""
        for name, file in self.program.arguments.items():
            if file.on != self.role and arguments.get(name) is not None:
                raise MooseError(f"argument `{name}` is {file.on}'s, who reads it from {file.key}")
        saves = {file.key for file in self.program.results.values() if file.on == self.role}
        return folder, self.program.inputs_of(self.role, arguments), saves

    def results(self, saved: Mapping[str, _native.Output], reports: _native.Reports) -> Results:
        """What the role takes from a run."""
        own = {name: file for name, file in self.program.results.items() if file.on == self.role}
        return Results(
            {name: file.unpacked(saved[file.key]) for name, file in own.items()}, reports
        )


class Client(Runtime):
    """One role that runs graphs against servers, which `moose serve` starts.

    It connects when a run first needs to, keeps its connections, and makes them again if they
    break. Any number of threads and tasks may run through it at once. Its key is by default
    `keys/<role>.key`, beside the cluster file. If the role holds shares that outlast a run, they
    are in its `data` folder, by default `<role>/` beside the cluster file.
    """

    def __init__(
        self,
        role: HostPlacement | str,
        cluster: PathLike = CLUSTER_FILE,
        key: PathLike | None = None,
        *,
        data: PathLike | None = None,
        connect_timeout: float = 60,
    ) -> None:
        self.role = host_name(role)
        self.data = Path(Path(cluster).parent / self.role if data is None else data).absolute()
        with pointing_at(()):
            key = key or default_key(cluster, self.role)
            self._client: _native.Client | None = _native.Client(
                self.role, cluster, key, connect_timeout
            )

    def prepare(self, computation: Runnable, strings: Mapping[str, object] | None = None) -> Query:
        """Traces a computation or reads a graph, once for many runs."""
        return Query(computation, self.role, strings or {})

    def _open(self) -> _native.Client:
        if self._client is None:
            raise MooseError("the client is closed")
        return self._client

    def _query(self, computation: Runnable | Query, arguments: Mapping[str, object]) -> Query:
        if isinstance(computation, Query):
            return computation
        return self.prepare(computation, arguments)

    def run(self, computation: Runnable | Query, arguments: Arguments = None) -> Results:
        """Runs a graph that the servers have approved, on this role's arguments, and gives this
        role's results. The columns of a DataFrame can be the arguments."""
        arguments = by_name(arguments)
        query = self._query(computation, arguments)
        with pointing_at(query.program.origins):
            return query.results(
                *self._open().run(query.program.graph, query.data(arguments, self.data))
            )

    async def run_async(
        self, computation: Runnable | Query, arguments: Arguments = None
    ) -> Results:
        """As `run`, without holding up the event loop. Cancelling it cancels the run."""
        arguments = by_name(arguments)
        query = self._query(computation, arguments)
        loop, ended = asyncio.get_running_loop(), asyncio.Event()
        started = self._open().start(
            query.program.graph,
            query.data(arguments, self.data),
            lambda: loop.call_soon_threadsafe(ended.set),
        )
        try:
            await ended.wait()
        finally:
            started.cancel()
        with pointing_at(query.program.origins):
            return query.results(*started.finish())

    def stream(
        self, computation: Runnable | Query, arguments: Arguments = None
    ) -> Generator[Array, None, Results]:
        """As `run`, and yields each value that a loop gives this role, such as a token, at once.

        Closing it early cancels the run, which shows the servers how far it had got.
        """
        arguments = by_name(arguments)
        query = self._query(computation, arguments)
        stream = self._open().stream(query.program.graph, query.data(arguments, self.data))
        try:
            while (value := stream.receive()) is not None:
                yield unpack(value)
        finally:
            stream.cancel()
        with pointing_at(query.program.origins):
            return query.results(*stream.finish())

    def submit(self, dataset: Declared, table: object) -> Receipt:
        """Puts a table, or the file at a path, in place of this contributor's last.

        Once it returns, all its servers have the rows on their disks. If it raises with the kind
        "InDoubt", they will all have them or none will, and it can safely be called again.
        """
        return receipt(self._open().submit, *contribution(dataset, table))

    def withdraw(self, dataset: Declared) -> Receipt:
        """Has the servers delete this contributor's rows."""
        return receipt(self._open().submit, declared(dataset).graph, None)

    def evaluate_computation(
        self,
        computation: Computation | MooseComputation,
        arguments: Arguments = None,
    ) -> Results:
        """The same as `run`."""
        return self.run(computation, arguments)

    def close(self) -> None:
        """Drops the connections, once the runs that are using them have ended."""
        self._client = None

    def __enter__(self) -> Client:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
