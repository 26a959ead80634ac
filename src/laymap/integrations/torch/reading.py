"""Making one batch: read, transform and collate. This is all that runs in a worker or a thread."""

import contextlib
import logging
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import attrs
import numpy as np
import torch

from laymap.errors import LimitError, printable
from laymap.integrations.torch import datasets
from laymap.integrations.torch.collation import Packed, Ragged, collate
from laymap.integrations.torch.tasks import Task, TaskPositions
from laymap.sampling.permutation import Positions

Transform: TypeAlias = Callable[[Any], Any]
RandomTransform: TypeAlias = Callable[[Any, np.random.Generator], Any]

_SEED_MODULUS = 1 << 130
"""Makes any sampler's seed a distinct natural number, as numpy requires."""

_log = logging.getLogger("laymap")


class Result(NamedTuple):
    """A task's outcome. It is a tuple so that torch pins the batch inside it."""

    batch: Any
    end: int
    size: int
    """How many records the task named."""
    failures: Sequence[str] = ()
    """A message for each record that was left out."""

    def log_failures(self) -> None:
        """Report the records that were left out."""
        for failure in self.failures:
            _log.warning("skipped %s", failure)


@attrs.frozen(eq=False)
class BatchReader:
    """Turns a task into a batch. It is also the `collate_fn` that frameworks copy from a loader."""

    dataset: Any
    transform: Transform | None
    random_transform: RandomTransform | None
    collate_fn: Callable[[list[Any]], Any]
    ragged: Ragged
    skip_errors: bool

    @property
    def needs_tasks(self) -> bool:
        """Whether samples alone are too little to make a batch from."""
        return self.random_transform is not None or self.skip_errors

    def __call__(self, samples: Sequence[Any]) -> Any:
        if isinstance(samples, TaskPositions):
            result = self.run(samples.task)
            result.log_failures()
            return result.batch
        if self.transform:
            samples = [self.transform(sample) for sample in samples]
        return self._collate(samples)

    def run(self, task: Task) -> Result:
        """Make the task's batch."""
        try:
            return self._run(task)
        except StopIteration as error:  # The loop would take it for the end of the epoch.
            raise RuntimeError("making a batch raised StopIteration") from error

    def _run(self, task: Task) -> Result:
        for positions in task.prefetch:
            # Damage in a later batch is reported when that batch is read.
            with contextlib.suppress(Exception):
                datasets.prefetch(self.dataset, positions)
        size = len(task.positions)
        if (packed := self._gathered(task.positions)) is not None:
            return Result(packed, task.end, size)
        failures: list[str] = []
        samples = self._samples(task, task.positions, failures)
        if not len(samples):
            if task.spares is None:
                return Result(None, task.end, size, failures)
            samples = self._spare(task, task.spares, failures[0])
        try:
            return Result(self._collate(samples), task.end, size, failures)
        except Exception as error:
            first = datasets.describe(self.dataset, int(task.positions[0]))
            error.add_note(f"in collating the batch that starts with {first}")
            raise

    def _gathered(self, positions: Positions) -> Packed | None:
        """Copy plain bytes straight into a batch, with no object for each record."""
        plain = self.collate_fn is collate and not (self.transform or self.random_transform)
        if plain and datasets.is_record_set(self.dataset) and hasattr(self.dataset, "gather"):
            # On failure, the general path finds the record to blame.
            with contextlib.suppress(Exception):
                data, offsets = self.dataset.gather(positions)
                return Packed(torch.from_numpy(data), offsets)
        return None

    def _samples(self, task: Task, positions: Positions, failures: list[str]) -> Sequence[Any]:
        """The transformed samples, less those that fail."""
        try:
            samples = datasets.read(self.dataset, positions)
        except Exception:
            if not self.skip_errors:
                self._read_singly(positions, failures)  # Raises, naming the record.
                raise
            indexed = self._read_singly(positions, failures)
        else:
            if not (self.transform or self.random_transform):
                return samples
            indexed = list(enumerate(samples))
        transformed = []
        for index, sample in indexed:
            try:
                if self.transform:
                    sample = self.transform(sample)
                if self.random_transform:
                    sample = self.random_transform(sample, _generator(task, index))
            except Exception as error:
                self._fail(error, "transforming", int(positions[index]), failures)
            else:
                transformed.append(sample)
        return transformed

    def _read_singly(self, positions: Positions, failures: list[str]) -> list[tuple[int, Any]]:
        indexed = []
        for index, position in enumerate(positions.tolist()):
            try:
                (sample,) = datasets.read(self.dataset, positions[index : index + 1])
            except Exception as error:
                error.__suppress_context__ = True  # The context is the same failure, in the batch.
                self._fail(error, "reading", position, failures)
            else:
                indexed.append((index, sample))
        return indexed

    def _fail(self, error: Exception, doing: str, position: int, failures: list[str]) -> None:
        record = datasets.describe(self.dataset, position)
        if not self.skip_errors or isinstance(error, MemoryError):
            error.add_note(f"in {doing} {record}")
            raise error
        failures.append(printable(f"{record}: {type(error).__name__}: {error}"))

    def _spare(self, task: Task, spares: Positions, failure: str) -> Sequence[Any]:
        for positions in spares[:, None]:
            if len(samples := self._samples(task, positions, [])):
                return samples
        raise LimitError(
            f"most records fail: a whole batch did, and {len(spares)} more from across the epoch; "
            f"the first was {failure}"
        )

    def _collate(self, samples: Sequence[Any]) -> Any:
        if self.collate_fn is collate:
            return collate(samples, self.ragged)
        return self.collate_fn(samples if isinstance(samples, list) else list(samples))


class DeferredDataset:
    """Stands for a dataset, but leaves the reading of a task to the `BatchReader`.

    Accelerate's `skip_first_batches`, through which the transformers Trainer resumes, makes a plain
    `DataLoader` from a loader's `sampler`, `dataset` and `collate_fn`. Passing tasks through all
    three is the only way to bring the epoch and the draws to a random transform.
    """

    def __init__(self, dataset: Any) -> None:
        vars(self)["__wrapped__"] = dataset

    def __len__(self) -> int:
        return len(self.__wrapped__)

    def __getitem__(self, index: Any) -> Any:
        return self.__wrapped__[index]

    def __getitems__(self, positions: Sequence[int]) -> Sequence[Any]:
        if isinstance(positions, TaskPositions):
            return positions
        return datasets.read(self.__wrapped__, np.asarray(positions))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.__wrapped__, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.__wrapped__, name, value)


def _generator(task: Task, index: int) -> np.random.Generator:
    key = task.epoch, task.first_draw + index
    return np.random.default_rng(np.random.SeedSequence(task.seed % _SEED_MODULUS, spawn_key=key))
