"""Values that are worked out from stored ones: bit fields, conversions, and checks."""

import enum
from collections.abc import Callable, Iterable
from typing import Any, TypeVar, cast

import numpy as np

from laymap.errors import FormatError
from laymap.layout.cursor import Cursor
from laymap.layout.expressions import NotYetKnown, field_of, uses
from laymap.layout.field import Field, Wrapper, declare, declared
from laymap.layout.order import ByteOrder
from laymap.layout.reading import Reader
from laymap.layout.steps import Steps
from laymap.layout.writing import Writer

T = TypeVar("T")
S = TypeVar("S")
E = TypeVar("E", bound=enum.Enum)


class Computed(Field):
    is_stored = False

    def __init__(self, expression: Any) -> None:
        self.default = self.expression = expression
        self.expressions = (expression,)

    def read(self, reader: Reader) -> Any:
        return reader.evaluate(self.expression)

    def write(self, writer: Writer, value: Any) -> None:
        try:
            writer.values[self] = writer.evaluate(self.expression)
        except NotYetKnown:
            return

    def compile(self, steps: Steps) -> None:
        steps.define(self, steps.source(self.expression))


def computed(expression: T) -> T:
    """The value of an expression, under a name of its own. It takes no bytes.

    Args:
        expression: Arithmetic on earlier fields.
    """
    return cast(T, declare(Computed(expression)))


class Bits(Computed):
    def __init__(self, word: int, lowest: int, count: int) -> None:
        if field_of(word) is None or lowest < 0 or count < 1:
            raise TypeError("bits() takes an earlier field, its lowest bit and a count")
        super().__init__((word >> lowest if lowest else word) & (1 << count) - 1)
        self.word, self.lowest, self.count = field_of(word), lowest, count

    def compile(self, steps: Steps) -> None:
        if self.lowest == 0 and steps.widths.get(self.word) == self.count:
            steps.alias(self, self.word)
        else:
            super().compile(steps)

    def write(self, writer: Writer, value: Any) -> None:
        if value != (stored := writer.evaluate(self.expression)):
            expected = f"{stored:,}, as its {self.count} bits say{writer.explain(self.expression)}"
            raise writer.error(expected=expected, found=f"{value:,}")


def bits(word: int, lowest: int, count: int) -> int:
    """Some bits of an earlier field. It takes no bytes.

    A constructor that gets the bit fields, or the values that they count, fills in the word.

    Args:
        word: An earlier integer field.
        lowest: The number of the lowest bit, from 0.
        count: How many bits.
    """
    return cast(int, declare(Bits(word, lowest, count)))


class Requirement(Field):
    is_stored = False
    default = None

    def __init__(self, condition: object, expected: str, hint: str | None) -> None:
        self.condition, self.expected, self.hint = condition, expected, hint
        self.expressions = (condition,)

    def read(self, reader: Reader) -> None:
        self._check(reader)

    def write(self, writer: Writer, value: Any) -> None:
        try:
            self._check(writer)
        except NotYetKnown:
            return

    def _check(self, cursor: Cursor) -> None:
        if not cursor.evaluate(self.condition):
            starts = [cursor.starts[field] for field in uses(self.condition)]
            raise cursor.error(
                offset=min(starts, default=cursor.offset),
                expected=self.expected,
                found=cursor.explain(self.condition).strip(" ()") or None,
                hint=self.hint,
            )

    def compile(self, steps: Steps) -> None:
        steps.require(steps.source(self.condition))


def require(condition: object, expected: str, *, hint: str | None = None) -> Any:
    """Raise a `FormatError` unless a condition on earlier fields holds. It takes no bytes.

    Args:
        condition: It is checked on reading and on writing.
        expected: The condition in words, for the error.
        hint: Advice to end the error with.
    """
    return declare(Requirement(condition, expected, hint))


class Converted(Wrapper):
    def __init__(
        self,
        inner: Field,
        parse: Callable[[Any], Any],
        show: Callable[[Any], Any],
        expected: str,
    ) -> None:
        super().__init__(inner)
        self.parse, self.show, self.expected = parse, show, expected

    def read(self, reader: Reader) -> Any:
        start = reader.offset
        stored = self.inner.read(reader)
        try:
            return self.parse(stored)
        except FormatError as error:
            raise reader.locate(error, start) from None
        except (ValueError, LookupError):
            raise reader.error(offset=start, expected=self.expected, found=repr(stored)) from None

    def write(self, writer: Writer, value: Any) -> None:
        try:
            stored = self.show(value)
        except (ValueError, LookupError):
            raise writer.error(expected=self.expected, found=repr(value)) from None
        self.inner.write(writer, stored)

    def sizes(self, value: Any) -> Iterable[tuple[object, int]]:
        try:
            return self.inner.sizes(self.show(value))
        except (ValueError, LookupError):  # Writing says what is wrong.
            return ()

    def fixed_dtype(self, order: ByteOrder) -> np.dtype[Any] | None:
        return self.inner.fixed_dtype(order)

    def compile(self, steps: Steps) -> None:
        self.inner.compile(steps)
        steps.define(self, f"{steps.constant(self.parse)}({steps.value(self.inner)})")


def converted(
    field: S, parse: Callable[[S], T], show: Callable[[T], S], *, expected: str = "a valid value"
) -> T:
    """`field`, passed through a function, such as a number that is stored as octal text.

    Args:
        field: How the value is stored.
        parse: Gives the value. Its `ValueError` or `KeyError` is reported as a `FormatError`.
        show: The inverse, for writing.
        expected: What a valid value is, for that error.
    """
    return cast(T, declare(Converted(declared(field), parse, show, expected)))


def enum_of(kind: type[E], field: object) -> E:
    """`field` as a member of an `enum.Enum`; any other value is a `FormatError`.

    Args:
        kind: The enum class.
        field: The field that stores its value, such as `u32()`.
    """
    known = ", ".join(f"{member.value!r} ({member.name})" for member in kind)
    return converted(field, kind, lambda member: kind(member).value, expected=f"one of {known}")
