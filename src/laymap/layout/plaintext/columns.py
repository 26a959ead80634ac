"""Blocks of text to typed columns and back. numpy's parser defines what a row may look like."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from laymap.layout.strings import encode

Columns: TypeAlias = list[NDArray[Any]]
"""One flat array for each column of the text."""

_FALSE_BLANKS = b"\x1c\x1d\x1e\x1f\x85\xa0"
"""Blanks to numpy but not to a line reader; the last two occur inside UTF-8 characters."""
_TRUNCATES_FRACTIONS = np.lib.NumpyVersion(np.__version__) < "2.3.0"


def width(dtype: np.dtype[np.void]) -> int:
    """How many columns of text a structured type takes."""
    return sum(math.prod(dtype[name].shape) for name in dtype.names or ())


def columns_of(table: NDArray[np.void]) -> Columns:
    """View each column of a structured array."""
    fields = [table[name] for name in table.dtype.names or ()]
    return [field[:, *place] for field in fields for place in np.ndindex(field.shape[1:])]


def table_of(columns: Sequence[NDArray[Any]], dtype: np.dtype[np.void]) -> NDArray[np.void]:
    """The inverse of `columns_of`, as a copy."""
    table = np.empty(len(columns[0]), dtype)
    for target, column in zip(columns_of(table), columns, strict=True):
        target[:] = column
    return table


def format_rows(template: str, columns: list[list[Any]]) -> bytes:
    """Print equally long columns as lines of a %-template, in one formatting call.

    Args:
        template: The format of one line, without its end.
        columns: A list of values for each placeholder.
    """
    cells: list[Any] = [None] * (len(columns) * len(columns[0]))
    for place, column in enumerate(columns):
        cells[place :: len(columns)] = column
    return encode(f"{template}\n" * len(columns[0]) % tuple(cells))


def parse_with_numpy(
    block: bytes, dtype: np.dtype[np.void], delimiter: str | None, extra_columns: bool
) -> NDArray[np.void]:
    """Parse whole lines, or raise `ValueError`."""
    if not block or block.isspace():
        return np.empty(0, dtype)
    stand_ins = _stand_ins(block)
    if stand_ins:
        block = block.translate(bytes.maketrans(_FALSE_BLANKS, stand_ins))
    table: NDArray[np.void] = np.loadtxt(
        block.replace(b"\r", b"\n").decode("latin-1").split("\n"),
        dtype,
        comments=None,
        delimiter=delimiter,
        converters=_integer_parsers(dtype) if _TRUNCATES_FRACTIONS else None,
        usecols=range(width(dtype)) if extra_columns else None,
        ndmin=1,
        encoding="latin-1",
    )
    if stand_ins:
        restored = bytes.maketrans(stand_ins, _FALSE_BLANKS)
        for column in columns_of(table):
            if column.dtype.kind in "OSU":
                column[:] = [cell.translate(restored) for cell in column.tolist()]
    return table


def _stand_ins(block: bytes) -> bytes:
    """Bytes that the block lacks, to hide its false blanks behind; none if it has none."""
    if not any(blank in block for blank in _FALSE_BLANKS):
        return b""
    unused = bytes(range(0xA1, 0x100)).translate(None, block)
    if len(unused) < len(_FALSE_BLANKS):
        raise ValueError("too many different bytes for text")
    return unused[: len(_FALSE_BLANKS)]


def _integer_parsers(dtype: np.dtype[np.void]) -> dict[int | str, Callable[[str], int]]:
    """Before 2.3, numpy reads "1.5" as 1 and only warns, which no thread can catch safely."""

    def parser(low: int, high: int) -> Callable[[str], int]:
        def parse(text: str) -> int:
            if "_" in text or not low <= (number := int(text)) <= high:
                raise ValueError(text)
            return number

        return parse

    return {
        place: parser(np.iinfo(column.dtype).min, np.iinfo(column.dtype).max)
        for place, column in enumerate(columns_of(np.empty(0, dtype)))
        if column.dtype.kind in "iu"
    }
