"""The compiler's entry point in Moose 0.2.2. Planning now happens as a graph runs."""

from collections.abc import Sequence

from pymoose.program import MooseComputation


def compile_computation(
    computation: bytes, passes: Sequence[str] | None = None
) -> MooseComputation:
    """Reads what `serialize_computation` wrote. `passes` has no effect."""
    return MooseComputation.from_bytes(computation)
