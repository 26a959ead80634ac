"""The values that a file holds besides its arrays: as JSON, and the arrays among them."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from laymap.layout import LazyArray, decode, native
from laymap.layout.declaration import declaration_of, is_layout

_MAX_SHOWN_CHARACTERS = 200


def plain(value: Any) -> Any:
    """A value with its arrays, tables, bytes and layout values as lists, text and dicts."""
    if is_layout(type(value)):
        value = {name: getattr(value, name) for name in declaration_of(type(value)).fields}
    if isinstance(value, np.ndarray | np.generic | LazyArray):
        array = native(np.asarray(value))
        return array.tolist() if array.size else []  # An empty one may have any number of rows.
    if isinstance(value, Mapping):
        return {str(name): plain(item) for name, item in value.items()}
    if isinstance(value, bytes):
        return decode(value)
    return (
        list(map(plain, value)) if isinstance(value, Sequence) and type(value) is not str else value
    )


def abridged(value: Any, depth: int = 0) -> Any:
    """A metadata value as JSON of a bounded size."""
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, np.generic):
        return abridged(value.item())
    if isinstance(value, Mapping) and depth < 4 and len(value) <= 64:
        return {str(key): abridged(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple) and depth < 4 and len(value) <= 16:
        return [abridged(item, depth + 1) for item in value]
    if hasattr(value, "__len__") and not isinstance(value, bytes) and getattr(value, "ndim", True):
        return f"{len(value):,} items"
    return repr(value)[:_MAX_SHOWN_CHARACTERS]


def nested_arrays(value: Any, *path: object) -> Iterator[tuple[str, NDArray[Any]]]:
    """The arrays in some dicts and lists, by dotted name."""
    if isinstance(value, np.ndarray):
        yield ".".join(map(str, path)), value
    elif isinstance(value, Mapping | list | tuple):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from nested_arrays(item, *path, key)
