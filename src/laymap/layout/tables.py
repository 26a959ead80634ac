"""Long runs of items of varying size, held as one array of offsets."""

import array
import bisect
import copy
import operator
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar, Unpack, cast, overload

import numpy as np

from laymap.layout.field import Field, Placement, declare, declared
from laymap.layout.framing import Framing, NotCompilable
from laymap.layout.order import ByteOrder
from laymap.layout.reading import Reader
from laymap.layout.sizes import Prefixed
from laymap.layout.structure import Repeat

T = TypeVar("T")

_MIN_COMPILED = 64
"""Fewer items are read sooner than their code is compiled."""
_MIN_GUESSED = 256
_GUESSED_BYTES = 1 << 16
_HOPS_AFTER_MISS = 32


class Table(Sequence[T]):
    """A read-only sequence that reads each item from the file when it is asked for."""

    def __init__(self, item: Field, reader: Reader, offsets: "array.array[int]") -> None:
        self._item = item
        self._reader = reader
        self._offsets = offsets

    def __len__(self) -> int:
        return len(self._offsets)

    @overload
    def __getitem__(self, index: int) -> T: ...
    @overload
    def __getitem__(self, index: slice) -> list[T]: ...
    def __getitem__(self, index: int | slice) -> T | list[T]:
        if isinstance(index, slice):
            return list(self._read(range(len(self))[index]))
        return next(self._read([range(len(self))[operator.index(index)]]))

    def __iter__(self) -> Iterator[T]:
        return self._read(range(len(self)))

    def _read(self, numbers: Sequence[int]) -> Iterator[T]:
        reader = _branch(self._reader)
        for number in numbers:
            reader.offset, reader.repeats = self._offsets[number], 0
            reader.label = f"{self._reader.label}[{number}]"
            yield self._item.read(reader)

    def __repr__(self) -> str:
        return f"<Table of {len(self):,} items>"


class TableField(Repeat):
    def __init__(self, item: Field, count: int | None) -> None:
        super().__init__(item, count, None)
        self._framings: dict[ByteOrder, Framing | None] = {}

    def read(self, reader: Reader) -> Any:
        count = None if self.count is None else reader.count(self.count)
        reader.require(count or 0, self.expressions)
        template, walker = _branch(reader), _branch(reader)
        is_long = reader.source.memory is not None and (count is None or count >= _MIN_COMPILED)
        framing = self._framing(reader.order) if is_long else None
        offsets = array.array("q")
        while len(offsets) != count and (count is not None or walker.remaining):
            if framing:
                most = walker.remaining if count is None else count - len(offsets)
                buffer, start = reader.source.buffer, walker.offset
                if most >= _MIN_GUESSED and (width := self._prefix_width(reader.order)) >= 4:
                    walker.offset = _hop_by_guessing(framing, width, walker, most, offsets)
                else:
                    walker.offset = framing.hop(buffer, start, reader.stop, most, offsets.append)
                if walker.offset > start:
                    continue
            offsets.append(walker.offset)
            walker.label, walker.repeats = f"{reader.label}[{len(offsets) - 1}]", 0
            self.item.read(walker)
            if walker.offset <= offsets[-1]:
                raise walker.error("an item of a table must take at least one byte")
        reader.take(walker.offset - reader.offset, "table", (len(offsets),))
        return Table(self.item, template, offsets)

    def _prefix_width(self, order: ByteOrder) -> int:
        is_guessable = isinstance(self.item, Prefixed) and order is ByteOrder.LITTLE
        return cast(Prefixed, self.item).prefix.fixed_dtype(order).itemsize if is_guessable else 0

    def _framing(self, order: ByteOrder) -> Framing | None:
        if order not in self._framings:
            try:
                self._framings[order] = Framing(self.item, order)
            except NotCompilable:
                self._framings[order] = None
        return self._framings[order]


def _hop_by_guessing(
    framing: Framing, width: int, reader: Reader, most: int, offsets: "array.array[int]"
) -> int:
    """Like `Framing.hop` over one window, with no Python step for most items of a vocabulary.

    A little-endian length of `width` bytes ends in zeros, and text seldom holds any, so an item
    probably starts wherever zeros end. A guess is taken only if the item before it ends there.
    """
    source, at, count = reader.source, reader.offset, len(offsets) + most
    window = np.asarray(source.slice(at, min(reader.remaining, _GUESSED_BYTES)))
    zero, first, stop = window == 0, at, at + len(window)
    guesses = np.flatnonzero(zero[width - 2 : -2] & zero[width - 1 : -1] & ~zero[width:])
    ends, valid = framing.columns(window, "end", "valid")(guesses)
    is_linked = ((ends == np.roll(guesses, -1)) & valid)[:-1]
    breaks = [*np.flatnonzero(~is_linked).tolist(), len(guesses) - 1]
    starts = (guesses + first).astype(np.int64).data
    while at < stop and len(offsets) < count:
        number = bisect.bisect_left(starts, at)
        if number < len(starts) and starts[number] == at:
            last = min(breaks[bisect.bisect_left(breaks, number)], number + count - len(offsets))
            offsets.frombytes(starts[number:last].tobytes())
            at = starts[last]
        hops = min(_HOPS_AFTER_MISS, count - len(offsets))
        before, at = at, framing.hop(source.buffer, at, reader.stop, hops, offsets.append)
        if at == before:
            break
    return at


def _branch(reader: Reader) -> Reader:
    """A reader that goes its own way from here, and adds nothing to the byte map."""
    other = copy.copy(reader)
    other.values, other.starts, other.claims = dict(reader.values), dict(reader.starts), None
    return other


def table(item: T, count: int | None = None, **placement: Unpack[Placement]) -> Table[T]:
    """Like `repeat`, for long runs: opening keeps each item's offset, and no object for it.

    Args:
        item: A field that takes at least one byte.
        count: The number of items; by default they reach to the end.
    """
    return cast(Table[T], declare(TableField(declared(item), count), placement))
