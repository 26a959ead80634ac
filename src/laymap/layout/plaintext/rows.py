"""The one reader of tabular text: rows of typed columns, parsed block by block."""

import contextlib
import functools
import itertools
import os
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias, TypeVar, cast

import attrs
import numpy as np
from numpy.typing import DTypeLike, NDArray

from laymap.errors import FormatError, TruncatedError
from laymap.layout.field import Field, declare
from laymap.layout.plaintext import arrow
from laymap.layout.plaintext.columns import Columns, columns_of, parse_with_numpy, table_of, width
from laymap.layout.plaintext.columns import format_rows as format_rows
from laymap.layout.plaintext.lines import count_lines, line_number, text_blocks, text_lines
from laymap.layout.reading import Reader
from laymap.layout.strings import decode
from laymap.layout.writing import Writer
from laymap.storage import Source

T = TypeVar("T")
_Parsed: TypeAlias = NDArray[np.void] | Columns
"""A block in the form that its parser gives."""

MAX_THREADS = 8

_WRITTEN_ROWS = 1 << 15
_ONE_PER_LINE = bytes.maketrans(b" \t\v\f", b"\n" * 4)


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
    extra_rows: bool = False
    wrapped: bool = False
    rewrite: Callable[[bytes], bytes] | None = None
    surplus_hint: str | None = None

    def blocks(self) -> Iterator[NDArray[np.void]]:
        """Parse in bounded memory, giving structured arrays; a wrong count is raised on the way."""
        for parsed in self._counted_blocks():
            yield table_of(parsed, self.columns) if isinstance(parsed, list) else parsed

    def column_blocks(self) -> Iterator[Columns]:
        """Like `blocks`, with a flat array for each column of the text, which can save a copy."""
        return map(_as_columns, self._counted_blocks())

    def read(self) -> NDArray[np.void]:
        """Parse all rows into one structured array."""
        # As opaque items, rows are copied whole rather than field by field.
        item = self.columns if self.columns.hasobject else np.dtype(f"V{self.columns.itemsize}")
        blocks = [block.view(item) for block in self.blocks()]
        return np.concatenate([np.empty(0, item), *blocks]).view(self.columns)

    def count_present(self) -> int:
        """Count the rows that the text holds, without parsing them."""
        blocks = text_blocks(self.source, self.start, self.stop)
        is_large = self.stop - self.start >= arrow.MIN_BYTES
        return sum(_mapped(lambda _, block: self._count(block), blocks, is_large))

    def offset_of(self, row: int) -> int:
        """Where the line of row number `row` starts; past the last row, where the section ends.

        Args:
            row: Counted from 0.
        """
        for start, block in text_blocks(self.source, self.start, self.stop):
            if (count := self._count(block)) <= row:
                row -= count
                continue
            for offset, data in text_lines(self.source, start, self.stop, self.comments):
                row -= len(data.split()) if self.wrapped else 1
                if row < 0:
                    return offset
        return self.stop

    def error(
        self, row: int, problem: str = "", *, kind: type[FormatError] = FormatError, **facts: Any
    ) -> FormatError:
        """Make an error that names a row's line.

        Args:
            row: Counted from 0.
            problem: What is wrong.
            kind: The class of the error.
            **facts: Keywords of `FormatError`.
        """
        return self._error_at(self.offset_of(row), kind, problem=problem, **facts)

    def _error_at(self, offset: int, kind: type[FormatError], **facts: Any) -> FormatError:
        line = line_number(self.source, offset)
        return kind(path=self.source.path, field=self.field, offset=offset, line=line, **facts)

    def _too_few(self, found: int) -> FormatError:
        facts = {"expected": f"{self.count:,} rows", "found": f"{found:,}"}
        return self._error_at(self.stop, TruncatedError, **facts, hint="is the file cut short?")

    def _count(self, block: bytes) -> int:
        return (
            count_lines(self._plain(block)) if self.wrapped else count_lines(block, self.comments)
        )

    def _counted_blocks(self) -> Iterator[_Parsed]:
        fast = None
        if arrow.is_worthwhile(self.stop - self.start, self.columns):
            fast = arrow.ArrowParser(self.columns, self.delimiter, self.extra_columns)
        blocks = text_blocks(self.source, self.start, self.stop)
        seen = 0
        for parsed in _mapped(functools.partial(self._parse_block, fast), blocks, bool(fast)):
            size = len(parsed[0] if isinstance(parsed, list) else parsed)
            if self.count is not None and seen + size > self.count:
                if not self.extra_rows:
                    raise self.error(
                        self.count,
                        expected=f"{self.count:,} rows",
                        found="more",
                        hint=self.surplus_hint,
                    )
                yield [column[: self.count - seen] for column in _as_columns(parsed)]
                return
            seen += size
            yield parsed
        if self.count is not None and seen < self.count:
            raise self._too_few(seen)

    def _plain(self, block: bytes) -> bytes:
        """Reduce whole lines to one row of bare values each."""
        if any(mark.encode() in block for mark in self.comments):
            comment = rb"(?m)^[ \t\v\f]*+[%b].*" % re.escape(self.comments.encode())
            block = re.sub(comment, b"", block.replace(b"\r", b"\n"))
        if self.rewrite:
            block = self.rewrite(block)
        return block.translate(_ONE_PER_LINE) if self.wrapped else block

    def _parse_block(self, fast: arrow.ArrowParser | None, offset: int, block: bytes) -> _Parsed:
        plain = self._plain(block)
        if fast and (columns := fast(plain)):
            return columns
        with contextlib.suppress(ValueError):
            return parse_with_numpy(plain, self.columns, self.delimiter, self.extra_columns)
        lines = text_lines(self.source, offset, offset + len(block), self.comments)
        return self._parse_lines(list(lines))

    def _parse_lines(self, lines: list[tuple[int, bytes]]) -> NDArray[np.void]:
        """Parse lines with no blank one among them, or bisect to the first that is bad."""
        with contextlib.suppress(ValueError):
            plain = self._plain(b"".join(data for _, data in lines))
            return parse_with_numpy(plain, self.columns, self.delimiter, self.extra_columns)
        if half := len(lines) // 2:
            return np.concatenate(
                [self._parse_lines(lines[:half]), self._parse_lines(lines[half:])]
            )
        offset, data = lines[0]
        names = self.columns.names or ()
        wanted = ", ".join(f"{name} ({_type_text(self.columns[name])})" for name in names)
        found = repr(decode(data.strip()[:1000]))
        raise self._error_at(offset, FormatError, expected=wanted, found=found)


def _type_text(dtype: np.dtype[Any]) -> str:
    return " x ".join(
        [*map(str, dtype.shape), "text" if dtype.base.kind in "OSU" else str(dtype.base)]
    )


def _as_columns(parsed: _Parsed) -> Columns:
    return parsed if isinstance(parsed, list) else columns_of(parsed)


def _mapped(
    work: Callable[[int, bytes], T], blocks: Iterable[tuple[int, bytes]], in_threads: bool
) -> Iterator[T]:
    """Apply `work` to blocks in order. Threads run a few blocks ahead, and no further."""
    if not in_threads:
        yield from itertools.starmap(work, blocks)
        return
    from concurrent.futures import Future, ThreadPoolExecutor

    threads = min(os.cpu_count() or 1, MAX_THREADS)
    with ThreadPoolExecutor(threads, "laymap-rows") as pool:
        running: deque[Future[T]] = deque()
        for block in blocks:
            running.append(pool.submit(work, *block))
            if len(running) > 2 * threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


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
        section = Rows(source, start, reader.stop, columns, count, reader.label, **self.dialect)
        if count is not None and not self.last:
            section = attrs.evolve(section, stop=section.offset_of(count))
        # Each value takes a byte at least, so no caller sizes an array by a wild count.
        if count is not None and count * width(columns) > reader.remaining:
            present = section.count_present()
            if present >= count:  # Then some row is short of values.
                section.read()
            raise section._too_few(present)
        reader.take(section.stop - start, "text", () if count is None else (count,))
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
            row = template or separator.join(["%s"] * width(block.dtype))
            for start in range(0, len(block), _WRITTEN_ROWS):
                columns = columns_of(block[start : start + _WRITTEN_ROWS])
                writer.put(format_rows(row, [column.tolist() for column in columns]))
            written += len(block)
        if self.count is not None:
            writer.expect(self.count, written, "rows")

    def sizes(self, value: Any) -> Iterable[tuple[object, int]]:
        return [(self.count, len(value))] if isinstance(value, np.ndarray) else ()


def rows(
    columns: DTypeLike,
    count: int | None = None,
    *,
    last: bool = True,
    comments: str = "",
    delimiter: str | None = None,
    extra_columns: bool = False,
    extra_rows: bool = False,
    wrapped: bool = False,
    rewrite: Callable[[bytes], bytes] | None = None,
    template: str | None = None,
) -> Rows:
    """Lines of typed columns. To write them, pass a structured array or an iterable of those.

    Args:
        columns: A structured type, with a field for each column.
        count: How many rows there are, if the file says.
        last: False ends the section after `count` rows, rather than with the file.
        comments: Each of these characters starts a comment.
        delimiter: What separates columns; by default, any blanks.
        extra_columns: Pass over more columns instead of refusing them.
        extra_rows: Likewise, rows beyond `count`.
        wrapped: For a single column: a line may hold any number of rows.
        rewrite: Turns whole lines into lines of bare values, for a format that decorates them.
        template: The %-format of a row, for writing.
    """
    section = Section(
        columns,
        count,
        last,
        template,
        comments=comments,
        delimiter=delimiter,
        extra_columns=extra_columns,
        extra_rows=extra_rows,
        wrapped=wrapped,
        rewrite=rewrite,
    )
    return cast(Rows, declare(section))
