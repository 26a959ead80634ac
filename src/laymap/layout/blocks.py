"""Going through large things in bounded memory."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

BLOCK_BYTES = 1 << 22


def block_slices(count: int, step: int) -> Iterator[slice]:
    """Cut `range(count)` into slices.

    Args:
        count: How many items there are.
        step: How many go into each slice but the last.
    """
    step = max(step, 1)
    return (slice(start, min(start + step, count)) for start in range(0, count, step))


def array_blocks(array: Any, itemsize: int | None = None) -> Iterator[NDArray[Any]]:
    """Go through an array in plain blocks of a few megabytes, in C order.

    Args:
        array: An array or a lazy array.
        itemsize: The size to count for an element; by default its own.
    """
    size = math.prod(array.shape) * (itemsize or array.dtype.itemsize)
    if size <= BLOCK_BYTES or not array.shape:
        yield np.asarray(array)
    elif (rows := BLOCK_BYTES * array.shape[0] // size) > 0:
        for part in block_slices(array.shape[0], rows):
            yield np.asarray(array[part])
    else:
        for row in range(array.shape[0]):
            yield from array_blocks(array[row], itemsize)
