"""Keys for the records that a scan found: the old index's, the image headers' ids, or new ones."""

import itertools
import os
import re
from collections.abc import Iterable
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from laymap.errors import FormatError
from laymap.formats.recordio.container import RecordIO
from laymap.formats.recordio.frames import Offsets
from laymap.formats.recordio.heads import Heads
from laymap.formats.recordio.idx import format_index, parse_index
from laymap.formats.recordio.reader import RecordFile
from laymap.formats.recordio.resync import is_among
from laymap.layout import block_slices, decode
from laymap.records import Entries, Shard, ShardPaths
from laymap.records.catalog import Catalog
from laymap.records.filestore import FileStore
from laymap.storage import Source
from laymap.storage.atomic import is_unfinished

_BLOCK_RECORDS = 1 << 16
_LEGIBLE_LINE = re.compile(
    rb"(?m)^(?:\xef\xbb\xbf)?([!-~\x80-\xff][^\0-\x1f]*\t *|[!-~\x80-\xff]+ +)(-?\d+)(?=\s|\Z)"
)
_UNKNOWN = -1
"""Stands for an offset or a position."""


class OldIndex(NamedTuple):
    """The legible lines of an index that may be damaged."""

    keys: NDArray[Any]
    offsets: Offsets
    is_whole: bool
    """Whether no line was illegible."""


class RecoveredKeys(NamedTuple):
    """The lines of a new index."""

    parts: list[tuple[NDArray[Any], Offsets]]
    """Keys with their records' positions: the old index's lines, then the records that it lacks."""
    origin: str
    lost: list[int | str]

    def write(self, file: BinaryIO, offsets: Offsets) -> None:
        """Write the index of records that lie at `offsets`."""
        for keys, positions in self.parts:
            for block in block_slices(len(keys), _BLOCK_RECORDS):
                file.write(format_index(keys[block].tolist(), offsets[positions[block]]))


def read_old_index(path: str | None) -> OldIndex:
    """Read what is left of an index, if there is one."""
    source = Source.open(path) if path and os.path.isfile(path) else None
    if source is None or is_unfinished(source):
        source = Source.from_bytes(b"", "")
    try:
        keys, offsets, _ = parse_index(source)
        is_whole = True
    except FormatError:
        lines = b"".join(
            b"%s%s\n" % (key, offset if offset.isdigit() and len(offset) < 19 else b"%d" % 2**63)
            for key, offset in _LEGIBLE_LINE.findall(source.buffer)
        )
        keys, offsets, _ = parse_index(Source.from_bytes(lines, source.path))
        is_whole = False
    if keys.dtype == object:
        keys = np.fromiter(map(decode, keys.tolist()), object, len(keys))
    if len(offsets) and source.read(source.size - 1, 1).isdigit() and offsets[-1] in offsets[:-1]:
        offsets = np.append(offsets[:-1], _UNKNOWN)  # Cut in mid-number, it names another record.
    return OldIndex(keys, offsets, is_whole)


def recover_keys(
    reader: RecordFile, offsets: Offsets, old: OldIndex, *, is_intact: bool
) -> RecoveredKeys:
    """Give each record at `offsets` a key. `is_intact` says that the file has lost no record."""
    positions = np.where(
        is_among(old.offsets, offsets), offsets.searchsorted(old.offsets), _UNKNOWN
    )
    is_complete = (positions >= 0).all() and not len(_unlisted(positions, len(offsets)))
    ids = None if is_complete else _header_ids(reader, offsets)
    if (positions < 0).any():
        positions = _place_strays(old, positions, ids, len(offsets) if is_intact else None)
        misses = (positions < 0) & (old.offsets >= 0) & (old.offsets < reader.size)
        if is_intact and misses.sum() > (positions >= 0).sum():
            positions[:] = _UNKNOWN  # It is another file's index, and its few hits are chance.
    is_kept = positions >= 0
    keys, positions = old.keys[is_kept], positions[is_kept]
    unlisted = _unlisted(positions, len(offsets))
    new_keys: NDArray[Any]
    if len(keys) and not len(unlisted):
        new_keys, origin = unlisted, "the old index"
    elif ids is not None and ids[positions].tolist() == keys.tolist():
        new_keys, origin = ids[unlisted], "header ids"
    elif not len(keys):
        new_keys, origin = unlisted, "positions"
    else:
        taken = set(map(str, old.keys.tolist()))
        unused = (key for key in itertools.count(len(old.keys)) if str(key) not in taken)
        new_keys = np.fromiter(unused, np.int64, len(unlisted))
        origin = f"the old index, and {len(unlisted):,} new"
    lost = old.keys[~is_kept].tolist()
    return RecoveredKeys([(keys, positions), (new_keys, unlisted)], origin, lost)


def _place_strays(
    old: OldIndex, positions: Offsets, ids: NDArray[np.uint64] | None, count: int | None
) -> Offsets:
    """Find the records of lines with wrong offsets, by a rule that the sound lines bear out."""
    is_sound = positions >= 0
    candidates: list[Offsets] = []
    if ids is not None:
        by_id = {id: position for position, id in enumerate(ids.tolist())}
        candidates.append(np.array([by_id.get(key, _UNKNOWN) for key in old.keys.tolist()]))
        # The index of another packing of the same images hits a few records by chance.
        if candidates[0].min() >= 0 and is_sound.mean() < 0.5 and count is not None:
            return candidates[0]
    if count == len(positions):  # A line for each record: by their offsets, or as listed.
        ranks = old.offsets.view(np.uint64).argsort(kind="stable").argsort()
        candidates += [ranks, np.arange(count)]
        if len(unlisted := _unlisted(positions, count)) == 1:
            candidates.append(np.where(positions < 0, unlisted, positions))
    agreeing = [each for each in candidates if (each[is_sound] == positions[is_sound]).all()]
    return max([positions, *agreeing], key=lambda each: int((each >= 0).sum()))


def _unlisted(positions: Offsets, count: int) -> Offsets:
    return np.flatnonzero(np.bincount(positions[positions >= 0], minlength=count) == 0)


class _Found(RecordIO):
    """The records that a scan found, whatever lies between them."""

    def __init__(self, offsets: Offsets) -> None:
        super().__init__()
        self._offsets = offsets

    def entries(self, shard: Shard) -> Iterable[Entries]:
        return [Entries(self._offsets)]

    def frame_reader(self, file: Source) -> RecordFile:
        return RecordFile(file, padded=False)


def _header_ids(reader: RecordFile, offsets: Offsets) -> NDArray[np.uint64] | None:
    """Each record's id, if all have an image header and no two share one."""
    ids = np.empty(len(offsets), np.uint64)
    heads = Heads(FileStore(Catalog.of([ShardPaths([reader.file])], _Found(offsets), cache=False)))
    for part in block_slices(len(offsets), _BLOCK_RECORDS):
        headers, bodies, _ = heads.read(np.arange(part.start, part.stop))
        if bodies.min() < 0:
            return None
        ids[part] = headers["id"]
    ordered = np.sort(ids)
    return None if (ordered[1:] == ordered[:-1]).any() else ids
