"""The order in which NNTrainer runs layers, which is also the order of their weights."""

import collections
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from laymap.errors import FormatError
from laymap.formats.nntrainer.layer import Layer
from laymap.formats.nntrainer.values import Connection


class Step(NamedTuple):
    """A layer, with the outputs that it takes."""

    layer: Layer
    inputs: Sequence[Connection]


def order(layers: Sequence[Layer], model_inputs: Collection[str]) -> list[Step]:
    """Wire the layers, insert those that NNTrainer inserts, and sort them."""
    return _sorted(_realized(list(_wired(layers, model_inputs))))


def _wired(layers: Sequence[Layer], model_inputs: Collection[str]) -> Iterator[Step]:
    """A layer that names no input takes the one before it, unless it starts the graph."""
    previous: tuple[Connection, ...] = ()
    for layer in layers:
        starts = (
            "input_shape" in layer.values or layer.type == "weight" or layer.name in model_inputs
        )
        yield Step(layer, layer.values.get("input_layers", () if starts else previous))
        previous = (Connection(layer.name),)


def _realized(steps: Sequence[Step]) -> list[Step]:
    """Follow each layer by its activation, its flatten, and a multiout for each shared output.

    These have no weights, but a multiout groups the users of one output, which changes the sort.
    """
    taken = {step.layer.name for step in steps}
    inserted: dict[str, list[Step]] = {name: [] for name in taken}
    layers = {step.layer.name: step.layer for step in steps}

    def insert(after: Layer, suffix: str, kind: str, source: Connection) -> str:
        name = f"{after.name}/{suffix}"
        while name in taken:
            name += "_"
        taken.add(name)
        inserted[after.name].append(Step(Layer(name, kind, {}, {}, after.section), (source,)))
        return name

    ends = {}
    for name, layer in layers.items():
        end = name
        if layer.values.get("activation", "none") != "none" and layer.type != "activation":
            end = insert(layer, "activation_realized", "activation", Connection(end))
        if layer.values.get("flatten") and not layer.values.get("distribute"):
            end = insert(layer, "flatten_realized", "flatten", Connection(end))
        ends[name] = end

    uses = collections.Counter(source for step in steps for source in step.inputs)
    outlets: dict[Connection, Iterator[Connection]] = {}
    for source, count in uses.items():
        moved = [Connection(ends.get(source.layer, source.layer), source.output)] * count
        if count > 1 and source.layer in layers:
            fan = insert(
                layers[source.layer], f"generated_out_{source.output}", "multiout", moved[0]
            )
            moved = [Connection(fan, output) for output in range(count)]
        outlets[source] = iter(moved)

    realized = []
    for layer, inputs in steps:
        realized.append(Step(layer, tuple([next(outlets[source]) for source in inputs])))
        realized += inserted[layer.name]
    return realized


def _sorted(steps: Sequence[Step]) -> list[Step]:
    """Reverse post-order of a depth-first walk, which puts parallel branches last first."""
    users = collections.defaultdict(list)
    for step in steps:
        for source in step.inputs:
            users[source.layer].append(step)
    finished: dict[str, Step] = {}
    walking: set[str] = set()
    path: list[tuple[Step | None, Iterator[Step]]] = [(None, iter(steps))]
    while path:
        for user in path[-1][1]:
            name = user.layer.name
            if name in walking:
                raise _cycle(user, [step.layer.name for step, _ in path if step])
            if name not in finished:
                walking.add(name)
                path.append((user, iter(users.get(name, ()))))
                break
        else:
            done, _ = path.pop()
            if done:
                walking.remove(done.layer.name)
                finished[done.layer.name] = done
    return list(reversed(finished.values()))


def _cycle(step: Step, path: list[str]) -> FormatError:
    names = [*path[path.index(step.layer.name) :], step.layer.name]
    return step.layer.section.error(
        "the graph has a cycle", "input_layers", found=" > ".join(names)
    )
