"""The binary model definition, as PocketSphinx's `bin_mdef.c` stores it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from laymap.errors import FormatError
from laymap.formats.sphinx.common import error_in
from laymap.layout import (
    ByteOrder,
    array,
    byte_order,
    call,
    cstrings,
    i16,
    i32,
    layout,
    raw,
    start_of,
    u8,
    when,
)

MAGICS = (b"BMDF", b"FDMB")
POSITIONS = "ibes"
"""A triphone's place in its word: internal, begin, end, or the single phone of the word."""

MAX_BASE_PHONES = (1 << 15) - 1
MAX_SENONES = 1 << 23
MAX_STATES = 255


@layout
class TreeNode:
    ctx: int = i16()
    n_down: int = i16()
    down: int = i32()
    """The index of the first child; in a leaf, a phone id or -1."""


@layout
class PhoneEntry:
    ssid: int = i32()
    tmat: int = i32()
    position: int = u8()
    """A base phone has its filler flag here, and no use for the rest."""
    base: int = u8()
    left: int = u8()
    right: int = u8()


def _sseq_size(n_sseq: int, n_emit_state: int, stored_size: int) -> int:
    if n_emit_state and stored_size != n_sseq * n_emit_state:
        raise FormatError(
            expected=f"{n_sseq:,} sequences of {n_emit_state} states",
            found=f"sseq_size={stored_size:,}",
        )
    return stored_size


@layout
class BinaryMdef:
    order: ByteOrder = byte_order(magic=0x46444D42)
    version: int = i32(max=1, default=1)
    descriptor_size: int = i32()
    descriptor: bytes = raw(descriptor_size)
    n_ciphone: int = i32(min=1, max=MAX_BASE_PHONES)
    n_phone: int = i32(min=n_ciphone)
    n_emit_state: int = i32(min=0, max=MAX_STATES)
    n_ci_sen: int = i32(min=0)
    n_sen: int = i32(min=n_ci_sen, max=MAX_SENONES)
    n_tmat: int = i32(min=1)
    n_sseq: int = i32(min=1)
    n_ctx: int = i32(equals=3)
    n_cd_tree: int = i32()
    sil: int = i32()
    ciname: tuple[str, ...] = cstrings(n_ciphone)
    cd_tree: NDArray[np.void] = array(TreeNode, n_cd_tree, align=4, origin=start_of(ciname))
    phone: NDArray[np.void] = array(PhoneEntry, n_phone)
    sseq_size: int = i32()
    sseq: NDArray[np.uint16] = array(np.uint16, call(_sseq_size, n_sseq, n_emit_state, sseq_size))
    sseq_len: NDArray[np.uint8] | None = when(n_emit_state == 0, array(np.uint8, n_sseq))

    @property
    def ssid(self) -> NDArray[Any]:
        return np.asarray(self.phone)["ssid"]

    def error(self, field: str, index: int | None = None, **facts: Any) -> FormatError:
        return error_in(self, field, index, **facts)
