"""What Accelerate's `prepare` would have done for a loader, had it rebuilt it.

Rebuilding would shard the batches a second time, so a `Loader` says that it is prepared already.
That leaves to the loader the device, the end of gradient accumulation, and the options that cannot
be honoured. Accelerate is never imported here: the program that calls `prepare` has done that.
"""

import sys
from types import FrameType
from typing import Any, Self

import attrs

from laymap.sampling import BaseSampler


@attrs.frozen(eq=False)
class Prepared:
    """The accelerator that has taken a loader."""

    accelerator: Any
    moves_batches: bool
    length_was_taken: bool
    """Whether the program asked for the loader's length before preparing it."""

    @classmethod
    def by_caller(cls, frame: FrameType, *, length_was_taken: bool) -> Self | None:
        """Find the accelerator in the frame of `prepare_data_loader`, which passes us nothing."""
        if frame.f_code.co_name != "prepare_data_loader":
            return None
        accelerator, placement = frame.f_locals["self"], frame.f_locals["device_placement"]
        moves_batches = accelerator.device_placement if placement is None else placement
        return cls(accelerator, moves_batches, length_was_taken)

    def require_supported(self, sampler: BaseSampler) -> None:
        """Refuse what would silently mean something else than with torch's loader."""
        processes, world_size = self.accelerator.num_processes, sampler.ranks.world_size
        if world_size == 1:
            return
        if self.accelerator.split_batches:
            raise ValueError(
                "a Loader's batch_size is for one rank, so it cannot follow split_batches=True; "
                f"turn that off and divide batch_size by {processes}"
            )
        parallelism = self.accelerator.parallelism_config
        if parallelism and parallelism.non_data_parallel_size > 1 and world_size == processes:
            raise ValueError(
                "processes that share a model must get the same batches; give the Loader the rank "
                "and world_size of the data-parallel group"
            )
        if not sampler.shuffle and not sampler.plan(sampler.epoch).split.is_even(world_size):
            raise ValueError(
                "a Loader pads nothing, so these ranks get batches of unequal size, which "
                "gather_for_metrics cannot gather as tensors; leave this loader out of prepare, "
                "and gather with use_gather_object=True"
            )

    def require_sound_schedule(self, world_size: int) -> None:
        """Refuse a schedule that was probably sized for a loader that `prepare` would shorten."""
        stepped = any(scheduler.step_with_optimizer for scheduler in self.accelerator._schedulers)
        if self.length_was_taken and stepped and world_size > 1:
            raise ValueError(
                "len(loader) was taken before prepare, but it counts one rank's batches already, "
                f"and a prepared scheduler takes {world_size} steps for each; prepare the loader "
                "first, then size the schedule with len(loader) * accelerator.num_processes"
            )


@attrs.define(eq=False)
class ActiveLoader:
    """Stands for one iteration in Accelerate's gradient state, which reads these two names."""

    _prepared: Prepared
    end_of_dataloader: bool = False
    remainder: int = 0
    """How many real records a padded last step has; 0 says that none is padding."""

    def __attrs_post_init__(self) -> None:
        self._prepared.accelerator.gradient_state._add_dataloader(self)

    def deliver(self, batch: Any, *, last: bool) -> Any:
        """Move a batch to the device, and have gradient accumulation close at the last."""
        self.end_of_dataloader, accelerator = last, self._prepared.accelerator
        if not self._prepared.moves_batches:
            return batch
        send = sys.modules["accelerate.utils"].send_to_device
        return send(batch, accelerator.device, non_blocking=accelerator.non_blocking)

    def close(self) -> None:
        """Leave the gradient state."""
        self._prepared.accelerator.gradient_state._remove_dataloader(self)
