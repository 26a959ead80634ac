"""A record set: a selection of a store's records, read by position, by key or by batch."""

import functools
import itertools
import operator
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any, Generic, Self, TypeAlias, TypeVar, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from laymap.errors import FormatError
from laymap.layout import Extent, Opened, block_slices
from laymap.records.inspection import summarise, unreadable_records
from laymap.records.keys import KeyArray
from laymap.records.lookup import KeyLookup
from laymap.records.payloads import VECTOR_MIN
from laymap.records.pickling import SubsetOp, Whole, replay
from laymap.records.planning import PeekableSampler, Plan, kept, plans
from laymap.records.planning import Positions as Positions
from laymap.records.selection import Rows, Selection, digest, read_only, rows_at
from laymap.records.store import Store
from laymap.storage import Source
from laymap.storage.lazy import cached_property
from laymap.storage.prefetch import Ranges
from laymap.storage.prefetcher import Hints, finish
from laymap.storage.preloader import Preloader

Item = TypeVar("Item")
Result = TypeVar("Result")
Key: TypeAlias = int | str | np.integer[Any]

_READS_PER_POLL = 256
"""This many single reads of warm data pass between two tests for cold data."""
_RUN_BYTES = 1 << 22
_RUN_RECORDS = 1024
_INTEGERS = frozenset(np.dtype(code).type for code in np.typecodes["AllInteger"])
"""Not all that have `__index__`: a torch tensor of one position is a batch."""


class RecordSet(Opened, Generic[Item]):
    """A read-only sequence of records. It is a torch dataset and a Grain source as it stands.

    `records[i]` is one record, `records[a:b]` a lazy subset, and `records[[i, j]]` a batch. Cold
    records are prefetched with no settings. A set pickles as its paths, so workers can be sent it.

    Example:
        >>> from laymap.formats import recordio
        >>> with recordio.Writer("words.rec") as out:
        ...     for word in ("zero", "one", "two"):
        ...         out.write(word.encode(), key=word)
        >>> records = recordio.open("words.rec")
        >>> records.select([2, 0]).map(bytes).batch([0, 1])
        [b'two', b'zero']
    """

    def __init__(
        self,
        store: Store[Item],
        reopen: functools.partial[Any],
        selection: Selection | None = None,
        subset_ops: tuple[SubsetOp, ...] = (),
    ) -> None:
        super().__init__(reopen, [])
        self._store = store
        self._selection = selection = store.shown if selection is None else selection
        self._subset_ops = subset_ops
        self._count = len(selection)
        self._record_bytes = store.stored_bytes // max(store.count, 1)
        self._preloader = Preloader(self._count, self._count * self._record_bytes)
        self._lookup = KeyLookup(store, selection)
        self._locators, self._read_one = store.single_reader(selection)
        self._warm_reads = itertools.repeat(self._read_one) if store.wraps_sets else iter(())

    def __len__(self) -> int:
        return self._count

    @overload
    def __getitem__(self, position: int | np.integer[Any]) -> Item: ...
    @overload
    def __getitem__(self, position: slice) -> Self: ...
    @overload
    def __getitem__(self, position: Positions) -> list[Item]: ...
    def __getitem__(self, position: Any) -> Any:
        # Taking from an iterator is the cheapest way to count down to the next test for cold data.
        for read in self._warm_reads:
            if type(position) is not int and type(position) not in _INTEGERS:
                break
            try:
                locator = self._locators[position]
            except IndexError:
                break
            try:
                return read(locator)
            except FormatError as error:
                raise _numbered(error, int(position) % self._count) from None
        return self._selected(position)

    def _selected(self, index: Any) -> Any:
        """Serve any index: a slice, a list of positions as samplers give them, or a position."""
        if isinstance(index, slice):
            bounds = (index.start, index.stop, index.step)
            return self._slice(*(None if at is None else operator.index(at) for at in bounds))
        if type(index) is not int and np.ndim(index):
            return self.batch(index)
        position = operator.index(index)
        if not -self._count <= position < self._count:
            raise self._outside(position)
        if self._store.is_warm(_READS_PER_POLL):
            self._warm_reads = itertools.repeat(self._read_one, _READS_PER_POLL)
        elif not self._store.wraps_sets:
            finish(self._prefetch(np.array([self._selection[position]]), ahead=False))
        try:
            return self._read_one(self._locators[position])
        except FormatError as error:
            raise _numbered(error, position % self._count) from None

    def __iter__(self) -> Iterator[Item]:
        if not self._store.gives_views:  # One at a time, as decoding may be slow or may fail.
            planned = self._plans(self._runs())
            return (self[n] for plan in planned for run in plan.batches for n in map(int, run))
        return itertools.chain.from_iterable(map(self._in_order, self._plans(self._runs())))

    def _runs(self) -> Iterator[NDArray[np.int64]]:
        step = min(_RUN_BYTES // (self._record_bytes + 1), _RUN_RECORDS)
        return (np.arange(run.start, run.stop) for run in block_slices(self._count, step))

    def _in_order(self, plan: Plan) -> Iterable[Item]:
        assert plan.rows is not None
        try:
            return self._store.read(plan.rows)
        except FormatError:  # Give the valid records before the damage first.
            return map(self.__getitem__, np.concatenate(plan.batches).tolist())

    def batch(self, positions: Positions) -> list[Item]:
        """Read many records at once; cold ones are all prefetched before any is touched.

        Args:
            positions: A flat list of integers. An int64 array is the fastest.

        Raises:
            IndexError: A position is outside the set.
            FormatError: A record is damaged; the error names its file, position and offset.
        """
        if type(positions) is np.ndarray and positions.ndim and len(positions) < VECTOR_MIN:
            positions = positions.tolist()
        if (
            type(positions) is list
            and 0 < len(positions) < VECTOR_MIN
            and type(positions[0]) is int
            and self._store.is_warm(len(positions))
        ):
            try:
                read, locators = self._read_one, self._locators
                return [read(locators[position]) for position in positions]
            except (TypeError, IndexError, NotImplementedError, FormatError):
                pass  # The general path says what is wrong.
        return self._read(self._requested(positions), positions)

    __getitems__ = _getitems = batch  # The names that torch and Grain look for.

    def batches(self, sampler: Iterable[Positions]) -> Iterator[list[Item]]:
        """Read each batch of positions, while the disk already fetches the next ones.

        Args:
            sampler: A `laymap.Sampler`, whose saved state stays exact, or any iterable of batches,
                which is read some thousands of positions ahead.
        """
        if not isinstance(sampler, PeekableSampler):
            yield from itertools.chain.from_iterable(map(self._cut, self._plans(kept(sampler))))
            return
        steps = sampler.arrays()
        for first in steps:
            planned = self._plans(itertools.chain([first], sampler.upcoming()))
            results = itertools.chain.from_iterable(map(self._cut, planned))
            yield next(results)
            yield from map(operator.itemgetter(1), zip(steps, results, strict=False))

    def _plans(self, batches: Iterable[Positions]) -> Iterator[Plan]:
        prefetch = functools.partial(self._prefetch, ahead=True)
        return plans(batches, self._rows, prefetch, self._record_bytes, self._store.is_zero_copy)

    def _cut(self, plan: Plan) -> Iterable[list[Item]]:
        """A plan's batches: cut from one read if that is cheap, or else read as they are due."""
        if plan.rows is not None and self._store.gives_views:
            try:
                items = self._store.read(plan.rows)
            except FormatError:
                pass  # The batches before the damaged one come first.
            else:
                ends = list(itertools.accumulate(map(len, plan.batches)))
                return map(items.__getitem__, map(slice, [0, *ends], ends))
        return (self._read(self._rows(positions), positions) for positions in plan.batches)

    def prefetch(self, positions: Positions) -> None:
        """Start fetching records that will be read soon. It is nearly free if they are warm.

        `batch` and `batches` do this themselves; it is for loaders that look ahead.

        Args:
            positions: As for `batch`.
        """
        self._prefetch(self._rows(positions), ahead=True)

    @cached_property
    def keys(self) -> KeyArray:
        """What the files call each record: an integer array, or a lazy array of strings."""
        return self._store.keys(self._selection)

    @overload
    def by_key(self, key: Key) -> Item: ...
    @overload
    def by_key(self, key: list[Any] | NDArray[Any]) -> list[Item]: ...
    def by_key(self, key: Any) -> Any:
        """The last record that has a key, or a batch of them for a list of keys.

        Args:
            key: An integer or a string, or a list or an array of them.

        Raises:
            KeyError: No record of this set has it. `7` and `"7"` are one key.
        """
        return self[self._lookup.last(key)]

    @overload
    def position_of(self, key: Key) -> int: ...
    @overload
    def position_of(self, key: list[Any] | NDArray[Any]) -> NDArray[np.int64]: ...
    def position_of(self, key: Any) -> Any:
        """Like `by_key`, for the position, or an array of positions.

        Args:
            key: As for `by_key`.

        Raises:
            KeyError: No record of this set has it.
        """
        return self._lookup.last(key)

    @cached_property
    def sizes(self) -> NDArray[np.int64]:
        """The bytes of each record's payload, found with no payload read."""
        return self.column("size")

    @cached_property
    def offsets(self) -> NDArray[np.int64]:
        """Where each record starts, counting through the files in order."""
        return self.column("offset")

    def column(self, name: str) -> NDArray[Any]:
        """By position, the values that the index keeps under one of its container's `columns`.

        Args:
            name: One of those, or "size", "offset" or "label".

        Raises:
            KeyError: The set has no such column.
        """
        return self._store.column(name, self._selection)

    @property
    def paths(self) -> tuple[str, ...]:
        """The data files, with links resolved."""
        return tuple(file.path for file in self._store.files)

    @property
    def stored_bytes(self) -> int:
        """The size of the data files."""
        return self._store.stored_bytes

    @property
    def ragged(self) -> bool | Collection[str]:
        """Whether items, or which of their fields, vary in length; loaders pack those."""
        return self._store.ragged

    def select(self, positions: ArrayLike) -> Self:
        """A lazy subset, in the order given; it may repeat records.

        Args:
            positions: Integers, or a mask with one truth value for each record.

        Raises:
            IndexError: A position is outside the set, or the mask has another length.
        """
        chosen = np.asarray(positions)
        if chosen.dtype == bool and chosen.shape == (self._count,):
            chosen = np.flatnonzero(chosen)
        chosen = read_only(np.array(self._checked(chosen)))
        return self._subset(("select", (chosen,)), rows_at(self._selection, chosen))

    def partition(self, rank: int, world_size: int) -> Self:
        """One of `world_size` fixed runs of records in file order; the last may be short or empty.

        Args:
            rank: Which run, from 0.
            world_size: How many runs there are.

        Raises:
            ValueError: `rank` is not from 0 to below `world_size`.
        """
        require_rank(rank, world_size)
        step = -(-self._count // world_size)
        own = self._store.in_file_order(self._selection)[rank * step : (rank + 1) * step]
        return self._subset(("partition", (rank, world_size)), own)

    def map(self, function: Callable[[Item], Result]) -> "RecordSet[Result]":
        """A lazy set of `function(record)`, which still reads by batch and prefetches.

        Args:
            function: Runs on every read. For the set to pickle, it must pickle too.
        """
        from laymap.records.combining import mapped

        return mapped(self, function)

    def _slice(self, start: int | None, stop: int | None, step: int | None) -> Self:
        return self._subset(("_slice", (start, stop, step)), self._selection[start:stop:step])

    def _subset(self, op: SubsetOp, selection: Selection) -> Self:
        return type(self)(self._store, self._reopen, selection, (*self._subset_ops, op))

    def _clone(self) -> Self:
        """The same set, which stays open when this one is closed."""
        return type(self)(self._store, self._reopen, self._selection, self._subset_ops)

    def _checked(self, positions: Positions) -> NDArray[np.int64]:
        """Positions as an array, with negative ones counted from the end."""
        chosen = np.asarray(positions)
        if chosen.ndim != 1 or (chosen.dtype.kind not in "iu" and len(chosen)):
            raise IndexError(
                f"positions are a flat list of integers, not {chosen.dtype} {chosen.shape}"
            )
        numbers = chosen.astype(np.int64, copy=False)
        unsigned = numbers.view(np.uint64)  # Negative ones are the largest.
        if len(numbers) and unsigned.item(unsigned.argmax()) >= self._count:
            if (is_outside := (chosen >= self._count) | (numbers < -self._count)).any():
                raise self._outside(chosen[is_outside][0])
            return numbers % self._count
        return numbers

    def _outside(self, position: int) -> IndexError:
        return IndexError(f"position {position} is outside a set of {self._count:,} records")

    def _rows(self, positions: Positions) -> Rows:
        return rows_at(self._selection, self._checked(positions))

    def _requested(self, positions: Positions) -> Rows:
        """The rows of records that are about to be read, prefetched if they are cold."""
        rows = self._rows(positions)
        if hints := self._prefetch(rows, ahead=False):
            finish(hints)
        return rows

    def _prefetch(self, rows: Rows, *, ahead: bool) -> Hints | None:
        hints = self._store.prefetch(rows, ahead=ahead)
        return hints if hints is None or self._store.wraps_sets else self._counted(hints, len(rows))

    def _counted(self, hints: Hints, count: int) -> Hints:
        """The same hints, which tell the preloader if their records keep the reader waiting."""
        if is_waiting := finish(hints):
            self._preloader.record_wait(count, self._stored_ranges)
        yield is_waiting

    def _read(self, rows: Rows, positions: Positions) -> list[Item]:
        try:
            return self._store.read(rows)
        except FormatError:
            if not self._store.wraps_sets:
                for position in self._checked(positions).tolist():
                    self[position]  # Raises, with the record's position.
            raise

    def __repr__(self) -> str:
        # Grain compares this in checkpoints, so it holds nothing that depends on the mount point.
        ops = "".join(
            f", select({digest(given[0])})" if name == "select" else f", {name.lstrip('_')}{given}"
            for name, given in self._subset_ops
        )
        return f"<{type(self).__name__} of {self._store.title}{ops}: {self._count:,} records>"

    @cached_property
    def mapped(self) -> bool:
        """True if the data is mapped, False if it is read."""
        return self._store.mapped

    def byte_map(self) -> list[Extent]:
        """What lies in each of the set's files."""
        return self._store.byte_map()

    def summary(self) -> dict[str, Any]:
        """Facts for `laymap info`, from the index and a bounded number of records."""
        return summarise(self) | self._store.summary(self)

    def problems(self) -> Iterator[FormatError]:
        """Read every record, and list those that fail and whatever else the format checks."""
        yield from unreadable_records(self, self._runs())
        yield from self._store.problems(self)

    def __reduce__(self) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        return replay, (Whole.of(self._reopen, super().__reduce__()), self._subset_ops)

    def _held_sources(self) -> Iterable[Source]:
        return self._store.sources

    def _stored_ranges(self) -> Ranges:
        return self._store.ranges(self._selection)


def require_rank(rank: int, world_size: int) -> None:
    """Refuse a rank that is not one of `world_size`."""
    if not 0 <= rank < world_size:
        raise ValueError(f"rank {rank} is not one of a world of {world_size}")


def _numbered(error: FormatError, position: int) -> FormatError:
    """Put a record's position into an error from its store."""
    name, comma, inner = (error.field or "").partition(",")
    if name == "record":
        error.field = f"record {position}{comma}{inner}"
    return error
