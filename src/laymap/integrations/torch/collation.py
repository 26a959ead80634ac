"""Samples into batches, where torch's own collation refuses unequal or read-only arrays."""

import itertools
import numbers
import operator
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self, TypeAlias

import attrs
import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import default_collate, get_worker_info

from laymap.integrations.torch.conversion import as_tensor

Ragged: TypeAlias = bool | Collection[str | int]
"""Which parts of a sample vary in length: all, none, or the fields named."""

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
        """Copy into a tensor with a row for each item, as long as the longest.

        Args:
            value: What fills each row past its item.
        """
        return torch.nn.utils.rnn.pad_sequence(list(self), batch_first=True, padding_value=value)

    def to(self, *arguments: Any, **options: Any) -> Self:
        """Apply `Tensor.to` to the data.

        Args:
            *arguments: As for `Tensor.to`.
            **options: Likewise.
        """
        return attrs.evolve(self, data=self.data.to(*arguments, **options))

    def pin_memory(self) -> Self:
        """Pin the data; a loader with `pin_memory=True` calls this."""
        return attrs.evolve(self, data=self.data.pin_memory())

    def __reduce__(self) -> tuple[type[Self], tuple[torch.Tensor, NDArray[np.int64]]]:
        # As a tensor, the offsets would leave a worker in a shared-memory file of their own.
        return type(self), (self.data, self.offsets.numpy())


def collate(samples: Sequence[Any], ragged: Ragged = False) -> Any:
    """Make a batch that owns its memory; a `collate_fn` for any `DataLoader`.

    A batch's type never depends on the lengths that happen to be in it. Raw bytes, which are
    `bytes` or one-dimensional uint8 arrays, and ragged fields give a `Packed`. Other arrays and
    tensors are stacked. Tuples, lists and mappings are collated by field; torch does the rest.

    Args:
        samples: The items of one batch.
        ragged: What varies in length along its first axis: True for every array and list, or some
            fields, by key or by index. A nested field is named like `"audio.samples"`.

    Returns:
        A batch with the structure of one sample.

    Raises:
        ValueError: The samples differ in their fields, or in a shape that is not declared ragged.

    Example:
        >>> batch = collate([(np.ones(3), 0), (np.ones(5), 1)], ragged=[0])
        >>> batch[0].padded().shape, batch[1]
        (torch.Size([2, 5]), tensor([0, 1]))
    """
    if isinstance(ragged, bool):
        return _collate(samples, _Field(None, ragged, frozenset()))
    names = [ragged] if isinstance(ragged, str | int) else ragged
    return _collate(samples, _Field(None, False, frozenset(map(str, names))))


class _Field(NamedTuple):
    """A part of the samples, which is the whole if it has no name."""

    name: str | None
    ragged: bool
    ragged_names: frozenset[str]

    def child(self, *aliases: object) -> "_Field":
        names = [str(alias) if self.name is None else f"{self.name}.{alias}" for alias in aliases]
        ragged = self.ragged or not self.ragged_names.isdisjoint(names)
        return _Field(names[0], ragged, self.ragged_names)

    def mismatch(self, what: str, found: Iterable[Any], *, only_length: bool) -> ValueError:
        first, second = sorted(found, key=str)[:2]
        subject, option = "the samples", "True"
        if self.name is not None:
            name = int(self.name) if self.name.isdecimal() else self.name
            subject, option = f"the values of field {name!r}", repr([name])
        if only_length:
            remedy = f"pass ragged={option} to get a Packed batch"
        else:
            remedy = "ragged= allows only lengths to differ, so use a transform or a collate_fn"
        return ValueError(f"{subject} differ in {what}: {first} and {second}; {remedy}")


def _collate(samples: Sequence[Any], field: _Field) -> Any:
    first = samples[0]
    if isinstance(samples, np.ndarray) and samples.dtype.kind in "biufc" and not field.ragged:
        return as_tensor(np.array(samples))  # The dataset has stacked them, so they are not bytes.
    kinds = set(map(type, samples))
    if isinstance(first, bytes | bytearray | memoryview):
        return _pack([np.frombuffer(sample, np.uint8) for sample in samples])
    if any(issubclass(kind, np.ndarray | np.generic) for kind in kinds - {np.str_}):
        arrays = samples if kinds == {np.ndarray} else list(map(np.asarray, samples))
        return _collate_arrays(arrays, field)
    if isinstance(first, torch.Tensor):
        if _needs_packing(samples, field):
            return Packed(torch.cat(list(samples)), _offsets(samples))
    elif isinstance(first, Mapping):
        return _collate_mappings(samples, field)
    elif isinstance(first, list) and field.ragged:
        return _collate_ragged_lists(samples, field)
    elif isinstance(first, tuple | list):
        return _collate_sequences(samples, field)
    elif attrs.has(type(first)):
        return _collate_mappings(list(map(_fields_of, samples)), field)
    elif kinds == {int, float}:  # Torch goes by the first sample, and would round the floats.
        return torch.tensor(samples, dtype=torch.float64)
    return default_collate(list(samples))


def _collate_arrays(arrays: Sequence[NDArray[Any]], field: _Field) -> torch.Tensor | Packed:
    if field.ragged and arrays[0].ndim == 2:
        # A matrix with no rows may have no width either, as Kaldi stores it.
        width = max(array.shape[1] for array in arrays if array.ndim == 2)
        arrays = [array.reshape(0, width) if array.shape == (0, 0) else array for array in arrays]
    is_bytes = arrays[0].dtype == np.uint8 and arrays[0].ndim == 1
    if is_bytes or _needs_packing(arrays, field):
        return _pack(arrays)
    large_in_worker = arrays[0].nbytes >= _LARGE_BYTES and get_worker_info() is not None
    if large_in_worker and all(array.flags.writeable for array in arrays):
        stacked: torch.Tensor = default_collate(list(map(as_tensor, arrays)))
        return stacked
    return as_tensor(np.array(arrays))


def _collate_mappings(samples: Sequence[Mapping[Any, Any]], field: _Field) -> dict[Any, Any]:
    keys = samples[0].keys()
    for sample in samples:
        if sample.keys() != keys:
            raise field.mismatch("their keys", [list(keys), list(sample)], only_length=False)
    return {key: _collate([sample[key] for sample in samples], field.child(key)) for key in keys}


def _fields_of(value: Any) -> dict[str, Any]:
    """Of a layout's value or another attrs instance. Padding and absent fields are None."""
    return attrs.asdict(value, recurse=False, filter=lambda _, item: item is not None)


def _collate_sequences(samples: Sequence[Sequence[Any]], field: _Field) -> Sequence[Any]:
    first = samples[0]
    if len(lengths := set(map(len, samples))) > 1:
        raise field.mismatch("length", lengths, only_length=isinstance(first, list))
    names = getattr(first, "_fields", None)
    columns = [
        _collate(column, field.child(names[index], index) if names else field.child(index))
        for index, column in enumerate(zip(*samples, strict=True))
    ]
    return type(first)(*columns) if names else columns


def _collate_ragged_lists(samples: Sequence[list[Any]], field: _Field) -> Packed | list[Any]:
    """Lists of numbers are packed. Of anything else, each list is a batch of its own."""
    items = list(itertools.chain.from_iterable(samples))
    if not items:
        return Packed(torch.empty(0, dtype=torch.int64), _offsets(samples))
    if isinstance(items[0], numbers.Number):
        return Packed(_collate(items, field), _offsets(samples))
    return [_collate(sample, field) if sample else [] for sample in samples]


def _needs_packing(items: Sequence[Any], field: _Field) -> bool:
    """Whether arrays are to be packed rather than stacked; raises if their shapes forbid it."""
    shapes = {tuple(item.shape) for item in items}
    only_length = () not in shapes and len({shape[1:] for shape in shapes}) == 1
    if len(shapes) > 1 and not (field.ragged and only_length):
        raise field.mismatch("shape", shapes, only_length=only_length)
    return field.ragged and only_length


def _pack(arrays: Sequence[NDArray[Any]]) -> Packed:
    return Packed(as_tensor(np.concatenate(arrays)), _offsets(arrays))


def _offsets(items: Sequence[Any]) -> NDArray[np.int64]:
    return np.fromiter(itertools.accumulate(map(len, items), initial=0), np.int64, len(items) + 1)
