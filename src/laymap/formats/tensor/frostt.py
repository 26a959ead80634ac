"""FROSTT `.tns`: bare entries, or entries under the header of MLIR or of ParTI."""

import itertools
from typing import Any

import attrs

from laymap.errors import FormatError
from laymap.formats.tensor.binary import Entries
from laymap.formats.tensor.coo import MAX_LENGTH, MAX_ORDER
from laymap.formats.tensor.entries import (
    ParseOptions,
    entry_columns,
    from_coordinate_rows,
    integers,
    natural,
    shape_parser,
    spaced,
)
from laymap.layout import Rows, built, call, given, layout, line, line_number, rows, text_lines
from laymap.layout import resolve as resolve_layout
from laymap.storage import Source

COMMENTS = "#;"
EXTENDED_MARK = "# extended FROSTT format"
"""The comment that MLIR starts its files with."""

_BASES = (1, 0)


def _order_and_count(text: str) -> tuple[int, int]:
    order, nnz = integers(text)
    return order, nnz


def _shape_line(order: int) -> tuple[int, ...]:
    return line(shape_parser(order), spaced, comments=COMMENTS, expected="the axis lengths")


def _uncounted(entries: Rows, shape: tuple[int, ...], base: int, text: str) -> Entries:
    """With no count to go by, a last line without its end is the only sign of a cut."""
    source = entries.source
    tail = source.read(max(source.size - 4096, 0), 4096).rpartition(b"\n")[2].strip()
    facts: dict[str, Any] = {"text": text}
    if tail and not tail.startswith(tuple(mark.encode() for mark in COMMENTS)):
        facts["unended_line"] = line_number(source, source.size)
    return from_coordinate_rows(
        attrs.evolve(entries, count=entries.count_present()), shape, base, **facts
    )


@layout
class Plain:
    order: int = given()
    entries: Rows = rows(call(entry_columns, order), comments=COMMENTS)

    def bases(self, options: ParseOptions) -> tuple[int, ...]:
        return _BASES

    def read(self, options: ParseOptions, base: int) -> Entries:
        if options.shape and len(options.shape) == self.order:
            return _uncounted(self.entries, options.shape, base, "FROSTT")
        entries = _uncounted(self.entries, (MAX_LENGTH,) * self.order, base, "FROSTT")
        return entries._replace(shape=(0,) * self.order, shape_grows=True)


@layout
class Sized:
    order: int = line(natural, comments=COMMENTS, expected="the number of axes")
    shape: tuple[int, ...] = built(_shape_line, order)
    entries: Rows = rows(call(entry_columns, order), comments=COMMENTS)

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
    entries: Rows = rows(call(entry_columns, counts[0]), counts[1], comments=COMMENTS)

    def bases(self, options: ParseOptions) -> tuple[int, ...]:
        return _BASES

    def read(self, options: ParseOptions, base: int) -> Entries:
        body = options.with_surplus_rule(self.entries)
        return from_coordinate_rows(body, self.shape, base, text="extended FROSTT")


def resolve(source: Source) -> Plain | Sized | Extended:
    """Tell the variants apart by the number of words on their first lines."""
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
    if len(first) > MAX_ORDER + 1:
        place = line_number(source, lines[0][0])
        raise FormatError(path=source.path, line=place, expected=f"at most {MAX_ORDER} axes")
    return resolve_layout(Plain, source, order=len(first) - 1)


def _states_order(first: list[bytes], others: list[list[bytes]]) -> bool:
    return first[0].lstrip(b"0") == b"%d" % len(others[0])
