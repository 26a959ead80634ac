"""A record set: payloads by position or key, as views of the file."""

import functools
from collections.abc import Sequence
from typing import Any, Self, overload

import numpy as np

from laymap.errors import FormatError
from laymap.formats.recordio.catalog import Catalog, IndexOption
from laymap.formats.recordio.frames import Offsets
from laymap.formats.recordio.keys import Selection
from laymap.formats.recordio.paths import Paths
from laymap.formats.recordio.scan import starts_around
from laymap.formats.recordio.shard import VECTOR_MIN, Shard
from laymap.formats.recordio.view import Positions, SetView, Step, narrowed, require_rank
from laymap.storage import Bytes, StrPath
from laymap.storage.cache import CacheOption
from laymap.storage.random_access import RandomAccessFile


class Records(SetView[Bytes]):
    """Payloads as read-only uint8 arrays. It is a torch dataset and a Grain source as it stands."""

    def __init__(
        self, catalog: Catalog, reopen: functools.partial[Any], selection: Selection
    ) -> None:
        super().__init__(catalog, reopen, selection)
        self._offset_at = self._offsets.data
        self._reader = catalog.shards.only or catalog.shards

    @overload
    def __getitem__(self, position: int | np.integer[Any]) -> Bytes: ...
    @overload
    def __getitem__(self, position: slice) -> Self: ...
    @overload
    def __getitem__(self, position: Positions) -> list[Bytes]: ...
    def __getitem__(self, position: Any) -> Any:
        try:
            return self._reader.payload(self._offset_at[position])
        except (TypeError, IndexError, NotImplementedError, FormatError):
            return self._selected(position)

    def by_key(self, key: int | str) -> Bytes:
        """The record that the index calls `key`; of several, the last."""
        return self[self.position_of(key)]

    def gather(self, positions: Positions) -> tuple[Bytes, Offsets]:
        """Copy payloads into one new buffer; payload `k` is `buffer[offsets[k]:offsets[k + 1]]`."""
        offsets = self._requested(positions)
        bounds = np.zeros(len(offsets) + 1, np.int64)
        shard = self._shards.only
        if shard is not None and shard.data is not None and len(offsets) >= VECTOR_MIN:
            starts, stops, unusual = shard.bounds(offsets)
            if not unusual:
                np.cumsum(stops - starts, out=bounds[1:])
                return shard.joined(starts, stops), bounds
        payloads = self._fetch(offsets)
        np.cumsum(np.fromiter(map(len, payloads), np.int64, len(payloads)), out=bounds[1:])
        return np.concatenate([np.empty(0, np.uint8), *payloads]), bounds

    def _items(self, offsets: Offsets) -> list[Bytes]:
        return self._shards.read_many(offsets)


def open(
    paths: Paths,
    index: IndexOption = None,
    *,
    key_type: type[int] | type[str] | None = None,
    mmap: bool = True,
    writable: bool = False,
    cache: CacheOption = None,
) -> Records:
    """Open a file, a list, `a.rec;b.rec`, a folder or a glob as one set of records.

    `index` is one `.idx` for all files or a list with one for each. By default each file's own is
    used, and a file without one is scanned; False scans them all. Keys are integers if all are
    written as such, unless `key_type` says.
    """
    return _open(paths, index=index, key_type=key_type, mmap=mmap, writable=writable, cache=cache)


def open_part(
    paths: Paths,
    rank: int,
    world_size: int,
    *,
    mmap: bool = True,
    writable: bool = False,
    cache: CacheOption = None,
) -> Records:
    """Open the records that start in one of `world_size` equal byte ranges, as dmlc cuts them.

    No index is used and only that range is scanned, so keys count from 0 within the share.
    """
    require_rank(rank, world_size)
    return _open(
        paths, index=False, share=(rank, world_size), mmap=mmap, writable=writable, cache=cache
    )


def record_starts(path: StrPath, offset: int) -> tuple[int, int]:
    """Seek both ways from any byte of a file, with no index.

    Gives the last record start before `offset` (or 0), and the first from it on (or the end).
    """
    return starts_around(Shard(RandomAccessFile(path, mmap=True, writable=False)), max(offset, 0))


def _open(paths: Paths, steps: Sequence[Step] = (), **options: Any) -> Records:
    catalog = Catalog(paths, **options)
    reopen = functools.partial(_open, catalog.paths, **catalog.options)
    records: Records = narrowed(Records(catalog, reopen, range(catalog.index.count)), steps)
    return records
