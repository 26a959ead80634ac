"""Where tasks run: in the loop's own thread, in other threads, or in worker processes."""

import collections
import itertools
import operator
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import attrs
from torch.utils.data import DataLoader, Dataset

from laymap.integrations.torch.process_group import pause_before_fork
from laymap.integrations.torch.reading import BatchReader, Result
from laymap.integrations.torch.tasks import Task

_TASKS_PER_THREAD = 2
_TORCH_OPTIONS = (
    *("num_workers", "prefetch_factor", "persistent_workers", "multiprocessing_context"),
    *("worker_init_fn", "generator", "timeout", "pin_memory", "pin_memory_device"),
)


class Executor:
    """Runs tasks through a `DataLoader` that has another's options, so torch pins and seeds."""

    def __init__(self, reader: BatchReader, options: DataLoader[Any], num_threads: int) -> None:
        self._reader = reader
        self._num_threads = num_threads
        self._feed = _Feed()
        self._loader = DataLoader(
            _Calls(operator.methodcaller("result") if num_threads else reader.run),
            batch_size=None,
            sampler=self._feed,
            collate_fn=_unchanged,
            **{name: getattr(options, name) for name in _TORCH_OPTIONS},
        )

    def results(self, tasks: Iterator[Task]) -> Iterator[Result]:
        """Each task's result, in order. A task that raises does not end the iteration."""
        if self._loader.num_workers:
            pause_before_fork()
        threads = self._num_threads
        self._feed.items = _in_threads(self._reader.run, tasks, threads) if threads else tasks
        return iter(self._loader)


def _in_threads(
    run: Callable[[Task], Result], tasks: Iterator[Task], count: int
) -> Iterator[Future[Result]]:
    pool = ThreadPoolExecutor(count, "laymap-loader")
    try:
        submitted = (pool.submit(run, task) for task in tasks)
        running = collections.deque(itertools.islice(submitted, count * _TASKS_PER_THREAD))
        while running:
            yield running.popleft()
            running.extend(itertools.islice(submitted, 1))
    finally:
        # No waiting: the garbage collector may run this in one of the pool's own threads.
        pool.shutdown(wait=False, cancel_futures=True)


@attrs.define
class _Feed:
    """A sampler that can be refilled, since persistent workers keep the one they started with."""

    items: Iterator[Any] = attrs.Factory(lambda: iter(()))

    def __iter__(self) -> Iterator[Any]:
        return self.items


@attrs.frozen(eq=False, slots=False)
class _Calls(Dataset[Result]):
    """A dataset whose item is a function of its index; it is all that a worker is sent."""

    function: Callable[[Any], Result]

    def __getitem__(self, index: Any) -> Result:
        return self.function(index)


def _unchanged(result: Any) -> Any:
    return result
