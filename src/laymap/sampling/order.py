"""The order of an epoch, as a function from places in it to positions of records.

A saved sampler state points into these orders, so changing one needs a new state version. They
rest on SHAKE-128 and integer arithmetic, since numpy's generators may change between releases.
"""

import hashlib
from typing import TypeAlias

import attrs
import numpy as np
from numpy.typing import NDArray

Positions: TypeAlias = NDArray[np.int64]

MAX_COUNT = 1 << 56
"""Half of a position must be well short of 32 bits, for a 32-bit hash to cover it evenly."""
WINDOW_BLOCKS = 16
"""A block shuffle mixes the records of this many blocks at a time."""

_MAX_SORTED = 1 << 12
_DOUBLE_ROUNDS = 4
_MULTIPLIERS = np.uint32(0x85EBCA6B), np.uint32(0xC2B2AE35)  # From MurmurHash3's finaliser.


@attrs.frozen
class Order:
    """All that the order of an epoch depends on, beside the epoch's number."""

    count: int
    seed: int
    shuffle: bool
    block_size: int | None

    def positions(self, epoch: int, places: Positions) -> Positions:
        """The records at `places`, which ascend."""
        if not self.shuffle:
            return places
        key = f"{self.seed}/{epoch}"
        if self.block_size is None:
            return _permute(places, self.count, key)
        size = min(self.block_size, self.count)
        mixed = _permute_within_windows(places, self.count, size * WINDOW_BLOCKS, key)
        return _permute_blocks(mixed, self.count, size, key)


def _permute_within_windows(places: Positions, count: int, size: int, key: str) -> Positions:
    parts = []
    for part in np.split(places, np.flatnonzero(np.diff(places // min(size, count))) + 1):
        start = int(part[0]) // size * size
        parts.append(start + _permute(part - start, min(size, count - start), f"{key}/{start}"))
    return np.concatenate(parts)


def _permute_blocks(places: Positions, count: int, size: int, key: str) -> Positions:
    """Permute the full blocks, and put the short last one at a random place among them."""
    blocks, short = divmod(count, size)
    short_start = int(_random_words(f"{key}/short", 1)[0]) % (blocks + 1) * size
    positions = places + (blocks * size - short_start)
    in_full = (places < short_start) | (places >= short_start + short)
    others = places[in_full]
    block, within = np.divmod(others - short * (others >= short_start), size)
    positions[in_full] = _permute(block, blocks, key) * size + within
    return positions


def _permute(values: Positions, count: int, key: str) -> Positions:
    """Apply the permutation of `range(count)` that `key` chooses."""
    if count <= _MAX_SORTED:  # A Feistel network mixes a handful of bits poorly.
        return _random_words(key, count).argsort(kind="stable").astype(np.int64)[values]
    round_keys = _random_words(key, 2 * _DOUBLE_ROUNDS).astype(np.uint32).reshape(-1, 2)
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


def _random_words(key: str, count: int) -> NDArray[np.uint64]:
    return np.frombuffer(hashlib.shake_128(key.encode()).digest(8 * count), "<u8")
