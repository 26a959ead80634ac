"""Bytes and strings inside binary files. All are small, and are copied."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any, Unpack, cast

import numpy as np

from laymap.layout.field import Field, Placement, declare, require_counts
from laymap.layout.order import ByteOrder
from laymap.layout.reading import MAX_STRING_BYTES, Reader
from laymap.layout.steps import Steps
from laymap.layout.writing import Writer


def decode(data: bytes) -> str:
    """Decode UTF-8, keeping any other bytes so that `encode` gives them back.

    Args:
        data: Text as it is stored.
    """
    return data.decode(errors="surrogateescape")


def encode(string: str) -> bytes:
    """The inverse of `decode`.

    Args:
        string: Any text, or a result of `decode`.
    """
    return string.encode(errors="surrogateescape")


def encode_each(strings: Iterable[str]) -> Iterator[bytes]:
    """`map(encode, strings)` with no Python call for each."""
    errors = itertools.repeat("surrogateescape")
    return map(str.encode, strings, itertools.repeat("utf-8"), errors)


class Raw(Field):
    def __init__(self, size: int) -> None:
        require_counts(size)
        self.size = size
        self.expressions = (size,)

    def read(self, reader: Reader) -> Any:
        size = reader.count(self.size)
        return reader.source.read(reader.take(size, because=self.expressions), size)

    def write(self, writer: Writer, value: Any) -> None:
        writer.expect(self.size, len(value), "bytes")
        writer.put(value)

    def sizes(self, value: Any) -> Iterable[tuple[object, int]]:
        return [(self.size, len(value))]

    def fixed_dtype(self, order: ByteOrder) -> np.dtype[Any] | None:
        return np.dtype(f"V{self.size}") if isinstance(self.size, int) else None

    def compile(self, steps: Steps) -> None:
        if type(self) is not Text and (dtype := self.fixed_dtype(steps.order)) is not None:
            steps.load(self, dtype)
        else:
            steps.advance(steps.count(self.size))


def raw(size: int, **placement: Unpack[Placement]) -> bytes:
    """`size` bytes.

    Args:
        size: A number, an earlier field, or an expression of them.
    """
    return cast(bytes, declare(Raw(size), placement))


class Text(Raw):
    def read(self, reader: Reader) -> str:
        return decode(super().read(reader))

    def write(self, writer: Writer, value: Any) -> None:
        super().write(writer, encode(value))

    def sizes(self, value: Any) -> Iterable[tuple[object, int]]:
        return super().sizes(encode(value))


def text(size: int, **placement: Unpack[Placement]) -> str:
    """`size` bytes of UTF-8; bytes that are not UTF-8 survive reading and writing.

    Args:
        size: A number, an earlier field, or an expression of them.
    """
    return cast(str, declare(Text(size), placement))


class Magic(Raw):
    def __init__(self, signature: bytes) -> None:
        super().__init__(len(signature))
        self.default = signature

    def read(self, reader: Reader) -> Any:
        found = reader.source.read(reader.offset, min(self.size, reader.remaining))
        if not self.default.startswith(found):
            raise reader.error(expected=self.default, found=found, hint="is this another format?")
        return super().read(reader)

    def write(self, writer: Writer, value: Any) -> None:
        if value != self.default:
            raise writer.error(expected=self.default, found=value)
        writer.put(value)

    def compile(self, steps: Steps) -> None:
        super().compile(steps)
        steps.require(f"{steps.value(self)} == {steps.constant(self.default)}")


def magic(signature: bytes, **placement: Unpack[Placement]) -> bytes:
    """Bytes that must be exactly `signature`.

    Args:
        signature: It is also what is written.
    """
    return cast(bytes, declare(Magic(signature), placement))


class Terminated(Field):
    def __init__(self, terminator: bytes, limit: int) -> None:
        self.terminator = terminator
        self.limit = limit

    def read(self, reader: Reader) -> bytes:
        (value,) = reader.split(self.terminator, 1, self.limit)
        reader.take(len(value) + len(self.terminator), "text")
        return value

    def write(self, writer: Writer, value: Any) -> None:
        data = value + self.terminator
        if data.find(self.terminator) < len(value) or len(data) > self.limit:
            raise writer.error(expected=f"under {self.limit:,} bytes without {self.terminator!r}")
        writer.put(data)


def terminated(
    terminator: bytes, *, limit: int = MAX_STRING_BYTES, **placement: Unpack[Placement]
) -> bytes:
    """The bytes before a terminator.

    Args:
        terminator: It is read too, but is no part of the value.
        limit: The most bytes to search.
        **placement: `at`, `skip`, `align` or `origin`, to start elsewhere.
    """
    return cast(bytes, declare(Terminated(terminator, limit), placement))


class CStrings(Field):
    def __init__(self, count: int) -> None:
        require_counts(count)
        self.count = count
        self.expressions = (count,)

    def read(self, reader: Reader) -> tuple[str, ...]:
        count = reader.count(self.count)
        reader.require(count, self.expressions)
        joined = b"\0".join([*reader.split(b"\0", count, MAX_STRING_BYTES), b""])
        reader.take(len(joined), "text", (count,))
        return tuple(decode(joined).split("\0")[:-1])

    def write(self, writer: Writer, value: Any) -> None:
        writer.expect(self.count, len(value), "strings")
        data = encode("\0".join([*value, ""]))
        if data.count(0) != len(value):
            raise writer.error("a string holds a NUL, which would end it early")
        writer.put(data)

    def sizes(self, value: Any) -> Iterable[tuple[object, int]]:
        return [(self.count, len(value))]


def cstrings(count: int, **placement: Unpack[Placement]) -> tuple[str, ...]:
    """`count` NUL-terminated strings, back to back.

    Args:
        count: A number, an earlier field, or an expression of them.
    """
    return cast(tuple[str, ...], declare(CStrings(count), placement))
