"""Arrays that are decoded on demand."""

import abc
import math
from collections.abc import Iterator
from typing import Any, cast

import numpy as np
from numpy.typing import DTypeLike, NDArray

_ITERATED_ELEMENTS = 1 << 12


class LazyArray(np.lib.mixins.NDArrayOperatorsMixin, abc.ABC):
    """Shape and type are free; indexing decodes only the selected rows; `np.asarray` decodes all.

    The first index is an id. A negative id, such as a missed look-up's -1, is an `IndexError`.
    """

    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @abc.abstractmethod
    def _decode(self, ids: NDArray[np.intp]) -> NDArray[Any]:
        """Decode the rows of a flat array of valid ids."""

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[NDArray[Any]]:
        step = max(_ITERATED_ELEMENTS // max(math.prod(self.shape[1:]), 1), 1)
        return (row for start in range(0, len(self), step) for row in self[start : start + step])

    def __getitem__(self, index: Any) -> NDArray[Any]:
        first, *others = (index or (...,)) if isinstance(index, tuple) else (index,)
        if first is ... or first is None:
            return cast(NDArray[Any], self[:][index])
        ids = checked_ids(first, len(self))
        rows = self._decode(ids.reshape(-1))
        if not others:
            selected = rows.reshape(ids.shape + self.shape[1:])
        elif isinstance(first, slice):
            selected = rows[:, *others]
        else:  # Stand-in ids keep numpy's rules for combining index arrays.
            selected = rows[np.arange(ids.size).reshape(ids.shape), *others]
        if isinstance(selected, np.ndarray):
            selected.flags.writeable = False
        return cast(NDArray[Any], selected)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("a lazy array cannot be had without decoding it into a copy")
        return np.asarray(self._decode(np.arange(len(self))), dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if any(isinstance(out, LazyArray) for out in options.get("out", ())):
            raise TypeError("a lazy array is read-only; np.array() gives a copy to change")
        decoded = (np.asarray(item) if isinstance(item, LazyArray) else item for item in inputs)
        return getattr(ufunc, method)(*decoded, **options)

    def tolist(self) -> list[Any]:
        """Decode all, into nested lists."""
        return list(np.asarray(self).tolist())

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.dtype} {self.shape}, decoded on demand>"


def checked_ids(selection: Any, count: int, what: str = "id") -> NDArray[np.intp]:
    """Turn a selection into an array of valid ids.

    Args:
        selection: An id, ids, a slice or a mask.
        count: Ids are from 0 to below this.
        what: What errors call an id.

    Raises:
        IndexError: An id is out of range.
    """
    if isinstance(selection, slice):
        return np.arange(*selection.indices(count))
    ids = np.asarray(selection)
    if ids.dtype == bool and ids.shape == (count,):
        return np.flatnonzero(ids)
    if ids.size and ids.dtype.kind not in "iu":
        raise IndexError(f"each {what} must be an integer below {count:,}, not {ids.dtype}")
    checked = ids.astype(np.intp, copy=False)
    outside = checked.view(np.uintp) >= count
    if outside.any():
        raise IndexError(f"{what} {ids[outside].flat[0]} is outside 0 to {count - 1}")
    return checked
