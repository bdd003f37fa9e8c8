"""Nested lists, tuples and dicts, whose leaves the transforms work on."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any
from zlib import crc32

import numpy as np

Path = tuple[Any, ...]  # the keys and positions that lead to a leaf


def branches(tree: Any) -> Iterable[tuple[Any, Any]] | None:
    """A container's items with their keys or positions, or `None` for a leaf."""
    if isinstance(tree, dict):
        return tree.items()
    return enumerate(tree) if isinstance(tree, list | tuple) else None


def tree_map(function: Callable[[Any], Any], tree: Any) -> Any:
    """The same nesting, with `function` applied to each leaf. `None` is empty, not a leaf."""
    if not isinstance(tree, (dict, list, tuple)):
        return None if tree is None else function(tree)
    if isinstance(tree, dict):
        return {key: tree_map(function, item) for key, item in tree.items()}
    items = [tree_map(function, item) for item in tree]
    return tree._make(items) if hasattr(tree, "_make") else items if isinstance(tree, list) else tuple(items)


def leaves(tree: Any) -> list[Any]:
    found: list[Any] = []
    tree_map(found.append, tree)
    return found


def leaves_with_paths(tree: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if (items := branches(tree)) is not None:
        for key, item in items:
            yield from leaves_with_paths(item, (*path, key))
    elif tree is not None:
        yield path, tree


def with_leaves(tree: Any, new: Iterable[Any]) -> Any:
    """The nesting of `tree` around new leaves."""
    supply = iter(new)
    return tree_map(lambda _: next(supply), tree)


def paired(tree: Any, other: Any) -> list[tuple[Any, Any]]:
    """Each leaf of `tree` with what stands in its place in `other`. Dicts pair up by key."""
    if (items := branches(tree)) is None:
        return [] if tree is None else [(tree, other)]
    own, parts = dict(items), branches(other)
    if parts is None or isinstance(tree, dict) != isinstance(other, dict) or own.keys() != dict(parts).keys():
        raise ValueError(f"expected values nested like {tree_map(lambda _: ..., tree)}")
    return [pair for key, item in own.items() for pair in paired(item, other[key])]


def fingerprint(tree: Any, other: Callable[[Any], Hashable] = id) -> tuple[Any, ...]:
    """A key that is equal only for values that behave alike: 2 differs from 2.0, and 0.0 from −0.0.

    `other` gives the key of an object that is not plain data.
    """
    kind = type(tree)
    if kind in (int, bool, str, bytes, range, type(None), type(...)) or isinstance(tree, np.dtype):
        return kind, tree
    if kind in (float, complex):
        return kind, repr(tree)
    if issubclass(kind, np.ndarray | np.generic):
        content = tree.tobytes()
        return kind, tree.shape, tree.dtype, content if len(content) < 64 else (hash(content), crc32(content))
    if kind is slice:
        return kind, fingerprint((tree.start, tree.stop, tree.step), other)
    if (items := branches(tree)) is not None:
        return kind, *[(fingerprint(key, other), fingerprint(item, other)) for key, item in items]
    return kind, other(tree)
