"""Fields whose size in bytes is stated: by an earlier field, by a prefix, or by an alignment."""

import contextlib
import io
import math
from collections.abc import Iterable
from typing import Any, TypeVar, Unpack, cast

import numpy as np

from laymap.errors import FormatError
from laymap.layout.expressions import Expression, NotYetKnown
from laymap.layout.field import Field, Placement, Wrapper, declare, declared, require_counts
from laymap.layout.reading import Reader
from laymap.layout.scalars import Scalar
from laymap.layout.steps import Steps
from laymap.layout.writing import Writer

T = TypeVar("T")


class _Measurer(Writer):
    """Counts what would be written, without touching any array."""

    def put(self, data: bytes | memoryview) -> None:
        self.offset += len(data)

    def put_array(self, array: Any, dtype: np.dtype[Any]) -> None:
        self.offset += math.prod(array.shape) * dtype.itemsize

    def seek(self, offset: int) -> None:
        self.offset = offset


class Sized(Wrapper):
    def __init__(self, size: int, inner: Field) -> None:
        require_counts(size)
        super().__init__(inner, size)
        self.size = size

    def read(self, reader: Reader) -> Any:
        return reader.within(reader.count(self.size), self.inner.read, (self.size,))

    def write(self, writer: Writer, value: Any) -> None:
        start = writer.offset
        self.inner.write(writer, value)
        with contextlib.suppress(NotYetKnown):
            size = writer.count(self.size)
            if writer.offset - start > size:
                writer.expect(self.size, writer.offset - start, "bytes")
            writer.seek(start + size)

    def sizes(self, value: Any) -> Iterable[tuple[object, int]]:
        yield from self.inner.sizes(value)
        with contextlib.suppress(KeyError, FormatError):  # It may need other fields' values.
            self.inner.write(trial := _Measurer(io.BytesIO()), value)
            yield self.size, trial.offset

    def compile(self, steps: Steps) -> None:
        steps.advance(steps.count(self.size))


def sized(size: int, field: T, **placement: Unpack[Placement]) -> T:
    """`field`, within the next `size` bytes. Those that it leaves are padding.

    Inside, `REST`, `REMAINING` and an open-ended `repeat` reach to the end of those bytes.

    Args:
        size: In bytes: a number, an earlier field or an expression.
        field: What lies in them.
        **placement: `at`, `skip`, `align` or `origin`, to start elsewhere.
    """
    return cast(T, declare(Sized(size, declared(field)), placement))


class Prefixed(Wrapper):
    def __init__(self, prefix: Field, inner: Field) -> None:
        if not isinstance(prefix, Scalar):
            raise TypeError("a prefix is an integer field, such as u32()")
        super().__init__(inner, *prefix.expressions)
        self.prefix = prefix

    def read(self, reader: Reader) -> Any:
        return reader.within(reader.count(self.prefix.read(reader)), self.inner.read)

    def write(self, writer: Writer, value: Any) -> None:
        at, label = writer.offset, writer.label
        writer.seek(start := at + self.prefix.fixed_dtype(writer.order).itemsize)
        self.inner.write(writer, value)
        end, writer.label = writer.offset, label
        writer.seek(at)
        self.prefix.write(writer, end - start)
        writer.seek(end)

    def compile(self, steps: Steps) -> None:
        self.prefix.compile(steps)
        steps.advance(steps.count(Expression(lambda _: None, field=self.prefix)))


def prefixed(prefix: int, field: T, **placement: Unpack[Placement]) -> T:
    """`field`, behind a number that gives its size in bytes, as in `sized`.

    `prefixed(u32(), text(REMAINING))` is a length-prefixed string.

    Args:
        prefix: The integer field that stores the size.
        field: What follows it.
        **placement: `at`, `skip`, `align` or `origin`, to start elsewhere.
    """
    return cast(T, declare(Prefixed(declared(prefix), declared(field)), placement))


class Padding(Field):
    default = None

    def __init__(self, multiple: int) -> None:
        if type(multiple) is not int or multiple < 1:
            raise TypeError(f"padding() takes an integer from 1 up, not {multiple!r}")
        self.multiple = multiple

    def read(self, reader: Reader) -> None:
        reader.take((reader.base - reader.offset) % self.multiple)

    def write(self, writer: Writer, value: Any) -> None:
        writer.put(bytes(-writer.offset % self.multiple))

    def compile(self, steps: Steps) -> None:
        steps.align(self.multiple)


def padding(multiple: int) -> Any:
    """The bytes up to the next multiple of `multiple`; they are written as zeros.

    Args:
        multiple: In bytes.
    """
    return declare(Padding(multiple))
