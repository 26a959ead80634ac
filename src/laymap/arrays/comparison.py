"""Which arrays of two models differ, and by how much."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from laymap.arrays.arraymap import ArrayMap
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


def differences(first: Mapping[str, Any], second: Mapping[str, Any]) -> Iterator[Difference]:
    """Compare two mappings of arrays in bounded memory. Quantised arrays are compared decoded."""
    for arrays in (first, second):
        if isinstance(arrays, ArrayMap):
            prefetch_if_cold(arrays)
    names = list(dict.fromkeys([*first, *second]))
    for number, name in enumerate(names):
        report("Comparing", number, len(names), "arrays")
        if name not in first or name not in second:
            yield Difference(name, f"only in the {'first' if name in first else 'second'}")
            continue
        (one, one_type), (other, other_type) = _values(first, name), _values(second, name)
        if one.shape != other.shape:
            yield Difference(name, f"shape {one.shape}, then {other.shape}")
            continue
        changed, largest = _compare(one, other)
        if one_type != other_type:
            yield Difference(name, f"type {one_type}, then {other_type}", changed, largest)
        elif changed:
            yield Difference(name, f"values, of {math.prod(one.shape):,}", changed, largest)


def _values(arrays: Mapping[str, Any], name: str) -> tuple[Any, str]:
    if not isinstance(arrays, ArrayMap):
        return arrays[name], arrays[name].dtype.name
    entry = arrays.entries[name]
    values = arrays.dequantized(name) if entry.dequantize and entry.shape else arrays.read(name)
    return values, entry.code if entry.packing else entry.dtype.name


def _compare(one: Any, other: Any) -> tuple[int, float | None]:
    are_numbers = all(a.dtype.kind in "biufcV" and not a.dtype.names for a in (one, other))
    changed, largest = 0, 0.0
    blocks = (array_blocks(array, _WIDEST_ITEM_BYTES) for array in (one, other))
    for a, b in zip(*blocks, strict=True):
        a, b = native(a).reshape(-1), native(b).reshape(-1)
        if a.dtype == b.dtype and not a.dtype.hasobject and a.tobytes() == b.tobytes():
            continue
        if not are_numbers:
            changed += int(np.count_nonzero(a != b)) if a.dtype.kind == b.dtype.kind else a.size
            continue
        wide = np.complex128 if "c" in a.dtype.kind + b.dtype.kind else np.float64
        with np.errstate(all="ignore"):
            x, y = a.astype(wide), b.astype(wide)
            are_exact = a.dtype.kind in "iu" and b.dtype.kind in "iu"  # float64 would round them.
            differ = a != b if are_exact else (x != y) & ~(np.isnan(x) & np.isnan(y))
            gaps = np.nan_to_num(np.abs(x[differ] - y[differ]), nan=np.inf, posinf=np.inf)
        changed, largest = changed + len(gaps), max(largest, float(gaps.max(initial=0)))
    return changed, largest if are_numbers else None
