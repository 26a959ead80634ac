"""How a record is stored: a length and a payload, each with a masked CRC-32C."""

import functools

import google_crc32c
import numpy as np
from numpy.typing import NDArray

from laymap.layout import Layout, array, call, layout, require, u32, u64
from laymap.storage import Bytes

_MASK_DELTA = 0xA282EAD8


@functools.lru_cache(maxsize=1 << 12)
def crc_of_length(length: int) -> int:
    """The checksum that follows a length: its CRC-32C, rotated and offset, or "masked"."""
    crc: int = google_crc32c.value(length.to_bytes(8, "little"))
    return ((crc >> 15 | crc << 17) + _MASK_DELTA) & 0xFFFFFFFF


def unmasked(stored: NDArray[np.uint32]) -> NDArray[np.uint32]:
    """The CRC-32C behind each of some stored checksums."""
    rotated = stored - np.uint32(_MASK_DELTA)
    return (rotated << 15 | rotated >> 17).astype(np.uint32)


@layout
class Frame(Layout):
    """One record."""

    length: int = u64()
    length_crc: int = u32()
    """The masked CRC-32C of the length's bytes."""
    length_check: None = require(
        length_crc == call(crc_of_length, length), "a length that matches its checksum"
    )
    data: Bytes = array(np.uint8, length)
    """The payload."""
    data_crc: int = u32()
    """The masked CRC-32C of the payload."""


HEAD_BYTES = 12
CRC_BYTES = 4


def starts_with_frame(head: bytes) -> bool:
    """Whether a file starts with a length and its checksum, which is the format's only sign.

    Args:
        head: The file's first bytes.
    """
    length, crc = (int.from_bytes(part, "little") for part in (head[:8], head[8:HEAD_BYTES]))
    return crc_of_length(length) == crc
