"""A loader's `sampler`, in the shape that frameworks expect there."""

from collections.abc import Iterator, Mapping
from typing import Any

from torch.utils.data import BatchSampler, DistributedSampler

from laymap.integrations.torch.process_group import register_order, require_same_order
from laymap.integrations.torch.tasks import TaskPositions, tasks
from laymap.sampling import BaseSampler
from laymap.sampling.iteration import Iteration


class SamplerHandle(DistributedSampler[Any], BatchSampler):
    """Forwards to a laymap sampler.

    Lightning shards any loader whose sampler is no `DistributedSampler`, and Accelerate's
    `skip_first_batches` takes its batches from a `BatchSampler`. Nothing else of either is used.
    """

    def __init__(self, sampler: BaseSampler, *, gives_tasks: bool, has_workers: bool) -> None:
        self.wrapped = sampler
        self._gives_tasks = gives_tasks
        self._has_workers = has_workers
        self._ran_ahead = False
        register_order(sampler)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "wrapped":
            raise AttributeError(name)
        return getattr(self.wrapped, name)

    def __repr__(self) -> str:
        return repr(self.wrapped)

    def __len__(self) -> int:
        return len(self.wrapped)

    def __iter__(self) -> Iterator[list[int]]:
        """Serve the plain `DataLoader` that `skip_first_batches` makes."""
        if self.wrapped.resumes_mid_epoch:
            raise ValueError(
                "the loaded state already leaves out the batches that were seen, so skipping them "
                "again would lose records; iterate the Loader itself, without skip_first_batches, "
                "or its sampler's arrays()"
            )
        iteration = self.begin()
        self._ran_ahead = self._has_workers
        for task in tasks(iteration, prefetch_depth=0, spares=self._gives_tasks):
            iteration.advance(task.end)
            yield TaskPositions(task) if self._gives_tasks else task.positions.tolist()
        iteration.finish()

    @property
    def epoch(self) -> int:  # type: ignore[override]
        """The epoch under way, or else the one to come."""
        return self.wrapped.epoch

    def begin(self) -> Iteration:
        """Start an iteration, if the ranks agree on its order."""
        require_same_order(self.wrapped)
        self._ran_ahead = False
        return self.wrapped.begin()

    def set_epoch(self, epoch: int) -> None:
        """Go to the start of an epoch."""
        self.wrapped.set_epoch(epoch)
        self._ran_ahead = False

    def state_dict(self) -> dict[str, Any]:
        """The sampler's state, unless another loader's workers have moved it."""
        if self._ran_ahead:
            raise ValueError(
                "the workers of another DataLoader, such as that of skip_first_batches, have drawn "
                "ahead of the loop, so this state would lose records; resume with load_state_dict "
                "instead of skipping, or save after the next set_epoch"
            )
        return self.wrapped.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Resume from a saved state."""
        self.wrapped.load_state_dict(state)
        self._ran_ahead = False
        register_order(self.wrapped)
