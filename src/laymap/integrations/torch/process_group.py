"""What the ranks of `torch.distributed` tell a loader."""

import collections
import json
import os
import time

import torch.distributed as distributed

from laymap.sampling import BaseSampler
from laymap.sampling.split import Ranks

_PAUSE_SECONDS = 0.02

_orders_by_shape: dict[str, dict[str, int]] = collections.defaultdict(dict)
"""Numbers the different orders that this process has had, for each kind and size of sampler."""


def group_ranks() -> Ranks | None:
    """This process's rank in the default group, once there is one."""
    if distributed.is_available() and distributed.is_initialized():
        return Ranks(distributed.get_rank(), distributed.get_world_size())
    return None


def pause_before_fork() -> None:
    """Let the group's native threads finish with the last collective.

    They enter Python to release its tensors. A child that CPython 3.11 forks at that instant
    inherits the lock on the list of threads, and hangs before it runs any code.
    """
    if group_ranks():
        time.sleep(_PAUSE_SECONDS)


def register_order(sampler: BaseSampler) -> tuple[str, str]:
    """A name that the same sampler has on every rank, and its order as text.

    Ranks make their loaders in the same sequence, but may draw from them in different ones, so a
    loader calls this as soon as it has an order.
    """
    shape, order = f"{type(sampler).__name__}/{sampler.record_count}", json.dumps(sampler.order)
    orders = _orders_by_shape[shape]
    return f"{shape}/{orders.setdefault(order, len(orders))}", order


def require_same_order(sampler: BaseSampler) -> None:
    """Refuse an order that differs from another rank's, as `seed=42 + rank` makes it.

    This goes through the group's store. A collective would hang when one rank alone peeks.
    """
    group = group_ranks()
    if not (group and sampler.shuffle and group.world_size == sampler.ranks.world_size > 1):
        return
    name, order = register_order(sampler)
    attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")  # The store outlives a restart.
    store = distributed.distributed_c10d._get_default_store()
    first = store.compare_set(f"laymap/{attempt}/{name}", "", order).decode()
    if first != order:
        raise ValueError(
            f"rank {group.rank} has the order {order} and another rank has {first}, so records "
            "would be lost and repeated; give all ranks the same seed and arguments, and the "
            "loader gives each its own shard"
        )
