"""Walking a file past its damage, by resynchronising on the next valid record."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from laymap.errors import FormatError
from laymap.formats.recordio.frames import FRAME_BYTES, Offsets
from laymap.formats.recordio.reader import RecordFile
from laymap.formats.recordio.scan import candidates, scan


class Run(NamedTuple):
    """Valid records that lie together."""

    offsets: Offsets
    stop: int


class Damage(NamedTuple):
    """A range that holds no valid record."""

    start: int
    stop: int
    error: FormatError


def is_among(offsets: Offsets, ascending: Offsets) -> NDArray[np.bool_]:
    """Like `np.isin`, which would sort or hash both sides again and take many times as long."""
    found: NDArray[np.bool_] = np.append(ascending, -1)[ascending.searchsorted(offsets)] == offsets
    return found & (offsets >= 0)


def walk(reader: RecordFile, listed: Offsets) -> Iterator[Run | Damage]:
    """Account for a whole file. `listed` are the sorted offsets of its index, if any survives."""
    start = 0
    while start < reader.size:
        runs, damage = _up_to_damage(reader, start, listed)
        for offsets, stop in runs:
            end = min(stop, damage.start) if damage else stop
            if offsets[0] < end:
                yield Run(offsets[offsets < end], end)
        if damage is None:
            return
        yield damage
        start = damage.stop


def _up_to_damage(
    reader: RecordFile, start: int, listed: Offsets
) -> tuple[list[Run], Damage | None]:
    """A wrong length shows only after its record, so the damage may start within the last run."""
    runs: list[Run] = []
    try:
        for offsets, stop in scan(reader, start):
            runs.append(Run(offsets, stop))
            if swallowed := _listed_inside(reader, runs[-1], listed):
                return runs, swallowed
    except FormatError as error:
        start = runs[-1].stop if runs else start
        damage = Damage(
            start, _next_valid(reader, start + 4, reader.size), error.with_traceback(None)
        )
        return runs, _wrong_length(reader, runs[-1], damage, listed) if runs else damage
    return runs, None


def _is_valid(reader: RecordFile, offset: int) -> bool:
    with contextlib.suppress(FormatError):
        return bool(reader.parts(offset))
    return False


def _next_valid(reader: RecordFile, start: int, stop: int) -> int:
    return next((at for at in candidates(reader, start, stop) if _is_valid(reader, at)), stop)


def _length_damage(reader: RecordFile, start: int, stop: int) -> Damage:
    problem = f"its length is damaged: the next record starts at byte {stop}"
    return Damage(start, stop, FormatError(problem, path=reader.path, field="record", offset=start))


def _listed_inside(reader: RecordFile, run: Run, listed: Offsets) -> Damage | None:
    """Find a record that has grown over one which the index lists."""
    low, high = listed.searchsorted([run.offsets[0], run.stop])
    holders = run.offsets[run.offsets.searchsorted(listed[low:high], "right") - 1]
    for place in np.flatnonzero(holders != listed[low:high]).tolist():
        inside = int(listed[low + place])
        if inside % 4 == 0 and _is_valid(reader, inside):
            return _length_damage(reader, int(holders[place]), inside)
    return None


def _wrong_length(reader: RecordFile, run: Run, damage: Damage, listed: Offsets) -> Damage:
    """Widen some damage to the record before it, if that record's length is the cause."""
    last = int(run.offsets[-1])
    swallowed, ends = _next_valid(reader, last + 4, run.stop), [0]
    with contextlib.suppress(FormatError):
        ends.extend(end for _, end in scan(reader, swallowed, run.stop))
    if ends[-1] > run.stop:  # Records inside it chain on past its end: it is too long.
        return _length_damage(reader, last, swallowed)
    place, size = int(listed.searchsorted(last)), damage.stop - damage.start
    if not np.array_equal(listed[place : place + 2], [last, damage.stop]):
        return damage
    # The index has nothing between, so it is too short, unless an unlisted record lost its magic.
    fits = size >= FRAME_BYTES and reader.frame(damage.start)[-1] == damage.stop
    return damage if fits else _length_damage(reader, last, damage.stop)
