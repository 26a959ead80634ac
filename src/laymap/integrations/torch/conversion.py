"""Arrays as tensors. Torch has no read-only tensor, and a write to a read-only page is fatal."""

from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from laymap.arrays import ArrayMap
from laymap.storage.copy_on_write import writable_views
from laymap.storage.prefetch import prefetch_if_cold

Name = TypeVar("Name")


def tensors(arrays: Mapping[Name, ArrayLike]) -> dict[Name, torch.Tensor]:
    """Turn a mapping of model arrays into tensors that are safe to write to.

    Mapped arrays are not copied: a page becomes private when it is written, and neither the file
    nor a read-only array changes. An array that is writable already shares its tensor's memory.
    """
    stored = [np.asarray(array) for array in arrays.values()]
    prefetch_if_cold(arrays if isinstance(arrays, ArrayMap) else stored)
    views = writable_views(stored)
    return {name: as_tensor(view) for name, view in zip(arrays, views, strict=True)}


def as_tensor(array: NDArray[Any]) -> torch.Tensor:
    """Share a writable array's memory, unless torch cannot express its byte order or strides."""
    dtype = array.dtype
    if not dtype.isnative or any(step < 0 or step % dtype.itemsize for step in array.strides):
        array = array.astype(dtype.newbyteorder("="), order="C")
    if dtype.type.__module__ == "ml_dtypes" and hasattr(torch, dtype.name):
        # Both have bfloat16 and the 8-bit floats, by the same names, but neither knows the other's.
        return torch.from_numpy(array.view(f"u{dtype.itemsize}")).view(getattr(torch, dtype.name))
    return torch.from_numpy(array)
