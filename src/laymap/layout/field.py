"""The base of all field kinds, and where a field is placed."""

import abc
from collections.abc import Iterable
from typing import Any, TypedDict

import numpy as np

from laymap.layout.cursor import Cursor
from laymap.layout.expressions import Expression, NotYetKnown, field_of, uses
from laymap.layout.order import ByteOrder
from laymap.layout.reading import Reader
from laymap.layout.steps import NotCompilable, Steps
from laymap.layout.writing import Writer

MISSING: Any = type("Missing", (), {"__repr__": lambda _: "<derived>"})()


class Field(abc.ABC):
    """How one value is stored. To add a kind, subclass this and return `declare(Kind(...))`."""

    name = ""
    is_stored = True
    """False for a field that takes no bytes in any file."""
    default: Any = MISSING
    """The value, or an expression for it, when a layout is constructed without this field."""
    expressions: tuple[object, ...] = ()
    """Every count and condition that the field evaluates."""

    @abc.abstractmethod
    def read(self, reader: Reader) -> Any:
        """Take the field's bytes from `reader` and return its value.

        Args:
            reader: It stands at the field, and knows the values of earlier ones.
        """

    @abc.abstractmethod
    def write(self, writer: Writer, value: Any) -> None:
        """Check `value` against the declaration and put its bytes.

        Args:
            writer: It is at the start of the field.
            value: The field's value.
        """

    def sizes(self, value: Any) -> Iterable[tuple[object, int]]:
        """Pair each declared count with what `value` makes it, so that counts can be left out.

        Args:
            value: The field's value, as given for writing.
        """
        return ()

    def fixed_dtype(self, order: ByteOrder) -> np.dtype[Any] | None:
        """The field as a numpy type, if its size is the same in every file.

        Args:
            order: The byte order in force at the field.
        """
        return None

    def compile(self, steps: Steps) -> None:
        """Add the steps that check the field and move past it without making its value.

        Args:
            steps: Those of the earlier fields.
        """
        raise NotCompilable(f"the size of {self.name or type(self).__name__} needs reading it")


class Placement(TypedDict, total=False):
    """Where a field starts, when not right after the one before. Applied in this order."""

    at: int
    """A byte offset from the start of the file."""
    skip: int
    """A number of bytes to pass over."""
    align: int
    """Pass over bytes up to a multiple of this, counted from `origin`."""
    origin: int
    """A byte offset, such as `start_of(names)`; by default the start of the file."""


class Wrapper(Field):
    """A field that adds a rule to another."""

    def __init__(self, inner: Field, *expressions: object) -> None:
        self.inner = inner
        self.default = inner.default
        self.expressions = (*inner.expressions, *expressions)

    def sizes(self, value: Any) -> Iterable[tuple[object, int]]:
        return self.inner.sizes(value)


class Placed(Wrapper):
    def __init__(self, inner: Field, placement: Placement) -> None:
        if unknown := placement.keys() - Placement.__annotations__.keys():
            raise TypeError(f"unknown option {min(unknown)!r}")
        super().__init__(inner, *placement.values())
        require_counts(*placement.values())
        self.placement = placement

    def _move(self, cursor: Cursor) -> int:
        rule = self.placement
        offset = cursor.base + cursor.count(rule["at"]) if "at" in rule else cursor.offset
        offset += cursor.count(rule.get("skip", 0))
        step = max(cursor.count(rule.get("align", 1)), 1)
        offset += (cursor.base + cursor.count(rule.get("origin", 0)) - offset) % step
        cursor.starts[self] = offset
        return offset

    def read(self, reader: Reader) -> Any:
        reader.seek(self._move(reader), tuple(self.placement.values()))
        return self.inner.read(reader)

    def write(self, writer: Writer, value: Any) -> None:
        try:
            writer.seek(self._move(writer))
        except NotYetKnown:
            raise writer.error("a place counted from the file's end cannot be written") from None
        self.inner.write(writer, value)

    def compile(self, steps: Steps) -> None:
        multiple = self.placement.get("align", 1)
        if type(multiple) is not int or self.placement.keys() & {"at", "origin"}:
            super().compile(steps)
        steps.advance(steps.count(self.placement.get("skip", 0)))
        if multiple > 1:
            steps.align(multiple)
        self.inner.compile(steps)
        if self.inner in steps.variables:
            steps.variables[self] = steps.variables[self.inner]


def declare(field: Field, placement: Placement | None = None) -> Any:
    """Return the placeholder that stands for `field` in a class body.

    Args:
        field: An instance of a subclass of `Field`.
    """
    placed = Placed(field, placement) if placement else field
    return Expression(lambda scope: scope.values[placed], (placed,), placed)


def declared(placeholder: object) -> Field:
    """The field behind a placeholder."""
    field = field_of(placeholder)
    if not isinstance(field, Field):
        raise TypeError(f"expected a field such as i32() or array(), found {placeholder!r}")
    return field


def require_counts(*counts: object) -> None:
    """Refuse a declared count that is neither a natural number nor an expression."""
    for count in counts:
        if type(count) is not Expression and not (
            isinstance(count, int | np.integer) and count >= 0
        ):
            raise TypeError(f"a count is an earlier field or an integer from 0 up, not {count!r}")


def dependencies(field: Field) -> tuple[object, ...]:
    """The fields whose values `field` needs."""
    return uses(*field.expressions)
