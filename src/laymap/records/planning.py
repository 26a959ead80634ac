"""Reading a stream of batches: many are looked up at once, and later ones are prefetched."""

import collections
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from laymap.records.selection import Rows
from laymap.storage.prefetcher import Hints, finish

Positions: TypeAlias = Sequence[int] | NDArray[np.integer[Any]]

_WARM_RECORDS = 2048
_COLD_RECORDS = 256
"""Cold plans are short, since a plan's first batch waits for the hints of its last."""
_PLAN_BYTES = 1 << 23
_ZERO_COPY_FACTOR = 16
"""A warm plan may span this many times the bytes if reading it touches none of them."""
_PLANS_AHEAD = 2


@runtime_checkable
class PeekableSampler(Protocol):
    """A sampler that can show its next batches without moving on."""

    def arrays(self) -> Iterator[Positions]: ...

    def upcoming(self) -> Iterator[Positions]: ...


class Plan(NamedTuple):
    """Consecutive batches, looked up together."""

    batches: list[Positions]
    rows: Rows | None
    """None if a batch is not valid; reading them one by one raises at the right one."""
    hints: Hints | None


def plans(
    batches: Iterable[Positions],
    rows_of: Callable[[Positions], Rows],
    prefetch: Callable[[Rows], Hints | None],
    record_bytes: int,
    is_zero_copy: bool,
) -> Iterator[Plan]:
    """Give each plan once its hints are given, with those of the next plans under way."""
    fitting = _PLAN_BYTES // max(record_bytes, 1)
    cold = max(min(fitting, _COLD_RECORDS), 1)
    warm = max(min(fitting * (_ZERO_COPY_FACTOR if is_zero_copy else 1), _WARM_RECORDS), 1)
    waiting: collections.deque[Plan] = collections.deque()
    remaining, wanted = iter(batches), cold
    for number in itertools.count():
        if taken := _take(remaining, wanted):
            try:
                rows = rows_of(_joined(taken))
            except (IndexError, TypeError, ValueError):
                waiting.append(Plan(taken, None, None))
            else:
                waiting.append(Plan(taken, rows, hints := prefetch(rows)))
                wanted = cold if hints else min(warm, 4 * wanted)
                if not number:  # The first batch must not queue behind later ones.
                    finish(hints)
        elif not waiting:
            return
        if not taken or len(waiting) > _PLANS_AHEAD:
            finish(waiting[0].hints)
            yield waiting.popleft()


def _take(batches: Iterator[Positions], records: int) -> list[Positions]:
    """About `records` records' worth of batches, judging by the first."""
    taken = list(itertools.islice(batches, 1))
    size = operator.length_hint(taken[0], records) if taken else records
    return taken + list(itertools.islice(batches, max(records // max(size, 1) - 1, 0)))


def kept(batches: Iterable[Positions]) -> Iterable[Positions]:
    """Batches that can be held for later: a generator may refill one list or tensor for each."""
    if isinstance(batches, list | tuple | np.ndarray):
        return batches
    return (batch.copy() if type(batch) is list else np.asarray(batch).copy() for batch in batches)


def _joined(batches: list[Any]) -> Positions:
    if len(batches) == 1:
        return batches[0]  # type: ignore[no-any-return]
    if type(batches[0]) is list:
        return list(itertools.chain.from_iterable(batches))
    return np.concatenate(batches, dtype=np.asarray(batches[0]).dtype, casting="no")
