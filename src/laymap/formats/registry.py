"""The formats that `laymap.open` knows: the built-in ones, and those that users register."""

import functools
import pkgutil
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from laymap.formats.probe import Probe

Sign: TypeAlias = Callable[[Probe], object]
Function: TypeAlias = Callable[..., Any] | str

ENTRY_POINT_GROUP = "laymap.formats"


class Format(NamedTuple):
    """How a format is opened, and the signs that it is known by.

    Any format's `magic` outranks any `suffixes`, which outrank any `weak` sign.

    Attributes:
        name: What `format=` and `--format` take.
        opener: A function of a path that takes `mmap=` and `writable=`, or its name as
            "module:function", so that it is imported only when it is used.
        title: What `laymap info` calls it; by default its name.
        magic: Whether a `Probe` proves the format.
        suffixes: The endings of its files' names, in lower case.
        weak: Whether a `Probe` merely looks like the format.
        folder: Glob patterns; a folder with a match is of this format, whatever else it holds.
        checker: Lists a path's problems, for a format that can go on past one that stops its
            opener. By default the opened object's `problems()` does.
        joins_files: Whether the opener takes several files as one set.
        opens_folders: Whether the opener takes the folder of one of its files.
        decompresses: Whether the opener reads files that are compressed as a whole.
    """

    name: str
    opener: Function
    title: str = ""
    magic: Sign | None = None
    suffixes: tuple[str, ...] = ()
    weak: Sign | None = None
    folder: tuple[str, ...] = ()
    checker: Function | None = None
    joins_files: bool = False
    opens_folders: bool = False
    decompresses: bool = False

    @property
    def open(self) -> Callable[..., Any]:
        """The opener, imported."""
        return function_of(self.opener)


_registered: list[Format] = []


def register(format: Format) -> None:
    """Make `laymap.open`, `laymap.check` and `format=` know a format, in this process.

    To reach the command line and other processes too, name the `Format` in an entry point of the
    group "laymap.formats" of an installed package. Either way it outranks the built-in formats.

    Args:
        format: It replaces any registered format of its name.

    Raises:
        TypeError: It is no `Format`.
    """
    if not isinstance(format, Format):
        raise TypeError(f"expected a laymap.Format, found {type(format).__name__}")
    _registered[:] = [format, *(other for other in _registered if other.name != format.name)]


def formats() -> list[Format]:
    """Every known format; of two with equal signs, the earlier wins."""
    from laymap.formats.builtin import FORMATS

    return [*_registered, *_installed(), *FORMATS]


def format_named(name: str) -> Format:
    """The format with a name, in any letter case."""
    known = formats()
    if found := next((format for format in known if format.name.lower() == name.lower()), None):
        return found
    names = ", ".join(sorted({format.name for format in known}))
    raise ValueError(f"no format is named {name!r}; the formats are {names}")


def function_of(function: Function) -> Callable[..., Any]:
    """Import a function that a `Format` names."""
    return pkgutil.resolve_name(function) if isinstance(function, str) else function


@functools.cache
def _installed() -> list[Format]:
    import importlib.metadata

    found = []
    for point in importlib.metadata.entry_points(group=ENTRY_POINT_GROUP):
        if not isinstance(format := point.load(), Format):
            raise TypeError(f"the entry point {point.value} is no laymap.Format")
        found.append(format)
    return found
