"""What laymap must know of a layer type: its properties, its outputs and its weights."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import attrs

from laymap.formats.nntrainer.values import Parser, Shape

LAYER_TYPE = "layer"
ACTIVATION_TYPE = "activation"


class Weight(NamedTuple):
    """One weight of a layer."""

    name: str
    shape: Shape
    """Up to four axes; leading ones that are left out are 1."""
    dtype: str = LAYER_TYPE
    """"layer" or "activation" to follow the INI's choice for those, or a type such as "FP32"."""
    trainable: bool = True
    """False for one that has no gradient even in a trainable layer, such as a moving mean."""


class Sizes(NamedTuple):
    """What a rule works out for one layer."""

    outputs: Sequence[Shape]
    """Channel, height and width of each output."""
    weights: Sequence[Weight] = ()
    """In file order."""


@attrs.define
class Site:
    """A layer in its place in the graph, as a rule sees it. `site[key]` is a required property."""

    name: str
    values: Mapping[str, Any]
    inputs: Sequence[Shape]
    """Channel, height and width of each input."""
    outputs_used: int
    """One more than the highest output that another layer takes."""

    @property
    def shape(self) -> Shape:
        """The first input's shape."""
        return self.inputs[0]

    def get(self, key: str, default: Any = None) -> Any:
        """An optional property.

        Args:
            key: The property's name.
            default: The result if the layer lacks it.
        """
        return self.values.get(key, default)

    def __getitem__(self, key: str) -> Any:
        if key not in self.values:
            raise ValueError(f"the property {key} is missing")
        return self.values[key]


class Rule(NamedTuple):
    """One row of the table of layer types."""

    size: Callable[[Site], Sizes]
    """Raises `ValueError` for shapes that do not fit; the file and the line are added."""
    keys: Mapping[str, Parser] | None = None
    """The type's own properties, each with its parser. None accepts any, as text."""
    inputs: tuple[int, int | None] = (1, 1)
    """The fewest and the most inputs."""
    dtype: str | None = None
    """The type of all its weights, where the INI has no say."""


def require(condition: object, problem: str) -> None:
    if not condition:
        raise ValueError(problem)


def resized(shape: Shape, axis: int, size: int) -> Shape:
    """A shape with one axis changed. Axes count from the batch, which a shape leaves out."""
    return tuple([size if index == axis else old for index, old in enumerate(shape, 1)])
