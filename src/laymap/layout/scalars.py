"""Numbers, and the field that decides their byte order."""

import operator
import struct
from collections.abc import Callable
from typing import Any, Generic, TypeVar, Unpack, cast

import numpy as np

from laymap.layout.cursor import Cursor
from laymap.layout.expressions import COMPARISONS
from laymap.layout.field import MISSING, Field, Placement, declare
from laymap.layout.order import ByteOrder
from laymap.layout.reading import Reader
from laymap.layout.steps import Steps
from laymap.layout.writing import Writer

Number = TypeVar("Number", int, float)

_WORDS = {order: struct.Struct(f"{order}I") for order in ByteOrder}


class ScalarType(Generic[Number]):
    """A stored type of number; call it to declare a field."""

    def __init__(self, code: str) -> None:
        self.structs = {order: struct.Struct(order + code) for order in ByteOrder}
        self.dtypes = {order: np.dtype(order + code) for order in ByteOrder}

    def __call__(
        self,
        *,
        min: Number | None = None,
        max: Number | None = None,
        equals: Number | None = None,
        default: Number = MISSING,
        **placement: Unpack[Placement],
    ) -> Number:
        """One number. `min`, `max` and `equals` are checked on reading and on writing.

        They may use earlier fields. A field with `equals` or `default` need not be passed to the
        layout's constructor.
        """
        return cast(Number, declare(Scalar(self, min, max, equals, default), placement))


class Scalar(Field):
    def __init__(
        self, kind: ScalarType[Any], low: Any, high: Any, equals: Any, default: Any
    ) -> None:
        self.kind = kind
        self.default = default if equals is None else equals
        self.expressions = (low, high, equals)
        rules = (
            ("at least ", low, operator.ge),
            ("at most ", high, operator.le),
            ("", equals, operator.eq),
        )
        self.rules = [rule for rule in rules if rule[1] is not None]

    def read(self, reader: Reader) -> Any:
        codec = self.kind.structs[reader.order]
        start = reader.take(codec.size, self.kind.dtypes[reader.order])
        (value,) = codec.unpack(reader.source.read(start, codec.size))
        if self.rules:
            self._check(reader, value, start)
        return value

    def write(self, writer: Writer, value: Any) -> None:
        try:
            data = self.kind.structs[writer.order].pack(value)
        except (struct.error, OverflowError):
            stored_as = self.kind.dtypes[writer.order].name
            raise writer.error(
                expected=f"a value that fits {stored_as}", found=repr(value)
            ) from None
        start = writer.offset
        writer.put(data)
        self._check(writer, value, start)

    def _check(self, cursor: Cursor, value: Any, start: int) -> None:
        for wording, declared, holds in self.rules:
            bound = cursor.evaluate(declared)
            if not holds(value, bound):
                expected = f"{wording}{bound:,}{cursor.explain(declared)}"
                raise cursor.error(offset=start, expected=expected, found=f"{value:,}")

    def fixed_dtype(self, order: ByteOrder) -> np.dtype[Any]:
        return self.kind.dtypes[order]

    def compile(self, steps: Steps) -> None:
        name = steps.load(self, self.kind.dtypes[steps.order])
        for _, bound, holds in self.rules:
            steps.require(f"{name} {COMPARISONS[holds]} {steps.source(bound)}")


i8, u8 = ScalarType[int]("b"), ScalarType[int]("B")
i16, u16 = ScalarType[int]("h"), ScalarType[int]("H")
i32, u32 = ScalarType[int]("i"), ScalarType[int]("I")
i64, u64 = ScalarType[int]("q"), ScalarType[int]("Q")
f32, f64 = ScalarType[float]("f"), ScalarType[float]("d")


class OrderMark(Field):
    default = ByteOrder.LITTLE

    def __init__(self, magic: int | None, fits: Callable[[int, int], bool], expected: str) -> None:
        self.magic = magic
        self.fits = fits
        self.expected = expected

    def read(self, reader: Reader) -> ByteOrder:
        reader.require(4)
        for order, word in _WORDS.items():
            if self.fits(word.unpack(reader.source.read(reader.offset, 4))[0], reader.remaining):
                if self.magic is not None:
                    reader.take(4, "magic")
                reader.order = order
                return order
        raise reader.error(
            expected=f"{self.expected} in either byte order",
            found=f"the bytes {reader.source.read(reader.offset, 4).hex(' ')}",
            hint="is this another format?",
        )

    def write(self, writer: Writer, value: Any) -> None:
        writer.order = ByteOrder(value)
        if self.magic is not None:
            writer.put(_WORDS[writer.order].pack(self.magic))


def byte_order(*, magic: int, **placement: Unpack[Placement]) -> ByteOrder:
    """A 32-bit magic number, whose byte order all later fields of the layout follow.

    Args:
        magic: Its value when read in the right order.
    """
    mark = OrderMark(magic, lambda word, _: word == magic, f"the magic number 0x{magic:08X}")
    return cast(ByteOrder, declare(mark, placement))


def byte_order_where(fits: Callable[[int, int], bool], expected: str) -> ByteOrder:
    """The first byte order, little then big, that fits. It takes no bytes.

    Args:
        fits: Gets the next uint32 in some order, and the bytes that remain.
        expected: Words the condition for errors.
    """
    return cast(ByteOrder, declare(OrderMark(None, fits, expected)))
