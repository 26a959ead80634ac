"""Reading the records of a catalog: by the sizes in its index, or by their frames."""

import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from laymap.errors import FormatError, LimitError
from laymap.layout import Extent, line_number
from laymap.records.catalog import Catalog
from laymap.records.copying import slices
from laymap.records.index import KeyKind, Numbers, names_of
from laymap.records.keys import KeyArray, as_integer, counted_keys, keys_of
from laymap.records.payloads import VECTOR_MIN, payload_reader
from laymap.records.selection import Rows, Selection, all_rows, pick, read_only, rows_at
from laymap.records.store import Store
from laymap.storage import Bytes, Source
from laymap.storage.lazy import cached_property
from laymap.storage.prefetch import Ranges, by_file
from laymap.storage.prefetcher import Hints, Prefetcher

if TYPE_CHECKING:
    from laymap.records.recordset import RecordSet

Item = TypeVar("Item")


class FileStore(Store[Item]):
    """The items of a catalog: each record's payload, decoded by its container."""

    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog
        self.payloads = payload_reader(catalog)
        self.count, self.files = catalog.index.count, catalog.files
        self._container, self._index = container, index = catalog.container, catalog.index
        self._columns = np.asarray(index.columns)
        self._has_fields = len(index.field_bounds) > 0
        self._is_plain = not (container.decodes or self._has_fields or index.has_classes)
        self._counted_keys = counted_keys(index)
        # Records that were prefetched are no evidence of whether others need it.
        self._on_demand, self._ahead = Prefetcher(catalog.joined), Prefetcher(catalog.joined)
        self.is_warm = self._on_demand.is_warm  # type: ignore[method-assign]
        self.ragged = container.ragged or self._is_plain or container.gives_bytes
        self.gives_views = container.gives_views
        self.is_zero_copy = not container.decodes and catalog.joined.data is not None
        more = f" and {len(self.files) - 1:,} more" if len(self.files) > 1 else ""
        self.title = f"{os.path.basename(self.files[0].path)!r}{more}"

    def read(self, rows: Rows) -> list[Any]:
        payloads = self._fields(rows) if self._has_fields else self.payloads.read(rows)
        if self._is_plain or not len(rows):
            return payloads
        columns = self._columns.take(rows, axis=0).T.tolist()
        labels = columns.pop() if self._index.has_classes else None
        if self._container.decodes:
            try:
                payloads = self._container.decode_batch(payloads, *columns)
            except FormatError as error:
                raise self.located(error, int(rows[0])) from None  # The set finds the right row.
            except LimitError:
                for row in rows.tolist():
                    self.single_reader(range(self.count))[1](row)  # Raises, with the place.
                raise
        return payloads if labels is None else list(zip(payloads, labels, strict=True))

    def single_reader(self, selection: Selection) -> tuple[Sequence[int], Callable[[int], Any]]:
        if self._is_plain:
            return self.payloads.single_reader(selection)
        if self._has_fields:
            places: Sequence[int] = range(self.count)
            read: Callable[[int], Any] = self._fields_of
        else:
            places, read = self.payloads.single_reader(range(self.count))
        decode, has_classes = self._container.decode, self._index.has_classes
        values, width = self._columns.reshape(-1).data, self._columns.shape[1]
        own = len(self._container.columns)

        def item(row: int) -> Any:
            payload, first = read(places[row]), row * width
            try:
                decoded = decode(payload, *values[first : first + own]) if own else decode(payload)
            except FormatError as error:
                raise self.located(error, row) from None
            except LimitError as error:
                raise LimitError(str(self.located(FormatError(str(error)), row))) from None
            return (decoded, values[first + own]) if has_classes else decoded

        return selection if isinstance(selection, range) else selection.data, item

    def located(self, error: FormatError, row: int) -> FormatError:
        """Add the file and the place of a record to an error from decoding it."""
        number, offset = self.catalog.joined.locate(int(self.catalog.spans[row, 0]))
        error.path, error.offset = self.files[number].path, offset + (error.offset or 0)
        if self._container.is_text:
            error.line = line_number(self.files[number], offset)
        return _of_record(error)

    @cached_property
    def _names(self) -> list[str]:
        return names_of(self._index)

    @cached_property
    def _field_table(self) -> tuple[Numbers, Numbers]:
        return np.asarray(self._index.field_bounds), np.asarray(self._index.fields)

    def _fields_of(self, row: int) -> dict[str, Bytes]:
        bounds, table = self._field_table
        names, view = self._names, self.payloads.view
        fields = table[bounds.item(row) : bounds.item(row + 1)].tolist()
        return {names[name]: view(start, stop) for start, stop, name in fields}

    def _fields(self, rows: Rows) -> list[Any]:
        joined, (bounds, table) = self.catalog.joined, self._field_table
        if joined.data is not None and len(rows) >= VECTOR_MIN:
            firsts = bounds.take(rows)
            counts = bounds.take(rows + 1) - firsts
            places = np.arange(counts.sum()) + (firsts - counts.cumsum() + counts).repeat(counts)
            starts, stops, names = table.take(places, axis=0).T
            joined.open_at(starts)
            if (stops <= joined.limits_at(starts)).all():
                named = map(self._names.__getitem__, names.tolist())
                pairs = zip(named, slices(joined.data, starts, stops), strict=True)
                return list(map(dict, map(itertools.islice, itertools.repeat(pairs), counts.data)))
        return list(map(self._fields_of, rows.tolist()))

    def spans(self, rows: Rows) -> tuple[Bytes, Numbers, Numbers] | None:
        data = self.catalog.joined.data
        if not self._is_plain or data is None or len(rows) < VECTOR_MIN:
            return None
        starts, stops, unusual = self.payloads.bounds(rows)
        return None if unusual else (data, starts, stops)

    def prefetch(self, rows: Rows, *, ahead: bool) -> Hints | None:
        policy = self._ahead if ahead else self._on_demand
        if policy.is_warm(len(rows)):
            return None
        if len(rows) == 1:
            return policy.start_one(*self.payloads.extent(rows.item()), ahead=ahead)
        return policy.start(*self.payloads.extents(rows), ahead=ahead)

    def ranges(self, selection: Selection) -> Ranges:
        joined, index = self.catalog.joined, self._index
        if not len(selection):
            return []
        if isinstance(selection, range) and selection.step == 1 and index.is_ascending:
            starts, stops = self.payloads.extents(np.array([selection[0], selection[-1]]))
            starts = np.clip(joined.placement.bases, starts[0], stops[1])
            stops = np.clip(joined.placement.ends, starts, stops[1])
            starts, stops = starts[starts < stops], stops[starts < stops]
        else:
            starts, stops = self.payloads.extents(all_rows(selection))
        found = list(by_file(joined.placement, starts, stops))
        joined.open([number for number, _ in found])
        return [(self.files[number], own) for number, own in found]

    def column(self, name: str, selection: Selection) -> NDArray[Any]:
        if name in self._container.columns:
            return pick(self._columns[:, self._container.columns.index(name)], selection)
        if name == "label" and (self._index.has_classes or not self.count):
            return pick(self._columns[:, -1] if self.count else np.empty(0, np.int64), selection)
        if name == "size":
            return (
                self._field_sizes(selection) if self._has_fields else self.payloads.sizes(selection)
            )
        if name != "offset":
            raise KeyError(name)
        addresses, placement = (
            pick(self.catalog.spans[:, 0], selection),
            self.catalog.joined.placement,
        )
        if len(self.files) == 1:
            return addresses
        sizes = placement.ends - placement.bases
        gaps = placement.bases - (sizes.cumsum() - sizes)
        return read_only(addresses - gaps[placement.owners_of(addresses)])

    def _field_sizes(self, selection: Selection) -> Numbers:
        bounds, table = self._field_table
        totals = np.append(0, (table[:, 1] - table[:, 0]).cumsum())
        return read_only(totals[pick(bounds[1:], selection)] - totals[pick(bounds[:-1], selection)])

    @property
    def classes(self) -> Sequence[str] | None:
        return tuple(self._names) if self._index.has_classes else None

    def keys(self, selection: Selection) -> KeyArray:
        return keys_of(self._index, selection, as_text=self._container.text_keys)

    def find(self, key: object) -> list[int]:
        if (counted := self._counted_keys) is None:
            return self.catalog.finder.rows(key)
        number = key if type(key) is int else as_integer(key)
        return [number - counted.start] if number is not None and number in counted else []

    def first_key(self, selection: Selection) -> int | None:
        if self._counted_keys is None or not isinstance(selection, range) or selection.step != 1:
            return None
        return self._counted_keys.start + selection.start

    def find_last(self, keys: Sequence[Any]) -> Rows | None:
        if (counted := self._counted_keys) is None:
            return self.catalog.finder.last_rows(keys)
        if (numbers := np.asarray(keys)).dtype != np.int64:
            return None
        are_known = counted.start <= int(numbers.min()) and int(numbers.max()) < counted.stop
        return numbers - counted.start if are_known else None

    def in_file_order(self, selection: Selection) -> Selection:
        if self._index.is_ascending:
            return super().in_file_order(selection)
        return rows_at(selection, pick(self.catalog.spans[:, 0], selection).argsort(kind="stable"))

    @property
    def mapped(self) -> bool:
        return self.catalog.joined.mapped

    @property
    def sources(self) -> Sequence[Source]:
        return self.catalog.sources

    def byte_map(self) -> list[Extent]:
        def row(field: str, file: Source, dtype: str, view: bool) -> Extent:
            return Extent(field, file.path, 0, file.size, dtype, (file.size,), view)

        sidecars = filter(None, (shard.sidecar for shard in self.catalog.shards))
        return [
            *(row("records", file, "uint8", self.mapped) for file in self.files),
            *(row("index", file, "bytes", False) for file in sidecars),
        ]

    def summary(self, records: "RecordSet[Item]") -> dict[str, Any]:
        are_text = self._index.key_kind == KeyKind.TEXT or self._container.text_keys
        facts: dict[str, Any] = {"keys": "strings" if are_text else "integers"}
        if self._has_fields:
            counts = np.bincount(self._field_table[1][:, 2], minlength=len(self._names))
            facts["fields"] = dict(zip(self._names, counts.tolist(), strict=True))
        elif self._index.has_classes:
            facts["classes"] = len(self._names)
        return facts | self._container.summary(records)

    def problems(self, records: "RecordSet[Item]") -> Iterator[FormatError]:
        return self._container.problems(records)


def _of_record(error: FormatError) -> FormatError:
    if error.field != "record":
        error.field = f"record, {error.field}" if error.field else "record"
    return error
