"""The compiler's entry points in Moose 0.2.2. Planning now happens as a graph runs."""

from collections.abc import Sequence

from pymoose.program import MooseComputation
from pymoose.tracing import Computation, trace


def compile_computation(
    computation: bytes, passes: Sequence[str] | None = None
) -> MooseComputation:
    """Reads what `serialize_computation` wrote. `passes` has no effect."""
    return MooseComputation.from_bytes(computation)


def trace_and_compile(
    comp: Computation | MooseComputation, compiler_passes: Sequence[str] | None = None
) -> MooseComputation:
    """The same as `trace`. `compiler_passes` has no effect."""
    return trace(comp)
