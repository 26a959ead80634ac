"""Matrix Market without its banner, whose size line looks like one more FROSTT entry."""

import itertools

import attrs

from laymap.errors import FormatError
from laymap.formats.tensor import frostt
from laymap.formats.tensor.binary import Entries
from laymap.formats.tensor.coo import MAX_ORDER, checked_shape
from laymap.formats.tensor.entries import (
    REAL,
    ParseOptions,
    entry_columns,
    from_coordinate_rows,
    integers,
    number_rows,
)
from laymap.layout import Rows, built, given, layout, line, line_number, text_lines
from laymap.layout import resolve as resolve_layout
from laymap.storage import Source

COMMENTS = "%" + frostt.COMMENTS


def _sizes(text: str) -> tuple[int, ...]:
    sizes = integers(text)
    checked_shape(sizes[:-1])
    return sizes


def _body(sizes: tuple[int, ...], is_pattern: bool) -> Rows:
    columns = entry_columns(len(sizes) - 1, None if is_pattern else REAL)
    return number_rows(columns, comments=COMMENTS)


@layout
class Bannerless:
    is_pattern: bool = given()
    sizes: tuple[int, ...] = line(
        _sizes, comments=COMMENTS, expected="the axis lengths and the number of entries"
    )
    entries: Rows = built(_body, sizes, is_pattern)

    def bases(self, options: ParseOptions) -> tuple[int, ...]:
        return (1, 0)

    def read(self, options: ParseOptions, base: int) -> Entries:
        shape, nnz = self.sizes[:-1], self.sizes[-1]
        # The output is sized by the count, so a count that the text cannot hold must fail first.
        if nnz > (present := self.entries.count_present()):
            raise self.count_error(present, "is the file cut short?")
        body = options.with_surplus_rule(attrs.evolve(self.entries, count=nnz))
        return from_coordinate_rows(body, shape, base, text="Matrix Market without a banner")

    def bounds_all_entries(self) -> bool:
        return all(
            indices.max(initial=0) <= length
            for columns in self.entries.column_blocks()
            for indices, length in zip(columns, self.sizes[:-1], strict=False)
        )

    def count_error(self, present: int, hint: str) -> FormatError:
        source = self.entries.source
        return FormatError(
            "the size line has the wrong count",
            path=source.path,
            line=line_number(source, self.entries.start - 1),
            expected=f"{self.sizes[-1]:,} entries",
            found=f"{present:,}",
            hint=hint,
        )


def resolve(source: Source, options: ParseOptions) -> Bannerless | frostt.Plain:
    """Decide whether the first of some bare lines of numbers is a size line or an entry."""
    lines = itertools.islice(text_lines(source, comments=COMMENTS), 2)
    first, *others = [data.split(None, MAX_ORDER + 2) for _, data in lines]
    is_pattern = bool(others) and len(others[0]) == len(first) - 1
    if options.size_line:
        return resolve_layout(Bannerless, source, is_pattern=is_pattern)
    # FROSTT has no size line, so under its suffix no coincidence makes one.
    may_have_one = options.size_line is None and options.suffix != ".tns"
    if may_have_one and all(map(bytes.isdigit, first)) and (others or options.is_named_market):
        try:
            text = resolve_layout(Bannerless, source, is_pattern=is_pattern)
            is_bounded = text.bounds_all_entries()
        except FormatError:  # If the fault is in the entries, reading them reports it.
            is_bounded = False
        if is_bounded:
            present = text.entries.count_present()
            if present == text.sizes[-1]:
                return text
            if options.is_named_market:
                hint = "pass size_line=False if that line is an entry, or size_line=True if not"
                raise text.count_error(present, hint)
    comments = COMMENTS if options.is_named_market else frostt.COMMENTS
    return frostt.resolve_plain(source, comments)
