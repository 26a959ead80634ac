"""A mdef's tables as either layout, byte for byte as upstream's converter writes them."""

import re
from collections.abc import Iterator
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from laymap.errors import FormatError, LimitError
from laymap.formats.sphinx.common import raise_first, row_blocks
from laymap.formats.sphinx.mdef_binary import POSITIONS, BinaryMdef, PhoneEntry
from laymap.formats.sphinx.mdef_text import ATTRIBUTES, COUNT_RANGES, VERSION, TextMdef
from laymap.formats.sphinx.phones import Phones, Tables
from laymap.formats.sphinx.tree import LEVELS
from laymap.layout import ByteOrder, Rows, dtype_of, encode, replaced

MAX_BINARY_SENONES = 32_766
MAX_BINARY_SEQUENCES = 65_535
MAX_BINARY_CONTEXTS = 255

# As long as upstream's, so that every later field has the offset that it has in upstream's file.
DESCRIPTOR = (
    b"PocketSphinx binary model definition: ten int32 counts, NUL-terminated phone names, "
    b"tree nodes, phone entries, an int32 count of uint16 senone ids, those ids, and the "
    b"sequences' lengths if they vary.\n"
).ljust(1052, b"\0")


def name_order_problems(tables: Tables) -> Iterator[FormatError]:
    """The decoder finds a name by bisection, so names must rise in byte order."""
    for earlier, later in zip(tables.ciname, tables.ciname[1:], strict=False):
        if encode(earlier) >= encode(later):
            yield tables.error(
                "ciname",
                expected="distinct names in byte order",
                found=f"{earlier!r} before {later!r}",
                hint="the decoder cannot find its phones otherwise",
            )
            return


def as_binary(phones: Phones, order: ByteOrder) -> BinaryMdef:
    """The binary form; that of a binary mdef keeps all that it stores."""
    tables = phones.tables
    if isinstance(tables, BinaryMdef):
        return replaced(tables, order=order)
    n_contexts = tables.n_ciphone if tables.n_phone > tables.n_ciphone else 0
    for what, count, limit in (
        ("senones", tables.n_sen, MAX_BINARY_SENONES),
        ("distinct senone sequences", tables.n_sseq, MAX_BINARY_SEQUENCES),
        ("base phones beside triphones", n_contexts, MAX_BINARY_CONTEXTS),
    ):
        if count > limit:
            raise LimitError(
                f"a binary mdef is limited to {limit:,} {what}, and this one has {count:,}; "
                "keep it as text"
            )
    raise_first(name_order_problems(tables))
    entries = np.empty(tables.n_phone, dtype_of(PhoneEntry))
    entries["ssid"] = tables.ssid
    for column in ("tmat", *LEVELS):
        entries[column] = tables.phone[column]
    return BinaryMdef(
        order=order,
        descriptor=DESCRIPTOR,
        n_emit_state=tables.n_emit_state,
        n_ci_sen=tables.n_ci_sen,
        n_sen=tables.n_sen,
        n_tmat=tables.n_tmat,
        n_sseq=tables.n_sseq,
        sil=phones.sil,
        ciname=tables.ciname,
        cd_tree=tables.cd_tree,
        phone=entries,
        sseq_size=len(tables.sseq),
        sseq=tables.sseq,
        sseq_len=tables.sseq_len,
    )


def as_text(phones: Phones) -> TextMdef:
    """The text form, whose rows are made as they are written."""
    tables = phones.tables
    for name in tables.ciname:
        if not re.fullmatch(rb"[^\s#]\S*", encode(name)):
            raise tables.error("ciname", problem=f"a text mdef cannot hold the name {name!r}")
    n_state = int(phones.sequences.lengths[phones.column("ssid")].sum())
    counts = (
        tables.n_ciphone,
        tables.n_phone - tables.n_ciphone,
        n_state + tables.n_phone,
        tables.n_sen,
        tables.n_ci_sen,
        tables.n_tmat,
    )
    ids = np.arange(tables.n_phone)
    return TextMdef(
        template="%5s %3s %3s %1s %6s %4d" + (" %6d" * tables.n_emit_state or "%s") + " N",
        version=VERSION,
        counts=tuple(zip(COUNT_RANGES, counts, strict=True)),
        base_phones=cast(Rows, _rows(phones, ids[: tables.n_ciphone])),
        triphones=cast(Rows, _rows(phones, ids[tables.n_ciphone :])),
    )


def _rows(phones: Phones, ids: NDArray[np.intp]) -> Iterator[NDArray[np.void]]:
    width = phones.tables.n_emit_state
    # One character to a byte, since upstream pads by bytes. The last entry is for the id -1.
    spelt = [encode(name).decode("ascii", "surrogateescape") for name in phones.tables.ciname]
    names, positions = np.array([*spelt, "-"], object), np.array([*POSITIONS, "-"], object)
    attributes = np.array(ATTRIBUTES, object)[phones.fillers.astype(np.intp)]
    columns: list[Any] = [
        *((name, object) for name in ("base", "left", "right", "position", "attribute")),
        ("tmat", np.int32),
        ("senones", np.int32, (width,)) if width else ("senones", object),
    ]
    for rows in row_blocks((len(ids), len(columns) + phones.sequences.longest)):
        part = ids[rows]
        block = np.empty(len(part), columns)
        for level in LEVELS:
            block[level] = (positions if level == "position" else names)[
                phones.context(level, part)
            ]
        block["attribute"] = attributes[phones.context("base", part)]
        block["tmat"] = phones.column("tmat", part)
        senones = phones.senones(part)
        block["senones"] = (
            senones.values.reshape(-1, width)
            if width
            else [" %6d" * len(row) % tuple(row) for row in senones.split()]
        )
        yield block
