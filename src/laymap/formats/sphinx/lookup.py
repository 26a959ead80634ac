"""Exact and nearest triphone look-up, with the decoder's answers.

A small phone set gets a table of the answer to every query. That grows with the cube of the set,
so a large one is searched by sorted keys. Both follow the one order of `_BACK_OFF`.
"""

import bisect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from laymap.formats.sphinx.common import raise_first
from laymap.formats.sphinx.mdef_binary import POSITIONS
from laymap.formats.sphinx.names import NO_CONTEXT, Names
from laymap.formats.sphinx.phones import Phones
from laymap.formats.sphinx.sequences import Ids
from laymap.formats.sphinx.tree import level_sizes
from laymap.layout import checked_ids
from laymap.storage.lazy import cached_property

MAX_TABULATED_PHONES = 100
"""A table takes 16 bytes times the cube of the phone count: 1.2 MB for English, 16 MB here."""

_CHUNK = 1 << 14  # Queries at a time, so that all passes over them run in the processor's cache.
_RANK_SHIFT = 28
_SLOTS = 2_097_143  # A prime, so that keys spread evenly.


class _Attempt(NamedTuple):
    position: int
    silent_left: bool
    silent_right: bool


def _attempts(own: int) -> list[_Attempt]:
    """The own position, then the others; then the same with silence beyond the word's edges."""
    positions = [own, *(other for other in range(len(POSITIONS)) if other != own)]
    edges = (POSITIONS[own] in "bs", POSITIONS[own] in "es")
    return [_Attempt(at, *silent) for silent in ((False, False), edges) for at in positions]


_BACK_OFF = [_attempts(position) for position in range(len(POSITIONS))]


class _Answers(Protocol):
    """Phone ids by the key of a query, whose contexts have not yet had fillers replaced."""

    def __getitem__(self, key: int, /) -> int: ...


Finder: TypeAlias = Callable[[Any, Any, Any, Any], Any]
"""From base, left, right and position to phone ids."""


def _finder(names: Sequence[Names], one: _Answers, many: Callable[[Ids], Ids]) -> Finder:
    """Answer a single query from dicts alone; arrays and rare spellings go to numpy."""
    n = names[1].count
    positions, bases, lefts, rights = (
        {key: index * stride for key, index in level.items()}
        for level, stride in zip(names, (n**3, n**2, n, 1), strict=True)
    )
    arrays = _ArrayFinder(names, many)

    def find(base: Any, left: Any, right: Any, position: Any) -> Any:
        try:
            return one[positions[position] + bases[base] + lefts[left] + rights[right]]
        except (KeyError, TypeError):
            pass
        return arrays.find(position, base, left, right)

    return find


class _ArrayFinder:
    """Checks arrays of queries and turns them into keys for `many`."""

    def __init__(self, names: Sequence[Names], many: Callable[[Ids], Ids]) -> None:
        self._names = names
        self._many = many
        self._n_ciphone = names[1].count

    def find(self, *query: Any) -> Any:
        """Look up broadcast positions, bases, lefts and rights."""
        columns = [level.ids(keys) for level, keys in zip(self._names, query, strict=True)]
        found = np.empty(np.broadcast(*columns).shape, np.int32)
        access: Any = [["readonly"]] * len(columns) + [["writeonly"]]
        with np.nditer(
            [*columns, found],
            ["external_loop", "buffered", "zerosize_ok"],
            access,
            op_dtypes=[np.intp] * len(columns) + [np.int32],
            casting="same_kind",
            buffersize=_CHUNK,
        ) as chunks:
            for *chunk, answers in chunks:
                answers[...] = self._answer(*chunk)
        return found if found.ndim else int(found)

    def _answer(self, *query: Ids) -> Ids:
        position, base, left, right = query
        if any(
            ids.view(np.uintp).max() >= level.count
            for ids, level in zip(query, self._names, strict=True)
        ):
            alone = (left == NO_CONTEXT) | (right == NO_CONTEXT)
            position, base, left, right = (
                checked_ids(np.where(may_lack & (ids == NO_CONTEXT), 0, ids), of.count, of.what)
                for ids, of, may_lack in zip(
                    query, self._names, (alone, False, True, True), strict=True
                )
            )
            return np.where(alone, base, self._answer(position, base, left, right))
        keys = position * self._n_ciphone
        for ids in (base, left):
            keys += ids
            keys *= self._n_ciphone
        keys += right
        return self._many(keys)


class Triphones:
    """Builds the two finders of a mdef, each on first use."""

    def __init__(self, phones: Phones, bases: Names) -> None:
        self._phones = phones
        self._names = (Names(POSITIONS, "word position"), bases, bases, bases)

    def finder(self, *, nearest: bool) -> Finder:
        if self._phones.n_ciphone > MAX_TABULATED_PHONES:
            search = _Search(self._phones, nearest)
            return _finder(self._names, search, search.many)
        table = self._exact_table
        answers = (_backed_off(table, self._phones.sil) if nearest else table).reshape(-1)
        return _finder(self._names, answers.data, answers.take)

    @cached_property
    def _exact_table(self) -> Ids:
        phones = self._phones
        keys = phones.keys()
        table = np.full(level_sizes(phones.n_ciphone), -1, np.int32)
        table.reshape(-1)[keys] = np.arange(phones.n_ciphone, len(phones.entries), dtype=np.int32)
        if np.count_nonzero(table >= 0) != len(keys):
            raise_first(phones.repeats(keys))
        if phones.sil >= 0:
            table[:, :, phones.fillers] = table[:, :, phones.sil, None]
            table[..., phones.fillers] = table[..., phones.sil, None]
        return table


def _backed_off(exact: Ids, sil: int) -> Ids:
    """Tabulate the first hit of each query's attempts, or else its base phone.

    With an attempt's rank in the top bits of its ids, and all bits set for a miss, the first hit
    is the minimum: no masks and no branches.
    """
    ids = exact.view(np.uint32)
    best = np.empty_like(ids)
    best[...] = np.arange(ids.shape[1])[:, None, None] | len(_BACK_OFF[0]) << _RANK_SHIFT
    context = (slice(None), slice(sil, sil + 1) if sil >= 0 else slice(None))
    for answers, attempts in zip(best, _BACK_OFF, strict=True):
        for rank, (position, silent_left, silent_right) in enumerate(attempts):
            tried = ids[position, :, context[silent_left], context[silent_right]]
            np.minimum(answers, tried | np.uint32(rank << _RANK_SHIFT), out=answers)
    best &= np.uint32((1 << _RANK_SHIFT) - 1)
    return best.view(np.int32)


class _Search:
    """Answers from the sorted keys of the triphones, in memory that follows their number."""

    def __init__(self, phones: Phones, nearest: bool) -> None:
        keys = phones.keys()
        raise_first(phones.repeats(keys))
        self._n = n = phones.n_ciphone
        self._nearest = nearest
        self._attempts = [attempts if nearest else attempts[:1] for attempts in _BACK_OFF]
        order = np.argsort(keys)
        # A last key beyond all others spares each search a check of its result's range.
        self._keys = np.append(keys[order], len(POSITIONS) * n**3)
        self._ids = np.append(order + n, -1)
        # A key's slot names the one index where it can be; only a shared slot, -1, needs a search.
        slots, indices = self._keys[:-1] % _SLOTS, np.arange(len(keys), dtype=np.int32)
        self._indices = np.full(_SLOTS, len(keys), np.int32)
        self._indices[slots] = indices
        self._indices[slots[self._indices[slots] != indices]] = -1
        # What a context is looked up as: by default, and where an attempt silences it.
        self._contexts = np.tile(np.arange(n), (2, 1))
        if phones.sil >= 0:
            self._contexts[0, phones.fillers] = self._contexts[1] = phones.sil
        self._plain = (
            self._keys.data,
            self._ids.data,
            self._indices.data,
            self._contexts.tolist(),
        )

    def _split(self, keys: Any) -> tuple[Any, Any, Any, Any]:
        keys, right = divmod(keys, self._n)
        keys, left = divmod(keys, self._n)
        position, base = divmod(keys, self._n)
        return position, base, left, right

    def __getitem__(self, query: int) -> int:
        keys, ids, indices, contexts = self._plain
        own, base, left, right = self._split(query)
        n = self._n
        for position, silent_left, silent_right in self._attempts[own]:
            key = ((position * n + base) * n + contexts[silent_left][left]) * n
            key += contexts[silent_right][right]
            if (at := indices[key % _SLOTS]) < 0:
                at = bisect.bisect_left(keys, key)
            if keys[at] == key:
                return int(ids[at])
        return base if self._nearest else -1

    def many(self, queries: Ids) -> Ids:
        positions, base, left, right = self._split(queries)
        found: Ids = base.copy() if self._nearest else np.full(len(queries), -1)
        n = self._n
        for own, attempts in enumerate(self._attempts):
            pending = np.flatnonzero(positions == own)
            for position, silent_left, silent_right in attempts:
                keys = (position * n + base[pending]) * n
                keys = (keys + self._contexts[int(silent_left)][left[pending]]) * n
                keys += self._contexts[int(silent_right)][right[pending]]
                indices = self._indices.take(keys % _SLOTS)
                shared = np.flatnonzero(indices < 0)
                indices[shared] = np.searchsorted(self._keys, keys[shared])
                hit = self._keys.take(indices) == keys
                found[pending[hit]] = self._ids[indices[hit]]
                pending = pending[~hit]
        return found
