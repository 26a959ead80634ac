"""Layers that slide a window: convolutions and pooling."""

from typing import NamedTuple

from laymap.formats.nntrainer.rule import Site, Sizes, Weight, require
from laymap.formats.nntrainer.values import Shape


class _Window(NamedTuple):
    """A window's course along one axis."""

    size: int
    extent: int
    stride: int
    padding: int
    """Of both sides together."""

    def steps(self) -> int:
        padded = self.size + self.padding
        require(self.extent <= padded, f"a window of {self.extent} exceeds its input of {padded}")
        return (padded - self.extent) // self.stride + 1


def _windows(site: Site, kernel: Shape) -> list[_Window]:
    """Lay a kernel over the last one or two axes of the input."""
    ones = (1,) * len(kernel)
    sizes, strides = site.shape[-len(kernel) :], site.get("stride", ones)
    extents = [(k - 1) * d + 1 for k, d in zip(kernel, site.get("dilation", ones), strict=True)]
    match site.get("padding", "valid"), len(kernel):
        case "valid", _:
            padding = [0] * len(kernel)
        case ("same", _) | ("causal", 1):
            padding = [
                max(0, (size - 1) // stride * stride + extent - size)
                for size, stride, extent in zip(sizes, strides, extents, strict=True)
            ]
        case [each], _:
            padding = [2 * each] * len(kernel)
        case [left, right], 1:
            padding = [left + right]
        case [vertical, horizontal], 2:
            padding = [2 * vertical, 2 * horizontal]
        case [top, bottom, left, right], 2:
            padding = [top + bottom, left + right]
        case other, axes:
            raise ValueError(f"the padding {other} does not suit a {axes}-D window")
    return list(map(_Window, sizes, extents, strides, padding))


def _filters(site: Site, kernel: Shape, *, bias: bool) -> list[Weight]:
    count = site["filters"]
    weights = [Weight("filter", (count, site.shape[0], *kernel)), Weight("bias", (count, 1, 1))]
    return weights if bias else weights[:1]


def conv2d(site: Site) -> Sizes:
    down, across = _windows(site, site["kernel_size"])
    weights = _filters(site, site["kernel_size"], bias=not site.get("disable_bias"))
    return Sizes([(site["filters"], down.steps(), across.steps())], weights)


def conv1d(site: Site) -> Sizes:
    require(site.shape[1] == 1, "the input's height must be 1")
    (across,) = _windows(site, site["kernel_size"])
    # NNTrainer writes this bias whatever disable_bias says.
    weights = _filters(site, (1, *site["kernel_size"]), bias=True)
    return Sizes([(site["filters"], 1, across.steps())], weights)


def conv2d_transpose(site: Site) -> Sizes:
    down, across = _windows(site, site["kernel_size"])
    # NNTrainer uses the kernel's height for the width too.
    sizes = [(way.size - 1) * way.stride + down.extent - way.padding for way in (down, across)]
    weights = _filters(site, site["kernel_size"], bias=not site.get("disable_bias"))
    return Sizes([(site["filters"], *sizes)], weights)


def pooling2d(site: Site) -> Sizes:
    whole = site["pooling"].startswith("global")
    down, across = _windows(site, site.shape[1:] if whole else site["pool_size"])
    require(
        not whole or (down.padding, across.padding, down.stride, across.stride) == (0, 0, 1, 1),
        "global pooling takes no padding and no stride",
    )
    return Sizes([(site.shape[0], down.steps(), across.steps())])
