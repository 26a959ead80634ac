"""Opening `.rec` files as a set of payloads."""

from typing import Any

from laymap.formats.recordio.container import IndexOption, RecordIO, files_of, open_catalog
from laymap.formats.recordio.reader import RecordFile
from laymap.formats.recordio.scan import starts_around
from laymap.formats.recordio.summary import describe_records
from laymap.records import ByteSet, Paths, ShardPaths
from laymap.records.catalog import Catalog
from laymap.records.opening import set_of
from laymap.records.recordset import require_rank
from laymap.storage import Source, StrPath
from laymap.storage.cache import CacheOption


class Records(ByteSet):
    """The payloads of some `.rec` files, in the order of their index lines."""

    def summary(self) -> dict[str, Any]:
        """Facts for `laymap info`, with those of the image headers if the payloads have them."""
        return super().summary() | describe_records(self)


def open(
    paths: Paths,
    index: IndexOption = None,
    *,
    key_type: type[int] | type[str] | None = None,
    mmap: bool = True,
    writable: bool = False,
    cache: CacheOption = None,
) -> Records:
    """Open RecordIO files as one set of records.

    Args:
        paths: A file, a list, `a.rec;b.rec`, a folder, a glob or a brace range.
        index: One `.idx` for all files, or a list with one for each. By default each file's own
            is used, and a file without one is scanned; False scans them all.
        key_type: `int` or `str`. By default keys are integers if all are written as such.
        mmap: False reads each record instead of mapping the files.
        writable: True gives private copy-on-write pages; the files never change.
        cache: A folder for the parsed index, or False to keep none.

    Returns:
        A record set whose items are read-only uint8 views.

    Raises:
        FormatError: A file is damaged or cut short, or an index belongs to another file.
    """
    options: dict[str, Any] = {"mmap": mmap, "writable": writable, "cache": cache}
    return set_of(open_catalog(files_of(paths), index, key_type=key_type, **options), Records)


def open_part(
    paths: Paths,
    rank: int,
    world_size: int,
    *,
    mmap: bool = True,
    writable: bool = False,
    cache: CacheOption = None,
) -> Records:
    """Open the records that start in one of `world_size` equal byte ranges, as dmlc cuts them.

    No index is used and only that range is scanned, so keys count from 0 within the part.

    Args:
        paths: As for `open`, and so are `mmap`, `writable` and `cache`.
        rank: Which range, from 0.
        world_size: The number of ranges.

    Raises:
        FormatError: The range is damaged, or ends inside a payload that looks like records.
    """
    require_rank(rank, world_size)
    container, shards = RecordIO(byte_range=(rank, world_size)), [ShardPaths(files_of(paths))]
    return set_of(Catalog.of(shards, container, mmap=mmap, writable=writable, cache=cache), Records)


def record_starts(path: StrPath, offset: int) -> tuple[int, int]:
    """Seek both ways from any byte of a file, with no index.

    Args:
        path: A `.rec` file.
        offset: Any byte of it.

    Returns:
        The last record start before `offset` (or 0), and the first from it on (or the end).
    """
    return starts_around(RecordFile(Source.open(path)), max(offset, 0))
