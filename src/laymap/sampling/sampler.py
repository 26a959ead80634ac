"""Batches of positions for a training loop, and where that loop stands."""

import operator
import os
from collections.abc import Iterator, Mapping
from typing import Any

import attrs
import numpy as np

from laymap.sampling.order import MAX_COUNT, Order, Positions
from laymap.sampling.shares import Shares

STATE_VERSION = 1

_STATE_KEYS = ("version", "count", "seed", "shuffle", "block_size", "epoch", "position")


@attrs.define
class _Progress:
    """Each iteration has its own, so one that was left behind cannot move the sampler."""

    epoch: int
    position: int = 0
    """How many records all ranks together have been given."""
    just_loaded: bool = False


class Sampler:
    """Batches of positions below `count`, shuffled over all ranks and then shared out.

    The order is a function of `seed` and the epoch alone, and takes constant memory. Every rank
    gets the same number of batches, none empty, and every record comes once in an epoch: the last
    batches shrink to make that so, unless `drop_last` keeps only full ones. With `block_size`,
    runs of that many neighbouring records come close together, which suits a slow disk.

    An iteration starts its epoch from the top, unless a state was just loaded. After a finished
    epoch comes the next, with or without `set_epoch`.
    """

    def __init__(
        self,
        count: int,
        batch_size: int,
        seed: int = 0,
        *,
        rank: int | None = None,
        world_size: int | None = None,
        shuffle: bool = True,
        drop_last: bool = False,
        block_size: int | None = None,
    ) -> None:
        self._order = _checked_order(count, seed, shuffle, block_size)
        self._shares = Shares(
            _integer("batch_size", batch_size, 1), *_checked_ranks(rank, world_size), drop_last
        )
        self._progress = _Progress(epoch=0)
        self._require_shares(self._order.count, "records")

    @property
    def epoch(self) -> int:
        """The epoch under way, or else the one to come."""
        return self._progress.epoch

    @property
    def batch_size(self) -> int:
        """The size of a full batch, on one rank."""
        return self._shares.batch_size

    def set_epoch(self, epoch: int) -> None:
        """Choose the next iteration's epoch. Naming that of a loaded state keeps its position."""
        epoch = _integer("epoch", epoch, 0)
        if not (self._progress.just_loaded and epoch == self.epoch):
            self._progress = _Progress(epoch)

    def __len__(self) -> int:
        """The number of batches in a whole epoch, which is the same on every rank."""
        return self._shares.steps(self._order.count)

    def __iter__(self) -> Iterator[list[int]]:
        return map(np.ndarray.tolist, self.arrays())

    def arrays(self) -> Iterator[Positions]:
        """Iterate, with each batch as an int64 array in place of a list."""
        last = self._progress
        if last.just_loaded:
            # Still "just loaded" until a batch is drawn: torch makes iterators that it never uses.
            self._progress = attrs.evolve(last)
        elif last.position and not self._shares.steps(self._order.count - last.position):
            self._progress = _Progress(last.epoch + 1)  # The caller stopped at the last batch.
        else:
            self._progress = _Progress(last.epoch)
        return self._advance(self._order, self._progress)

    def upcoming(self) -> Iterator[Positions]:
        """The batches that the running iteration has yet to give, as arrays. Changes no state."""
        return self._advance(self._order, attrs.evolve(self._progress))

    def state_dict(self) -> dict[str, Any]:
        """Where the epoch stands, in plain values; the same on all ranks after the same step."""
        return {
            "version": STATE_VERSION,
            **attrs.asdict(self._order),
            "epoch": self.epoch,
            "position": self._progress.position,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next iteration give the rest of a saved epoch, which may be nothing.

        The state brings its seed and kind of shuffle. Batch size and ranks stay this sampler's.
        """
        if state.get("version", STATE_VERSION) != STATE_VERSION:
            raise ValueError(
                f"the sampler state has version {state['version']!r}, "
                f"and this laymap reads version {STATE_VERSION}"
            )
        if absent := [key for key in _STATE_KEYS if key not in state]:
            raise ValueError(f"not a sampler state: it lacks {', '.join(absent)}")
        order = _checked_order(state["count"], state["seed"], state["shuffle"], state["block_size"])
        if order.count != self._order.count:
            raise ValueError(
                f"the state is of a dataset of {order.count:,} records, and this one has "
                f"{self._order.count:,}; to start an epoch afresh, call set_epoch instead"
            )
        epoch = _integer("epoch", state["epoch"], 0)
        position = _integer("position", state["position"], 0, order.count)
        self._require_shares(order.count - position, f"records left in epoch {epoch}")
        self._order, self._progress = order, _Progress(epoch, position, just_loaded=True)

    def __repr__(self) -> str:
        options = attrs.asdict(self._order) | attrs.asdict(self._shares)
        return f"Sampler({', '.join(f'{name}={value}' for name, value in options.items())})"

    def _advance(self, order: Order, progress: _Progress) -> Iterator[Positions]:
        progress.just_loaded = False
        for places, ends in self._shares.runs(progress.position, order.count):
            batches = order.positions(progress.epoch, places.ravel()).reshape(places.shape)
            for batch, end in zip(batches, ends, strict=True):
                progress.position = end
                yield batch
        progress.epoch, progress.position = progress.epoch + 1, 0

    def _require_shares(self, count: int, what: str) -> None:
        if self._shares.can_share(count):
            return
        ranks = self._shares.world_size
        remedy = "fewer ranks" if count < ranks else "a batch_size of 2 or more"
        raise ValueError(
            f"{count:,} {what} cannot give {ranks:,} ranks the same number of batches with none "
            f"empty and no record repeated; use {remedy}, or drop_last=True to leave out "
            f"{count % (ranks * self._shares.batch_size):,} of them"
        )


def _checked_order(count: int, seed: int, shuffle: bool, block_size: int | None) -> Order:
    if block_size is not None:
        block_size = _integer("block_size", block_size, 1)
        if not shuffle:
            raise ValueError("block_size chooses a kind of shuffle, so it needs shuffle=True")
    seed = _integer("seed", seed, -(1 << 128), 1 << 128)
    return Order(_integer("count", count, 0), seed, bool(shuffle), block_size)


def _checked_ranks(rank: int | None, world_size: int | None) -> tuple[int, int]:
    if rank is None and world_size is None:
        launched = os.environ.get("WORLD_SIZE", "").strip()
        if launched.isdecimal() and int(launched) > 1:
            raise ValueError(
                f"WORLD_SIZE is {launched}, so pass rank and world_size; "
                "rank=0 and world_size=1 give this process every record"
            )
        return 0, 1
    if world_size is None or (rank is None and world_size != 1):
        raise ValueError("pass rank and world_size together")
    world_size = _integer("world_size", world_size, 1)
    return _integer("rank", rank or 0, 0, world_size - 1), world_size


def _integer(name: str, value: int, least: int, most: int = MAX_COUNT) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {type(value).__name__}") from None
    if number < least:
        raise ValueError(f"{name} must be at least {least:,}, not {number:,}")
    if number > most:
        raise ValueError(f"{name} must be at most {most:,}, not {number:,}")
    return number
