"""Outputs and weights of dense, normalising, recurrent and attention layers."""

import math
from collections.abc import Collection

from laymap.formats.nntrainer.rule import ACTIVATION_TYPE, Site, Sizes, Weight, require
from laymap.formats.nntrainer.values import Shape


def _biases(site: Site, *biases: Weight) -> tuple[Weight, ...]:
    return () if site.get("disable_bias") else biases


def fully_connected(site: Site) -> Sizes:
    channels, height, width = site.shape
    unit = site["unit"]
    weights = [
        Weight("weight", (width, unit)),
        *_biases(site, Weight("bias", (unit,), ACTIVATION_TYPE)),
    ]
    if rank := site.get("lora_rank"):
        weights += [Weight("loraA", (width, rank)), Weight("loraB", (rank, unit))]
    return Sizes([(channels, height, unit)], weights)


def embedding(site: Site) -> Sizes:
    require(site.shape[0] == 1, "the input must have 1 channel")
    table = Weight("Embedding", (site["in_dim"], site["out_dim"]))
    return Sizes([(1, site.shape[2], site["out_dim"])], [table])


def centroid_knn(site: Site) -> Sizes:
    classes = site["num_class"]
    weights = [
        Weight("map", (classes, math.prod(site.shape)), trainable=False),
        Weight("num_samples", (classes,), trainable=False),
    ]
    return Sizes([(1, 1, classes)], weights)


def bare_weight(site: Site) -> Sizes:
    return Sizes([site["dim"][1:]], [Weight(site["weight_name"], site["dim"])])


def _along(shape: Shape, axes: Collection[int]) -> Shape:
    return tuple([size if axis in axes else 1 for axis, size in enumerate(shape, 1)])


def batch_normalization(site: Site) -> Sizes:
    shape = _along(site.shape, [site.get("axis", 1 if site.shape[0] > 1 else 3)])
    weights = [
        Weight("moving_mean", shape, trainable=False),
        Weight("moving_variance", shape, trainable=False),
        Weight("gamma", shape),
        Weight("beta", shape),
    ]
    return Sizes([site.shape], weights)


def layer_normalization(site: Site) -> Sizes:
    shape = _along(site.shape, site["axis"])
    return Sizes([site.shape], [Weight("gamma", shape), Weight("beta", shape)])


def _gate_weights(gates: int, site: Site) -> list[Weight]:
    width = gates * site["unit"]
    biases = ["bias_h"] if site.get("integrate_bias") else ["bias_ih", "bias_hh"]
    return [
        Weight("weight_ih", (site.shape[2], width)),
        Weight("weight_hh", (site["unit"], width)),
        *_biases(site, *(Weight(name, (width,)) for name in biases)),
    ]


def recurrent(gates: int, site: Site) -> Sizes:
    steps = max(site.shape[1], site.get("max_timestep", 0)) if site.get("return_sequences") else 1
    weights = _gate_weights(gates, site)
    if not site.get("bidirectional"):
        return Sizes([(1, steps, site["unit"])], weights)
    reverse = [weight._replace(name=f"reverse_{weight.name}") for weight in weights]
    return Sizes([(1, steps, 2 * site["unit"])], weights + reverse)


def cell(gates: int, site: Site) -> Sizes:
    return Sizes([(1, 1, site["unit"])], _gate_weights(gates, site))


def lstm_cell(site: Site) -> Sizes:
    require(not site.get("test"), "test = true adds mask weights, whose layout is not known")
    return Sizes(site.inputs[1:], _gate_weights(4, site))


def multi_head_attention(site: Site) -> Sizes:
    (_, queries, query_width), (_, keys, key_width), (_, _, value_width) = site.inputs[:3]
    heads = site.get("num_heads", 1)
    require(
        site.get("projected_key_dim") or query_width % heads == 0,
        f"{heads} heads do not divide the query's width of {query_width}",
    )
    key_dim = site.get("projected_key_dim", query_width // heads)
    value_dim = site.get("projected_value_dim", key_dim)
    output_width = site.get("output_shape", query_width)
    weights = []
    for name, rows, columns in (
        ("query_fc", query_width, heads * key_dim),
        ("key_fc", key_width, heads * key_dim),
        ("value_fc", value_width, heads * value_dim),
        ("fc", heads * value_dim, output_width),
    ):
        weights.append(Weight(f"{name}_weight", (rows, columns)))
        weights += _biases(site, Weight(f"{name}_bias", (columns,)))
    outputs = [(1, queries, output_width)]
    if site.get("return_attention_weight", "none") != "none":
        outputs.append((1 if site.get("average_attention_weight", True) else heads, queries, keys))
    return Sizes(outputs, weights)


def mol_attention(site: Site) -> Sizes:
    query, _, state = site.inputs[:3]
    weights = [
        Weight("fc_w", (query[2], site["unit"])),
        Weight("fc_bias", (site["unit"],)),
        Weight("fc_proj_w", (site["unit"], 3 * site["mol_k"])),
    ]
    return Sizes([query, state] if site.outputs_used > 1 else [query], weights)
