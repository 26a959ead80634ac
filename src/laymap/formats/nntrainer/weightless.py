"""Outputs of the layers that have no weights."""

import math

from laymap.formats.nntrainer.rule import Site, Sizes, require, resized
from laymap.formats.nntrainer.values import shape_text

_MINUS_ONE = (1 << 64) - 1


def like_first(site: Site) -> Sizes:
    return Sizes([site.shape])


def like_each(site: Site) -> Sizes:
    return Sizes(site.inputs)


def multiout(site: Site) -> Sizes:
    return Sizes([site.shape] * max(site.outputs_used, 1))


def flatten(site: Site) -> Sizes:
    # NNTrainer saves a flatten layer with its result in place of the two axes.
    if site.get("target_shape") and not (site.get("start_dimension") or site.get("end_dimension")):
        return reshape(site)
    first, last = site.get("start_dimension", 1), site.get("end_dimension", 3)
    require(first <= last, "start_dimension comes after end_dimension")
    merged = (1,) * (last - first) + (math.prod(site.shape[first - 1 : last]),)
    return Sizes([site.shape[: first - 1] + merged + site.shape[last:]])


def reshape(site: Site) -> Sizes:
    target, size = site["target_shape"], math.prod(site.shape)
    if math.prod(target) == _MINUS_ONE:
        return Sizes([(1, 1, size)])
    require(
        math.prod(target) == size,
        f"an input of {shape_text(site.shape)} cannot be reshaped to {shape_text(target)}",
    )
    return Sizes([target])


def permute(site: Site) -> Sizes:
    require(sorted(site["direction"]) == [1, 2, 3], "direction must be an order of 1,2,3")
    return Sizes([tuple(site.shape[axis - 1] for axis in site["direction"])])


def concat(site: Site) -> Sizes:
    axis = site.get("axis", 3 if site.shape[0] > 1 else 1)
    require(
        len({resized(shape, axis, 1) for shape in site.inputs}) == 1,
        f"the inputs {', '.join(map(shape_text, site.inputs))} differ outside axis {axis}",
    )
    return Sizes([resized(site.shape, axis, sum(shape[axis - 1] for shape in site.inputs))])


def split(site: Site) -> Sizes:
    size = site.shape[site["axis"] - 1]
    parts = site.get("split_number", size)
    require(size % parts == 0, f"an axis of {size} cannot be split into {parts} equal parts")
    require(max(site.outputs_used, 1) == parts, f"the highest output in use must be {parts - 1}")
    return Sizes([resized(site.shape, site["axis"], size // parts)] * parts)


def slice_(site: Site) -> Sizes:
    return Sizes([resized(site.shape, site["axis"], site["end_index"] - site["start_index"])])


def reduce(site: Site) -> Sizes:
    return Sizes([resized(site.shape, site["axis"], 1)])


def upsample2d(site: Site) -> Sizes:
    (channels, height, width), (down, across) = site.shape, site["kernel_size"]
    return Sizes([(channels, height * down, width * across)])


def matmul(site: Site) -> Sizes:
    return Sizes([resized(site.shape, 3, site.inputs[1][2])])


def gather(site: Site) -> Sizes:
    return Sizes([resized(site.shape, site["axis"], site.inputs[1][site["axis"] - 1])])
