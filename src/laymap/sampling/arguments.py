"""Checks of the samplers' arguments."""

import hashlib
import operator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from laymap.sampling.permutation import MAX_COUNT


def integer(name: str, value: int, least: int, most: int = MAX_COUNT) -> int:
    """An integer of any type as an `int`, refused outside its bounds."""
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {type(value).__name__}") from None
    if number < least:
        raise ValueError(f"{name} must be at least {least:,}, not {number:,}")
    if number > most:
        raise ValueError(f"{name} must be at most {most:,}, not {number:,}")
    return number


def vector(name: str, values: ArrayLike, dtype: type | None = None) -> NDArray[Any]:
    """A one-dimensional array."""
    array: NDArray[Any] = np.asarray(values, dtype)
    if array.ndim != 1:
        raise ValueError(f"{name} must be one-dimensional, not of shape {array.shape}")
    return array


def magnitudes(name: str, values: ArrayLike) -> NDArray[np.float64]:
    """A vector of finite numbers, none negative."""
    array = vector(name, values, np.float64)
    if len(bad := np.flatnonzero(~np.isfinite(array) | (array < 0))):
        raise ValueError(f"{name}[{bad[0]}] must be finite and at least 0, not {array[bad[0]]}")
    return array


def relative_weights(values: ArrayLike) -> NDArray[np.float64]:
    """Weights scaled so that the largest is 1, which keeps their sum finite."""
    weights = magnitudes("weights", values)
    if not weights.any():
        raise ValueError("at least one weight must be above 0")
    return weights / float(weights.max())


def checksum(*values: ArrayLike) -> str:
    """A short digest of numbers, the same on every machine."""
    digest = hashlib.sha256()
    for value in values:
        digest.update(np.ascontiguousarray(value, "<f8").data)
    return digest.hexdigest()[:16]
