"""Passes over an array's values, in bounded memory."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from laymap.arrays.entries import Entry, label
from laymap.errors import FormatError
from laymap.layout import LazyArray, array_blocks, native
from laymap.storage.source import span_of


class Dequantized(LazyArray):
    """The float32 values of a quantised array, or of any other array of real numbers."""

    dtype = np.dtype(np.float32)

    def __init__(self, entry: Entry, read: Callable[[], NDArray[Any]]) -> None:
        is_real = holds_numbers(entry.dtype) and entry.dtype.kind != "c" and not entry.packing
        if entry.dequantize is None and not is_real:
            problem = f"laymap cannot decode {entry.code} into floats"
            raise FormatError(problem, path=entry.file.path, field=label(entry.name))
        self.shape = entry.shape or (1,)
        self._dequantize = entry.dequantize
        self._stored = np.atleast_1d(read())

    def _decode(self, ids: NDArray[np.intp]) -> NDArray[np.float32]:
        if self._dequantize is None:
            return native(self._stored[ids]).astype(np.float32)
        if not len(ids) or not self.size:
            return np.empty((len(ids), *self.shape[1:]), np.float32)
        return self._dequantize(self._stored, ids)


def holds_numbers(dtype: np.dtype[Any]) -> bool:
    """Whether a type is numeric. numpy gives ml_dtypes' types the kind of raw bytes."""
    return dtype.kind in "biufc" or dtype.type.__module__ == "ml_dtypes"


def count_not_finite(array: NDArray[Any]) -> int:
    """How many values are NaN or infinite. One that its strides repeat counts once."""
    if array.dtype.names:
        return sum(count_not_finite(array[name]) for name in array.dtype.names)
    if "float" not in array.dtype.name and array.dtype.kind != "c":
        return 0
    distinct = np.asarray(array)[tuple(slice(None if step else 1) for step in array.strides)]
    span = span_of(array.itemsize, distinct.shape, tuple(map(abs, distinct.strides)))
    if distinct.nbytes > span:  # Overlapping strides can show a small file any number of times.
        distinct = as_strided(distinct, (span // array.itemsize,), (array.itemsize,))
    with np.errstate(invalid="ignore"):
        blocks = (np.isfinite(native(block)) for block in array_blocks(distinct))
        return sum(block.size - int(np.count_nonzero(block)) for block in blocks)
