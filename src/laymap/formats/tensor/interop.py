"""Conversion to other libraries. Entries are flagged as sorted or unique only if they are."""

from typing import Any

from laymap.formats.tensor.coo import Coo
from laymap.storage.copy_on_write import writable_views


def to_scipy(coo: Coo) -> Any:
    import scipy.sparse

    return scipy.sparse.coo_array((coo.values, tuple(coo.coords)), shape=coo.shape)


def to_sparse(coo: Coo) -> Any:
    import sparse

    _, shape, coords, values = coo.canonical(sum_duplicates=True)
    return sparse.COO(coords, values, shape=shape, sorted=True, has_duplicates=False)


def to_pyttb(coo: Coo) -> Any:
    import pyttb

    # pyttb takes any order, but assumes that there are no duplicates.
    unique = coo.canonical(sum_duplicates=True)
    _, shape, coords, values = coo if len(unique.values) == len(coo.values) else unique
    if not len(values):
        return pyttb.sptensor(shape=shape)
    return pyttb.sptensor(coords.T, values[:, None], shape, copy=False)


def to_torch(coo: Coo) -> Any:
    import torch

    # torch ignores the read-only flag, and its first write to such a page would end the process.
    coords, values = map(torch.from_numpy, writable_views([coo.coords, coo.values]))
    return torch.sparse_coo_tensor(
        coords, values, coo.shape, is_coalesced=coo.is_canonical(), check_invariants=False
    )
