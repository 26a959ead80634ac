"""One pass over what is left of an epoch."""

import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

import attrs
import numpy as np

from laymap.sampling.permutation import Positions
from laymap.sampling.progress import Cursor, Progress
from laymap.sampling.split import Ranks, Run, Split

Step: TypeAlias = tuple[Positions, int, int]
"""A batch's positions, its first draw, and the draws that all ranks have made after its step."""


class Plan(NamedTuple):
    """Everything about one epoch that is the same on all ranks."""

    order: Callable[[Positions], Positions]
    """Maps draws to positions of records."""
    split: Split

    def steps(self, start: int, ranks: Ranks) -> Iterator[Step]:
        """One rank's steps from draw `start`."""
        return itertools.chain.from_iterable(map(self._steps_of, self.split.runs(start, ranks)))

    def _steps_of(self, run: Run) -> Iterator[Step]:
        firsts = np.arange(run.firsts.start, run.firsts.stop, run.firsts.step, dtype=np.int64)
        draws = firsts[:, None] + np.arange(run.size)
        batches = self.order(draws.ravel()).reshape(draws.shape)
        return zip(batches, run.firsts, run.ends, strict=True)


@attrs.define(eq=False)
class Iteration:
    """Separates reading steps from counting them, so that a loader can read ahead of its loop.

    Dropping it after its last step ends the epoch, since frameworks count batches themselves and
    never draw `StopIteration`.
    """

    plan: Plan
    ranks: Ranks
    seed: int
    cursor: Cursor
    _progress: Progress
    _generation: int

    def upcoming(self) -> Iterator[Step]:
        """The steps that have not been counted yet."""
        return self.plan.steps(self.cursor.position, self.ranks)

    def steps_left(self, cursor: Cursor | None = None) -> int:
        """How many steps follow a point in this epoch, by default the last one counted."""
        return self.plan.split.steps((cursor or self.cursor).position, self.ranks.world_size)

    def advance(self, end: int) -> None:
        """Count every step up to the one that ends at draw `end`."""
        self._progress.attach(self.cursor, self._generation)
        self.cursor.position = end

    def finish(self) -> None:
        """End the epoch, unless the sampler has been sent to another."""
        if self._generation == self._progress.generation:
            self._progress.end(self.cursor, self.steps_left, exhausted=True)

    def __del__(self) -> None:
        if self._progress.cursor is self.cursor and not self.steps_left():
            self._progress.end(self.cursor, self.steps_left, exhausted=False)
