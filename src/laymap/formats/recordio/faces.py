"""InsightFace sets, which keep records about the set among their images.

Key 0 holds the range of the identity records, and each of those the range of one person's images.
All have two labels and no body. The ranges are float32 and so only approximate in a large set.
"""

import bisect
import os

import numpy as np

from laymap.errors import FormatError
from laymap.formats.recordio.catalog import Catalog
from laymap.formats.recordio.frames import FRAME_BYTES, Offsets
from laymap.formats.recordio.header import HEADER_BYTES, headers_in, unpack_image
from laymap.formats.recordio.index import KeyKind
from laymap.formats.recordio.keys import Selection, key_bits
from laymap.formats.recordio.shard import Shard
from laymap.layout import array, i64, layout, text_lines
from laymap.storage import Source

_META_BYTES = HEADER_BYTES + 8
_MAX_STRAYS = 64


@layout(byte_order="=")
class Faces:
    """The index rows that are no images."""

    count: int = i64()
    hidden: Offsets = array(np.int64, count)


def hidden_rows(catalog: Catalog, is_declared: bool) -> Offsets:
    """Find the meta and identity records, in a few reads for each file that has an index.

    Without a meta record there are none, unless the set `is_declared` to be a face set.
    """

    def build() -> Faces:
        rows, keys = np.arange(catalog.index.count), key_bits(catalog.index)
        found = [
            rows[places][
                _hidden_places(catalog, keys, shard.unmapped(), rows[places], offsets, is_declared)
            ]
            for shard, places, offsets in catalog.shards.grouped(catalog.offsets)
        ]
        hidden = np.sort(np.concatenate([rows[:0], *found]))
        # Records that hold only labels, with no image among them, are no face set.
        return Faces(hidden=hidden if len(hidden) < len(rows) else hidden[:0])

    return np.asarray(catalog.derived(Faces, build, 8 * catalog.index.count, is_declared).hidden)


def image_rows(count: int, hidden: Offsets) -> Selection:
    """The other rows: a range, which takes no memory, when they lie together as they usually do."""
    leading = int(np.count_nonzero(hidden == np.arange(len(hidden))))
    stop = count - (len(hidden) - leading)
    if leading == len(hidden) or hidden[leading] == stop:
        return range(leading, stop)
    return np.delete(np.arange(count), hidden)


def _hidden_places(
    catalog: Catalog,
    all_keys: Offsets,
    shard: Shard,
    rows: Offsets,
    offsets: Offsets,
    is_declared: bool,
) -> Offsets:
    def bodiless(place: int) -> tuple[int, int] | None:
        """The label count and id of a record with a header and nothing else."""
        offset = int(offsets[place])
        try:
            if shard.parts(offset)[1] - offset > 2 * _META_BYTES:
                return None
            body, label, id, _ = unpack_image(shard.read(offset)[0], shard.order)
        except FormatError:  # Reading it as an image will say what is wrong.
            return None
        return None if len(body) else (np.size(label), id)

    def is_meta(place: int) -> bool:
        return (bodiless(place) or (0,))[0] == 2

    def small_places() -> Offsets:
        return np.flatnonzero(catalog.gaps(rows) <= FRAME_BYTES + _META_BYTES)

    if not any(catalog.indexes) or catalog.index.key_kind > KeyKind.SIGNED:
        # Header ids stand in for the keys.
        small = small_places()
        headers, bodies = headers_in(
            *catalog.shards.heads(catalog.offsets[rows[small]], HEADER_BYTES)
        )
        empty = bodies == 0
        has_meta = (empty & (headers["flag"] == 2) & (headers["id"] == 0)).any()
        return small.compress(empty) if has_meta or is_declared else small[:0]
    keys = all_keys[rows]
    zeros = np.flatnonzero(keys == 0)
    meta = zeros if len(zeros) and is_meta(zeros[-1]) else zeros[:0]
    if not len(meta) and not is_declared:
        return meta
    # Identities have the highest keys, so bisection finds the first exactly.
    by_key = keys.argsort(kind="stable")
    by_key = by_key[keys[by_key] != 0]
    hidden = np.append(meta, by_key[bisect.bisect_left(by_key, True, key=is_meta) :])
    strays = np.setdiff1d(small_places(), hidden)
    if len(strays) <= _MAX_STRAYS:
        hidden = np.append(hidden, strays[[bodiless(place) is not None for place in strays]])
    return hidden


def declared_counts(path: str) -> tuple[int, int | None] | None:
    """The classes, and the images if given, in the `property` file beside a face set."""
    place = os.path.join(os.path.dirname(path), "property")
    if not os.path.isfile(place):
        return None
    lines = [line.strip() for _, line in text_lines(Source.open(place))]
    shape = [field.strip() for field in lines[0].split(b",")] if lines else []
    if len(shape) != 3 or not all(field.isdigit() and len(field) < 19 for field in shape):
        return None
    has_count = len(lines) > 1 and lines[1].isdigit() and len(lines[1]) < 19
    return int(shape[0]), int(lines[1]) if has_count else None
