"""Which arrays of two models differ, and by how much."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from laymap.arrays.arraymap import ArrayMap
from laymap.arrays.metadata import nested_arrays
from laymap.arrays.values import holds_numbers
from laymap.layout import array_blocks, native
from laymap.storage.prefetch import prefetch_if_cold
from laymap.storage.progress import report

_WIDEST_ITEM_BYTES = 16


class Difference(NamedTuple):
    """One array that is not the same in both models."""

    name: str
    difference: str
    changed: int | None = None
    """How many values differ, if the shapes agree. Two NaNs are the same."""
    largest: float | None = None
    """The largest absolute difference, of arrays of numbers."""


class _Side(NamedTuple):
    """One model's array."""

    values: Any
    shape: tuple[int, ...]
    type: str
    is_packed: bool = False
    """Whether `values` are the bytes of a type that cannot be decoded."""


def compared_names(first: Mapping[str, Any], second: Mapping[str, Any]) -> list[str]:
    """The arrays of either, then those that both have in their metadata."""
    others = _in_metadata(second)
    return list(dict.fromkeys([*first, *second, *filter(others.__contains__, _in_metadata(first))]))


def differences(first: Mapping[str, Any], second: Mapping[str, Any]) -> Iterator[Difference]:
    """Compare two mappings of arrays in bounded memory. Quantised arrays are compared decoded."""
    for arrays in (first, second):
        if isinstance(arrays, ArrayMap):
            prefetch_if_cold(arrays)
    names = compared_names(first, second)
    first_extra, second_extra = _in_metadata(first), _in_metadata(second)
    for number, name in enumerate(names):
        report("Comparing", number, len(names), "arrays")
        one = _side(first if name in first else first_extra, name)
        other = _side(second if name in second else second_extra, name)
        if one is None or other is None:
            yield Difference(name, f"only in the {'second' if one is None else 'first'}")
        elif one.shape != other.shape:
            yield Difference(name, f"shape {one.shape}, then {other.shape}")
        elif one.type != other.type:
            yield Difference(name, f"type {one.type}, then {other.type}", *_compare(one, other))
        elif (found := _compare(one, other))[0]:
            yield Difference(name, f"values, of {math.prod(one.shape):,}", *found)


def _in_metadata(arrays: Mapping[str, Any]) -> dict[str, Any]:
    return dict(nested_arrays(arrays.metadata)) if isinstance(arrays, ArrayMap) else {}


def _side(arrays: Mapping[str, Any], name: str) -> _Side | None:
    if name not in arrays:
        return None
    if not isinstance(arrays, ArrayMap):
        return _Side(array := arrays[name], array.shape, _type_name(array.dtype))
    entry = arrays.entries[name]
    kind = entry.code if entry.packing else _type_name(entry.dtype)
    if entry.dequantize:
        decoded = arrays.dequantized(name)
        return _Side(decoded if entry.shape else decoded[:].reshape(()), entry.shape, kind)
    if entry.packing:
        return _Side(arrays.read(name).reshape(-1), entry.shape, kind, is_packed=True)
    return _Side(arrays.read(name), entry.shape, kind)


def _type_name(dtype: np.dtype[Any]) -> str:
    return str(dtype.newbyteorder("=")) if dtype.names else dtype.name


def _compare(one: _Side, other: _Side) -> tuple[int | None, float | None]:
    """How many values differ, and the largest difference."""
    is_packed = one.is_packed or other.is_packed
    if is_packed and (one.type != other.type or one.is_packed != other.is_packed):
        return None, None
    are_numbers = not is_packed and all(holds_numbers(side.values.dtype) for side in (one, other))
    changed, largest = 0, 0.0
    blocks = (array_blocks(side.values, _WIDEST_ITEM_BYTES) for side in (one, other))
    for a, b in zip(*blocks, strict=True):
        a, b = native(a).reshape(-1), native(b).reshape(-1)
        if a.dtype == b.dtype and not a.dtype.hasobject and a.tobytes() == b.tobytes():
            continue
        if are_numbers:
            gaps = _gaps(a, b)
            changed, largest = changed + len(gaps), max(largest, float(gaps.max(initial=0)))
        elif a.dtype == b.dtype or a.dtype.kind == b.dtype.kind != "V":
            changed += int(np.count_nonzero(a != b))
        else:
            changed += a.size
    return changed, largest if are_numbers else None


def _gaps(a: NDArray[Any], b: NDArray[Any]) -> NDArray[Any]:
    """The size of each difference between two vectors of numbers."""
    if a.dtype.kind in "iu" and b.dtype.kind in "iu":  # float64 would round them.
        wrapped = a.astype(np.uint64) - b.astype(np.uint64)
        return np.where(a > b, wrapped, -wrapped).compress(a != b)
    wide = np.complex128 if "c" in a.dtype.kind + b.dtype.kind else np.float64
    with np.errstate(all="ignore"):
        x, y = a.astype(wide), b.astype(wide)
        differ = (x != y) & ~(np.isnan(x) & np.isnan(y))
        gaps: NDArray[Any] = np.abs(x[differ] - y[differ])
    gaps[np.isnan(gaps)] = np.inf
    return gaps
