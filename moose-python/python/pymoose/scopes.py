"""Which loop is being traced, and so where a value may be used."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pymoose.node import Node


@dataclass(eq=False)
class Scope:
    """The inside of one loop. None stands for the outside of all."""

    parent: Scope | None
    #: The marker that opens the loop, whose value is the index.
    head: Node | None = None
    #: The serial number of the marker that closes it, once it has been traced.
    closed_at: int | None = None


_current: ContextVar[Scope | None] = ContextVar("scope", default=None)


def current_scope() -> Scope | None:
    """The scope that new ops belong to."""
    return _current.get()


@contextmanager
def inside(scope: Scope | None) -> Iterator[None]:
    """Traces ops in `scope`. If that is around the current loop, they run before the loop."""
    token = _current.set(scope)
    try:
        yield
    finally:
        _current.reset(token)


def order(node: Node) -> list[int]:
    """Sorts ops as a graph needs them: as traced, but with each loop whole where it closed."""
    key, scope = [node.serial], node.scope
    while scope is not None:
        assert scope.closed_at is not None
        key.append(scope.closed_at)
        scope = scope.parent
    return key[::-1]
