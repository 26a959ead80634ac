"""The phone entries of either kind of mdef. No stored id is used before its range is checked."""

from collections.abc import Iterator
from typing import TypeAlias

import numpy as np

from laymap.errors import FormatError
from laymap.formats.sphinx.common import find_invalid, raise_first, row_blocks
from laymap.formats.sphinx.mdef_binary import BinaryMdef
from laymap.formats.sphinx.mdef_text import TextTables
from laymap.formats.sphinx.sequences import Ids, Sequences
from laymap.formats.sphinx.tree import LEVELS, first_repeat, level_sizes, triphone_keys
from laymap.storage.lazy import cached_property

Tables: TypeAlias = BinaryMdef | TextTables


class Phones:
    """Checked access to a mdef's tables."""

    def __init__(self, tables: Tables) -> None:
        self.tables = tables
        self.n_ciphone = tables.n_ciphone
        self.entries = np.asarray(tables.phone)
        self.fillers: Ids = self.entries["position"][: self.n_ciphone] != 0
        self.sil = tables.ciname.index("SIL") if "SIL" in tables.ciname else -1

    def _outside(
        self, field: str, ids: Ids, count: int, what: str, first: int = 0
    ) -> Iterator[FormatError]:
        for index, found in find_invalid(ids, lambda part: (part >= 0) & (part < count)):
            expected = f"a {what} below {count:,}"
            yield self.tables.error(field, first + index, expected=expected, found=found)

    def _stored(self, column: str) -> tuple[Ids, int, int]:
        """A column of all phones, the count of its values, and the first phone that has one."""
        if column == "ssid":
            return self.tables.ssid, self.tables.n_sseq, 0
        if column == "tmat":
            return self.entries[column], self.tables.n_tmat, 0
        count = level_sizes(self.n_ciphone)[LEVELS.index(column)]
        return self.entries[column], count, self.n_ciphone

    def _column_problems(self, column: str) -> Iterator[FormatError]:
        values, count, first = self._stored(column)
        return self._outside("phone", values[first:], count, column, first)

    def column(self, column: str, phones: Ids | slice = slice(None)) -> Ids:
        """The ssid or tmat of some phones, or one of `LEVELS` of some triphones."""
        values, count, _ = self._stored(column)
        selected = np.asarray(values[phones], np.intp)
        if selected.view(np.uintp).max(initial=0) >= count:
            raise_first(self._column_problems(column))
        return selected

    def context(self, level: str, phones: Ids) -> Ids:
        """One of `LEVELS`. A base phone is its own base, and has -1 for the others."""
        values = phones.copy() if level == "base" else np.full(phones.shape, -1, np.intp)
        is_triphone = phones >= self.n_ciphone
        values[is_triphone] = self.column(level, phones[is_triphone])
        return values

    def keys(self) -> Ids:
        """The index of each triphone in a table indexed by `LEVELS`."""
        triphones = self.entries[self.n_ciphone :]
        for level, size in zip(LEVELS, level_sizes(self.n_ciphone), strict=True):
            # Only a contiguous array's maximum is vectorised, which more than pays for the copy.
            if triphones[level].copy().max(initial=0) >= size:
                raise_first(self._column_problems(level))
        return triphone_keys(triphones, self.n_ciphone)

    def repeats(self, keys: Ids) -> Iterator[FormatError]:
        """The first triphone, if any, that has the key of an earlier one."""
        if (index := first_repeat(keys)) is not None:
            yield self.tables.error("phone", self.n_ciphone + index, problem="a repeated triphone")

    @cached_property
    def sequences(self) -> Sequences:
        """The distinct senone sequences, whose values are not yet checked."""
        raise_first(self._length_problems())
        return Sequences(self.tables.sseq, self.tables.n_emit_state, self.tables.sseq_len)

    def _length_problems(self) -> Iterator[FormatError]:
        lengths, size = self.tables.sseq_len, len(self.tables.sseq)
        if lengths is not None and (total := int(lengths.sum(dtype=np.int64))) != size:
            yield self.tables.error("sseq_len", expected=f"a sum of {size:,}", found=f"{total:,}")

    def _senone_problems(self) -> Iterator[FormatError]:
        return self._outside("sseq", self.tables.sseq, self.tables.n_sen, "senone")

    def checked(self, senones: Sequences) -> Sequences:
        """Pass on sequences whose senones all exist."""
        if senones.values.size and int(senones.values.max()) >= self.tables.n_sen:
            raise_first(self._senone_problems())
        return senones

    def senones(self, phones: Ids | slice = slice(None)) -> Sequences:
        """The senones of some phones."""
        return self.checked(self.sequences.select(self.column("ssid", phones)))

    def sharing_problems(self, sen2cimap: Ids, below: int, hint: str) -> Iterator[FormatError]:
        """The first phone, if any, with a senone below `below` that another base phone owns."""
        names, n_phone = self.tables.ciname, self.tables.n_phone
        for block in row_blocks((n_phone, self.sequences.longest)):
            ids = np.arange(*block.indices(n_phone))
            used = self.senones(ids)
            users = np.repeat(ids, used.lengths)
            bases, owners = self.context("base", users), sen2cimap[used.values]
            for at in np.flatnonzero((bases != owners) & (used.values < below))[:1]:
                problem = (
                    f"senone {used.values[at]} is shared between the base phones "
                    f"{names[owners[at]]} and {names[bases[at]]}"
                )
                yield self.tables.error("phone", int(users[at]), problem=problem, hint=hint)
                return

    def problems(self) -> Iterator[FormatError]:
        """Check every id of every table."""
        for column in ("ssid", "tmat", *LEVELS):
            yield from self._column_problems(column)
        yield from self.repeats(triphone_keys(self.entries[self.n_ciphone :], self.n_ciphone))
        yield from self._length_problems()
        yield from self._senone_problems()
