"""The stored form of a sendump: quantised mixture weights, senones last."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from laymap.errors import FormatError
from laymap.formats.sphinx.common import row_blocks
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
)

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
    if "cluster_count" not in settings:
        raise FormatError("it has no cluster_count: the Sphinx-II variant is not supported")
    keys = {"n_stream": "feature_count", "n_density": "mixture_count", "n_sen": "model_count"}
    counts = {
        name: int(settings.get(key, 0)) or known
        for (name, key), known in zip(keys.items(), of_model, strict=True)
    }
    coding = (settings["cluster_count"], settings.get("cluster_bits", 8))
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


@layout
class StoredSendump:
    n_stream: int | None = given(None)
    n_density: int | None = given(None)
    n_sen: int | None = given(None)
    order: ByteOrder = byte_order_where(lambda size, _: 0 < size < 1000, "a length from 1 to 999")
    records: tuple[Record, ...] = repeat(nested(Record), until=lambda record: not record.size)
    body: Plain | Packed = built(_body, records, n_stream, n_density, n_sen)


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
