"""The MATLAB Tensor Toolbox: its export files, shared with pyttb and GenTen, and its display."""

import functools
import math
import re
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from laymap.errors import FormatError
from laymap.formats.tensor.binary import Entries
from laymap.formats.tensor.coo import checked_shape
from laymap.formats.tensor.entries import (
    ParseOptions,
    entry_columns,
    from_coordinate_rows,
    from_dense_rows,
    integers,
    natural,
    number_rows,
    shape_parser,
)
from laymap.layout import Rows, built, layout, line, rows, when

T = TypeVar("T")

EXPORT_KINDS = ("sptensor", "tensor", "matrix", "ktensor")
EXPORT_COMMENTS = "/"
"""GenTen starts a comment with `//`."""
DISPLAY_PHRASE = "sparse tensor of size"

_BASE_KEYWORDS = {"indices-start-at-zero": 0, "indices-start-at-one": 1}
_PROMPT = ">"
_PUNCTUATION = bytes.maketrans(b"(,)", b"   ")


class Kind(NamedTuple):
    """The first line of an export, to which GenTen may add the index base."""

    name: str
    index_base: int | None

    @classmethod
    def parse(cls, text: str) -> "Kind":
        name, *words = text.lower().split()
        if name == "ktensor":
            raise FormatError("a ktensor is a factorisation, and has no entries")
        base = _BASE_KEYWORDS.get(" ".join(words))
        if name not in EXPORT_KINDS or (words and base is None):
            raise ValueError(text)
        return cls(name, base)


def _export_line(parse: Callable[[str], T], expected: str) -> T:
    return line(parse, comments=EXPORT_COMMENTS, expected=expected)


def _shape_line(order: int) -> tuple[int, ...]:
    return _export_line(shape_parser(order), "the axis lengths")


def _exported(shape: tuple[int, ...], nnz: int | None) -> Rows:
    order, count = (0, math.prod(shape)) if nnz is None else (len(shape), nnz)
    return number_rows(entry_columns(order), count, comments=EXPORT_COMMENTS, wrapped=not order)


@layout
class Export:
    kind: Kind = _export_line(Kind.parse, "sptensor, tensor or matrix")
    order: int = _export_line(natural, "the number of axes")
    shape: tuple[int, ...] = built(_shape_line, order)
    nnz: int | None = when(kind.name == "sptensor", _export_line(natural, "the number of entries"))
    entries: Rows = built(_exported, shape, nnz)

    def bases(self, options: ParseOptions) -> tuple[int, ...]:
        return (1, 0) if self.kind.index_base is None else (self.kind.index_base,)

    def read(self, options: ParseOptions, base: int) -> Entries:
        body = options.with_surplus_rule(self.entries)
        text = f"Tensor Toolbox {self.kind.name}"
        if self.kind.name == "sptensor":
            return from_coordinate_rows(body, self.shape, base, text=text)
        if self.kind.name == "matrix" and not options.array_order:
            raise FormatError(
                "the file does not say in which order its values run",
                path=body.source.path,
                hint='pass array_order="F" if MATLAB wrote it, or "C" if pyttb or GenTen did',
            )
        return from_dense_rows(body, self.shape, options.array_order or "F", text=text)


class Heading(NamedTuple):
    shape: tuple[int, ...]
    nnz: int

    @classmethod
    def parse(cls, text: str) -> "Heading":
        name, _, rest = " ".join(text.lower().split()).partition(DISPLAY_PHRASE)
        if "empty tensor" in rest:
            raise FormatError("the tensor has no axes")
        sizes, _, count = rest.replace("\N{MULTIPLICATION SIGN}", "x").partition("with")
        shape = checked_shape(tuple(natural(size) for size in sizes.split("x")))
        if name.endswith("all-zero ") and not count:
            return cls(shape, 0)
        (nnz,) = integers(count.removesuffix("s").removesuffix("nonzero"))
        return cls(shape, nnz)


def _matching(pattern: str, text: str) -> str:
    """The group of `pattern`, which must span the line."""
    match = re.fullmatch(pattern, text)
    if match is None:
        raise ValueError(text)
    return match[1]


def _optional(pattern: str) -> str | None:
    return line(functools.partial(_matching, pattern), comments=_PROMPT, optional=True)


def _bare(exponent: str | None, block: bytes) -> bytes:
    """Drop the punctuation. The scale joins each value's text, so that it is rounded once."""
    if b"\xc2" in block:
        block = block.replace("\N{NO-BREAK SPACE}".encode(), b" ")
    if exponent is not None:
        block = re.sub(rb"(?<=\d)[ \t]*+(?=[\r\n]|\Z)", f"e{exponent}".encode(), block)
    return block.translate(_PUNCTUATION)


def _displayed(heading: Heading, exponent: str | None) -> Rows:
    bare = functools.partial(_bare, exponent)
    return rows(entry_columns(len(heading.shape)), heading.nnz, comments=_PROMPT, rewrite=bare)


@layout
class Display:
    echo: str | None = _optional(r"([^\s=]++)\s*=")
    heading: Heading = line(
        Heading.parse,
        comments=_PROMPT,
        expected=f"NAME is a {DISPLAY_PHRASE} A x B with N nonzeros",
    )
    question: str | None = _optional(r"(?i).*\((y/n)\).*")
    exponent: str | None = _optional(r"(?i)1\.0++e([-+]?[0-9]{1,4})\s*\*")
    entries: Rows = built(_displayed, heading, exponent)

    def bases(self, options: ParseOptions) -> tuple[int, ...]:
        return (1,)

    def read(self, options: ParseOptions, base: int) -> Entries:
        body = options.with_surplus_rule(self.entries)
        if re.search(rb"\d[ij]\s", body.source.read(body.start, 1024) + b"\n"):
            raise body.error(0, "complex values cannot be read from a display")
        return from_coordinate_rows(body, self.heading.shape, base, text="Tensor Toolbox display")
