"""What a format hands to the conformance suite: a module in `samples/` with a list `SAMPLES`.

A sample that opens as a record set or an array map gets the tests of that engine too.
"""

from collections.abc import Callable
from dataclasses import dataclass

import laymap


@dataclass(frozen=True)
class Sample:
    name: str
    build: Callable
    """(folder, byte order) -> the path to open. A few hundred bytes: every length is cut."""
    values: Callable
    """opened -> dict of all that it holds, as arrays or plain values."""
    views: Callable
    """opened -> the stored arrays, which must share the file's memory."""
    open: Callable = laymap.open
    """(path, **options) -> opened."""
    orders: str = "<>"
    is_valid_cut: Callable | None = None
    """(values of the whole, values of a cut file that opened) -> whether that reading is right.
    By default a cut file may open only if it gives the same values."""
    view_type: type | None = None
    """By default `numpy.memmap`."""
    has_structure: bool = True
    """False if any bytes of the right length are a valid file."""
    unlisted_bytes: int = 0
    """The most bytes of its files, other than zeros, that the byte map may leave as padding."""
    detected: bool = True
    """Whether `laymap.open` and the command line know it with no options."""
