"""The files of a model folder, and what they must agree on."""

import glob
import os
from collections.abc import Iterator

import numpy as np

from laymap.errors import FormatError
from laymap.formats.sphinx.common import error_in, find_invalid, open_source, row_blocks
from laymap.formats.sphinx.mdef import Mdef
from laymap.formats.sphinx.parameters import Parameters
from laymap.formats.sphinx.probabilities import COST_STEP, weight_costs
from laymap.formats.sphinx.sendump import Sendump
from laymap.formats.sphinx.settings import read_feat_params, read_noisedict, stream_problems
from laymap.storage import Source
from laymap.storage.prefetch import prefetch_if_cold

REQUIRED = ("mdef", "means", "variances", "transition_matrices")
TEXTS = ("feat.params", "noisedict", "feat_params.json", "noisedict.txt")
"""The last two are SoundSwallower's forms of the first two."""
NAMES = (*REQUIRED, "mixture_weights", "feature_transform", "senmgau", "sendump", *TEXTS)
"""In the order of opening: an old sendump takes its counts from the mdef and the means."""

_MAX_TIED_PHONES = 256
_OTHER_MODEL = "are the files from different models?"


def missing_files(folder: str, sources: dict[str, Source]) -> Iterator[FormatError]:
    """What a folder lacks to be a model."""
    missing = [name for name in REQUIRED if name not in sources]
    if "mixture_weights" not in sources and "sendump" not in sources:
        missing.append("mixture_weights or sendump")
    if not missing:
        return
    below = sorted(glob.glob(os.path.join(glob.escape(folder), "*", "mdef")))
    if below and "mdef" not in sources:
        inner = " or ".join(map(os.path.dirname, below))
        yield FormatError("the model is one level below", path=folder, hint=f"open {inner}")
    elif "means" not in sources and os.path.isfile(os.path.join(folder, "gauden_counts")):
        problem = "it holds sphinxtrain's accumulators (gauden_counts), which laymap does not read"
        yield FormatError(problem, path=folder, hint="open the model that norm makes of them")
    else:
        hint = "open_mdef, open_s3 and open_sendump open single files"
        if missing == ["mdef"]:
            hint = "if it is kept elsewhere, as sphinxtrain keeps it, name it with mdef="
        yield FormatError(f"the model lacks {', '.join(missing)}", path=folder, hint=hint)


class Files:
    """Those files of a folder that have been opened; checks pass over the others."""

    def __init__(self) -> None:
        self.mdef: Mdef | None = None
        self.sendump: Sendump | None = None
        self.s3: dict[str, Parameters] = {}
        self.texts: dict[str, Source] = {}

    def add(self, name: str, source: Source) -> None:
        """Open one of `NAMES`."""
        if name in TEXTS:
            self.texts[name] = source
        elif name == "mdef":
            self.mdef = Mdef(open_source(source))
        elif name == "sendump":
            n_sen, n_stream, n_density = self._weights_shape()
            counts = {"n_sen": n_sen, "n_stream": n_stream, "n_density": n_density}
            self.sendump = Sendump(open_source(source), **counts)
        else:
            self.s3[name] = Parameters(open_source(source), name)

    @property
    def feat_params(self) -> Source | None:
        return self.texts.get("feat.params") or self.texts.get("feat_params.json")

    @property
    def noisedict(self) -> Source | None:
        return self.texts.get("noisedict") or self.texts.get("noisedict.txt")

    def binaries(self) -> dict[str, Mdef | Sendump | Parameters]:
        """The opened files by name."""
        files = {"mdef": self.mdef, **self.s3, "sendump": self.sendump}
        return {name: file for name, file in files.items() if file is not None}

    def _weights_shape(self) -> tuple[int | None, int | None, int | None]:
        means = self.s3["means"].stored.body if "means" in self.s3 else None
        n_sen = self.mdef.n_sen if self.mdef else None
        return n_sen, means and means.n_feat, means and means.n_density

    def kind(self) -> str | None:
        """How senones share codebooks, which only the number of codebooks tells."""
        if self.mdef is None or "means" not in self.s3:
            return None
        if "senmgau" in self.s3:
            return "general"
        n_codebook = len(self.s3["means"].values)
        if n_codebook == self.mdef.n_ciphone <= _MAX_TIED_PHONES:
            return "ptm"
        return {self.mdef.n_sen: "continuous", 1: "semi-continuous"}.get(n_codebook)

    def shape_mismatches(self) -> Iterator[FormatError]:
        """Compare the files' dimensions, which reads only their headers."""
        mdef, s3 = self.mdef, self.s3
        shapes = {name: file.values.shape for name, file in s3.items()}
        if self.sendump:
            shapes["sendump"] = self.sendump.shape
        weights = (self._weights_shape(), "senones of the mdef, streams and densities of the means")
        wanted: dict[str, tuple[tuple[int | None, ...], str]] = {
            "mixture_weights": weights,
            "sendump": weights,
        }
        if mdef:
            n_state = mdef.n_emit_state or None
            wanted["senmgau"] = ((mdef.n_sen,), "senones of the mdef")
            wanted["transition_matrices"] = (
                (mdef.n_tmat, n_state, n_state and n_state + 1),
                "matrices and states of the mdef",
            )
        for name, (sizes, meaning) in wanted.items():
            if found := shapes.get(name):
                shape = tuple(size or own for size, own in zip(sizes, found, strict=True))
                if shape != found:
                    yield self._mismatch(name, f"the shape {shape} ({meaning})", found)
        if "means" not in s3:
            return
        means = s3["means"].streams
        if means[0].ndim > 3:
            yield self._mismatch("means", "vectors", "full covariance matrices")
        if "variances" in s3:
            of_means = [stream.shape[:3] for stream in means]
            of_variances = [stream.shape[:3] for stream in s3["variances"].streams]
            if of_variances != of_means:
                yield self._mismatch("variances", f"the means' shapes {of_means}", of_variances)
        if mdef and self.kind() is None:
            expected = f"1 codebook, one per base phone ({mdef.n_ciphone}) or senone ({mdef.n_sen})"
            yield self._mismatch("means", expected, len(means[0]))

    def _mismatch(self, name: str, expected: str, found: object) -> FormatError:
        path = self.binaries()[name].path
        return FormatError(path=path, expected=expected, found=found, hint=_OTHER_MODEL)

    def problems(self) -> Iterator[FormatError]:
        """Verify each file in depth, then their contents against each other."""
        prefetch_if_cold(self.binaries())
        checks = [file.problems() for file in self.binaries().values()]
        checks += [self.codebook_problems(), self._weight_problems()]
        if self.mdef and self.kind() == "ptm":
            checks.append(self.mdef.tying_problems())
        checks += [self._feature_problems(), self._noise_problems()]
        for check in checks:
            try:
                yield from check
            except FormatError as problem:
                yield problem

    def codebook_problems(self) -> Iterator[FormatError]:
        """The entries of `senmgau` that name no codebook."""
        if "senmgau" in self.s3 and "means" in self.s3:
            senmgau, count = self.s3["senmgau"], len(self.s3["means"].values)
            for index, found in find_invalid(senmgau.values, lambda ids: ids < count):
                expected = f"a codebook below {count:,}"
                yield error_in(senmgau.stored, "body.values", index, expected=expected, found=found)

    def _weight_problems(self) -> Iterator[FormatError]:
        sendump, floats = self.sendump, self.s3.get("mixture_weights")
        if sendump and not floats and self.kind() == "continuous":
            hint = "convert it to mixture_weights"
            problem = "the decoder cannot use a sendump in a continuous model"
            yield FormatError(problem, path=sendump.path, hint=hint)
        if sendump and floats and sendump.shape == floats.values.shape:
            stale = _differing_senones(sendump, floats)
            if stale:
                yield FormatError(
                    f"it disagrees with mixture_weights in {len(stale):,} senones, "
                    f"first in senone {stale[0]}",
                    path=sendump.path,
                    hint="the decoder prefers the sendump: convert mixture_weights to a new one",
                )

    def _feature_problems(self) -> Iterator[FormatError]:
        if source := self.feat_params:
            settings = read_feat_params(source)
            if "means" in self.s3:
                transform = self.s3.get("feature_transform")
                lengths = [stream.shape[2] for stream in self.s3["means"].streams]
                shape = transform.values.shape[1:] if transform else None
                yield from stream_problems(source.path, settings, shape, lengths)

    def _noise_problems(self) -> Iterator[FormatError]:
        if source := self.noisedict:
            words = read_noisedict(source)
            if self.mdef:
                known = set(self.mdef.ciname)
                for word, phones in words.items():
                    if unknown := " ".join(phone for phone in phones if phone not in known):
                        yield FormatError(
                            path=source, field=word, expected="phones of the mdef", found=unknown
                        )


def _differing_senones(sendump: Sendump, floats: Parameters) -> list[int]:
    """The senones whose costs no quantiser would give, whatever its floor and its clusters."""
    scale = sendump.cost_step / COST_STEP
    clusters = [] if sendump.clusters is None else np.unique(sendump.clusters).tolist()
    tolerance = max(scale, 1) * np.diff(clusters).max(initial=1)
    ceiling = min(scale * max(clusters or [int(sendump.codes.max())]), -np.log(1e-7) / COST_STEP)
    differing: list[int] = []
    for senones in row_blocks(sendump.shape):
        stored = np.minimum(sendump.costs[senones] * scale, ceiling)
        derived = np.minimum(weight_costs(np.asarray(floats.values)[senones]), ceiling)
        differs = (abs(stored - derived) > tolerance).any(axis=(1, 2))
        differing += (senones.start + np.flatnonzero(differs)).tolist()
    return differing
