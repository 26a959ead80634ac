"""The text model definition, and reading it into the tables that the binary one stores."""

import re
from collections.abc import Mapping
from typing import Any

import attrs
import numpy as np
from numpy.typing import NDArray

from laymap.errors import FormatError
from laymap.formats.sphinx.common import find_invalid, read_only
from laymap.formats.sphinx.mdef_binary import MAX_BASE_PHONES, MAX_SENONES, MAX_STATES, POSITIONS
from laymap.formats.sphinx.sequences import Ids, Sequences
from laymap.formats.sphinx.tree import build_tree, first_repeat, triphone_keys
from laymap.layout import (
    Field,
    Reader,
    Rows,
    Writer,
    call,
    declare,
    decode,
    given,
    layout,
    line,
    repeat,
    rows,
    text_lines,
)
from laymap.storage.lazy import cached_property

VERSION = "0.3"
ATTRIBUTES = ("n/a", "filler")
MAX_NAME_BYTES = 255

COUNT_RANGES = {
    "n_base": range(1, MAX_BASE_PHONES + 1),
    "n_tri": range(1 << 31),
    "n_state_map": range(1 << 40),
    "n_tied_state": range(1, MAX_SENONES + 1),
    "n_tied_ci_state": range(1, MAX_SENONES + 1),
    "n_tied_tmat": range(1, 1 << 31),
}
_CONTEXTS = ("base", "left", "right")
_PHONE = np.dtype([("tmat", "i4"), ("position", "u1"), *((name, "u2") for name in _CONTEXTS)])
_WORD_BYTES = 8


def _columns(name_bytes: int, n_state: int = 0) -> np.dtype[np.void]:
    """A row up to its senones, or with them. Names get a spare byte, so none is cut to fit."""
    name, word = f"S{max(name_bytes + 1, _WORD_BYTES)}", f"S{_WORD_BYTES}"
    head = [*((context, name) for context in _CONTEXTS), ("position", word), ("attribute", word)]
    tail = [("senones", "i4", (n_state,)), ("end", word)] if n_state else []
    return np.dtype([*head, ("tmat", "i4"), *tail])


def _version(text: str) -> str:
    if not text.startswith(VERSION):
        raise ValueError
    return text


def _count(text: str) -> tuple[str, int]:
    number, key = text.lower().split()
    allowed = COUNT_RANGES.get(key)
    if allowed is None:
        raise ValueError
    if int(number) not in allowed:
        raise FormatError(field=key, expected=f"{allowed[0]} to {allowed[-1]:,}", found=number)
    return key, int(number)


def _by_key(counts: tuple[tuple[str, int], ...]) -> dict[str, int]:
    for key in sorted(COUNT_RANGES.keys() - dict(counts).keys()):
        raise FormatError(f"the header has no {key} line", field="counts")
    return dict(counts)


class _Caption(Field):
    """Comments to any reader but sphinxtrain's in Python, which needs exactly three lines."""

    default = None

    def read(self, reader: Reader) -> None:
        return None

    def write(self, writer: Writer, value: Any) -> None:
        writer.put(
            b"#\n# Columns definitions\n#base lft  rt p attrib tmat      ... state id's ...\n"
        )


def _phone_rows(count: int, template: str, *, last: bool) -> Rows:
    columns = _columns(MAX_NAME_BYTES)
    return rows(columns, count, last=last, comments="#", extra_columns=True, template=template)


@layout
class TextMdef:
    template: str = given("")
    version: str = line(_version, comments="#", expected=f"BMDF, or the text version {VERSION}")
    counts: tuple[tuple[str, int], ...] = repeat(
        line(
            _count,
            lambda pair: f"{pair[1]} {pair[0]}",
            comments="#",
            expected=f"a count and one of {', '.join(COUNT_RANGES)}",
        ),
        len(COUNT_RANGES),
    )
    caption: None = declare(_Caption())
    base_phones: Rows = _phone_rows(call(_by_key, counts)["n_base"], template, last=False)
    triphones: Rows = _phone_rows(call(_by_key, counts)["n_tri"], template, last=True)


class TextTables:
    """A text mdef, parsed and verified, under the names that `BinaryMdef` has."""

    def __init__(self, text: TextMdef) -> None:
        self._text = text
        counts = dict(text.counts)
        self.n_ciphone = counts["n_base"]
        self.n_phone = counts["n_base"] + counts["n_tri"]
        self.n_sen = counts["n_tied_state"]
        self.n_ci_sen = counts["n_tied_ci_state"]
        self.n_tmat = counts["n_tied_tmat"]

        bases = text.base_phones.read()
        self._names: list[bytes] = bases["base"].tolist()
        self.ciname = tuple(map(decode, self._names))
        entries = [self._base_entries(bases)]
        senones, lengths = _senones_by_row(text.base_phones)
        width = int(lengths[0])
        uniform = (lengths == width).all() and counts["n_state_map"] == self.n_phone * (width + 1)
        self.n_emit_state = width if uniform else 0

        columns = _columns(max(map(len, self._names)), self.n_emit_state)
        section = attrs.evolve(text.triphones, columns=columns, extra_columns=not uniform)
        runs, first = [senones], self.n_ciphone
        for block in section.blocks():
            entries.append(self._triphone_entries(block, first, entries[0]["position"]))
            if uniform:
                self._codes(block, "end", {b"N": 0, b"n": 0}, first, "N")
                runs.append(block["senones"].reshape(-1))
            first += len(block)
        # Joining as bytes spares numpy a copy column by column.
        self.phone = read_only(np.concatenate([part.view("u1") for part in entries]).view(_PHONE))
        if not uniform:
            senones, triphone_lengths = _senones_by_row(section)
            runs.append(senones)
            lengths = np.concatenate([lengths, triphone_lengths])
            self._verify_lengths(lengths, counts["n_state_map"])
        self._rows = Sequences(
            np.concatenate(runs), self.n_emit_state, None if uniform else lengths
        )
        self._verify_ids()

    def error(self, field: str, index: int | None = None, **facts: Any) -> FormatError:
        """Make an error about the row of the phone `index`, or else about a line of the header."""
        if index is None:
            return FormatError(path=self._text.base_phones.source, field=field, **facts)
        if index < self.n_ciphone:
            return self._text.base_phones.error(index, **facts)
        return self._text.triphones.error(index - self.n_ciphone, **facts)

    def _codes(
        self, block: NDArray[np.void], column: str, codes: Mapping[bytes, int], first: int, of: str
    ) -> Ids:
        """Translate a column of words; `first` is the phone id of the block's first row."""
        words, known = block[column], np.array(list(codes), block.dtype[column])
        if words.itemsize == _WORD_BYTES:  # Integers compare many times faster than strings.
            words, known = words.view(np.uint64), known.view(np.uint64)
        order = np.argsort(known)
        indices = np.searchsorted(known[order][:-1], words)
        for row in np.flatnonzero(known[order][indices] != words)[:1].tolist():
            found = repr(decode(block[column][row]))
            raise self.error("phone", first + row, problem=column, expected=of, found=found)
        translated: Ids = np.array(list(codes.values()), np.uint16)[order][indices]
        return translated

    def _fillers(self, block: NDArray[np.void], first: int) -> Ids:
        return self._codes(block, "attribute", _in_any_case(ATTRIBUTES), first, "filler or n/a")

    def _base_entries(self, block: NDArray[np.void]) -> NDArray[np.void]:
        for row, name in enumerate(self._names):
            if len(name) > MAX_NAME_BYTES or b"\0" in name:
                raise self.error("phone", row, expected=f"a name of up to {MAX_NAME_BYTES} bytes")
        if (repeated := first_repeat(block["base"])) is not None:
            raise self.error("phone", repeated, problem="an earlier base phone has this name")
        for column in ("left", "right", "position"):
            self._codes(block, column, {b"-": 0}, 0, "-, as a base phone has none")
        entries = np.zeros(len(block), _PHONE)
        entries["tmat"], entries["position"] = block["tmat"], self._fillers(block, 0)
        return entries

    def _triphone_entries(
        self, block: NDArray[np.void], first: int, fillers: Ids
    ) -> NDArray[np.void]:
        entries = np.empty(len(block), _PHONE)
        ids = {name: index for index, name in enumerate(self._names)}
        for column in _CONTEXTS:
            entries[column] = self._codes(block, column, ids, first, "a base phone")
        positions = _in_any_case(tuple(POSITIONS))
        entries["position"] = self._codes(block, "position", positions, first, "i, b, e or s")
        entries["tmat"] = block["tmat"]
        for row in np.flatnonzero(self._fillers(block, first) != fillers[entries["base"]])[:1]:
            raise self.error("phone", first + row, problem="the base phone has another attribute")
        return entries

    def _verify_lengths(self, lengths: Ids, n_state_map: int) -> None:
        total = int(lengths.sum()) + self.n_phone
        if total == n_state_map:
            return
        width, remainder = divmod(n_state_map - self.n_phone, self.n_phone)
        if remainder:
            raise self.error("n_state_map", expected=f"{total}, by the rows", found=n_state_map)
        row = int(np.flatnonzero(lengths != width)[0])
        expected = f"{width} senones (n_state_map={n_state_map})"
        raise self.error("phone", row, expected=expected, found=lengths[row])

    def _verify_ids(self) -> None:
        if self.n_ci_sen > self.n_sen:
            expected = f"at most n_tied_state={self.n_sen}"
            raise self.error("n_tied_ci_state", expected=expected, found=self.n_ci_sen)
        for row, found in find_invalid(
            self.phone["tmat"], lambda ids: (ids >= 0) & (ids < self.n_tmat)
        ):
            raise self.error("phone", row, expected=f"a tmat below {self.n_tmat}", found=found)
        senones, lengths = self._rows.values, self._rows.lengths
        of_bases = senones[: lengths[: self.n_ciphone].sum()]
        for used, count in ((of_bases, self.n_ci_sen), (senones, self.n_sen)):
            for index in np.flatnonzero(used.view(np.uint32) >= count)[:1]:
                row = int(np.searchsorted(np.cumsum(lengths), index, "right"))
                raise self.error("phone", row, expected=f"senones below {count}", found=used[index])
        keys = triphone_keys(self.phone[self.n_ciphone :], self.n_ciphone)
        if (repeated := first_repeat(keys)) is not None:
            raise self.error("phone", self.n_ciphone + repeated, problem="a repeated triphone")

    @cached_property
    def _distinct(self) -> tuple[Ids, Sequences]:
        return self._rows.distinct()

    @property
    def ssid(self) -> Ids:
        return self._distinct[0]

    @property
    def n_sseq(self) -> int:
        return len(self._distinct[1])

    @cached_property
    def sseq(self) -> Ids:
        return self._distinct[1].values.astype(np.uint16 if self.n_sen <= 1 << 16 else np.int32)

    @property
    def sseq_len(self) -> Ids | None:
        return None if self.n_emit_state else self._distinct[1].lengths

    @cached_property
    def cd_tree(self) -> NDArray[np.void]:
        return build_tree(self.phone, self.n_ciphone)


def _in_any_case(words: tuple[str, ...]) -> dict[bytes, int]:
    cases = (str.lower, str.upper, str.title)
    return {case(word).encode(): code for code, word in enumerate(words) for case in cases}


_SENONES = re.compile(rb"\s*(?:\S+\s+){6}((?:\d{1,9}\s+){1,%d})[Nn]\s*" % MAX_STATES)


def _senones_by_row(section: Rows) -> tuple[Ids, Ids]:
    """Read senones and their counts from rows that may differ in length, unlike typed columns."""
    senones: list[int] = []
    lengths: list[int] = []
    for _, text in text_lines(section.source, section.start, section.stop, section.comments):
        match = _SENONES.fullmatch(text)
        if not match:
            expected = f"six columns, 1 to {MAX_STATES} senone ids, and N"
            raise section.error(len(lengths), expected=expected, found=repr(decode(text.strip())))
        words = match[1].split()
        senones += map(int, words)
        lengths.append(len(words))
    return np.array(senones, np.int32), np.array(lengths, np.intp)
