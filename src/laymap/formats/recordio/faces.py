"""InsightFace sets, which keep records about the set among their images.

Key 0 holds the range of the identity records, and each of those the range of one person's images.
All have two labels and no body. The ranges are float32 and so only approximate in a large set.
"""

import bisect
import os

import numpy as np
from numpy.typing import NDArray

from laymap.errors import FormatError
from laymap.formats.recordio.container import index_files
from laymap.formats.recordio.frames import FRAME_BYTES, Offsets
from laymap.formats.recordio.header import HEADER_BYTES, unpack_image
from laymap.formats.recordio.heads import Heads
from laymap.layout import Layout, array, i64, layout, text_lines
from laymap.records.index import KeyKind
from laymap.records.keys import key_bits
from laymap.records.selection import Selection
from laymap.storage import Source

_META_BYTES = FRAME_BYTES + HEADER_BYTES + 8
_SAMPLED_RECORDS = 32
_MAX_READ_RECORDS = 256


@layout(byte_order="=")
class Faces(Layout):
    """The index rows that are no images."""

    count: int = i64()
    hidden: Offsets = array(np.int64, count)


def hidden_rows(heads: Heads, is_declared: bool) -> Offsets:
    """Find the records without a body, from the index and a bounded number of reads.

    Without a meta record none is hidden, unless the set `is_declared` to be a face set.
    """

    catalog = heads.catalog

    def build() -> Faces:
        hidden = _bodiless_rows(heads, is_declared)
        # Records that hold only labels, with no image among them, are no face set.
        return Faces(hidden=hidden if len(hidden) < catalog.index.count else hidden[:0])

    return np.asarray(catalog.derived(Faces, build, 8 * catalog.index.count, is_declared).hidden)


def image_rows(count: int, hidden: Offsets) -> Selection:
    """The other rows: a range, which takes no memory, when they lie together as they usually do."""
    leading = int(np.count_nonzero(hidden == np.arange(len(hidden))))
    stop = count - (len(hidden) - leading)
    if leading == len(hidden) or hidden[leading] == stop:
        return range(leading, stop)
    return np.delete(np.arange(count), hidden)


def _bodiless_rows(heads: Heads, is_declared: bool) -> Offsets:
    catalog, is_indexed = heads.catalog, bool(index_files(heads.catalog))

    def header_alone(row: int) -> tuple[int, int] | None:
        """The label count and id of a record with a header and nothing else."""
        number, offset = catalog.joined.locate(int(catalog.spans[row, 0]))
        reader = heads.reader(number).unmapped()
        try:
            if reader.parts(offset)[1] - offset > 2 * _META_BYTES:
                return None
            body, label, id, _ = unpack_image(reader.payload(offset), reader.order)
        except FormatError:  # Reading it as an image will say what is wrong.
            return None
        return None if len(body) else (np.size(label), id)

    def is_range(row: int) -> bool:
        return (header_alone(row) or (0,))[0] == 2

    # No image fits in the bytes of such a record, so the index alone nearly tells them all.
    is_suspect = heads.payloads.gaps(np.arange(catalog.index.count)) <= _META_BYTES
    has_keys = is_indexed and catalog.index.key_kind <= KeyKind.SIGNED
    keys = key_bits(catalog.index) if has_keys else np.empty(0, np.int64)
    zeros = np.flatnonzero(keys == 0)
    if len(zeros) == 1 and is_range(zeros[0]):
        # An index that skips records hides their sizes, but identities have the highest keys.
        by_key = keys.argsort(kind="stable")
        by_key = by_key[keys[by_key] != 0]
        is_suspect[by_key[bisect.bisect_left(by_key, True, key=is_range) :]] = True
        is_suspect[zeros] = True
        is_declared = True
    suspects = np.flatnonzero(is_suspect)
    if is_indexed and len(suspects) > _MAX_READ_RECORDS:
        ends = filter(None, map(header_alone, _spread(_run_ends(is_suspect))))
        if not is_declared and not _are_face_ids([id for labels, id in ends if labels == 2]):
            return suspects[:0]
        if all(map(header_alone, _spread(suspects))):
            return suspects
    # They are few, or a scan has read them already, or tiny bodies lie among them.
    try:
        headers, bodies, _ = heads.read(suspects)
    except FormatError:  # Damage must not keep the sound images from opening.
        alone = suspects.compress([header_alone(row) is not None for row in suspects.tolist()])
        return alone if is_declared else alone[:0]
    has_meta = _are_face_ids(headers["id"][(bodies == 0) & (headers["flag"] == 2)].tolist())
    return suspects.compress(bodies == 0) if is_declared or has_meta else suspects[:0]


def _are_face_ids(ids: list[int]) -> bool:
    """Whether ranges include the meta record and an identity; alone, 0 is just the default id."""
    return 0 in ids and any(ids)


def _run_ends(is_suspect: NDArray[np.bool_]) -> Offsets:
    """Builders put the meta record first or last among the records without a body."""
    padded = np.pad(is_suspect, 1)
    return np.flatnonzero(is_suspect & ~(padded[:-2] & padded[2:]))


def _spread(rows: Offsets) -> list[int]:
    """A bounded number of rows, evenly spaced, with the first and the last."""
    places = np.linspace(0, len(rows) - 1, min(len(rows), _SAMPLED_RECORDS)).round().astype(int)
    return list(rows[places].tolist())


def require_one_set(heads: Heads, hidden: Offsets, paths: list[str]) -> None:
    """Refuse the files of several face sets, which each number their people from 0."""
    folders = {os.path.dirname(path): path for path in reversed(paths)}
    sets = sorted({_property_file(path): path for path in folders.values()}.values())
    if len(sets) == 1 and len(set((owners := heads.owners(hidden)).tolist())) > 1:
        is_end = np.pad(np.diff(hidden) != 1, 1, constant_values=True)
        is_end[1:-1] |= np.diff(owners) != 0
        ends = np.flatnonzero(is_end[:-1] | is_end[1:])
        has_meta = heads.read(hidden[ends])[0]["id"] == 0
        sets = [paths[number] for number in sorted(set(owners[ends][has_meta].tolist()))]
    if len(sets) > 1:
        raise FormatError(
            f"it and {sets[0]} are of different face sets, so one class would hold several people",
            path=sets[1],
            hint="open each by itself, and join them with laymap.concat(sets, offset_labels=True)",
        )


def _property_file(path: str) -> str | None:
    folders = (os.path.dirname(file) for file in (path, os.path.realpath(path)))
    places = (os.path.join(os.path.realpath(folder), "property") for folder in folders)
    return next(filter(os.path.isfile, places), None)


def declared_counts(path: str) -> tuple[int, int | None] | None:
    """The classes, and the images if given, in the `property` file beside a face set."""
    place = _property_file(path)
    lines = [line.strip() for _, line in text_lines(Source.open(place))] if place else []
    shape = [field.strip() for field in lines[0].split(b",")] if lines else []
    if len(shape) != 3 or not all(field.isdigit() and len(field) < 19 for field in shape):
        return None
    has_count = len(lines) > 1 and lines[1].isdigit() and len(lines[1]) < 19
    return int(shape[0]), int(lines[1]) if has_count else None
