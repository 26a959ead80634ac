"""One array as a record set of its rows."""

import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from laymap.arrays.entries import Entry
from laymap.layout import Extent
from laymap.records import Positions, RecordSet
from laymap.records.selection import Rows, Selection, all_rows, read_only
from laymap.records.store import Store
from laymap.storage import Source
from laymap.storage.joined import JoinedFiles
from laymap.storage.prefetch import Ranges, merged
from laymap.storage.prefetcher import Hints, Prefetcher
from laymap.storage.source import span_of


class RowStore(Store[Any]):
    """Rows of one size at even distances need no index."""

    def __init__(self, entry: Entry, array: NDArray[Any], sources: Sequence[Source]) -> None:
        self._entry, self._array, self._sources = entry, np.asarray(array), sources
        self.count, self.files = len(array), [entry.file]
        self.title = f"{entry.name!r} in {os.path.basename(entry.file.path)!r}"
        self.stored_bytes = array.nbytes
        self._step = array.strides[0]
        self._row_span = span_of(array.itemsize, array.shape[1:], array.strides[1:])
        # In column-major order a row is spread over the whole array, and no hint helps.
        self._is_prefetched = entry.is_view and 0 < self._row_span <= self._step
        joined = JoinedFiles(self.files, mmap=False, writable=False)
        self._on_demand, self._ahead = Prefetcher(joined), Prefetcher(joined)

    def read(self, rows: Rows) -> Any:
        # `take` is the quicker, but copies the whole of any other array first.
        is_plain = self._array.flags.c_contiguous and self._array.flags.aligned
        return self._array.take(rows, axis=0) if is_plain else self._array[rows]

    def single_reader(self, selection: Selection) -> tuple[Sequence[int], Callable[[int], Any]]:
        return selection if isinstance(
            selection, range
        ) else selection.data, self._array.__getitem__

    def column(self, name: str, selection: Selection) -> NDArray[Any]:
        if name == "size":
            return np.broadcast_to(np.int64(self._array[:1].nbytes), len(selection))
        if name != "offset":
            raise KeyError(name)
        return read_only(self._starts(all_rows(selection)))

    def _starts(self, rows: Rows) -> Rows:
        return self._entry.offset + rows * self._step

    def is_warm(self, count: int) -> bool:
        return not self._is_prefetched or self._on_demand.is_warm(count)

    def prefetch(self, rows: Rows, *, ahead: bool) -> Hints | None:
        policy = self._ahead if ahead else self._on_demand
        if not self._is_prefetched or policy.is_warm(len(rows)):
            return None
        starts = self._starts(rows)
        return policy.start(starts, starts + self._row_span, ahead=ahead)

    def ranges(self, selection: Selection) -> Ranges:
        entry = self._entry
        if not entry.is_view:
            return []
        if not self._is_prefetched or (
            isinstance(selection, range) and len(selection) == self.count
        ):
            return [(entry.file, [(entry.offset, entry.offset + entry.size)])]
        starts = self._starts(all_rows(selection))
        return [(entry.file, merged(starts, starts + self._row_span))]

    @property
    def mapped(self) -> bool:
        return self._entry.is_view

    @property
    def sources(self) -> Sequence[Source]:
        return self._sources

    def byte_map(self) -> list[Extent]:
        entry = self._entry
        place = (entry.name, entry.file.path, entry.offset, entry.size)
        return [Extent(*place, str(entry.dtype), entry.shape, entry.is_view)]


class RowSet(RecordSet[Any]):
    """A record set whose items are an array's rows, as views, and whose batch is one new array."""

    def batch(self, positions: Positions) -> NDArray[Any]:  # type: ignore[override]
        """Copy some rows into one array; cold ones are all prefetched before any is touched.

        Args:
            positions: A flat list of integers.

        Raises:
            IndexError: A position is outside the array.
        """
        return self._store.read(self._requested(positions))  # type: ignore[return-value]

    __getitems__ = _getitems = batch  # type: ignore[assignment]
