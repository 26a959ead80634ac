"""Fields made of other fields: conditions, nesting, repetition, and layouts built at run time."""

import contextlib
import types
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar, Unpack, cast

import numpy as np

from laymap.layout.cursor import Cursor
from laymap.layout.declaration import Declaration, declaration_of
from laymap.layout.expressions import NotYetKnown, call, field_of
from laymap.layout.field import Field, Placement, Wrapper, declare, declared, require_counts
from laymap.layout.order import ByteOrder
from laymap.layout.reading import Reader
from laymap.layout.steps import Steps
from laymap.layout.writing import Writer
from laymap.storage.lazy import cached_property

T = TypeVar("T")

MAX_REPEATS = 1 << 20
"""In one file. Each repeat is a Python object, so long runs belong in an `array` or a `table`."""


class When(Wrapper):
    def __init__(self, condition: object, inner: Field) -> None:
        super().__init__(inner, condition)
        self.condition = condition
        self.default = None

    def read(self, reader: Reader) -> Any:
        return self.inner.read(reader) if reader.evaluate(self.condition) else None

    def write(self, writer: Writer, value: Any) -> None:
        with contextlib.suppress(NotYetKnown):
            if bool(writer.evaluate(self.condition)) == (value is None):
                wanted = "a value" if value is None else "None"
                raise writer.error(expected=f"{wanted}{writer.explain(self.condition)}")
        if value is not None:
            self.inner.write(writer, value)

    def sizes(self, value: Any) -> Iterable[tuple[object, int]]:
        return () if value is None else self.inner.sizes(value)

    def compile(self, steps: Steps) -> None:
        dtype = self.inner.fixed_dtype(steps.order)
        if dtype is None:
            super().compile(steps)
        else:
            steps.advance(f"{dtype.itemsize} * {steps.source(call(bool, self.condition))}")


def when(condition: object, field: T) -> T | None:
    """`field` if the condition holds; otherwise None, taking no bytes.

    Args:
        condition: An earlier field or an expression.
        field: What is stored if it holds.
    """
    return cast(T, declare(When(condition, declared(field))))


class Switch(Field):
    def __init__(self, tag: object, cases: Mapping[Any, Field], default: Field | None) -> None:
        self.tag, self.cases, self.fallback = tag, cases, default
        fields = filter(None, (*cases.values(), default))
        self.expressions = (tag, *(used for field in fields for used in field.expressions))

    def _case(self, cursor: Cursor) -> Field:
        tag = cursor.evaluate(self.tag)
        if (field := self.cases.get(tag, self.fallback)) is None:
            start = cursor.starts.get(field_of(self.tag), cursor.offset)
            known = ", ".join(map(repr, self.cases))
            raise cursor.error(offset=start, expected=f"one of the tags {known}", found=repr(tag))
        return field

    def read(self, reader: Reader) -> Any:
        return self._case(reader).read(reader)

    def write(self, writer: Writer, value: Any) -> None:
        self._case(writer).write(writer, value)

    def sizes(self, value: Any) -> Iterable[tuple[object, int]]:
        """A value that is a layout tells its tag, if only one case has that layout."""
        tags = [
            (self.tag, tag)
            for tag, field in self.cases.items()
            if isinstance(field, Nested) and type(value) is field.inner.cls
        ]
        return tags if len(tags) == 1 else ()


def switch(
    tag: object, cases: Mapping[Any, Any], default: Any = None, **placement: Unpack[Placement]
) -> Any:
    """The field that an earlier value chooses: a tagged union.

    Args:
        tag: An earlier field, or an expression.
        cases: The field for each value of the tag.
        default: The field for any other value. Without one, that is a `FormatError`.
    """
    fields = {value: declared(field) for value, field in cases.items()}
    return declare(Switch(tag, fields, None if default is None else declared(default)), placement)


class Nested(Field):
    def __init__(self, inner: type | Callable[[], type], given: Mapping[str, Any]) -> None:
        self._inner = inner
        self.given = given
        self.expressions = tuple(given.values())
        if isinstance(inner, type):
            self.inner.check_given(given)

    @cached_property
    def inner(self) -> Declaration:
        return declaration_of(self._inner if isinstance(self._inner, type) else self._inner())

    def _arguments(self, cursor: Cursor) -> dict[str, Any]:
        return {name: cursor.evaluate(value) for name, value in self.given.items()}

    def read(self, reader: Reader) -> Any:
        return self.inner.read(reader, self._arguments(reader))

    def write(self, writer: Writer, value: Any) -> None:
        if not isinstance(value, self.inner.cls):
            raise writer.error(expected=self.inner.cls.__name__, found=type(value).__name__)
        self.inner.write(writer, value, self._arguments(writer))

    def sizes(self, value: Any) -> Iterable[tuple[object, int]]:
        return [(count, getattr(value, name)) for name, count in self.given.items()]

    def fixed_dtype(self, order: ByteOrder) -> np.dtype[Any] | None:
        return self.inner.fixed_dtype(order) if isinstance(self._inner, type) else None

    def compile(self, steps: Steps) -> None:
        if not isinstance(self._inner, type):
            super().compile(steps)
        self.inner.compile(steps, self.given)
        steps.nest(self, self.inner.fields)


def nested(
    inner: type[T] | Callable[[], type[T]],
    given: Mapping[str, Any] | None = None,
    **placement: Unpack[Placement],
) -> T:
    """Another layout.

    Args:
        inner: Its class, or for a recursive layout a function that gives it: `lambda: Node`.
        given: The values of its `given()` fields.
    """
    return cast(T, declare(Nested(inner, given or {}), placement))


class Repeat(Field):
    def __init__(self, item: Field, count: Any, until: Callable[[Any], bool] | None) -> None:
        if count is not None:
            require_counts(count)
        self.item = item
        self.count = count
        self.until = until
        self.expressions = (*item.expressions, count)

    def read(self, reader: Reader) -> tuple[Any, ...]:
        count = None if self.count is None else reader.count(self.count)
        label = reader.label
        items: list[Any] = []
        while not self._is_complete(items, count, reader):
            reader.repeats += 1
            if max(reader.repeats, count or 0) > MAX_REPEATS:
                reader.label = label
                reader.require(count or 0, (self.count,))  # A wild count is damage, not a limit.
                raise reader.limit_error(f"more than {MAX_REPEATS:,} items; table() has no limit")
            reader.label = f"{label}[{len(items)}]"
            items.append(self.item.read(reader))
        return tuple(items)

    def _is_complete(self, items: Sequence[Any], count: int | None, reader: Reader) -> bool:
        if count is not None:
            return len(items) == count
        if self.until is not None:
            return bool(items) and self.until(items[-1])
        return not reader.remaining

    def write(self, writer: Writer, value: Any) -> None:
        if self.count is not None:
            writer.expect(self.count, len(value), "items")
        if self.until and [bool(self.until(item)) for item in value] != [False] * (
            len(value) - 1
        ) + [True]:
            raise writer.error("the last item, and no other, must end the run")
        label = writer.label
        for index, item in enumerate(value):
            writer.label = f"{label}[{index}]"
            self.item.write(writer, item)

    def sizes(self, value: Any) -> Iterable[tuple[object, int]]:
        return [(self.count, len(value)), *(self.item.sizes(value[0]) if len(value) else ())]


def repeat(
    item: T,
    count: int | None = None,
    *,
    until: Callable[[T], bool] | None = None,
    **placement: Unpack[Placement],
) -> tuple[T, ...]:
    """A field over and over, as a tuple. With no `count` or `until`, it repeats to the end.

    Args:
        item: A field, such as `nested(Chunk)`.
        count: A number, an earlier field or an expression.
        until: Gets each value; the first for which it holds is the last.
        **placement: `at`, `skip`, `align` or `origin`, to start elsewhere.
    """
    if count is not None and until is not None:
        raise TypeError("repeat() takes a count or `until`, not both")
    return cast(tuple[T, ...], declare(Repeat(declared(item), count, until), placement))


class Built(Field):
    def __init__(self, plan: object) -> None:
        self.plan = plan
        self.expressions = (plan,)

    def read(self, reader: Reader) -> Any:
        plan, label = reader.evaluate(self.plan), reader.label
        reader.descend()
        value = self._read(reader, plan, label)
        reader.depth -= 1
        return value

    def _read(self, reader: Reader, plan: Any, label: str) -> Any:
        if not isinstance(plan, dict | list):
            return declared(plan).read(reader)
        values = {}
        for key, placeholder in plan.items() if isinstance(plan, dict) else enumerate(plan):
            field = declared(placeholder)
            reader.label = f"{label}[{key}]"
            values[key] = reader.values[field] = field.read(reader)
        return types.MappingProxyType(values) if isinstance(plan, dict) else tuple(values.values())

    def write(self, writer: Writer, value: Any) -> None:
        plan, label = writer.evaluate(self.plan), writer.label
        if not isinstance(plan, dict | list):
            declared(plan).write(writer, value)
            return
        if len(value) != len(plan) or (isinstance(plan, dict) and plan.keys() != value.keys()):
            raise writer.error(expected=f"the {len(plan):,} declared items", found=len(value))
        for key, placeholder in plan.items() if isinstance(plan, dict) else enumerate(plan):
            field = declared(placeholder)
            writer.label = f"{label}[{key}]"
            writer.values[field] = item = value[key]
            field.write(writer, item)


def built(plan: Callable[..., Any], *arguments: Any, **placement: Unpack[Placement]) -> Any:
    """Whatever `plan` declares at run time, from the values of earlier fields.

    Args:
        plan: Returns a field, a list of fields (read as a tuple) or a dict of fields (read as a
            mapping). It may raise `FormatError`, which gets the file and the place added.
        *arguments: For `plan`: earlier fields, or expressions of them.
        **placement: `at`, `skip`, `align` or `origin`, to start elsewhere.
    """
    return declare(Built(call(plan, *arguments)), placement)
