"""Rebuilding an index, and saving the sound records of a damaged file."""

import itertools
import os
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from laymap.errors import FormatError
from laymap.formats.recordio.frames import Offsets
from laymap.formats.recordio.header import HEADER_BYTES, headers_in
from laymap.formats.recordio.idx import format_index, parse_index
from laymap.formats.recordio.paths import find_index, index_path, refuse_same
from laymap.formats.recordio.salvage import Damage, Run, is_among, walk
from laymap.formats.recordio.scan import scan_offsets
from laymap.formats.recordio.shard import Shard
from laymap.formats.recordio.writer import SetDraft
from laymap.layout import decode
from laymap.storage import Source, StrPath, atomic_write
from laymap.storage.random_access import RandomAccessFile

Progress: TypeAlias = Callable[[int, int], object]
"""Called with the work done and the work in all."""

_BLOCK_RECORDS = 1 << 16


class Indexed(NamedTuple):
    """What `write_index` did."""

    path: str
    records: int
    keys: str
    """Where the keys come from."""


class Repaired(NamedTuple):
    """What `repair` saved, and what it could not."""

    records: int
    keys: str
    """Where the keys come from."""
    lost: list[Damage]
    lost_keys: list[int | str]
    """Keys of the old index whose records are gone."""


def write_index(
    path: StrPath, target: StrPath | None = None, *, progress: Progress | None = None
) -> Indexed:
    """Scan a file and write its `.idx`. Keys are the image headers' ids, if those are distinct."""
    target = index_path(path) if target is None else os.fspath(target)
    refuse_same(path, target)
    shard = Shard(RandomAccessFile(path, mmap=True, writable=False))
    runs = [np.empty(0, np.int64)]
    for run in scan_offsets(shard):
        runs.append(run)
        if progress:
            progress(int(run[-1]), shard.size)
    offsets = np.concatenate(runs)
    ids = _header_ids(shard, offsets)
    keys = np.arange(len(offsets)) if ids is None else ids
    with atomic_write(target) as file:
        for part in _blocks(len(offsets)):
            file.write(format_index(keys[part].tolist(), offsets[part]))
    return Indexed(target, len(offsets), "positions" if ids is None else "header ids")


def _blocks(count: int) -> Iterator[slice]:
    return (slice(start, start + _BLOCK_RECORDS) for start in range(0, count, _BLOCK_RECORDS))


def _header_ids(shard: Shard, offsets: Offsets) -> NDArray[np.uint64] | None:
    """Each record's id, if all have an image header and no two share one."""
    ids = np.empty(len(offsets), np.uint64)
    for part in _blocks(len(offsets)):
        headers, bodies = headers_in(*shard.heads(offsets[part], HEADER_BYTES), shard.order)
        if bodies.min() < 0:
            return None
        ids[part] = headers["id"]
    ordered = np.sort(ids)
    return None if (ordered[1:] == ordered[:-1]).any() else ids


def repair(path: StrPath, target: StrPath, *, progress: Progress | None = None) -> Repaired:
    """Copy every sound record of a file, as it is stored, into a new set.

    The old index gives keys and their order. Records that it lacks follow, under their header ids
    or else under new keys.
    """
    refuse_same(path, target)
    shard = Shard(RandomAccessFile(path, mmap=True, writable=False), padded=False)
    old_keys, old_offsets = _old_index(path)
    runs: list[Run] = []
    lost: list[Damage] = []
    draft = SetDraft(target)
    try:
        moved = [np.empty(0, np.int64)]
        for found in walk(shard, np.sort(old_offsets)):
            if isinstance(found, Damage):
                lost.append(found)
                continue
            start, stop = int(found.offsets[0]), min(found.stop, shard.size)
            runs.append(found)
            moved.append(found.offsets + (draft.size - start))
            draft.append(shard.file.view(start, stop - start).data)
            draft.append(memoryview(bytes(found.stop - stop)))
            if progress:
                progress(stop, shard.size)
        if lost and not runs:
            raise lost[0].error
        offsets = np.concatenate([moved[0], *(run.offsets for run in runs)])
        survives = is_among(old_offsets, offsets)
        listed, kept_keys = offsets.searchsorted(old_offsets[survives]), old_keys[survives]
        unlisted = np.flatnonzero(np.bincount(listed, minlength=len(offsets)) == 0)
        new_keys, origin = _new_keys(shard, offsets, listed, kept_keys, unlisted, old_keys)
        new_offsets = np.concatenate(moved)
        for records, keys in ((listed, kept_keys), (unlisted, new_keys)):
            for part in _blocks(len(records)):
                draft.list_in_index(new_offsets[records[part]], keys[part].tolist())
        draft.commit()
    finally:
        draft.discard()
    return Repaired(len(offsets), origin, lost, old_keys[~survives].tolist())


def _old_index(path: StrPath) -> tuple[NDArray[Any], Offsets]:
    """The keys and offsets of all lines of the old index that are sound."""
    place = find_index(path)
    source = Source.open(place) if place else Source.from_bytes(b"", "")
    try:
        keys, offsets, _ = parse_index(source)
    except FormatError:
        sound = re.findall(
            rb"(?m)^(?:[!-~][^\0-\x1f]*\t *|[!-~]+ +)\d{1,18}(?=\s|\Z)", source.buffer
        )
        keys, offsets, _ = parse_index(Source.from_bytes(b"\n".join(sound), source.path))
    if keys.dtype == object:
        keys = np.fromiter(map(decode, keys.tolist()), object, len(keys))
    return keys, offsets


def _new_keys(
    shard: Shard,
    offsets: Offsets,
    listed: Offsets,
    kept_keys: NDArray[Any],
    unlisted: Offsets,
    old_keys: NDArray[Any],
) -> tuple[NDArray[Any], str]:
    """Keys for the records that the old index leaves out, and where all keys come from."""
    if len(old_keys) and not len(unlisted):
        return unlisted, "the old index"
    ids = _header_ids(shard, offsets)
    if ids is not None and ids[listed].tolist() == kept_keys.tolist():
        return ids[unlisted], "header ids"
    if not len(old_keys):
        return unlisted, "new positions"
    taken = set(map(str, old_keys.tolist()))
    unused = (key for key in itertools.count(len(old_keys)) if str(key) not in taken)
    return np.fromiter(unused, np.int64, len(unlisted)), f"the old index, and {len(unlisted):,} new"
