"""Byte order, and getting arrays out of a foreign one."""

import enum
import sys
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray


class ByteOrder(enum.StrEnum):
    """A byte order, equal to numpy's character for it. Also made from "little", "big" or "="."""

    LITTLE = "<"
    BIG = ">"

    @classmethod
    def _missing_(cls, value: object) -> "ByteOrder | None":
        name = sys.byteorder if value in ("=", "native") else str(value)
        return cls.__members__.get(name.upper())


NATIVE = ByteOrder(sys.byteorder)


def native(array: ArrayLike) -> NDArray[Any]:
    """Return `array` in native byte order and aligned, copying only if it is not both already.

    Args:
        array: A view, or anything that numpy can make an array of.
    """
    stored = np.asanyarray(array)
    if stored.dtype.isnative and stored.flags.aligned:
        return stored
    return np.array(stored, stored.dtype.newbyteorder("="))
