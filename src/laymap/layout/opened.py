"""What every opened object can do: close, pickle by path, and describe and check itself."""

import functools
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, Self

from laymap.errors import ChangedError, ClosedError, FormatError, LaymapError
from laymap.layout.bytemap import Claim, Extent, extents
from laymap.storage import Source
from laymap.storage.lazy import cached_property

if TYPE_CHECKING:
    from laymap.storage.prefetch import Ranges


class Part(NamedTuple):
    """One file of an opened object, with the extents that its layout claimed."""

    source: Source
    claims: Iterable[Claim]


class Opened:
    """The base of what openers return.

    `reopen` is the opener with its resolved paths and options; it is all that a pickle holds,
    beside a fingerprint of the files. `parts` are the layout values, opened objects or plain
    sources that the object was made from.
    """

    def __init__(self, reopen: functools.partial[Any], parts: Iterable[object]) -> None:
        self._reopen = reopen
        self._parts = [part for item in parts for part in parts_of(item)]

    @cached_property
    def mapped(self) -> bool:
        """True if the data is mapped, False if it was read."""
        return any(part.source.mapped for part in self._parts)

    def byte_map(self) -> list[Extent]:
        """Where each field lies; every byte of every file is in a row."""
        return [row for part in parts_of(self) for row in extents(*part)]

    def summary(self) -> dict[str, Any]:
        """Facts for `laymap info`, as JSON values. A list of dicts is shown as a table."""
        return {}

    def problems(self) -> Iterator[FormatError]:
        """Verify what opening leaves unread, for `laymap.check`."""
        return iter(())

    def close(self) -> None:
        """Drop this object's references to its files. Views taken from it stay valid."""
        vars(self).clear()
        cls: type = type(self)
        object.__setattr__(self, "__class__", _closed_class(cls))

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._reopen.args[0]!r}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        for source in self._held_sources():
            if not source.equals_file():
                raise LaymapError(
                    f"{source.path}: cannot be pickled by path, as its data came from a pipe or "
                    "was changed in memory; save it to a file and open that"
                )
        return _unpickle, (self._reopen, self._fingerprint())

    def _held_sources(self) -> Iterable[Source]:
        """The sources that must be unchanged, on disk and in memory, for a pickle to be right."""
        return [part.source for part in self._parts]

    def _stored_ranges(self) -> "Ranges":
        """What `laymap.prefetch` fetches."""
        sources = (part.source for part in self._parts)
        return [(source, [(0, source.size)]) for source in sources if source.mapped]

    def _fingerprint(self) -> int:
        return zlib.crc32(repr([file.fingerprint for file in self._held_sources()]).encode())


@functools.cache
def _closed_class(cls: type) -> type:
    """What an object becomes on closing. On open ones, `__getattr__` would slow every attribute."""

    def refuse(_: object, name: str) -> NoReturn:
        if name.startswith("__") and name.endswith("__"):
            raise AttributeError(name)
        raise ClosedError(f"this {cls.__name__} is closed")

    members = {
        "__getattr__": refuse,
        "__reduce_ex__": lambda closed, _: refuse(closed, ""),
        "__repr__": lambda _: f"<{cls.__name__}, closed>",
        "close": lambda _: None,
    }
    return type(cls)(cls.__name__, (cls,), members)


def parts_of(item: object) -> list[Part]:
    """The files behind a source, a layout value that was read, or an opened object.

    Args:
        item: Any of those.
    """
    if isinstance(item, Part):
        return [item]
    if isinstance(item, Source):
        return [Part(item, [("(whole file)", 0, item.size, "bytes", (), False)])]
    parts: list[Part] | None = getattr(item, "_parts", None)
    if parts is None:
        raise TypeError(f"this {type(item).__name__} was not opened from a file")
    return parts


def byte_map(opened: object) -> list[Extent]:
    """List where each field of an opened object lies, and whether it is a view or a copy.

    Args:
        opened: What an opener returned.

    Returns:
        The rows, which cover every byte of every file.
    """
    if isinstance(opened, Opened):
        return type(opened).byte_map(opened)
    return [row for part in parts_of(opened) for row in extents(*part)]


def _unpickle(reopen: functools.partial[Opened], expected: int) -> Opened:
    opened = reopen()
    if opened._fingerprint() != expected:
        raise ChangedError(f"{reopen.args[0]}: changed since it was opened; open it again")
    return opened
