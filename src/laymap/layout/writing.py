"""Putting values into a file, in blocks, without changing any on the way."""

import math
from collections.abc import Iterable
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from laymap.layout.blocks import BLOCK_BYTES, array_blocks
from laymap.layout.cursor import Cursor
from laymap.layout.expressions import NotYetKnown


class Streamed(NamedTuple):
    """An array to write that never exists whole: `blocks` gives its elements in C order."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    blocks: Iterable[NDArray[Any]]


class Writer(Cursor):
    """A cursor over a binary file being written.

    Args:
        file: Open for writing bytes.
        path: Its name in errors.
    """

    def __init__(self, file: BinaryIO, path: str | None = None) -> None:
        super().__init__(path)
        self._file = file
        self._size = 0
        self._gaps: list[range] = []

    def put(self, data: bytes | memoryview) -> None:
        """Write bytes at the current offset.

        Args:
            data: The bytes, in stored order.
        """
        if self.offset < self._size:
            self._refuse_overlap(data)
        self._file.write(data)
        self.offset += len(data)
        self._size = max(self._size, self.offset)

    def _refuse_overlap(self, data: bytes | memoryview) -> None:
        """Going back to a stored offset may fill a gap, but not change what a field wrote."""
        old = np.frombuffer(self._file.read(min(len(data), self._size - self.offset)), np.uint8)
        self._file.seek(-len(old), 1)
        changed = old != np.frombuffer(data, np.uint8, len(old))
        start, stop = self.offset, self.offset + len(old)
        for gap in self._gaps:
            changed[max(gap.start - start, 0) : max(gap.stop - start, 0)] = False
        if changed.any():
            raise self.error("it overlaps an earlier field", offset=start + int(changed.argmax()))
        self._gaps = [
            rest
            for gap in self._gaps
            for rest in (
                range(gap.start, min(gap.stop, start)),
                range(max(gap.start, stop), gap.stop),
            )
            if rest
        ]

    def put_array(self, array: Any, dtype: np.dtype[Any]) -> None:
        """Write an array in C order, a block at a time.

        Args:
            array: An array, a lazy accessor or a `Streamed`.
            dtype: The stored type, to which it is `cast`.
        """
        end = self.offset + math.prod(array.shape) * dtype.itemsize
        for part in array.blocks if isinstance(array, Streamed) else [array]:
            for block in array_blocks(part, dtype.itemsize):
                self.put(self.cast(block, dtype).reshape(-1).view(np.uint8).data)
        if self.offset != end:
            raise self.error(f"its blocks do not add up to the shape {array.shape}")

    def cast(self, values: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
        """Convert to the stored type. Floats may be rounded; nothing else may change.

        Args:
            values: Any array.
            dtype: The stored type.

        Raises:
            FormatError: A value does not fit.
        """
        if np.can_cast(values.dtype, dtype, "equiv"):
            return np.ascontiguousarray(values, dtype)
        if dtype.names:
            if values.dtype.names != dtype.names:
                raise self.error(expected=f"the columns {dtype.names}", found=values.dtype)
            stored = np.zeros(values.shape, dtype)
            for name in dtype.names:
                stored[name] = self.cast(values[name], dtype[name].base)
            return stored
        if values.dtype.kind == "c" and dtype.kind != "c":
            raise self.error(expected=dtype.name, found=values.dtype)
        try:
            with np.errstate(all="ignore"):
                stored = np.ascontiguousarray(values, dtype)
                changed = (
                    np.isinf(stored) != np.isinf(values)
                    if dtype.kind in "fcV"
                    else stored != values
                )
        except (TypeError, ValueError, OverflowError) as error:
            raise self.error(expected=dtype.name, found=values.dtype) from error
        if changed.any():
            misfit = values.reshape(-1)[np.flatnonzero(changed)[0]]
            raise self.error(expected=f"values that fit {dtype.name}", found=misfit)
        return stored

    def expect(self, declared: Any, actual: int, what: str) -> None:
        """Check a size against its declaration, unless that depends on the end of the file.

        Args:
            declared: A number, a field or an expression.
            actual: The size of the value at hand.
            what: The unit, for the error.
        """
        try:
            wanted = self.count(declared)
        except NotYetKnown:
            return
        if wanted != actual:
            raise self.error(expected=f"{wanted:,} {what}{self.explain(declared)}", found=actual)

    def seek(self, offset: int) -> None:
        """Move to `offset`; a gap is filled with zeros.

        Args:
            offset: Where the next bytes go.
        """
        if (inside := min(offset, self._size)) != self.offset:
            self._file.seek(inside - self.offset, 1)
            self.offset = inside
        if self.offset < offset:
            self._gaps.append(range(self.offset, offset))
        while self.offset < offset:
            self.put(bytes(min(offset - self.offset, BLOCK_BYTES)))
