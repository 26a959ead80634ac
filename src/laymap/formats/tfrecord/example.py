"""`tf.train.Example` and `SequenceExample`, decoded in place: bytes and floats stay views."""

import functools
import re
from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from laymap.errors import FormatError
from laymap.layout import wire
from laymap.layout.wire import Buffer, Span
from laymap.storage import Bytes

Feature: TypeAlias = NDArray[np.int64] | NDArray[np.float32] | list[Bytes]
Example: TypeAlias = dict[str, Any]
"""Each name's `Feature`, or for a SequenceExample's feature list a list of them."""
_Pending: TypeAlias = tuple[Example, str, bytes]
"""A feature whose integers are still packed; those of a batch are decoded together."""

_FEATURES, _FEATURE_LISTS = wire.tag(1), wire.tag(2)
_NAME, _VALUE = wire.tag(1), wire.tag(2)
_BYTES, _FLOATS, _INTEGERS = _KINDS = wire.tag(1), wire.tag(2), wire.tag(3)
_ITEM = wire.tag(1)
"""The only field of Features, FeatureLists, FeatureList and the three kinds of list."""

_MAX_LABEL_BYTES = 2
_label = functools.lru_cache(maxsize=1 << 12)(wire.varints)
"""Small integers recur, and copying their array is quicker than making it."""

_FLOAT32 = np.dtype("<f4")
_LENGTH = rb"[\x80-\xff]{0,4}+[\0-\x7f]"
_match_head = re.compile(
    rb"\n%b\n%b[^\x12]*+\x12%b[\n\x12\x1a](?:\0|%b\n%b)" % ((_LENGTH,) * 5)
).match
"""What may be all of a map entry before its values: the tags and lengths, around the name."""


def parse_examples(payloads: Iterable[Bytes], wanted: frozenset[str] | None) -> list[Example]:
    """Decode the features of some records that are `wanted`, or all.

    Raises:
        FormatError: A record is neither an Example nor a SequenceExample.
    """
    examples = []
    pending: list[_Pending] = []
    for payload in payloads:
        example = _parse_usual(payload, wanted, pending)
        examples.append(_parse_any(payload, wanted) if example is None else example)
    if pending:
        decoded = wire.varint_runs([packed for _, _, packed in pending])
        for (example, name, packed), values in zip(pending, decoded, strict=True):
            if example[name] is packed:  # Otherwise a later entry had the same name.
                example[name] = values
    return examples


def _parse_usual(
    payload: Bytes, wanted: frozenset[str] | None, pending: list[_Pending]
) -> Example | None:
    """An Example as writers lay it out, with one run of values in each feature; or else None.

    The same heads recur in record after record, so each is parsed once and then looked up.
    """
    buffer = payload.data
    example: Example = {}
    stop = len(buffer)
    try:
        length, at = wire.varint(buffer, 1)
    except (IndexError, FormatError):
        return None
    if buffer[0] != _FEATURES or at + length != stop:
        return None
    while at < stop:
        match = _match_head(buffer, at)
        if match is None or (head := _parse_head(match[0])) is None:
            return None
        name, kind, size, entry_size = head
        if (end := at + entry_size) > stop:
            return None
        if wanted is None or name in wanted:
            value: Feature | bytes
            if size is None:
                entry = wire.message(buffer, [(wire.varint(buffer, at + 1)[1], end)])
                value = _feature(payload, entry[_VALUE])
            elif kind == _BYTES:
                value = [payload[end - size : end]]
            elif kind == _FLOATS:
                value = np.ndarray(size >> 2, _FLOAT32, payload, end - size)
            elif size <= _MAX_LABEL_BYTES:
                value = _label(buffer[end - size : end].tobytes()).copy()
            else:
                value = buffer[end - size : end].tobytes()
                pending.append((example, name, value))
            example[name] = value
        at = end
    return example


@functools.lru_cache(maxsize=1 << 12)
def _parse_head(head: bytes) -> tuple[str, int, int | None, int] | None:
    """An entry's name, its kind, the size of its values if they are one run, and its own size."""
    size, at = wire.varint(head, 1)
    end = at + size
    size, at = wire.varint(head, at + 1)
    name_end = head.index(_VALUE, at)
    name = wire.text(head, [(at, name_end)])
    value_size, kind_at = wire.varint(head, name_end + 1)
    if at + size != name_end or kind_at + value_size != end:
        return None
    kind = head[kind_at]
    size, at = wire.varint(head, kind_at + 1)
    if at + size == end and at < len(head):
        size, at = wire.varint(head, at + 1)
        if at + size == end and not (kind == _FLOATS and size % _FLOAT32.itemsize):
            return name, kind, size, end
    return name, kind, None, end


def _parse_any(payload: Bytes, wanted: frozenset[str] | None) -> Example:
    buffer = payload.data
    fields = wire.message(buffer, [(0, len(buffer))])
    if others := fields.keys() - {_FEATURES, _FEATURE_LISTS}:
        raise FormatError(
            expected="an Example or a SequenceExample",
            found=f"a message with field {min(others) >> 3}",
            hint="tfrecord.open gives the bytes of any record",
        )
    example: Example = {
        name: _feature(payload, spans) for name, spans in _map(buffer, fields[_FEATURES], wanted)
    }
    lists = {
        name: [_feature(payload, [step]) for step in wire.message(buffer, spans)[_ITEM]]
        for name, spans in _map(buffer, fields[_FEATURE_LISTS], wanted)
    }
    if both := example.keys() & lists.keys():
        raise FormatError(
            f"{min(both)!r} names both a context feature and a feature list",
            hint="leave it out of features=, or parse the bytes that tfrecord.open gives",
        )
    return example | lists


def _map(
    buffer: Buffer, spans: list[Span], wanted: frozenset[str] | None
) -> Iterator[tuple[str, list[Span]]]:
    for span in wire.message(buffer, spans)[_ITEM]:
        entry = wire.message(buffer, [span])
        name = wire.text(buffer, entry[_NAME])
        if wanted is None or name in wanted:
            yield name, entry[_VALUE]


def _feature(payload: Bytes, spans: list[Span]) -> Feature:
    buffer = payload.data
    fields = wire.message(buffer, spans)
    if len(fields) == 1:
        [(kind, lists)] = fields.items()
    else:  # The kinds are a `oneof`: each discards what others came before it.
        _, (before, _), (_, kind) = sorted((fields[kind][-1:], kind) for kind in _KINDS)
        lists = [span for span in fields[kind] if [span] > before]
    if kind not in _KINDS or not lists:
        return []
    values = wire.message(buffer, lists)
    if kind == _BYTES:
        return [payload[start:stop] for start, stop in values[_ITEM]]
    if kind == _INTEGERS:
        return wire.varints(wire.joined(buffer, wire.runs(values, 1, wire.VARINT)))
    runs = wire.runs(values, 1, wire.FIXED32)
    if any((stop - start) % _FLOAT32.itemsize for start, stop in runs):
        raise FormatError("a list of floats ends inside a value", offset=runs[0][0])
    pieces = [payload[start:stop] for start, stop in runs] or [payload[:0]]
    return (pieces[0] if len(pieces) == 1 else np.concatenate(pieces)).view(_FLOAT32)
