"""The values that a loop carries: tensors in tuples, lists and dicts, to any depth."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any


def _children(tree: object) -> dict[Any, object] | None:
    """What `tree` holds, by key or position. None if it is a leaf."""
    if isinstance(tree, dict):
        return tree
    if isinstance(tree, tuple | list):
        return dict(enumerate(tree))
    return {} if tree is None else None


def _describe(tree: object) -> str:
    if isinstance(tree, dict):
        return f"a dict with the keys {list(tree)}"
    if isinstance(tree, tuple | list):
        return f"a {type(tree).__name__} of {len(tree)}"
    return "None" if tree is None else "a tensor"


def leaves(tree: object, like: object, path: str = "init") -> Iterator[tuple[str, object]]:
    """The path and value of each leaf of `tree`, which must have the structure of `like`."""
    found, wanted = _children(tree), _children(like)
    if found is None and wanted is None:
        yield path, tree
        return
    is_same_kind = type(tree) is type(like) or (isinstance(tree, dict) and isinstance(like, dict))
    if found is None or wanted is None or not is_same_kind or found.keys() != wanted.keys():
        raise TypeError(
            f"a loop's body must return the structure that it is given: {path} is "
            f"{_describe(like)}, but the body gave {_describe(tree)}"
        )
    for key, child in wanted.items():
        yield from leaves(found[key], child, f"{path}[{key!r}]")


def rebuilt(like: Any, values: Iterator[object]) -> Any:
    """The structure of `like`, with the next of `values` for each leaf."""
    if isinstance(like, dict):
        return {key: rebuilt(child, values) for key, child in like.items()}
    if isinstance(like, tuple | list):
        children = [rebuilt(child, values) for child in like]
        # A named tuple takes its fields one by one.
        return getattr(type(like), "_make", type(like))(children)
    return None if like is None else next(values)
