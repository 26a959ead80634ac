"""The s3 container, and the bodies of the parameter files that use it."""

import re
from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias, cast

import numpy as np
from numpy.typing import NDArray

from laymap.errors import FormatError, TruncatedError
from laymap.formats.sphinx.common import row_blocks
from laymap.layout import (
    ByteOrder,
    Field,
    Reader,
    Writer,
    array,
    built,
    byte_order,
    call,
    declare,
    given,
    i32,
    layout,
    native,
    nested,
    u32,
    when,
)

MAX_HEADER_BYTES = 1 << 16
MAX_STREAMS = 1 << 12

PLAIN_HEADER = b"s3\nversion 1.0\n  endhdr\n"
SUMMED_HEADER = b"s3\nversion 1.0\nchksum0 yes\n      endhdr\n"
"""Both are padded, as upstream pads, to a multiple of 8 bytes, which aligns the payload."""

_HEADER_END = re.compile(rb"\n(?:[ \t]*endhdr[ \t]*|\*end_comment\*)\n")
_CHECKSUM_ATTRIBUTE = re.compile(rb"\n[ \t]*chksum0\s")
_VERSION = re.compile(rb"(?:\A|\n[ \t]*version[ \t]+)(\d{1,9}\.\d{1,9})")


class _Header(Field):
    """Lines up to `endhdr`, or to `*end_comment*` in files from before 1997, kept as they are."""

    def read(self, reader: Reader) -> bytes:
        source = reader.source
        if end := _HEADER_END.search(source.buffer, 0, MAX_HEADER_BYTES):
            return source.read(reader.take(end.end(), "text"), end.end())
        start = source.read(0, 4)
        cut = b"s3\n".startswith(start[:3]) and source.size < MAX_HEADER_BYTES
        hint = "is the file cut short?" if cut else "is this another format?"
        raise reader.error(
            kind=TruncatedError if cut else FormatError,
            expected=f"s3, and a line endhdr within {MAX_HEADER_BYTES:,} bytes",
            found=f"a start of {start!r} and no such line",
            hint="was it copied as text, which damages it?" if start == b"s3\r\n" else hint,
        )

    def write(self, writer: Writer, value: Any) -> None:
        writer.put(value)


def version_of(header: bytes) -> float:
    """The version that a header states."""
    match = _VERSION.search(header)
    return float(match[1]) if match else 1.0


def _density_size(n_mgau: int, n_density: int, veclen: NDArray[np.int32], n_float: int) -> int:
    """The floats of one density over all streams. Only the count tells full covariances."""
    lengths = veclen.tolist()
    if min(lengths) < 1:
        raise FormatError(field="body.veclen", expected="lengths from 1 up", found=lengths)
    diagonal, full = sum(lengths), sum(length**2 for length in lengths)
    size, remainder = divmod(n_float, n_mgau * n_density)
    if remainder or size not in (diagonal, full):
        expected = f"{n_mgau:,} x {n_density:,} x {diagonal:,} floats"
        raise FormatError(expected=expected, found=f"n_float={n_float:,}")
    return size


@layout
class Gaussians:
    """`means` and `variances`. Streams may differ in length, so a codebook is one flat row."""

    n_mgau: int = i32(min=1)
    n_feat: int = i32(min=1, max=MAX_STREAMS)
    n_density: int = i32(min=1)
    veclen: NDArray[np.int32] = array(np.int32, n_feat)
    n_float: int = u32()
    values: NDArray[np.float32] = array(
        np.float32, n_mgau, n_density * call(_density_size, n_mgau, n_density, veclen, n_float)
    )

    def streams(self) -> tuple[NDArray[np.float32], ...]:
        """View each stream as (codebook, density, dimension), with one more axis if full."""
        lengths = self.veclen.tolist()
        n_axis = 1 if self.values.shape[1] == self.n_density * sum(lengths) else 2
        views, start = [], 0
        for length in lengths:
            stop = start + self.n_density * length**n_axis
            shape = (self.n_mgau, self.n_density, *[length] * n_axis)
            views.append(self.values[:, start:stop].reshape(shape))
            start = stop
        return tuple(views)


@layout
class Matrices:
    """`mixture_weights`, `transition_matrices` and `feature_transform`."""

    n_matrix: int = i32(min=1)
    n_row: int = i32(min=1)
    n_column: int = i32(min=1)
    n_float: int = u32(equals=n_matrix * n_row * n_column)
    values: NDArray[np.float32] = array(np.float32, n_matrix, n_row, n_column)


@layout
class CodebookMap:
    """`senmgau`."""

    version: float = given(1.0)
    n_mgau: int | None = when(version > 1.1, i32(min=1))
    n_sen: int = i32(min=1)
    values: NDArray[np.uint32] = array(np.uint32, n_sen)


Body: TypeAlias = Gaussians | Matrices | CodebookMap


def _body(shape: type[Body], header: bytes) -> Body:
    given = {"version": version_of(header)} if shape is CodebookMap else None
    return cast(Body, nested(shape, given))


def _has_checksum(header: bytes) -> bool:
    return header.startswith(b"s3\n") and bool(_CHECKSUM_ATTRIBUTE.search(header))


@layout
class S3:
    body_layout: type[Body] = given()
    header: bytes = declare(_Header())
    order: ByteOrder = byte_order(magic=0x11223344)
    body: Any = built(_body, body_layout, header)
    checksum: int | None = when(call(_has_checksum, header), u32())


def with_checksum(body: Body, order: ByteOrder, header: bytes = SUMMED_HEADER) -> S3:
    """A file for a body, with the checksum that its header announces."""
    total = checksum(_words(body)) if _has_checksum(header) else None
    return S3(type(body), header, order, body, total)


def _words(body: Body) -> Iterator[NDArray[Any]]:
    values: NDArray[Any] = body.values
    for name, count in vars(body).items():
        if name not in ("version", "values") and count is not None:
            yield np.array(count, np.uint32, ndmin=1)
    for rows in row_blocks(values.shape):
        yield np.ascontiguousarray(native(values[rows])).view(np.uint32)


def checksum(blocks: Iterable[NDArray[np.uint32]]) -> int:
    """For each word: rotate the sum left by 20 bits, then add the word.

    This cannot be vectorised. Rotation is linear modulo 2**32 - 1 but the addition wraps at
    2**32, so each step turns on a carry that all earlier words decide; and as each step permutes
    the sums, a guessed starting sum never converges to the true one.

    What is left is a cheap loop, and Python's floats cost far less than its integers of over 30
    bits. The rotation is `sum * 2**20 - (sum // 2**12) * (2**32 - 1)`, whose terms are below 2**52
    and so exact. Adding and subtracting `rounder` rounds to the nearest multiple of 2**12, and as
    the sum is held less `bias`, that rounds the true sum down.
    """
    bias, rounder = (2**12 - 1) / 2, 1.5 * 2**64
    shift, fold, modulus = 2.0**20, (2**32 - 1) / 2**12, 2.0**32
    total, limit = -bias, modulus - bias
    for block in blocks:
        for word in np.add(block.reshape(-1), bias * (shift - 1), dtype=np.float64).data:
            total = total * shift - (total + rounder - rounder) * fold + word
            if total >= limit:
                total -= modulus
    return int(total + bias)
