"""Opening and checking a path of any format."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, overload

from laymap.errors import LaymapError
from laymap.formats.detection import detect
from laymap.formats.registry import Format, function_of
from laymap.layout import load
from laymap.records.paths import Paths
from laymap.storage import StrPath
from laymap.storage.cache import rebuilding

T = TypeVar("T")


@overload
def open(
    path: StrPath, *, layout: type[T], mmap: bool = True, writable: bool = False, **options: Any
) -> T: ...
@overload
def open(
    path: Paths,
    format: str | None = None,
    *,
    mmap: bool = True,
    writable: bool = False,
    **options: Any,
) -> Any: ...
def open(
    path: Any,
    format: str | None = None,
    *,
    layout: type | None = None,
    mmap: bool = True,
    writable: bool = False,
    **options: Any,
) -> Any:
    """Open a model or a dataset in place, as the format that its content shows.

    Args:
        path: A file or a folder; for record sets also a list, a glob, a brace range or `name@N`.
        format: The name of its format, such as "recordio", in place of detection.
        layout: A `@layout` class of your own to read the file as.
        mmap: False reads instead of mapping.
        writable: True gives private copy-on-write pages; the file never changes.
        **options: For the format's opener, or for the layout's `given` fields.

    Returns:
        What the format's opener returns: a record set, an array map, a model or a layout value.

    Raises:
        FormatError: The file is damaged, or is of a kind that laymap does not read.
        ValueError: No format has that name.

    Example:
        >>> import laymap, pocketsphinx
        >>> laymap.open(pocketsphinx.get_model_path("en-us/en-us")).mdef.n_sen
        5126
    """
    if layout is not None:
        given = options if format is None else {"format": format, **options}
        return load(path, layout, mmap=mmap, writable=writable, **given)
    found, path = detect(path, format, writable=writable)
    return found.open(path, mmap=mmap, writable=writable, **options)


def check(
    path: Paths, format: str | None = None, *, layout: type | None = None, **options: Any
) -> list[str]:
    """Verify a file, a folder or a set in depth, from its own bytes and never from the cache.

    Args:
        path: As for `open`, and so are `format`, `layout` and `options`.

    Returns:
        Each problem as a line of text; none if all is valid.
    """
    if layout is None:
        return problems_of(lambda: (*detect(path, format), options))
    own = Format(layout.__name__, functools.partial(open, format=format, layout=layout))
    return problems_of(lambda: (own, path, options))


def problems_of(find: Callable[[], tuple[Format, Any, dict[str, Any]]]) -> list[str]:
    """Check the format, path and options that `find` gives. Its own error is a problem too."""
    problems: list[str] = []
    try:
        with rebuilding():
            format, path, options = find()
            if format.checker:
                found = function_of(format.checker)(path, **options)
            else:
                opened = format.open(path, **options)
                found = type(opened).problems(opened)  # A layout's field may have that name.
            problems.extend(map(str, found))
    except LaymapError as error:
        problems.append(str(error))
    return problems
