"""How a record is stored: one or more parts, each in a frame. All paths derive from `Frame`."""

import functools
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from laymap.layout import ByteOrder, Framing, Layout, array, bits, layout, padding, u32
from laymap.storage import Bytes

MAGIC = 0xCED7230A
LENGTH_BITS = 29
MAX_LENGTH = (1 << LENGTH_BITS) - 1
WHOLE, FIRST, MIDDLE, LAST = range(4)

Offsets = NDArray[np.int64]


@layout
class Frame(Layout):
    """One part of a record."""

    magic: int = u32(equals=MAGIC)
    lrecord: int = u32()
    length: int = bits(lrecord, 0, LENGTH_BITS)
    cflag: int = bits(lrecord, LENGTH_BITS, 3)
    """Whether this is a whole record, or its first, a middle or its last part."""
    data: Bytes = array(np.uint8, length)
    pad: None = padding(4)


@functools.cache
def part_framing(order: ByteOrder = ByteOrder.LITTLE) -> Framing:
    """Any part."""
    return Framing(Frame, order)


@functools.cache
def whole_framing(order: ByteOrder) -> Framing:
    """A record that is not split, as nearly all are."""
    return Framing(Frame, order, where={"cflag": WHOLE})


FRAME_BYTES = part_framing().head.itemsize
ALIGNMENT = part_framing().alignment

_WORD = part_framing().head["magic"]
_GAPS = np.array([bytes(size + FRAME_BYTES) for size in range(ALIGNMENT)], object)
_PADS = [bytes(size) for size in range(ALIGNMENT)]
_STORED_MAGIC = MAGIC.to_bytes(_WORD.itemsize, "little")
_SEARCHED_AS_WORDS_BYTES = 1 << 11
"""From this size on numpy finds the magic sooner than `bytes` does."""
_pack_head = part_framing().head_codec.pack


def frame_records(payloads: Sequence[bytes]) -> tuple[NDArray[np.uint32], Offsets]:
    """Store payloads as dmlc's writer does; gives the stored words and each record's offset."""
    step, head_words = _WORD.itemsize, FRAME_BYTES // _WORD.itemsize
    lengths = np.fromiter(map(len, payloads), np.int64, len(payloads))
    pads = -lengths % ALIGNMENT
    pieces = [_GAPS[0]] * (2 * len(payloads) + 1)
    pieces[1::2], pieces[2::2] = payloads, _GAPS[pads].tolist()
    words = np.frombuffer(bytearray().join(pieces), _WORD)[:-head_words]
    sizes = (lengths + pads + FRAME_BYTES) // step
    parts = starts = np.cumsum(sizes) - sizes
    flags: int | Offsets = WHOLE
    # A payload word that equals the magic stays where it is, and becomes a new part's magic.
    if len(cuts := np.flatnonzero(words == MAGIC)):
        words = np.insert(words, cuts + 1, 0)
        starts = starts + np.searchsorted(cuts, starts)
        parts = np.sort(np.concatenate([starts, cuts + np.arange(len(cuts))]))
        opens = np.isin(parts, starts)
        closes = np.append(opens[1:], True)
        lengths = np.diff(parts, append=len(words)) * step - FRAME_BYTES
        lengths[closes] -= pads
        flags = np.where(opens, np.where(closes, WHOLE, FIRST), np.where(closes, LAST, MIDDLE))
    heads = part_framing().heads(len(parts), length=lengths, cflag=flags)
    for place, column in enumerate(heads.view(_WORD).reshape(-1, head_words).T):
        words[parts + place] = column
    return words, starts * step


def frame_record(payload: bytes) -> bytes:
    """One record as it is stored. Only a payload that may need splitting is worth numpy's cost."""
    if (size := len(payload)) < _SEARCHED_AS_WORDS_BYTES:
        may_split = _STORED_MAGIC in payload
    else:
        may_split = True in (np.frombuffer(payload, _WORD, size // ALIGNMENT) == MAGIC).tobytes()
    if may_split:
        return frame_records([payload])[0].tobytes()
    return b"".join((_pack_head(MAGIC, size), payload, _PADS[-size % ALIGNMENT]))
