"""Saving a whole model, with some of its parameters replaced."""

import glob
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from laymap.errors import FormatError
from laymap.formats.sphinx.common import find_invalid, row_blocks
from laymap.formats.sphinx.folder import NAMES, TEXTS, Files
from laymap.formats.sphinx.mdef import Mdef
from laymap.formats.sphinx.mdef_binary import BinaryMdef
from laymap.formats.sphinx.parameters import KINDS, Parameters
from laymap.formats.sphinx.probabilities import COST_STEP, weight_costs
from laymap.formats.sphinx.s3 import S3, with_checksum
from laymap.formats.sphinx.sendump import Sendump
from laymap.formats.sphinx.sendump_layout import StoredSendump, plain_sendump
from laymap.layout import ByteOrder, LazyArray, parts_of, replaced, save
from laymap.storage import Source, StrPath, atomic_write, atomic_write_folder


class _Interleaved(LazyArray):
    """Streams side by side in one row for each codebook, as the file has them."""

    def __init__(self, streams: Sequence[NDArray[np.float32]]) -> None:
        self._streams = streams
        self.shape = (len(streams[0]), sum(stream[0].size for stream in streams))
        self.dtype = np.dtype(np.float32)

    def _decode(self, ids: NDArray[np.intp]) -> NDArray[Any]:
        return np.hstack([stream[ids].reshape(len(ids), -1) for stream in self._streams])


def _checked(values: ArrayLike, shape: tuple[int, ...], kind: str, field: str) -> NDArray[Any]:
    """New values as float32, refused if a model with them would be invalid."""
    with np.errstate(over="ignore"):
        floats = np.asarray(values).astype(np.float32, casting="same_kind", copy=False)
    if floats.shape != shape:
        raise FormatError(field=field, expected=f"the shape {shape}", found=floats.shape)
    for expected, is_valid in KINDS["gaussians" if len(shape) == 4 else kind].rules.items():
        for index, found in find_invalid(floats, is_valid):
            position = [int(at) for at in np.unravel_index(index, shape)]
            raise FormatError(field=f"{field}{position}", expected=expected, found=found)
    return floats


def _with_values(file: Parameters, values: Any, order: ByteOrder | None) -> S3:
    return with_checksum(replaced(file.stored.body, values=values), order or file.stored.order)


def _gaussians(file: Parameters, streams: Any, order: ByteOrder | None) -> S3:
    old = file.streams
    if len(old) == 1 and getattr(streams, "shape", None) == old[0].shape:
        streams = [streams]
    if len(streams) != len(old):
        expected = f"an array for each of {len(old)} streams"
        raise FormatError(field=file.kind, expected=expected, found=len(streams))
    checked = [
        _checked(streams[index], stream.shape, file.kind, f"{file.kind}[{index}]")
        for index, stream in enumerate(old)
    ]
    return _with_values(file, _Interleaved(checked), order)


def _unchanged(new: NDArray[np.float32], old: NDArray[np.float32]) -> NDArray[np.bool_]:
    """The rows that were handed back as they were read. Those keep their stored form exactly."""
    same: NDArray[np.bool_] = np.all(new == old, axis=-1, keepdims=True)
    return same


def _counts(file: Parameters, values: ArrayLike, field: str) -> NDArray[np.float32]:
    counts = np.array(_checked(values, file.values.shape, file.kind, field))
    for rows in row_blocks(counts.shape):
        kept = _unchanged(counts[rows], file.probabilities[rows])
        np.copyto(counts[rows], file.values[rows], where=kept)
    return counts


def _sendump(
    old: Sendump, weights: NDArray[np.float32], keep: bool, order: ByteOrder | None
) -> StoredSendump:
    def costs_of(rows: slice) -> NDArray[np.uint8]:
        kept = keep and old.cost_step == COST_STEP and _unchanged(weights[rows], old.weights[rows])
        return np.where(kept, old.costs[rows], weight_costs(weights[rows]))

    return plain_sendump(old.shape, costs_of, order or old.stored.order)


def replacements(
    files: Files,
    order: ByteOrder | None,
    means: Any,
    variances: Any,
    weights: ArrayLike | None,
    transitions: ArrayLike | None,
) -> dict[str, object]:
    """The layout values of the files that new parameters change, by name."""
    new: dict[str, object] = {
        name: _gaussians(files.s3[name], streams, order)
        for name, streams in (("means", means), ("variances", variances))
        if streams is not None
    }
    if transitions is not None:
        file = files.s3["transition_matrices"]
        new[file.kind] = _with_values(file, _counts(file, transitions, "transitions"), order)
    floats, sendump = files.s3.get("mixture_weights"), files.sendump
    if weights is None and floats and sendump and floats.is_edited():
        weights = floats.values
    if weights is None:
        return new
    if floats:
        weights = _counts(floats, weights, "weights")
        new[floats.kind] = _with_values(floats, weights, order)
    if sendump:  # The decoder prefers it, so an old one would hide the new weights.
        checked = _checked(weights, sendump.shape, "mixture_weights", "weights")
        new["sendump"] = _sendump(sendump, checked, not floats, order)
    return new


def save_model(
    target: StrPath, origin: str, files: Files, new: dict[str, object], order: ByteOrder | None
) -> None:
    """Write every file of the model opened from `origin`, and commit them together."""
    # Text files in a folder with no model are the user's own, not another model's leftovers.
    has_model = os.path.lexists(os.path.join(target, "means"))
    names = [name for name in NAMES if has_model or name not in TEXTS or name in files.texts]
    with atomic_write_folder(target, names) as staging:
        for name, file in files.binaries().items():
            path = os.path.join(staging, name)
            if name in new:
                save(path, new[name])
            elif not isinstance(file, Mdef):
                file.save(path, byte_order=order)
            elif isinstance(file.stored, BinaryMdef):
                file.save(path, byte_order=order or file.stored.order)
            else:
                _copy(parts_of(file)[0].source, path)
        for name, source in files.texts.items():
            _copy(source, os.path.join(staging, name))
        for name in set(glob.glob("*", root_dir=origin)).difference(NAMES):
            path = os.path.join(origin, name)
            if os.path.isfile(path) and not os.path.lexists(os.path.join(target, name)):
                _copy(Source.open(path), os.path.join(staging, name))


def _copy(source: Source, path: str) -> None:
    with atomic_write(path) as file:
        file.write(source.buffer)
