"""The one place where a count from a file is checked and becomes a view."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from laymap.errors import FormatError, TruncatedError
from laymap.layout.bytemap import Claim
from laymap.layout.cursor import Cursor
from laymap.storage import Source

_FIRST_SEARCH_BYTES = 512


class Reader(Cursor):
    """A cursor that hands out checked extents of a source, and remembers them for the byte map."""

    def __init__(self, source: Source) -> None:
        super().__init__(source.path)
        self.source = source
        self.claims: list[Claim] = []
        self.repeats = 0
        self.furthest = 0
        """The furthest offset left behind by a jump to a stored offset."""

    @property
    def remaining(self) -> int:
        return self.source.size - self.offset

    def require(self, size: int, because: tuple[object, ...] = ()) -> None:
        """Check that `size` more bytes exist; `because` lists the expressions that gave it."""
        if size > self.source.size - self.offset:
            raise self.error(
                kind=TruncatedError,
                expected=f"{size:,} bytes{self.explain(*because)}",
                found=f"{self.remaining:,} before the end of the file",
                hint="is the file cut short?",
            )

    def take(
        self,
        size: int,
        stored_as: np.dtype[Any] | str = "bytes",
        shape: tuple[int, ...] = (),
        *,
        because: tuple[object, ...] = (),
        view: bool = False,
    ) -> int:
        """Claim the next `size` bytes for the current field and return their offset."""
        start = self.offset
        if size > self.source.size - start:
            self.require(size, because)
        self.claims.append((self.label, start, size, stored_as, shape, view))
        self.offset = start + size
        return start

    def view(
        self, dtype: np.dtype[Any], shape: tuple[int, ...], because: tuple[object, ...] = ()
    ) -> NDArray[Any]:
        """Claim the next bytes as an array."""
        size = math.prod(shape) * dtype.itemsize
        start = self.take(size, dtype, shape, because=because, view=True)
        try:
            return self.source.view(start, dtype, shape)
        except (ValueError, OverflowError) as error:
            raise self.error(f"no array can have the shape {shape}", offset=start) from error

    def seek(self, offset: int, because: tuple[object, ...] = ()) -> None:
        """Move to `offset`, which must lie within the file."""
        self.require(offset - self.offset, because)
        self.furthest = max(self.furthest, self.offset)
        self.offset = offset

    def split(self, terminator: bytes, count: int, limit: int) -> list[bytes]:
        """Look at the next `count` terminated pieces, which may span `limit` bytes in all."""
        window = min(limit, _FIRST_SEARCH_BYTES)
        while True:
            *pieces, _ = self.source.read(self.offset, window).split(terminator, count)
            if len(pieces) == count:
                return pieces
            if window >= min(self.remaining, limit):
                cut = self.remaining <= limit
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
