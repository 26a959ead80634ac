"""The stored form of a sendump: quantised mixture weights, senones last."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from laymap.errors import FormatError
from laymap.formats.sphinx.common import read_layout, row_blocks
from laymap.layout import (
    REST,
    ByteOrder,
    array,
    built,
    byte_order_where,
    given,
    i32,
    layout,
    nested,
    raw,
    repeat,
    resolve,
)
from laymap.storage import Source

_SETTING = re.compile(rb"(\w+) +(\d{1,10}(?:\.\d{1,20})?)\s*\0?")
_TITLES = 2


@layout
class Record:
    size: int = i32()
    data: bytes = raw(size)


def _costs(n_stream: int | None, n_density: int, n_column: int) -> NDArray[np.uint8]:
    return array(np.uint8, n_stream or REST, n_density, n_column)


@layout
class Plain:
    """A cost to a byte. The oldest files do not state their streams, and pad their rows."""

    n_stream: int | None = given()
    n_density: int = i32(min=1)
    n_column: int = i32(min=1)
    codes: NDArray[np.uint8] = built(_costs, n_stream, n_density, n_column)


@layout
class Packed:
    """Two indexes into `clusters` to a byte."""

    n_stream: int = given()
    n_density: int = given()
    n_sen: int = given()
    clusters: NDArray[np.uint8] = array(np.uint8, 16)
    codes: NDArray[np.uint8] = array(np.uint8, n_stream, n_density, (n_sen + 1) // 2)


def settings_of(records: tuple[Record, ...]) -> dict[str, float]:
    """The `key number` records. Others are prose, even those that start with a key."""
    matches = (_SETTING.fullmatch(record.data) for record in records[_TITLES:])
    return {match[1].decode(): float(match[2]) for match in matches if match}


def _body(records: tuple[Record, ...], *of_model: int | None) -> Plain | Packed:
    settings = settings_of(records)
    if settings.get("huffman_coded"):
        raise FormatError("Huffman-coded weights are not supported, nor does the decoder read them")
    keys = {"n_stream": "feature_count", "n_density": "mixture_count", "n_sen": "model_count"}
    counts = {
        name: int(settings.get(key, 0)) or known
        for (name, key), known in zip(keys.items(), of_model, strict=True)
    }
    coding = (settings.get("cluster_count", 0), settings.get("cluster_bits", 8))
    if coding == (0, 8):
        return nested(Plain, {"n_stream": counts["n_stream"]})
    if coding not in ((15, 4), (16, 4)):
        raise FormatError(
            expected="cluster_count 0 with cluster_bits 8, or 15 or 16 with 4",
            found="{:g} with {:g}".format(*coding),
        )
    for name, count in counts.items():
        if not count:
            raise FormatError(f"it has no {keys[name]}", hint=f"pass {name}=, or open its model")
    return nested(Packed, counts)


def _is_first_length(length: int, _file_size: int) -> bool:
    return 0 < length < 1000


@layout
class StoredSendump:
    n_stream: int | None = given(None)
    n_density: int | None = given(None)
    n_sen: int | None = given(None)
    order: ByteOrder = byte_order_where(_is_first_length, "a length from 1 to 999")
    records: tuple[Record, ...] = repeat(nested(Record), until=lambda record: not record.size)
    body: Plain | Packed = built(_body, records, n_stream, n_density, n_sen)


@layout
class _SphinxTwo:
    """Four streams; each density has a table of 256 int32, and then a byte for each senone."""

    order: ByteOrder = byte_order_where(_is_first_length, "a length from 1 to 999")
    records: tuple[Record, ...] = repeat(nested(Record), until=lambda record: not record.size)
    n_density: int = i32(min=1)
    n_column: int = i32(min=1)
    rows: NDArray[np.uint8] = array(np.uint8, 4, n_density, n_column + 1024)


def read_sendump(source: Source, **of_model: int | None) -> StoredSendump:
    """Read a sendump. As in the decoder, one with no `cluster_count` is plain.

    The Sphinx-II variant lacks that key too, and only its size tells it apart.
    """
    try:
        stored = read_layout(StoredSendump, source, **of_model)
    except FormatError:
        _refuse_sphinx_two(source)
        raise
    if isinstance(stored.body, Plain) and not stored.body.n_stream:  # Nothing checked its size.
        _refuse_sphinx_two(source)
    return stored


def _refuse_sphinx_two(source: Source) -> None:
    try:
        records = resolve(_SphinxTwo, source).records
    except FormatError:
        return
    if "cluster_count" not in settings_of(records):
        problem = "it is a Sphinx-II sendump, which neither laymap nor the decoder reads"
        raise FormatError(problem, path=source) from None


def plain_sendump(
    shape: tuple[int, ...], costs_of: Callable[[slice], NDArray[np.uint8]], order: ByteOrder
) -> StoredSendump:
    """A sendump for weights of shape (senone, stream, density), quantised some senones at a time.

    It is always plain: the decoder scores a packed one wrongly in a phonetically tied model.
    """
    n_sen, n_stream, n_density = shape
    codes = np.empty((n_stream, n_density, n_sen), np.uint8)
    for senones in row_blocks(shape):
        codes[:, :, senones] = costs_of(senones).transpose(1, 2, 0)
    lines = (
        "BEGIN FILE FORMAT DESCRIPTION",
        "(int32) densities, (int32) senones, then a byte of cost by stream, density and senone",
        "END FILE FORMAT DESCRIPTION",
        "cluster_count 0",
        "codebook_count 1",
        f"feature_count {n_stream}",
    )
    texts = [f"{line}\0".encode() for line in lines]
    if padding := -sum(map(len, texts)) % 4:
        texts.append(b"!" * padding)
    records = tuple(Record(data=text) for text in [*texts, b""])
    body: Any = Plain(n_stream, n_density, n_sen, codes)
    return StoredSendump(order=order, records=records, body=body)
