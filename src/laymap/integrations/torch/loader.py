"""A `DataLoader` whose saved state is what the loop has seen, under any training framework."""

import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal

from torch.utils.data import DataLoader

from laymap.integrations.torch import datasets
from laymap.integrations.torch.collation import Ragged, collate
from laymap.integrations.torch.execution import Executor
from laymap.integrations.torch.handle import SamplerHandle
from laymap.integrations.torch.prepared import ActiveLoader, Prepared
from laymap.integrations.torch.process_group import group_ranks
from laymap.integrations.torch.reading import (
    BatchReader,
    DeferredDataset,
    RandomTransform,
    Result,
    Transform,
)
from laymap.integrations.torch.skipping import SkipTally
from laymap.integrations.torch.tasks import tasks
from laymap.sampling import BaseSampler, Sampler
from laymap.sampling.arguments import integer
from laymap.sampling.iteration import Iteration

_PREFETCH_BATCHES = 2
"""How far prefetching runs ahead of the batches that are being read."""


class Loader(DataLoader[Any]):
    """Shuffled batches of a dataset, sharded among ranks and resumable after any batch.

    It works as it is under plain DDP, Lightning, Accelerate and the transformers Trainer.

    Args:
        dataset: A record set, or anything else with a length and items.
        batch_size: Records for one rank in one step.
        sampler: Any laymap sampler, in place of `batch_size` and the options from `seed` on.
        transform: Runs on each sample, in the workers or threads.
        random_transform: Runs after `transform`, with the sample and a `numpy.random.Generator`
            that depends only on the seed, the epoch and the draw.
        collate_fn: Makes a batch from a list of samples.
        ragged: What `collate` packs rather than stacks. By default it is what the dataset
            declares, or nothing if a transform replaces the dataset's items.
        on_error: "raise" adds a note with the record's position and key to an error in reading or
            in a transform. "skip" logs the record and leaves it out, unless most records fail.
        num_threads: Make batches in this many threads, in place of worker processes.
        seed: As for `laymap.Sampler`, like `shuffle`, `drop_last` and `block_size`.
        rank: By default that of `torch.distributed` when iteration starts, like `world_size`.
        **options: Those of torch's `DataLoader`, such as `num_workers` and `pin_memory`.

    Attributes:
        sampler: Has the sampler's members. It counts batches yielded, not batches prefetched.
        skipped: How many records `on_error="skip"` has left out on this rank.

    Raises:
        ValueError: Options conflict, or the sampler was made for a dataset of another length.

    Example:
        >>> loader = Loader(range(10), 4)
        >>> next(iter(loader))
        tensor([7, 3, 2, 6])
        >>> resumed = Loader(range(10), 8)
        >>> resumed.load_state_dict(loader.state_dict())
        >>> list(resumed)
        [tensor([5, 0, 9, 8, 1, 4])]
    """

    sampler: SamplerHandle

    use_stateful_dataloader = True
    """Has Accelerate's `save_state` and `load_state` include this loader."""

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = None,
        *,
        sampler: BaseSampler | SamplerHandle | None = None,
        transform: Transform | None = None,
        random_transform: RandomTransform | None = None,
        collate_fn: Callable[[list[Any]], Any] = collate,
        ragged: Ragged | None = None,
        on_error: Literal["raise", "skip"] = "raise",
        num_threads: int = 0,
        seed: int | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        shuffle: bool | None = None,
        drop_last: bool | None = None,
        block_size: int | None = None,
        **options: Any,
    ) -> None:
        self.num_threads = integer("num_threads", num_threads, 0)
        _require_sound_options(options, self.num_threads)
        # Lightning copies a loader to predict with, and passes its `sampler` and `collate_fn` back.
        if isinstance(collate_fn, BatchReader):
            reader = collate_fn
        else:
            reader = _reader(dataset, transform, random_transform, collate_fn, ragged, on_error)
        order = {"seed": seed, "shuffle": shuffle, "block_size": block_size}
        split = {"batch_size": batch_size, "drop_last": drop_last}
        ranks = {"rank": rank, "world_size": world_size}
        chosen = _sampler(len(dataset), sampler, order | split | ranks)
        chosen.default_ranks = chosen.default_ranks or group_ranks
        handle = SamplerHandle(
            chosen, gives_tasks=reader.needs_tasks, has_workers=bool(options.get("num_workers"))
        )
        shown: Any = DeferredDataset(reader.dataset) if reader.needs_tasks else reader.dataset
        super().__init__(shown, None, sampler=handle, collate_fn=reader, **options)
        vars(self)["batch_size"] = chosen.batch_size  # Torch takes it for a request to batch.
        self.skipped = 0
        self._reader = reader
        self._persistent: Executor | None = None
        self._prepared: Prepared | None = None
        self._length_was_taken = False

    def __len__(self) -> int:
        """The number of batches in a whole epoch, which is the same on every rank."""
        self._length_was_taken = True
        return len(self.sampler)

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        return _Batches(self)

    def set_epoch(self, epoch: int) -> None:
        """Go to the start of an epoch. Without this call, each epoch follows the last.

        Args:
            epoch: Counts from 0. That of a loaded state starts at the saved position.

        Raises:
            ValueError: The epoch is earlier than that of a state being resumed.
        """
        self.sampler.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """Save where the loop stands, however far the workers have run ahead.

        Returns:
            The sampler's state after the last batch yielded. Any one rank's serves all.
        """
        return self.sampler.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next iteration give the rest of a saved epoch.

        Args:
            state: Saved with any number of ranks, workers and threads, and any batch size.

        Raises:
            ValueError: The state is of another kind of sampler, or of other data.
        """
        self.sampler.load_state_dict(state)

    @property
    def _is_accelerate_prepared(self) -> bool:
        """Has Accelerate's `prepare` register this loader as it is."""
        if prepared := Prepared.by_caller(
            sys._getframe(1), length_was_taken=self._length_was_taken
        ):
            prepared.require_supported(self.sampler.wrapped)
            if not (self._prepared and self._prepared.accelerator is prepared.accelerator):
                self._prepared = prepared
        return True

    @_is_accelerate_prepared.setter
    def _is_accelerate_prepared(self, _: bool) -> None:
        """`prepare` assigns this too."""

    def _results(self, iteration: Iteration) -> Iterator[Result]:
        # Made only now, since Lightning assigns `worker_init_fn` after construction.
        executor = self._persistent or Executor(self._reader, self, self.num_threads)
        self._persistent = executor if self.persistent_workers else None
        depth = _PREFETCH_BATCHES + self.num_workers + self.num_threads
        depth *= datasets.can_prefetch(self._reader.dataset)
        # Ranks and training frameworks rely on the number of batches; evaluation must not repeat.
        keeps_count = iteration.ranks.world_size > 1 or self.sampler.shuffle
        spares = self._reader.skip_errors and keeps_count
        return executor.results(tasks(iteration, prefetch_depth=depth, spares=spares))


class _Batches(Iterator[Any]):
    """Starts at its first draw, and counts each batch as it arrives.

    A generator would end at the first error, and cut short the epoch of a loop that carries on.
    """

    def __init__(self, loader: Loader) -> None:
        self._loader = loader
        self._iteration: Iteration | None = None
        self._results: Iterator[Result] | None = None
        self._active: ActiveLoader | None = None
        self._tally = SkipTally()
        self._from_top = True

    def __next__(self) -> Any:
        iteration = self._iteration or self._start()
        if self._results is None:
            raise StopIteration
        for result in self._results:
            iteration.advance(result.end)
            if self._loader._reader.skip_errors:
                self._loader.skipped += len(result.failures)
                whole_epoch = self._from_top and not iteration.steps_left()
                self._tally.add(result, whole_epoch=whole_epoch)
                if result.batch is None and result.failures:
                    continue
            if self._active:
                return self._active.deliver(result.batch, last=not iteration.steps_left())
            return result.batch
        iteration.finish()
        self._close()
        raise StopIteration

    def _start(self) -> Iteration:
        loader = self._loader
        if loader._prepared:
            loader._prepared.require_sound_schedule(loader.sampler.ranks.world_size)
        iteration = loader.sampler.begin()
        self._results = loader._results(iteration)
        self._iteration, self._from_top = iteration, iteration.cursor.position == 0
        self._active = ActiveLoader(loader._prepared) if loader._prepared else None
        return iteration

    def _close(self) -> None:
        if self._active:
            self._active.close()
        self._results = self._active = None

    __del__ = _close


def _require_sound_options(options: Mapping[str, Any], num_threads: int) -> None:
    if not options.get("in_order", True):
        raise ValueError("in_order=False would make a saved state lose and repeat records")
    if options.get("batch_sampler") is not None:
        raise ValueError("laymap's samplers give batches, and a Loader takes one as sampler=")
    if num_threads and options.get("num_workers"):
        raise ValueError("pass num_threads or num_workers, not both")


def _reader(
    dataset: Any,
    transform: Transform | None,
    random_transform: RandomTransform | None,
    collate_fn: Callable[[list[Any]], Any],
    ragged: Ragged | None,
    on_error: str,
) -> BatchReader:
    if on_error not in ("raise", "skip"):
        raise ValueError(f"on_error must be 'raise' or 'skip', not {on_error!r}")
    if ragged is None:
        ragged = False if transform or random_transform else datasets.declared_ragged(dataset)
    elif collate_fn is not collate:
        raise ValueError("ragged is an option of laymap's collate, so collate_fn would ignore it")
    return BatchReader(dataset, transform, random_transform, collate_fn, ragged, on_error == "skip")


def _sampler(count: int, given: object, options: dict[str, Any]) -> BaseSampler:
    """The sampler that was given, or one made from the options that were."""
    options = {name: value for name, value in options.items() if value is not None}
    if given is None:
        if "batch_size" not in options:
            raise TypeError("a Loader needs a batch_size or a sampler")
        return Sampler(count, **options)
    if isinstance(given, SamplerHandle):  # A copy, whose options made this sampler.
        given, options = given.wrapped, {}
    if not isinstance(given, BaseSampler):
        raise TypeError(
            f"a Loader can shard and resume only laymap's samplers, not a {type(given).__name__}; "
            "in place of Lightning's overfit_batches, use shuffle=False and limit_train_batches"
        )
    if options:
        raise ValueError(f"with a sampler, leave out {', '.join(options)}: the sampler decides")
    if given.record_count != count:
        raise ValueError(
            f"the sampler is for {given.record_count:,} records, and the dataset has {count:,}"
        )
    return given
