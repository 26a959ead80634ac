"""A layout class's fields, checked once, then used to read, write and construct its values."""

import struct
from collections.abc import Mapping
from typing import Any, TypeVar, cast

import numpy as np

from laymap.layout.cursor import Cursor
from laymap.layout.field import MISSING, Field, declare, dependencies
from laymap.layout.order import ByteOrder
from laymap.layout.reading import Reader
from laymap.layout.steps import Run, Steps
from laymap.layout.writing import Writer

T = TypeVar("T")


class Given(Field):
    def __init__(self, default: Any) -> None:
        self.default = default

    def read(self, reader: Reader) -> Any:
        return reader.values[self]

    def write(self, writer: Writer, value: Any) -> None:
        pass


class GivenOrder(Given):
    def read(self, reader: Reader) -> ByteOrder:
        reader.order = ByteOrder(super().read(reader))
        return reader.order

    def write(self, writer: Writer, value: Any) -> None:
        writer.order = ByteOrder(value)


def given(default: T = MISSING) -> T:
    """A value that the file lacks: the caller, or the enclosing layout, passes it by name.

    Args:
        default: The value when none is passed. Without it, one must be.
    """
    return cast(T, declare(Given(default)))


def given_order(default: ByteOrder | str = ByteOrder.LITTLE) -> ByteOrder:
    """Like `given`, for the byte order that later fields follow.

    Args:
        default: The order when none is passed.
    """
    return cast(ByteOrder, declare(GivenOrder(ByteOrder(default))))


class Declaration:
    """The fields of one layout class, in file order."""

    def __init__(self, cls: type, fields: Mapping[str, Field], order: ByteOrder | None) -> None:
        self.cls = cls
        self.fields = fields
        self.order = order
        self.given: dict[str, Field] = {
            name: field for name, field in fields.items() if isinstance(field, Given)
        }
        earlier: set[object] = set()
        for name, field in fields.items():
            if field in earlier or field.name not in ("", name):
                raise TypeError(f"{cls.__name__}.{name} is the same field as {field.name}")
            if not earlier.issuperset(dependencies(field)):
                raise TypeError(f"{cls.__name__}.{name} may use only earlier fields of its layout")
            field.name = name
            earlier.add(field)

    def check_given(self, given: Mapping[str, Any]) -> None:
        """Refuse unknown and missing values for `given()` fields."""
        for name in given.keys() - self.given.keys():
            raise TypeError(f"{self.cls.__name__} has no given() field {name!r}")
        for name, field in self.given.items():
            if name not in given and field.default is MISSING:
                raise TypeError(f"{self.cls.__name__} needs a value for {name!r}")

    def read(self, reader: Reader, given: Mapping[str, Any]) -> Any:
        """Read one value at the reader's position."""
        outer_order, prefix = self._enter(reader)
        values, starts = reader.values, reader.starts
        for name, field in self.given.items():
            values[field] = given.get(name, field.default)
        value: Any = object.__new__(self.cls)
        attributes = vars(value)
        for name, field in self.fields.items():
            reader.label = prefix + name
            starts[field] = reader.offset
            attributes[name] = values[field] = field.read(reader)
        reader.order = outer_order
        reader.depth -= 1
        return value

    def write(self, writer: Writer, value: Any, given: Mapping[str, Any]) -> None:
        """Write one value at the writer's position; `given` is what reading it back will use."""
        outer_order, prefix = self._enter(writer)
        for name, field in self.fields.items():
            writer.label = prefix + name
            writer.starts[field] = writer.offset
            writer.values[field] = stored = given[name] if name in given else getattr(value, name)
            field.write(writer, stored)
        writer.order = outer_order
        writer.depth -= 1

    def _enter(self, cursor: Cursor) -> tuple[ByteOrder, str]:
        cursor.descend()
        outer_order = cursor.order
        cursor.order = self.order or outer_order
        return outer_order, cursor.label and f"{cursor.label}."

    def compile(self, steps: Steps, given: Mapping[str, Any]) -> None:
        """Add each field's steps; `given` holds expressions for the `given()` fields."""
        outer_order, steps.order = steps.order, self.order or steps.order
        extents = {}
        for name, field in self.fields.items():
            start = steps.position
            if type(field) is Given and given.get(name, field.default) is not MISSING:
                steps.define(field, steps.source(given.get(name, field.default)))
            else:
                field.compile(steps)
            extents[name] = (start, steps.position)
        steps.order, steps.extents = outer_order, extents

    def fixed_dtype(self, order: ByteOrder) -> np.dtype[np.void] | None:
        """The layout as a structured type, if every field has a fixed size."""
        columns = [
            (name, field.fixed_dtype(self.order or order))
            for name, field in self.fields.items()
            if field.is_stored
        ]
        return None if any(dtype is None for _, dtype in columns) else np.dtype(columns)


def is_layout(cls: object) -> bool:
    """Whether `cls` is a class made by `@layout`."""
    return isinstance(cls, type) and "__layout__" in vars(cls)


def declaration_of(cls: type) -> Declaration:
    """The declaration behind a `@layout` class."""
    if not is_layout(cls):
        raise TypeError(f"{cls!r} is not a @layout class")
    return cast(Declaration, vars(cls)["__layout__"])


def dtype_of(cls: type, order: ByteOrder | str = ByteOrder.LITTLE) -> np.dtype[np.void]:
    """A fixed-size layout as a structured numpy type. Its fields' bounds are not carried over.

    Args:
        cls: A layout class.
        order: The byte order, unless the layout has its own.

    Raises:
        TypeError: Its size depends on the file.
    """
    dtype = declaration_of(cls).fixed_dtype(ByteOrder(order))
    if dtype is None:
        raise TypeError(f"{cls.__name__} has no fixed size; use repeat(nested({cls.__name__}))")
    return dtype


def struct_of(cls: type, order: ByteOrder | str = ByteOrder.LITTLE) -> struct.Struct:
    """A layout of numbers alone as a `struct.Struct`, for reading one value at a time quickly.

    Args:
        cls: A layout class.
        order: The byte order, unless the layout has its own.

    Raises:
        TypeError: Its size depends on the file.
    """
    dtype = dtype_of(cls, order)
    run = Run("")
    run.dtypes = [dtype[name] for name in dtype.names or ()]
    return run.codec()
