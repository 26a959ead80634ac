"""What the index calls each record, and finding a record by that."""

import bisect
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from laymap.formats.recordio.index import Index, KeyKind
from laymap.layout import LazyArray, array, decode, encode, i64, layout

Selection = range | NDArray[np.int64]
"""Some of an index's rows."""


def rows_at(selection: Selection, positions: NDArray[np.intp]) -> NDArray[np.int64]:
    """The index rows behind some positions, from 0 up, of a selection."""
    if isinstance(selection, range):
        return selection.start + selection.step * positions
    return selection[positions]


def pick(column: NDArray[Any], selection: Selection) -> NDArray[Any]:
    """The selected part of an index column: a view for a range, and otherwise a copy."""
    if not isinstance(selection, range):
        picked = column[selection]
        picked.flags.writeable = False
        return picked
    return column[max(selection.start, 0) :: selection.step][: len(selection)]


class TextKeys(LazyArray):
    """Keys that are stored as text, as Python strings or integers."""

    dtype = np.dtype(object)

    def __init__(self, index: Index, selection: Selection) -> None:
        self.shape = (len(selection),)
        self._index = index
        self._selection = selection

    def _decode(self, ids: NDArray[np.intp]) -> NDArray[Any]:
        convert = int if self._index.key_kind == KeyKind.WIDE else decode
        texts = _texts(self._index, rows_at(self._selection, ids))
        return np.fromiter(map(convert, texts), object, len(ids))

    def __getitem__(self, index: Any) -> Any:
        key = super().__getitem__(index)
        return key.item() if isinstance(key, np.ndarray) and not key.ndim else key


def _texts(index: Index, rows: NDArray[np.int64]) -> Iterator[bytes]:
    text, stops = index.text.data, index.keys[rows]
    starts = np.where(rows > 0, index.keys[rows - 1], 0)
    return (text[a:b].tobytes() for a, b in zip(starts.tolist(), stops.tolist(), strict=True))


def counted_keys(index: Index, selection: Selection) -> range | None:
    """The selected keys as a range, if they form one; no table is needed to find those."""
    if index.key_kind != KeyKind.COUNTING or not isinstance(selection, range):
        return None
    first = int(index.keys[0])
    return range(first + selection.start, first + selection.stop, selection.step)


def key_bits(index: Index, selection: Selection | None = None) -> NDArray[np.int64]:
    """The selected integer keys, by default all."""
    selection = range(index.count) if selection is None else selection
    if index.key_kind != KeyKind.COUNTING:
        return pick(np.asarray(index.keys), selection)
    keys: NDArray[np.int64] = index.keys[0] + rows_at(selection, np.arange(len(selection)))
    keys.flags.writeable = False
    return keys


def keys_of(index: Index, selection: Selection) -> NDArray[Any] | TextKeys:
    """The selected keys, as an integer array where they fit one."""
    if index.key_kind >= KeyKind.TEXT:
        return TextKeys(index, selection)
    keys = key_bits(index, selection)
    return keys.view(np.uint64) if index.key_kind == KeyKind.UNSIGNED else keys


@layout(byte_order="=")
class KeyTable:
    """Rows sorted by code: an integer key's bits, or a checksum of a key's text."""

    count: int = i64()
    codes: NDArray[np.int64] = array(np.int64, count)
    rows: NDArray[np.int64] = array(np.int64, count)


def build_key_table(index: Index) -> KeyTable:
    """Sort the keys; rows with one code stay in order."""
    codes = key_bits(index)
    if index.key_kind >= KeyKind.TEXT:
        texts = _texts(index, np.arange(index.count))
        codes = np.fromiter(map(zlib.crc32, texts), np.int64, index.count)
    rows = codes.argsort(kind="stable")
    return KeyTable(codes=codes[rows], rows=rows)


class KeyFinder:
    """Looks keys up in mapped arrays, with no Python object kept for any."""

    def __init__(self, index: Index, table: KeyTable) -> None:
        self._is_text = index.key_kind >= KeyKind.TEXT
        self._lowest = 0 if index.key_kind == KeyKind.UNSIGNED else -(1 << 63)
        self._text, self._ends = index.text.data, index.keys.data
        self._codes, self._rows = table.codes.data, table.rows.data
        self._first = self._codes[0] if table.count else 0

    def rows(self, key: object) -> list[int]:
        """The rows that have a key. As in the file, the integer 7 and the string "7" are one."""
        codes = self._codes
        if self._is_text:
            text = encode(str(key))
            code = zlib.crc32(text)
        elif (number := key if type(key) is int else _as_integer(key)) is None:
            return []
        elif 0 <= number - self._lowest < 1 << 64:
            code = number - (1 << 64) if number >= 1 << 63 else number
        else:
            return []
        # Keys usually count up by one, which tells the place without a search.
        place = code - self._first
        if not (0 < place < len(codes) and codes[place] == code != codes[place - 1]):
            place = bisect.bisect_left(codes, code)
        found = []
        while place < len(codes) and codes[place] == code:
            row = self._rows[place]
            if (
                not self._is_text
                or self._text[self._ends[row - 1] if row else 0 : self._ends[row]] == text
            ):
                found.append(row)
            place += 1
        return found


def _as_integer(key: Any) -> int | None:
    try:
        number = int(key)
    except (TypeError, ValueError, OverflowError):
        return None
    return number if key in (number, str(number)) else None
