"""Runs of senone ids, back to back, of one length or of many."""

from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Ids: TypeAlias = NDArray[Any]


def ranges(starts: Ids, lengths: Ids) -> Ids:
    """The concatenation of `range(start, start + length)` for each pair."""
    shifts: Ids = np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)
    return shifts + np.arange(len(shifts))


class Sequences:
    """Sequences of `width` values each, or else of the given `lengths`."""

    def __init__(self, values: Ids, width: int, lengths: Ids | None = None) -> None:
        self.values = np.asarray(values)
        self.width = width
        if lengths is None:
            self.lengths = np.broadcast_to(np.intp(width), len(values) // width)
        else:
            self.lengths = np.asarray(lengths, np.intp)
            self._starts = np.cumsum(self.lengths) - self.lengths
        self.longest = width or int(self.lengths.max(initial=0))

    def __len__(self) -> int:
        return len(self.lengths)

    def starts(self, ids: Ids) -> Ids:
        """Where some sequences begin in `values`."""
        return ids * self.width if self.width else self._starts[ids]

    def columns(self) -> Iterator[tuple[Ids | slice, Ids]]:
        """For each state: which sequences have it, and their values there."""
        for state in range(self.longest):
            if self.width:
                yield slice(None), self.values[state :: self.width]
            else:
                holders = np.flatnonzero(self.lengths > state)
                yield holders, self.values[self._starts[holders] + state]

    def select(self, ids: Ids) -> "Sequences":
        """Copy out some sequences."""
        if self.width:
            return Sequences(self.values.reshape(-1, self.width)[ids].reshape(-1), self.width)
        lengths = self.lengths[ids]
        return Sequences(self.values[ranges(self._starts[ids], lengths)], 0, lengths)

    def split(self) -> list[Ids]:
        """Each sequence as an array of its own."""
        return np.split(self.values, np.cumsum(self.lengths))[:-1]

    def distinct(self) -> tuple[Ids, "Sequences"]:
        """Number equal sequences alike, by first appearance, and list them in that order."""
        radix = int(self.values.max(initial=0)) + 1
        keys = self.lengths.astype(np.int64)
        for holders, values in self.columns():
            if keys.max() >= (1 << 62) // radix:
                keys = np.unique(keys, return_inverse=True)[1].astype(np.int64)
            keys *= radix
            keys[holders] += values
        _, firsts, groups = np.unique(keys, return_index=True, return_inverse=True)
        numbers = np.empty(len(firsts), np.int32)
        numbers[np.argsort(firsts)] = np.arange(len(firsts))
        return numbers[groups], self.select(np.sort(firsts))
