"""How the places of an epoch are cut into steps, and each step into one batch for each rank."""

from collections.abc import Iterator
from typing import NamedTuple

import attrs
import numpy as np

from laymap.sampling.order import Positions

_RUN_PLACES = 1 << 14
"""Enough to spread numpy's cost per call, and few enough to stay in the processor's cache."""


class Run(NamedTuple):
    """Equal steps in a row."""

    places: Positions
    """This rank's places, a row for each step."""
    ends: range
    """How many places all ranks together have passed after each step."""


@attrs.frozen
class Shares:
    """One rank's view of the steps, which all ranks take together."""

    batch_size: int
    rank: int
    world_size: int
    drop_last: bool

    def steps(self, count: int) -> int:
        """How many steps `count` places make."""
        full, rest = divmod(count, self.batch_size * self.world_size)
        return full + (rest > 0 and not self.drop_last)

    def can_share(self, count: int) -> bool:
        """Whether every rank gets at least one place in every step."""
        return count >= self.steps(count) * self.world_size

    def runs(self, start: int, count: int) -> Iterator[Run]:
        """Cut the places from `start` to `count`. Starting after any step gives the same rest."""
        width = self.batch_size * self.world_size
        full, rest = divmod(count - start, width)
        if self.drop_last or not rest:
            last_widths = []
        elif rest >= self.world_size:
            last_widths = [rest]
        else:  # Too few to go round, so two steps shrink.
            full -= 1
            last_widths = [(width + rest + 1) // 2, (width + rest) // 2]
        steps_per_run = max(1, _RUN_PLACES // self.batch_size)
        for step in range(0, full, steps_per_run):
            yield self._run(start + step * width, width, min(steps_per_run, full - step))
        start += full * width
        for last_width in last_widths:
            yield self._run(start, last_width, 1)
            start += last_width

    def _run(self, start: int, width: int, steps: int) -> Run:
        size, spare = divmod(width, self.world_size)
        first = start + self.rank * size + min(self.rank, spare)
        firsts = first + width * np.arange(steps, dtype=np.int64)
        places = firsts[:, None] + np.arange(size + (self.rank < spare), dtype=np.int64)
        return Run(places, range(start + width, start + width * steps + 1, width))
