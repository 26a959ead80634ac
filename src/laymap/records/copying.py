"""Ranges of one buffer as views, or as one copy made with no object for each where that pays."""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from laymap.storage import Bytes

SHORT_BYTES = 1 << 9
"""A `Slicer` pays for ranges of up to this size on average."""
_ROWS_UP_TO_BYTES = 4 * SHORT_BYTES
_PAD_UP_TO_BYTES = 400
"""Short ranges are copied as rows of one length and then trimmed."""
_MASK_UP_TO_BYTES = 1 << 10
_JOIN_BELOW_BYTES = 1 << 14
"""For larger ranges numpy's allocator, which reuses its pages, beats `bytearray.join`."""


def slices(
    data: NDArray[Any] | memoryview, starts: NDArray[np.int64], stops: NDArray[np.int64]
) -> list[Any]:
    """View each range."""
    return [data[start:stop] for start, stop in zip(starts.data, stops.data, strict=True)]


class Slicer:
    """Like `slices` for one array, and a tenth quicker where the ranges are short.

    numpy makes a row in less time than a slice. So for each length there is an array whose row `n`
    is that many bytes from `n` on.
    """

    def __init__(self, data: Bytes) -> None:
        self._data = data
        self._by_length: NDArray[np.object_] = np.empty(0, object)

    def __call__(self, starts: NDArray[np.int64], stops: NDArray[np.int64]) -> list[Any]:
        data, lengths = self._data, stops - starts
        try:
            return list(map(operator.getitem, self._by_length.take(lengths).tolist(), starts.data))
        except IndexError:
            longest = lengths.item(lengths.argmax())
            if len(self._by_length) <= longest <= min(_ROWS_UP_TO_BYTES, len(data)):
                sizes = range(min(_rounded(longest), len(data)) + 1)
                rows = (
                    np.ndarray((len(data) - n + 1, n), np.uint8, data, 0, (1, 1)) for n in sizes
                )
                self._by_length = np.fromiter(rows, object)
            return slices(data, starts, stops)


def windows(data: Bytes, starts: NDArray[np.int64], width: int) -> Bytes:
    """Copy the `width` bytes from each start on into a row. Past the end of `data` lie zeros."""
    last = len(data) - width
    if not width or last < 0:
        return rows_of(slices(data, starts, starts + width), width)
    every = np.ndarray(last + 1, f"V{width}", data, strides=(1,))
    try:
        return every[starts].view(np.uint8).reshape(-1, width)
    except IndexError:
        rows: Bytes = every[np.minimum(starts, last)].view(np.uint8).reshape(-1, width)
        late = starts > last
        rows[late] = rows_of(slices(data, starts[late], starts[late] + width), width)
        return rows


def joined(
    data: Bytes, starts: NDArray[np.int64], stops: NDArray[np.int64]
) -> tuple[Bytes, NDArray[np.int64]]:
    """Copy one or more ranges end to end. Also gives their bounds in the copy."""
    lengths, bounds = stops - starts, np.zeros(len(starts) + 1, np.int64)
    np.add.accumulate(lengths, out=bounds[1:])
    longest, total = lengths.item(lengths.argmax()), bounds.item(-1)
    if total == longest * len(lengths):
        return windows(data, starts, longest).reshape(-1), bounds
    if longest <= _PAD_UP_TO_BYTES:
        width = _rounded(longest)
        kept = _masks(width, np.bool_).take(lengths, axis=0)
        return windows(data, starts, width).reshape(-1)[kept.reshape(-1)], bounds
    if total < _JOIN_BELOW_BYTES * len(lengths):
        return np.frombuffer(bytearray().join(slices(data.data, starts, stops)), np.uint8), bounds
    return np.concatenate(slices(data, starts, stops)), bounds


def padded(data: Bytes, starts: NDArray[np.int64], lengths: NDArray[np.int64], width: int) -> Bytes:
    """Copy each range into a row of `width` bytes, followed by zeros. None is longer."""
    if width > _MASK_UP_TO_BYTES:
        if lengths.min(initial=width) == width:
            return windows(data, starts, width)
        return rows_of(slices(data, starts, starts + lengths), width)
    rows = windows(data, starts, width)
    rows &= _masks(width, np.uint8).take(lengths, axis=0)
    return rows


def rows_of(payloads: Sequence[Bytes], width: int) -> Bytes:
    """Like `padded`, for payloads that are at hand."""
    rows = np.zeros((len(payloads), width), np.uint8)
    for row, payload in zip(rows, payloads, strict=True):
        row[: len(payload)] = payload
    return rows


def _rounded(width: int) -> int:
    """Few widths mean few tables of masks."""
    return width + -width % 16


@functools.lru_cache(maxsize=32)
def _masks(width: int, kind: type[np.generic]) -> NDArray[Any]:
    """Row `n` keeps the first `n` of `width` bytes."""
    kept = np.tri(width + 1, width, -1, np.bool_)
    return kept if kind is np.bool_ else kept * np.uint8(255)
