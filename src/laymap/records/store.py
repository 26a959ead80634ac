"""What a record set reads through: rows, with no notion of subsets, samplers or pickles."""

import abc
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from laymap.errors import FormatError
from laymap.layout import Extent
from laymap.records.keys import KeyArray, as_integer
from laymap.records.selection import Rows, Selection, all_rows, read_only
from laymap.storage import Bytes, Source
from laymap.storage.lazy import cached_property
from laymap.storage.prefetch import Ranges
from laymap.storage.prefetcher import Hints

if TYPE_CHECKING:
    from laymap.records.recordset import RecordSet

Item = TypeVar("Item")


class Store(abc.ABC, Generic[Item]):
    """The records behind a set and all its subsets. Every row that it is given is valid."""

    count: int
    title: str
    """Names the data in a `repr`, with nothing that depends on the mount point."""
    files: Sequence[Source] = ()
    """The data files."""
    ragged: bool | Collection[str] = False
    gives_views = False
    """Whether reading is so cheap that several batches are best read at once."""
    is_zero_copy = False
    """Whether reading as a rule leaves the payloads untouched."""
    wraps_sets = False
    """Whether it reads through other record sets, which prefetch and pickle for themselves."""

    @abc.abstractmethod
    def read(self, rows: Rows) -> list[Item]:
        """Read some records. An error about one has the field "record", for the set to number."""

    @abc.abstractmethod
    def single_reader(self, selection: Selection) -> tuple[Sequence[int], Callable[[int], Item]]:
        """For the quickest single read: a number for each position, and what reads by that."""

    @abc.abstractmethod
    def column(self, name: str, selection: Selection) -> NDArray[Any]:
        """A value for each selected record, such as its "size" or its "label"."""

    @abc.abstractmethod
    def prefetch(self, rows: Rows, *, ahead: bool) -> Hints | None:
        """Start fetching cold records. `ahead` says that they are not read next."""

    @abc.abstractmethod
    def ranges(self, selection: Selection) -> Ranges:
        """Where the selected records lie."""

    @property
    @abc.abstractmethod
    def mapped(self) -> bool:
        """Whether any of the data is mapped."""

    @abc.abstractmethod
    def byte_map(self) -> list[Extent]:
        """What lies in each file."""

    @cached_property
    def shown(self) -> Selection:
        """The rows of the set as it is opened; a format may hide some."""
        return range(self.count)

    @cached_property
    def stored_bytes(self) -> int:
        """The size of the data."""
        return sum(file.size for file in self.files)

    @property
    def sources(self) -> Sequence[Source]:
        """Every file that must be unchanged for a pickle to load."""
        return ()

    def is_warm(self, count: int) -> bool:
        """Whether `count` records can be read now with no call of `prefetch`."""
        return False

    def spans(self, rows: Rows) -> tuple[Bytes, NDArray[np.int64], NDArray[np.int64]] | None:
        """One buffer, and each record's start and stop in it, if all are plain ranges of one."""
        return None

    def keys(self, selection: Selection) -> KeyArray:
        """The selected records' keys; by default, their rows."""
        return read_only(np.array(all_rows(selection)))

    def find(self, key: object) -> list[int]:
        """The rows that have a key, in order."""
        row = as_integer(key)
        return [row] if row is not None and 0 <= row < self.count else []

    def first_key(self, selection: Selection) -> int | None:
        """The first selected key, if the others are known to count up from it by one."""
        return None

    def find_last(self, keys: Sequence[Any]) -> Rows | None:
        """The last row of each of many keys, or None if they are better found one by one."""
        return None

    def in_file_order(self, selection: Selection) -> Selection:
        """The same rows, in the order in which they are stored."""
        if isinstance(selection, range):
            return selection if selection.step > 0 else selection[::-1]
        return np.sort(selection)

    @property
    def classes(self) -> Sequence[str] | None:
        """The names of the classes, by label, if they have names."""
        return None

    def summary(self, records: "RecordSet[Item]") -> dict[str, Any]:
        """Facts to add to those of every set."""
        return {}

    def problems(self, records: "RecordSet[Item]") -> Iterator[FormatError]:
        """Problems besides records that cannot be read."""
        return iter(())
