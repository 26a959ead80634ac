"""Walking a file past its damage."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from laymap.errors import FormatError
from laymap.formats.recordio.frames import Offsets
from laymap.formats.recordio.scan import candidates, scan
from laymap.formats.recordio.shard import Shard


class Run(NamedTuple):
    """Sound records that lie together."""

    offsets: Offsets
    stop: int


class Damage(NamedTuple):
    """A range that holds no sound record."""

    start: int
    stop: int
    error: FormatError


def walk(shard: Shard, listed: Offsets) -> Iterator[Run | Damage]:
    """Account for a whole file. `listed` are the sorted offsets of its index, if any survives."""
    start = 0
    while start < shard.size:
        held = None  # A wrong length shows only after its record, so the last run waits.
        try:
            for offsets, start in scan(shard, start):  # noqa: B020
                if held is not None:
                    yield held
                held = Run(offsets, start)
        except FormatError as error:
            resumed = _next_sound(shard, start + 4, shard.size)
            damage = Damage(start, resumed, error)
            if held is not None and (wrong := _wrong_length(shard, held, resumed, listed)):
                held, damage = Run(held.offsets[:-1], wrong.start), wrong
            yield from (held, damage) if held is not None and len(held.offsets) else (damage,)
            start = damage.stop
        else:
            yield from filter(None, [held])


def _next_sound(shard: Shard, start: int, stop: int) -> int:
    for candidate in candidates(shard, start, stop):
        with contextlib.suppress(FormatError):
            shard.parts(candidate)
            return candidate
    return stop


def _wrong_length(shard: Shard, run: Run, resumed: int, listed: Offsets) -> Damage | None:
    """Find out whether the last record before some damage is itself the damaged one."""
    last = int(run.offsets[-1])
    swallowed = _next_sound(shard, last + 4, run.stop)
    reached = swallowed
    with contextlib.suppress(FormatError):
        for _, reached in scan(shard, swallowed, run.stop):  # noqa: B007
            pass
    place = int(listed.searchsorted(last))
    if reached > run.stop:  # Records inside it chain on past its end: it is too long.
        resumed = swallowed
    elif not np.array_equal(listed[place : place + 2], [last, resumed]):
        return None
    problem = f"its length is damaged: the next record starts at byte {resumed}"
    return Damage(last, resumed, FormatError(problem, path=shard.path, field="record", offset=last))
