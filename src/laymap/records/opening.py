"""Opening paths as a record set of some container."""

import functools
import os
from collections.abc import Sequence
from typing import Any, TypeVar, overload

from laymap.records.catalog import Catalog
from laymap.records.container import Container, ShardPaths
from laymap.records.filestore import FileStore
from laymap.records.kinds import ByteSet, LabelledSet
from laymap.records.paths import Paths, expand
from laymap.records.recordset import RecordSet
from laymap.storage import open_consistent
from laymap.storage.cache import CacheOption

Item = TypeVar("Item")
Kind = TypeVar("Kind", bound=RecordSet[Any])


@overload
def open_set(
    paths: Paths,
    container: Container[Item],
    *,
    mmap: bool = True,
    writable: bool = False,
    cache: CacheOption = None,
) -> RecordSet[Item]: ...
@overload
def open_set(
    paths: Paths,
    container: Container[Any],
    kind: type[Kind],
    *,
    mmap: bool = True,
    writable: bool = False,
    cache: CacheOption = None,
) -> Kind: ...
def open_set(
    paths: Paths,
    container: Container[Any],
    kind: type[RecordSet[Any]] | None = None,
    *,
    mmap: bool = True,
    writable: bool = False,
    cache: CacheOption = None,
) -> RecordSet[Any]:
    """Open some files as one record set. They are indexed once; later openings map that index.

    Args:
        paths: A file, a list, a folder, a glob, a brace range such as `a-{00..99}.tar`, or
            `name@N` for `name-00000-of-0000N` and so on.
        container: Their format.
        kind: The class of the result, such as a subclass with more members. By
            default it is `ByteSet`, `LabelledSet` or `RecordSet`, as the items allow.
        mmap: False reads each record instead of mapping the files.
        writable: True gives private copy-on-write pages; the files never change.
        cache: A folder for the index, or False to keep none.

    Raises:
        FormatError: A file is damaged or missing from its series; the error says where.
    """
    names = expand(paths, container.suffixes, container.sidecar_suffixes)
    options: dict[str, Any] = {"mmap": mmap, "writable": writable, "cache": cache}
    catalog = open_consistent(lambda: Catalog(container, names, container.shard, **options))
    return set_of(catalog, kind or _kind_of(catalog))


def reopener(function: Any, catalog: Catalog, *arguments: object) -> functools.partial[Any]:
    """What a set pickles as: `function(name, shards, container, *arguments, **options)`."""
    more = " or another file of its set" if len(catalog.sources) > 1 else ""
    name = f"{os.fspath(catalog.files[0])}{more}"
    given = (name, catalog.shard_paths, catalog.container, *arguments)
    return functools.partial(function, *given, **catalog.options)


def _reopen(
    _: str,
    shards: Sequence[ShardPaths],
    container: Container[Any],
    kind: type[RecordSet[Any]],
    **options: Any,
) -> RecordSet[Any]:
    return set_of(Catalog.of(shards, container, **options), kind)


def set_of(catalog: Catalog, kind: type[Kind]) -> Kind:
    """The record set of a catalog."""
    return kind(FileStore(catalog), reopener(_reopen, catalog, kind))


def _kind_of(catalog: Catalog) -> type[RecordSet[Any]]:
    container, index = catalog.container, catalog.index
    if index.has_classes:
        return LabelledSet
    are_plain = not (container.decodes or index.bound_count)
    return ByteSet if are_plain or container.gives_bytes else RecordSet
