"""The senones of each phone, and the maps from senones back to base phones."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from laymap.formats.sphinx.common import read_only
from laymap.formats.sphinx.phones import Phones
from laymap.formats.sphinx.sequences import Ids
from laymap.layout import LazyArray

_CHUNK = 15_000  # Larger temporaries get fresh pages, which cost more than the work on them.


class Senones(LazyArray):
    """Senone ids by phone and state."""

    def __init__(self, phones: Phones) -> None:
        self._phones = phones
        tables = phones.tables
        self._ssid, self._sseq, self._n_sen = tables.ssid, np.asarray(tables.sseq), tables.n_sen
        self.shape = (tables.n_phone, tables.n_emit_state)
        self.dtype = self._sseq.dtype.newbyteorder("=")

    def __getitem__(self, index: Any) -> Any:
        # One valid phone, as a look-up gives it, is worth sparing the machinery for arrays.
        if type(index) is int and 0 <= index < self.shape[0]:
            width = self.shape[1]
            start = self._ssid.item(index) * width
            senones = self._sseq[start : start + width].astype(self.dtype)
            if start >= 0 and senones.size and max(senones.tolist()) < self._n_sen:
                return read_only(senones)
        return super().__getitem__(index)

    def _decode(self, ids: NDArray[np.intp]) -> NDArray[Any]:
        senones = self._phones.senones(ids).values
        return senones.astype(self.dtype, copy=False).reshape(-1, self.shape[1])


class VaryingSenones(LazyArray):
    """Senone ids by phone, where state counts vary: an array for one phone, a list for several."""

    def __init__(self, phones: Phones) -> None:
        self._phones = phones
        self._senone_dtype = phones.tables.sseq.dtype.newbyteorder("=")
        self.shape, self.dtype = (phones.tables.n_phone,), np.dtype(object)

    def _decode(self, ids: NDArray[np.intp]) -> NDArray[Any]:
        rows = self._phones.senones(ids).split()
        return np.fromiter((read_only(row.astype(self._senone_dtype)) for row in rows), object)

    def __getitem__(self, index: Any) -> Any:
        selected = super().__getitem__(index)
        return selected.tolist() if getattr(selected, "dtype", None) == self.dtype else selected


def senone_maps(phones: Phones) -> tuple[Ids, Ids]:
    """`cd2cisen` and `sen2cimap`, as the decoder derives them from a binary mdef.

    It visits each state of each phone in order. A senone's first visit gives its base phone, and
    its last visit its base phone's senone.
    """
    tables = phones.tables
    n_state = max(phones.checked(phones.sequences).longest, 1)
    first_phone = np.full(tables.n_sen, tables.n_phone, np.int32)
    last_visit = np.full(
        tables.n_sen, -1, np.min_scalar_type(-(1 << 16) - tables.n_phone * n_state)
    )
    visits = _visits_by_sequence if tables.n_emit_state else _visits_by_phone
    for state, (senones, first, last) in enumerate(visits(phones)):
        np.minimum.at(first_phone, senones, first)
        np.maximum.at(
            last_visit, senones, last.astype(last_visit.dtype, copy=False) * n_state + state
        )

    dtype = np.int16 if tables.n_sen < 1 << 15 else np.int32
    sen2cimap, cd2cisen = np.full((2, tables.n_sen), -1, dtype)
    used = first_phone < tables.n_phone
    sen2cimap[used] = phones.context("base", first_phone[used])

    cd2cisen[: tables.n_ci_sen] = np.arange(tables.n_ci_sen)
    used = last_visit >= 0
    last_phone, last_state = np.divmod(last_visit[used], n_state)
    of_bases = phones.senones(slice(tables.n_ciphone))
    cd2cisen[used] = of_bases.values[
        of_bases.starts(phones.context("base", last_phone)) + last_state
    ]
    return read_only(cd2cisen), read_only(sen2cimap)


def _visits_by_sequence(phones: Phones) -> Iterator[tuple[Ids, Ids, Ids]]:
    """For each state: senones, with the first and the last phone that has each there.

    Phones that share a sequence visit the same senones, so all between those two can be left out.
    """
    n_phone = phones.tables.n_phone
    first = np.full(len(phones.sequences), n_phone, np.int32)
    last = np.full(len(phones.sequences), -1, np.int32)
    for start in range(0, n_phone, _CHUNK):
        ssid = phones.column("ssid", slice(start, start + _CHUNK))
        ids = np.arange(start, start + len(ssid), dtype=np.int32)
        np.minimum.at(first, ssid, ids)
        last[ssid] = ids
    for _, senones in phones.sequences.columns():
        yield senones.astype(np.intp), first, last


def _visits_by_phone(phones: Phones) -> Iterator[tuple[Ids, Ids, Ids]]:
    """The same where state counts vary. A state that the base phone lacks is no last visit."""
    ssid, sequences = phones.column("ssid"), phones.sequences
    lengths = sequences.lengths[ssid]
    base_lengths = lengths[phones.context("base", np.arange(len(ssid)))]
    for state in range(sequences.longest):
        holders = np.flatnonzero(lengths > state)
        senones = sequences.values[sequences.starts(ssid[holders]) + state]
        yield (
            senones,
            holders.astype(np.int32),
            np.where(base_lengths[holders] > state, holders, -1),
        )
