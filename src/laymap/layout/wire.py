"""Protobuf's wire format, read in place: where each field lies, with no value copied or decoded.

A field that comes several times has several spans. By protobuf's rules the last one counts for a
scalar, those of a message merge, and those of a repeated number join, whether packed or not.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from laymap.errors import FormatError, TruncatedError

Buffer: TypeAlias = bytes | memoryview
Span: TypeAlias = tuple[int, int]
"""The start and the stop of a value, without its tag and its length."""
Message: TypeAlias = defaultdict[int, list[Span]]
"""The spans of each tag, in order; an absent field has none."""

VARINT, FIXED64, DELIMITED, FIXED32 = 0, 1, 2, 5

_MAX_VARINT_BYTES = 10
_VECTOR_MIN_BYTES = 80
"""Below this a loop beats numpy's fixed costs."""
_VECTOR_MIN_RUNS = 8
_JOINED_BYTES = 1 << 14
"""Of runs that are decoded together; for more, malloc returns the temporaries to the system."""
_BLOCK_BYTES = 1 << 16
_BAD_RUN = "a list of integers holds a cut or overlong varint"
_GROUPS = np.array([int("0" + "7f" * min(size, 8), 16) for size in range(11)], np.int64)
"""By a varint's length, the bits of its first word that hold its value."""
_HALVES = [
    (gap, np.array(int(("ff" * gap + "00" * gap) * (4 // gap), 16) % 2**63, np.int64))
    for gap in (1, 2, 4)
]
"""For lanes of 2, 4 and 8 bytes: the gap in bits below each upper half, and those halves."""


def tag(number: int, wire_type: int = DELIMITED) -> int:
    """What a field is stored under, and its key in a `Message`."""
    return number << 3 | wire_type


def varint(buffer: Buffer, at: int) -> tuple[int, int]:
    """The unsigned varint at an offset, and where it ends; `IndexError` if the buffer does."""
    value = shift = 0
    while (byte := buffer[at]) > 127:
        value |= (byte & 127) << shift
        at, shift = at + 1, shift + 7
        if shift == 7 * _MAX_VARINT_BYTES:
            raise FormatError("a varint is too long", offset=at - _MAX_VARINT_BYTES)
    return value | byte << shift, at + 1


def message(buffer: Buffer, spans: Iterable[Span]) -> Message:
    """Find the fields of the one message that some spans merge into.

    Raises:
        FormatError: A field is of no known wire type, or passes the end of its message.
    """
    fields: Message = defaultdict(list)
    for at, stop in spans:
        try:
            # Most tags and lengths take one byte, and a call for each would double the time.
            while at < stop:
                key, start = buffer[at], at + 1
                if key > 127:
                    key, start = varint(buffer, at)
                if key & 7 == DELIMITED and key > 7:
                    if (size := buffer[start]) > 127:
                        size, start = varint(buffer, start)
                    else:
                        start += 1
                    end = start + size
                elif key & 7 == VARINT and key > 7:
                    end = start + 1 if buffer[start] < 128 else varint(buffer, start)[1]
                elif key & 7 in (FIXED32, FIXED64) and key > 7:
                    end = start + (4 if key & 7 == FIXED32 else 8)
                else:
                    raise FormatError(offset=at, expected="a protobuf field", found=f"tag {key:#x}")
                if end > stop:
                    raise _overrun(buffer, at, stop)
                fields[key].append((start, end))
                at = end
        except IndexError:
            raise _overrun(buffer, at, stop) from None
    return fields


def _overrun(buffer: Buffer, at: int, stop: int) -> FormatError:
    if stop < len(buffer):
        return FormatError("a protobuf field passes the end of its message", offset=at)
    problem = "a protobuf field passes the end of the data"
    return TruncatedError(problem, offset=at, hint="is it cut short?")


def integer(buffer: Buffer, spans: Sequence[Span]) -> int:
    """A varint field that is not negative; 0 if it is absent."""
    return varint(buffer, spans[-1][0])[0] if spans else 0


def text(buffer: Buffer, spans: Sequence[Span]) -> str:
    """A string field; empty if it is absent. Bytes that are not UTF-8 become surrogates."""
    if not spans:
        return ""
    start, stop = spans[-1]
    return str(buffer[start:stop], "utf-8", "surrogateescape")


def runs(fields: Message, number: int, wire_type: int) -> list[Span]:
    """The spans of a repeated number, packed or not, in order. Joined, they are one packed run."""
    packed, single = fields[number << 3 | DELIMITED], fields[number << 3 | wire_type]
    return sorted(packed + single) if packed and single else packed or single


def joined(buffer: Buffer, spans: Iterable[Span]) -> bytes:
    """A copy of some spans, end to end."""
    return b"".join([buffer[start:stop] for start, stop in spans])


def varints(packed: bytes) -> NDArray[np.int64]:
    """Decode a packed run; a negative number is stored as its 64-bit two's complement.

    Raises:
        FormatError: The run ends inside a varint, or one is too long.
    """
    if packed.isascii():
        return np.frombuffer(packed, np.uint8).astype(np.int64)
    if len(packed) < _VECTOR_MIN_BYTES:
        return np.array(varint_list(packed), np.int64)
    if packed[-1] > 127:
        raise FormatError(_BAD_RUN)
    if len(packed) <= _BLOCK_BYTES:
        return _decode_block(packed)
    # Blocks keep the temporary arrays small, and in the processor's cache.
    blocks, start = [], 0
    while start < len(packed):
        _, stop = varint(packed, min(start + _BLOCK_BYTES, len(packed)) - 1)
        blocks.append(_decode_block(packed[start:stop]))
        start = stop
    return np.concatenate(blocks)


def varint_runs(runs: Sequence[bytes]) -> list[NDArray[np.int64]]:
    """`varints` of each of some runs, none empty, with numpy's fixed costs paid once."""
    step = len(runs) * _JOINED_BYTES // max(sum(map(len, runs)), 1)
    if len(runs) < _VECTOR_MIN_RUNS or step < 2:
        return list(map(varints, runs))
    groups = (runs[start : start + step] for start in range(0, len(runs), step))
    return list(itertools.chain.from_iterable(map(_decode_joined, groups)))


def _decode_joined(runs: Sequence[bytes]) -> list[NDArray[np.int64]]:
    packed = b"".join(runs)
    stops = np.fromiter(map(len, runs), np.int64, len(runs)).cumsum()
    is_last = np.frombuffer(packed, np.int8) >= 0
    if not is_last[stops - 1].all():
        raise FormatError(_BAD_RUN)
    ends = is_last.nonzero()[0].searchsorted(stops).tolist()
    values = varints(packed)
    # Copies, so that keeping one run's values does not keep those of all.
    return [values[start:stop].copy() for start, stop in itertools.pairwise([0, *ends])]


def varint_list(packed: bytes) -> list[int]:
    """Like `varints`, for a few numbers, such as a shape."""
    values, value, shift = [], 0, 0
    for byte in packed:
        if shift == 63:  # A tenth byte is the last, and holds only the sign.
            if byte > 127:
                break
            byte = -(byte & 1)
        if byte > 127:
            value += byte - 128 << shift
            shift += 7
        else:
            values.append(value + (byte << shift))
            value = shift = 0
    if shift:
        raise FormatError(_BAD_RUN)
    return values


def _decode_block(packed: bytes) -> NDArray[np.int64]:
    """Load eight bytes at each varint as one word, and close the gaps between its 7-bit groups."""
    # The byte in front stands for the end of an earlier varint; those behind let every load fit.
    padded = b"\0%b\x80\x80\x80\x80\x80\x80\x80" % packed
    ends = (np.frombuffer(padded, np.int8) >= 0).nonzero()[0]
    starts = ends[:-1]
    lengths = ends[1:] - starts
    longest = lengths[lengths.argmax()]
    if longest > _MAX_VARINT_BYTES:
        raise FormatError(_BAD_RUN)
    words: NDArray[np.int64] = np.ndarray(len(packed), "<i8", padded, 1, (1,))
    values: NDArray[np.int64] = words.take(starts) & _GROUPS.take(lengths)
    for gap, upper in _HALVES:
        if longest > gap:
            moved = values & upper
            values ^= moved
            values |= moved >> gap
    if longest > 8:
        rows = (lengths > 8).nonzero()[0]
        values[rows] |= (words[starts[rows] + 8] & 127) << 56
        rows = rows[lengths[rows] > 9]
        values[rows] |= words[starts[rows] + 9] << 63
    return values
