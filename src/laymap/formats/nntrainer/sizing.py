"""Carrying shapes through a sorted graph, to find every layer's outputs and weights."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

from laymap.errors import FormatError, LimitError
from laymap.formats.nntrainer import values
from laymap.formats.nntrainer.backbones import EXTERNAL_TYPES
from laymap.formats.nntrainer.layer import Layer
from laymap.formats.nntrainer.ordering import Step
from laymap.formats.nntrainer.rule import (
    ACTIVATION_TYPE,
    LAYER_TYPE,
    Rule,
    Site,
    Sizes,
    Weight,
    require,
)
from laymap.formats.nntrainer.values import Connection, Shape, shape_text

OutputShapes: TypeAlias = Mapping[str, str | Sequence[int]]

MAX_OUTPUTS = 1 << 22
"""Of all layers together."""
MAX_ELEMENTS = 1 << 62
"""In one output."""


class Node(NamedTuple):
    """A layer of the sorted graph, with its sizes. Those that cannot be known are None."""

    name: str
    type: str
    inputs: Sequence[Connection]
    outputs: Sequence[Shape] | None
    """Channel, height and width of each."""
    weights: Sequence[Weight] | None
    """Those that it uses, each with its full name, four axes and its element type."""


class Sizer:
    """Sizes all the layers that can be sized, and notes in `problems` what stops the others."""

    def __init__(
        self,
        steps: Sequence[Step],
        rules: Mapping[str, Rule],
        output_shapes: OutputShapes,
        tensor_type: str,
    ) -> None:
        self.nodes: dict[str, Node] = {}
        self.problems: list[FormatError] = []
        self._rules = rules
        self._given = {name.lower(): _as_shape(shape) for name, shape in output_shapes.items()}
        self._weight_type, self._activation_type = tensor_type.split("-")
        self._layers = {step.layer.name: step.layer for step in steps}
        self._used = _outputs_used(steps)
        self._weights: dict[str, Weight] = {}
        for name in self._given.keys() - self._layers.keys():
            raise ValueError(f"output_shapes names {name!r}, which is no layer of the graph")
        for layer, inputs in steps:
            outputs = weights = None
            try:
                outputs, weights = self._size(layer, inputs)
            except FormatError as error:
                self.problems.append(error.with_traceback(None))
            except ValueError as error:
                self.problems.append(layer.section.error(str(error)))
            self.nodes[layer.name] = Node(layer.name, layer.type, inputs, outputs, weights)

    def _size(
        self, layer: Layer, sources: Sequence[Connection]
    ) -> tuple[Sequence[Shape] | None, Sequence[Weight] | None]:
        rule = self._rules.get(layer.type)
        inputs = self._inputs(layer, sources)
        if rule is None and layer.name in self._given:
            return [self._given[layer.name]], ()
        if rule is None and layer.type in EXTERNAL_TYPES:
            return None, ()
        if rule is None:
            raise layer.section.error(
                f"the layer type {layer.type!r} is unknown, so its weights are too",
                "type",
                hint="describe it with rules=, or with output_shapes= if it has no weights",
            )
        if inputs is None:
            return None, None
        fewest, most = rule.inputs
        if not fewest <= len(inputs) <= (most or len(inputs)):
            wanted = fewest if fewest == most else f"{fewest} to {most or 'many'}"
            raise ValueError(f"{layer.type} takes {wanted} inputs, not {len(inputs)}")
        site = Site(layer.name, layer.values, inputs, self._used.get(layer.name, 0))
        sizes = _time_distributed(rule, site) if layer.values.get("distribute") else rule.size(site)
        for shape in sizes.outputs:
            if min(shape) < 1 or math.prod(shape) > MAX_ELEMENTS:
                raise ValueError(f"no output can have the shape {shape_text(shape)}")
        weights = self._resolve_weights(layer, rule, sizes.weights) if sizes.weights else ()
        return sizes.outputs, weights

    def _inputs(self, layer: Layer, sources: Sequence[Connection]) -> Sequence[Shape] | None:
        stated: Sequence[Shape] | None = layer.values.get("input_shape")
        if not sources:
            require(stated, "a layer that starts the graph needs input_shape or input_layers")
            return stated
        delivered = [shape for source in sources if (shape := self._input_shape(layer, source))]
        if len(delivered) < len(sources):
            return stated
        if stated and list(stated) != delivered:
            raise layer.section.error(
                "differs from what its input delivers",
                "input_shape",
                expected=",".join(map(shape_text, delivered)),
                found=",".join(map(shape_text, stated)),
            )
        return delivered

    def _input_shape(self, user: Layer, source: Connection) -> Shape | None:
        node = self.nodes.get(source.layer)
        if node is None:
            raise user.section.error(f"no layer is named {source.layer!r}", "input_layers")
        if node.outputs is None:
            if node.type in EXTERNAL_TYPES and "input_shape" not in user.values:
                raise self._layers[node.name].section.error(
                    "only the external model knows its output shape",
                    hint=f'give it as output_shapes={{"{node.name}": "C:H:W"}}',
                )
            return None
        if source.output >= len(node.outputs):
            raise user.section.error(f"{node.name} has no output {source.output}", "input_layers")
        return node.outputs[source.output]

    def _resolve_weights(self, layer: Layer, rule: Rule, weights: Sequence[Weight]) -> list[Weight]:
        """Give a layer's weights their full names, four axes and element types."""
        get = layer.values.get
        # NNTrainer's time_dist.cpp names the inner layer's weights without regard to shared_from.
        owner = layer.name if get("distribute") else get("shared_from", layer.name)
        if owner != layer.name and owner in self._layers and owner not in self.nodes:
            raise layer.section.error(f"{owner} must come earlier in the graph", "shared_from")
        default_type = self._weight_type if get("packed", True) else self._activation_type
        types = {
            LAYER_TYPE: get("weight_dtype", default_type),
            ACTIVATION_TYPE: self._activation_type,
        }
        forced_type = "FP32" if get("distribute") else rule.dtype
        resolved = []
        for name, shape, dtype, trainable in weights:
            weight = Weight(
                f"{owner}:{name}",
                (*(1,) * (4 - len(shape)), *shape),
                forced_type or types.get(dtype, dtype),
                trainable and get("trainable", True),
            )
            first = self._weights.setdefault(weight.name, weight)
            if (first.shape, first.dtype) != (weight.shape, weight.dtype):
                raise layer.section.error(
                    f"cannot share {weight.name}",
                    "shared_from",
                    expected=f"{first.dtype} {shape_text(first.shape)}",
                    found=f"{weight.dtype} {shape_text(weight.shape)}",
                )
            resolved.append(weight)
        return resolved


def _as_shape(shape: str | Sequence[int]) -> Shape:
    text = str(shape) if isinstance(shape, str | int) else shape_text(tuple(shape))
    try:
        return values.shape(text)
    except ValueError:
        raise ValueError(f"output_shapes takes shapes such as '1:1:128', not {shape!r}") from None


def _outputs_used(steps: Sequence[Step]) -> dict[str, int]:
    used: dict[str, int] = {}
    for step in steps:
        for name, output in step.inputs:
            used[name] = max(used.get(name, 0), output + 1)
    if sum(used.values()) > MAX_OUTPUTS:
        path = steps[0].layer.section.path
        raise LimitError(f"{path}: input_layers calls for more than {MAX_OUTPUTS:,} outputs")
    return used


def _time_distributed(rule: Rule, site: Site) -> Sizes:
    channels, height, width = site.shape
    require(channels == 1, "distribute = true needs an input of 1 channel")
    site.inputs = [(1, 1, width), *site.inputs[1:]]
    outputs, weights = rule.size(site)
    return Sizes([(shape[0], height, shape[2]) for shape in outputs], weights)
