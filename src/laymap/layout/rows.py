"""The one reader of tabular text: rows of typed columns, parsed block by block."""

import contextlib
import io
import itertools
import warnings
from collections.abc import Iterable, Iterator
from typing import Any, cast

import attrs
import numpy as np
from numpy.typing import DTypeLike, NDArray

from laymap.errors import FormatError, TruncatedError
from laymap.layout.field import Field, declare
from laymap.layout.lines import line_number, text_blocks, text_lines
from laymap.layout.reading import Reader
from laymap.layout.strings import decode, encode
from laymap.layout.writing import Writer
from laymap.storage import Source

_WRITTEN_ROWS = 1 << 15


@attrs.frozen(eq=False)
class Rows:
    """A section of a text file, parsed only when asked.

    Strings come as Latin-1, which keeps every byte. An `object` column takes any length; numpy
    cuts a longer value to fit an `S` column.
    """

    source: Source
    start: int
    stop: int
    columns: np.dtype[np.void]
    count: int | None = None
    field: str = "rows"
    comments: str = ""
    delimiter: str | None = None
    extra_columns: bool = False

    def blocks(self) -> Iterator[NDArray[np.void]]:
        """Parse in bounded memory, giving structured arrays; a wrong count is raised on the way."""
        seen = 0
        for offset, block in text_blocks(self.source, self.start, self.stop):
            parsed = None
            if not any(mark.encode() in block for mark in self.comments):
                with contextlib.suppress(ValueError):
                    parsed = self._parse(block)
            if parsed is None:
                parsed = self._parse_untidy(offset, offset + len(block))
            seen += len(parsed)
            if self.count is not None and seen > self.count:
                raise self.error(self.count, expected=f"{self.count:,} rows", found="more")
            yield parsed
        if self.count is not None and seen < self.count:
            facts = {"expected": f"{self.count:,} rows", "found": f"{seen:,}"}
            raise self._error_at(self.stop, TruncatedError, **facts, hint="is the file cut short?")

    def read(self) -> NDArray[np.void]:
        """Parse all rows into one structured array."""
        return np.concatenate([np.empty(0, self.columns), *self.blocks()])

    def error(self, row: int, problem: str = "", **facts: Any) -> FormatError:
        """Make an error that names the line of row number `row`, counted from 0."""
        lines = text_lines(self.source, self.start, self.stop, self.comments)
        offset, _ = next(itertools.islice(lines, row, None), (self.stop, b""))
        return self._error_at(offset, FormatError, problem=problem, **facts)

    def _error_at(self, offset: int, kind: type[FormatError], **facts: Any) -> FormatError:
        line = line_number(self.source, offset)
        return kind(path=self.source.path, field=self.field, offset=offset, line=line, **facts)

    def _parse(self, block: bytes) -> NDArray[np.void]:
        if not block or block.isspace():
            return np.empty(0, self.columns)
        with warnings.catch_warnings():
            # Older numpy reads "1.5" as the integer 1, with only a warning.
            warnings.simplefilter("error", DeprecationWarning)
            return np.loadtxt(
                io.BytesIO(block),
                self.columns,
                comments=None,
                delimiter=self.delimiter,
                usecols=range(_width(self.columns)) if self.extra_columns else None,
                ndmin=1,
                encoding="latin-1",
            )

    def _parse_untidy(self, start: int, stop: int) -> NDArray[np.void]:
        """Parse a block without its blank and comment lines, or bisect to the first bad line."""
        lines = list(text_lines(self.source, start, stop, self.comments))

        def parse(part: list[tuple[int, bytes]]) -> NDArray[np.void]:
            try:
                return self._parse(b"".join(data for _, data in part))
            except ValueError:
                if len(part) > 1:
                    half = len(part) // 2
                    return np.concatenate([parse(part[:half]), parse(part[half:])])
            offset, data = part[0]
            wanted = ", ".join(
                f"{name} ({self.columns[name]})" for name in self.columns.names or ()
            )
            raise self._error_at(
                offset, FormatError, expected=wanted, found=repr(decode(data.strip()))
            )

        return parse(lines)


def _width(columns: np.dtype[np.void]) -> int:
    return sum(int(np.prod(columns[name].shape)) for name in columns.names or ())


class Section(Field):
    def __init__(self, columns: Any, count: Any, last: bool, template: Any, **dialect: Any) -> None:
        self.columns = columns
        self.count = count
        self.last = last or count is None
        self.template = template
        self.dialect = dialect
        self.expressions = (columns, count, template)

    def read(self, reader: Reader) -> Rows:
        source, start = reader.source, reader.offset
        count = None if self.count is None else reader.count(self.count)
        columns = np.dtype(reader.evaluate(self.columns))
        stop = source.size
        if not self.last:
            lines = text_lines(source, start, None, self.dialect["comments"])
            stop, _ = next(itertools.islice(lines, min(count or 0, stop), None), (stop, b""))
        section = Rows(source, start, stop, columns, count, reader.label, **self.dialect)
        # Each row takes a byte at least, so no caller sizes an array by a wild count.
        reader.require(count or 0, (self.count,))
        reader.take(stop - start, "text", () if count is None else (count,))
        return section

    def write(self, writer: Writer, value: Any) -> None:
        separator = self.dialect["delimiter"] or " "
        template = writer.evaluate(self.template)
        blocks = (
            value.blocks()
            if isinstance(value, Rows)
            else [value]
            if isinstance(value, np.ndarray)
            else value
        )
        written = 0
        for block in blocks:
            row = template or separator.join(["%s"] * _width(block.dtype))
            for start in range(0, len(block), _WRITTEN_ROWS):
                writer.put(format_rows(row, _columns_of(block[start : start + _WRITTEN_ROWS])))
            written += len(block)
        if self.count is not None:
            writer.expect(self.count, written, "rows")

    def sizes(self, value: Any) -> Iterable[tuple[object, int]]:
        return [(self.count, len(value))] if isinstance(value, np.ndarray) else ()


def _columns_of(block: NDArray[np.void]) -> list[list[Any]]:
    names = block.dtype.names or ()
    return [column for name in names for column in block[name].reshape(len(block), -1).T.tolist()]


def format_rows(template: str, columns: list[list[Any]]) -> bytes:
    """Print equally long columns as lines of a %-template, in one formatting call."""
    cells: list[Any] = [None] * (len(columns) * len(columns[0]))
    for place, column in enumerate(columns):
        cells[place :: len(columns)] = column
    return encode(f"{template}\n" * len(columns[0]) % tuple(cells))


def rows(
    columns: DTypeLike,
    count: int | None = None,
    *,
    last: bool = True,
    comments: str = "",
    delimiter: str | None = None,
    extra_columns: bool = False,
    template: str | None = None,
) -> Rows:
    """Lines of typed columns, given as a structured type, split at blanks or at `delimiter`.

    The section runs to the end of the file, or with `last=False` for `count` rows. To write it,
    pass a structured array or an iterable of them; `template` is the %-format of a row.
    """
    dialect = {"comments": comments, "delimiter": delimiter, "extra_columns": extra_columns}
    return cast(Rows, declare(Section(columns, count, last, template, **dialect)))
