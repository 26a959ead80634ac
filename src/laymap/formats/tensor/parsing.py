"""From text of any kind to the binary form."""

import itertools
import re
from typing import BinaryIO, Protocol

from laymap.errors import FormatError
from laymap.formats.tensor import frostt, toolbox
from laymap.formats.tensor.binary import Entries, write_binary
from laymap.formats.tensor.entries import OutOfBounds, ParseOptions
from laymap.formats.tensor.market import Market
from laymap.layout import decode, resolve, text_lines
from laymap.storage import Source

_SNIFFED_LINES = 8


class Text(Protocol):
    """The layout of one kind of text."""

    def bases(self, options: ParseOptions) -> tuple[int, ...]:
        """What its indices may start at, the convention first."""

    def read(self, options: ParseOptions, base: int) -> Entries:
        """Its entries, which are parsed as they are taken."""


def resolve_text(source: Source) -> Text:
    """Find the kind of a text from its first lines, and read its header."""
    found = itertools.islice(text_lines(source, comments=frostt.COMMENTS), _SNIFFED_LINES)
    lines = [" ".join(decode(data[:1024]).lower().split()) for _, data in found]
    first = lines[0] if lines else ""
    if re.match(r"%{1,2}matrixmarket", first):
        return resolve(Market, source)
    if first in toolbox.EXPORT_KINDS:
        return resolve(toolbox.Export, source)
    if re.match(r"[-+]?[0-9]", first):
        return frostt.resolve(source)
    if any(toolbox.DISPLAY_PHRASE in text for text in lines):
        return resolve(toolbox.Display, source)
    raise FormatError(
        path=source.path,
        expected="Matrix Market, FROSTT, or a Tensor Toolbox export or sptensor display",
        found=repr(first) if first else "no entries and no header",
    )


def parse(source: Source, options: ParseOptions, out: BinaryIO) -> None:
    """Convert text to binary, with the first index base that puts every entry in bounds."""
    text = resolve_text(source)
    usual, *others = text.bases(options) if options.index_base is None else [options.index_base]
    try:
        write_binary(out, text.read(options, usual))
    except OutOfBounds as error:
        if not others:
            raise
        out.seek(0)
        out.truncate()
        try:
            write_binary(out, text.read(options, others[0]))
        except OutOfBounds as again:
            if again.line != error.line:
                error.hint = f"counting from {others[0]} instead fails on line {again.line}"
            raise error from None
