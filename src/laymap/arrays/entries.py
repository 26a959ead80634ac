"""One stored array: its type, its shape and its place."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from laymap.errors import FormatError, TruncatedError, error_context
from laymap.storage import Source
from laymap.storage.mapping import address_of
from laymap.storage.source import span_of

MAX_DIMENSIONS = 32
"""As many as every supported numpy allows."""

CODES = {
    "bool": "BOOL",
    **{f"uint{bits}": f"U{bits}" for bits in (8, 16, 32, 64)},
    **{f"int{bits}": f"I{bits}" for bits in (8, 16, 32, 64)},
    **{f"float{bits}": f"F{bits}" for bits in (16, 32, 64)},
    "bfloat16": "BF16",
    "complex64": "C64",
    "float8_e4m3fn": "F8_E4M3",
    "float8_e5m2": "F8_E5M2",
    "float8_e4m3fnuz": "F8_E4M3FNUZ",
    "float8_e5m2fnuz": "F8_E5M2FNUZ",
    "float8_e8m0fnu": "F8_E8M0",
}
"""The short names that the field uses for numpy's and ml_dtypes' types."""


@functools.cache
def dtype_named(name: str, order: str = "<") -> np.dtype[Any]:
    """A type of numpy or of ml_dtypes, such as "bfloat16", in a byte order."""
    scalar = getattr(np, "bool_" if name == "bool" else name, None)
    if scalar is None:
        import ml_dtypes

        scalar = getattr(ml_dtypes, name)
    dtype: np.dtype[Any] = np.dtype(scalar)
    swapped = dtype.newbyteorder(order)  # type: ignore[arg-type]
    return dtype if swapped.isnative else swapped


class Packing(NamedTuple):
    """A type that numpy lacks, viewed as bytes: each `size` of them hold `elements` values."""

    code: str
    elements: int
    size: int
    by_row: bool = False
    """Whether each row holds whole blocks, so that the view keeps all axes but the last."""


class Entry(NamedTuple):
    """One array of a file."""

    name: str
    file: Source
    offset: int
    dtype: np.dtype[Any]
    """Of its view, in the stored byte order; uint8 if it is packed."""
    shape: tuple[int, ...]
    """In elements, even if it is packed."""
    strides: tuple[int, ...] | None = None
    """In bytes; None is C order."""
    packing: Packing | None = None
    decode: Callable[[], NDArray[Any]] | None = None
    """Makes the array as a copy, if its bytes cannot be viewed, as with compression."""
    stored_size: int | None = None
    """With `decode`, the bytes that it takes in the file."""
    dequantize: Callable[[NDArray[Any], NDArray[np.intp]], NDArray[np.float32]] | None = None
    """For a quantised array: from its view and some ids on the first axis, those rows as floats."""

    @classmethod
    def of_view(cls, name: str, file: Source, array: NDArray[Any]) -> "Entry":
        """The entry of an array that a layout has read already."""
        offset = address_of(array) - address_of(file.data)
        if 0 <= offset <= file.size and array.flags.c_contiguous:
            return cls(name, file, offset, array.dtype, array.shape)
        return cls(name, file, 0, array.dtype, array.shape, decode=lambda: array, stored_size=0)

    @property
    def code(self) -> str:
        """The stored type, such as "F32" or "Q4_0"."""
        return self.packing.code if self.packing else _code_of(self.dtype)

    @property
    def view_shape(self) -> tuple[int, ...]:
        """The shape of what the mapping gives, which counts bytes if the type is packed."""
        if self.packing is None:
            return self.shape
        _, elements, size, by_row = self.packing
        if by_row and self.shape:
            return *self.shape[:-1], self.shape[-1] // elements * size
        return (-(-math.prod(self.shape) * size // elements),)

    @property
    def size(self) -> int:
        """The bytes that it spans in its file."""
        if self.stored_size is not None:
            return self.stored_size
        return span_of(self.dtype.itemsize, self.view_shape, self.strides)

    @property
    def is_view(self) -> bool:
        """Whether it shares its file's pages."""
        return self.decode is None and self.file.mapped

    def read(self) -> NDArray[Any]:
        """Make its view, or its decoded copy."""
        if self.decode is None:
            return self.file.view(self.offset, self.dtype, self.view_shape, self.strides)
        with error_context(path=self.file.path, field=label(self.name), offset=self.offset):
            array = self.decode()
        if array.flags.writeable != self.file.writable:
            array = np.array(array) if self.file.writable else array.view()
            array.flags.writeable = self.file.writable
        return array

    def verify(self) -> None:
        """Raise a `FormatError` unless an array of this shape lies inside the file."""
        _, file, offset, dtype, shape, strides, packing, decode, _, _ = self
        if strides is None and packing is None and decode is None and len(shape) <= MAX_DIMENSIONS:
            fits = 0 <= offset <= file.size - math.prod(shape) * dtype.itemsize
            if fits and (not shape or min(shape) > 0) and dtype.itemsize and not dtype.hasobject:
                return  # Nearly every entry; the rest of this is for the others, and for errors.
        if len(shape) > MAX_DIMENSIONS or min((*shape, *(strides or ()), self.offset)) < 0:
            expected = (
                f"at most {MAX_DIMENSIONS} dimensions, and no negative size, stride or offset"
            )
            raise self._error(expected=expected, found=f"the shape {shape}")
        if self.dtype.hasobject and self.decode is None:
            raise self._error("it holds Python objects, which no view can show")
        if packing and packing.by_row and (shape or (1,))[-1] % packing.elements:
            expected = f"rows of whole {packing.code} blocks of {packing.elements}"
            raise self._error(expected=expected, found=f"the shape {shape}")
        if (size := self.size) > self.file.size - self.offset:
            raise self._error(
                kind=TruncatedError,
                expected=f"{size:,} bytes",
                found=f"{max(self.file.size - self.offset, 0):,} before the end of the file",
                hint="is the file cut short?",
            )
        is_bounded_by_file = size and strides is None and self.decode is None
        if not is_bounded_by_file and (
            math.prod(filter(None, shape)) * max(self.dtype.itemsize, 1) >= 1 << 63
            or max(strides or (0,)) >= 1 << 63
        ):
            raise self._error(f"no array can have the shape {shape}")

    def _error(
        self, problem: str = "", kind: type[FormatError] = FormatError, **facts: Any
    ) -> FormatError:
        return kind(
            problem, path=self.file.path, field=label(self.name), offset=self.offset, **facts
        )


def label(name: str) -> str:
    """How errors name an array."""
    return f"tensor {name[:200]!r}"


@functools.lru_cache(maxsize=64)
def _code_of(dtype: np.dtype[Any]) -> str:
    return CODES.get(dtype.name, dtype.name)
