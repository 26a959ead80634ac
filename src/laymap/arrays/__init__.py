"""The array engine: a mapping of name to view over any container. See docs/arrays.md."""

from laymap.arrays.arraymap import ArrayMap
from laymap.arrays.container import ArrayContainer, Companions, Contents, Region
from laymap.arrays.entries import Entry, Packing, dtype_named
from laymap.arrays.opening import open_arrays
from laymap.arrays.rows import RowSet

__all__ = [
    "ArrayContainer",
    "ArrayMap",
    "Companions",
    "Contents",
    "Entry",
    "Packing",
    "Region",
    "RowSet",
    "dtype_named",
    "open_arrays",
]
