"""Lines of text as people save them: a BOM, CRLF, blank lines and comments are passed over."""

import codecs
import weakref
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, cast

import numpy as np

from laymap.errors import FormatError, LimitError, TruncatedError
from laymap.layout.field import Field, declare
from laymap.layout.reading import Reader
from laymap.layout.strings import decode, encode
from laymap.layout.writing import Writer
from laymap.storage import Source
from laymap.storage.progress import report

T = TypeVar("T")

BLOCK_BYTES = 1 << 20
MAX_LINE_BYTES = 1 << 26

_FIRST_BLOCK_BYTES = 1 << 12
_BLANKS = b" \t\v\f"
_COUNTED_BYTES = 1 << 16

_newline_totals: "weakref.WeakKeyDictionary[Source, dict[int, int]]" = weakref.WeakKeyDictionary()
"""The line ends before each block, so that many errors in one file take one pass in all."""


def text_start(source: Source) -> int:
    """The offset of the first character; text in another encoding is refused by name.

    Args:
        source: A text file, which may start with a byte order mark.
    """
    head = source.read(0, _FIRST_BLOCK_BYTES)
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise FormatError("the text is UTF-16", path=source.path, hint="save it as UTF-8")
    if b"\r" in head.rstrip() and b"\n" not in head:
        raise FormatError("lines end in CR alone", path=source.path, hint="save it with LF or CRLF")
    return len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0


def line_number(source: Source, offset: int) -> int:
    """The line that holds a byte. Counting it only for errors keeps it out of the parsing loop.

    Args:
        source: A text file.
        offset: The byte's.
    """
    number, rest = divmod(offset, _COUNTED_BYTES)
    totals = _newline_totals.setdefault(source, {0: 0})
    for known in range(len(totals) - 1, number):
        block = source.read(known * _COUNTED_BYTES, _COUNTED_BYTES)
        totals[known + 1] = totals[known] + block.count(b"\n")
    return 1 + totals[number] + source.read(offset - rest, rest).count(b"\n")


def text_blocks(
    source: Source, start: int, stop: int, size: int | None = None
) -> Iterator[tuple[int, bytes]]:
    """Cut a range into blocks of whole lines, each with its offset."""
    start = start or text_start(source)
    while start < stop:
        end = _line_end(source, start + (size or BLOCK_BYTES), stop)
        yield start, source.read(start, end - start)
        if end - start >= BLOCK_BYTES:
            report("Parsing", end, stop)
        start = end


def _line_end(source: Source, offset: int, stop: int) -> int:
    """Where the line that holds a byte ends."""
    reached, window = offset, 256
    while reached < stop:
        if reached - offset > MAX_LINE_BYTES:
            raise LimitError(
                f"{source.path}: line {line_number(source, offset)} is longer than "
                f"{MAX_LINE_BYTES:,} bytes; is this a text file?"
            )
        if found := source.read(reached, window).find(b"\n") + 1:
            return min(reached + found, stop)
        reached, window = reached + window, min(window * 4, BLOCK_BYTES)
    return stop


def count_lines(block: bytes, comments: str = "") -> int:
    """How many lines of a block `text_lines` would give, with no Python work for each."""
    block = block.replace(b"\r", b"\n")
    initials = _initials(block)
    if any(blank in initials for blank in _BLANKS):
        initials = _initials(block.translate(None, _BLANKS))
    return len(initials.translate(None, b"\n" + comments.encode()))


def _initials(block: bytes) -> bytes:
    text = np.frombuffer(block, np.uint8)
    return block[:1] + text[1:][np.flatnonzero(text[:-1] == ord("\n"))].tobytes()


def text_lines(
    source: Source, start: int = 0, stop: int | None = None, comments: str = ""
) -> Iterator[tuple[int, bytes]]:
    """Give each line with its offset and its line end, but for blank lines and comment lines.

    Args:
        source: A text file.
        start: The offset of the first line.
        stop: Where to end; by default, with the file.
        comments: Each of these characters starts a comment.
    """
    marks = tuple(mark.encode() for mark in comments)
    end = source.size if stop is None else stop
    for offset, block in text_blocks(source, start, end, _FIRST_BLOCK_BYTES):
        for piece in block.splitlines(keepends=True):
            content = piece.lstrip()
            if content and not content.startswith(marks):
                yield offset, piece
            offset += len(piece)


class Line(Field):
    def __init__(
        self,
        parse: Callable[[str], Any],
        show: Callable[[Any], str],
        comments: str,
        expected: str,
        optional: bool,
    ) -> None:
        self.parse = parse
        self.show = show
        self.comments = comments
        self.expected = expected
        self.optional = optional

    def read(self, reader: Reader) -> Any:
        source = reader.source
        offset, data = next(
            text_lines(source, reader.offset, reader.stop, self.comments), (reader.stop, b"")
        )
        content = decode(data.strip())
        try:
            if not data:
                raise TruncatedError(expected=self.expected, found="the end of the file")
            value = self.parse(content)
        except ValueError as cause:
            if self.optional:
                return None
            error = (
                cause
                if isinstance(cause, FormatError)
                else FormatError(expected=self.expected, found=repr(content))
            )
            error.path, error.field = source.path, error.field or reader.label
            error.offset, error.line = offset, line_number(source, offset)
            raise error from None
        reader.take(offset + len(data) - reader.offset, "text")
        return value

    def write(self, writer: Writer, value: Any) -> None:
        if value is not None or not self.optional:
            writer.put(encode(f"{self.show(value)}\n"))


def line(
    parse: Callable[[str], T],
    show: Callable[[T], str] = str,
    *,
    comments: str = "",
    expected: str = "a header line",
    optional: bool = False,
) -> T:
    """The next line that is no blank or comment.

    Args:
        parse: From the stripped line to the value. A `ValueError` is reported with the line's
            number.
        show: From the value to the line, for writing.
        comments: Each of these characters starts a comment line.
        expected: What errors call the line.
        optional: A `ValueError` means instead that the line is absent, and the value is None.
    """
    return cast(T, declare(Line(parse, show, comments, expected, optional)))
