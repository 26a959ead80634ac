"""ggml's tensor types, which GGUF and whisper.cpp files share. This module is no format."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from laymap.arrays import Entry, Packing, dtype_named
from laymap.arrays.entries import label
from laymap.arrays.values import count_not_finite
from laymap.errors import FormatError, LaymapError
from laymap.layout import ByteOrder
from laymap.layout.order import NATIVE
from laymap.storage import Source
from laymap.storage.prefetch import prefetch_rows


class BlockType(NamedTuple):
    """A quantised type: each block of `size` bytes holds `elements` values."""

    code: str
    elements: int
    size: int
    scales_at: int = 0
    n_scales: int = 1
    """How many float16 numbers (a scale, and maybe a minimum) start at byte `scales_at`."""


PLAIN_TYPES = {
    0: "float32",
    1: "float16",
    24: "int8",
    25: "int16",
    26: "int32",
    27: "int64",
    28: "float64",
    30: "bfloat16",
}
BLOCK_TYPES = {
    2: BlockType("Q4_0", 32, 18),
    3: BlockType("Q4_1", 32, 20, n_scales=2),
    6: BlockType("Q5_0", 32, 22),
    7: BlockType("Q5_1", 32, 24, n_scales=2),
    8: BlockType("Q8_0", 32, 34),
    9: BlockType("Q8_1", 32, 36, n_scales=2),
    10: BlockType("Q2_K", 256, 84, scales_at=80, n_scales=2),
    11: BlockType("Q3_K", 256, 110, scales_at=108),
    12: BlockType("Q4_K", 256, 144, n_scales=2),
    13: BlockType("Q5_K", 256, 176, n_scales=2),
    14: BlockType("Q6_K", 256, 210, scales_at=208),
    15: BlockType("Q8_K", 256, 292, n_scales=0),
    16: BlockType("IQ2_XXS", 256, 66),
    17: BlockType("IQ2_XS", 256, 74),
    18: BlockType("IQ3_XXS", 256, 98),
    19: BlockType("IQ1_S", 256, 50),
    20: BlockType("IQ4_NL", 32, 18),
    21: BlockType("IQ3_S", 256, 110),
    22: BlockType("IQ2_S", 256, 82),
    23: BlockType("IQ4_XS", 256, 136),
    29: BlockType("IQ1_M", 256, 56, n_scales=0),
    34: BlockType("TQ1_0", 256, 54, scales_at=52),
    35: BlockType("TQ2_0", 256, 66, scales_at=64),
    39: BlockType("MXFP4", 32, 17, n_scales=0),
    40: BlockType("NVFP4", 64, 36, n_scales=0),
    41: BlockType("Q1_0", 128, 18),
    42: BlockType("Q2_0", 64, 18),
}

_BY_CODE = {block.code: block for block in BLOCK_TYPES.values()}
_SWAPPABLE = ("Q4_0", "Q8_0", "Q4_K", "Q6_K", "MXFP4", "NVFP4")
"""The types whose big-endian form upstream defines: only their float16 numbers are swapped."""


def tensor_entry(
    name: str,
    file: Source,
    offset: int,
    type_id: int,
    dims: Sequence[int],
    order: ByteOrder = ByteOrder.LITTLE,
) -> Entry:
    """The entry of a tensor whose `dims` are listed as ggml lists them, fastest first.

    Raises:
        FormatError: The type is not known, so neither is the tensor's size.
    """
    shape = tuple(dims[::-1])
    if type_id in PLAIN_TYPES:
        return Entry(name, file, offset, dtype_named(PLAIN_TYPES[type_id], order.value), shape)
    if (block := BLOCK_TYPES.get(type_id)) is None:
        problem = f"its ggml type, {type_id}, is retired or is one that laymap does not know"
        raise FormatError(problem, path=file.path, field=label(name))
    packing = Packing(block.code, block.elements, block.size, by_row=True)
    dequantize = functools.partial(_dequantize, block, order, file.path, name)
    return Entry(
        name, file, offset, np.dtype(np.uint8), shape, None, packing, None, None, dequantize
    )


def scale_problems(entries: Iterable[Entry], order: ByteOrder) -> Iterator[FormatError]:
    """The quantised tensors with a scale that is not finite, which spoils its whole block."""
    for entry in entries:
        if entry.packing and entry.size:
            scales = _scales(entry.read(), _BY_CODE[entry.code], order)
            if count := count_not_finite(scales):
                problem = f"{count:,} of {scales.size:,} block scales are NaN or infinite"
                yield FormatError(problem, path=entry.file.path, field=label(entry.name))


def _scales(stored: NDArray[np.uint8], block: BlockType, order: ByteOrder) -> NDArray[np.float16]:
    """View the float16 numbers of each block."""
    tails = stored.reshape(-1, block.size)[:, block.scales_at :]
    return tails[:, : 2 * block.n_scales].view(dtype_named("float16", order.value))


def _dequantize(
    block: BlockType,
    order: ByteOrder,
    path: str,
    name: str,
    stored: NDArray[np.uint8],
    ids: NDArray[np.intp],
) -> NDArray[np.float32]:
    if stored.ndim == 1:  # The ids are of elements, so the rows to decode are their blocks.
        chosen, places = np.unique(ids // block.elements, return_inverse=True)
        values = _dequantize(block, order, path, name, stored.reshape(-1, block.size), chosen)
        return values[places, ids % block.elements]
    refuse = functools.partial(FormatError, path=path, field=label(name))
    gguf = _gguf_package()
    prefetch_rows(stored, ids)
    rows = np.asarray(stored)[ids]
    if order is not NATIVE:
        if block.code not in _SWAPPABLE:
            raise refuse(f"{block.code} has no defined {order.name.lower()}-endian form to decode")
        _scales(rows, block, order).byteswap(inplace=True)
    try:
        with np.errstate(all="ignore"):
            decoded: NDArray[np.float32] = gguf.dequantize(
                rows, gguf.GGMLQuantizationType[block.code]
            )
    except (KeyError, NotImplementedError):
        raise refuse(f"the installed gguf package cannot decode {block.code}") from None
    return decoded


def _gguf_package() -> Any:
    try:
        import gguf
    except ImportError as error:
        message = "decoding quantised tensors needs the gguf package: pip install 'laymap[gguf]'"
        raise LaymapError(message) from error
    return gguf
