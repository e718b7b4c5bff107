"""Serialising traced computations."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pymoose.program import MooseComputation


def serialize_computation(computation: MooseComputation) -> bytes:
    """The graph of a traced computation, as JSON."""
    return computation.to_bytes()
