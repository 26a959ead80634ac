"""The `@layout` decorator, and reading and saving whole files with its classes."""

import functools
import inspect
import os
from collections.abc import Callable
from typing import Any, BinaryIO, TypeVar, cast, dataclass_transform, overload

import attrs
import numpy as np

from laymap.layout.declaration import Declaration, declaration_of, is_layout
from laymap.layout.expressions import Expression, field_of
from laymap.layout.field import MISSING, Field
from laymap.layout.opened import Opened, Part
from laymap.layout.order import ByteOrder
from laymap.layout.reading import Reader
from laymap.layout.writing import Writer
from laymap.storage import Source, StrPath, atomic_write

T = TypeVar("T")

_BORROWED = (
    *("mapped", "close", "__enter__", "__exit__"),
    *("_held_sources", "_versions", "_fingerprint"),
)


@overload
def layout(cls: type[T], /) -> type[T]: ...
@overload
def layout(*, byte_order: ByteOrder | str) -> Callable[[type[T]], type[T]]: ...
@dataclass_transform(eq_default=False, frozen_default=True)
def layout(cls: Any = None, /, *, byte_order: ByteOrder | str | None = None) -> Any:
    """Turn a class whose fields are declared in file order into a frozen attrs class.

    Numbers are in `byte_order`, or else in that of the enclosing layout, or else little-endian,
    until a `byte_order()` field says otherwise.
    """
    if cls is None:
        return functools.partial(layout, byte_order=byte_order)
    inherited = next((declaration_of(base) for base in cls.__mro__[1:] if is_layout(base)), None)
    own = _own_fields(cls)
    for name, field in own.items():
        setattr(cls, name, attrs.field(default=MISSING, metadata={"field": field}))
    cls.__layout__ = Declaration(
        cls,
        {**(inherited.fields if inherited else {}), **own},
        ByteOrder(byte_order) if byte_order else inherited.order if inherited else None,
    )
    cls.__attrs_post_init__ = lambda value: declaration_of(type(value)).complete(value)
    cls.__reduce_ex__ = _reduce
    for name in _BORROWED:
        if not hasattr(cls, name):
            setattr(cls, name, vars(Opened)[name])
    cls.__repr__ = vars(cls).get("__repr__", _describe)
    return attrs.frozen(cls, slots=False, eq=False, repr=False, auto_attribs=False)


def _own_fields(cls: type) -> dict[str, Field]:
    annotations = inspect.get_annotations(cls)
    for name, value in vars(cls).items():
        if type(value) is Expression and name not in annotations:
            raise TypeError(f"{cls.__name__}.{name} needs a type annotation")
    fields = {}
    for name, annotation in annotations.items():
        field = field_of(vars(cls).get(name))
        if isinstance(field, Field):
            fields[name] = field
        elif "ClassVar" not in str(annotation):
            raise TypeError(f"{cls.__name__}.{name} needs a field, such as i32() or array()")
    return fields


def _describe(value: Any) -> str:
    names = declaration_of(type(value)).fields
    shown = (f"{name}={_brief(getattr(value, name))}" for name in names)
    return f"{type(value).__name__}({', '.join(shown)})"


def _brief(value: object) -> str:
    """Describe a value without touching its pages."""
    if isinstance(value, np.ndarray):
        return f"<{value.dtype.name} array {value.shape}>"
    shown = repr(value)
    return shown if len(shown) <= 200 else f"{shown[:200]}..."


def _reduce(value: Any, protocol: int) -> Any:
    if "_parts" in vars(value):
        return Opened.__reduce__(value)
    return type(value), attrs.astuple(value, recurse=False)


def replaced(value: T, **changes: Any) -> T:
    """A layout value with some fields changed, to save."""
    return cast(T, attrs.evolve(cast(Any, value), **changes))


def resolve(cls: type[T], source: Source, /, **given: Any) -> T:
    """Read a whole source as a layout; `given` holds the values of its `given()` fields."""
    declaration = declaration_of(cls)
    declaration.check_given(given)
    reader = Reader(source)
    value: T = declaration.read(reader, given)
    reader.finish()
    options = {"mmap": source.mapped, "writable": source.writable, **given}
    vars(value).update(
        _parts=[Part(source, reader.claims)],
        _reopen=functools.partial(load, source.path, cls, **options),
    )
    return value


def load(
    path: StrPath, cls: type[T], /, *, mmap: bool = True, writable: bool = False, **given: Any
) -> T:
    """Open a file as a layout."""
    return resolve(cls, Source.open(path, mmap=mmap, writable=writable), **given)


def write(file: BinaryIO, value: object, name: str | None = None) -> None:
    """Write a layout value to an open file; `name` appears in errors."""
    declaration_of(type(value)).write(Writer(file, name), value, {})


def save(path: StrPath, value: object) -> None:
    """Write a layout value to `path`, which appears whole or not at all."""
    with atomic_write(path) as file:
        write(file, value, os.fspath(path))
