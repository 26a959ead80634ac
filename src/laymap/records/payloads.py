"""From rows of an index to the stored bytes of their records, one or many at a time."""

import abc
import contextlib
import functools
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from laymap.errors import FormatError
from laymap.layout import Layout, Streamed, array, block_slices, i64, layout
from laymap.records.catalog import Catalog
from laymap.records.container import FrameReader
from laymap.records.copying import SHORT_BYTES, Slicer, rows_of, slices, windows
from laymap.records.index import Numbers
from laymap.records.selection import Rows, Selection, digest, pick, read_only, rows_at
from laymap.storage import Bytes
from laymap.storage.lazy import cached_property
from laymap.storage.prefetcher import Prefetcher, finish

VECTOR_MIN = 16
"""Below this many records a loop beats numpy's fixed costs."""
PAGE_BYTES = 1 << 12

_SAMPLED_RECORDS = 64
_HEADS_AT_ONCE = 1 << 13
_MIN_KEPT_SUBSET = 1 << 14
"""The sizes of a split are worth a cache entry; those of each batch are not."""


class Payloads(abc.ABC):
    """Reads the payloads of a catalog's rows."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._files = catalog.joined
        self._spans = catalog.spans

    @abc.abstractmethod
    def single_reader(self, selection: Selection) -> tuple[Sequence[int], Callable[[int], Bytes]]:
        """As `Store.single_reader`."""

    @abc.abstractmethod
    def bounds(self, rows: Rows) -> tuple[Numbers, Numbers, list[int]]:
        """Each payload's start and stop in the joined files, and the places that need `one`."""

    @abc.abstractmethod
    def one(self, row: int) -> Bytes:
        """One payload, in whatever way it has to be read."""

    @abc.abstractmethod
    def sizes(self, selection: Selection) -> Numbers:
        """The payloads' sizes."""

    def extents(self, rows: Rows) -> tuple[Numbers, Numbers]:
        """The addresses that reading some records touches, known without touching them."""
        spans = self._spans.take(rows, axis=0)
        return spans[:, 0], spans[:, 1]

    def extent(self, row: int) -> tuple[int, int]:
        """Like `extents`, for one record."""
        return self._spans.item(row, 0), self._spans.item(row, 1)

    def read(self, rows: Rows) -> list[Any]:
        """The payloads of some rows."""
        if self._files.data is None or len(rows) < VECTOR_MIN:
            return list(map(self.one, rows.tolist()))
        starts, stops, unusual = self.bounds(rows)
        payloads = self._slices(starts, stops)
        for place in unusual:
            payloads[place] = self.one(rows.item(place))
        return payloads

    @cached_property
    def _slices(self) -> Callable[[Numbers, Numbers], list[Any]]:
        data = self._files.data
        assert data is not None
        are_short = sum(file.size for file in self._files.files) < SHORT_BYTES * len(self._spans)
        return Slicer(data) if are_short else functools.partial(slices, data)

    def view(self, start: int, stop: int) -> Bytes:
        """The bytes at some addresses."""
        files = self._files
        if stop <= files.limits[start >> files.shift] and files.data is not None:
            return files.data[start:stop]
        number, offset = files.locate(start)
        return files.file(number).slice(offset, stop - start)


class SizedPayloads(Payloads):
    """The index says where each payload ends, so reading one touches none of its bytes."""

    def single_reader(self, selection: Selection) -> tuple[Sequence[int], Callable[[int], Bytes]]:
        starts, stops = self._spans[:, 0].data, self._spans[:, 1].data
        data: Any = self._files.data
        limits, shift, view = self._files.limits, self._files.shift, self.view

        def read(row: int) -> Bytes:
            start, stop = starts[row], stops[row]
            return data[start:stop] if 0 < stop <= limits[start >> shift] else view(start, stop)

        return selection if isinstance(selection, range) else selection.data, read

    def bounds(self, rows: Rows) -> tuple[Numbers, Numbers, list[int]]:
        starts, stops = self.extents(rows)
        self._files.open_at(starts)
        return starts, stops, (stops > self._files.limits_at(starts)).nonzero()[0].tolist()

    def one(self, row: int) -> Bytes:
        return self.view(*self.extent(row))

    def sizes(self, selection: Selection) -> Numbers:
        return read_only(pick(self._spans[:, 1], selection) - pick(self._spans[:, 0], selection))


@layout(byte_order="=")
class Sizes(Layout):
    count: int = i64()
    values: Numbers = array(np.int64, count)


class FramedPayloads(Payloads):
    """Each payload's frame gives its size, and is checked on every read."""

    def __init__(self, catalog: Catalog, first: FrameReader) -> None:
        super().__init__(catalog)
        self._readers = {0: first}
        self._framing = first.framing
        self._alignment = catalog.index.alignment
        self._is_bounded = self._spans.shape[1] == 2
        self._addresses = self._spans[:, 0].data
        self._prefetcher = Prefetcher(self._files)

    def reader(self, number: int) -> FrameReader:
        """The general reader of one of the files."""
        if number not in self._readers:
            reader = self._catalog.container.frame_reader(self._files.file(number))
            assert reader is not None
            self._readers[number] = reader
        return self._readers[number]

    def _general(self, address: int) -> Bytes:
        number, offset = self._files.locate(address)
        return self.reader(number).payload(offset)

    def single_reader(self, selection: Selection) -> tuple[Sequence[int], Callable[[int], Bytes]]:
        files = self._files
        if files.data is None:
            return selection if isinstance(selection, range) else selection.data, self.one
        limits = files.limits if len(files.files) > 1 else files.limits[0]
        read = self._framing.slicer(
            "data", files.data, limits, files.shift, self._general, self._alignment
        )
        return pick(self._spans[:, 0], selection).data, read

    @cached_property
    def _columns(self) -> Callable[[Numbers], tuple[Any, ...]]:
        assert self._files.data is not None
        return self._framing.columns(
            self._files.data, "valid", "data.start", "data.stop", alignment=self._alignment
        )

    def bounds(self, rows: Rows) -> tuple[Numbers, Numbers, list[int]]:
        addresses = self._spans.take(rows, axis=0)[:, 0]
        self._files.open_at(addresses)
        valid, starts, stops = self._columns(addresses)
        valid &= stops <= self._files.limits_at(addresses)
        return starts, stops, (~valid).nonzero()[0].tolist()

    @cached_property
    def _values(self) -> Callable[[Any, int], tuple[Any, ...]]:
        return self._framing.values("valid", "data.start", "data.stop")

    def one(self, row: int) -> Bytes:
        """With positioned reads, the next address usually lets one read take frame and payload."""
        address = self._addresses[row]
        number, offset = self._files.locate(address)
        if (file := self._files.file(number)).memory is not None:
            return self.reader(number).payload(offset)
        stored = file.slice(offset, self.extent(row)[1] - address)
        try:
            valid, start, stop = self._values(stored, 0)
        except struct.error:
            valid = False
        return stored[start:stop] if valid and stop <= len(stored) else self._general(address)

    def extent(self, row: int) -> tuple[int, int]:
        addresses = self._addresses
        start = addresses[row]
        if self._is_bounded:
            stop = self._spans.item(row, 1)
        else:
            stop = self._files.end_at(start)
            if row + 1 < len(addresses) and addresses[row + 1] < stop:
                stop = addresses[row + 1]
        return start, stop if stop - start <= PAGE_BYTES else min(stop, start + self._largest)

    @cached_property
    def _largest(self) -> int:
        """The most to fetch for one record, since an index may leave out those that follow it."""
        count = len(self._spans)
        starts, stops = self._gaps(np.arange(0, count, -(-count // _SAMPLED_RECORDS)))
        typical = int(np.sort(stops - starts)[len(starts) // 2])
        row = int(np.abs(stops - starts - typical).argmin())
        # A few frames tell a thinned index from one of large records.
        number, offset = self._files.locate(int(starts[row]))
        head = self._files.files[number].unmapped().read(offset, self._framing.head.itemsize)
        with contextlib.suppress(struct.error):
            valid, _, stop = self._values(head, 0)
            if valid and stop + PAGE_BYTES < typical // 2:
                return max(8 * int(stop), PAGE_BYTES)
        return max(64 * typical, PAGE_BYTES)

    def _gaps(self, rows: Rows) -> tuple[Numbers, Numbers]:
        if self._is_bounded:
            return super().extents(rows)
        placement, addresses = self._files.placement, self._spans.reshape(-1)
        starts, following = addresses.take(rows), addresses.take(rows + 1, mode="clip")
        ends = placement.ends[placement.owners_of(starts)]
        return starts, np.where(following > starts, np.minimum(following, ends), ends)

    def gaps(self, rows: Rows) -> Numbers:
        """The bytes from each row's address to the next one listed, which bound its record."""
        starts, stops = self._gaps(rows)
        return stops - starts

    def extents(self, rows: Rows) -> tuple[Numbers, Numbers]:
        starts, stops = self._gaps(rows)
        return starts, np.minimum(stops, starts + self._largest) if len(rows) else stops

    def heads(self, rows: Rows, size: int) -> tuple[Bytes, Numbers]:
        """The first `size` bytes of each payload as a row, and the payloads' lengths.

        Past a shorter payload's end, a row holds anything. Cold heads are prefetched.
        """
        addresses, data = self._spans.take(rows, axis=0)[:, 0], self._files.data
        span = self._framing.head.itemsize + size
        if not self._prefetcher.is_warm(len(rows)):
            finish(self._prefetcher.start(addresses, addresses + span, ahead=False))
        if data is None:
            heads, lengths = np.zeros((len(rows), size), np.uint8), np.zeros(len(rows), np.int64)
            unusual: Sequence[int] = range(len(rows))
        else:
            starts, stops, unusual = self.bounds(rows)
            heads, lengths = windows(data, starts, size), stops - starts
        for place in unusual:
            try:
                head, lengths[place] = self._head(int(addresses[place]), span)
            except FormatError as error:
                error.field = f"record {rows[place]}"
                raise
            heads[place] = rows_of([head[:size]], size)[0]
        return heads, lengths

    def _head(self, address: int, span: int) -> tuple[Bytes, int]:
        number, offset = self._files.locate(address)
        file = self._files.file(number)
        stored = file.slice(offset, span)
        with contextlib.suppress(struct.error):
            valid, start, stop = self._values(stored, 0)
            if valid and offset + stop <= file.size:
                return stored[start:stop], stop - start
        payload = self._general(address)
        return payload, len(payload)

    def sizes(self, selection: Selection) -> Numbers:
        def blocks() -> Iterator[Numbers]:
            for part in block_slices(len(selection), _HEADS_AT_ONCE):
                yield self.heads(rows_at(selection, np.arange(part.start, part.stop)), 0)[1]

        def build() -> Sizes:
            values: Any = Streamed((len(selection),), np.dtype(np.int64), blocks())
            return Sizes(values=values)

        is_kept = len(selection) >= min(len(self._spans) // 2, _MIN_KEPT_SUBSET)
        work = len(selection) * PAGE_BYTES if is_kept else 0
        return np.asarray(self._catalog.derived(Sizes, build, work, digest(selection)).values)


def payload_reader(catalog: Catalog) -> Payloads:
    """The reader that a catalog's container needs."""
    first = catalog.container.frame_reader(catalog.joined.file(0))
    return SizedPayloads(catalog) if first is None else FramedPayloads(catalog, first)
