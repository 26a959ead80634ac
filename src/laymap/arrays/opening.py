"""Opening a path as the array map of some container."""

import functools
import os
from collections.abc import Iterator
from typing import Any, TypeVar, overload

from laymap.arrays.arraymap import ArrayMap
from laymap.arrays.container import ArrayContainer, Companions, Contents
from laymap.arrays.entries import Entry, label
from laymap.arrays.shards import describe_shards, is_index, main_file
from laymap.errors import FormatError, error_context, refuse_placeholder
from laymap.layout.bytemap import Claim
from laymap.layout.opened import Part
from laymap.storage import Source, StrPath, open_consistent
from laymap.storage.versions import require_unchanged

Kind = TypeVar("Kind", bound=ArrayMap)


@overload
def open_arrays(
    path: StrPath, container: ArrayContainer, *, mmap: bool = True, writable: bool = False
) -> ArrayMap: ...
@overload
def open_arrays(
    path: StrPath,
    container: ArrayContainer,
    kind: type[Kind],
    *,
    mmap: bool = True,
    writable: bool = False,
) -> Kind: ...
def open_arrays(
    path: StrPath,
    container: ArrayContainer,
    kind: type[ArrayMap] = ArrayMap,
    *,
    mmap: bool = True,
    writable: bool = False,
) -> ArrayMap:
    """Open a file of named arrays, touching none of them.

    Args:
        path: A file, the JSON index of its shards, or the folder of either.
        container: Its format.
        kind: The class of the result, for a format that adds members.
        mmap: False reads the files into memory instead of mapping them.
        writable: True gives private copy-on-write pages; the files never change.

    Raises:
        FormatError: A file is damaged or missing, or an array lies outside its file.
    """
    options = {"mmap": mmap, "writable": writable}
    main, companions, contents = open_consistent(lambda: _describe(path, container, options))
    entries = {entry.name: entry for entry in contents.entries}
    if len(entries) < len(contents.entries):
        twice = next(entry for entry in contents.entries if entries[entry.name] is not entry)
        raise FormatError(
            "two arrays have this name", path=twice.file.path, field=label(twice.name)
        )
    for entry in contents.entries:
        entry.verify()
    named = companions.path if companions.opened else main.path
    reopen = functools.partial(open_arrays, named, container, kind, **options)
    regions = list(contents.regions)
    files = (main, *companions.opened.values())
    parts = [Part(file, _Claims(file, contents._replace(regions=regions))) for file in files]
    return kind(reopen, parts, entries.copy, contents.metadata, contents.problems)


def _describe(
    path: StrPath, container: ArrayContainer, options: dict[str, Any]
) -> tuple[Source, Companions, Contents]:
    def describe(file: Source) -> Contents:
        refuse_placeholder(file.path, file.read(0, 64))
        with error_context(path=file.path):
            return container.describe(file, companions)

    if not isinstance(path, Source) and os.path.isdir(path):
        path = main_file(os.path.realpath(path), container)
    main = Source.open(path, **options)
    folder, name = os.path.split(path)
    is_link = main.path != os.path.join(folder, name)
    companions = Companions(
        os.path.join(os.path.realpath(folder), name) if is_link else main.path, **options
    )
    is_sharded = container.usual_name is not None and is_index(main)
    contents = (
        describe_shards(main, companions, describe, container.keeps_index_metadata)
        if is_sharded
        else describe(main)
    )
    if companions.opened and main.stamp.regular:
        # Writers and downloaders replace the main file, or the whole folder, with the others.
        require_unchanged(companions.path, main.stamp)
    return main, companions, contents


class _Claims:
    """One file's rows of the byte map, made only if it is asked for."""

    def __init__(self, file: Source, contents: Contents) -> None:
        self._file, self._contents = file, contents

    def __iter__(self) -> Iterator[Claim]:
        for field, file, offset, size in self._contents.regions:
            if file is self._file:
                yield field, offset, size, "bytes", (), False
        yield from (_claim(entry) for entry in self._contents.entries if entry.file is self._file)


def _claim(entry: Entry) -> Claim:
    stored_as = entry.code if entry.packing else entry.dtype
    return entry.name, entry.offset, entry.size, stored_as, entry.shape, entry.decode is None
