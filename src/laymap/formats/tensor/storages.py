"""The compressed storages of three axes (k, i, j), as one table that is used both ways."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from laymap.errors import FormatError, LimitError
from laymap.formats.tensor.coo import MAX_DENSE_BYTES, MAX_LENGTH, Coo

Indices = NDArray[np.int64]

K, I, J = 0, 1, 2  # noqa: E741


class Storage(NamedTuple):
    """Entries are grouped by one axis through the pointers `RO`, and sorted by the other two."""

    group: int
    major: int
    minor: int
    columns: tuple[str, ...]
    """Two columns are the minor and the major index; one is `major * n + minor`."""
    zigzag: bool = False
    """Whether odd groups run backwards."""

    @property
    def is_packed(self) -> bool:
        return len(self.columns) == 1

    def bounds(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """What each stored column stays below. Refuses a shape that cannot be packed."""
        if not self.is_packed:
            return shape[self.minor], shape[self.major]
        if shape[self.minor] > shape[J]:
            raise FormatError(
                f"in the shape {shape} the first axis is longer than the last, so this storage "
                "gives different places the same number",
                hint="the storages compressed and slice frontal take any shape",
            )
        if shape[self.major] * shape[J] > MAX_LENGTH:
            raise FormatError(f"the packed indices of the shape {shape} do not fit 64 bits")
        return (shape[self.major] * shape[J],)

    def expand(self, groups: Indices, stored: Indices, shape: tuple[int, ...]) -> list[Indices]:
        """The indices (k, i, j) of entries, from their groups and stored columns."""
        major, minor = np.divmod(stored[0], shape[J]) if self.is_packed else stored[::-1]
        by_axis = {self.group: groups, self.major: major, self.minor: minor}
        return [by_axis[axis] for axis in (K, I, J)]

    def compress(self, coo: Coo) -> tuple[Indices, Sequence[Indices], NDArray[Any]]:
        """The pointers, stored columns and values of entries without duplicates."""
        self.bounds(coo.shape)
        count = coo.shape[self.group]
        if 8 * count > MAX_DENSE_BYTES:
            raise LimitError(f"{coo.name}: {count:,} groups take too many pointers")
        groups, major, minor = (coo.coords[axis] for axis in (self.group, self.major, self.minor))
        stored = [major * coo.shape[J] + minor] if self.is_packed else [minor, major]
        keys = [np.where(groups % 2, -stored[0], stored[0])] if self.zigzag else stored
        order = np.lexsort([*keys, groups])
        pointers = np.searchsorted(groups[order], np.arange(count + 1))
        return pointers, [column[order] for column in stored], coo.values[order]


STORAGES: Mapping[str, Mapping[str, Storage]] = {
    "compressed": {
        "row": Storage(I, K, J, ("CO", "KO")),
        "column": Storage(J, K, I, ("CO", "KO")),
        "tube": Storage(I, J, K, ("CO", "KO")),
    },
    "slice": {
        "frontal": Storage(K, I, J, ("KO",)),
        "horizontal": Storage(I, J, K, ("KO",)),
        "lateral": Storage(J, I, K, ("KO",)),
    },
    "ekmr": {"row": Storage(I, J, K, ("CK",))},
    "zzekmr": {"row": Storage(I, J, K, ("CK",), zigzag=True)},
}
"""By storage and orientation; the first orientation is the default."""
