"""From text of any kind to the binary form."""

import itertools
import re
from typing import BinaryIO, Protocol

from laymap.errors import FormatError
from laymap.formats.tensor import bannerless, frostt, market, toolbox
from laymap.formats.tensor.binary import Entries, write_binary
from laymap.formats.tensor.entries import OutOfBounds, ParseOptions
from laymap.layout import decode, resolve, text_lines
from laymap.storage import Source

_SNIFFED_LINES = 8
_NUMBER = re.compile(r"[-+]?[0-9]")
_TAR_MAGIC_OFFSET = 257
_TAR_MAGICS = (b"ustar\x0000", b"ustar  \x00")


class Text(Protocol):
    """The layout of one kind of text."""

    def bases(self, options: ParseOptions) -> tuple[int, ...]:
        """What its indices may start at, the convention first."""

    def read(self, options: ParseOptions, base: int) -> Entries:
        """Its entries, which are parsed as they are taken."""


def resolve_text(source: Source, options: ParseOptions) -> Text:
    """Find the kind of a text from its first lines, and read its header."""
    if source.read(_TAR_MAGIC_OFFSET, 8) in _TAR_MAGICS:
        hint = "unpack it with `tar -xf`, and open the file inside"
        raise FormatError("it is a tar archive", path=source.path, hint=hint)
    lines = _first_lines(source)
    first = lines[0] if lines else ""
    if re.match(r"%{1,2}matrixmarket", first):
        return market.resolve(source, options)
    if any(toolbox.DISPLAY_PHRASE in text for text in lines) and not _NUMBER.match(first):
        return resolve(toolbox.Display, source)
    if first.partition(" ")[0] in toolbox.EXPORT_KINDS:
        return resolve(toolbox.Export, source)
    if _NUMBER.match(first):
        header = None if options.size_line else frostt.resolve_header(source)
        return header or bannerless.resolve(source, options)
    if (options.is_named_market or options.size_line) and _has_only_lost_its_banner(source):
        return bannerless.resolve(source, options)
    raise FormatError(
        path=source.path,
        expected="Matrix Market, FROSTT, or a Tensor Toolbox export or sptensor display",
        found=repr(first) if first else "no entries and no header",
    )


def _first_lines(source: Source) -> list[str]:
    found = itertools.islice(text_lines(source, comments=frostt.COMMENTS), _SNIFFED_LINES)
    return [" ".join(decode(data[:1024]).lower().split()) for _, data in found]


def _has_only_lost_its_banner(source: Source) -> bool:
    """Whether numbers follow the comments. Skipping a mistyped banner would lose its symmetry."""
    offset, data = next(text_lines(source, comments=bannerless.COMMENTS), (0, b""))
    hides_banner = re.search(rb"(?i)matrix\W?market|symmetric|hermitian", source.read(0, offset))
    return data.lstrip()[:1].isdigit() and not hides_banner


def parse(source: Source, options: ParseOptions, out: BinaryIO) -> None:
    """Convert text to binary, with the first index base that puts every entry in bounds."""
    text = resolve_text(source, options)
    if options.field and not isinstance(text, market.Market):
        raise FormatError("field applies only to a Matrix Market banner", path=source.path)
    usual, *others = text.bases(options) if options.index_base is None else [options.index_base]
    try:
        write_binary(out, text.read(options, usual))
    except OutOfBounds as error:
        if not others:
            if error.found == 0 and not error.hint:
                error.hint = "if its indices start at 0, pass index_base=0"
            raise
        out.seek(0)
        out.truncate()
        try:
            write_binary(out, text.read(options, others[0]))
        except OutOfBounds as again:
            if again.line != error.line:
                error.hint = f"counting from {others[0]} instead fails on line {again.line}"
            raise error from None
