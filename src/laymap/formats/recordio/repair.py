"""Saving the sound records of a damaged file."""

from typing import NamedTuple

import numpy as np

from laymap.formats.recordio.key_recovery import read_old_index, recover_keys
from laymap.formats.recordio.paths import find_index, index_path, refuse_same
from laymap.formats.recordio.reader import RecordFile
from laymap.formats.recordio.reindex import Progress
from laymap.formats.recordio.resync import Damage, walk
from laymap.formats.recordio.writer import AtomicSet
from laymap.storage import Source, StrPath


class Repaired(NamedTuple):
    """What `repair` saved, and what it could not."""

    records: int
    keys: str
    """Where the keys come from."""
    lost: list[Damage]
    lost_keys: list[int | str]
    """Keys of the old index whose records are gone."""


def repair(path: StrPath, target: StrPath, *, progress: Progress | None = None) -> Repaired:
    """Copy every sound record of a file, as it is stored, into a new set.

    The old index gives keys and their order. Records that it lacks follow, under their header ids
    or else under new keys.

    Args:
        path: The damaged `.rec` file, which is left as it is, and so is its index.
        target: The new `.rec` file; its index goes beside it.
        progress: Called with the bytes read and the bytes in all.

    Returns:
        What was saved and what was lost.

    Raises:
        FormatError: The file holds no sound record.
    """
    refuse_same(path, target)
    if old_path := find_index(path):
        refuse_same(old_path, index_path(target))
    reader = RecordFile(Source.open(path), padded=False)
    old = read_old_index(old_path)
    found_at, moved_to = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
    lost: list[Damage] = []
    files = AtomicSet(target)
    try:
        out = files.data.file
        for found in walk(reader, np.sort(old.offsets)):
            if isinstance(found, Damage):
                lost.append(found)
                continue
            start, stop = int(found.offsets[0]), min(found.stop, reader.size)
            found_at.append(found.offsets)
            moved_to.append(found.offsets + (out.tell() - start))
            out.write(reader.file.slice(start, stop - start).data)
            out.write(bytes(found.stop - stop))
            if progress:
                progress(stop, reader.size)
        offsets = np.concatenate(found_at)
        if lost and not len(offsets):
            raise lost[0].error
        keys = recover_keys(reader, offsets, old, is_intact=not lost)
        assert files.index is not None
        keys.write(files.index.file, np.concatenate(moved_to))
        files.commit()
    finally:
        files.discard()
    return Repaired(len(offsets), keys.origin, lost, keys.lost)
