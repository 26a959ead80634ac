"""How a record is stored: one or more parts, each behind a frame."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from laymap.layout import dtype_of, layout, u32

MAGIC = 0xCED7230A
LENGTH_BITS = 29
MAX_LENGTH = (1 << LENGTH_BITS) - 1
WHOLE, FIRST, MIDDLE, LAST = range(4)

Offsets = NDArray[np.int64]


@layout
class Frame:
    """What precedes each part's data, which is then padded to a multiple of 4 bytes."""

    magic: int = u32(equals=MAGIC)
    lrecord: int = u32()
    """The part's flag above `LENGTH_BITS` of length, so for a whole record just the length."""


FRAME_BYTES = dtype_of(Frame).itemsize

_WORD = np.dtype("<u4")
_GAPS = np.array([bytes(padding + FRAME_BYTES) for padding in range(4)], object)


def frame_records(payloads: Sequence[bytes]) -> tuple[NDArray[np.uint32], Offsets]:
    """Store payloads as dmlc's writer does; gives the stored words and each record's offset."""
    lengths = np.fromiter(map(len, payloads), np.int64, len(payloads))
    padding = -lengths & 3
    pieces = [_GAPS[0]] * (2 * len(payloads) + 1)
    pieces[1::2], pieces[2::2] = payloads, _GAPS[padding].tolist()
    words = np.frombuffer(bytearray().join(pieces), _WORD)[:-2]
    sizes = (lengths + padding + FRAME_BYTES) >> 2
    starts = np.cumsum(sizes) - sizes
    parts, lrecords = starts, lengths
    # A payload word that equals the magic stays where it is, and becomes a new part's magic.
    if len(cuts := np.flatnonzero(words == MAGIC)):
        words = np.insert(words, cuts + 1, 0)
        starts = starts + np.searchsorted(cuts, starts)
        parts = np.sort(np.concatenate([starts, cuts + np.arange(len(cuts))]))
        opens = np.isin(parts, starts)
        closes = np.append(opens[1:], True)
        lrecords = np.diff(parts, append=len(words)) * 4 - FRAME_BYTES
        lrecords[closes] -= padding
        flags = np.where(opens, np.where(closes, WHOLE, FIRST), np.where(closes, LAST, MIDDLE))
        lrecords |= flags << LENGTH_BITS
    words[parts], words[parts + 1] = MAGIC, lrecords
    return words, starts * 4
