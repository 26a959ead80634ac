"""Counts, probabilities and the decoder's one-byte costs, rounded as upstream rounds them."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from laymap.layout import LazyArray
from laymap.storage.prefetch import prefetch_rows

LOGBASE = 1.0001
SHIFT = 10
COST_STEP = math.log(LOGBASE) * 2**SHIFT
"""A cost `c` stands for the probability `exp(-c * COST_STEP)`."""

_WEIGHT_FLOOR = np.float32(1e-7)
_TRANSITION_FLOOR = np.float32(1e-4)
_IMPOSSIBLE = 255


def normalise(counts: NDArray[Any]) -> NDArray[np.float32]:
    """Scale each row of the last axis to a sum of 1; a row of zeros stays as it is."""
    shares = np.empty(counts.shape, np.float32)
    with np.errstate(all="ignore"):
        sums = counts.sum(-1, np.float64, keepdims=True)
        sums[sums == 0] = 1
        np.multiply(counts, 1 / sums, out=shares)
    return shares


def _logarithms(probabilities: NDArray[np.float32]) -> NDArray[np.int64]:
    with np.errstate(all="ignore"):
        exact = np.log(probabilities, dtype=np.float64) * (1 / math.log(LOGBASE))
        truncated: NDArray[np.int64] = np.fmax(exact, -_IMPOSSIBLE << SHIFT).astype(np.int64)
        return truncated


def weight_costs(counts: NDArray[Any]) -> NDArray[np.uint8]:
    """Quantise mixture weights as `mk_s2sendump` does, with the decoder's floor."""
    floored = normalise(np.maximum(normalise(counts), _WEIGHT_FLOOR))
    return (-(_logarithms(floored) >> SHIFT)).astype(np.uint8)


def transition_costs(counts: NDArray[Any]) -> NDArray[np.uint8]:
    """Quantise transitions as the decoder does, which rounds the other way than for weights."""
    shares = normalise(counts)
    floored = normalise(np.where(shares == 0, shares, np.maximum(shares, _TRANSITION_FLOOR)))
    return (-_logarithms(floored) >> SHIFT).astype(np.uint8)


def is_count(values: NDArray[Any]) -> NDArray[np.bool_]:
    """Whether each value is finite and not negative."""
    valid: NDArray[np.bool_] = np.isfinite(values) & (values >= 0)
    return valid


def is_allowed_transition(matrices: NDArray[Any]) -> NDArray[np.bool_]:
    """The decoder refuses transitions that lead back, or that skip more than one state."""
    step = np.arange(matrices.shape[2]) - np.arange(matrices.shape[1])[:, None]
    allowed: NDArray[np.bool_] = (matrices == 0) | ((step >= 0) & (step <= 2))
    return allowed


class Normalised(LazyArray):
    """Probabilities from stored counts."""

    def __init__(self, counts: NDArray[np.float32]) -> None:
        self._counts = np.asarray(counts)
        self.shape, self.dtype = counts.shape, np.dtype(np.float32)

    def _decode(self, ids: NDArray[np.intp]) -> NDArray[Any]:
        prefetch_rows(self._counts, ids)
        return normalise(self._counts[ids])


class Quantised(LazyArray):
    """What each senone's stored bytes, or halves of bytes, stand for in a table."""

    def __init__(
        self, stored: NDArray[np.uint8], n_sen: int, table: NDArray[Any], *, packed: bool
    ) -> None:
        self._by_senone = np.asarray(stored).transpose(2, 0, 1)
        self._table = table
        self._packed = packed
        self.shape, self.dtype = (n_sen, *stored.shape[:2]), table.dtype

    def _decode(self, ids: NDArray[np.intp]) -> NDArray[Any]:
        columns = ids >> 1 if self._packed else ids
        prefetch_rows(self._by_senone, columns)
        codes = self._by_senone[columns]
        if self._packed:  # An even senone has the low half of its byte.
            codes >>= (4 * (ids & 1)).astype(np.uint8)[:, None, None]
            codes &= 0xF
        return self._table.take(codes)
