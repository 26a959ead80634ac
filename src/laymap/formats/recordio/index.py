"""A set's offsets and keys in binary, as the cache keeps them: nothing is parsed on reopening."""

import enum
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from laymap.errors import FormatError, TruncatedError
from laymap.formats.recordio.frames import FRAME_BYTES, Offsets
from laymap.formats.recordio.idx import Listing, parse_index
from laymap.formats.recordio.scan import scan, scan_offsets, starts_around
from laymap.formats.recordio.shards import Shards
from laymap.layout import array, i64, layout, when
from laymap.storage import Bytes
from laymap.storage.random_access import RandomAccessFile

_SAMPLED_RECORDS = 9
_MIN_HINT_LIMIT = 1 << 12


class KeyKind(enum.IntEnum):
    COUNTING = 0
    SIGNED = 1
    UNSIGNED = 2
    TEXT = 3
    WIDE = 4
    """Integers that no one 64-bit type holds, kept as text."""


@layout(byte_order="=")
class Index:
    """Records in the order of their positions. Offsets count through the joined files."""

    count: int = i64()
    key_kind: int = i64()
    key_count: int = i64()
    text_size: int = i64()
    is_ascending: int = i64()
    hint_limit: int = i64()
    """The most to fetch ahead for one record: an index may leave out what follows it."""
    offsets: Offsets = array(np.int64, count)
    keys: NDArray[np.int64] = array(np.int64, key_count)
    """Each key's bits, or where its text ends; only the first key, if they count up by one."""
    file_order: Offsets | None = when(is_ascending == 0, array(np.int64, count))
    sorted_offsets: Offsets | None = when(is_ascending == 0, array(np.int64, count))
    text: Bytes = array(np.uint8, text_size)


def build_index(
    shards: Shards, indexes: Sequence[RandomAccessFile | None], key_type: type | None
) -> Index:
    """Join the text indexes, one for each file or one for all, scanning the files that lack one."""
    keys, offsets, count = [], [], 0
    is_joint = len(indexes) < len(shards.members)
    for (shard, base), file in zip(shards, indexes, strict=False):
        if file is None:
            listed = np.concatenate([np.empty(0, np.int64), *scan_offsets(shard)])
            keys.append(np.arange(count, count + len(listed)))
        else:
            listing = parse_index(file.whole(), key_type)
            covered = shards if is_joint else Shards([shard.file])
            _refuse_ragged_files(listing, covered)
            _verify(listing, covered)
            listed = listing.offsets
            keys.append(listing.keys)
        offsets.append(listed + base if base else listed)
        count += len(listed)
    return _assemble(shards, _joined(offsets), keys, key_type)


def build_share(shards: Shards, rank: int, world_size: int) -> Index:
    """Index the records whose first byte lies in one of `world_size` equal byte ranges."""
    step = (-(-shards.size // world_size) + 3) & ~3
    offsets = [np.empty(0, np.int64)]
    for shard, base in shards:
        low, high = max(rank * step - base, 0), min((rank + 1) * step - base, shard.size)
        if low < high:
            (_, start), (_, stop) = starts_around(shard, low), starts_around(shard, high)
            runs = [(offsets[0], start), *scan(shard, start, stop)]
            offsets += [found + base for found, _ in runs]
            if runs[-1][1] != stop:
                raise FormatError(
                    "a payload holds what looks like records, so byte ranges cannot be trusted",
                    path=shard.path,
                    offset=stop,
                    hint="use open(...).partition(), which follows the lengths from the start",
                )
    joined = np.concatenate(offsets)
    return _assemble(shards, joined, [np.arange(len(joined))], None)


def _joined(arrays: Sequence[NDArray[Any]]) -> NDArray[Any]:
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)


def _assemble(
    shards: Shards, offsets: Offsets, keys: Sequence[NDArray[Any]], key_type: type | None
) -> Index:
    file_order = None if (offsets[:-1] < offsets[1:]).all() else offsets.argsort(kind="stable")
    kind, stored_keys, text = _stored_keys(keys, key_type)
    largest = max((size or 0 for size in _sampled_sizes(shards, offsets)), default=0)
    return Index(
        key_kind=kind,
        is_ascending=file_order is None,
        hint_limit=max(8 * largest, _MIN_HINT_LIMIT),
        offsets=offsets,
        keys=stored_keys,
        file_order=file_order,
        sorted_offsets=None if file_order is None else offsets[file_order],
        text=np.frombuffer(text, np.uint8),
    )


def _stored_keys(
    parts: Sequence[NDArray[Any]], key_type: type | None
) -> tuple[KeyKind, NDArray[np.int64], bytes]:
    if key_type is not str and all(part.dtype != object for part in parts):
        signed = all(part.dtype == np.int64 for part in parts)
        if signed or all(part.min(initial=0) >= 0 for part in parts):
            bits = _joined([part.view(np.int64) for part in parts])
            counts_up = len(bits) and int(bits[-1]) - int(bits[0]) == len(bits) - 1
            if signed and counts_up and (bits[:-1] < bits[1:]).all():
                return KeyKind.COUNTING, bits[:1], b""
            return KeyKind.SIGNED if signed else KeyKind.UNSIGNED, bits, b""
    texts = [
        key if isinstance(key, bytes) else b"%d" % key for part in parts for key in part.tolist()
    ]
    is_wide = key_type is not str and all(map(re.compile(rb"0|-?[1-9]\d{0,99}").fullmatch, texts))
    if is_wide and all(len(text) < 19 for text in texts):
        return _stored_keys([np.fromiter(map(int, texts), np.int64, len(texts))], int)
    ends = np.cumsum(np.fromiter(map(len, texts), np.int64, len(texts)))
    return KeyKind.WIDE if is_wide else KeyKind.TEXT, ends, b"".join(texts)


def _sampled_sizes(shards: Shards, offsets: Offsets) -> list[int | None]:
    """The stored sizes of a few evenly spaced records; None where no record starts."""
    sizes: list[int | None] = []
    for offset in offsets[:: -(-len(offsets) // _SAMPLED_RECORDS) or 1].tolist():
        shard, within = shards.locate(offset)
        try:
            sizes.append(shard.unmapped().parts(within)[1] - within)
        except TruncatedError:
            sizes.append(0)
        except FormatError:
            sizes.append(None)
    return sizes


def _refuse_ragged_files(listing: Listing, shards: Shards) -> None:
    """A size that is no multiple of 4 proves a cut, with no record read."""
    for shard, base in shards:
        if shard.size % 4:
            before = np.where(listing.offsets < base + shard.size, listing.offsets, -1)
            row = int(before.argmax()) if len(before) else 0
            raise TruncatedError(
                path=shard.path,
                field=f"record {row}",
                offset=max(int(before.max(initial=0)) - base, 0),
                expected="a file size that is a multiple of 4",
                found=f"{shard.size:,}",
                hint="is it cut short? `laymap repair` saves the rest",
            )


def _verify(listing: Listing, shards: Shards) -> None:
    """Check every offset against the data's size, and a few against its content."""
    keys, offsets, lines = listing
    are_sizes = len(keys) > 1 and keys.dtype == np.int64 and keys[0] == 0 < offsets[0]
    if are_sizes and (keys[1:] == keys[:-1] + offsets[:-1]).all():
        raise FormatError(
            "this is a TFRecord index (offset and size), not a RecordIO one (key and offset)",
            path=lines.source.path,
            hint="pass index=False, or build one with `laymap index`",
        )
    if not len(offsets):
        return
    data = shards.members[-1].path
    rebuild = "rebuild it with `laymap index --force`"
    if offsets.min() < 0:
        row = int((offsets < 0).argmax())
        found = offsets.view(np.uint64)[row]
        raise lines.error(row, f"record {row} has the impossible offset {found}", hint=rebuild)
    if np.bitwise_or.reduce(offsets) & 3:
        row = int((offsets & 3).astype(bool).argmax())
        problem = f"no record of {data} can start at byte {offsets[row]}"
        raise lines.error(
            row, problem, hint=f"the index belongs to another file, or is cut short; {rebuild}"
        )
    last = shards.size - FRAME_BYTES
    inside = offsets if offsets.max() <= last else offsets[offsets <= last]
    # Offset 0 fits every file, so it is no evidence.
    sizes = _sampled_sizes(shards, inside[1:] if len(inside) > 1 and not inside[0] else inside)
    if sizes.count(None) > max(len(sizes) // 2, 1):
        problem = f"the index belongs to another file: most of its offsets are no records of {data}"
        raise FormatError(problem, path=lines.source.path, hint=rebuild)
    if len(inside) < len(offsets):
        row = int((offsets > last).argmax())
        raise TruncatedError(
            f"the index {lines.source.path} is longer than the data",
            path=data,
            field=f"record {row}",
            offset=int(offsets[row]) - shards.bases[-1],
            hint="the index belongs to another file, or this one is cut short: see `laymap repair`",
        )
