"""Samples into batches, where torch's own collation refuses unequal or read-only arrays."""

import itertools
import operator
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import attrs
import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import default_collate

from laymap.integrations.torch.conversion import as_tensor

_LARGE_BYTES = 1 << 14
"""From this size a tensor for each sample pays, as torch stacks straight into shared memory."""


@attrs.frozen(eq=False)
class Packed:
    """Items of unequal length, end to end: item `i` is `data[offsets[i]:offsets[i + 1]]`.

    One tensor leaves a worker, is pinned and reaches a device far sooner than one for each item.
    This is no `Sequence` on purpose, as torch would take it apart.
    """

    data: torch.Tensor
    offsets: torch.Tensor = attrs.field(converter=torch.as_tensor)
    """One more than there are items. They stay on the CPU, where slicing needs them."""

    @property
    def lengths(self) -> torch.Tensor:
        """The length of each item."""
        return self.offsets.diff()

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, index: int) -> torch.Tensor:
        place = range(len(self))[operator.index(index)]
        return self.data[self.offsets[place] : self.offsets[place + 1]]

    def __iter__(self) -> Iterator[torch.Tensor]:
        return iter(self.data.split_with_sizes(self.lengths.tolist()))

    def padded(self, value: float = 0) -> torch.Tensor:
        """Copy into a tensor with a row for each item, as long as the longest."""
        return torch.nn.utils.rnn.pad_sequence(list(self), batch_first=True, padding_value=value)

    def to(self, *arguments: Any, **options: Any) -> Self:
        """Apply `Tensor.to` to the data."""
        return attrs.evolve(self, data=self.data.to(*arguments, **options))

    def pin_memory(self) -> Self:
        """Pin the data; a loader with `pin_memory=True` calls this."""
        return attrs.evolve(self, data=self.data.pin_memory())

    def __reduce__(self) -> tuple[type[Self], tuple[torch.Tensor, NDArray[np.int64]]]:
        # As a tensor, the offsets would leave a worker in a shared-memory file of their own.
        return type(self), (self.data, self.offsets.numpy())


def collate(samples: Sequence[Any]) -> Any:
    """Make a batch that owns its memory; a `collate_fn` for any `DataLoader`.

    Raw bytes, which are `bytes` or one-dimensional uint8 arrays, always give a `Packed`. Other
    arrays and tensors are stacked if their shapes agree, packed if only their lengths differ, and
    otherwise listed. Tuples, lists and mappings are collated by field; the rest is left to torch.
    """
    first, kinds = samples[0], set(map(type, samples))
    if isinstance(first, bytes | bytearray | memoryview):
        return _pack([np.frombuffer(sample, np.uint8) for sample in samples])
    if any(issubclass(kind, np.ndarray | np.generic) for kind in kinds - {np.str_}):
        return _collate_arrays(samples if kinds == {np.ndarray} else list(map(np.asarray, samples)))
    if isinstance(first, torch.Tensor):
        return _collate_tensors(samples)
    if isinstance(first, Mapping):
        return {key: collate([sample[key] for sample in samples]) for key in first}
    if isinstance(first, tuple | list):
        fields = [collate(field) for field in zip(*samples, strict=True)]
        return type(first)(*fields) if hasattr(first, "_fields") else fields
    if kinds == {int, float}:  # Torch goes by the first sample, and would round the floats.
        return torch.tensor(samples, dtype=torch.float64)
    return default_collate(list(samples))


def _collate_arrays(arrays: Sequence[NDArray[Any]]) -> torch.Tensor | Packed | list[torch.Tensor]:
    if arrays[0].dtype == np.uint8 and arrays[0].ndim == 1:
        return _pack(arrays)
    shapes = {array.shape for array in arrays}
    if len(shapes) == 1:
        if arrays[0].nbytes >= _LARGE_BYTES and all(array.flags.writeable for array in arrays):
            return _collate_tensors(list(map(as_tensor, arrays)))
        return as_tensor(np.array(arrays))
    if _differ_in_length_alone(shapes):
        return _pack(arrays)
    return [as_tensor(np.array(array)) for array in arrays]


def _collate_tensors(items: Sequence[torch.Tensor]) -> torch.Tensor | Packed | list[torch.Tensor]:
    shapes = {tuple(item.shape) for item in items}
    if len(shapes) == 1:
        stacked: torch.Tensor = default_collate(list(items))
        return stacked
    if _differ_in_length_alone(shapes):
        return Packed(torch.cat(list(items)), _offsets(items))
    return list(items)


def _differ_in_length_alone(shapes: set[tuple[int, ...]]) -> bool:
    return () not in shapes and len({shape[1:] for shape in shapes}) == 1


def _pack(arrays: Sequence[NDArray[Any]]) -> Packed:
    return Packed(as_tensor(np.concatenate(arrays)), _offsets(arrays))


def _offsets(items: Sequence[Any]) -> NDArray[np.int64]:
    return np.fromiter(itertools.accumulate(map(len, items), initial=0), np.int64, len(items) + 1)
