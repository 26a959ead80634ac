"""The arrays of the objects that are no plain view: compressed, text, and marked integers."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from laymap.errors import FormatError
from laymap.formats.kaldi.layouts import INT_MARK, GlobalHeader
from laymap.formats.kaldi.objects import DTYPES, VECTORS, Kind, text_rows
from laymap.layout import struct_of
from laymap.storage import Bytes

_HEADER = struct_of(GlobalHeader)

# A code of CM lies on one of three straight lines between a column's four percentiles.
_CODES = np.arange(256)
_LINE = (_CODES > 64).astype(np.intp) + (_CODES > 192)
_STEPS = (_CODES - np.array([0, 64, 192])[_LINE]).astype(np.float32)
_STEP_SIZE = 1 / np.array([64.0, 128.0, 63.0])[_LINE]


def integers(payload: Bytes) -> NDArray[np.int32]:
    """A view that strides over the mark before each integer."""
    marked = payload.reshape(-1, 5)
    if marked[:, 0].tobytes().strip(bytes([INT_MARK])):
        offset = 5 * int((marked[:, 0] != INT_MARK).argmax())
        raise FormatError(offset=offset, expected="an integer's size, 4", found=payload[offset])
    return marked[:, 1:].view("<i4")[:, 0]


def decompressed(payload: Bytes, kind: int, rows: slice, cols: slice) -> NDArray[np.float32]:
    """Some rows and columns. Each step has the precision that it has in Kaldi, for equal bits."""
    low, span, height, width = _HEADER.unpack_from(payload.data)
    data = payload[_HEADER.size :]
    with np.errstate(all="ignore"):
        if kind == Kind.CM:
            marks = data[: 8 * width].view("<u2").reshape(width, 4)[cols].astype(np.float32)
            percentiles = np.float32(low) + np.float32(span) * np.float32(1 / 65535) * marks
            return _interpolated(percentiles, data[8 * width :].reshape(width, height)[cols, rows])
        codes = (data.view("<u2") if kind == Kind.CM2 else data).reshape(height, width)[rows, cols]
        values = codes.astype(np.float32)
        values *= np.float32(span * (1 / np.iinfo(codes.dtype).max))
        values += np.float32(low)
        return values


def _interpolated(percentiles: NDArray[np.float32], codes: Bytes) -> NDArray[np.float32]:
    """Work out each column's 256 values once, and look the codes up."""
    rises = (percentiles[:, 1:] - percentiles[:, :-1]).take(_LINE, axis=1) * _STEPS
    table = (percentiles.take(_LINE, axis=1) + rises * _STEP_SIZE).astype(np.float32)
    values: NDArray[np.float32] = table.take(
        np.add(codes.T, np.arange(0, table.size, len(_CODES)), order="C")
    )
    return values


def parsed(payload: Bytes, kind: int, rows: slice, cols: slice) -> NDArray[Any]:
    """Some rows and columns of a text object."""
    lines = text_rows(payload.tobytes())
    try:
        values = np.empty((0, 0), DTYPES[kind])
        if lines:
            values = np.loadtxt(lines, DTYPES[kind], comments=None, ndmin=2, encoding="latin-1")
    except ValueError as error:
        raise FormatError(str(error).partition(";")[0].rstrip(".")) from None
    return values.reshape(-1)[rows] if kind in VECTORS else values[rows, cols]
