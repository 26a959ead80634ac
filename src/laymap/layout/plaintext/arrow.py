"""pyarrow's parser, for the blocks that it reads exactly as numpy does. It frees the GIL."""

import importlib.util
from typing import Any

import numpy as np
from numpy.typing import NDArray

from laymap.layout.plaintext.columns import Columns, columns_of

MIN_BYTES = 1 << 24
"""On less text, importing pyarrow costs more than it saves."""

_MISREAD = b"xX(\xef"
"""The signs of what pyarrow alone accepts: hexadecimal integers, "nan(1)" and a BOM."""
_TO_SPACES = bytes.maketrans(b"\t\r", b" \n")
_PEEKED_BYTES = 1024
_SPACE, _NEWLINE = b" \n"


def is_worthwhile(size: int, dtype: np.dtype[np.void]) -> bool:
    """Whether to parse `size` bytes of such rows with pyarrow."""
    return (
        size >= MIN_BYTES
        and all(
            column.dtype.isnative and (column.dtype.kind in "iu" or column.dtype == np.float64)
            for column in columns_of(np.empty(0, dtype))
        )
        and importlib.util.find_spec("pyarrow") is not None
    )


class ArrowParser:
    """Parses blocks of numbers, from any thread."""

    def __init__(
        self, dtype: np.dtype[np.void], delimiter: str | None, extra_columns: bool
    ) -> None:
        import pyarrow.csv

        self._arrow = pyarrow
        self._delimiter = delimiter
        self._extra_columns = extra_columns
        self._dtypes = [column.dtype for column in columns_of(np.empty(0, dtype))]
        types = {str(place): pyarrow.from_numpy_dtype(t) for place, t in enumerate(self._dtypes)}
        self._conversion = pyarrow.csv.ConvertOptions(
            column_types=types, include_columns=list(types), null_values=[]
        )

    def __call__(self, block: bytes) -> Columns | None:
        """The block's columns, or None to leave the verdict to numpy."""
        if any(sign in block for sign in _MISREAD):
            return None
        if self._delimiter is not None:
            return self._read(block, self._delimiter)
        likely = " " if b" " in block else "\t"
        return self._read(block, likely) or self._read(_single_spaced(block), " ")

    def _read(self, block: bytes, delimiter: str) -> Columns | None:
        arrow, width = self._arrow, len(self._dtypes)
        if self._extra_columns:
            first_line = block[:_PEEKED_BYTES].partition(b"\n")[0]
            width = max(width, first_line.count(delimiter.encode()) + 1)
        # pyarrow may drop a buffer on a thread of its own, which for one of Python's needs the
        # GIL and aborts a process that is exiting.
        owned = arrow.allocate_buffer(len(block))
        np.frombuffer(owned, np.uint8)[:] = np.frombuffer(block, np.uint8)
        names = [str(place) for place in range(width)]
        try:
            table = arrow.csv.read_csv(
                owned,
                arrow.csv.ReadOptions(
                    use_threads=False, block_size=len(block) + 1, column_names=names
                ),
                arrow.csv.ParseOptions(delimiter=delimiter, quote_char=False),
                self._conversion,
            )
        except arrow.ArrowInvalid:
            return None
        return list(map(_viewed, table.columns, self._dtypes)) if table.num_rows else None


def _viewed(column: Any, dtype: np.dtype[Any]) -> NDArray[Any]:
    """Like `to_numpy`, which would import pandas."""
    parts = [
        np.frombuffer(chunk.buffers()[1], dtype, len(chunk), chunk.offset * dtype.itemsize)
        for chunk in column.chunks
        if len(chunk)
    ]
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _single_spaced(block: bytes) -> bytes:
    """Leave one space between numbers, and none around them."""
    text = np.frombuffer(b"\n" + block.translate(_TO_SPACES) + b"\n", np.uint8)
    here, following = text[:-1], text[1:]
    kept: bytes = here[
        (here != _SPACE) | ((following != _SPACE) & (following != _NEWLINE))
    ].tobytes()
    return kept.replace(b"\n ", b"\n")[1:]
