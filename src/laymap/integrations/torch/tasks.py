"""What the process that runs the loop asks of a worker or a thread, for each batch."""

import collections
import itertools
from collections.abc import Iterator

import attrs
import numpy as np

from laymap.sampling.iteration import Iteration
from laymap.sampling.permutation import Positions

_SPARES = 32
"""While most records are sound, all of these fail once in billions of batches."""


@attrs.frozen(eq=False)
class Task:
    """One batch to make. It holds all that the result depends on, so any worker can take it."""

    positions: Positions
    first_draw: int
    end: int
    """The sampler's position once the loop has this batch."""
    seed: int
    epoch: int
    prefetch: list[Positions]
    """Later batches, whose records the disk should start on."""
    spares: Positions | None
    """Records to try in turn if every one of the batch fails."""


class TaskPositions(list[int]):
    """A batch of positions as torch passes it on, with its task attached."""

    def __init__(self, task: Task) -> None:
        super().__init__(task.positions.tolist())
        self.task = task


def tasks(iteration: Iteration, *, prefetch_depth: int, spares: bool) -> Iterator[Task]:
    """The tasks of the steps that an iteration has left, with no change of state.

    Each task prefetches the batch `prefetch_depth` steps on, and the first also those in between.
    """
    steps, count = iteration.upcoming(), iteration.plan.split.count
    window = collections.deque(itertools.islice(steps, prefetch_depth + 1))
    ahead = [positions for positions, _, _ in window][1:]
    # Spread over the epoch, since damage tends to hit neighbours.
    strides = np.arange(1, _SPARES + 1) * count // (_SPARES + 1) + 1
    while window:
        positions, first, end = window.popleft()
        others = iteration.plan.order((first + strides) % count) if spares else None
        yield Task(positions, first, end, iteration.seed, iteration.cursor.epoch, ahead, others)
        following = next(steps, None)
        window.extend([following] if following else [])
        ahead = [following[0]] if following and prefetch_depth else []
