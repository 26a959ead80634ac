"""What the files of a model share: opening, located errors, and the choice of a target's form."""

import functools
import math
import os
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from laymap.errors import FormatError, refuse_placeholder
from laymap.formats.sphinx.unsupported import HEAD_BYTES, unsupported_kind
from laymap.layout import block_slices, byte_map, resolve
from laymap.storage import Source, StrPath

T = TypeVar("T")
Array = TypeVar("Array", bound=NDArray[Any])

_BLOCK_ELEMENTS = 1 << 18


def open_source(path: StrPath, *, mmap: bool = True, writable: bool = False) -> Source:
    """Open a file, unless it is only the placeholder that a clone of a model repository leaves."""
    source = Source.open(path, mmap=mmap, writable=writable)
    refuse_placeholder(source.path, source.read(0, 64))
    return source


def refuse_unsupported(source: Source) -> None:
    """Raise if this is another kind of Sphinx file, which would otherwise be called corrupt."""
    if kind := unsupported_kind(source.read(0, HEAD_BYTES)):
        raise FormatError(f"it is {kind}, which laymap does not read", path=source) from None


def read_layout(layout: type[T], source: Source, **given: Any) -> T:
    """Like `resolve`, but an error names the file's real kind where that is known."""
    try:
        return resolve(layout, source, **given)
    except FormatError:
        refuse_unsupported(source)
        raise


def reopen_call(
    opener: Callable[..., Any], source: Source, **options: Any
) -> functools.partial[Any]:
    """The call that opens a source's file again in the same way."""
    return functools.partial(
        opener, source.path, mmap=source.mapped, writable=source.writable, **options
    )


def read_only(array: Array) -> Array:
    """Protect a derived table, which all callers share."""
    array.flags.writeable = False
    return array


def row_blocks(shape: tuple[int, ...]) -> Iterator[slice]:
    """Cut the first axis into runs that are small enough to copy."""
    return block_slices(shape[0], _BLOCK_ELEMENTS // max(math.prod(shape[1:]), 1))


def error_in(stored: object, field: str, index: int | None = None, **facts: Any) -> FormatError:
    """Make an error about a field of a layout value, or about one element, counted in C order."""
    extent = next(row for row in byte_map(stored) if row.field == field)
    offset = extent.offset
    if index is not None:
        field += str([int(at) for at in np.unravel_index(index, extent.shape)])
        offset += int(index) * (extent.size // math.prod(extent.shape))
    return FormatError(path=extent.file, field=field, offset=offset, **facts)


def find_invalid(array: NDArray[Any], is_valid: Callable[[Any], Any]) -> Iterator[tuple[int, str]]:
    """If any elements are invalid, give the flat index of the first and a description of all."""
    plain, first, count = np.asarray(array), 0, 0
    for rows in row_blocks(plain.shape):
        with np.errstate(invalid="ignore"):
            invalid = np.flatnonzero(~is_valid(plain[rows]))
        if invalid.size and not count:
            first = rows.start * math.prod(plain.shape[1:]) + int(invalid[0])
        count += invalid.size
    if count:
        others = f" and {count - 1:,} more such" if count > 1 else ""
        yield first, f"{plain[np.unravel_index(first, plain.shape)]}{others}"


def raise_first(problems: Iterator[FormatError]) -> None:
    """Raise the first of some problems, if there is one."""
    for problem in problems:
        raise problem


def named_in(path: StrPath, patterns: Mapping[str, str]) -> str | None:
    """The key whose pattern is a whole word of a file's name; the last such word decides."""
    name = os.path.basename(path).lower()
    ends = {
        match.end(): key
        for key, pattern in patterns.items()
        for match in re.finditer(rf"(?<![a-z])({pattern})(?![a-z])", name)
    }
    return ends[max(ends)] if ends else None


def chosen_form(target: StrPath, to: str | None, forms: Mapping[str, str], default: str) -> str:
    """The form to convert to: as `to` says, or else as the target's name does, or the default."""
    if to is not None and to not in forms:
        raise ValueError(f"this file converts to {' or '.join(forms)}, not to {to!r}")
    return to or named_in(target, forms) or default
