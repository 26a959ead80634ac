"""The members of a zip file, from its central directory alone."""

import array
import stat
import struct
import zlib
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from laymap.archives.zip_layout import (
    END_MAGIC,
    IN_ZIP64_EXTRA,
    LOCAL_MAGIC,
    LOCATOR_MAGIC,
    CentralEntry,
    EndRecord,
    ExtraField,
    LocalHeader,
    Zip64End,
)
from laymap.archives.zip_methods import METHOD_NAMES, READABLE_METHODS
from laymap.archives.zip_methods import STORED as STORED
from laymap.archives.zip_methods import decode as decode
from laymap.errors import FormatError, TruncatedError, error_context
from laymap.layout import Framing, dtype_of, resolve_at
from laymap.layout import decode as decode_text
from laymap.storage import Bytes, Source
from laymap.storage.prefetch import WINDOW_BYTES, prefetch_window

Numbers: TypeAlias = NDArray[np.int64]

_ENTRY, _EXTRA = Framing(CentralEntry), Framing(ExtraField)
_END_BYTES, _ZIP64_END_BYTES = dtype_of(EndRecord).itemsize, dtype_of(Zip64End).itemsize
_LOCATOR_BYTES = 20
_MAX_COMMENT_BYTES = 0xFFFF
_ZIP64_TAG, _UNICODE_PATH_TAG = 0x0001, 0x7075
_UNIX = 3

_LOCAL = Framing(LocalHeader)
_MAX_LOCAL_BYTES = _LOCAL.head.itemsize + 2 * 0xFFFF
_local_values = _LOCAL.values("valid", "end")


class Members(NamedTuple):
    """The members of a zip file but its folders, in the directory's order, as columns."""

    names: list[str]
    methods: Numbers
    crcs: Numbers
    stored_sizes: Numbers
    sizes: Numbers
    header_offsets: Numbers
    """Where each local header starts; see `data_offset`."""
    stops: Numbers
    """A bound on where each member's data ends, as a rule the start of the next structure."""
    are_links: NDArray[np.bool_]
    """Symbolic links, whose content is their target's name."""


def members(file: Source, encoding: str | None = None) -> Members:
    """List the members of a zip file. Only its directory is read.

    Args:
        file: The archive, which may follow other bytes.
        encoding: That of the names which are not marked as UTF-8. By default they are read as
            UTF-8 if they can be, and otherwise as code page 437.

    Raises:
        FormatError: The directory is damaged, or a member is encrypted or of an unknown method.
    """
    with error_context(path=file.path, field="the directory"):
        start, end = _find_directory(file)
        for offset in range(start, start + end.directory_size, WINDOW_BYTES):
            prefetch_window(file, offset, start + end.directory_size)
        directory = file.slice(start, end.directory_size)
        entries = _entry_offsets(file, start, directory, end.count)
        names = _names(directory, entries, encoding)
        sizes, stored_sizes, offsets = _wide_fields(directory, entries, start)
        encrypted, methods, crcs, systems, modes = _ENTRY.columns(
            directory, "is_encrypted", "method", "crc", "system", "mode"
        )(entries)
        offsets = _true_offsets(file, offsets, start - end.directory_offset)
        ordered = np.sort(np.append(offsets, start))
        stops = ordered.take(ordered.searchsorted(offsets, "right"), mode="clip")
        stops = np.minimum(stops, offsets + stored_sizes + _MAX_LOCAL_BYTES)
        are_files = [not name.endswith("/") for name in names]
        is_readable = (methods[:, None] == READABLE_METHODS).any(axis=1)
        misplaced = (offsets < 0) | (offsets >= start) | (stored_sizes > stops - offsets)
        for row in np.flatnonzero((encrypted | ~is_readable | misplaced) * are_files)[:1]:
            with error_context(field=f"member {names[row]!r}", offset=start + int(entries[row])):
                raise _refusal(bool(encrypted[row]), int(methods[row]))
    are_links = (systems == _UNIX) & (modes & 0o170000 == stat.S_IFLNK)
    rows = np.flatnonzero(are_files)
    columns = (methods, crcs, stored_sizes, sizes, offsets, stops, are_links)
    kept: list[Any] = [column[rows] for column in columns]
    return Members([names[row] for row in rows.tolist()], *kept)


def data_offset(file: Source, header_offset: int) -> int:
    """Where a member's stored bytes start, which only its local header tells.

    Raises:
        FormatError: No local header lies there.
    """
    if len(head := file.read(header_offset, _LOCAL.head.itemsize)) == _LOCAL.head.itemsize:
        valid, size = _local_values(head, 0)
        if valid and header_offset + size <= file.size:
            return header_offset + int(size)
    return resolve_at(LocalHeader, file, header_offset)[1]


def content(record: Bytes, size: int, stored_size: int, method: int, crc: int | None) -> Bytes:
    """Like `decode`, for the bytes from a member's `header_offsets` to its `stops`."""
    try:
        valid, start = _local_values(record, 0)
    except struct.error:
        valid = False
    if not valid:
        raise FormatError(expected="a member's local header", found=record[:4].tobytes())
    return decode(record[start : start + stored_size], method, size, crc)


def is_archive(file: Source) -> bool:
    """Whether a file starts like a zip file, or has an end record as one after other bytes has."""
    reach = _END_BYTES + _MAX_COMMENT_BYTES
    return file.read(0, len(LOCAL_MAGIC)) == LOCAL_MAGIC or END_MAGIC in file.read(
        max(file.size - reach, 0), reach
    )


def _refusal(is_encrypted: bool, method: int) -> FormatError:
    if is_encrypted:
        return FormatError("it is encrypted", hint="unpack the archive with `unzip`")
    if method not in READABLE_METHODS:
        name = METHOD_NAMES.get(method, f"method {method}")
        problem = f"it is compressed with {name}, which laymap does not read"
        return FormatError(problem, hint="unpack the archive with `7z x`")
    return FormatError("it overlaps another member or lies outside the archive")


def _find_directory(file: Source) -> tuple[int, EndRecord | Zip64End]:
    """Where the directory starts, and the record that describes it."""
    base = max(file.size - _END_BYTES - _MAX_COMMENT_BYTES, 0)
    if file.read(max(file.size - _END_BYTES, 0), len(END_MAGIC)) == END_MAGIC:
        base = max(file.size - _END_BYTES, 0)  # As a rule there is no comment.
    tail = file.read(base, file.size - base)
    found = len(tail) - _END_BYTES + 1
    while found > 0 and (found := tail.rfind(END_MAGIC, 0, found + len(END_MAGIC) - 1)) >= 0:
        at = base + found
        last, stop = resolve_at(EndRecord, file, at)
        end: EndRecord | Zip64End = last
        if at >= _ZIP64_END_BYTES and file.read(at - _LOCATOR_BYTES, 4) == LOCATOR_MAGIC:
            at -= _ZIP64_END_BYTES
            end, _ = resolve_at(Zip64End, file, at)
        start = at - end.directory_size
        # A comment, or a stored member that is a zip file, can hold an end record too.
        if start >= 0 and (
            stop + last.comment_length == file.size or start == end.directory_offset
        ):
            if end.disk:
                hint = "join the parts with `zip -s 0 NAME.zip --out joined.zip`"
                raise FormatError("it is one part of a split zip archive", hint=hint)
            if start < end.directory_offset:
                expected = f"the directory at byte {end.directory_offset:,}"
                raise FormatError(offset=start, expected=expected, hint="are bytes missing?")
            return start, end
    raise TruncatedError(
        offset=file.size, expected="a zip file's end record", hint="is the file cut short?"
    )


def _entry_offsets(file: Source, start: int, directory: Bytes, count: int) -> Numbers:
    offsets, size = array.array("Q"), len(directory)
    if (reached := _ENTRY.hop(directory.data, 0, size, size, offsets.append)) < size:
        resolve_at(CentralEntry, file, start + reached, start + size)  # It says what is wrong.
    # Writers without zip64 let the count wrap, or stop at its greatest value.
    if (len(offsets) - count) % 0x10000 and not count == 0xFFFF < len(offsets):
        raise FormatError(offset=start, expected=f"{count:,} members", found=f"{len(offsets):,}")
    return np.frombuffer(offsets, np.int64)


def _true_offsets(file: Source, offsets: Numbers, shift: int) -> Numbers:
    """Correct the offsets by `shift`, which is how far the directory lies from its stated place."""
    if not shift or file.read(0, len(LOCAL_MAGIC)) != LOCAL_MAGIC:
        return offsets + shift
    if shift % (1 << 32):
        problem = f"its directory lists only what follows byte {shift:,}"
        raise FormatError(problem, hint="is it cut short, or several zip files joined?")
    # Older macOS archivers wrote no zip64, so their offsets wrap at 4 GiB.
    wraps: Numbers = (np.diff(offsets, prepend=0) < 0).cumsum()
    return offsets + (wraps << 32)


def _extra_bodies(directory: Bytes, entries: Numbers, tag: int) -> tuple[Numbers, Numbers]:
    """The start and the stop of one extra field in each entry; both are 0 where it is absent."""
    places, limits = _ENTRY.columns(directory, "extra.start", "extra.stop")(entries)
    read = _EXTRA.columns(directory, "tag", "body.start", "end")
    bodies, rows = np.zeros((2, len(entries)), np.int64), np.arange(len(entries))
    while len(rows):
        tags, starts, stops = read(places)
        fits = stops <= limits[rows]
        found, more = fits & (tags == tag), fits & (tags != tag)
        bodies[:, rows[found]] = starts[found], stops[found]
        rows, places = rows[more], stops[more]
    return bodies[0], bodies[1]


def _wide_fields(directory: Bytes, entries: Numbers, start: int) -> Numbers:
    """Sizes, stored sizes and header offsets. The zip64 field holds those that overflow."""
    fields = np.stack(_ENTRY.columns(directory, "size", "stored_size", "header_offset")(entries))
    rows = np.flatnonzero((fields == IN_ZIP64_EXTRA).any(axis=0))
    if not len(rows):
        return fields
    places, stops = _extra_bodies(directory, entries[rows], _ZIP64_TAG)
    for field in fields:
        is_wide = (field[rows] == IN_ZIP64_EXTRA) & (places + 8 <= stops)
        field[rows[is_wide]] = directory[places[is_wide, None] + np.arange(8)].view("<i8")[:, 0]
        places += 8 * is_wide
    for row in np.flatnonzero((fields < 0).any(axis=0))[:1]:
        raise FormatError(offset=start + int(entries[row]), expected="zip64 values below 2^63")
    return fields


def _names(directory: Bytes, entries: Numbers, encoding: str | None) -> list[str]:
    starts, stops, are_utf8, systems = _ENTRY.columns(
        directory, "name.start", "name.stop", "is_utf8", "system"
    )(entries)
    # Latin-1 keeps every offset, and is right already for the usual names, which are ASCII.
    text = str(directory.data, "latin-1")
    names = [text[start:stop] for start, stop in zip(starts.data, stops.data, strict=True)]
    if (joined := "".join(names)).isascii() and "\\" not in joined:
        return names
    bodies = zip(*_extra_bodies(directory, entries, _UNICODE_PATH_TAG), strict=True)
    for row, (start, stop) in enumerate(bodies):
        stored, body = names[row].encode("latin-1"), directory[start:stop].tobytes()
        if body[1:5] == zlib.crc32(stored).to_bytes(4, "little"):
            name = decode_text(body[5:])
        else:
            name = decode_text(stored) if are_utf8[row] else _unmarked_name(stored, encoding)
        names[row] = name if systems[row] == _UNIX else name.replace("\\", "/")
    return names


def _unmarked_name(stored: bytes, encoding: str | None) -> str:
    try:
        return stored.decode(encoding or "utf-8")
    except UnicodeDecodeError:
        if encoding is None:
            return stored.decode("cp437")
        raise FormatError(expected=f"a name in {encoding}", found=stored) from None
