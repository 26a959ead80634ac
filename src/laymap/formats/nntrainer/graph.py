"""An INI file as a graph of layers."""

import functools
import math
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from laymap.errors import FormatError
from laymap.formats.nntrainer import ini
from laymap.formats.nntrainer.backbones import Collector, Resolver
from laymap.formats.nntrainer.layer import Layer, read_model
from laymap.formats.nntrainer.layer_types import RULES
from laymap.formats.nntrainer.ordering import order
from laymap.formats.nntrainer.rule import Rule
from laymap.formats.nntrainer.sizing import Node, OutputShapes, Sizer
from laymap.formats.nntrainer.values import shape_text
from laymap.layout import Opened
from laymap.storage import StrPath, atomic_write
from laymap.storage.lazy import cached_property


class Graph(Opened):
    """The layers of an INI file, with its backbones spliced in."""

    path: str
    layers: tuple[Layer, ...]
    """As the file lists them."""
    settings: dict[str, dict[str, str]]
    """The reserved sections, such as "model" and "optimizer", as text."""
    weights_path: str | None
    """Where `save_path` leads, whether or not a file is there."""

    def __init__(
        self,
        path: StrPath,
        rules: Mapping[str, Rule] | None,
        output_shapes: OutputShapes | None,
        resolver: Resolver | None,
    ) -> None:
        self._rules = {**RULES, **{kind.lower(): rule for kind, rule in (rules or {}).items()}}
        self._output_shapes = output_shapes or {}
        files = Collector(path, self._rules, resolver)
        self.path = files.path
        self._reserved = files.reserved
        self._model, self._bad_settings = read_model(files.reserved.get("model"))
        self.settings = {name: section.entries for name, section in files.reserved.items()}
        self.weights_path = self._model.get("save_path") and files.resolve(self._model["save_path"])
        self.layers = tuple(files.layers())
        if not self.layers:
            raise FormatError("holds no layers", path=self.path)
        model_inputs = {source.layer for source in self._model.get("input_layers", ())}
        self._steps = order(self.layers, model_inputs)
        reopen = functools.partial(
            open_graph, self.path, rules=rules, output_shapes=output_shapes, resolver=files.resolver
        )
        super().__init__(reopen, files.sources.values())

    @cached_property
    def _sizer(self) -> Sizer:
        tensor_type = self._model.get("model_tensor_type", "FP32-FP32")
        return Sizer(self._steps, self._rules, self._output_shapes, tensor_type)

    @property
    def nodes(self) -> Mapping[str, Node]:
        """The layers by name in the order of the weight file, with those that NNTrainer inserts."""
        return self._sizer.nodes

    def errors(self) -> Iterator[FormatError]:
        """All that keeps this graph from describing a weight file."""
        yield from self._bad_settings
        if not self.settings.get("model"):
            yield FormatError(
                "has no [Model] section, or an empty one",
                path=self.path,
                hint="is it a backbone of another INI?",
            )
        if "optimizer" in self._model and "optimizer" in self._reserved:
            yield self._reserved["model"].error("cannot go with an [Optimizer]", "optimizer")
        yield from self._sizer.problems

    def problems(self) -> Iterator[FormatError]:
        """The `errors`, except that a backbone needs no [Model] and may take outside inputs."""
        if "model" in self._reserved:
            return self.errors()
        stands_alone = all(
            all(source.layer in self.nodes for source in inputs)
            and (inputs or "input_shape" in layer.values)
            for layer, inputs in self._steps
        )
        return iter(self._sizer.problems if stands_alone else ())

    def save(self, path: StrPath) -> None:
        """Write one INI file, with the backbones flattened, that reads back as this graph.

        Args:
            path: The new file.
        """
        layers = {
            layer.name: {"name": layer.name, "type": layer.type, **layer.properties}
            for layer in self.layers
        }
        text = ini.render(self.settings | layers, os.fspath(path))
        with atomic_write(path) as file:
            file.write(text)

    def convert(self, target: StrPath, *, to: str | None = None) -> None:
        """Like `save`, for `laymap convert`.

        Args:
            target: The new file.
            to: "ini"; by default the suffix tells.

        Raises:
            ValueError: Another form is asked for.
        """
        if (to or os.path.splitext(target)[1][1:]).lower() != "ini":
            raise ValueError(
                "no weight file was found for this graph: name one with -o weights=FILE, "
                "or write an .ini"
            )
        self.save(target)

    def summary(self) -> dict[str, Any]:
        rows = list(_layer_rows(self.nodes.values()))
        counts = [row["parameters"] for row in rows]
        return {
            "weight_file": None,
            "layer_count": len(self.layers),
            "parameters": None if None in counts else sum(counts),
            "layers": rows,
        }

    def __repr__(self) -> str:
        return f"<NNTrainer graph {self.path!r}: {len(self.layers):,} layers>"


def _layer_rows(nodes: Iterable[Node]) -> Iterator[dict[str, Any]]:
    """A shared weight counts towards its first user only."""
    counted: set[str] = set()
    for node in nodes:
        fresh = [weight for weight in node.weights or () if weight.name not in counted]
        counted.update(weight.name for weight in fresh)
        size = sum(math.prod(weight.shape) for weight in fresh)
        yield {
            "name": node.name,
            "type": node.type,
            "inputs": [str(source) if source.output else source.layer for source in node.inputs],
            "outputs": node.outputs and list(map(shape_text, node.outputs)),
            "parameters": None if node.weights is None else size,
        }


def open_graph(
    ini: StrPath,
    *,
    mmap: bool = True,
    writable: bool = False,
    rules: Mapping[str, Rule] | None = None,
    output_shapes: OutputShapes | None = None,
    resolver: Resolver | None = None,
) -> Graph:
    """Read an INI file and its backbones. Layers of unknown types are kept, without sizes.

    Args:
        ini: The top-level INI. Paths in it start from its folder, even if it is a link.
        mmap: Accepted like every opener's; text is always read.
        writable: Likewise.
        rules: Further layer types, by name.
        output_shapes: By layer name, the output of an external backbone or of an unknown layer
            that has no weights.
        resolver: Turns each path in the file into the one to open.

    Returns:
        The graph, with its backbones spliced in.

    Raises:
        FormatError: A file is malformed, a backbone is missing, or the graph has a cycle.
        LimitError: The expanded graph is too large.
    """
    return Graph(ini, rules, output_shapes, resolver)
