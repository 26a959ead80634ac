"""Rebuilding an index, and saving the sound records of a damaged file."""

import contextlib
import itertools
import os
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from laymap.errors import FormatError
from laymap.formats.recordio.frames import Offsets
from laymap.formats.recordio.header import HEADER, HEADER_BYTES
from laymap.formats.recordio.idx import format_index, parse_index
from laymap.formats.recordio.paths import find_index, index_path
from laymap.formats.recordio.salvage import Damage, Run, walk
from laymap.formats.recordio.scan import scan_offsets
from laymap.formats.recordio.shard import Shard
from laymap.formats.recordio.writer import SetDraft
from laymap.layout import decode
from laymap.storage import Source, StrPath, publish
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
    shard = Shard(RandomAccessFile(path, mmap=True, writable=False))
    runs = [np.empty(0, np.int64)]
    for run in scan_offsets(shard):
        runs.append(run)
        if progress:
            progress(int(run[-1]), shard.size)
    offsets = np.concatenate(runs)
    ids = _header_ids(shard, offsets)
    keys = np.arange(len(offsets)) if ids is None else ids
    target = index_path(path) if target is None else os.fspath(target)
    with publish(target) as file:
        for start in range(0, len(offsets), _BLOCK_RECORDS):
            part = slice(start, start + _BLOCK_RECORDS)
            file.write(format_index(keys[part].tolist(), offsets[part]))
    return Indexed(target, len(offsets), "positions" if ids is None else "header ids")


def _header_ids(shard: Shard, offsets: Offsets) -> Any:
    """Each record's id, if all have an image header and no two share one; otherwise None."""
    ids = np.empty(len(offsets), np.uint64)
    for start in range(0, len(offsets), _BLOCK_RECORDS):
        heads, lengths = shard.heads(offsets[start : start + _BLOCK_RECORDS], HEADER_BYTES)
        headers = heads.view(HEADER.newbyteorder(shard.order.value))[:, 0]
        if (HEADER_BYTES + 4 * headers["flag"].astype(np.int64) > lengths).any():
            return None
        ids[start : start + _BLOCK_RECORDS] = headers["id"]
    ordered = np.sort(ids)
    return None if (ordered[1:] == ordered[:-1]).any() else ids


def repair(path: StrPath, target: StrPath, *, progress: Progress | None = None) -> Repaired:
    """Copy every sound record of a file, as it is stored, into a new set.

    Keys come from the old index as far as it goes, then from the header ids, and else are new.
    """
    shard = Shard(RandomAccessFile(path, mmap=True, writable=False), padded=False)
    old_keys = _old_keys(path)
    runs, lost = [], []
    for found in walk(shard, np.array(sorted(old_keys), np.int64)):
        runs.append(found) if isinstance(found, Run) else lost.append(found)
        if progress:
            progress(found.stop, 2 * shard.size)
    if lost and not runs:
        raise lost[0].error
    offsets = np.concatenate([np.empty(0, np.int64), *(run.offsets for run in runs)])
    keys, origin = _choose_keys(shard, offsets, old_keys)
    draft, first = SetDraft(target), 0
    try:
        for run in runs:
            start = int(run.offsets[0])
            stored = shard.file.view(start, min(run.stop, shard.size) - start).data
            if run.stop > shard.size:
                stored = memoryview(stored.tobytes() + bytes(run.stop - shard.size))
            draft.append(stored, run.offsets - start, keys[first : first + len(run.offsets)])
            first += len(run.offsets)
            if progress:
                progress(shard.size + run.stop, 2 * shard.size)
        draft.commit()
    finally:
        draft.discard()
    gone = np.setdiff1d(np.fromiter(old_keys, np.int64, len(old_keys)), offsets)
    return Repaired(len(offsets), origin, lost, [old_keys[offset] for offset in gone.tolist()])


def _old_keys(path: StrPath) -> dict[int, int | str]:
    """The key of each offset in the old index, or in as many of its first lines as are sound."""
    place = find_index(path)
    if place is None:
        return {}
    source = Source.open(place)
    with contextlib.suppress(FormatError):
        try:
            keys, offsets, _ = parse_index(source)
        except FormatError as error:
            keys, offsets, _ = parse_index(
                Source.from_bytes(source.read(0, error.offset or 0), place)
            )
        names = [decode(key) if isinstance(key, bytes) else key for key in keys.tolist()]
        return dict(zip(offsets.tolist(), names, strict=True))
    return {}


def _choose_keys(
    shard: Shard, offsets: Offsets, old_keys: dict[int, int | str]
) -> tuple[list[int | str], str]:
    listed = [old_keys.get(offset) for offset in offsets.tolist()]
    if old_keys and None not in listed:
        return [old_keys[offset] for offset in offsets.tolist()], "the old index"
    ids = _header_ids(shard, offsets)
    if ids is not None and all(
        key in (None, id) for key, id in zip(listed, ids.tolist(), strict=True)
    ):
        return ids.tolist(), "header ids"
    taken = set(map(str, old_keys.values()))
    unused = (key for key in itertools.count(len(old_keys)) if str(key) not in taken)
    keys = [next(unused) if key is None else key for key in listed]
    new = listed.count(None)
    return keys, f"the old index, and {new:,} new ones" if old_keys else "new positions"
