"""From keys to positions in a record set, which may show any selection of its store's rows."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from laymap.records.keys import LazyKeys
from laymap.records.payloads import VECTOR_MIN
from laymap.records.selection import Selection
from laymap.records.store import Store
from laymap.storage.lazy import cached_property

_KEY_LISTS = frozenset({list, tuple, LazyKeys})


class KeyLookup:
    """Finds keys among the selected rows of a store."""

    def __init__(self, store: Store[Any], selection: Selection) -> None:
        self._store, self._selection = store, selection
        first = store.first_key(selection)
        self._first, self._counted = (0, 0) if first is None else (first, len(selection))

    def last(self, key: Any) -> Any:
        """The last position that has a key, or an array of them for a list of keys."""
        if type(key) is int and 0 <= (position := key - self._first) < self._counted:
            return position
        if type(key) in _KEY_LISTS or (type(key) is np.ndarray and key.ndim):
            return self._last_of_each(key)
        rows, shown = self._store.find(key), self._selection
        if rows and type(shown) is range and shown.step > 0 and rows[-1] in shown:
            return shown.index(rows[-1])
        if not (positions := self.every(key)):
            raise KeyError(key)
        return positions[-1]

    def every(self, key: object) -> list[int]:
        """All positions that have a key, in order."""
        rows, shown = self._store.find(key), self._selection
        if isinstance(shown, range):
            return sorted(shown.index(row) for row in rows if row in shown)
        order = self._order
        bounds = [shown.searchsorted([row, row + 1], sorter=order) for row in rows]
        return sorted(place for start, stop in bounds for place in order[start:stop].tolist())

    def _last_of_each(self, keys: Any) -> NDArray[np.int64]:
        shown = self._selection
        if isinstance(shown, range) and shown.step == 1 and len(keys) >= VECTOR_MIN:
            rows = self._store.find_last(keys)
            if rows is not None and shown.start <= rows.min() and rows.max() < shown.stop:
                return rows - shown.start
        return np.fromiter(map(self.last, keys), np.int64, len(keys))

    @cached_property
    def _order(self) -> NDArray[np.intp]:
        return np.argsort(self._selection, kind="stable")
