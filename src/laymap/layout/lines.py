"""Lines of text as people save them: a BOM, CRLF, blank lines and comments are passed over."""

import codecs
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, cast

from laymap.errors import FormatError, LimitError, TruncatedError
from laymap.layout.field import Field, declare
from laymap.layout.reading import Reader
from laymap.layout.strings import decode, encode
from laymap.layout.writing import Writer
from laymap.storage import Source

T = TypeVar("T")

BLOCK_BYTES = 1 << 20
MAX_LINE_BYTES = 1 << 26

_FIRST_BLOCK_BYTES = 1 << 12


def text_start(source: Source) -> int:
    """The offset of the first character; text in another encoding is refused by name."""
    head = source.read(0, _FIRST_BLOCK_BYTES)
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise FormatError("the text is UTF-16", path=source.path, hint="save it as UTF-8")
    if b"\r" in head.rstrip() and b"\n" not in head:
        raise FormatError("lines end in CR alone", path=source.path, hint="save it with LF or CRLF")
    return len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0


def line_number(source: Source, offset: int) -> int:
    """The line that holds a byte. Counting it only for errors keeps it out of the parsing loop."""
    starts = range(0, offset, BLOCK_BYTES)
    return 1 + sum(source.read(at, min(BLOCK_BYTES, offset - at)).count(b"\n") for at in starts)


def text_blocks(
    source: Source, start: int, stop: int, size: int = BLOCK_BYTES
) -> Iterator[tuple[int, bytes]]:
    """Cut a range into blocks of whole lines, each with its offset."""
    start = start or text_start(source)
    window = size
    while start < stop:
        block = source.read(start, min(window, stop - start))
        end = len(block) if start + len(block) == stop else block.rfind(b"\n") + 1
        if end:
            yield start, block[:end]
            start, window = start + end, size
        elif window < MAX_LINE_BYTES:
            window *= 4
        else:
            raise LimitError(
                f"{source.path}: line {line_number(source, start)} is longer than "
                f"{MAX_LINE_BYTES:,} bytes; is this a text file?"
            )


def text_lines(
    source: Source, start: int = 0, stop: int | None = None, comments: str = ""
) -> Iterator[tuple[int, bytes]]:
    """Give each line with its offset and its line end, but for blank lines and comment lines.

    Each character of `comments` starts a comment.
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
        self, parse: Callable[[str], Any], show: Callable[[Any], str], comments: str, expected: str
    ) -> None:
        self.parse = parse
        self.show = show
        self.comments = comments
        self.expected = expected

    def read(self, reader: Reader) -> Any:
        source = reader.source
        offset, data = next(
            text_lines(source, reader.offset, None, self.comments), (source.size, b"")
        )
        content = decode(data.strip())
        try:
            if not data:
                raise TruncatedError(expected=self.expected, found="the end of the file")
            value = self.parse(content)
        except ValueError as cause:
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
        writer.put(encode(f"{self.show(value)}\n"))


def line(
    parse: Callable[[str], T],
    show: Callable[[T], str] = str,
    *,
    comments: str = "",
    expected: str = "a header line",
) -> T:
    """The next line that is no blank or comment, stripped and passed to `parse`.

    A `ValueError` from `parse` is reported with the line's number and `expected`.
    """
    return cast(T, declare(Line(parse, show, comments, expected)))
