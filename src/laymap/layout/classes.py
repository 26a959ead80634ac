"""The `@layout` decorator, and reading and saving files with its classes."""

import functools
import inspect
import os
from collections.abc import Callable
from typing import Any, BinaryIO, TypeVar, cast, dataclass_transform, overload

import attrs
import numpy as np

from laymap.layout.completion import complete
from laymap.layout.declaration import Declaration, declaration_of, is_layout
from laymap.layout.expressions import Expression, field_of
from laymap.layout.field import MISSING, Field
from laymap.layout.opened import Opened, Part
from laymap.layout.order import ByteOrder
from laymap.layout.reading import Reader
from laymap.layout.writing import Writer
from laymap.storage import Source, StrPath, atomic_write

T = TypeVar("T")


class Layout(Opened):
    """The base of every `@layout` class. Name it as the base, so that type checkers see it too.

    A value that was opened from a file can be closed, used in `with`, and pickled by its path.
    """

    def __attrs_post_init__(self) -> None:
        complete(declaration_of(type(self)), vars(self))

    def __repr__(self) -> str:
        names = declaration_of(type(self)).fields
        shown = (f"{name}={_brief(getattr(self, name))}" for name in names)
        return f"{type(self).__name__}({', '.join(shown)})"

    def __reduce__(self) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        if "_parts" in vars(self):
            return super().__reduce__()
        return type(self), attrs.astuple(cast(Any, self), recurse=False)


@overload
def layout(cls: type[T], /) -> type[T]: ...
@overload
def layout(*, byte_order: ByteOrder | str) -> Callable[[type[T]], type[T]]: ...
@dataclass_transform(eq_default=False, frozen_default=True)
def layout(cls: Any = None, /, *, byte_order: ByteOrder | str | None = None) -> Any:
    """Turn a class whose fields are declared in file order into a frozen attrs class.

    Args:
        cls: The class. It becomes a subclass of `Layout`.
        byte_order: That of its numbers, until a `byte_order()` field says otherwise. By default
            it is the enclosing layout's, or else little-endian.

    Raises:
        TypeError: The declaration is wrong; the message names the field.
    """
    if cls is None:
        return functools.partial(layout, byte_order=byte_order)
    inherited = next((declaration_of(base) for base in cls.__mro__[1:] if is_layout(base)), None)
    own = _own_fields(cls)
    if not issubclass(cls, Layout):
        cls = _with_base(cls)
    for name, field in own.items():
        setattr(cls, name, attrs.field(default=MISSING, metadata={"field": field}))
    cls.__layout__ = Declaration(
        cls,
        {**(inherited.fields if inherited else {}), **own},
        ByteOrder(byte_order) if byte_order else inherited.order if inherited else None,
    )
    return attrs.frozen(cls, slots=False, eq=False, repr=False, auto_attribs=False)


def _with_base(cls: Any) -> Any:
    """Python cannot add a base to a class whose only one is `object`, so subclass both."""
    kept = ("__module__", "__qualname__", "__doc__")
    members = {name: getattr(cls, name) for name in kept}
    members["__annotations__"] = inspect.get_annotations(cls)
    for name, value in list(vars(cls).items()):
        if type(value) is Expression:
            delattr(cls, name)
    return type(cls)(cls.__name__, (cls, Layout), members)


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


def _brief(value: object) -> str:
    """Describe a value without touching its pages."""
    if isinstance(value, np.ndarray):
        return f"<{value.dtype.name} array {value.shape}>"
    shown = repr(value)
    return shown if len(shown) <= 200 else f"{shown[:200]}..."


def replaced(value: T, **changes: Any) -> T:
    """A layout value with some fields changed, to save.

    Args:
        value: A layout value.
        **changes: New values, by field.
    """
    return cast(T, attrs.evolve(cast(Any, value), **changes))


def resolve(cls: type[T], source: Source, /, **given: Any) -> T:
    """Read a whole source as a layout.

    Args:
        cls: A `@layout` class.
        source: The file, of which every byte must belong to a field or lie before one.
        **given: The values of the layout's `given()` fields.

    Raises:
        FormatError: The file breaks the layout; the error names the field and its offset.
    """
    declaration = declaration_of(cls)
    declaration.check_given(given)
    reader = Reader(source)
    reader.claims = []
    value: T = declaration.read(reader, given)
    reader.finish()
    options = {"mmap": source.mapped, "writable": source.writable, **given}
    vars(value).update(
        _parts=[Part(source, reader.claims)],
        _reopen=functools.partial(load, source.path, cls, **options),
    )
    return value


def resolve_at(
    cls: type[T], source: Source, offset: int, stop: int | None = None, /, **given: Any
) -> tuple[T, int]:
    """Read a layout that lies inside a file, such as a member's header or one record.

    Args:
        cls: A `@layout` class. Its offsets and alignments count from `offset`.
        source: The file. If it is positioned, only the layout's own bytes are read.
        offset: Where the layout starts.
        stop: Where the bytes that it may use end; by default, at the end of the file.
        **given: The values of the layout's `given()` fields.

    Returns:
        The value, and the offset after it.

    Raises:
        FormatError: The bytes break the layout; the error's offset counts from the file's start.
    """
    declaration = declaration_of(cls)
    if given or declaration.given:
        declaration.check_given(given)
    reader = Reader(source, offset, stop)
    return declaration.read(reader, given), max(reader.offset, reader.furthest)


def load(
    path: StrPath, cls: type[T], /, *, mmap: bool = True, writable: bool = False, **given: Any
) -> T:
    """Open a file as a layout; `laymap.open(path, layout=cls)` does the same.

    Args:
        path: The file.
        cls: A `@layout` class.
        mmap: False reads the file instead of mapping it.
        writable: True gives private copy-on-write pages; the file never changes.
        **given: The values of the layout's `given()` fields.

    Returns:
        A value of `cls`, whose arrays are views of the file.

    Raises:
        FormatError: The file breaks the layout; the error names the field and the offset.
    """
    return resolve(cls, Source.open(path, mmap=mmap, writable=writable), **given)


def write(file: BinaryIO, value: object, name: str | None = None) -> None:
    """Write a layout value to an open file.

    Args:
        file: Open for writing bytes.
        value: A layout value.
        name: The file's name in errors.

    Raises:
        FormatError: The value breaks its layout.
    """
    declaration_of(type(value)).write(Writer(file, name), value, {})


def save(path: StrPath, value: object) -> None:
    """Write a layout value to a file, atomically.

    Args:
        path: The file, which appears whole or not at all.
        value: An instance of a `@layout` class.

    Raises:
        FormatError: A value does not fit its field, or disagrees with a count.
    """
    with atomic_write(path) as file:
        write(file, value, os.fspath(path))
