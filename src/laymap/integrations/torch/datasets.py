"""What a dataset offers beyond a length and items, found by duck typing and through wrappers."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from laymap.integrations.torch.collation import Ragged
from laymap.sampling.permutation import Positions


def is_record_set(dataset: Any) -> bool:
    """Whether a dataset reads by arrays of positions, as laymap's do.

    This asks the class, since a wrapper that forwards attributes may change the items.
    """
    return all(hasattr(type(dataset), name) for name in ("batch", "batches", "__getitems__"))


def read(dataset: Any, positions: Positions) -> Sequence[Any]:
    """The items at some positions, in one call if the dataset has one."""
    if read_many := getattr(dataset, "__getitems__", None):
        # Torch promises a dataset a list, while record sets read faster from an array.
        samples: Sequence[Any] = read_many(
            positions if is_record_set(dataset) else positions.tolist()
        )
        return samples
    return [dataset[position] for position in positions.tolist()]


def prefetch(dataset: Any, positions: Positions) -> None:
    """Start fetching records from disk, where the dataset can."""
    if hasattr(dataset, "prefetch"):
        dataset.prefetch(positions)
    else:
        for part, within in _route(dataset, positions):
            prefetch(part, within)


def can_prefetch(dataset: Any) -> bool:
    """Whether `prefetch` would do anything."""
    return hasattr(dataset, "prefetch") or any(map(can_prefetch, _wrapped(dataset)))


def declared_ragged(dataset: Any) -> Ragged:
    """What the dataset says varies in length."""
    if (declared := getattr(dataset, "ragged", None)) is not None:
        return declared if isinstance(declared, bool) else frozenset(declared)
    parts = [ragged for part in _wrapped(dataset) if (ragged := declared_ragged(part))]
    names = [part for part in parts if not isinstance(part, bool)]
    return len(names) < len(parts) or frozenset().union(*names)


def describe(dataset: Any, position: int) -> str:
    """Name a record by its position, and by its key if it has one."""
    key = _key(dataset, position)
    return f"record {position}" if key is None else f"record {position} (key {key!r})"


def _key(dataset: Any, position: int) -> object:
    # Other datasets mean other things by `keys`, which must not hide the error being reported.
    with contextlib.suppress(AttributeError, LookupError, TypeError):
        key = dataset.keys[position]
        return key.item() if isinstance(key, np.generic) else key
    for part, within in _route(dataset, np.array([position])):
        return _key(part, int(within[0]))
    return None


def _wrapped(dataset: Any) -> Sequence[Any]:
    """The datasets inside a wrapper shaped like torch's `Subset` or `ConcatDataset`."""
    if hasattr(dataset, "dataset") and hasattr(dataset, "indices"):
        return [dataset.dataset]
    return getattr(dataset, "datasets", ()) if hasattr(dataset, "cumulative_sizes") else ()


def _route(dataset: Any, positions: Positions) -> Iterator[tuple[Any, Positions]]:
    """Each wrapped dataset that holds some of `positions`, and their positions in it."""
    if not (parts := _wrapped(dataset)):
        return
    if hasattr(dataset, "indices"):
        yield parts[0], np.array([dataset.indices[at] for at in positions.tolist()], np.int64)
        return
    starts = np.array([0, *dataset.cumulative_sizes])
    owners = starts.searchsorted(positions, "right") - 1
    for owner in np.unique(owners).tolist():
        yield parts[owner], positions[owners == owner] - starts[owner]
