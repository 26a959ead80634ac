"""What the index calls each record, and finding a record by that."""

import bisect
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from laymap.layout import Layout, LazyArray, array, decode, encode, i64, layout
from laymap.layout.strings import encode_each
from laymap.records.copying import joined
from laymap.records.index import Index, KeyKind, Numbers
from laymap.records.selection import Rows, Selection, all_rows, pick, read_only, rows_at


class LazyKeys(LazyArray):
    """Keys that are no array of integers, as Python strings or integers."""

    dtype = np.dtype(object)

    def __init__(self, selection: Selection, read: Callable[[Rows], Iterator[Any]]) -> None:
        self.shape = (len(selection),)
        self._selection = selection
        self._read = read

    def _decode(self, ids: NDArray[np.intp]) -> NDArray[Any]:
        return np.fromiter(self._read(rows_at(self._selection, ids)), object, len(ids))

    def __getitem__(self, index: Any) -> Any:
        key = super().__getitem__(index)
        return key.item() if isinstance(key, np.ndarray) and not key.ndim else key


KeyArray: TypeAlias = NDArray[Any] | LazyKeys


def _text_bounds(index: Index, rows: Rows) -> tuple[Numbers, Numbers]:
    ends = np.asarray(index.keys)
    return np.where(rows > 0, ends[rows - 1], 0), ends[rows]


def _texts(index: Index, rows: Rows) -> Iterator[bytes]:
    starts, stops = _text_bounds(index, rows)
    pieces = map(index.text.data.__getitem__, map(slice, starts.tolist(), stops.tolist()))
    return map(bytes, pieces)


def counted_keys(index: Index) -> range | None:
    """The keys as a range, if they form one; no table is needed to find those."""
    if index.key_kind > KeyKind.COUNTING:
        return None
    first = int(index.keys[0]) if index.key_kind == KeyKind.COUNTING else 0
    return range(first, first + index.count)


def key_bits(index: Index, selection: Selection | None = None) -> Numbers:
    """The selected integer keys, by default all."""
    selection = range(index.count) if selection is None else selection
    if (counted := counted_keys(index)) is None:
        return pick(np.asarray(index.keys), selection)
    return read_only(counted.start + all_rows(selection))


def keys_of(index: Index, selection: Selection, *, as_text: bool = False) -> KeyArray:
    """The selected keys, as an integer array where they fit one."""
    if index.key_kind >= KeyKind.TEXT:
        convert = int if index.key_kind == KeyKind.WIDE and not as_text else decode
        return LazyKeys(selection, lambda rows: map(convert, _texts(index, rows)))
    if as_text:
        return LazyKeys(selection, lambda rows: map(str, keys_of(index, rows).tolist()))
    keys = key_bits(index, selection)
    return keys.view(np.uint64) if index.key_kind == KeyKind.UNSIGNED else keys


@layout(byte_order="=")
class KeyTable(Layout):
    """Rows sorted by code: an integer key's bits, or a checksum of a key's text."""

    count: int = i64()
    codes: Numbers = array(np.int64, count)
    rows: Numbers = array(np.int64, count)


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
        self._index, self._table = index, table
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
        elif (number := as_integer(key)) is None:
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

    def last_rows(self, keys: Sequence[Any]) -> Rows | None:
        """The last row of each of many keys at once; None if any needs `rows` to be sure."""
        if not self._table.count:
            return None
        if self._is_text:
            texts = list(encode_each(map(str, keys)))
            wanted = np.fromiter(map(zlib.crc32, texts), np.int64, len(texts))
        elif (wanted := np.asarray(keys)).dtype != np.int64 or not self._lowest:
            return None
        codes = np.asarray(self._table.codes)
        places = codes.searchsorted(wanted, "right") - 1
        rows: Rows = np.asarray(self._table.rows)[places]
        if not self._is_text:
            return rows if (codes[places] == wanted).all() else None
        starts, stops = _text_bounds(self._index, rows)
        if (stops - starts).tolist() != list(map(len, texts)):
            return None
        stored, _ = joined(np.asarray(self._index.text), starts, stops)
        return rows if stored.tobytes() == b"".join(texts) else None


def as_integer(key: Any) -> int | None:
    """The integer that a key stands for, if any."""
    if type(key) is int:
        return key
    try:
        number = int(key)
    except (TypeError, ValueError, OverflowError):
        return None
    return number if key in (number, str(number)) else None
