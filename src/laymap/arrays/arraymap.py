"""A read-only mapping of name to array, over the entries of one or more files."""

import functools
import math
import types
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from numpy.typing import NDArray

from laymap.arrays.entries import Entry, label
from laymap.arrays.metadata import abridged
from laymap.arrays.rows import RowSet, RowStore
from laymap.arrays.values import Dequantized, count_not_finite
from laymap.errors import FormatError, LimitError
from laymap.layout import LazyArray, Opened
from laymap.storage.lazy import cached_property
from laymap.storage.prefetch import prefetch_if_cold
from laymap.storage.progress import report


class ArrayMap(Opened, Mapping[str, NDArray[Any]]):
    """A read-only mapping of name to `numpy.memmap` view, in the order of the file.

    A view is made when it is asked for. An array that cannot be viewed, such as a compressed one,
    is decoded on first use and then kept. The mapping pickles as its path.

    Attributes:
        metadata: What the file says besides its arrays, as plain values.
    """

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __init__(
        self,
        reopen: functools.partial[Any],
        parts: Iterable[object],
        entries: Callable[[], dict[str, Entry]],
        metadata: Mapping[str, Any] | None = None,
        problems: Callable[[], Iterable[FormatError]] = tuple,
    ) -> None:
        super().__init__(reopen, parts)
        self.metadata: Mapping[str, Any] = types.MappingProxyType(metadata or {})
        self._list_entries = entries
        self._problems = problems
        self._copies: dict[str, NDArray[Any]] = {}

    @cached_property
    def entries(self) -> Mapping[str, Entry]:
        """Each array's stored type (`code`), `shape`, `strides`, `file` and `offset`."""
        return types.MappingProxyType(self._list_entries())

    def __getitem__(self, name: str) -> NDArray[Any]:
        entry = self.entries[name]
        if entry.decode is None and (entry.file.mapped or entry.dtype.isnative):
            return entry.file.view(entry.offset, entry.dtype, entry.view_shape, entry.strides)
        if name not in self._copies:
            self._copies[name] = entry.read()
        return self._copies[name]

    def __contains__(self, name: object) -> bool:
        return name in self.entries

    def __iter__(self) -> Iterator[str]:
        return iter(self.entries)

    def __len__(self) -> int:
        return len(self.entries)

    def read(self, name: str) -> NDArray[Any]:
        """Like `arrays[name]`, but a decoded copy is not kept, so a pass takes bounded memory.

        Args:
            name: The array's.
        """
        return self._copies[name] if name in self._copies else self.entries[name].read()

    def _walk(self, task: str) -> Iterator[tuple[str, Entry]]:
        """`entries.items()`, for a pass whose progress the command line shows."""
        done, total = 0, sum(entry.size for entry in self.entries.values())
        for name, entry in self.entries.items():
            yield name, entry
            report(task, done := done + entry.size, total)

    @property
    def array(self) -> NDArray[Any]:
        """The only array, as of a `.npy` file.

        Raises:
            ValueError: There are several, or none.
        """
        return self[self._only_name()]

    def _only_name(self) -> str:
        if len(self) != 1:
            names = ", ".join(map(repr, list(self)[:5])) + ", ..." * (len(self) > 5)
            raise ValueError(
                f"{self._reopen.args[0]} holds {len(self):,} arrays; name one: {names}"
            )
        return next(iter(self))

    def rows(self, name: str | None = None) -> RowSet:
        """A record set of one array's rows, with prefetch; its batch is one stacked array.

        Args:
            name: The array; by default the only one.

        Raises:
            ValueError: The array has no axis, or there are several and none is named.
        """
        entry = self.entries[self._only_name() if name is None else name]
        if not entry.shape or (entry.packing and not (entry.packing.by_row and entry.shape[1:])):
            raise ValueError(
                f"{entry.name!r}, {entry.code} of the shape {entry.shape}, has no rows"
            )
        reopen = functools.partial(_reopen_rows, self._reopen.args[0], self._reopen, entry.name)
        return RowSet(RowStore(entry, self[entry.name], list(self._held_sources())), reopen)

    def dequantized(self, name: str) -> LazyArray:
        """A lazy float32 form of an array; indexing decodes only the rows that are chosen.

        Args:
            name: The array's.

        Raises:
            FormatError: The array is of a type that laymap cannot decode.
        """
        return Dequantized(self.entries[name], functools.partial(self.entries[name].read))

    def summary(self) -> dict[str, Any]:
        """Facts for `laymap info`."""
        entries = self.entries.values()
        views = [entry for entry in entries if entry.is_view]
        return {
            "files": len(self._parts),
            "tensors": len(self),
            "elements": sum(math.prod(entry.shape) for entry in entries),
            "types": dict(Counter(entry.code for entry in entries)),
            "views": len(views),
            "unaligned_views": sum(entry.offset % entry.dtype.alignment > 0 for entry in views),
            "metadata": {key: abridged(value) for key, value in self.metadata.items()},
        }

    def problems(self) -> Iterator[FormatError]:
        """What the format itself checks, arrays that cannot be decoded, and values not finite."""
        prefetch_if_cold(self)
        yield from self._problems()
        for name, entry in self._walk("Checking"):
            try:
                count = count_not_finite(self.read(name))
            except FormatError as error:
                yield error
            except LimitError as error:
                yield FormatError(str(error), path=entry.file.path, field=label(name))
            else:
                if count:
                    problem = f"{count:,} of {math.prod(entry.shape):,} values are NaN or infinite"
                    yield FormatError(problem, path=entry.file.path, field=label(name))

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {len(self):,} tensors from {self._reopen.args[0]!r}>"


def _reopen_rows(_: str, reopen: Callable[[], ArrayMap], name: str) -> RowSet:
    return reopen().rows(name)
