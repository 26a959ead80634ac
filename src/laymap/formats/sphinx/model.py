"""An acoustic model: a folder of files, opened as one version and checked against each other."""

import functools
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from laymap.arrays.entries import CODES
from laymap.errors import FormatError, LimitError
from laymap.formats.sphinx.common import raise_first, read_only, refuse_unsupported
from laymap.formats.sphinx.folder import NAMES, Files, missing_files
from laymap.formats.sphinx.mdef import Mdef
from laymap.formats.sphinx.probabilities import normalise, transition_costs
from laymap.formats.sphinx.saving import replacements, save_model
from laymap.formats.sphinx.sendump import Sendump
from laymap.formats.sphinx.settings import read_feat_params, read_noisedict
from laymap.layout import ByteOrder, LazyArray, Opened, array_blocks, checked_ids
from laymap.storage import Source, StrPath, open_folder
from laymap.storage.lazy import cached_property
from laymap.storage.prefetch import prefetch_if_cold


class Model(Opened):
    """An opened acoustic model."""

    def __init__(self, folder: str, files: Files, **options: Any) -> None:
        reopen = functools.partial(open_model, folder, **options)
        super().__init__(reopen, [*files.binaries().values(), *files.texts.values()])
        self._files = files
        self.path = folder
        self.kind = cast(str, files.kind())
        """One of continuous, semi-continuous, ptm, and general (a model with a `senmgau`)."""
        self.mdef = cast(Mdef, files.mdef)
        self.means = files.s3["means"].streams
        """For each stream, a view of shape (codebook, density, dimension)."""
        self.variances = files.s3["variances"].streams
        """Like `means`; full covariances have a second dimension axis."""
        self.sendump = files.sendump
        """The quantised weights, if the model has them."""
        self.weight_counts = self._values("mixture_weights")
        """The stored (senone, stream, density) counts, as a view, if the model has them."""
        self.transition_counts = files.s3["transition_matrices"].values
        """The stored (matrix, from, to) counts, as a view."""
        self.feature_transform = self._values("feature_transform")
        """The stored (matrix, output, input) transforms, if any; the decoder uses the first."""
        self.senmgau = self._values("senmgau")
        """The stored codebook of each senone, if the model has that file."""

    def _values(self, name: str) -> NDArray[Any] | None:
        return self._files.s3[name].values if name in self._files.s3 else None

    @cached_property
    def weights(self) -> LazyArray:
        """`weights[senones]` gives probabilities of shape (..., stream, density).

        They come from `mixture_weights` if the model has it, and otherwise from `sendump`.
        """
        floats = self._files.s3.get("mixture_weights")
        return floats.probabilities if floats else cast(Sendump, self.sendump).weights

    @property
    def transitions(self) -> NDArray[np.float32]:
        """Probabilities of shape (matrix, from, to); the last column is the exit."""
        return read_only(normalise(np.asarray(self.transition_counts)))

    @property
    def transition_costs(self) -> NDArray[np.uint8]:
        """The transitions as the decoder quantises them; 255 is impossible."""
        return read_only(transition_costs(np.asarray(self.transition_counts)))

    @cached_property
    def feat_params(self) -> dict[str, str]:
        """The settings in `feat.params`, named without their dash; empty without that file."""
        source = self._files.feat_params
        return read_feat_params(source) if source else {}

    @cached_property
    def noisedict(self) -> dict[str, tuple[str, ...]]:
        """The filler words in `noisedict`, with their phones; empty without that file."""
        source = self._files.noisedict
        return read_noisedict(source) if source else {}

    def codebook(self, senones: ArrayLike) -> Any:
        """The codebook of each senone: its first index into `means` and `variances`.

        Args:
            senones: An id, ids, a slice or a mask.
        """
        ids = checked_ids(senones, self.mdef.n_sen, "senone")
        if self.senmgau is not None:
            codebooks = np.array(self.senmgau[ids], np.intp)
            if codebooks.max(initial=0) >= len(self.means[0]):
                raise_first(self._files.codebook_problems())
        elif self.kind == "ptm":
            codebooks = np.array(self.mdef.sen2cimap[ids], np.intp)
            for unused in ids[codebooks < 0][:1]:
                problem = f"no phone uses senone {unused}, so it has no codebook"
                raise FormatError(problem, path=self.mdef.path)
        else:
            codebooks = ids.copy() if self.kind == "continuous" else np.zeros_like(ids)
        return codebooks if codebooks.ndim else int(codebooks)

    def named_arrays(self) -> dict[str, NDArray[Any] | LazyArray]:
        """The parameters by name, for `safetensors.save` or torch's `tensors`.

        Returns:
            `means.0`, `variances.0` and so on for each stream, `weights` and `transitions`, and
            `feature_transform` and `senmgau` if the model has them. Each is its attribute's value,
            so `weights` is still decoded on demand, and the variances are not floored.
        """
        arrays: dict[str, NDArray[Any] | LazyArray | None] = {
            **{f"means.{number}": stream for number, stream in enumerate(self.means)},
            **{f"variances.{number}": stream for number, stream in enumerate(self.variances)},
            "weights": self.weights,
            "transitions": self.transitions,
            "feature_transform": self.feature_transform,
            "senmgau": self.senmgau,
        }
        return {name: array for name, array in arrays.items() if array is not None}

    def save(
        self,
        folder: StrPath,
        *,
        means: Sequence[ArrayLike] | ArrayLike | None = None,
        variances: Sequence[ArrayLike] | ArrayLike | None = None,
        weights: ArrayLike | None = None,
        transitions: ArrayLike | None = None,
        byte_order: str | None = None,
    ) -> None:
        """Save the whole model atomically; what is not given is kept as stored.

        Args:
            folder: The target, which may be new or the model's own. Its other files stay.
            means: New values in the shapes of the attribute, an array for each stream.
            variances: Likewise.
            weights: New values of shape (senone, stream, density), for every weights file.
            transitions: New values of shape (matrix, from, to).
            byte_order: "little" or "big"; by default each file keeps its own.

        Raises:
            FormatError: New values have the wrong shape, or the decoder would refuse them.
            PermissionError: A file that would be replaced is write-protected.
        """
        order = ByteOrder(byte_order) if byte_order else None
        prefetch_if_cold(self)
        new = replacements(self._files, order, means, variances, weights, transitions)
        save_model(folder, self.path, self._files, new, order)

    def convert(
        self, target: StrPath, *, to: str | None = None, byte_order: str | None = None
    ) -> None:
        """Write the model with all its binary files in one byte order.

        Args:
            target: The new folder.
            to: Another name for `byte_order`.
            byte_order: "little" or "big"; by default each file keeps its own.
        """
        if to not in (None, "little", "big"):
            raise ValueError(f"a model converts to the byte order little or big, not to {to!r}")
        self.save(target, byte_order=byte_order or to)

    def summary(self) -> dict[str, Any]:
        n_codebook, n_density, _ = self.means[0].shape
        arrays = self.named_arrays()
        views = [name for name, array in arrays.items() if isinstance(array, np.memmap)]
        return {
            "kind": self.kind,
            **self.mdef.summary(),
            "codebooks": n_codebook,
            "densities": n_density,
            "stream lengths": [stream.shape[2] for stream in self.means],
            "weights from": "sendump" if self.weight_counts is None else "mixture_weights",
            "parameters": sum(array.size for name, array in arrays.items() if name != "senmgau"),
            "types": dict(
                Counter(self._stored_type(name, array) for name, array in arrays.items())
            ),
            "views": views,
            "not views": [name for name in arrays if name not in views],
            "variances at or below zero": self._count_nonpositive_variances(),
        }

    def _stored_type(self, name: str, array: NDArray[Any] | LazyArray) -> str:
        if name == "weights" and self.weight_counts is None and self.sendump:
            return "U8" if self.sendump.clusters is None else "U4"
        return CODES[array.dtype.name]

    def _count_nonpositive_variances(self) -> int:
        """The decoder floors them; anyone else who scores with them gets NaN."""
        prefetch_if_cold(self.variances)
        diagonals = (s if s.ndim == 3 else s.diagonal(axis1=2, axis2=3) for s in self.variances)
        blocks = (block for stream in diagonals for block in array_blocks(stream))
        return sum(int(np.count_nonzero(block <= 0)) for block in blocks)

    def problems(self) -> Iterator[FormatError]:
        return self._files.problems()

    def __repr__(self) -> str:
        return "<Model {!r}: {}, weights {} by senone, stream and density>".format(
            self.path, self.kind, " x ".join(map(str, self.weights.shape))
        )


def _open_files(
    path: StrPath, mdef: StrPath | None, mmap: bool, writable: bool
) -> tuple[str, dict[str, Source]]:
    if os.path.isfile(path):
        refuse_unsupported(Source.open(path))
        raise FormatError("a model is a folder, not a file", path=path, hint="open its folder")
    folder, sources = open_folder(path, NAMES, mmap=mmap, writable=writable)
    if mdef is not None:
        sources["mdef"] = Source.open(mdef, mmap=mmap, writable=writable)
    return folder, {name: sources[name] for name in NAMES if name in sources}


def open_model(
    folder: StrPath, mdef: StrPath | None = None, *, mmap: bool = True, writable: bool = False
) -> Model:
    """Open a model's folder. This reads headers, and checks that their dimensions agree.

    Args:
        folder: The folder of `means`, `variances` and the rest, as the decoder's `-hmm`.
        mdef: The model definition, if it is not the folder's `mdef`, as the decoder's `-mdef`.
        mmap: False reads the files into memory instead of mapping them.
        writable: True gives copy-on-write views; the files never change.

    Returns:
        The model, with all its files from one version of the folder.

    Raises:
        FormatError: A file is missing or damaged, or the files' dimensions disagree.

    Example:
        >>> import pocketsphinx
        >>> from laymap.formats import sphinx
        >>> model = sphinx.open_model(pocketsphinx.get_model_path("en-us/en-us"))
        >>> model.weights[[148, 177]].shape
        (2, 3, 128)
        >>> model.save("adapted", means=[stream + 0.1 for stream in model.means])
    """
    folder, sources = _open_files(folder, mdef, mmap, writable)
    raise_first(missing_files(folder, sources))
    files = Files()
    for name, source in sources.items():
        files.add(name, source)
    raise_first(files.shape_mismatches())
    pinned_mdef = None if mdef is None else sources["mdef"].path
    return Model(folder, files, mdef=pinned_mdef, mmap=mmap, writable=writable)


def check_model(
    path: StrPath, mdef: StrPath | None = None, *, mmap: bool = True, writable: bool = False
) -> Iterator[FormatError]:
    """List all of a model's problems, going on past files that do not open.

    Args:
        path: The model's folder.
        mdef: As in `open_model`.
        mmap: As in `open_model`.
        writable: As in `open_model`.

    Returns:
        An iterator of one error for each problem; a valid model has none.

    Raises:
        FormatError: `path` is a file.
    """
    folder, sources = _open_files(path, mdef, mmap, writable)
    yield from missing_files(folder, sources)
    files = Files()
    for name, source in sources.items():
        try:
            files.add(name, source)
        except FormatError as problem:
            yield problem
        except LimitError as limit:
            yield FormatError(str(limit))
    yield from files.shape_mismatches()
    yield from files.problems()
