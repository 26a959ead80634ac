"""Matrix Market: matrices, vectors, and the tensor extensions of Tensor Market and TACO."""

import functools
import itertools
import math
from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple

import attrs
import numpy as np

from laymap.errors import FormatError
from laymap.formats.tensor import compressed
from laymap.formats.tensor.binary import Block, Entries
from laymap.formats.tensor.conventions import Conventions
from laymap.formats.tensor.coo import checked_shape, slices
from laymap.formats.tensor.entries import (
    ParseOptions,
    entry_columns,
    from_coordinate_rows,
    from_dense_rows,
    from_value_rows,
    integers,
    number_rows,
    spaced,
    spool_to_disk,
)
from laymap.formats.tensor.storages import STORAGES, Indices
from laymap.layout import (
    Rows,
    built,
    decode,
    given,
    layout,
    line,
    line_number,
    rows,
    text_lines,
    when,
)
from laymap.layout import resolve as resolve_layout
from laymap.storage import Source

POINTER = np.dtype([("RO", np.int64)])
FIELDS: dict[str, np.dtype[Any] | None] = {
    "real": np.dtype(np.float64),
    "double": np.dtype(np.float64),
    "float": np.dtype(np.float64),
    "integer": np.dtype(np.int64),
    "unsigned-integer": np.dtype(np.uint64),
    "complex": np.dtype(np.complex128),
    "pattern": None,
}

_ORDERS = {"vector": 1, "matrix": 2, "tensor": None}
_MIRRORS = {"symmetric": np.positive, "skew-symmetric": np.negative, "hermitian": np.conjugate}
_WORDS: tuple[Collection[str], ...] = (
    _ORDERS,
    ("array", "coordinate", *STORAGES),
    FIELDS,
    ("general", *_MIRRORS),
)


class Banner(NamedTuple):
    object: str
    storage: str
    field: str
    symmetry: str = "general"

    @classmethod
    def parse(cls, text: str, field: str | None = None) -> "Banner":
        """Read the banner, with `field`, if given, in place of its own."""
        mark, *words = text.lower().split()
        if mark.lstrip("%") != "matrixmarket" or len(words) != len(cls._fields):
            raise ValueError(text)
        words[2] = field or words[2]
        for name, word, known in zip(cls._fields, words, _WORDS, strict=True):
            if word not in known:
                raise FormatError(f"the {name} {word[:50]!r} is none of {', '.join(known)}")
        banner = cls(*words)
        if banner.symmetry != "general" and banner.object != "matrix":
            raise FormatError(f"only a matrix can be {banner.symmetry}")
        if banner.is_compressed and banner.object != "tensor":
            raise FormatError(f"only a tensor can have the storage {banner.storage}")
        if (banner.field, banner.storage) == ("pattern", "array"):
            raise FormatError("an array cannot be a pattern")
        if (banner.field, banner.symmetry) == ("unsigned-integer", "skew-symmetric"):
            raise FormatError("unsigned integers cannot be skew-symmetric")
        return banner

    def show(self, conventions: Conventions) -> str:
        shown = self._replace(field="real") if conventions.field else self
        return "\n".join([spaced(["%%MatrixMarket", *shown]), *conventions.lines()])

    @property
    def is_compressed(self) -> bool:
        return self.storage in STORAGES

    def taco_conventions(self, order: int, is_marked_taco: bool) -> bool:
        """Whether indices start at 1 and arrays run by columns, as in all but Tensor Market."""
        return self.object != "tensor" or order != 3 or is_marked_taco


class Size(NamedTuple):
    """The size line; a storage states only the leading fields that it needs."""

    shape: tuple[int, ...]
    nnz: int | None = None
    orientation: str | None = None
    pointers: int | None = None

    @classmethod
    def parse(cls, banner: Banner, text: str) -> "Size":
        if banner.is_compressed:
            return cls._parse_compressed(banner, text)
        numbers = integers(text)
        size = cls(numbers) if banner.storage == "array" else cls(numbers[:-1], numbers[-1])
        order = len(checked_shape(size.shape))
        if _ORDERS[banner.object] not in (None, order):
            expected = f"the sizes of a {banner.object} in {banner.storage} storage"
            raise FormatError(expected=expected, found=repr(text))
        if banner.symmetry != "general" and size.shape[0] != size.shape[1]:
            raise FormatError(f"a {banner.symmetry} matrix must be square", found=size.shape)
        return size

    @classmethod
    def _parse_compressed(cls, banner: Banner, text: str) -> "Size":
        words = text.lower().split()
        if len(words) != 6:
            raise FormatError(expected="six fields: l m n nnz orientation size", found=repr(text))
        orientation, known = words.pop(4), STORAGES[banner.storage]
        if orientation not in known:
            raise FormatError(
                f"{banner.storage} has no orientation {orientation[:50]!r}",
                expected=" or ".join(known),
            )
        *shape, nnz, pointers = integers(spaced(words))
        known[orientation].bounds(checked_shape(tuple(shape)))
        return cls(tuple(shape), nnz, orientation, pointers)

    def show(self) -> str:
        return spaced([*self.shape, *(field for field in self[1:] if field is not None)])


def body_columns(banner: Banner, size: Size) -> np.dtype[np.void]:
    """The columns of one row of the body."""
    indices = 0 if banner.storage == "array" else len(size.shape)
    if size.orientation:
        indices = len(STORAGES[banner.storage][size.orientation].columns)
    return entry_columns(indices, FIELDS[banner.field])


def _banner_line(conventions: Conventions) -> Banner:
    return line(
        lambda text: Banner.parse(text, conventions.field),
        lambda banner: banner.show(conventions),
        expected="%%MatrixMarket object storage field symmetry",
    )


def _size_line(banner: Banner) -> Size:
    parse = functools.partial(Size.parse, banner)
    return line(parse, Size.show, comments="%", expected="a line of sizes")


def _body(banner: Banner, size: Size) -> Rows:
    count = size.nnz
    if count is None and banner.symmetry != "general":
        count = math.comb(size.shape[0] + (banner.symmetry != "skew-symmetric"), 2)
    elif count is None:
        count = math.prod(size.shape)
    wrapped = banner.storage == "array" and banner.field != "complex"
    return number_rows(body_columns(banner, size), count, comments="%", wrapped=wrapped)


@layout
class Market:
    conventions: Conventions = given()
    banner: Banner = built(_banner_line, conventions)
    size: Size = built(_size_line, banner)
    RO: Rows | None = when(
        banner.is_compressed, rows(POINTER, size.pointers, last=False, comments="%")
    )
    entries: Rows = built(_body, banner, size)

    def bases(self, options: ParseOptions) -> tuple[int, ...]:
        if self.banner.object != "tensor":
            return (1,)
        if self.banner.storage != "coordinate":
            return (0,)
        if self.conventions.index_base is not None:
            return (self.conventions.index_base,)
        return (1, 0) if self._is_taco(options) else (0, 1)

    def _is_taco(self, options: ParseOptions) -> bool:
        # TACO's writer puts a lone % under the banner, and Tensor Market's does not.
        comments = [comment for _, comment in itertools.islice(_comments(self.entries.source), 1)]
        is_marked = options.suffix == ".ttx" or comments == ["%"]
        return self.banner.taco_conventions(len(self.size.shape), is_marked)

    def read(self, options: ParseOptions, base: int) -> Entries:
        banner, shape = self.banner, self.size.shape
        body = options.with_surplus_rule(self.entries)
        facts: dict[str, Any] = {"text": "Matrix Market", **banner._asdict()}
        if self.RO is not None and self.size.orientation:
            if base:
                raise self.RO.error(0, f"in {banner.storage} storage, indices start at 0")
            storage = STORAGES[banner.storage][self.size.orientation]
            facts["orientation"] = self.size.orientation
            return compressed.read_entries(
                storage, shape, self.RO, body, facts, may_repair=options.pointer_repair
            )
        if banner.field == "pattern":
            entries = _pattern(body, shape, base, facts, ignore_values=bool(options.field))
        elif banner.storage == "coordinate":
            entries = from_coordinate_rows(body, shape, base, **facts)
        elif banner.symmetry == "general":
            usual = self.conventions.array_order or ("F" if self._is_taco(options) else "C")
            entries = from_dense_rows(body, shape, options.array_order or usual, **facts)
        else:
            below = int(banner.symmetry == "skew-symmetric")
            locate = functools.partial(_triangle, shape[0], below)
            entries = from_value_rows(body, shape, locate, **facts)
        if entries.dtype.kind in "iu":
            entries = entries._replace(blocks=_hinting_at_field(entries.blocks))
        if banner.symmetry != "general":
            entries = _mirrored(entries, _MIRRORS[banner.symmetry], body.source)
        if self.conventions.axes == 1 and shape[1:] == (1,):
            blocks = (Block(block.indices[:1], block.values) for block in entries.blocks)
            return entries._replace(shape=shape[:1], blocks=blocks)
        return entries


def resolve(source: Source, options: ParseOptions) -> Market:
    """Read the header, with the conventions that a comment or the caller states."""
    conventions = Conventions()
    for offset, comment in _comments(source):
        try:
            conventions = Conventions.parse(comment) or conventions
        except FormatError as error:
            error.path, error.line = source.path, line_number(source, offset)
            raise
    conventions = conventions._replace(field=options.field or conventions.field)
    return resolve_layout(Market, source, conventions=conventions)


def _comments(source: Source) -> Iterator[tuple[int, str]]:
    """The lines between the banner and the size line, with their offsets."""
    lines = itertools.islice(text_lines(source), 1, None)
    stripped = ((offset, decode(data.strip())) for offset, data in lines)
    return itertools.takewhile(lambda item: item[1].startswith("%"), stripped)


def _pattern(
    body: Rows, shape: tuple[int, ...], base: int, facts: dict[str, Any], *, ignore_values: bool
) -> Entries:
    """Some patterns have values. scipy ignores them and CHOLMOD keeps them, so only 1 is safe."""
    _, first = next(text_lines(body.source, body.start, body.stop, body.comments), (0, b""))
    if ignore_values or len(first.split()) != len(shape) + 1:
        body = attrs.evolve(body, extra_columns=ignore_values)
        return from_coordinate_rows(body, shape, base, **facts)
    body = attrs.evolve(body, columns=entry_columns(len(shape)))
    entries = from_coordinate_rows(body, shape, base, **facts)

    def blocks() -> Iterator[Block]:
        done = 0
        for block in entries.blocks:
            if (others := np.flatnonzero(block.values != 1)).size:
                raise body.error(
                    done + int(others[0]),
                    "the banner says pattern, but this entry has a value other than 1",
                    hint='field="real" keeps the values, and field="pattern" gives ones',
                )
            yield block
            done += len(block.values)

    return entries._replace(blocks=blocks())


def _hinting_at_field(blocks: Iterable[Block]) -> Iterator[Block]:
    """Point at the banner when a row of an integer file does not parse."""
    try:
        yield from blocks
    except FormatError as error:
        if not error.problem and not error.hint:
            error.hint = 'the banner says that values are integers; if not, pass field="real"'
        raise


def _triangle(n: int, below: int, positions: Indices) -> list[Indices]:
    """Locate the cells of a lower triangle, stored by columns from `below` the diagonal."""
    ends = np.cumsum(np.arange(n - below, 0, -1))
    columns = np.searchsorted(ends, positions, "right")
    return [n - (ends[columns] - positions), columns]


def _mirrored(entries: Entries, mirror: np.ufunc, source: Source) -> Entries:
    """The stored entries, then the mirror images of those off the diagonal."""
    half = spool_to_disk(entries, source)
    row, column = half.coords

    def blocks() -> Iterator[Block]:
        yield from Entries.of(half).blocks
        for part in slices(entries.nnz):
            off = row[part] != column[part]
            yield Block([column[part][off], row[part][off]], mirror(half.values[part][off]))

    images = sum(int(np.count_nonzero(row[part] != column[part])) for part in slices(entries.nnz))
    return entries._replace(nnz=entries.nnz + images, blocks=blocks())
