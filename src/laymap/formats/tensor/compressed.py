"""Reading a compressed storage, whose pointers three versions of upstream's writer got wrong."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from laymap.errors import FormatError
from laymap.formats.tensor.binary import Block, Entries
from laymap.formats.tensor.coo import first_outside, is_strictly_sorted, slices
from laymap.formats.tensor.entries import OutOfBounds, from_coordinate_rows, spool_to_disk
from laymap.formats.tensor.storages import Indices, J, Storage
from laymap.layout import Rows

_LATE_EKMR = "the EKMR files of upstream's last versions have wrong indices, and cannot be repaired"


def read_entries(
    storage: Storage,
    shape: tuple[int, ...],
    pointer_rows: Rows,
    rows: Rows,
    facts: dict[str, Any],
    *,
    may_repair: bool,
) -> Entries:
    """Entries from the two sections of a file, once pointers and key order agree."""
    pointers = _checked_pointers(pointer_rows, rows.count or 0)
    is_ekmr = storage.columns == ("CK",)
    try:
        columns = spool_to_disk(from_coordinate_rows(rows, storage.bounds(shape), 0), rows.source)
    except OutOfBounds as error:
        error.hint = _LATE_EKMR if is_ekmr else "in this storage, indices start at 0"
        raise
    stored, groups = columns.coords, shape[storage.group]
    if len(pointers) == groups and pointers[0] > 0:
        pointers, facts["pointers"] = np.insert(pointers, 0, 0), "leading 0 restored"
    elif pointers[0]:
        raise _pointer_count_error(pointer_rows, groups, "the first pointer is not 0")
    if unsorted := list(itertools.islice(_out_of_order(storage, pointers, stored), 2)):
        may_be_shifted = not is_ekmr and len(pointers) == pointer_rows.count
        repaired = _repair_shift(pointers, unsorted, groups, shape[J]) if may_be_shifted else None
        if repaired is None or not may_repair:
            shifted = "its pointers are shifted, which pointer_repair=True puts right"
            hint = _LATE_EKMR if is_ekmr else None if repaired is None else shifted
            raise rows.error(unsorted[0], "the entry is repeated or out of order", hint=hint)
        pointers, facts["pointers"] = repaired, "shift repaired"
    if len(pointers) != groups + 1:
        raise _pointer_count_error(pointer_rows, groups, "the pointers do not match the groups")

    def blocks() -> Iterator[Block]:
        for part in slices(len(columns.values)):
            indices = storage.expand(_groups_of(pointers, part), stored[:, part], shape)
            position = first_outside(indices[storage.minor], shape[storage.minor])
            if position is not None:
                found = tuple(int(axis[position]) for axis in indices)
                raise rows.error(part.start + position, expected=f"a place in {shape}", found=found)
            yield Block(indices, columns.values[part])

    arrays = {"RO": pointers, **dict(zip(storage.columns, stored, strict=True))}
    return Entries(shape, len(columns.values), columns.values.dtype, blocks(), facts, arrays)


def _checked_pointers(rows: Rows, nnz: int) -> Indices:
    pointers: Indices = rows.read()["RO"]
    if not len(pointers) or pointers[-1] != nnz:
        found = pointers[-1] if len(pointers) else "none"
        raise rows.error(
            max(len(pointers) - 1, 0), expected=f"a last pointer of {nnz:,}", found=found
        )
    if (decreasing := np.flatnonzero(pointers < np.insert(pointers[:-1], 0, 0))).size:
        position = int(decreasing[0])
        raise rows.error(position, expected="pointers that never fall", found=pointers[position])
    return pointers


def _pointer_count_error(rows: Rows, groups: int, problem: str) -> FormatError:
    return rows.error(
        0,
        problem,
        expected=f"{groups + 1:,} pointers from 0",
        found=rows.count,
        hint="some versions of upstream's writer drop empty groups or point at fibres, "
        "and such files cannot be repaired",
    )


def _groups_of(pointers: Indices, part: slice) -> Indices:
    first, last = np.searchsorted(pointers, [part.start, part.stop - 1], "right") - 1
    sizes = np.diff(pointers[first : last + 2].clip(part.start, part.stop))
    return np.repeat(np.arange(first, last + 1), sizes)


def _out_of_order(storage: Storage, pointers: Indices, stored: Indices) -> Iterator[int]:
    """The entries that do not sort after the one before them in their group."""
    for block in slices(stored.shape[1]):
        part = slice(max(block.start - 1, 0), block.stop)
        groups, keys = _groups_of(pointers, part), stored[::-1, part]
        if storage.zigzag:
            keys = np.where(groups % 2, -keys, keys)
        yield from map(
            int, np.flatnonzero(~is_strictly_sorted(np.vstack([groups, keys]))) + part.start + 1
        )


def _repair_shift(pointers: Indices, unsorted: list[int], groups: int, n: int) -> Indices | None:
    """Undo the bug of upstream's last writer, if the key order proves it.

    It drops the second pointer, so one entry of the first span is out of order, and the lost
    pointer belongs there. It may pad the pointers to `n + 1`.
    """
    if (
        len(unsorted) > 1
        or unsorted[0] >= pointers[1]
        or len(pointers) not in (groups, groups + 1, n + 1)
    ):
        return None
    whole = np.insert(pointers, 1, unsorted[0])
    if len(whole) <= groups or whole[groups] != whole[-1]:
        return None
    return whole[: groups + 1]
