"""Record sets made of other record sets: `laymap.concat` and `RecordSet.map`."""

import bisect
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar, overload

import numpy as np
from numpy.typing import NDArray

from laymap.errors import FormatError
from laymap.layout import Extent
from laymap.records.keys import KeyArray, LazyKeys
from laymap.records.kinds import ByteSet, LabelledSet
from laymap.records.recordset import RecordSet
from laymap.records.selection import Rows, Selection, all_rows, pick, read_only, rows_at
from laymap.records.store import Store
from laymap.storage import Source
from laymap.storage.lazy import cached_property
from laymap.storage.prefetch import Ranges
from laymap.storage.prefetcher import Hints

Item = TypeVar("Item")
Label = TypeVar("Label")
Result = TypeVar("Result")


class ConcatStore(Store[Any]):
    """The records of some sets, one set after another."""

    wraps_sets = True

    def __init__(self, parts: Sequence[RecordSet[Any]]) -> None:
        self.parts = parts
        *self._firsts, self.count = itertools.accumulate(map(len, parts), initial=0)
        self.files: Sequence[Source] = [file for part in parts for file in part._store.files]
        self.title = " + ".join(map(repr, parts))
        self.gives_views = all(part._store.gives_views for part in parts)
        declared = [part.ragged for part in parts]
        names = {name for ragged in declared if not isinstance(ragged, bool) for name in ragged}
        self.ragged = True in declared or frozenset(names) or False

    def _split(self, rows: Rows) -> Iterator[tuple[int, NDArray[np.intp], Rows]]:
        """For each part concerned: its number, its places in `rows`, and its own positions."""
        owners = np.searchsorted(self._firsts, rows, "right") - 1
        order = owners.argsort(kind="stable")
        cuts = np.flatnonzero(np.diff(owners[order])) + 1
        for places in np.split(order, cuts) if len(rows) else ():
            number = int(owners[places[0]])
            yield number, places, rows[places] - self._firsts[number]

    def _collected(self, rows: Rows, get: Callable[[int, Rows], Iterable[Any]]) -> list[Any]:
        found = np.empty(len(rows), object)
        for number, places, own in self._split(rows):
            found[places] = np.fromiter(get(number, own), object, len(own))
        return list(found.tolist())

    def _read_part(self, number: int, positions: Rows) -> list[Any]:
        part = self.parts[number]
        return part._read(part._rows(positions), positions)

    def _item(self, number: int, position: int) -> Any:
        return self.parts[number][position]

    def read(self, rows: Rows) -> list[Any]:
        return self._collected(rows, self._read_part)

    def single_reader(self, selection: Selection) -> tuple[Sequence[int], Callable[[int], Any]]:
        def read(row: int) -> Any:
            number = bisect.bisect_right(self._firsts, row) - 1
            return self._item(number, row - self._firsts[number])

        return selection if isinstance(selection, range) else selection.data, read

    def prefetch(self, rows: Rows, *, ahead: bool) -> Hints | None:
        started = [
            self.parts[number]._prefetch(self.parts[number]._rows(own), ahead=ahead)
            for number, _, own in self._split(rows)
        ]
        return itertools.chain(*filter(None, started)) if any(started) else None

    def ranges(self, selection: Selection) -> Ranges:
        split = self._split(all_rows(selection))
        return [item for n, _, own in split for item in self.parts[n].select(own)._stored_ranges()]

    def _column(self, number: int, name: str) -> NDArray[Any]:
        before = sum(part.stored_bytes for part in self.parts[:number]) if name == "offset" else 0
        values = self.parts[number].column(name)
        return values + before if before else values

    def column(self, name: str, selection: Selection) -> NDArray[Any]:
        if name == "size" and len(selection) < self.count:  # Finding one may take a read.
            sizes = np.empty(len(selection), np.int64)
            for number, places, own in self._split(all_rows(selection)):
                sizes[places] = self.parts[number].select(own).sizes
            return read_only(sizes)
        columns = [self._column(number, name) for number in range(len(self.parts))]
        if len({column.shape[1:] for column in columns}) > 1:
            raise ValueError(f"the sets' {name}s differ in shape; take them from each set")
        return read_only(pick(np.concatenate(columns), selection))

    def keys(self, selection: Selection) -> KeyArray:
        own = [part.keys for part in self.parts]
        if all(keys.dtype == np.int64 for keys in own):
            return read_only(pick(np.concatenate(own), selection))
        return LazyKeys(
            selection, lambda rows: iter(self._collected(rows, lambda n, at: own[n][at].tolist()))
        )

    def find(self, key: object) -> list[int]:
        return [
            first + position
            for part, first in zip(self.parts, self._firsts, strict=True)
            for position in part._lookup.every(key)
        ]

    def in_file_order(self, selection: Selection) -> Selection:
        rows = super().in_file_order(selection)
        order = np.arange(len(rows))
        for number, places, own in self._split(all_rows(rows)):
            order[places] = places[self.parts[number].offsets[own].argsort(kind="stable")]
        return rows if (order[1:] > order[:-1]).all() else rows_at(rows, order)

    @property
    def classes(self) -> Sequence[str] | None:
        named = {part._store.classes for part in self.parts}
        return named.pop() if len(named) == 1 else None

    @property
    def mapped(self) -> bool:
        return any(part.mapped for part in self.parts)

    def byte_map(self) -> list[Extent]:
        return list(dict.fromkeys(row for part in self.parts for row in part.byte_map()))

    def problems(self, records: RecordSet[Any]) -> Iterator[FormatError]:
        return (problem for part in self.parts for problem in part._store.problems(part))


class OffsetLabelStore(ConcatStore):
    """Labelled sets in a row, each with its classes numbered after those of the sets before it."""

    parts: Sequence[LabelledSet[Any, Any]]

    @cached_property
    def _offsets(self) -> list[int]:
        return list(itertools.accumulate((part._class_count for part in self.parts), initial=0))

    def _read_part(self, number: int, positions: Rows) -> list[Any]:
        offset = self._offsets[number]
        return [
            (body, int(label) + offset) for body, label in super()._read_part(number, positions)
        ]

    def _item(self, number: int, position: int) -> Any:
        body, label = self.parts[number][position]
        return body, self._offsets[number] + int(label)

    def _column(self, number: int, name: str) -> NDArray[Any]:
        values = super()._column(number, name)
        return self._offsets[number] + values.astype(np.int64) if name == "label" else values

    @property
    def classes(self) -> Sequence[str] | None:
        named = [part.classes for part in self.parts]
        return None if None in named else tuple(name for own in named for name in own or ())


class MappedStore(ConcatStore):
    """A function of the records of one set."""

    def __init__(self, records: RecordSet[Any], function: Callable[[Any], Any]) -> None:
        super().__init__([records])
        self._function = function
        self.gives_views = self.ragged = False
        self.title = (
            f"{self.title} through {getattr(function, '__name__', type(function).__name__)}"
        )

    def read(self, rows: Rows) -> list[Any]:
        # The built-in `map` would take a StopIteration from the function for the end.
        return [self._function(item) for item in self._read_part(0, rows)]

    def single_reader(self, selection: Selection) -> tuple[Sequence[int], Callable[[int], Any]]:
        function, records = self._function, self.parts[0]
        places = selection if isinstance(selection, range) else selection.data
        return places, lambda row: function(records[row])

    def prefetch(self, rows: Rows, *, ahead: bool) -> Hints | None:
        return self.parts[0]._prefetch(self.parts[0]._rows(rows), ahead=ahead)


def mapped(records: RecordSet[Item], function: Callable[[Item], Result]) -> RecordSet[Result]:
    """See `RecordSet.map`."""
    own = records._clone()
    return RecordSet(MappedStore(own, function), functools.partial(mapped, own, function))


@overload
def concat(sets: Iterable[ByteSet]) -> ByteSet: ...
@overload
def concat(
    sets: Iterable[LabelledSet[Item, Label]], offset_labels: bool = False
) -> LabelledSet[Item, Label]: ...
@overload
def concat(sets: Iterable[RecordSet[Item]]) -> RecordSet[Item]: ...
def concat(sets: Iterable[RecordSet[Any]], offset_labels: bool = False) -> RecordSet[Any]:
    """Join record sets of any formats, one after another, into one lazy set.

    Args:
        sets: Opened record sets, or subsets of them.
        offset_labels: For image sets: number each set's classes after those of the sets before
            it, so that no two sets share a label.

    Returns:
        A `ByteSet` or a `LabelledSet` if all of them are. It reads by batch, and pickles without
        data. A format's own members are left behind, but `column` still gives their values.

    Raises:
        TypeError: One is no record set, or has no labels to offset.
        ValueError: There is none, or the sets' labels name different classes and are not offset.
    """
    given = list(sets) if not isinstance(sets, RecordSet) else [None]
    if not all(isinstance(part, RecordSet) for part in given):
        raise TypeError("concat takes a list of opened record sets")
    if not (parts := [part._clone() for part in given if part is not None]):
        raise ValueError("concat needs at least one record set")
    reopen = functools.partial(concat, parts, offset_labels)
    if all(isinstance(part, LabelledSet) for part in parts):
        if not offset_labels and len({part._store.classes for part in parts} - {None}) > 1:
            raise ValueError(
                "the sets name different classes, so one label would stand for several; pass "
                "offset_labels=True, or open their files together to match classes by name"
            )
        return LabelledSet((OffsetLabelStore if offset_labels else ConcatStore)(parts), reopen)
    if offset_labels:
        raise TypeError("offset_labels is for sets with labels, such as those of open_images")
    are_bytes = all(isinstance(part, ByteSet) for part in parts)
    return (ByteSet if are_bytes else RecordSet)(ConcatStore(parts), reopen)
