"""RecordIO for the record engine: records are listed by an `.idx`, or found by a scan."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeAlias

import attrs
import numpy as np
from numpy.typing import NDArray

from laymap.errors import FormatError
from laymap.formats.recordio.idx import parse_index
from laymap.formats.recordio.idx_checks import DataFiles, verify_listing
from laymap.formats.recordio.paths import find_index
from laymap.formats.recordio.reader import RecordFile
from laymap.formats.recordio.scan import scan, scan_offsets, starts_around
from laymap.records import Container, Entries, Paths, Shard, ShardPaths
from laymap.records.catalog import Catalog
from laymap.records.paths import expand
from laymap.storage import Bytes, Source, StrPath, open_consistent

IndexOption: TypeAlias = StrPath | Sequence[StrPath | None] | bool | None

_SCAN_SPEEDUP = 16
"""Scanning a byte of records is about this much quicker than parsing a byte of index."""
_PLAIN_INTEGER = re.compile(rb"0|-?[1-9]\d{0,99}")


@attrs.define(slots=False)
class RecordIO(Container[Bytes]):
    """`byte_range` is a rank and a world size: only that part of the files is scanned."""

    key_type: type | None = None
    byte_range: tuple[int, int] | None = None

    name = "recordio"
    suffixes = (".rec",)
    sidecar_suffixes = (".idx", ".lst")

    @property
    def text_keys(self) -> bool:
        return self.key_type is str

    def shard(self, path: StrPath) -> ShardPaths:
        return ShardPaths([path], find_index(path))

    def frame_reader(self, file: Source) -> RecordFile:
        return RecordFile(file)

    def indexing_bytes(self, shard: Shard) -> int:
        if shard.sidecar:
            return shard.sidecar.size
        parts = self.byte_range[1] if self.byte_range else 1
        return sum(file.size for file in shard.files) // _SCAN_SPEEDUP // parts

    def entries(self, shard: Shard) -> Iterable[Entries]:
        data = DataFiles(shard.files)
        if self.byte_range:
            return _in_byte_range(data, *self.byte_range)
        if shard.sidecar is None:
            runs = scan_offsets(data.readers[0])
            return [Entries(np.concatenate([np.empty(0, np.int64), *runs]))]
        listing = parse_index(shard.sidecar, self.key_type)
        verify_listing(listing, data)
        offsets, files = listing.offsets, None
        if len(shard.files) > 1:
            files = np.searchsorted(data.bases, offsets, "right") - 1
            offsets = offsets - np.array(data.bases)[files]
        return [Entries(offsets, keys=self._typed(listing.keys), files=files)]

    def _typed(self, keys: NDArray[Any]) -> Any:
        """Integers that fit no one 64-bit type, or came with odd spacing, were parsed as text."""
        if keys.dtype != object:
            return keys
        texts = keys.tolist()
        are_integers = self.key_type is not str and all(map(_PLAIN_INTEGER.fullmatch, texts))
        return list(map(int, texts)) if are_integers else texts


def _in_byte_range(data: DataFiles, rank: int, world_size: int) -> Iterator[Entries]:
    """The records whose first byte lies in one of `world_size` equal ranges, as dmlc cuts them."""
    step = (-(-data.size // world_size) + 3) & ~3
    for number, (reader, base) in enumerate(zip(data.readers, data.bases, strict=True)):
        low, high = max(rank * step - base, 0), min((rank + 1) * step - base, reader.size)
        if low < high:
            (_, reached), (_, stop) = starts_around(reader, low), starts_around(reader, high)
            for offsets, reached in scan(reader, reached, stop):  # noqa: B007, B020
                yield Entries(offsets, files=np.full(len(offsets), number))
            if reached != stop:
                raise FormatError(
                    "a payload holds what looks like records, so byte ranges cannot be trusted",
                    path=reader.path,
                    field="byte range",
                    offset=stop,
                    hint="use open(...).partition(), which follows the lengths from the start",
                )


def files_of(paths: Paths) -> list[StrPath]:
    """The `.rec` files that the user names."""
    return expand(paths, RecordIO.suffixes, RecordIO.sidecar_suffixes)


def open_catalog(
    files: Sequence[StrPath], index: IndexOption, *, key_type: type | None = None, **options: Any
) -> Catalog:
    """Pin some files with their own indexes, the given ones or none, and index them."""
    if key_type not in (None, int, str):
        raise ValueError(f"key_type is int, str or None, not {key_type!r}")
    container = RecordIO(key_type)
    if index is None or index is True:
        return open_consistent(lambda: Catalog(container, files, container.shard, **options))
    if index is False:
        index = [None] * len(files)
    places = [index] if isinstance(index, str | os.PathLike) else list(index)
    if len(places) == len(files):
        shards = [ShardPaths([file], place) for file, place in zip(files, places, strict=True)]
    elif len(places) == 1 and places[0] is not None:
        shards = [ShardPaths(files, places[0])]
    else:
        raise ValueError(
            f"{len(files)} files need one index each or one for all, not {len(places)}"
        )
    return Catalog.of(shards, container, **options)


def index_files(catalog: Catalog) -> list[Source]:
    """The `.idx` files of a set."""
    return [shard.sidecar for shard in catalog.shards if shard.sidecar]
