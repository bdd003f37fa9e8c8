"""Nested lists, tuples and dicts, whose leaves the transforms work on."""

from collections.abc import Callable, Iterable
from typing import Any


def tree_map(function: Callable[[Any], Any], tree: Any) -> Any:
    """The same nesting, with `function` applied to each leaf. `None` is empty, not a leaf."""
    if isinstance(tree, dict):
        return {key: tree_map(function, item) for key, item in tree.items()}
    if isinstance(tree, list | tuple):
        items = [tree_map(function, item) for item in tree]
        return (
            tree._make(items) if hasattr(tree, "_make") else items if isinstance(tree, list) else tuple(items)
        )
    return None if tree is None else function(tree)


def leaves(tree: Any) -> list[Any]:
    found: list[Any] = []
    tree_map(found.append, tree)
    return found


def with_leaves(tree: Any, new: Iterable[Any]) -> Any:
    """The nesting of `tree` around new leaves."""
    supply = iter(new)
    return tree_map(lambda _: next(supply), tree)


def paired(tree: Any, other: Any) -> list[tuple[Any, Any]]:
    """Each leaf of `tree` with what stands in its place in `other`. Dicts pair up by key."""
    if isinstance(tree, dict):
        if isinstance(other, dict) and tree.keys() == other.keys():
            return [pair for key in tree for pair in paired(tree[key], other[key])]
    elif isinstance(tree, list | tuple):
        if isinstance(other, list | tuple) and len(tree) == len(other):
            return [pair for items in zip(tree, other) for pair in paired(*items)]
    else:
        return [] if tree is None else [(tree, other)]
    raise ValueError(f"expected values nested like {tree_map(lambda _: ..., tree)}")
