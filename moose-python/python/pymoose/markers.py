"""The nodes that make up a loop. They are the markers of moose-core/src/graph/region.rs."""

from __future__ import annotations

from collections.abc import Sequence

from pymoose import _native, dtypes
from pymoose.expression import literal
from pymoose.node import IDENTITY, Node, result_type
from pymoose.placements import Placement
from pymoose.scopes import Scope


class Head(Node):
    """Opens the loop of `scope`. Its value is the index, which acts as a Python integer."""

    __slots__ = ()

    def __init__(self, scope: Scope, start: int, steps: int, placement: Placement) -> None:
        op = _native.Op.loop(start, steps)
        super().__init__(op, (), placement, literal(0, placement).node.scalar, dtypes.int64)
        self.rank, self.varies, scope.head = 0, True, self


class Carry(Node):
    """A carried value, as the body sees it."""

    __slots__ = ("next", "result")
    next: Node
    result: Node

    def __init__(self, head: Head, initial: Node, placement: Placement) -> None:
        types = result_type(IDENTITY, [initial], placement, None)
        super().__init__(_native.Op.carry(), [head, initial], placement, *types)
        self.rank = initial.rank


class End(Node):
    """Closes a loop."""

    __slots__ = ("carries",)

    def __init__(self, head: Head, carries: Sequence[Carry]) -> None:
        super().__init__(_native.Op.end_loop(), [head], head.placement, None, None)
        self.carries = carries
        head.checks = [*head.checks, self]

    def result(self, carry: Carry, next: Node) -> Node:
        """The last value of `carry`. If anything needs either, the loop computes `next`."""
        # Its input is set afterwards, since no other node may read from a loop that has closed.
        result = Node(IDENTITY, (), carry.placement, carry.scalar, carry.dtype)
        result.inputs, result.checks = [self], [carry]
        result.rank, result.varies = carry.rank, True
        carry.next, carry.result, carry.checks = next, result, [next, result]
        return result

    def keep(self, needed: set[int]) -> None:
        """Carries only the values whose serial numbers are `needed`."""
        kept = [carry for carry in self.carries if carry.serial in needed]
        self.inputs = [self.inputs[0], *(carry.next for carry in kept)]
        for position, carry in enumerate(kept):
            carry.result.op = _native.Op.loop_result(position)


def add_test(head: Head, condition: Node) -> None:
    """Ends the loop here if `condition` is false."""
    test = Node(_native.Op.loop_test(), [head, condition], condition.placement, None, None)
    head.checks = [*head.checks, test]
