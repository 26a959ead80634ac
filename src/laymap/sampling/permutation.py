"""Keyed permutations and random numbers, computed for any index without those before it.

A saved sampler state points into the orders made from these, so changing one needs a new state
version. They rest on SHAKE-128 and integer arithmetic, since numpy's generators may change between
releases.
"""

import hashlib
from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Positions: TypeAlias = NDArray[np.int64]

MAX_COUNT = 1 << 56
"""Half of a position must be well short of 32 bits, for a 32-bit hash to cover it evenly."""
WINDOW_BLOCKS = 16
"""A block shuffle mixes the records of this many blocks at a time."""

_MAX_SORTED = 1 << 12
_DOUBLE_ROUNDS = 4
_SPLITMIX_STEP = np.uint64(0x9E3779B97F4A7C15)
_SPLITMIX_ROUNDS = (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)
_MULTIPLIERS = np.uint32(0x85EBCA6B), np.uint32(0xC2B2AE35)  # From MurmurHash3's finaliser.


def permute_by_blocks(draws: Positions, count: int, key: str, block_size: int) -> Positions:
    """Apply a permutation of `range(count)` that keeps neighbouring records close together."""
    size = min(block_size, count)
    mixed = _permute_within_windows(draws, count, size * WINDOW_BLOCKS, key)
    return _permute_blocks(mixed, count, size, key)


def map_by_cycle(
    values: Positions, period: int, function: Callable[[Positions, int], Positions]
) -> Positions:
    """Call `function(remainders, quotient)` on each run of values with one quotient by `period`."""
    runs = np.split(values, np.flatnonzero(np.diff(values // period)) + 1)
    cycles = [int(run[0]) // period for run in runs]
    return np.concatenate(
        [function(run - cycle * period, cycle) for run, cycle in zip(runs, cycles, strict=True)]
    )


def _permute_within_windows(draws: Positions, count: int, size: int, key: str) -> Positions:
    def within(part: Positions, window: int) -> Positions:
        start = window * size
        return start + permute(part, min(size, count - start), f"{key}/{start}")

    return map_by_cycle(draws, min(size, count), within)


def _permute_blocks(draws: Positions, count: int, size: int, key: str) -> Positions:
    """Permute the full blocks, and put the short last one at a random index among them."""
    blocks, short = divmod(count, size)
    short_start = int(random_words(f"{key}/short", 1)[0]) % (blocks + 1) * size
    positions = draws + (blocks * size - short_start)
    in_full = (draws < short_start) | (draws >= short_start + short)
    others = draws[in_full]
    block, within = np.divmod(others - short * (others >= short_start), size)
    positions[in_full] = permute(block, blocks, key) * size + within
    return positions


def permute(values: Positions, count: int, key: str) -> Positions:
    """Apply the permutation of `range(count)` that `key` chooses."""
    if count <= _MAX_SORTED:  # A Feistel network mixes a handful of bits poorly.
        return random_words(key, count).argsort(kind="stable").astype(np.int64)[values]
    round_keys = random_words(key, 2 * _DOUBLE_ROUNDS).astype(np.uint32).reshape(-1, 2)
    permuted = _feistel(values, count, round_keys)
    outside = np.flatnonzero(permuted >= count)
    while len(outside):  # Following a value's cycle leads back into the range.
        permuted[outside] = _feistel(permuted[outside], count, round_keys)
        outside = outside[permuted[outside] >= count]
    return permuted


def _feistel(values: Positions, count: int, round_keys: NDArray[np.uint32]) -> Positions:
    """Permute the cells of a nearly square grid, whose last row alone reaches past `count`."""
    bits = (count - 1).bit_length() // 2
    rows = np.uint32(((count - 1) >> bits) + 1)
    hashes_per_row = np.uint32((1 << 32) // int(rows) + 1)
    row = (values >> bits).astype(np.uint32)
    column = (values & ((1 << bits) - 1)).astype(np.uint32)
    for row_key, column_key in round_keys:
        row += _hash(column, row_key) // hashes_per_row
        np.minimum(row, row - rows, out=row)  # Modulo `rows`, with no division.
        column ^= _hash(row, column_key) >> np.uint32(32 - bits)
    return row.astype(np.int64) << bits | column


def _hash(values: NDArray[np.uint32], key: np.uint32) -> NDArray[np.uint32]:
    """Mix well into the high bits, which are the ones used."""
    mixed = values + key
    mixed *= _MULTIPLIERS[0]
    mixed ^= mixed >> np.uint32(15)
    mixed *= _MULTIPLIERS[1]
    return mixed


def random_words(key: str, count: int) -> NDArray[np.uint64]:
    """The first `count` random 64-bit words that `key` chooses."""
    return np.frombuffer(hashlib.shake_128(key.encode()).digest(8 * count), "<u8")


def random_fractions(draws: Positions, key: str) -> NDArray[np.float64]:
    """For each draw, a uniform number from 0 up to but not including 1, by SplitMix64."""
    words = draws.astype(np.uint64) * _SPLITMIX_STEP + random_words(key, 1)
    for shift, multiplier in _SPLITMIX_ROUNDS:
        words = (words ^ words >> np.uint64(shift)) * np.uint64(multiplier)
    return (words >> np.uint64(11)) * 2.0**-53
