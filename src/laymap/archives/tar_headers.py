"""Walking a tar file's headers. One small loop finds them, and numpy reads thousands at once."""

import array
import re
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from laymap.archives.tar_layout import BLOCK, Frame, Header
from laymap.errors import FormatError, LimitError, TruncatedError
from laymap.layout import Framing, decode, dtype_of
from laymap.storage import Bytes, Source
from laymap.storage.prefetch import WINDOW_BYTES, prefetch_window

Numbers: TypeAlias = NDArray[np.int64]

MAX_EXTENSION_BYTES = 1 << 24
"""Of a pax header or a GNU long name."""

_HEADER, _FRAME = dtype_of(Header), Framing(Frame)
_RUN_HEADERS, _MIN_RUN_HEADERS = 1 << 11, 16
_MIN_WINDOW_BYTES, _LARGE_MEMBER_BYTES = 1 << 15, 1 << 20
_PEEK_BYTES = 128
_GNU_KEYWORDS = {ord("L"): "path", ord("K"): "linkpath"}
_PAX_RECORD = re.compile(rb"(\d{1,9}) ([^=]+)=")
_PAX_SIGNS = (b"path=", b"size=", rb"GNU\.sparse")


def types(flags: bytes) -> NDArray[np.bool_]:
    """A table that says of each type flag whether it is one of these."""
    return np.bincount(list(flags), minlength=256) > 0


_IS_PAX, _IS_EXTENSION, _HAS_NO_DATA = types(b"xX"), types(b"xXLK"), types(b"123456")


class Run(NamedTuple):
    """Some consecutive members."""

    headers: NDArray[np.void]
    offsets: Numbers
    """Of their data."""
    sizes: Numbers
    keywords: dict[int, dict[str, str]]
    """By row, what pax headers and GNU long names say. Times and owners may be left out."""


def runs(file: Source, start: int, stop: int) -> Iterator[Run]:
    """The members of the archives that lie back to back from `start` to `stop`."""
    most = _RUN_HEADERS
    while (start := _skip_zeros(file, start, stop)) < stop:
        if stop - start < BLOCK:
            raise _cut(None, start, BLOCK, stop)
        run = _parse(file, *_follow(file, start, stop, most), stop)
        start = int(run.offsets[-1] + _padded(run.sizes[-1]))
        # Where pax headers keep overriding sizes, most of a long run would be followed in vain.
        most = min(max(8 * len(run.offsets), _MIN_RUN_HEADERS), _RUN_HEADERS)
        yield run


def is_header(block: bytes) -> bool:
    """Whether some bytes start with a header. The oldest form has no magic, only its checksum."""
    return len(block) >= BLOCK and bool(_are_valid(np.frombuffer(block, _HEADER, 1))[0])


def _skip_zeros(file: Source, at: int, stop: int) -> int:
    """Pass the blocks that end an archive."""
    size = BLOCK
    while at < stop:
        if len(filled := np.flatnonzero(file.slice(at, min(size, stop - at)))):
            return at + int(filled[0]) // BLOCK * BLOCK
        at, size = at + size, min(32 * size, _LARGE_MEMBER_BYTES)
    return stop


def _follow(file: Source, at: int, stop: int, most: int) -> tuple[Numbers, NDArray[np.void], Bytes]:
    """Go from header to header by their size fields, trusting them for now.

    Returns:
        The offsets, the headers, and the first bytes of each pax header's data. The last header
        may be one that could not be followed.
    """
    parts, size = [], _MIN_WINDOW_BYTES
    while most > 0 and at + BLOCK <= stop:
        data = file.slice(at, prefetch_window(file, at, min(at + size, stop)) - at)
        blocks = data[: len(data) // BLOCK * BLOCK].reshape(-1, BLOCK)
        found, reach = array.array("Q"), max(blocks.size - BLOCK, 1)
        end = _FRAME.hop(data.data, 0, stop - at, most, found.append, reach)
        is_stuck = end < reach and len(found) < most
        if is_stuck and blocks[end // BLOCK].any():
            found.append(end)
        places = np.frombuffer(found, np.int64)
        headers = blocks.take(places // BLOCK, axis=0)
        following = places[_IS_PAX[headers.view(_HEADER)["typeflag"][:, 0]]] // BLOCK + 1
        peeks = blocks[np.minimum(following, len(blocks) - 1), :_PEEK_BYTES]
        parts.append((places + at, headers, peeks))
        if is_stuck:
            break
        at, most = at + end, most - len(found)
        # Reading every byte beats seeking, unless members are large.
        is_dense = end < len(found) * _LARGE_MEMBER_BYTES
        size = min(16 * size, WINDOW_BYTES) if is_dense else _MIN_WINDOW_BYTES
    offsets, headers, peeks = map(np.concatenate, zip(*parts, strict=True))
    return offsets, headers.view(_HEADER)[:, 0], peeks


def _parse(
    file: Source, places: Numbers, headers: NDArray[np.void], peeks: Bytes, stop: int
) -> Run:
    """The members up to the first header that is damaged, or that was followed wrongly."""
    flags, offsets, sizes = headers["typeflag"], places + BLOCK, _numbers(headers["size"])
    are_extensions = _IS_EXTENSION[flags]
    are_sound = _are_valid(headers) & (sizes >= 0)
    owners = np.flatnonzero(~are_extensions)
    # Most pax headers hold only times, which a search of them all at once shows.
    are_notable = are_extensions & (~_IS_PAX[flags] | (sizes > _PEEK_BYTES))
    text, pax_rows = peeks.tobytes(), np.flatnonzero(_IS_PAX[flags])
    signs = [
        found.start() // _PEEK_BYTES for sign in _PAX_SIGNS for found in re.finditer(sign, text)
    ]
    are_notable[pax_rows[signs]] = True
    sizes[_HAS_NO_DATA[flags]] = 0
    count = _count(are_sound)
    rows = np.flatnonzero(are_notable[: owners[owners < count].max(initial=0)])
    keywords: dict[int, dict[str, str]] = {}
    for row, member in zip(rows.tolist(), owners.searchsorted(rows).tolist(), strict=True):
        if row >= count:
            break
        own = _keywords(file, flags.item(row), offsets.item(row), sizes.item(row))
        keywords.setdefault(member, {}).update(own)
        if "size" in own and int(own["size"]) != sizes[owner := owners[member]]:
            sizes[owner] = 0 if _HAS_NO_DATA[flags[owner]] else int(own["size"])
            count = min(count, owner + 1)
    ends = offsets + _padded(sizes)
    count = min(count, _count(ends <= stop), _count(ends[:-1] == places[1:]) + 1)
    if not len(kept := owners[owners < count]):
        if count == len(places):
            problem = "an extended header has no member after it"
            raise TruncatedError(problem, offset=int(places[-1]), hint="is the file cut short?")
        if are_sound[count]:
            name = keywords.get(0, {}).get("path") or strings(headers["name"][[count]])[0]
            raise _cut(f"member {name!r}", int(offsets[count]), int(_padded(sizes[count])), stop)
        expected = "a tar header with a valid size and checksum"
        raise FormatError(offset=int(places[count]), expected=expected, hint="is it damaged?")
    keywords = {member: own for member, own in keywords.items() if member < len(kept)}
    own_headers = headers[:count] if len(kept) == count else headers.take(kept)
    return Run(own_headers, offsets[kept], sizes[kept], keywords)


def _keywords(file: Source, flag: int, offset: int, size: int) -> dict[str, str]:
    """Read a GNU long name, or a pax header's records: `LENGTH keyword=value` and a newline."""
    if size > MAX_EXTENSION_BYTES:
        limit = f"{MAX_EXTENSION_BYTES:,} bytes"
        raise LimitError(f"{file.path}: byte {offset}: an extended header may have {limit}")
    data = file.read(offset, size)
    if flag in _GNU_KEYWORDS:
        return {_GNU_KEYWORDS[flag]: decode(data.partition(b"\0")[0])}
    keywords, at = {}, 0
    while at < len(data) and data[at]:
        record = _PAX_RECORD.match(data, at)
        end = at + int(record[1]) if record else 0
        if not record or end <= record.end() or data[end - 1 : end] != b"\n":
            raise FormatError(offset=offset + at, expected="a pax record", found=data[at : at + 40])
        if value := data[record.end() : end - 1].partition(b"\0")[0]:
            keywords[decode(record[2])] = decode(value)
        at = end
    if "size" in keywords and not re.fullmatch("[0-9]{1,18}", keywords["size"]):
        raise FormatError(offset=offset, expected="a size", found=repr(keywords["size"]))
    return keywords


def strings(fields: Bytes) -> list[str]:
    """Rows of bytes as strings, each up to its first NUL."""
    padded = np.ascontiguousarray(fields).view(f"S{fields.shape[1]}")[:, 0].tolist()
    if len(found := decode(b"\0".join(padded)).split("\0")) == len(padded):
        return found
    return [decode(field.partition(b"\0")[0]) for field in padded]


def _numbers(fields: Bytes) -> Numbers:
    """Rows of octal text, or of base 256, as numbers; a row that is neither gives -1."""
    columns = np.ascontiguousarray(fields.T)
    digits = columns - np.uint8(ord("0"))
    are_digits = digits < 8
    values = np.zeros(len(fields), np.int64)
    for digit, is_digit in zip(digits, are_digits, strict=True):
        values = np.where(is_digit, values * 8 + digit, values)
    values[~(are_digits | (columns == 0) | (columns == ord(" "))).all(axis=0)] = -1
    for row in np.flatnonzero(columns[0] == 0x80):
        values[row] = min(int.from_bytes(fields[row, 1:].tobytes()), 1 << 62)
    return values


def _are_valid(headers: NDArray[np.void]) -> NDArray[np.bool_]:
    """A checksum is the sum of the header's bytes, with its own field counted as spaces."""
    blocks, field = headers.view(np.uint8).reshape(-1, BLOCK), headers["chksum"]
    wanted = _numbers(field) + field.sum(axis=1, dtype=np.int64) - 8 * ord(" ")
    are_valid: NDArray[np.bool_] = blocks.sum(axis=1, dtype=np.uint32) == wanted
    others = np.flatnonzero(~are_valid)  # Some old writers summed signed bytes.
    are_valid[others] = blocks[others].view(np.int8).sum(axis=1) == wanted[others]
    return are_valid


def _count(truths: NDArray[np.bool_]) -> int:
    """How many hold before the first that does not."""
    return len(truths) if truths.all() else int(truths.argmin())


def _padded(size: Any) -> Any:
    return (size + (BLOCK - 1)) & -BLOCK


def _cut(field: str | None, offset: int, size: int, stop: int) -> TruncatedError:
    return TruncatedError(
        field=field,
        offset=offset,
        expected=f"{size:,} bytes",
        found=f"{stop - offset:,} before the end",
        hint="is the file cut short?",
    )
