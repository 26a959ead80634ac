"""Opening Kaldi tables: which files make one, and the record set that they give."""

import itertools
import os
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from laymap.errors import FormatError
from laymap.formats.kaldi.container import Kaldi, is_scp
from laymap.formats.kaldi.objects import DTYPES
from laymap.records import Paths, RecordSet
from laymap.records.catalog import Catalog
from laymap.records.opening import set_of
from laymap.records.paths import expand
from laymap.storage import StrPath, open_consistent
from laymap.storage.cache import CacheOption


class Table(RecordSet[NDArray[Any]]):
    """A record set of arrays, whose keys are the utterances' names."""

    @property
    def lengths(self) -> NDArray[np.int64]:
        """By position, each item's `len`: frames or samples. No item is read."""
        return self.column("rows")

    @property
    def rates(self) -> NDArray[np.int64]:
        """By position, each wave's samples per second; 0 for any other object."""
        return self.column("rate")


def open(
    paths: Paths,
    *,
    root: StrPath | None = None,
    segments: StrPath | None = None,
    mmap: bool = True,
    writable: bool = False,
    cache: CacheOption = None,
) -> Table:
    """Open Kaldi arks or scps as one record set of matrices, vectors, alignments or waves.

    Args:
        paths: A file, a list, a folder, a glob or a brace range. An ark that one of the scps
            refers to is read only through that scp.
        root: Where an scp's relative paths start. By default it is the working directory, as in
            Kaldi, or the scp's folder if the first of them is not found there.
        segments: A `segments` file, whose utterances are cut from one table of waves.
        mmap: False reads each item instead of mapping the files.
        writable: True gives private copy-on-write pages; the files never change.
        cache: A folder for the index, or False to keep none.

    Returns:
        A set whose items are views, unless they are compressed or text.

    Raises:
        FormatError: A file is damaged, holds other objects, or names a command or a missing file.

    Example:
        >>> import pathlib
        >>> from laymap.formats import kaldi
        >>> _ = pathlib.Path("ali.ark").write_text("hello 4 4 7\\nbye 9\\n")
        >>> table = kaldi.open("ali.ark")
        >>> table.by_key("hello").tolist(), table.lengths.tolist()
        ([4, 4, 7], [3, 1])
    """
    if isinstance(paths, str) and not os.path.exists(paths):
        paths = re.sub(r"^(ark|scp)(,[a-z]+)*:", "", paths)
        if paths.rstrip().endswith("|"):
            raise FormatError("it is a command, and laymap runs none", path=paths)
    container = Kaldi(root, segments, cache)
    names = _without_listed_arks(expand(paths, Kaldi.suffixes), container)
    if segments is not None and len(names) > 1:
        raise ValueError(f"segments= needs one scp or ark, not {len(names)}")
    options: dict[str, Any] = {"mmap": mmap, "writable": writable, "cache": cache}
    catalog = open_consistent(lambda: Catalog(container, names, container.shard, **options))
    table = set_of(catalog, Table)
    if len(names) > 1 and isinstance(paths, str | os.PathLike) and os.path.isdir(paths):
        _require_one_table(paths, names, catalog, table)
    return table


def _without_listed_arks(names: list[StrPath], container: Kaldi) -> list[StrPath]:
    scps = list(filter(is_scp, names))
    if len(scps) in (0, len(names)):
        return names
    listed = {os.path.realpath(file) for scp in scps for file in container.shard(scp).files}
    return [name for name in names if is_scp(name) or os.path.realpath(name) not in listed]


def _require_one_table(
    folder: StrPath, names: Sequence[StrPath], catalog: Catalog, table: Table
) -> None:
    """A data folder holds features, waves and statistics side by side, which are no shards."""

    def refuse(one: int, other: int, how: str) -> FormatError:
        both = " and ".join(sorted(os.path.basename(names[number]) for number in (one, other)))
        return FormatError(f"{both} {how}", path=folder, hint="name one file, or a glob")

    shards = catalog.rows_by_shard()
    forms = {}
    for number, rows in enumerate(shards):
        for row in catalog.finder.rows(table.keys[rows[0]]) if rows else ():
            if row not in rows:
                other = next(other for other, own in enumerate(shards) if row in own)
                raise refuse(number, other, "list the same utterances")
        for row in itertools.islice(filter(table.lengths.item, rows), 1):
            dtype = np.dtype(DTYPES[table.column("kind")[row]])
            forms[dtype.name, table.column("cols")[row]] = number
    if len(forms) > 1:
        first, second, *_ = forms.values()
        raise refuse(first, second, "hold different kinds of array")
