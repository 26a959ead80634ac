"""What a format tells the array engine: which arrays a file holds, and where."""

import abc
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

from laymap.arrays.entries import Entry
from laymap.errors import FormatError, refuse_placeholder
from laymap.storage import Source
from laymap.storage.threads import map_overlapped


class Region(NamedTuple):
    """Bytes of a file that are no array's, for the byte map."""

    field: str
    file: Source
    offset: int
    size: int


class Contents(NamedTuple):
    """All that a container finds in a file."""

    entries: Sequence[Entry]
    """The engine checks that each lies inside its file, and that no name comes twice."""
    metadata: Mapping[str, Any] = {}
    regions: Iterable[Region] = ()
    problems: Callable[[], Iterable[FormatError]] = tuple
    """Verifies what opening leaves unread, such as checksums, for `laymap.check`."""


class Companions:
    """Opens the files that a file names, which lie beside its path as it was given.

    Args:
        path: The file that names the others.
        mmap: False reads them into memory instead of mapping them.
        writable: True gives private copy-on-write pages.
    """

    def __init__(self, path: str, *, mmap: bool, writable: bool) -> None:
        self.path = path
        """The main file's own name, in its resolved folder; a hub cache links it elsewhere."""
        self.opened: dict[str, Source] = {}
        self._options = {"mmap": mmap, "writable": writable}

    def open(self, name: object) -> Source:
        """One file, by its name relative to the folder. The same name gives the same source.

        Args:
            name: A relative path, as the main file gives it.

        Raises:
            FormatError: The name leads out of the folder, or the file is missing.
        """
        if not isinstance(name, str) or not _stays_inside(name):
            expected = "the name of a file inside its folder"
            raise FormatError(path=self.path, expected=expected, found=repr(name))
        if name not in self.opened:
            path = os.path.join(os.path.dirname(self.path), name)
            if not os.path.isfile(path):
                hint = "is the download complete?"
                raise FormatError(f"its file {name!r} is missing", path=self.path, hint=hint)
            source = Source.open(path, **self._options)
            if source.size < 1024:
                refuse_placeholder(source.path, source.read(0, 64))
            self.opened[name] = source
        return self.opened[name]

    def open_all(self, names: Sequence[str]) -> list[Source]:
        """Several files, without waiting for each in turn.

        Args:
            names: As for `open`.
        """
        return map_overlapped(self.open, names)


def _stays_inside(name: str) -> bool:
    return name.isprintable() and ":" not in name and not {"", ".."} & set(re.split(r"[/\\]", name))


class ArrayContainer(abc.ABC):
    """A format of named arrays. Subclass it, define `describe`, and pass one to `open_arrays`.

    An instance holds only its options, and is pickled with the mapping.
    """

    suffixes: ClassVar[tuple[str, ...]] = ()
    """In lower case: a folder stands for its only such file, or for its only index of them."""
    usual_name: ClassVar[str | None] = None
    """The file that stands for a folder if it, or its `.index.json`, is there.

    Only a container that has one reads such indexes of shards.
    """
    keeps_index_metadata: ClassVar[bool] = True
    """Whether an index's own metadata, such as `total_size`, joins that of its shards."""

    @abc.abstractmethod
    def describe(self, file: Source, companions: Companions) -> Contents:
        """List a file's arrays without touching their data.

        Args:
            file: The file, or one shard.
            companions: Opens other files that it names.

        Raises:
            FormatError: The file is damaged. The engine adds its path.
        """
