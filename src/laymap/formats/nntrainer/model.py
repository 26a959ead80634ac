"""A graph together with its weight file."""

import functools
import os
import pathlib
from collections.abc import Iterator, Mapping
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from laymap.arrays import ArrayMap, Entry
from laymap.arrays.values import count_not_finite
from laymap.errors import FormatError
from laymap.formats.nntrainer import weight_file
from laymap.formats.nntrainer.backbones import Resolver
from laymap.formats.nntrainer.graph import Graph, open_graph
from laymap.formats.nntrainer.quantised import Quantised
from laymap.formats.nntrainer.rule import Rule
from laymap.formats.nntrainer.sizing import OutputShapes
from laymap.formats.nntrainer.weight_file import Mode
from laymap.layout import array_blocks
from laymap.storage import Source, StrPath
from laymap.storage.versions import require_unchanged


class Model(ArrayMap):
    """The weights of a network, as views of its weight file.

    As a mapping it gives plain arrays: a quantised weight as `name.values`, `name.scales`, ...
    """

    graph: Graph
    path: str
    """The weight file."""
    weights: Mapping[str, Any]
    """By `layer:weight`, in file order: an array of four axes, or a `Quantised`."""
    adam: Mapping[str, NDArray[np.float32]] | None
    """In a checkpoint, each trained weight's two moments: `first, second = model.adam[name]`."""
    epoch: int | None
    iteration: int | None
    extra: NDArray[np.uint8] | None
    """With `allow_extra=True`, the bytes after the weights if they fit no known form."""

    def __init__(
        self,
        graph: Graph,
        weights: StrPath | None,
        *,
        mmap: bool,
        writable: bool,
        mode: Mode | None,
        allow_extra: bool,
    ) -> None:
        if mode not in (None, *get_args(Mode)):
            raise ValueError(f"mode is 'train' or 'inference', not {mode!r}")
        for error in graph.errors():
            raise error
        path = _own_weights(graph) if weights is None else weights
        source = Source.open(path, mmap=mmap, writable=writable)
        for ini in graph._held_sources():  # A swapped folder would give another version's weights.
            if ini.stamp.regular:
                require_unchanged(ini.path, ini.stamp)
        file = weight_file.read(source, graph.nodes.values(), mode, allow_extra=allow_extra)
        self.graph, self.path = graph, source.path
        self.weights, self.adam, self.extra = file.weights, file.adam, file.extra
        self.epoch, self.iteration = file.epoch, file.iteration
        reopen = functools.partial(
            open_model,
            graph.path,
            source.path,
            mmap=mmap,
            writable=writable,
            mode=mode,
            allow_extra=allow_extra,
            **graph._reopen.keywords,
        )
        super().__init__(reopen, [graph, file], functools.partial(_entries, file.weights, source))

    def named_arrays(self) -> dict[str, NDArray[Any]]:
        """The model's mapping, as a dict."""
        return dict(self)

    def convert(self, target: StrPath, *, to: str | None = None) -> None:
        """Write the graph as one INI. `laymap convert` also writes the arrays as safetensors.

        Args:
            target: The new file.
            to: "ini"; by default the suffix tells.
        """
        self.graph.convert(target, to=to)

    def summary(self) -> dict[str, Any]:
        return self.graph.summary() | {
            "tensors": len(self),
            "weight_file": self.path,
            "adam_state": self.adam is not None,
            "epoch": self.epoch,
            "iteration": self.iteration,
        }

    def problems(self) -> Iterator[FormatError]:
        """Values that are not finite, and weights stored twice whose two copies differ."""
        yield from super().problems()
        for name, moments in (self.adam or {}).items():
            if count := count_not_finite(moments):
                problem = f"{count:,} of {moments.size:,} values are NaN or infinite"
                yield FormatError(problem, path=self.path, field=f"Adam state of {name}")
        for name, copy in self.weights.items():
            original, twice, _ = name.partition("@")
            if twice and isinstance(copy, np.ndarray):
                pairs = zip(array_blocks(copy), array_blocks(self.weights[original]), strict=True)
                if any(first.tobytes() != second.tobytes() for first, second in pairs):
                    yield FormatError(f"differs from {original}", path=self.path, field=name)

    def __repr__(self) -> str:
        return f"<NNTrainer model {self.path!r}: {len(self.weights):,} weights>"


def _entries(weights: Mapping[str, Any], file: Source) -> dict[str, Entry]:
    arrays = {}
    for name, weight in weights.items():
        if isinstance(weight, Quantised):
            arrays.update({f"{name}.{part}": stored for part, stored in weight.parts().items()})
        else:
            arrays[name] = weight
    return {name: Entry.of_view(name, file, array) for name, array in arrays.items()}


def _own_weights(graph: Graph) -> str:
    path = graph.weights_path
    if path and os.path.isfile(path):
        return path
    hint = "name the weight file with weights="
    if other := _weights_of_link_target(graph):
        hint = f"the INI is a link, and its target's weights are {other}: {hint}"
    raise FormatError(
        f"there is no file {path}" if path else "is missing",
        path=graph.path,
        field="[model] save_path",
        hint=hint,
    )


def _weights_of_link_target(graph: Graph) -> str | None:
    """The file that NNTrainer would load, which may be another model's if the INI is a link."""
    save_path = graph.settings.get("model", {}).get("save_path", "")
    path = os.path.join(os.path.dirname(graph.path), save_path)
    return path if os.path.isfile(path) else None


def _has_weights(graph: Graph) -> bool:
    """A dangling link counts, so that it is reported rather than taken for an untrained model."""
    path = graph.weights_path or ""
    exists = os.path.lexists(path) and not os.path.isdir(path)
    return exists or _weights_of_link_target(graph) is not None


def _pin_common_folder(ini: StrPath, weights: StrPath | None) -> tuple[StrPath, StrPath | None]:
    """Resolve the folder that both paths go through once, in case it is a link that is swapped."""
    if weights is None or isinstance(ini, Source) or isinstance(weights, Source):
        return ini, weights
    both = [pathlib.Path(path).absolute() for path in (ini, weights)]
    shared = next((folder for folder in both[0].parents if folder in both[1].parents), None)
    if shared is None:
        return ini, weights
    resolved = pathlib.Path(os.path.realpath(shared))
    return resolved / both[0].relative_to(shared), resolved / both[1].relative_to(shared)


def open_model(
    ini: StrPath,
    weights: StrPath | None = None,
    *,
    mmap: bool = True,
    writable: bool = False,
    mode: Mode | None = None,
    allow_extra: bool = False,
    rules: Mapping[str, Rule] | None = None,
    output_shapes: OutputShapes | None = None,
    resolver: Resolver | None = None,
) -> Model:
    """Open the weight file that an INI describes.

    Args:
        ini: The model's INI.
        weights: The weight file; by default the INI's `save_path`, beside `ini` as it is given.
        mmap: False reads the weights into memory instead of mapping them.
        writable: True gives copy-on-write views; the file never changes.
        mode: The mode in which the file was saved, which decides where shared weights lie. By
            default the bytes after the weights tell.
        allow_extra: Accept bytes after the weights that fit no known form.
        rules: As in `open_graph`.
        output_shapes: As in `open_graph`.
        resolver: As in `open_graph`.

    Returns:
        The model, whose `weights` are zero-copy views by `layer:weight`.

    Raises:
        FormatError: The INI is invalid, the weight file is missing, or their sizes disagree.

    Example:
        >>> import pathlib
        >>> from laymap.formats import nntrainer
        >>> lines = ["[Model]", "save_path=net.bin", "[in]", "type=input", "input_shape=1:1:4"]
        >>> lines += ["[fc]", "type=fully_connected", "unit=3"]
        >>> _ = pathlib.Path("net.ini").write_text("\\n".join(lines))
        >>> _ = pathlib.Path("net.bin").write_bytes(bytes(15 * 4))
        >>> nntrainer.open_model("net.ini")["fc:weight"].shape
        (1, 1, 4, 3)
    """
    ini, weights = _pin_common_folder(ini, weights)
    graph = open_graph(ini, rules=rules, output_shapes=output_shapes, resolver=resolver)
    return Model(graph, weights, mmap=mmap, writable=writable, mode=mode, allow_extra=allow_extra)


def open(
    path: StrPath,
    *,
    weights: StrPath | None = None,
    mmap: bool = True,
    writable: bool = False,
    mode: Mode | None = None,
    allow_extra: bool = False,
    rules: Mapping[str, Rule] | None = None,
    output_shapes: OutputShapes | None = None,
    resolver: Resolver | None = None,
) -> Model | Graph:
    """Like `open_model` if `weights` is given or the INI's own file exists, else `open_graph`.

    Args:
        path: The model's INI.
        weights: As for `open_model`, and so are `mmap`, `writable`, `mode`, `allow_extra`, `rules`,
            `output_shapes` and `resolver`.

    Raises:
        FormatError: As for those.
    """
    path, weights = _pin_common_folder(path, weights)
    graph = open_graph(path, rules=rules, output_shapes=output_shapes, resolver=resolver)
    if weights is None and not _has_weights(graph):
        return graph
    return Model(graph, weights, mmap=mmap, writable=writable, mode=mode, allow_extra=allow_extra)
