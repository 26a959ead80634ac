"""Writing the index of a file from a scan of its records."""

import itertools
import os
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from laymap.formats.recordio.key_recovery import read_old_index, recover_keys
from laymap.formats.recordio.paths import find_index, index_path, refuse_same
from laymap.formats.recordio.reader import RecordFile
from laymap.formats.recordio.scan import scan_offsets
from laymap.storage import Source, StrPath, atomic_write

Progress: TypeAlias = Callable[[int, int], object]
"""Called with the work done and the work in all."""


class Indexed(NamedTuple):
    """What `write_index` did."""

    path: str
    records: int
    keys: str
    """Where the keys come from."""
    backup: str | None
    """A copy of the replaced index, made if the new one lacks any of its lines."""


def write_index(
    path: StrPath, target: StrPath | None = None, *, progress: Progress | None = None
) -> Indexed:
    """Scan a file and write its `.idx`, keeping the keys of the old index and their order.

    Other records get their image headers' ids as keys, if those are distinct, or else numbers.

    Args:
        path: The `.rec` file.
        target: The index to write, by default the one beside the file.
        progress: Called with the bytes scanned and the bytes in all.

    Returns:
        What was written, and where its keys come from.

    Raises:
        FormatError: The file is damaged; `repair` saves what is sound.
    """
    target = index_path(path) if target is None else os.fspath(target)
    refuse_same(path, target)
    reader = RecordFile(Source.open(path))
    runs = [np.empty(0, np.int64)]
    for run in scan_offsets(reader):
        runs.append(run)
        if progress:
            progress(int(run[-1]), reader.size)
    offsets = np.concatenate(runs)
    replaces = os.path.isfile(target)
    old = read_old_index(target if replaces else find_index(path))
    keys = recover_keys(reader, offsets, old, is_intact=True)
    with atomic_write(target) as file:
        keys.write(file, offsets)
        backup = _back_up(target) if replaces and (keys.lost or not old.is_whole) else None
    return Indexed(target, len(offsets), keys.origin, backup)


def _back_up(path: str) -> str:
    names = (f"{path}.old{number or ''}" for number in itertools.count())
    backup = next(itertools.filterfalse(os.path.lexists, names))
    with atomic_write(backup) as file:
        file.write(Source.open(path).buffer)
    return backup
