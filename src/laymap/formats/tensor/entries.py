"""What the text formats share: typed columns, and turning rows into checked entries."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import attrs
import numpy as np
from numpy.typing import NDArray

from laymap.errors import FormatError
from laymap.formats.tensor.binary import Block, Entries, as_native, read_binary, write_binary
from laymap.formats.tensor.coo import Coo, checked_shape, first_outside
from laymap.formats.tensor.spelling import integer_values, standard_exponents
from laymap.layout import Rows, rows
from laymap.storage import Source
from laymap.storage.cache import derive

REAL = np.dtype(np.float64)
MATRIX_SUFFIXES = (".mtx", ".mm")
MARKET_SUFFIXES = (".ttx", *MATRIX_SUFFIXES)
TEXT_SUFFIXES = (*MARKET_SUFFIXES, ".tns")
"""The suffixes that bear on how a text is read."""


class ParseOptions(NamedTuple):
    """What the caller states where a file leaves it open."""

    shape: tuple[int, ...] | None = None
    index_base: int | None = None
    array_order: str | None = None
    allow_extra: bool = False
    pointer_repair: bool = True
    size_line: bool | None = None
    field: str | None = None
    suffix: str = ""
    """The file's suffix, if it is one of `TEXT_SUFFIXES`."""

    @property
    def is_named_market(self) -> bool:
        return self.suffix in MARKET_SUFFIXES

    def with_surplus_rule(self, body: Rows) -> Rows:
        """Counted rows, with the caller's choice about a surplus."""
        hint = "allow_extra=True passes over the rest"
        return attrs.evolve(body, extra_rows=self.allow_extra, surplus_hint=hint)


class OutOfBounds(FormatError):
    """An index lies outside its axis, which another index base might cure."""


def integers(text: str) -> tuple[int, ...]:
    """The numbers on a header line."""
    words = text.split()
    if not all(word.isascii() and word.isdigit() for word in words):
        raise ValueError(text)
    return tuple(map(int, words))


def natural(text: str) -> int:
    """The one number on a header line."""
    (number,) = integers(text)
    return number


def shape_parser(order: int) -> Callable[[str], tuple[int, ...]]:
    """Make the parser of a line of `order` axis lengths."""

    def parse(text: str) -> tuple[int, ...]:
        shape = integers(text)
        if len(shape) != order:
            raise FormatError(expected=f"{order} axis lengths", found=repr(text))
        return checked_shape(shape)

    return parse


def spaced(words: Sequence[object]) -> str:
    """Print a header line."""
    return " ".join(map(str, words))


def entry_columns(order: int, dtype: np.dtype[Any] | None = REAL) -> np.dtype[np.void]:
    """The columns of a row: its indices, then its value, if `dtype` gives it one."""
    columns: list[Any] = [("index", np.int64, (order,))] if order else []
    if dtype is not None:
        columns.append(("value", REAL, (2,)) if dtype.kind == "c" else ("value", dtype))
    structured: np.dtype[np.void] = np.dtype(columns)
    return structured


def number_rows(
    columns: np.dtype[np.void], count: int | None = None, *, comments: str, wrapped: bool = False
) -> Rows:
    """Declare rows of `entry_columns`, with every spelling of a value that files use."""
    names = columns.names or ()
    rewrite: Callable[[bytes], bytes] = standard_exponents
    if "value" in names and columns["value"].kind in "iu":
        rewrite = functools.partial(integer_values, has_indices="index" in names)
    return rows(columns, count, comments=comments, wrapped=wrapped, rewrite=rewrite)


def value_dtype(body: Rows) -> np.dtype[Any]:
    """The type of the values that rows of `entry_columns` give."""
    if "value" not in (body.columns.names or ()):
        return REAL
    return np.dtype(np.complex128) if body.columns["value"].shape else body.columns["value"]


def _values(columns: Sequence[NDArray[Any]], count: int) -> NDArray[Any]:
    if len(columns) == 2:
        return np.stack(columns, axis=1).view(np.complex128).reshape(-1)
    return columns[0] if columns else np.ones(count)


def from_coordinate_rows(body: Rows, shape: tuple[int, ...], base: int, **facts: Any) -> Entries:
    """Entries from rows of indices and a value."""

    def blocks() -> Iterator[Block]:
        done = 0
        for columns in body.column_blocks():
            indices = [column - base if base else column for column in columns[: len(shape)]]
            outside = enumerate(map(first_outside, indices, shape))
            if invalid := [(row, axis) for axis, row in outside if row is not None]:
                row, axis = min(invalid)
                raise body.error(
                    done + row,
                    f"index {axis + 1} of {len(shape)} is out of bounds",
                    kind=OutOfBounds,
                    expected=f"{base} to {shape[axis] - 1 + base:,}",
                    found=int(columns[axis][row]),
                )
            yield Block(indices, _values(columns[len(shape) :], len(indices[0])))
            done += len(indices[0])

    facts = {**facts, "index_base": base}
    return Entries(shape, body.count or 0, value_dtype(body), blocks(), facts)


def from_value_rows(
    body: Rows,
    shape: tuple[int, ...],
    locate: Callable[[NDArray[np.int64]], Sequence[NDArray[np.int64]]],
    **facts: Any,
) -> Entries:
    """Entries from values alone; `locate` gives the indices of a run of positions."""

    def blocks() -> Iterator[Block]:
        done = 0
        for columns in body.column_blocks():
            if count := len(columns[0]):
                yield Block(locate(np.arange(done, done + count)), _values(columns, count))
                done += count

    return Entries(shape, body.count or 0, value_dtype(body), blocks(), facts)


def from_dense_rows(body: Rows, shape: tuple[int, ...], array_order: Any, **facts: Any) -> Entries:
    """Entries from the values of every cell, in "C" or "F" order."""
    return from_value_rows(
        body,
        shape,
        lambda positions: np.unravel_index(positions, shape, array_order),
        **facts,
        array_order=array_order,
    )


def spool_to_disk(entries: Entries, source: Source) -> Coo:
    """Parse entries into a temporary file, for a reader that needs more than one pass."""
    build = functools.partial(write_binary, entries=entries)
    spooled = derive("tensor", [source], build, cache=False, mmap=source.mapped)
    return as_native(read_binary(spooled).coo)
