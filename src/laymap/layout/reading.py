"""The one place where a count from a file is checked and becomes a view."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from laymap.errors import FormatError, TruncatedError
from laymap.layout.bytemap import Claim
from laymap.layout.cursor import Cursor
from laymap.storage import Source

T = TypeVar("T")

MAX_STRING_BYTES = 1 << 24

_FIRST_SEARCH_BYTES = 512


class Reader(Cursor):
    """A cursor that hands out checked extents of a source, and remembers them for the byte map.

    Args:
        source: The file.
        offset: Where to start.
        stop: Where the readable bytes end; by default, with the file.
    """

    def __init__(self, source: Source, offset: int = 0, stop: int | None = None) -> None:
        super().__init__(source.path)
        self.source = source
        self.base = self.offset = offset
        self.stop = source.size if stop is None else min(stop, source.size)
        """Where the bytes that the current field may use end."""
        self.claims: list[Claim] | None = None
        self.repeats = 0
        self.furthest = 0
        """The furthest offset left behind by a jump to a stored offset."""
        if not 0 <= offset <= self.stop:
            raise self.error("it starts outside the file", kind=TruncatedError)

    @property
    def remaining(self) -> int:
        return self.stop - self.offset

    def require(self, size: int, because: tuple[object, ...] = ()) -> None:
        """Check that some more bytes exist.

        Args:
            size: How many, from the current offset.
            because: The expressions that gave the size, which an error explains.

        Raises:
            FormatError: There are fewer; a `TruncatedError` if the file ends first.
        """
        if size <= self.stop - self.offset:
            return
        expected = f"{size:,} bytes{self.explain(*because)}"
        if self.stop < self.source.size:
            raise self.error(expected=expected, found=f"{self.remaining:,} within its stated size")
        raise self.error(
            kind=TruncatedError,
            expected=expected,
            found=f"{self.remaining:,} before the end of the file",
            hint="is the file cut short?",
        )

    def within(
        self, size: int, read: Callable[["Reader"], T], because: tuple[object, ...] = ()
    ) -> T:
        """Read a field that may use only the next `size` bytes, and move past all of them.

        Args:
            size: In bytes.
            read: Gets the reader, and returns the value.
            because: The expressions that gave the size, which an error explains.
        """
        self.require(size, because)
        outer, self.stop = self.stop, self.offset + size
        value = read(self)
        self.offset, self.stop = self.stop, outer
        return value

    def take(
        self,
        size: int,
        stored_as: np.dtype[Any] | str = "bytes",
        shape: tuple[int, ...] = (),
        *,
        because: tuple[object, ...] = (),
        view: bool = False,
    ) -> int:
        """Claim the next `size` bytes for the current field and return their offset.

        Args:
            size: In bytes.
            stored_as: The type to show in the byte map.
            shape: The shape to show there.
            because: The expressions that gave the size, which an error explains.
            view: Whether the field's value shares the file's pages.
        """
        start = self.offset
        if size > self.stop - start:
            self.require(size, because)
        if self.claims is not None:
            self.claims.append((self.label, start, size, stored_as, shape, view))
        self.offset = start + size
        return start

    def view(
        self, dtype: np.dtype[Any], shape: tuple[int, ...], because: tuple[object, ...] = ()
    ) -> NDArray[Any]:
        """Claim the next bytes as an array.

        Args:
            dtype: In the stored byte order.
            shape: In C order.
            because: The expressions that gave the size, which an error explains.
        """
        size = math.prod(shape) * dtype.itemsize
        start = self.take(size, dtype, shape, because=because, view=True)
        try:
            return self.source.view(start, dtype, shape)
        except (ValueError, OverflowError) as error:
            raise self.error(f"no array can have the shape {shape}", offset=start) from error

    def seek(self, offset: int, because: tuple[object, ...] = ()) -> None:
        """Move to `offset`, which must lie within the file.

        Args:
            offset: In bytes.
            because: The expressions that gave the offset, which an error explains.
        """
        self.require(offset - self.offset, because)
        self.furthest = max(self.furthest, self.offset)
        self.offset = offset

    def split(self, terminator: bytes, count: int, limit: int) -> list[bytes]:
        """Look at the next terminated pieces, without moving.

        Args:
            terminator: It ends each piece, and is left out.
            count: How many pieces.
            limit: The most bytes that they may span in all.
        """
        window = min(limit, _FIRST_SEARCH_BYTES)
        while True:
            data = self.source.read(self.offset, min(window, self.remaining))
            *pieces, _ = data.split(terminator, count)
            if len(pieces) == count:
                return pieces
            if window >= min(self.remaining, limit):
                if self.remaining > limit == MAX_STRING_BYTES:
                    raise self.limit_error(f"no {terminator!r} ends it within {limit:,} bytes")
                cut = self.remaining <= limit and self.stop == self.source.size
                raise self.error(
                    kind=TruncatedError if cut else FormatError,
                    expected=f"{count:,} ended by {terminator!r} within {limit:,} bytes",
                    found=len(pieces),
                    hint="is the file cut short?" if cut else None,
                )
            window = min(limit, window * 8)

    def finish(self) -> None:
        """Refuse bytes that no field accounts for."""
        end = max(self.offset, self.furthest)
        if end != self.source.size:
            raise self.error(
                "bytes follow the last field",
                offset=end,
                expected=f"a file of {end:,} bytes",
                found=f"{self.source.size:,}",
                hint="is a count wrong, or is this another format?",
            )
