"""A tensor as whole arrays of coordinates and values, and the arithmetic on them."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from laymap.errors import FormatError, LimitError

MAX_ORDER = 32
MAX_LENGTH = (1 << 63) - 1
MAX_DENSE_BYTES = 1 << 33
"""The default limit on anything that is sized by the shape rather than by the entries."""
BLOCK_ENTRIES = 1 << 18


def slices(count: int) -> Iterator[slice]:
    """Cut a run of entries into blocks."""
    for start in range(0, count, BLOCK_ENTRIES):
        yield slice(start, min(start + BLOCK_ENTRIES, count))


def checked_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Refuse a shape that int64 coordinates cannot describe."""
    if not 1 <= len(shape) <= MAX_ORDER:
        raise FormatError(expected=f"1 to {MAX_ORDER} axes", found=len(shape))
    if not all(0 <= length <= MAX_LENGTH for length in shape):
        raise FormatError(expected=f"axis lengths from 0 to {MAX_LENGTH:,}", found=shape)
    return shape


def first_outside(indices: NDArray[np.int64], length: int) -> int | None:
    """The position of the first index that is not from 0 to below `length`."""
    unsigned = indices.view(np.uint64)
    if len(unsigned) and int(unsigned.max()) >= length:
        return int(np.argmax(unsigned >= np.uint64(length)))
    return None


def is_strictly_sorted(keys: NDArray[np.int64]) -> NDArray[np.bool_]:
    """For each column after the first, whether it sorts strictly after the one before."""
    ascending = keys[-1, 1:] > keys[-1, :-1]
    for key in keys[-2::-1]:
        ascending = (key[1:] > key[:-1]) | ((key[1:] == key[:-1]) & ascending)
    return np.asarray(ascending)


class Coo(NamedTuple):
    """Entries in any order, duplicates included. `name` appears in errors."""

    name: str
    shape: tuple[int, ...]
    coords: NDArray[np.int64]
    values: NDArray[Any]

    def checked(self) -> "Coo":
        """Refuse an index out of bounds; no other library is trusted to."""
        for block in slices(len(self.values)):
            for axis, length in enumerate(self.shape):
                position = first_outside(self.coords[axis, block], length)
                if position is not None:
                    raise FormatError(
                        path=self.name,
                        field=f"coords[{axis}, {block.start + position}]",
                        expected=f"an index from 0 to {length - 1:,}",
                        found=self.coords[axis, block.start + position],
                    )
        return self

    def is_canonical(self) -> bool:
        """Whether the entries are in C order, with no duplicates."""
        blocks = slices(len(self.values))
        return all(
            is_strictly_sorted(self.coords[:, block.start : block.stop + 1]).all()
            for block in blocks
        )

    def canonical(self, *, sum_duplicates: bool) -> "Coo":
        """The entries in C order, with duplicates added up or refused; a copy unless they are."""
        if self.is_canonical():
            return self
        permutation = (
            np.argsort(self._flat_indices(), kind="stable")
            if math.prod(self.shape) <= MAX_LENGTH
            else np.lexsort(self.coords[::-1])
        )
        coords, values = self.coords[:, permutation], self.values[permutation]
        is_new = np.concatenate([[True], is_strictly_sorted(coords)])
        if is_new.all():
            return self._replace(coords=coords, values=values)
        if not sum_duplicates:
            duplicate = tuple(coords[:, np.argmin(is_new)].tolist())
            raise FormatError(
                f"holds {duplicate} more than once, which this storage cannot",
                path=self.name,
                hint="sum_duplicates=True or --sum-duplicates adds such entries up",
            )
        starts = np.flatnonzero(is_new)
        sums = np.add.reduceat(values, starts)
        if values.dtype.kind in "iu":
            estimates = np.add.reduceat(values, starts, dtype=np.float64)
            if (abs(estimates - sums) > 2.0**63).any():
                raise LimitError(f"{self.name}: a sum of duplicates does not fit {values.dtype}")
        return self._replace(coords=coords[:, starts], values=sums)

    def dense(self, *, sum_duplicates: bool, max_bytes: int = MAX_DENSE_BYTES) -> NDArray[Any]:
        """All cells, as a new array."""
        size = math.prod(filter(None, self.shape)) * self.values.itemsize
        if size > max_bytes:
            raise LimitError(
                f"{self.name}: as a dense array, the shape {self.shape} takes {size:,} bytes, "
                f"and the limit is {max_bytes:,}"
            )
        unique = self.canonical(sum_duplicates=sum_duplicates)
        cells = np.zeros(self.shape, self.values.dtype)
        cells[tuple(unique.coords)] = unique.values
        return cells

    def _flat_indices(self) -> NDArray[np.int64]:
        flat = np.zeros(len(self.values), np.int64)
        for indices, length in zip(self.coords, self.shape, strict=True):
            flat *= length
            flat += indices
        return flat
