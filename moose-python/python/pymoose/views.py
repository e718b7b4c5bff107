"""Updates in place, which reach every name and view of an array, as they do in NumPy.

A graph's values never change, so an update gives an expression a new node. A view writes that back
into its base at once, and any other view of the base is taken anew when it is next read. Only the
nodes that a result depends on enter the graph, so none of this costs anything unless it is seen.

NumPy's scalars are the exception: they are copies, and `+=` only rebinds their name. Whether `x[0]`
or `x @ w` is one depends on the number of axes, which is often unknown while tracing. Then both
outcomes are recorded, and the public shape picks one when the graph is planned.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from pymoose.expression import Expression, apply, guarded
from pymoose.node import IDENTITY, Node, Unknowable, result_type
from pymoose.placements import Placement, chosen
from pymoose.scopes import current_scope, inside

#: Takes a view from its base.
Read: TypeAlias = Callable[[Expression], Expression]
#: Gives the base in which the view has a new value.
Write: TypeAlias = Callable[[Expression, Expression], Expression]

_UNSURE = (
    "NumPy would make a view or a copy here, depending on the layout or the shapes, so it is "
    "unknown what this update changes; take a .copy() first"
)
_REVEALS = (
    "this update would have to show {} another array as well, which shares its elements; "
    "update it where that array is, or take a .copy() first"
)


@dataclass(eq=False)
class View:
    """How an expression shares its elements with `base`."""

    base: Expression
    #: Both are None where it is unknown whether NumPy would share them.
    read: Read | None
    write: Write | None
    #: Whether it has all the elements of `base`, so that writing needs none of the old ones.
    is_whole: bool
    #: If this value turns out to have no axes then it is a scalar, and nothing is shared.
    doubt: Node | None
    #: The last of the bases, and its node when the view was last up to date.
    root: Expression
    root_node: Node
    #: The index that made it, and the node of `base` before the view's own latest write.
    key: object = None
    overwritten: Node | None = None


def view_of(
    base: Expression,
    result: Expression,
    read: Read | None,
    write: Write | None,
    *,
    is_whole: bool = False,
    key: object = None,
) -> Expression:
    """Makes `result`, which was just taken from `base`, a view of it."""
    if base.is_scalar or result.is_scalar:
        return result
    root, doubt = _root(base), None if result.is_array else result.node
    if base.view is not None and not base.is_array and (is_whole or result.is_array):
        doubt = base.view.doubt
    result.view = View(base, read, write, is_whole, doubt, root, root.node, key)
    return result


def _same(base: Expression) -> Expression:
    return base


def _replace(_: Expression, new: Expression) -> Expression:
    return new


def _root(x: Expression) -> Expression:
    """The expression that holds the elements of `x` for all of its views."""
    if x.view is None and not x.is_array:
        # If `x` is a scalar it must keep its value, so another expression takes the updates.
        root = Expression(x.node, is_array=True)
        root.scope = x.scope
        x.view = View(root, _same, _replace, True, x.node, root, x.node)
    return x if x.view is None else x.view.root


def refresh(x: Expression) -> None:
    """Takes a view anew, and any stale view that it was taken from."""
    stale = []
    while x.view is not None and x.view.root_node is not x.view.root.last_node:
        stale.append((x, x.view))
        x = x.view.base
    for x, view in reversed(stale):
        base = view.base.last_node
        # A loop may be the first to read a view that outlasts it.
        with inside(x.scope):
            if view.read is None:
                x.last_node = Unknowable(x.last_node, _UNSURE)
            else:
                # Where the base is, so that nobody sees more of it.
                with base.placement:
                    shared = view.read(Expression(base)).node
                x.last_node = _if_array(view.doubt, shared, x.last_node)
        view.root_node, view.overwritten = view.root.last_node, None


def _check_may_update(x: Expression) -> None:
    """A loop's body is traced once, so an update of what is outside it would happen once."""
    if (x if x.view is None else x.view.root).scope is not current_scope():
        raise ValueError(
            "an array can be updated in place only in the loop body that made it or was given it; "
            "carry it in `init`, or take a .copy() first"
        )


def assign(x: Expression, node: Node) -> None:
    """Gives `x` a new value, and writes it through to its bases."""
    _check_may_update(x)
    written = []
    while x.view is not None:
        view, base = x.view, x.view.base.node
        x.last_node, view.overwritten = node, base
        written.append(view)
        x, node = view.base, _written_back(view, base, node)
    x.last_node = node
    for view in written:
        view.root_node = node


def would_reveal(node: Node, on: Placement) -> bool:
    """Whether an op on `on` would move a value to a host, or a secret to other holders."""
    return node.placement != on and (node.placement.is_secret or not on.is_secret)


def _written_back(view: View, base: Node, new: Node) -> Node:
    on = chosen(None)
    if view.write is None:
        return Unknowable(base, _UNSURE)
    if view.write is _replace:
        return new
    if not view.is_whole and would_reveal(base, on):
        return Unknowable(base, _REVEALS.format(on.name))
    return _if_array(view.doubt, view.write(Expression(base), Expression(new)).node, base)


def _axes_of(node: Node) -> Expression:
    return Expression(node).shape.shape[0]


def _if_array(doubt: Node | None, shared: Node, otherwise: Node) -> Node:
    """`shared`, unless `doubt` has no axes. Choosing by a public index sends no message."""
    if doubt is None:
        return shared
    if would_reveal(otherwise, shared.placement):
        return Unknowable(shared, _REVEALS.format(shared.placement.name))
    with shared.placement:
        both = apply("stack", [Expression(otherwise), Expression(shared)])
        return both.take(apply("minimum", [_axes_of(doubt), 1]), axis=0).node


def update(x: Expression, result: Expression) -> Expression:
    """Finishes `x += y` or its like, where `result` is `x + y`."""
    if x.is_scalar:
        return result
    _check_may_update(x)
    old, new = x.node, result.node
    here, wanted = result_type(IDENTITY, [old], new.placement, None)
    found = new.dtype
    if here is None or here.weak or wanted is None or found is None or wanted == found:
        return _updated(x, new)
    # Fixed-point types are all floats to NumPy, and none is narrowed behind the user's back.
    from_dtype, to_dtype = (np.dtype(one.numpy_dtype or float) for one in (found, wanted))
    if from_dtype.kind == to_dtype.kind == "f" and (found.is_fixedpoint or wanted.is_fixedpoint):
        return _updated(x, new)

    if np.can_cast(from_dtype, to_dtype, "same_kind"):
        narrowed = result.astype(wanted)
        if not x.is_array:
            message = f"a scalar would become {found} here; declare shapes, or write x = x + y"
            narrowed = guarded(narrowed, _axes_of(old) > 0, message)
        return _updated(x, narrowed.node)
    message = f"an array of {wanted} cannot take {found} in place; write x = x + y"
    if x.is_array:
        raise TypeError(message)
    # Only a scalar may change its kind, and then it changes nothing else.
    is_scalar, root = _axes_of(old) == 0, _root(x)
    root.last_node = guarded(root, is_scalar, message).node
    return guarded(result, is_scalar, message)


def _updated(x: Expression, node: Node) -> Expression:
    if x.is_array:
        assign(x, node)
        return x
    # Other names for a scalar keep its old value, so this name gets an expression of its own.
    _root(x)
    assert x.view is not None
    renamed = Expression(node, is_row_major=x.is_row_major)
    renamed.view = replace(x.view)
    assign(renamed, node)
    # A scalar plus an array is an array. But a layout of a whole base is a scalar if that is one.
    if x.view.write is _replace or not x.view.is_whole:
        renamed.view.doubt = node
    return renamed
