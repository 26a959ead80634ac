"""Valid models of random values and of any size, to measure with."""

import os
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from laymap.formats.sphinx.common import row_blocks
from laymap.formats.sphinx.folder import NAMES
from laymap.formats.sphinx.mdef_binary import BinaryMdef, PhoneEntry
from laymap.formats.sphinx.mdef_writing import DESCRIPTOR
from laymap.formats.sphinx.s3 import PLAIN_HEADER, Gaussians, Matrices, with_checksum
from laymap.formats.sphinx.tree import LEVELS, build_tree, level_sizes
from laymap.layout import ByteOrder, Streamed, dtype_of, save
from laymap.storage import StrPath, atomic_write_folder

_N_CIPHONE = 42
_N_STATE = 3
_N_DIMENSION = 39
_USUAL_DENSITIES = 32
_MAX_PHONES = (1 << 16) // _N_STATE  # Each has senones of its own, whose ids are 16-bit.
_DENSITY_BYTES = 4 * (2 * _N_DIMENSION + 1)


def random_mdef(n_ciphone: int, n_triphone: int, n_sseq: int, seed: int = 0) -> BinaryMdef:
    """A mdef of random triphones, which take turns at `n_sseq` sequences of distinct senones."""
    sizes = level_sizes(n_ciphone)
    keys = np.random.default_rng(seed).choice(int(np.prod(sizes)), n_triphone, replace=False)
    phone = np.zeros(n_ciphone + n_triphone, dtype_of(PhoneEntry))
    for level, values in zip(LEVELS, np.unravel_index(keys, sizes), strict=True):
        phone[level][n_ciphone:] = values
    phone["position"][n_ciphone - 1] = True  # SIL, the one filler.
    phone["ssid"] = np.arange(len(phone)) % n_sseq
    phone["tmat"] = np.append(np.arange(n_ciphone), phone["base"][n_ciphone:])
    return BinaryMdef(
        descriptor=DESCRIPTOR,
        n_emit_state=_N_STATE,
        n_ci_sen=n_ciphone * _N_STATE,
        n_sen=n_sseq * _N_STATE,
        n_tmat=n_ciphone,
        n_sseq=n_sseq,
        sil=n_ciphone - 1,
        ciname=(*(f"P{index:03}" for index in range(n_ciphone - 1)), "SIL"),
        cd_tree=build_tree(phone, n_ciphone),
        phone=phone,
        sseq_size=n_sseq * _N_STATE,
        sseq=np.arange(n_sseq * _N_STATE).astype(np.uint16),
    )


def write_model(folder: StrPath, size: int, *, seed: int = 0) -> None:
    """Write a continuous model of about `size` bytes (45 kB at least), in bounded memory.

    It grows by senones as far as a binary mdef can number them, and then by densities. The files
    have no checksums, which are optional and would take far longer than the writing.
    """
    phone_bytes = _N_STATE * _DENSITY_BYTES
    n_density = max(
        min(_USUAL_DENSITIES, size // (phone_bytes * _N_CIPHONE * 4)),
        -(-size // (phone_bytes * _MAX_PHONES)),
        1,
    )
    n_phone = max(size // (phone_bytes * n_density), _N_CIPHONE)
    n_sen = n_phone * _N_STATE
    chance = np.random.default_rng(seed)

    def values(*shape: int) -> Any:
        def blocks() -> Iterator[NDArray[np.float32]]:
            for rows in row_blocks(shape):
                yield chance.random((len(range(shape[0])[rows]), *shape[1:]), np.float32) + 0.5

        return Streamed(shape, np.dtype(np.float32), blocks())

    def gaussians() -> Gaussians:
        row = n_density * _N_DIMENSION
        return Gaussians(
            n_sen, 1, n_density, np.array([_N_DIMENSION]), n_sen * row, values(n_sen, row)
        )

    stay_or_advance = np.eye(_N_STATE, _N_STATE + 1) + np.eye(_N_STATE, _N_STATE + 1, 1)
    bodies: dict[str, Gaussians | Matrices] = {
        "means": gaussians(),
        "variances": gaussians(),
        "mixture_weights": Matrices(values=values(n_sen, 1, n_density)),
        "transition_matrices": Matrices(values=np.tile(stay_or_advance, (_N_CIPHONE, 1, 1))),
    }
    with atomic_write_folder(folder, NAMES) as staging:
        mdef = random_mdef(_N_CIPHONE, n_phone - _N_CIPHONE, n_phone, seed)
        save(os.path.join(staging, "mdef"), mdef)
        for name, body in bodies.items():
            save(os.path.join(staging, name), with_checksum(body, ByteOrder.LITTLE, PLAIN_HEADER))
