"""Whether an index belongs to its data and is whole, from its offsets and a few frames."""

import bisect
import functools
import itertools
from collections.abc import Sequence

import numpy as np

from laymap.errors import FormatError, TruncatedError
from laymap.formats.recordio.frames import ALIGNMENT, FRAME_BYTES, Offsets
from laymap.formats.recordio.idx import Listing
from laymap.formats.recordio.reader import RecordFile
from laymap.formats.recordio.scan import candidates
from laymap.storage import Source

_SAMPLED_RECORDS = 9
_REBUILD = "rebuild it with `laymap index --force`"


class DataFiles:
    """The files that one index describes; its offsets count through them in order."""

    def __init__(self, files: Sequence[Source]) -> None:
        self.readers = list(map(RecordFile, files))
        self._unmapped = functools.cache(RecordFile.unmapped)
        *self.bases, self.size = itertools.accumulate((file.size for file in files), initial=0)

    def starts_record(self, offset: int) -> bool:
        """Whether a record starts at an offset, even if it is cut short."""
        number = bisect.bisect_right(self.bases, offset) - 1
        try:
            self._unmapped(self.readers[number]).parts(offset - self.bases[number])
        except FormatError as error:
            return isinstance(error, TruncatedError)
        return True


def verify_listing(listing: Listing, data: DataFiles) -> None:
    """Check every offset against the data's size, and a few against its content."""
    keys, offsets, lines = listing
    _refuse_ragged_files(offsets, data)
    if not len(offsets):
        if data.size:
            raise TruncatedError(
                f"the index is empty, but {data.readers[0].path} is not",
                path=lines.source.path,
                hint=f"{_REBUILD}, or pass index=False",
            )
        return
    are_sizes = len(keys) > 1 and keys.dtype == np.int64 and keys[0] == 0 < offsets[0]
    if are_sizes and (keys[1:] == keys[:-1] + offsets[:-1]).all():
        raise FormatError(
            "this is a TFRecord index (offset and size), not a RecordIO one (key and offset)",
            path=lines.source.path,
            hint="pass index=False, or build one with `laymap index`",
        )
    path = data.readers[-1].path
    if offsets.min() < 0:
        row = int((offsets < 0).argmax())
        found = offsets.view(np.uint64)[row]
        raise lines.error(row, f"record {row} has the impossible offset {found}", hint=_REBUILD)
    _refuse_cut_number(listing, data)
    if np.bitwise_or.reduce(offsets) % ALIGNMENT:
        row = int((offsets % ALIGNMENT).astype(bool).argmax())
        problem = f"no record of {path} can start at byte {offsets[row]}"
        hint = f"the index belongs to another file, or is cut short; {_REBUILD}"
        raise lines.error(row, problem, hint=hint)
    last = data.size - FRAME_BYTES
    inside = offsets if offsets.max() <= last else offsets[offsets <= last]
    # Offset 0 fits every file, so it is no evidence.
    telling = inside[1:] if len(inside) > 1 and not inside[0] else inside
    sampled = telling[:: -(-len(telling) // _SAMPLED_RECORDS) or 1].tolist()
    tolerated = max(len(sampled) // 2, 1)
    hits = filter(data.starts_record, sampled)
    if (
        len(sampled) - len(list(itertools.islice(hits, max(len(sampled) - tolerated, 0))))
        > tolerated
    ):
        problem = f"the index belongs to another file: most of its offsets are no records of {path}"
        raise FormatError(problem, path=lines.source.path, hint=_REBUILD)
    if len(inside) < len(offsets):
        row = int((offsets > last).argmax())
        raise TruncatedError(
            f"the index {lines.source.path} is longer than the data",
            path=path,
            field=f"record {row}",
            offset=int(offsets[row]) - data.bases[-1],
            hint="the index belongs to another file, or this one is cut short: see `laymap repair`",
        )


def _refuse_ragged_files(offsets: Offsets, data: DataFiles) -> None:
    """A size that is no multiple of 4 proves a cut, with no record read."""
    for reader, base in zip(data.readers, data.bases, strict=True):
        if reader.size % ALIGNMENT:
            before = np.where(offsets < base + reader.size, offsets, -1)
            raise TruncatedError(
                path=reader.path,
                field=f"record {int(before.argmax()) if len(before) else 0}",
                offset=max(int(before.max(initial=0)) - base, 0),
                expected=f"a file size that is a multiple of {ALIGNMENT}",
                found=f"{reader.size:,}",
                hint="is it cut short? `laymap repair` saves the rest",
            )


def _refuse_cut_number(listing: Listing, data: DataFiles) -> None:
    """A last offset with no line end is whole, unless more digits would give an unlisted record."""
    _, offsets, lines = listing
    last, scale = int(offsets[-1]), 10
    ends_in_it = lines.source.read(max(lines.source.size - 20, 0), 20).endswith(b"%d" % last)
    while ends_in_it and 0 < last * scale < data.size:
        for reader, base in zip(data.readers, data.bases, strict=True):
            low, high = max(last * scale - base, 0), (last + 1) * scale - base
            found = np.fromiter(candidates(reader, low, high), np.int64) + base
            if len(unlisted := np.setdiff1d(found, offsets) if len(found) else found):
                problem = (
                    f"its last offset, {last}, has no line end and may be part of {unlisted[0]}"
                )
                hint = f"if the index is cut short, {_REBUILD}; if not, end the line"
                raise lines.error(len(offsets) - 1, problem, kind=TruncatedError, hint=hint)
        scale *= 10
