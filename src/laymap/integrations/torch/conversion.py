"""Arrays as tensors. Torch has no read-only tensor, and a write to a read-only page is fatal."""

from collections.abc import Hashable, Mapping
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from laymap.arrays import ArrayMap, Entry
from laymap.storage.copy_on_write import writable_views
from laymap.storage.mapping import address_of
from laymap.storage.prefetch import prefetch_if_cold

Name = TypeVar("Name")


def tensors(arrays: Mapping[Name, ArrayLike]) -> dict[Name, torch.Tensor]:
    """Turn a mapping of model arrays into tensors that are safe to write to.

    Mapped arrays are not copied: a page becomes private when it is written, and neither the file
    nor a read-only array changes. An array that is writable already shares its tensor's memory.

    Args:
        arrays: Any opened model, or a dict of arrays. A model's packed 4-bit floats become
            `torch.float4_e2m1fn_x2`; its quantised arrays stay as they are stored.

    Returns:
        A tensor for each name. Tied weights, which are one array under several names, share memory.

    Raises:
        TypeError: Torch has no type for an array, as for text.

    Example:
        >>> import torch, laymap
        >>> from laymap.integrations.torch import tensors
        >>> model = torch.nn.Linear(4, 2)
        >>> torch.save(model.state_dict(), "model.pt")
        >>> model.load_state_dict(tensors(laymap.open("model.pt")), assign=True)
        <All keys matched successfully>
    """
    entries: Mapping[Any, Entry] = arrays.entries if isinstance(arrays, ArrayMap) else {}
    stored = {name: np.asarray(array) for name, array in arrays.items()}
    identities = {name: _identity(array, entries.get(name)) for name, array in stored.items()}
    distinct = dict(zip(identities.values(), stored.values(), strict=True))
    views = dict(zip(distinct, writable_views(distinct.values()), strict=True))
    prefetch_if_cold(views)
    made: dict[Hashable, torch.Tensor] = {}
    named = {}
    for name, identity in identities.items():
        if identity in made:
            named[name] = made[identity].detach()
            continue
        try:
            named[name] = made[identity] = _with_packed_type(
                as_tensor(views[identity]), entries.get(name)
            )
        except TypeError:
            problem = f"torch has no type for {name!r}, an array of {stored[name].dtype}"
            raise TypeError(f"{problem}; pass a dict of the other arrays") from None
    return named


def _identity(array: NDArray[Any], entry: Entry | None) -> Hashable:
    """What tied arrays have in common, even if each is a copy of the stored bytes."""
    if entry is None:
        return address_of(array), array.dtype, array.shape, array.strides
    decoded = entry.decode and (address_of(array), array.strides)
    return entry.file, entry.offset, entry.dtype, entry.packing, entry.shape, entry.strides, decoded


def _with_packed_type(tensor: torch.Tensor, entry: Entry | None) -> torch.Tensor:
    """Torch's type for 4-bit floats holds two in each element, along the last axis."""
    if entry is None or entry.code != "F4" or (entry.shape or (1,))[-1] % 2:
        return tensor
    return tensor.view(torch.float4_e2m1fn_x2).reshape(*entry.shape[:-1], entry.shape[-1] // 2)


def as_tensor(array: NDArray[Any]) -> torch.Tensor:
    """Share a writable array's memory, unless torch cannot express its byte order or strides."""
    dtype = array.dtype
    if not dtype.isnative or any(step < 0 or step % dtype.itemsize for step in array.strides):
        array = array.astype(dtype.newbyteorder("="), order="C")
    if dtype.type.__module__ == "ml_dtypes" and hasattr(torch, dtype.name):
        # Both have bfloat16 and the 8-bit floats, by the same names, but neither knows the other's.
        return torch.from_numpy(array.view(f"u{dtype.itemsize}")).view(getattr(torch, dtype.name))
    return torch.from_numpy(array)
