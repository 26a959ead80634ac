"""What all samplers share: epochs, ranks and state."""

import abc
import copy
import operator
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar, NoReturn, Self

import numpy as np

from laymap.sampling.arguments import integer
from laymap.sampling.iteration import Iteration, Plan
from laymap.sampling.permutation import Positions
from laymap.sampling.progress import Cursor, Progress
from laymap.sampling.split import Ranks

STATE_VERSION = 1

_SEED_LIMIT = 1 << 128


class BaseSampler(abc.ABC):
    """Batches of positions, in an order that depends only on the arguments and the epoch.

    Every rank gets the same number of batches, none empty. After a finished epoch comes the next,
    with or without `set_epoch`, and a saved state resumes after any batch.

    Attributes:
        record_count: The length of the dataset that the positions index.
        batch_size: The size of a full batch on one rank, or None if sizes vary.
        shuffle: Whether the order changes with the epoch.
        default_ranks: Where a sampler made without `rank` and `world_size` finds them. A `Loader`
            sets this to ask `torch.distributed`.
    """

    _KIND: ClassVar[str]

    batch_size: int | None = None
    shuffle = True
    default_ranks: Callable[[], Ranks | None] | None = None
    _checksum: str
    """Stands in a state for the arguments that shape the order."""

    def __init__(
        self, record_count: int, count: int, seed: int, rank: int | None, world_size: int | None
    ) -> None:
        """Call this last: it checks the subclass's plan against the ranks."""
        self.record_count = record_count
        self._count = count
        self._seed = integer("seed", seed, -_SEED_LIMIT, _SEED_LIMIT)
        self._given_ranks = _checked_ranks(rank, world_size)
        self._progress = Progress()
        self._last_plan: tuple[int, Plan] | None = None
        if self._given_ranks:
            self._require_shareable(Cursor(0), self._given_ranks)

    @abc.abstractmethod
    def _make_plan(self, epoch: int) -> Plan:
        """The order and the split of an epoch. All epochs must have equally many batches."""

    @property
    def epoch(self) -> int:
        """The epoch under way, or else the one to come."""
        return self._progress.cursor.epoch

    @property
    def ranks(self) -> Ranks:
        """This process's `rank`, and the `world_size`.

        Raises:
            ValueError: A launcher started several processes, and nothing says which this is.
        """
        if ranks := self._known_ranks():
            return ranks
        launched = os.environ.get("WORLD_SIZE", "").strip()
        if launched.isdecimal() and int(launched) > 1:
            raise ValueError(
                f"WORLD_SIZE is {launched}, so pass rank and world_size, or use a Loader once "
                "torch.distributed has started; rank=0 and world_size=1 give this process every "
                "record"
            )
        return Ranks(0, 1)

    def set_epoch(self, epoch: int) -> None:
        """Go to the start of an epoch. That of a loaded state starts at the saved position.

        Args:
            epoch: Counts from 0.

        Raises:
            ValueError: The epoch is earlier than that of a state being resumed.
        """
        self._progress.set_epoch(integer("epoch", epoch, 0), self._steps_left)

    def __len__(self) -> int:
        """The number of batches in a whole epoch, which is the same on every rank."""
        return self._steps_left(Cursor(self.epoch))

    def __iter__(self) -> Iterator[list[int]]:
        return map(np.ndarray.tolist, self.arrays())

    def arrays(self) -> Iterator[Positions]:
        """Iterate faster than `iter` does. Both take their epoch at the first draw.

        Yields:
            Each batch, as an int64 array of positions.
        """
        iteration = self.begin()
        progress, cursor = self._progress, iteration.cursor
        for positions, _, end in iteration.upcoming():
            if progress.cursor is cursor:  # A call would be much of the cost of a small batch.
                cursor.position = end
            else:
                iteration.advance(end)
            yield positions
        iteration.finish()

    def upcoming(self) -> Iterator[Positions]:
        """Look ahead, with no change of state.

        Returns:
            An iterator of the batches that follow the last one given, as int64 arrays.
        """
        cursor = self._progress.cursor
        steps = self.plan(cursor.epoch).steps(cursor.position, self.ranks)
        return map(operator.itemgetter(0), steps)

    def state_dict(self) -> dict[str, Any]:
        """Save where the epoch stands.

        Returns:
            A few JSON values, the same on all ranks after the same step.
        """
        position = self._progress.cursor.position
        return {"version": STATE_VERSION, **self.order, "epoch": self.epoch, "position": position}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next iteration give the rest of a saved epoch, which may be nothing.

        Args:
            state: From `state_dict` on any rank. It brings its seed, while the ranks and the batch
                size stay this sampler's.

        Raises:
            ValueError: The state is of another kind of sampler or of other data, or the rest of
                its epoch cannot go round the ranks. The sampler is then unchanged.
        """
        self._require_compatible(state)
        point = Cursor(
            integer("epoch", state["epoch"], 0),
            integer("position", state["position"], 0, self._count),
        )
        trial = copy.copy(self)
        trial._adopt(state)
        if ranks := self._known_ranks():
            trial._require_shareable(point, ranks)
        vars(self).update(vars(trial))
        self._progress.load(point)

    def __repr__(self) -> str:
        options = self._options() | (self._known_ranks() or Ranks(0, 1))._asdict()
        return f"{self._KIND}({', '.join(f'{name}={value}' for name, value in options.items())})"

    # What a loader needs, to read ahead of its loop.

    @property
    def order(self) -> dict[str, Any]:
        """What identifies the order of every epoch. All ranks must agree on it."""
        identity = {"kind": self._KIND, "checksum": self._checksum}
        return identity | {"count": self._count, "seed": self._seed}

    @property
    def resumes_mid_epoch(self) -> bool:
        """Whether a loaded state makes this epoch start after its first batch."""
        return self._progress.start_of(self.epoch) > 0

    def plan(self, epoch: int) -> Plan:
        """The order and the split of an epoch. The last is kept, as some cost a sort.

        Args:
            epoch: Its number, from 0.
        """
        if self._last_plan is None or self._last_plan[0] != epoch:
            self._last_plan = epoch, self._make_plan(epoch)
        return self._last_plan[1]

    def begin(self) -> Iteration:
        """Start an iteration now, whose steps the caller counts."""
        ranks, progress = self.ranks, self._progress
        cursor = progress.begin(self._steps_left)
        self._require_shareable(cursor, ranks)
        plan = self.plan(cursor.epoch)
        return Iteration(plan, ranks, self._seed, cursor, progress, progress.generation)

    # What frameworks look for on a DataLoader's `batch_sampler`.

    @property
    def sampler(self) -> Self:
        """Itself: Lightning and Accelerate call `batch_sampler.sampler.set_epoch`."""
        return self

    @property
    def batch_sampler(self) -> Self:
        """Itself: the transformers Trainer calls `batch_sampler.batch_sampler.set_epoch`."""
        return self

    @property
    def drop_last(self) -> NoReturn:
        """Refused on several ranks: only code about to shard the batches again reads this."""
        if self.ranks.world_size > 1:
            raise ValueError(
                "this sampler already shards its batches among the ranks, and a framework is about "
                "to shard them again, which loses records; use laymap's Loader in place of the "
                "DataLoader, or leave the DataLoader out of Accelerate's prepare, or give "
                "Lightning use_distributed_sampler=False"
            )
        raise AttributeError("drop_last")  # If it had one, Lightning's predict would rebuild it.

    def _options(self) -> dict[str, Any]:
        return {"count": self._count, "seed": self._seed, "batch_size": self.batch_size}

    def _adopt(self, state: Mapping[str, Any]) -> None:
        """Take over what a state brings."""
        self._seed = integer("seed", state["seed"], -_SEED_LIMIT, _SEED_LIMIT)
        self._last_plan = None

    def _key(self, epoch: int) -> str:
        return f"{self._seed}/{epoch}"

    def _known_ranks(self) -> Ranks | None:
        # Asked each time, since frameworks start their processes after the sampler is made.
        return self._given_ranks or (self.default_ranks() if self.default_ranks else None)

    def _steps_left(self, cursor: Cursor) -> int:
        return self.plan(cursor.epoch).split.steps(cursor.position, self.ranks.world_size)

    def _require_compatible(self, state: Mapping[str, Any]) -> None:
        if state.get("version", STATE_VERSION) != STATE_VERSION:
            raise ValueError(
                f"the sampler state has version {state['version']!r}, "
                f"and this laymap reads version {STATE_VERSION}"
            )
        if "position" in state and (kind := state.get("kind", "Sampler")) != self._KIND:
            raise ValueError(f"the state is of a {kind}, and this is a {self._KIND}")
        if absent := [key for key in self.state_dict() if key not in state]:
            raise ValueError(f"not a sampler state: it lacks {', '.join(absent)}")
        afresh = "to start an epoch afresh, call set_epoch instead"
        if state.get("checksum") != self.order.get("checksum"):
            raise ValueError(f"the state is of a {self._KIND} with other arguments; {afresh}")
        if (count := integer("count", state["count"], 0)) != self._count:
            raise ValueError(
                f"the state is of a dataset of {count:,} records, and this one has "
                f"{self._count:,}; {afresh}"
            )

    def _require_shareable(self, cursor: Cursor, ranks: Ranks) -> None:
        split, start, world_size = self.plan(cursor.epoch).split, cursor.position, ranks.world_size
        if split.count - start < split.steps(start, world_size) * world_size:
            what = f"records left in epoch {cursor.epoch}" if start else "records"
            raise ValueError(
                f"{split.count - start:,} {what} cannot give {world_size:,} ranks the same number "
                f"of batches with none empty and no record repeated; "
                f"use {split.remedy(start, world_size)}"
            )


def _checked_ranks(rank: int | None, world_size: int | None) -> Ranks | None:
    if rank is None and world_size is None:
        return None
    if world_size is None or (rank is None and world_size != 1):
        raise ValueError("pass rank and world_size together")
    world_size = integer("world_size", world_size, 1)
    return Ranks(integer("rank", rank or 0, 0, world_size - 1), world_size)
