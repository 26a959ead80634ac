"""What records and images have in common: a selection of a set's records, read by position."""

import abc
import collections
import functools
import itertools
import operator
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Generic, Protocol, Self, TypeAlias, TypeVar, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from laymap.errors import FormatError
from laymap.formats.recordio.catalog import Catalog
from laymap.formats.recordio.frames import Offsets
from laymap.formats.recordio.keys import Selection, TextKeys, counted_keys, keys_of, pick, rows_at
from laymap.formats.recordio.summary import summarise
from laymap.layout import Extent, Opened
from laymap.storage import Bytes, Source, Versioned
from laymap.storage.readahead import ReadAhead, Span, finish

Item = TypeVar("Item")
Positions: TypeAlias = Sequence[int] | NDArray[np.integer[Any]]
Step: TypeAlias = tuple[str, tuple[Any, ...]]
"""A method and its arguments, which narrow a set. A subset pickles as its steps."""

_INTEGERS = (int, np.integer)
_BATCHES_AHEAD = 2
_SEQUENTIAL_GAP_BYTES = 1 << 14
_RUN_BYTES = 1 << 22
_RUN_RECORDS = 1024


@runtime_checkable
class Foreseeable(Protocol):
    """A sampler that can show its next batches without moving on."""

    def arrays(self) -> Iterator[Positions]: ...

    def upcoming(self) -> Iterator[Positions]: ...


class SetView(Opened, Generic[Item], abc.ABC):
    """Some records of a set, in the order of their index lines."""

    def __init__(
        self, catalog: Catalog, reopen: functools.partial[Any], selection: Selection
    ) -> None:
        super().__init__(reopen, [])
        self._catalog = catalog
        self._shards = catalog.shards
        self._selection = selection
        self._offsets: Offsets = pick(catalog.offsets, selection)
        self._counted_keys = counted_keys(catalog.index, selection)
        self._read_ahead = ReadAhead()

    @abc.abstractmethod
    def _items(self, offsets: Offsets) -> list[Item]:
        """Read the records at some offsets."""

    def __len__(self) -> int:
        return len(self._offsets)

    def __iter__(self) -> Iterator[Item]:
        mean_size = self._shards.size // max(self._catalog.index.count, 1)
        run = min(max(_RUN_BYTES // (mean_size + 1), 1), _RUN_RECORDS)
        return itertools.chain.from_iterable(self._run(at, run) for at in range(0, len(self), run))

    def _run(self, start: int, count: int) -> Iterable[Item]:
        try:
            return self._items(self._offsets[start : start + count])
        except FormatError:  # Give the sound records before the damage first.
            return map(self._item, range(len(self))[start : start + count])

    def __repr__(self) -> str:
        # Grain compares this in checkpoints, so it holds nothing that depends on the mount point.
        first, *others = map(os.path.basename, self.paths)
        more = f" and {len(others):,} more" if others else ""
        steps = "".join(f", {name.lstrip('_')}{arguments}" for name, arguments in self._steps)
        return f"<{type(self).__name__} of {first!r}{more}{steps}: {len(self):,} records>"

    @property
    def paths(self) -> tuple[str, ...]:
        """The `.rec` files, with links resolved."""
        return self._catalog.paths

    @property
    def stored_bytes(self) -> int:
        """The size of the `.rec` files."""
        return self._shards.size

    @property
    def offsets(self) -> Offsets:
        """Where each record starts, counting through the files in order."""
        return self._offsets

    @functools.cached_property
    def keys(self) -> NDArray[Any] | TextKeys:
        """What the index calls each record; with no index, its number in the files."""
        return keys_of(self._catalog.index, self._selection)

    def position_of(self, key: int | str) -> int:
        """The position of the last record with a key, or a `KeyError`."""
        if self._counted_keys and isinstance(key, _INTEGERS):
            if (number := int(key)) not in self._counted_keys:
                raise KeyError(key)
            return self._counted_keys.index(number)
        selection = self._selection
        for row in reversed(self._catalog.finder.rows(key)):
            if isinstance(selection, range):
                if row in selection:
                    return selection.index(row)
            else:
                place = int(selection.searchsorted(row, sorter=self._selection_order))
                if place < len(selection) and selection[self._selection_order[place]] == row:
                    return int(self._selection_order[place])
        raise KeyError(key)

    @functools.cached_property
    def _selection_order(self) -> NDArray[np.intp]:
        return np.argsort(self._selection)

    def batch(self, positions: Positions) -> list[Item]:
        """Read many records at once. Cold ones are all asked of the disk before any is touched."""
        return self._fetch(self._requested(positions))

    __getitems__ = _getitems = batch  # The names that torch and Grain look for.

    def batches(self, sampler: Iterable[Positions]) -> Iterator[list[Item]]:
        """Read each batch of positions, while the disk already fetches the next ones."""
        if isinstance(sampler, Foreseeable):
            # Looking ahead in a copy keeps the sampler's saved state exact.
            for number, positions in enumerate(sampler.arrays()):
                if not number:
                    ahead = self._announced(itertools.chain([positions], sampler.upcoming()))
                next(ahead, None)
                yield self._fetch(self._offsets_at(positions))
        else:
            yield from map(self._fetch, self._announced(sampler))

    def _announced(self, batches: Iterable[Positions]) -> Iterator[Offsets]:
        """Each batch's offsets once it is hinted, with the hints of later ones under way."""
        waiting: collections.deque[tuple[Offsets, Iterator[None]]] = collections.deque()
        for positions in itertools.chain(batches, [()] * _BATCHES_AHEAD):
            offsets = self._offsets_at(positions)
            waiting.append((offsets, self._hints(positions, offsets) or iter(())))
            if len(waiting) > _BATCHES_AHEAD:
                offsets, hints = waiting.popleft()
                finish(hints)
                yield offsets

    def partition(self, rank: int, world_size: int) -> Self:
        """One of `world_size` fixed shares in file order, as dmlc cuts them; some may be empty."""
        require_rank(rank, world_size)
        step = -(-len(self) // world_size)
        selection = self._selection
        if self._offsets.size > 1 and not (self._offsets[:-1] <= self._offsets[1:]).all():
            selection = rows_at(selection, self._offsets.argsort(kind="stable"))
        return self._subset(
            ("partition", (rank, world_size)), selection[rank * step : (rank + 1) * step]
        )

    def _slice(self, start: int | None, stop: int | None, step: int | None) -> Self:
        return self._subset(("_slice", (start, stop, step)), self._selection[start:stop:step])

    @property
    def _steps(self) -> tuple[Step, ...]:
        return tuple(self._reopen.keywords.get("steps", ()))

    def _subset(self, step: Step, selection: Selection) -> Self:
        return type(self)(
            self._catalog, functools.partial(self._reopen, steps=(*self._steps, step)), selection
        )

    def _selected(self, index: Any) -> Any:
        """Serve any index: a slice, a list of positions as samplers give them, or a position."""
        if isinstance(index, slice):
            bounds = (index.start, index.stop, index.step)
            return self._slice(*(None if at is None else operator.index(at) for at in bounds))
        return self.batch(index) if np.ndim(index) else self._item(operator.index(index))

    def _item(self, position: int) -> Item:
        """Read one record by the general path; errors name its position."""
        offsets = self._offsets_at([position])
        try:
            return self._items(offsets)[0]
        except FormatError as error:
            error.field = f"record {position % len(self)}"
            raise

    def _offsets_at(self, positions: Positions) -> Offsets:
        chosen = np.asarray(positions)
        if chosen.ndim != 1 or (chosen.dtype.kind != "i" and not _are_small_naturals(chosen)):
            raise IndexError(
                f"positions are a flat list of integers, not {chosen.dtype} {chosen.shape}"
            )
        try:
            return self._offsets[chosen] if len(chosen) else self._offsets[:0]
        except IndexError:
            outside = chosen[(chosen >= len(self)) | (chosen < -len(self))][0]
            raise IndexError(
                f"position {outside} is outside a set of {len(self):,} records"
            ) from None

    def _requested(self, positions: Positions, at_most: int | None = None) -> Offsets:
        """Find some records, and while the data is cold, hint them or their first bytes."""
        offsets = self._offsets_at(positions)
        if hints := self._hints(positions, offsets, at_most):
            finish(hints)
        return offsets

    def _hints(
        self, positions: Positions, offsets: Offsets, at_most: int | None = None
    ) -> Iterator[None] | None:
        if not self._read_ahead.is_cold(len(offsets)) or not len(offsets):
            return None
        rows = rows_at(self._selection, np.asarray(positions, np.intp) % len(self))
        sizes = np.minimum(self._catalog.gaps(rows), at_most or self._catalog.index.hint_limit)
        between = offsets[1:] - (offsets + sizes)[:-1]
        if len(between) and between.min() >= 0 and between.max() <= _SEQUENTIAL_GAP_BYTES:
            return None  # Hints would only disturb the kernel's own read-ahead.
        hints = self._shards.hints(offsets, sizes)
        self._read_ahead.give(hints, len(offsets))
        if at_most is None:
            self._read_ahead.charge(len(offsets), len(self), self._spans)
        return hints

    def _spans(self) -> list[Span]:
        """The range of each file that holds these records."""
        ascending = self._catalog.ascending
        following = ascending[ascending.searchsorted(self._offsets.max(), "right") :][:1]
        stop = following.min(initial=self._shards.size)
        return self._shards.spans(int(self._offsets.min()), int(stop))

    def _fetch(self, offsets: Offsets) -> list[Item]:
        try:
            return self._items(offsets)
        except FormatError as error:
            raise self._located(error) from None

    def _located(self, error: FormatError) -> FormatError:
        """Add the record's position to an error that knows only its file and offset."""
        bases = [base for shard, base in self._shards if shard.path == error.path]
        places = np.flatnonzero(np.isin(self._offsets, np.add(bases, error.offset or 0)))
        error.field = f"record {places[0]}" if len(places) else error.field
        return error

    def _heads(self, positions: Positions, size: int) -> tuple[Bytes, Offsets]:
        """The first `size` bytes of some payloads, and their lengths, with no body read."""
        try:
            return self._shards.heads(self._requested(positions, at_most=size + 8), size)
        except FormatError as error:
            raise self._located(error) from None

    @property
    def mapped(self) -> bool:
        return any(source.mapped for source in self._held_sources())

    def byte_map(self) -> list[Extent]:
        def row(field: str, file: Versioned, dtype: str, view: bool) -> Extent:
            return Extent(field, file.path, 0, file.stamp.size, dtype, (file.stamp.size,), view)

        files = [shard.file for shard in self._shards.members]
        return [
            *(
                row("records", file, "uint8", bool(file.source and file.source.mapped))
                for file in files
            ),
            *(row("index", file, "text", False) for file in self._catalog.indexes if file),
        ]

    def summary(self) -> dict[str, Any]:
        return summarise(self._catalog, self._offsets, self._heads)

    def _held_sources(self) -> Iterable[Source]:
        return [shard.file.source for shard in self._shards.members if shard.file.source]

    def _versions(self) -> Iterable[Versioned]:
        return self._catalog.files


def _are_small_naturals(positions: NDArray[Any]) -> bool:
    return not len(positions) or (positions.dtype.kind == "u" and int(positions.max()) < 1 << 63)


def require_rank(rank: int, world_size: int) -> None:
    """Refuse a rank that is not one of `world_size`."""
    if not 0 <= rank < world_size:
        raise ValueError(f"rank {rank} is not one of a world of {world_size}")


def narrowed(view: SetView[Item], steps: Sequence[Step]) -> Any:
    """Apply a subset's steps again."""
    return functools.reduce(lambda part, step: getattr(part, step[0])(*step[1]), steps, view)
