"""A `DataLoader` and a sampler, joined so that the saved state is what the loop has seen."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import attrs
import torch
import torch.distributed as distributed
from torch.utils.data import DataLoader, Dataset

from laymap.formats.recordio import Records
from laymap.integrations.torch.collation import Packed, collate
from laymap.layout import Opened
from laymap.sampling import Sampler
from laymap.sampling.order import Positions


class Loader:
    """Shuffled batches of a dataset, shared among ranks and resumable after any batch.

    `dataset` is a record set, an image set, or anything else with a length and items.
    `transform` runs on each sample in the workers, and `collate_fn` then makes the batch. Rank
    and world size default to those of `torch.distributed`. The options from `seed` to
    `block_size` are those of `laymap.Sampler`; any others, such as `num_workers`, go to torch's
    `DataLoader`.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int,
        *,
        transform: Callable[[Any], Any] | None = None,
        collate_fn: Callable[[list[Any]], Any] = collate,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
        shuffle: bool = True,
        drop_last: bool = False,
        block_size: int | None = None,
        **options: Any,
    ) -> None:
        if not options.get("in_order", True):
            raise ValueError("in_order=False would make a saved state lose and repeat records")
        launched = distributed.is_available() and distributed.is_initialized()
        if launched and rank is None and world_size is None:
            rank, world_size = distributed.get_rank(), distributed.get_world_size()
        self.dataset = dataset
        self._sampler = Sampler(
            len(dataset),
            batch_size,
            seed=seed,
            rank=rank,
            world_size=world_size,
            shuffle=shuffle,
            drop_last=drop_last,
            block_size=block_size,
        )
        self._batches = DataLoader(
            _Batches(dataset, transform, collate_fn),
            batch_size=None,
            sampler=_Upcoming(self._sampler),
            collate_fn=_unchanged,
            **options,
        )

    @property
    def sampler(self) -> Sampler:
        """It stands where the loop stands, however far the workers have run ahead."""
        return self._sampler

    def __len__(self) -> int:
        return len(self.sampler)

    def __iter__(self) -> Iterator[Any]:
        steps = self.sampler.arrays()
        return _InStep(enumerate(steps), iter(self._batches))

    def state_dict(self) -> dict[str, Any]:
        """The sampler's state after the last batch given out. Any one rank's serves all."""
        return self.sampler.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Resume from a state saved with any number of ranks and workers, and any batch size."""
        self.sampler.load_state_dict(state)


@attrs.frozen
class _Upcoming:
    """What the workers draw from, so that their lead never shows in the sampler."""

    sampler: Sampler

    def __iter__(self) -> Iterator[tuple[int, Positions]]:
        return enumerate(self.sampler.upcoming())


@attrs.frozen
class _InStep(Iterator[Any]):
    """Moves the sampler up to each batch that arrives.

    A generator would end at the first error, and cut short the epoch of a loop that carries on.
    """

    steps: Iterator[tuple[int, Positions]]
    batches: Iterator[tuple[int, Any]]

    def __next__(self) -> Any:
        number, batch = next(self.batches, (None, None))
        for step, _ in self.steps:
            if step == number:
                return batch
        raise StopIteration


@attrs.frozen(eq=False, slots=False)
class _Batches(Dataset[Any]):
    """A dataset whose items are numbered batches; it is all that a worker is sent."""

    dataset: Any
    transform: Callable[[Any], Any] | None
    collate_fn: Callable[[list[Any]], Any]

    def __getitem__(self, step: tuple[int, Positions]) -> tuple[int, Any]:
        number, positions = step
        return number, self._batch(positions)

    def _batch(self, positions: Positions) -> Any:
        if self.transform is not None:
            return self.collate_fn([self.transform(sample) for sample in self._samples(positions)])
        if self.collate_fn is collate and isinstance(self.dataset, Records):
            data, offsets = self.dataset.gather(positions)
            return Packed(torch.from_numpy(data), offsets)
        return self.collate_fn(self._samples(positions))

    def _samples(self, positions: Positions) -> list[Any]:
        if hasattr(self.dataset, "__getitems__"):
            # Ours read faster from an array, but torch promises other datasets a list.
            ours = isinstance(self.dataset, Opened)
            return list(self.dataset.__getitems__(positions if ours else positions.tolist()))
        return [self.dataset[position] for position in positions.tolist()]


def _unchanged(batch: Any) -> Any:
    return batch
