"""FROSTT `.tns`: bare entries, or entries under the header of MLIR or of ParTI."""

import functools
import itertools
from typing import Any

import attrs

from laymap.errors import FormatError
from laymap.formats.tensor.binary import Entries
from laymap.formats.tensor.coo import MAX_LENGTH, MAX_ORDER, checked_shape
from laymap.formats.tensor.entries import (
    ParseOptions,
    entry_columns,
    from_coordinate_rows,
    integers,
    natural,
    number_rows,
    shape_parser,
    spaced,
)
from laymap.layout import Rows, built, given, layout, line, line_number, text_lines
from laymap.layout import resolve as resolve_layout
from laymap.storage import Source

COMMENTS = "#;/"
"""FROSTT's own mark, that of early MLIR, and GenTen's `//`."""
EXTENDED_MARK = "# extended FROSTT format"
"""The comment that MLIR starts its files with."""

_BASES = (1, 0)
_CORNER_VALUE = "0.0e-0"
"""A zero that no printf produces, so that no real entry is taken for the corner."""


def _order_and_count(text: str) -> tuple[int, int]:
    order, nnz = integers(text)
    return order, nnz


def _shape_line(order: int) -> tuple[int, ...]:
    return line(shape_parser(order), spaced, comments=COMMENTS, expected="the axis lengths")


def _parse_corner(order: int, text: str) -> tuple[int, ...]:
    *indices, value = text.lower().split()
    if value != _CORNER_VALUE or len(indices) != order:
        raise ValueError(text)
    return checked_shape(integers(spaced(indices)))


def _corner_line(order: int, comments: str) -> tuple[int, ...] | None:
    parse = functools.partial(_parse_corner, order)
    return line(
        parse, lambda shape: spaced([*shape, _CORNER_VALUE]), comments=comments, optional=True
    )


def _body(order: int, nnz: int | None = None, comments: str = COMMENTS) -> Rows:
    return number_rows(entry_columns(order), nnz, comments=comments)


def _uncounted(entries: Rows, shape: tuple[int, ...], base: int, text: str) -> Entries:
    """With no count to go by, a last line without its end is the only sign of a cut."""
    source = entries.source
    tail = source.read(max(source.size - 4096, 0), 4096).rpartition(b"\n")[2].strip()
    facts: dict[str, Any] = {"text": text}
    if tail and not tail.startswith(tuple(mark.encode() for mark in entries.comments)):
        facts["unended_line"] = line_number(source, source.size)
    return from_coordinate_rows(
        attrs.evolve(entries, count=entries.count_present()), shape, base, **facts
    )


@layout
class Plain:
    """Bare entries. Where they do not imply the shape, ours start with a zero at the far corner.

    SPLATT and TACO know no header, and TACO no comments, but both get the shape from that line.
    """

    order: int = given()
    comments: str = given()
    corner: tuple[int, ...] | None = built(_corner_line, order, comments)
    entries: Rows = built(_body, order, None, comments)

    def bases(self, options: ParseOptions) -> tuple[int, ...]:
        return _BASES

    def read(self, options: ParseOptions, base: int) -> Entries:
        if options.shape and len(options.shape) == self.order and not self.corner:
            return _uncounted(self.entries, options.shape, base, "FROSTT")
        entries = _uncounted(self.entries, (MAX_LENGTH,) * self.order, base, "FROSTT")
        least = [index + 1 - base for index in self.corner] if self.corner else [0] * self.order
        return entries._replace(shape=checked_shape(tuple(least)), shape_grows=True)


@layout
class Sized:
    order: int = line(natural, comments=COMMENTS, expected="the number of axes")
    shape: tuple[int, ...] = built(_shape_line, order)
    entries: Rows = built(_body, order)

    def bases(self, options: ParseOptions) -> tuple[int, ...]:
        return _BASES

    def read(self, options: ParseOptions, base: int) -> Entries:
        return _uncounted(self.entries, self.shape, base, "FROSTT with sizes")


@layout
class Extended:
    counts: tuple[int, int] = line(
        _order_and_count,
        lambda counts: f"{EXTENDED_MARK}\n{spaced(counts)}",
        comments=COMMENTS,
        expected="the numbers of axes and of entries",
    )
    shape: tuple[int, ...] = built(_shape_line, counts[0])
    entries: Rows = built(_body, counts[0], counts[1])

    def bases(self, options: ParseOptions) -> tuple[int, ...]:
        return _BASES

    def read(self, options: ParseOptions, base: int) -> Entries:
        body = options.with_surplus_rule(self.entries)
        return from_coordinate_rows(body, self.shape, base, text="extended FROSTT")


def resolve_header(source: Source) -> Sized | Extended | None:
    """Find a header, if there is one, from the number of words on the first lines."""
    lines = list(itertools.islice(text_lines(source, comments=COMMENTS), 3))
    first, *others = [data.split(None, MAX_ORDER + 2) for _, data in lines]
    if len(first) == 1:
        return resolve_layout(Sized, source)
    if len(first) == 2 and all(map(bytes.isdigit, first)):
        # The entries of a vector have two words too.
        is_vector = all(len(words) == 2 for words in others)
        is_marked = EXTENDED_MARK.encode() in source.read(0, min(lines[0][0], 256))
        is_empty_matrix = first == [b"2", b"0"] and len(others) == 1
        if is_marked or is_empty_matrix or (not is_vector and _states_order(first, others)):
            return resolve_layout(Extended, source)
    return None


def resolve_plain(source: Source, comments: str) -> Plain:
    """Take every line for an entry; the first one gives the number of axes."""
    offset, data = next(text_lines(source, comments=comments))
    order = len(data.split(None, MAX_ORDER + 2)) - 1
    if not 1 <= order <= MAX_ORDER:
        expected = f"a value and the indices of at most {MAX_ORDER} axes"
        raise FormatError(path=source.path, line=line_number(source, offset), expected=expected)
    return resolve_layout(Plain, source, order=order, comments=comments)


def _states_order(first: list[bytes], others: list[list[bytes]]) -> bool:
    return first[0].lstrip(b"0") == b"%d" % len(others[0])
