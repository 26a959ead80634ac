"""The text files that list objects: an scp, and a segments file."""

import os
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from laymap.errors import FormatError
from laymap.formats.kaldi.objects import VECTORS, Located
from laymap.layout import decode, line_number, text_lines
from laymap.storage import Source, StrPath
from laymap.storage.cache import CacheOption, derive
from laymap.storage.scratch import refuse_compressed
from laymap.storage.threads import map_overlapped

PARSING_COST = 16
"""Parsing a byte of an scp takes as long as scanning about this many."""

_RANGE = re.compile(rb"\s*(?:(\d{1,10})\s*:\s*(\d{1,10})|:)\s*")
_ROWS_OVERSHOOT = 3
"""Kaldi clips a range that ends up to this far past the last row, as frame counts are rounded."""
_SECONDS_OVERSHOOT = 0.5


class Line(NamedTuple):
    """One line of an scp, which starts at the byte `start`."""

    start: int
    key: bytes
    name: bytes
    offset: int
    ranges: bytes | None


def error_at(file: Source, start: int, problem: str, hint: str | None = None) -> FormatError:
    """An error about the line that starts at some byte."""
    return FormatError(problem, path=file.path, line=line_number(file, start), hint=hint)


def lines_of(scp: Source) -> Iterator[Line]:
    """Parse each line that is not blank."""
    for start, line in text_lines(scp):
        key, *rest = line.strip().split(None, 1)
        if not rest or b"\0" in line:
            raise error_at(scp, start, f"expected a key and a location, found {line[:60]!r}")
        name, ranges = rest[0], None
        if name.endswith(b"]") and b"[" in name:
            name, _, ranges = name[:-1].rpartition(b"[")
        if name.endswith(b"|") or name.startswith(b"|") or name == b"-":
            raise error_at(
                scp,
                start,
                "the location is a command or standard input, and laymap runs no command",
                "store its output first, with Kaldi's `wav-copy` or `copy-feats`",
            )
        stem, _, offset = name.rpartition(b":")
        if stem and offset.isdigit() and len(offset) < 19:
            yield Line(start, key, stem, int(offset), ranges)
        else:
            yield Line(start, key, name, 0, ranges)


def files_of(scp: Source, folder: str, root: StrPath | None, cache: CacheOption) -> list[str]:
    """The files that an scp in `folder` lists, in order of first mention. The list is cached."""

    def listing() -> bytes:
        refuse_compressed(scp)
        return b"\n".join(dict.fromkeys(line.name for line in lines_of(scp)))

    work = scp.size * PARSING_COST
    kept = derive("kaldi-files-1", [scp], lambda out: out.write(listing()), work=work, cache=cache)
    names = kept.read(0, kept.size).splitlines()
    paths = list(map(os.fsdecode, names))
    if root is None:
        relative = next((path for path in paths if not os.path.isabs(path)), os.curdir)
        root = "" if os.path.exists(relative) else folder
    paths = [os.path.join(root, path) for path in paths]
    for name, is_there in zip(names, map_overlapped(os.path.isfile, paths), strict=True):
        if not is_there:
            start = next(line.start for line in lines_of(scp) if line.name == name)
            hint = None if os.path.isabs(name) else "root= says where relative paths start"
            raise error_at(scp, start, f"there is no file {decode(name)!r}", hint)
    return paths


def in_ranges(whole: Located, ranges: bytes) -> Located:
    """Apply `rows` or `rows,cols`, each `first:last` or `:`."""
    parts = [_RANGE.fullmatch(part) for part in ranges.split(b",")]
    chosen = [range(whole.rows), range(whole.cols)]
    is_valid = all(parts) and len(parts) <= (1 if whole.kind in VECTORS else 2)
    for axis, (part, slack) in enumerate(zip(parts, (_ROWS_OVERSHOOT, 0), strict=False)):
        if part and part[1]:
            is_valid &= int(part[2]) < len(chosen[axis]) + slack
            chosen[axis] = chosen[axis][int(part[1]) : int(part[2]) + 1]
    if not (is_valid and all(chosen)):
        shape = f"{whole.rows:,} rows and {whole.cols:,} columns"
        raise FormatError(f"[{decode(ranges)}] is no range of {shape}")
    return whole.narrowed(*chosen)


def segments_of(
    file: Source, recordings: Mapping[bytes, tuple[int, Located]]
) -> Iterator[tuple[bytes, int, Located]]:
    """Each utterance's key, the number of its file, and its samples."""
    for at, line in text_lines(file):
        try:
            key, recording, start, end, *channel = line.split()
            if recording not in recordings or not recordings[recording][1].rate:
                raise error_at(file, at, f"the table has no wave {decode(recording)!r}")
            number, wave = recordings[recording]
            rows, cols = _samples(wave, float(start), float(end)), range(wave.cols)
            if channel:
                (chosen,) = map(int, channel)
                cols = cols[chosen : chosen + 1] if chosen >= 0 else range(0)
        except FormatError:
            raise
        except ValueError:
            raise error_at(file, at, "expected `utterance recording start end [channel]`") from None
        if not (rows and cols):
            extent = f"{wave.rows / wave.rate:.3f} seconds in {wave.cols} channels"
            raise error_at(file, at, f"it is no part of its recording, which has {extent}")
        yield key, number, wave.narrowed(rows, cols)


def _samples(wave: Located, start: float, end: float) -> range:
    seconds = wave.rows / wave.rate
    end = seconds if end == -1 else end
    if not 0 <= start < end < seconds + _SECONDS_OVERSHOOT:
        return range(0)
    return range(wave.rows)[int(start * wave.rate + 0.5) : int(end * wave.rate + 0.5)]
