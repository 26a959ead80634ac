"""The pinned files of a record set with their index: what all subsets of one set share."""

import functools
import os
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from laymap.errors import LaymapError
from laymap.formats.recordio.frames import Offsets
from laymap.formats.recordio.idx import is_unfinished
from laymap.formats.recordio.index import Index, build_index, build_share
from laymap.formats.recordio.keys import KeyFinder, KeyTable, build_key_table
from laymap.formats.recordio.paths import Paths, expand, find_index
from laymap.formats.recordio.shards import Shards
from laymap.layout import resolve, write
from laymap.storage import Stamp, StrPath, Versioned
from laymap.storage.cache import CacheOption, derive, pinned
from laymap.storage.file import Version, sample_checksum
from laymap.storage.locks import locked
from laymap.storage.random_access import RandomAccessFile, open_many
from laymap.storage.source import PINNING_ATTEMPTS

T = TypeVar("T")
IndexOption: TypeAlias = StrPath | Sequence[StrPath | None] | bool | None

_SCAN_SPEEDUP = 16
"""Scanning a byte of records is about this much quicker than parsing a byte of index."""


class Catalog:
    """One version of a record set."""

    def __init__(
        self,
        paths: Paths,
        index: IndexOption = None,
        *,
        key_type: type | None = None,
        share: tuple[int, int] | None = None,
        mmap: bool = True,
        writable: bool = False,
        cache: CacheOption = None,
    ) -> None:
        if key_type not in (None, int, str):
            raise ValueError(f"key_type is int, str or None, not {key_type!r}")
        files, indexes = _pin(expand(paths), index, mmap=mmap, writable=writable)
        self.shards = Shards(files)
        self.indexes = [
            file and Version(file.path, file.stamp, sample_checksum(file)) for file in indexes
        ]
        self.files: list[Versioned] = [*files, *filter(None, self.indexes)]
        self.paths = tuple(file.path for file in files)
        self.options: dict[str, Any] = {
            "index": [file and file.path for file in self.indexes],
            "key_type": key_type,
            "share": share,
            "mmap": mmap,
            "writable": writable,
            "cache": pinned(cache),
        }
        """With `paths`, what opens this version again from any folder."""
        work = sum(
            index.size if index else file.size // _SCAN_SPEEDUP // (share[1] if share else 1)
            for file, index in zip(files, indexes, strict=False)
        )
        self.index = self.derived(
            Index,
            lambda: (
                build_share(self.shards, *share)
                if share
                else build_index(self.shards, indexes, key_type)
            ),
            work,
        )
        self.offsets: Offsets = np.asarray(self.index.offsets)
        ordered = self.index.sorted_offsets
        self.ascending: Offsets = self.offsets if ordered is None else np.asarray(ordered)

    def derived(self, cls: type[T], build: Callable[[], T], work: int, options: object = None) -> T:
        """A layout value worked out from this set, kept in the cache if that takes `work` bytes."""
        chosen = self.options
        source = derive(
            f"recordio-{cls.__name__.lower()}-2",
            self.files,
            lambda file: write(file, build()),
            options=(chosen["index"], chosen["key_type"], chosen["share"], options),
            work=work,
            cache=chosen["cache"],
            mmap=chosen["mmap"],
        )
        return resolve(cls, source)

    @functools.cached_property
    def finder(self) -> KeyFinder:
        table = self.derived(KeyTable, lambda: build_key_table(self.index), 8 * self.index.count)
        return KeyFinder(self.index, table)

    def gaps(self, rows: Offsets) -> Offsets:
        """The bytes from each row's offset to the next one listed, which bound a record's size."""
        offsets = self.offsets[rows]
        following = (
            rows + 1 if self.index.is_ascending else self.ascending.searchsorted(offsets, "right")
        )
        stops = self.ascending[np.minimum(following, len(self.ascending) - 1)]
        return np.where(following < len(self.ascending), stops, self.shards.size) - offsets


def _pin(
    paths: list[StrPath], index: IndexOption, *, mmap: bool, writable: bool
) -> tuple[list[RandomAccessFile], list[RandomAccessFile | None]]:
    """Open data and indexes of one version.

    A writer changes the index before and after the data, so an index that is the same after the
    data was opened as before belongs to it.
    """
    for _ in range(PINNING_ATTEMPTS):
        places = _index_places(paths, index)
        named = [place for place in places if place is not None]
        # Indexes are read once, so only a lone one is worth a descriptor.
        opened = [
            RandomAccessFile(place, mmap=mmap, writable=False, hold=len(named) == 1)
            for place in named
        ]
        files = open_many(paths, mmap=mmap, writable=writable)
        for path, file in zip(paths, opened if len(opened) == len(paths) else (), strict=False):
            if is_unfinished(file):
                with locked(os.path.realpath(path)):  # Wait for the writer, if it lives.
                    pass
        if places == _index_places(paths, index) and all(
            not file.stamp.regular or file.stamp == Stamp.of(place)
            for place, file in zip(named, opened, strict=True)
        ):
            remaining = iter(opened)
            return files, [None if place is None else next(remaining) for place in places]
    raise LaymapError(f"{os.fspath(paths[0])}: the index keeps changing while it is being opened")


def _index_places(paths: list[StrPath], index: IndexOption) -> list[StrPath | None]:
    if index is None or isinstance(index, bool):
        return [None if index is False else find_index(path) for path in paths]
    places: list[StrPath | None] = [index] if isinstance(index, str | os.PathLike) else list(index)
    if len(places) != len(paths) and (len(places) != 1 or places[0] is None):
        raise ValueError(
            f"{len(paths)} files need one index each or one for all, not {len(places)}"
        )
    return places
