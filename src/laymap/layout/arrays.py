"""Arrays, which reach the user as views of the file."""

import math
from collections.abc import Iterable
from typing import Any, TypeVar, Unpack, cast, overload

import numpy as np
from numpy.typing import DTypeLike, NDArray

from laymap.layout.declaration import dtype_of, is_layout
from laymap.layout.expressions import Expression
from laymap.layout.field import Field, Placement, declare, require_counts
from laymap.layout.order import NATIVE, ByteOrder
from laymap.layout.reading import Reader
from laymap.layout.steps import Steps
from laymap.layout.writing import Writer

Element = TypeVar("Element", bound=np.generic)

REST = cast(int, Expression(lambda scope: scope.remaining))
"""As an array's first dimension: as many rows as fill the rest of the file or `sized` field."""


class Array(Field):
    def __init__(self, element: Any, shape: tuple[Any, ...]) -> None:
        require_counts(*shape)
        if any(size is REST for size in shape[1:]):
            raise TypeError("only the first dimension can be REST")
        self.element = element
        self.dtype = dtype_of(element, NATIVE) if is_layout(element) else np.dtype(element)
        if self.dtype.hasobject or not self.dtype.itemsize or self.dtype.shape:
            raise TypeError(f"{self.dtype} cannot be the element of a stored array")
        self.expressions = self.shape = shape

    def _stored_dtype(self, order: ByteOrder) -> np.dtype[Any]:
        if order is NATIVE:
            return self.dtype
        if is_layout(self.element):
            return dtype_of(self.element, order)
        spelt_out = isinstance(self.element, str) and self.element[0] in "<>"
        return (
            self.dtype
            if spelt_out or not self.dtype.isnative
            else self.dtype.newbyteorder(order.value)
        )

    def read(self, reader: Reader) -> NDArray[Any]:
        dtype = self._stored_dtype(reader.order)
        shape = tuple([reader.count(size) for size in self.shape])
        if shape and self.shape[0] is REST:
            # Rounding up makes a partial last row a truncation.
            row_bytes = math.prod(shape[1:]) * dtype.itemsize
            shape = (-(-reader.remaining // row_bytes) if row_bytes else 0, *shape[1:])
        return reader.view(dtype, shape, self.shape)

    def write(self, writer: Writer, value: Any) -> None:
        dtype = self._stored_dtype(writer.order)
        if not hasattr(value, "shape"):
            value = np.array(value, dtype if dtype.names else None)
        if len(value.shape) != len(self.shape):
            raise writer.error(expected=f"{len(self.shape)} dimensions", found=value.shape)
        for axis, (declared, actual) in enumerate(zip(self.shape, value.shape, strict=True)):
            writer.expect(declared, actual, f"along axis {axis}")
        writer.put_array(value, dtype)

    def sizes(self, value: Any) -> Iterable[tuple[object, int]]:
        shape = value.shape if hasattr(value, "shape") else np.shape(value)
        return zip(self.shape, shape, strict=False)

    def fixed_dtype(self, order: ByteOrder) -> np.dtype[Any] | None:
        if any(type(size) is Expression for size in self.shape):
            return None
        return np.dtype((self._stored_dtype(order), self.shape))

    def compile(self, steps: Steps) -> None:
        factors = [str(self.dtype.itemsize), *map(steps.count, self.shape)]
        steps.advance(" * ".join(factor for factor in factors if factor != "1") or "1")


@overload
def array(
    element: type[Element] | np.dtype[Element],
    *shape: int | tuple[int, ...],
    **placement: Unpack[Placement],
) -> NDArray[Element]: ...
@overload
def array(
    element: DTypeLike, *shape: int | tuple[int, ...], **placement: Unpack[Placement]
) -> NDArray[Any]: ...
def array(element: Any, *shape: Any, **placement: Unpack[Placement]) -> NDArray[Any]:
    """An array in C order, of a numpy type or of a fixed-size layout.

    Args:
        element: It follows the layout's byte order, unless it spells one out, as ">f4" does.
        *shape: Numbers, earlier fields or expressions of them.
    """
    if len(shape) == 1 and type(shape[0]) is tuple:
        shape = shape[0]
    return cast(NDArray[Any], declare(Array(element, shape), placement))
