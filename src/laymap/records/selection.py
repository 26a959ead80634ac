"""Which of a store's rows a record set shows, and in which order."""

import hashlib
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Rows: TypeAlias = NDArray[np.int64]
Selection: TypeAlias = range | Rows


def rows_at(selection: Selection, positions: NDArray[np.int64]) -> Rows:
    """The rows behind some positions, from 0 up, of a selection."""
    if not isinstance(selection, range):
        return selection[positions]
    scaled = positions if selection.step == 1 else selection.step * positions
    return scaled + selection.start if selection.start else scaled


def all_rows(selection: Selection) -> Rows:
    """A selection as an array."""
    if isinstance(selection, range):
        return np.arange(selection.start, selection.stop, selection.step, dtype=np.int64)
    return selection


def pick(column: NDArray[Any], selection: Selection) -> NDArray[Any]:
    """The selected part of a column: a view for a range, and otherwise a read-only copy."""
    if isinstance(selection, range):
        return column[max(selection.start, 0) :: selection.step][: len(selection)]
    return read_only(column[selection])


def read_only(array: NDArray[Any]) -> NDArray[Any]:
    """Protect an array that a set keeps."""
    array.flags.writeable = False
    return array


def digest(selection: Selection) -> str:
    """A short text that tells selections apart."""
    if isinstance(selection, range):
        return repr(selection)
    return hashlib.sha256(selection.astype("<i8").tobytes()).hexdigest()[:16]
