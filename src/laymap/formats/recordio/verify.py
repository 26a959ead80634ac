"""`laymap.check` for RecordIO: every frame, the index against the data, and face counts."""

from collections.abc import Iterator
from typing import Any, cast

import numpy as np

from laymap.errors import FormatError
from laymap.formats.recordio.container import IndexOption, files_of, index_files, open_catalog
from laymap.formats.recordio.faces import declared_counts
from laymap.formats.recordio.frames import Offsets
from laymap.formats.recordio.images import ImageStore, images_of
from laymap.formats.recordio.reader import RecordFile
from laymap.formats.recordio.resync import Run, is_among, walk
from laymap.records import Paths
from laymap.records.catalog import Catalog
from laymap.records.inspection import MAX_LISTED, repeated_keys
from laymap.records.keys import key_bits, keys_of
from laymap.storage import Source


def check(paths: Paths, index: IndexOption = None, **options: Any) -> Iterator[FormatError]:
    """List all that is wrong with a record set.

    Args:
        paths: As for `open`, and so are `index` and `options`.

    Yields:
        An error for each problem; none for a sound set.
    """
    files = files_of(paths)
    catalog, refusal = None, None
    try:
        catalog = open_catalog(files, index, **options)
    except FormatError as error:
        refusal = error.with_traceback(None)
    listed = np.sort(catalog.spans[:, 0]) if catalog else np.empty(0, np.int64)
    starts, reported = [listed[:0]], set()
    for number, path in enumerate(files):
        file = Source.open(path) if options.get("mmap", True) else Source.positioned(path)
        base = int(catalog.joined.placement.bases[number]) if catalog else 0
        low, high = listed.searchsorted([base, base + file.size])
        for found in _frames(RecordFile(file), listed[low:high] - base):
            if isinstance(found, FormatError):
                reported.add((found.path, found.offset))
                yield found
            else:
                starts.append(found + base)
    if refusal is not None and (refusal.path, refusal.offset) not in reported:
        yield refusal
    if catalog is not None:
        if index_files(catalog):
            yield from _index_problems(catalog, listed, np.concatenate(starts))
        if not reported:
            yield from _face_problems(catalog, str(files[0]))


def _frames(reader: RecordFile, listed: Offsets) -> Iterator[Offsets | FormatError]:
    count = damaged = 0
    for found in walk(reader, listed):
        if isinstance(found, Run):
            count += len(found.offsets)
            yield found.offsets
            continue
        found.error.field = f"record {count + damaged}"
        if (damaged := damaged + 1) <= MAX_LISTED:
            yield found.error
    if damaged > MAX_LISTED:
        yield FormatError(f"{damaged - MAX_LISTED:,} more places are damaged", path=reader.path)


def _index_problems(catalog: Catalog, listed: Offsets, starts: Offsets) -> Iterator[FormatError]:
    def problem(addresses: Offsets, what: str) -> FormatError:
        number, offset = catalog.joined.locate(int(addresses[0]))
        return FormatError(what, path=catalog.files[number].path, offset=offset)

    if len(astray := listed[~is_among(listed, starts)]):
        yield problem(astray, f"the index lists {len(astray):,} offsets that are no sound record")
    if len(left_out := starts[~is_among(starts, listed)]):
        yield problem(
            left_out, f"the index leaves out {len(left_out):,} of {len(starts):,} records"
        )
    # Files with an index each may well number their records alike.
    for rows in catalog.rows_by_shard():
        for place, what in repeated_keys(keys_of(catalog.index, rows)):
            yield problem(catalog.spans[rows[place]], what)


def _face_problems(catalog: Catalog, path: str) -> Iterator[FormatError]:
    images = images_of(catalog, path)
    if not images.is_face_set:
        return

    def disagreement(what: str, declared: object, found: object) -> FormatError:
        problem = f"the face set's counts disagree on {what}"
        return FormatError(problem, path=images.paths[0], expected=declared, found=found)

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
    store = cast(ImageStore, images._store)
    metas = np.intersect1d(store.hidden, store.find(0)).astype(np.int64)
    if (
        len(images.paths) == 1
        and index_files(catalog)
        and len(metas)
        and images.keys.dtype == np.int64
    ):
        _, _, (stated, *_) = store.heads.read(metas, 2)
        identities = key_bits(catalog.index, np.setdiff1d(store.hidden, metas))
        first = int(identities.min(initial=1 << 62)) if len(identities) else len(images) + 1
        actual = [first, first + len(identities)]
        if not np.array_equal(stated, np.array(actual, np.float32)):
            yield disagreement("the identities' keys", f"{stated} as key 0 says", actual)
        elif first != len(images) + 1:
            declared = f"{first - 1:,}, with the keys from 1, as key 0 says"
            yield disagreement("images", declared, f"{len(images):,}")
