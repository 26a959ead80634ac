"""`laymap.check` for record sets: every frame, the index against the data, and face counts."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from laymap.errors import FormatError
from laymap.formats.recordio.catalog import Catalog, IndexOption
from laymap.formats.recordio.faces import declared_counts, hidden_rows
from laymap.formats.recordio.frames import Offsets
from laymap.formats.recordio.header import unpack_image
from laymap.formats.recordio.images import images_of
from laymap.formats.recordio.keys import keys_of
from laymap.formats.recordio.paths import Paths, expand
from laymap.formats.recordio.salvage import Run, is_among, walk
from laymap.formats.recordio.shard import Shard
from laymap.storage.random_access import RandomAccessFile

MAX_LISTED = 100
"""Damaged places listed for one file; the rest are counted."""


def check(paths: Paths, index: IndexOption = None, **options: Any) -> Iterator[FormatError]:
    """List all that is wrong with a record set. Options are those of `open`."""
    files = expand(paths)
    catalog, refusal = None, None
    try:
        catalog = Catalog(files, index, **options)
    except FormatError as error:
        refusal = error.with_traceback(None)
    starts, base, reported = [np.empty(0, np.int64)], 0, set()
    for path in files:
        shard = Shard(RandomAccessFile(path, mmap=options.get("mmap", True), writable=False))
        ascending = catalog.ascending if catalog else starts[0]
        low, high = ascending.searchsorted([base, base + shard.size])
        for found in _frames(shard, ascending[low:high] - base):
            if isinstance(found, FormatError):
                reported.add((found.path, found.offset))
                yield found
            else:
                starts.append(found + base)
        base += shard.size
    if refusal is not None and (refusal.path, refusal.offset) not in reported:
        yield refusal
    if catalog is not None:
        yield from _index_problems(catalog, np.concatenate(starts))
        if not reported:
            yield from _face_problems(catalog, str(files[0]))


def _frames(shard: Shard, listed: Offsets) -> Iterator[Offsets | FormatError]:
    count = damaged = 0
    for found in walk(shard, listed):
        if isinstance(found, Run):
            count += len(found.offsets)
            yield found.offsets
            continue
        found.error.field = f"record {count + damaged}"
        if (damaged := damaged + 1) <= MAX_LISTED:
            yield found.error
    if damaged > MAX_LISTED:
        yield FormatError(f"{damaged - MAX_LISTED:,} more places are damaged", path=shard.path)


def _index_problems(catalog: Catalog, starts: Offsets) -> Iterator[FormatError]:
    def problem(offsets: Offsets, what: str) -> FormatError:
        shard, offset = catalog.shards.locate(int(offsets[0]))
        return FormatError(what, path=shard.path, offset=offset)

    if not any(catalog.indexes):
        return
    offsets = catalog.offsets
    if len(astray := catalog.ascending[~is_among(catalog.ascending, starts)]):
        yield problem(astray, f"the index lists {len(astray):,} offsets that are no sound record")
    if len(left_out := starts[~is_among(starts, catalog.ascending)]):
        yield problem(
            left_out, f"the index leaves out {len(left_out):,} of {len(starts):,} records"
        )
    keys = np.asarray(keys_of(catalog.index, range(catalog.index.count)))
    # Files with an index each may well number their records alike.
    groups = (
        catalog.shards.grouped(offsets) if len(catalog.indexes) > 1 else [(None, slice(None), 0)]
    )
    for _, places, _ in groups:
        distinct, counts = np.unique(keys[places], return_counts=True)
        if len(repeated := distinct[counts > 1].tolist()):
            yield problem(
                offsets[places][keys[places] == repeated[0]],
                f"the index repeats {len(repeated):,} keys, such as {repeated[0]!r}; "
                "by_key gives only the last record of each",
            )


def _face_problems(catalog: Catalog, path: str) -> Iterator[FormatError]:
    images = images_of(catalog, path)
    if not images.is_face_set:
        return

    def disagreement(what: str, declared: object, found: object) -> FormatError:
        problem = f"the face set's counts disagree on {what}"
        return FormatError(problem, path=catalog.paths[0], expected=declared, found=found)

    classes, count = declared_counts(path) or (None, None)
    try:
        found_classes = int(images.labels.max(initial=-1)) + 1
    except FormatError as error:
        yield error
        return
    if classes not in (None, found_classes):
        yield disagreement("classes", f"{classes:,} as `property` says", f"{found_classes:,}")
    if count not in (None, len(images)):
        yield disagreement("images", f"{count:,} as `property` says", f"{len(images):,}")
    hidden = hidden_rows(catalog, is_declared=True)
    if len(catalog.paths) == 1 and any(catalog.indexes):
        for row in np.intersect1d(hidden, catalog.finder.rows(0)).astype(int):
            shard, offset = catalog.shards.locate(int(catalog.offsets[row]))
            _, stated, _, _ = unpack_image(shard.read(offset)[0], shard.order)
            actual = [len(images) + 1, len(images) + len(hidden)]
            if not np.array_equal(stated, np.array(actual, np.float32)):
                yield disagreement("the identities' keys", f"{stated} as key 0 says", actual)
