"""Conversations with a decoder whose servers keep its cache between turns."""

from __future__ import annotations

import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pymoose import _native
from pymoose.arrays import unpack
from pymoose.client import Client, PathLike
from pymoose.errors import MooseError, pointing_at
from pymoose.report import Results

__all__ = ["Conversation"]

PADDING = -1
Tokens = NDArray[np.int64]


class Conversation:
    """Turns with the graph that `moose import --generate N --conversation` wrote at `graph`.

    Each prompt is padded to a multiple of `pad_to` tokens, which is all that servers learn of its
    length. Every turn runs for all N steps, so they do not learn a reply's length either. If they
    have had to drop the cache, the next turn sends the whole conversation again.
    """

    def __init__(self, client: Client, graph: PathLike, *, pad_to: int = 32) -> None:
        if pad_to < 1:
            raise ValueError("`pad_to` must be at least 1")
        self._client, self._query, self._pad_to = client, client.prepare(graph), pad_to
        with pointing_at(()):
            self._turns = client._open().conversation(self._query.program.graph)
        ops = json.loads(Path(graph).read_text(encoding="utf-8"))["ops"]
        #: The token that ends a reply, if the graph has one.
        self.stop_token: int | None = next(
            (op["value"] for op in ops if op.get("name") == "stop_token"), None
        )
        # The slots of the turns that have ended, and whether the servers hold them.
        self._slots: list[Tokens] = []
        self._is_kept = False
        self._running: tuple[_native.Stream, Tokens] | None = None

    def send(self, prompt: ArrayLike) -> Iterator[Tokens]:
        """Starts a turn on the new tokens `prompt`: a row, or a matrix in which -1 is padding.

        It yields the token of each row as it comes, until all have stopped. The turn then goes on
        in the background, as it does if the caller stops reading, and the next waits for its end.
        """
        self.wait()
        rows = np.atleast_2d(prompt)
        if rows.ndim != 2 or rows.dtype.kind not in "iu":
            raise ValueError("a prompt is a row or a matrix of token ids")
        if self._slots and len(rows) != len(self._slots[0]):
            raise ValueError(f"the conversation has {len(self._slots[0])} rows, not {len(rows)}")
        padding = (0, 0), (0, -rows.shape[1] % self._pad_to)
        rows = np.pad(rows.astype(np.int64), padding, constant_values=PADDING)
        try:
            stream, first = self._start(rows)
        except MooseError as error:
            if error.kind != "Forgotten":
                raise
            self._is_kept = False
            stream, first = self._start(rows)
        return self._reply(stream, first)

    def _start(self, rows: Tokens) -> tuple[_native.Stream, _native._Packed | None]:
        """Starts a turn, and waits for its first token."""
        sent = rows if self._is_kept else np.hstack([*self._slots, rows])
        data = self._query.data({"input_ids": sent}, self._client.data)
        stream = self._turns.stream(data, not self._is_kept)
        self._running = stream, rows
        first = stream.receive()
        if first is None:
            self.wait()
        return stream, first

    def _reply(self, stream: _native.Stream, value: _native._Packed | None) -> Iterator[Tokens]:
        while value is not None:
            tokens = unpack(value)[:, 0]
            yield tokens
            if (tokens == self.stop_token).all():
                return
            value = stream.receive()
        if self._running and self._running[0] is stream:
            self.wait()

    def wait(self) -> Results | None:
        """Waits for the end of the turn that is under way, if any, and gives its `tokens`.

        If it failed, that is raised, and the conversation is as it was before that turn.
        """
        if self._running is None:
            return None
        stream, prompt = self._running
        while stream.receive() is not None:
            pass
        self._running = None
        with pointing_at(()):
            results = self._query.results(*stream.finish())
        reply = np.asarray(results["tokens"])
        is_stop = reply == self.stop_token
        has_stopped = np.cumsum(is_stop, axis=1) > is_stop
        self._slots += [prompt, np.where(has_stopped, PADDING, reply)]
        self._is_kept = True
        return results

    def cancel(self) -> None:
        """Hangs up on the turn that is under way, which shows the servers how far it had got."""
        if self._running is not None:
            self._running[0].cancel()
        try:
            self.wait()
        except MooseError as error:
            if error.kind != "Cancelled":
                raise

    def __enter__(self) -> Conversation:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        """Lets the last turn end, unless an exception is on its way."""
        if kind is None:
            self.wait()
        elif self._running is not None:
            self._running[0].cancel()
