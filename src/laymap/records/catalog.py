"""One version of a set's files with their index: what all subsets of the set share."""

import functools
import itertools
import os
from collections.abc import Callable, Sequence
from typing import Any, Self, TypeVar

import numpy as np

from laymap.errors import ChangedError
from laymap.layout import resolve, write
from laymap.layout.identity import identity_of
from laymap.records.container import Container, Shard, ShardPaths
from laymap.records.index import Index, index_shard, join_indexes
from laymap.records.keys import KeyFinder, KeyTable, build_key_table
from laymap.storage import Source, Stamp, StrPath, open_consistent
from laymap.storage.atomic import wait_for_writer
from laymap.storage.cache import MIN_WORK_BYTES, CacheOption, absolute_option, derive, folder
from laymap.storage.joined import PINNED_FILES, JoinedFiles, Placement
from laymap.storage.lazy import cached_property
from laymap.storage.progress import report
from laymap.storage.source import describe
from laymap.storage.threads import map_overlapped

T = TypeVar("T")

_INDEX_VERSION = 4
_WORK_PER_SHARD = 1 << 15
"""Opening a file takes about as long as indexing this many bytes."""


class Catalog:
    """Pins the files that `find` gives for each of `names`, and indexes them or maps their index.

    Raises:
        ChangedError: A file changed meanwhile, so the caller should start again.
    """

    def __init__(
        self,
        container: Container[Any],
        names: Sequence[Any],
        find: Callable[[Any], ShardPaths],
        *,
        mmap: bool = True,
        writable: bool = False,
        cache: CacheOption = None,
    ) -> None:
        self.container = container
        self._identity = identity_of(container.index_options)
        self.options: dict[str, Any] = {
            "mmap": mmap,
            "writable": writable,
            "cache": absolute_option(cache),
        }
        folder_of = functools.cache(os.path.realpath)
        self.shards = map_overlapped(
            lambda name: _pin(lambda: find(name), folder_of, writable), names
        )
        self.files = [file for shard in self.shards for file in shard.files]
        self.sources = [source for shard in self.shards for source in _sources_of(shard)]
        """The data files and the sidecars."""
        self.joined = JoinedFiles(self.files, mmap=mmap, writable=writable)
        work = sum(map(container.indexing_bytes, self.shards)) + len(self.files) * _WORK_PER_SHARD
        self.index = self.derived(Index, self._build_index, work)
        for source, checksum in zip(self.sources, self.index.checksums.tolist(), strict=True):
            source.checksum = checksum
        self.spans = np.asarray(self.index.spans)

    @classmethod
    def of(cls, shards: Sequence[ShardPaths], container: Container[Any], **options: Any) -> Self:
        """Open shards whose files are known, starting again if a writer replaces any meanwhile."""
        return open_consistent(lambda: cls(container, shards, lambda shard: shard, **options))

    def rows_by_shard(self) -> list[range]:
        """The rows of each shard."""
        counts = itertools.accumulate((len(shard.files) for shard in self.shards), initial=0)
        bases = np.append(self.joined.placement.bases, np.iinfo(np.int64).max)[list(counts)]
        firsts = np.maximum.accumulate(self.spans[:, 0]).searchsorted(bases).tolist()
        return list(itertools.starmap(range, itertools.pairwise(firsts)))

    @property
    def shard_paths(self) -> list[ShardPaths]:
        """With `options`, what opens this version again from any folder."""
        return [
            ShardPaths([file.path for file in files], sidecar and sidecar.path)
            for files, sidecar in self.shards
        ]

    @cached_property
    def finder(self) -> KeyFinder:
        table = self.derived(KeyTable, lambda: build_key_table(self.index), 8 * self.index.count)
        return KeyFinder(self.index, table)

    def derived(self, cls: type[T], build: Callable[[], T], work: int, options: object = None) -> T:
        """A layout value worked out from this set, kept in the cache if that takes `work` bytes."""
        return self._derived(self.shards, cls, build, work, options)

    def _derived(
        self,
        shards: Sequence[Shard],
        cls: type[T],
        build: Callable[[], T],
        work: int,
        options: object = None,
    ) -> T:
        container = self.container
        roles = [(len(files), sidecar is not None) for files, sidecar in shards]
        source = derive(
            f"{container.name}-{cls.__name__.lower()}-{_INDEX_VERSION}.{container.version}",
            [source for shard in shards for source in _sources_of(shard)],
            lambda file: write(file, build()),
            options=(self._identity, roles, options),
            work=work,
            cache=self.options["cache"],
            mmap=self.options["mmap"],
        )
        return resolve(cls, source)

    def _build_index(self) -> Index:
        """A large shard has an entry of its own, so adding a shard reads no other again."""
        firsts = list(itertools.accumulate((len(files) for files, _ in self.shards), initial=0))
        done, has_cache = itertools.count(1), folder(self.options["cache"]) is not None

        def build(number: int) -> Index:
            self.joined.open(range(firsts[number], firsts[number + 1]))
            files, sidecar = shard = self.shards[number]
            opened = Shard(files, sidecar and sidecar.whole(mmap=self.options["mmap"]))
            checksums = map_overlapped(lambda source: source.checksum, _sources_of(shard))
            return index_shard(self.container, opened, checksums)

        def index_of(number: int) -> Index:
            shard, own = self.shards[number], functools.partial(build, number)
            work = self.container.indexing_bytes(shard)
            if work < MIN_WORK_BYTES or not has_cache:
                index = own()
            else:
                index = _owned(self._derived([shard], Index, own, work))
            report("Indexing", next(done), len(self.shards), "shards")
            return index

        if len(self.shards) == 1:
            return build(0)
        indexes = map_overlapped(index_of, range(len(self.shards)))
        placements = [Placement.of(shard.files) for shard in self.shards]
        return join_indexes(self.container, indexes, placements, self.joined.placement)


def _owned(index: Index) -> Index:
    """A copy in memory, since each mapping of a cache entry would hold a descriptor."""
    values = {name: getattr(index, name) for name in Index.__annotations__}
    for name, value in values.items():
        values[name] = np.array(value) if isinstance(value, np.memmap) else value
    return Index(**values)


def _sources_of(shard: Shard) -> list[Source]:
    return [*shard.files, shard.sidecar] if shard.sidecar else list(shard.files)


def _pin(find: Callable[[], ShardPaths], folder_of: Callable[[str], str], writable: bool) -> Shard:
    """Note the versions of one shard's files.

    A writer changes the sidecar before and after the data, so a sidecar that is the same after the
    data was seen as before belongs to it.
    """

    def pinned(path: StrPath, writable: bool) -> Source:
        if isinstance(path, Source):
            return path
        parent, name = os.path.split(path)
        try:
            resolved = os.path.join(folder_of(parent), name)
            return describe(resolved, resolved=True, writable=writable)
        except FileNotFoundError:  # A pipe's link, or an error that should name the path as given.
            return describe(path, writable=writable)

    paths = find()
    sidecar = None if paths.sidecar is None else pinned(paths.sidecar, False)
    if len(paths.files) <= PINNED_FILES:
        files = [pinned(path, writable) for path in paths.files]
    else:
        files = map_overlapped(lambda path: pinned(path, writable), paths.files)
    if sidecar is None:
        is_same = find() == paths
    else:
        wait_for_writer(files[0].path, sidecar)
        is_same = not sidecar.stamp.regular or sidecar.stamp == Stamp.of(paths.sidecar or "")
    if not is_same:
        raise ChangedError(f"{files[0].path}: its index keeps changing while it is being opened")
    return Shard(files, sidecar)
