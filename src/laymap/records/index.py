"""Where a set's records lie, in binary, as the cache keeps it: nothing is parsed on reopening."""

import enum
import itertools
import json
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from laymap.errors import FormatError, TruncatedError, refuse_placeholder
from laymap.layout import Layout, array, i64, layout
from laymap.layout.strings import encode_each
from laymap.records.container import Container, Entries, Shard
from laymap.storage import Bytes
from laymap.storage.joined import Placement
from laymap.storage.scratch import refuse_compressed

Numbers: TypeAlias = NDArray[np.int64]

_MAX_ALIGNMENT = 8
_NONE: Numbers = np.empty(0, np.int64)


class KeyKind(enum.IntEnum):
    POSITIONS = -1
    """Only in a shard's index: the keys are the positions that its records get in a set."""
    COUNTING = 0
    SIGNED = 1
    UNSIGNED = 2
    TEXT = 3
    WIDE = 4
    """Integers that no one 64-bit type holds, kept as text."""


class Keys(NamedTuple):
    """Some keys as an index stores them."""

    kind: KeyKind
    numbers: Numbers
    text: bytes | Bytes = b""


@layout(byte_order="=")
class Index(Layout):
    """One row for each record. An address is an offset plus its file's base in a `Placement`."""

    count: int = i64()
    width: int = i64(min=1, max=2)
    key_kind: int = i64()
    key_count: int = i64()
    is_ascending: int = i64()
    alignment: int = i64()
    """A power of two, of which every address is a multiple."""
    column_count: int = i64()
    has_classes: int = i64()
    field_count: int = i64()
    bound_count: int = i64()
    file_count: int = i64()
    text_size: int = i64()
    names_size: int = i64()
    spans: Numbers = array(np.int64, count, width, align=16)
    """Each record's address and its end; no end, if frames tell and the next address bounds it."""
    keys: Numbers = array(np.int64, key_count)
    """Each key's bits, or where its text ends; only the first key, if they count up by one."""
    columns: Numbers = array(np.int64, count, column_count)
    """The container's columns, then the class if there is one."""
    field_bounds: Numbers = array(np.int64, bound_count)
    """Where each record's rows of `fields` start, and where the last ones end."""
    fields: Numbers = array(np.int64, field_count, 3)
    """Address, end and name."""
    checksums: Numbers = array(np.int64, file_count)
    """Of the data files and sidecars, so that reopening need not sample each."""
    text: Bytes = array(np.uint8, text_size)
    names: Bytes = array(np.uint8, names_size)
    """The names of the fields and classes, sorted, as JSON."""


class Part(NamedTuple):
    """Rows of an index in the making."""

    spans: Numbers
    keys: Keys
    columns: Numbers
    field_counts: Numbers
    fields: Numbers
    names: list[str]
    has_classes: bool


def index_shard(container: Container[Any], shard: Shard, checksums: list[int]) -> Index:
    """Index one shard, as if its files were a whole set."""
    placement, parts, count = Placement.of(shard.files), [], 0
    try:
        for entries in container.entries(shard):
            parts.append(_part_of(container, shard, placement, entries, count))
            count += len(parts[-1].spans)
    except FormatError as error:
        for source in filter(None, () if count else (shard.sidecar, shard.file)):
            refuse_placeholder(source.path, source.read(0, 64))
            refuse_compressed(source)
        error.path = error.path or shard.file.path
        name, comma, inner = (error.field or "record").partition(",")
        if name == "record" and error.offset is not None:
            error.field = f"record {count}{comma}{inner}"
        raise
    return _assemble(container, parts, placement, checksums)


def join_indexes(
    container: Container[Any],
    indexes: Sequence[Index],
    placements: Sequence[Placement],
    placement: Placement,
) -> Index:
    """Join the indexes of shards, each with its own placement, into that of a set."""
    parts, first_file = [], 0
    for index, own in zip(indexes, placements, strict=True):
        moves = placement.bases[first_file : first_file + len(own.bases)] - own.bases
        first_file += len(own.bases)
        spans, fields = np.asarray(index.spans), np.array(index.fields)
        fields[:, :2] += moves[own.owners_of(fields[:, :1])]
        parts.append(
            Part(
                spans + moves[own.owners_of(spans[:, :1])],
                Keys(KeyKind(index.key_kind), np.asarray(index.keys), np.asarray(index.text)),
                np.asarray(index.columns),
                np.diff(index.field_bounds),
                fields,
                names_of(index),
                bool(index.has_classes),
            )
        )
    checksums = [checksum for index in indexes for checksum in index.checksums.tolist()]
    return _assemble(container, parts, placement, checksums)


def names_of(index: Index) -> list[str]:
    """The names that an index's fields and classes refer to."""
    names: list[str] = json.loads(index.names.tobytes())
    return names


def _part_of(
    container: Container[Any], shard: Shard, placement: Placement, entries: Entries, first: int
) -> Part:
    _require_complete(container, entries)
    offsets = np.asarray(entries.offsets, np.int64)
    files = 0 if entries.files is None else np.asarray(entries.files, np.intp)
    spans = _spans(shard, placement, files, offsets, entries.sizes, first)
    parts = entries.fields
    names = sorted({*(parts.names if parts else ()), *(entries.classes or ())})
    number_of = {name: number for number, name in enumerate(names)}.__getitem__
    columns = [_column(entries.columns[name], name) for name in container.columns]
    if entries.classes is not None:
        columns.append(np.fromiter(map(number_of, entries.classes), np.int64))
    counts, fields = _NONE, np.empty((0, 3), np.int64)
    if parts:
        counts, starts = np.asarray(parts.counts, np.int64), np.asarray(parts.offsets, np.int64)
        owners = files if isinstance(files, int) else files.repeat(counts)
        bounds = _spans(shard, placement, owners, starts, parts.sizes, None)
        fields = np.column_stack([bounds, np.fromiter(map(number_of, parts.names), np.int64)])
    table = np.stack(columns, axis=1) if columns else np.empty((len(offsets), 0), np.int64)
    keys = _stored_keys(entries.keys)
    return Part(spans, keys, table, counts, fields, names, entries.classes is not None)


def _require_complete(container: Container[Any], entries: Entries) -> None:
    """Name a container's own mistakes, which would otherwise fail far from their cause."""
    if not isinstance(entries, Entries):
        raise TypeError(f"`entries` must yield Entries, not {type(entries).__name__}")
    if entries.sizes is None and type(container).frame_reader is Container.frame_reader:
        raise ValueError("`Entries` needs sizes, unless the container has a `frame_reader`")
    if missing := set(container.columns) - set(entries.columns):
        raise ValueError(f"`Entries` lacks the column {min(missing)!r}")
    offsets, sizes, keys, columns, files, _, classes = entries
    members: list[Any] = [offsets, sizes, keys, files, classes, *columns.values()]
    if len({len(member) for member in members if hasattr(member, "__len__")}) > 1:
        raise ValueError("the members of `Entries` must have one value for each record")


def _column(values: ArrayLike, name: str) -> Numbers:
    given = np.asarray(values)
    with np.errstate(invalid="ignore"):
        stored = given.astype(np.int64, copy=False)
    if not np.can_cast(given.dtype, np.int64) and (stored != given).any():
        hint = "keep the bits of other numbers with .view(np.int64)"
        raise FormatError(f"the column {name!r} takes integers that fit int64", hint=hint)
    return stored


def _spans(
    shard: Shard,
    placement: Placement,
    files: Any,
    offsets: Numbers,
    sizes: ArrayLike | None,
    first: int | None,
) -> Numbers:
    """Addresses, once it is certain that each range lies inside its file."""
    bases = placement.bases[files]
    room = placement.ends[files] - bases
    lengths = 0 if sizes is None else np.asarray(sizes, np.int64)
    if len(offsets) and (
        min(offsets.min(), np.min(lengths)) < 0 or (offsets > room - lengths).any()
    ):
        row = int(((offsets < 0) | (lengths < 0) | (offsets > room - lengths)).argmax())
        file = shard.files[int(np.broadcast_to(files, offsets.shape)[row])]
        raise TruncatedError(
            path=file.path,
            field="a field" if first is None else f"record {first + row}",
            offset=int(offsets[row]),
            expected=f"{int(np.broadcast_to(lengths, offsets.shape)[row]):,} bytes",
            found=f"{max(file.size - int(offsets[row]), 0):,} before the end of the file",
            hint="is the file cut short, or is its index another file's?",
        )
    starts = offsets + bases if np.any(bases) else offsets
    return starts[:, None] if sizes is None else np.stack([starts, starts + lengths], axis=1)


def _assemble(
    container: Container[Any], parts: list[Part], placement: Placement, checksums: list[int]
) -> Index:
    """Join some parts. It empties their list, so that the index is never in memory twice."""
    parts[:] = [part for part in parts if len(part.spans)]
    names = sorted({name for part in parts for name in part.names})
    number_of = {name: number for number, name in enumerate(names)}
    has_classes = any(part.has_classes for part in parts)
    columns, fields = [], []
    for part in parts:
        renumbered = np.array([number_of[name] for name in part.names], np.int64)
        columns.append(np.array(part.columns) if has_classes else part.columns)
        fields.append(part.fields)
        fields[-1][:, 2] = renumbered[fields[-1][:, 2]]
        if has_classes:
            columns[-1][:, -1] = renumbered[columns[-1][:, -1]]
    width = min((part.spans.shape[1] for part in parts), default=2)
    counts = _joined([part.field_counts for part in parts], (0,))
    keys, pieces = _joined_keys(parts), [part.spans[:, :width] for part in parts]
    parts.clear()
    spans = _joined(pieces, (0, width))
    starts = spans[:, 0]
    is_ascending = bool((starts[:-1] < starts[1:]).all())
    if width == 1 and not is_ascending:
        ordered = np.sort(starts)
        following = np.append(ordered, placement.ends[-1])[ordered.searchsorted(starts, "right")]
        stops = np.minimum(following, placement.ends[placement.owners_of(starts)])
        spans = np.stack([starts, stops], axis=1)
    bits = int(np.bitwise_or.reduce(starts, initial=_MAX_ALIGNMENT))
    return Index(
        alignment=bits & -bits,
        key_kind=keys.kind,
        is_ascending=is_ascending,
        has_classes=has_classes,
        spans=spans,
        keys=keys.numbers,
        columns=_joined(columns, (0, len(container.columns))),
        field_bounds=np.append(0, counts.cumsum()) if len(counts) else _NONE,
        fields=_joined(fields, (0, 3)),
        checksums=np.array(checksums, np.int64),
        text=np.frombuffer(keys.text, np.uint8),
        names=np.frombuffer(json.dumps(names).encode(), np.uint8),
    )


def _joined(arrays: list[Numbers], empty_shape: tuple[int, ...]) -> Numbers:
    """Concatenate, and drop each array from the list once it is copied."""
    if len(arrays) == 1:
        return arrays.pop()
    stop = sum(map(len, arrays))
    joined = np.empty((stop, *(arrays[0].shape if arrays else empty_shape)[1:]), np.int64)
    while arrays:
        start = stop - len(arrays[-1])
        joined[start:stop], stop = arrays.pop(), start
    return joined


def _stored_keys(keys: NDArray[Any] | Sequence[Any] | None) -> Keys:
    if keys is None or not len(keys):
        return Keys(KeyKind.POSITIONS, _NONE)
    if isinstance(keys, np.ndarray) and keys.dtype.kind in "iu":
        if keys.dtype == np.uint64 and keys.max() >= 1 << 63:
            return Keys(KeyKind.UNSIGNED, keys.view(np.int64))
        return Keys(KeyKind.SIGNED, keys.astype(np.int64, copy=False))
    if isinstance(keys[0], int):
        if all(-(1 << 63) <= key < 1 << 63 for key in keys):
            return Keys(KeyKind.SIGNED, np.array(keys, np.int64))
        return _as_text((b"%d" % key for key in keys), KeyKind.WIDE)
    return _as_text(keys if isinstance(keys[0], bytes) else encode_each(keys), KeyKind.TEXT)


def _as_text(texts: Iterable[bytes], kind: KeyKind) -> Keys:
    listed = list(texts)
    return Keys(
        kind, np.fromiter(map(len, listed), np.int64, len(listed)).cumsum(), b"".join(listed)
    )


def _joined_keys(parts: Sequence[Part]) -> Keys:
    """The keys of all parts, in the narrowest kind that holds them."""
    if all(part.keys.kind == KeyKind.POSITIONS for part in parts):
        return Keys(KeyKind.POSITIONS, _NONE)
    firsts = itertools.accumulate((len(part.spans) for part in parts), initial=0)
    listed = [_listed(part, first) for part, first in zip(parts, firsts, strict=False)]
    kinds = {keys.kind for keys in listed}
    signed = (keys.numbers for keys in listed if keys.kind == KeyKind.SIGNED)
    if max(kinds) == KeyKind.SIGNED or (
        max(kinds) == KeyKind.UNSIGNED and all(numbers.min() >= 0 for numbers in signed)
    ):
        bits = _joined([keys.numbers for keys in listed], (0,))
        spans_count = max(kinds) == KeyKind.SIGNED and int(bits[-1]) - int(bits[0]) == len(bits) - 1
        if spans_count and (bits[:-1] < bits[1:]).all():
            return Keys(KeyKind.COUNTING, bits[:1])
        return Keys(max(kinds), bits)
    texts = [keys if keys.kind >= KeyKind.TEXT else _printed(keys) for keys in listed]
    starts = itertools.accumulate((len(keys.text) for keys in texts), initial=0)
    ends = _joined([keys.numbers + start for keys, start in zip(texts, starts, strict=False)], (0,))
    kind = KeyKind.TEXT if KeyKind.TEXT in kinds else KeyKind.WIDE
    return Keys(kind, ends, b"".join(bytes(keys.text) for keys in texts))


def _listed(part: Part, first: int) -> Keys:
    """A part's keys with a number for each; `first` is the position of its first record."""
    if part.keys.kind > KeyKind.COUNTING:
        return part.keys
    start = first if part.keys.kind == KeyKind.POSITIONS else part.keys.numbers[0]
    return Keys(KeyKind.SIGNED, start + np.arange(len(part.spans)))


def _printed(keys: Keys) -> Keys:
    numbers = keys.numbers.view(np.uint64) if keys.kind == KeyKind.UNSIGNED else keys.numbers
    return _as_text((b"%d" % number for number in numbers.tolist()), KeyKind.WIDE)
