"""The kinds of property value. Each parser raises a `ValueError` that words what it expects."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias, TypeVar

T = TypeVar("T")

Parser: TypeAlias = Callable[[str], Any]
Shape: TypeAlias = tuple[int, ...]

_INTEGER = re.compile(r"[-+]?[0-9]+")
_REAL = re.compile(r"[-+]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]+)?|inf|nan)", re.I | re.A)
_NAME = re.compile(r"[a-zA-Z0-9][-_./a-zA-Z0-9]*")
_CONNECTION = re.compile(rf"({_NAME.pattern})(?:\(([0-9]+)\))?")


class Connection(NamedTuple):
    """One output of one layer."""

    layer: str
    output: int = 0

    def __str__(self) -> str:
        return f"{self.layer}({self.output})"


def boolean(text: str) -> bool:
    """Exactly `true` or `false`.

    Args:
        text: A property's value, as the INI file has it.
    """
    if text not in ("true", "false"):
        raise ValueError("true or false, in lower case")
    return text == "true"


def natural(text: str, bits: int = 32) -> int:
    """An integer as C's `strtoul` reads it: what follows is ignored, and a negative one wraps."""
    digits = _INTEGER.match(text)
    if not digits or abs(int(digits[0])) >> 64:
        raise ValueError("an integer")
    return int(digits[0]) % (1 << bits)


def positive(text: str, bits: int = 32) -> int:
    """A size or a count, which is above 0.

    Args:
        text: A property's value.
        bits: The width of the integer that must hold it.

    Raises:
        ValueError: It is no such integer.
    """
    if not (number := natural(text, bits)):
        raise ValueError("an integer above 0")
    return number


def real(text: str) -> float:
    if not (digits := _REAL.match(text)):
        raise ValueError("a number")
    return float(digits[0])


def axis(text: str) -> int:
    if not 1 <= (number := natural(text)) <= 3:
        raise ValueError("an axis: 1 for channel, 2 for height or 3 for width")
    return number


def any_axis(text: str) -> int:
    """Like `axis`, or 0 for the batch."""
    return natural(text) and axis(text)


def identifier(text: str) -> str:
    if not _NAME.fullmatch(text):
        raise ValueError("an ASCII letter or digit, then letters, digits and - _ . /")
    return text


def layer_name(text: str) -> str:
    return identifier(text).lower()


def connection(text: str) -> Connection:
    if not (parts := _CONNECTION.fullmatch(text)):
        raise ValueError("a layer's name, or name(k) for its output k")
    return Connection(parts[1].lower(), int(parts[2] or 0))


def dimensions(text: str) -> Shape:
    """Batch, channel, height and width; leading axes that are left out are 1."""
    sizes = text.split(":")
    if len(sizes) > 4:
        raise ValueError("a shape of at most 4 axes")
    return (1,) * (4 - len(sizes)) + tuple([positive(size, 64) for size in sizes])


def shape(text: str) -> Shape:
    """Channel, height and width; a batch size is ignored."""
    return dimensions(text)[1:]


def padding(text: str) -> str | tuple[int, ...]:
    if text.lower() in ("valid", "same", "causal"):
        return text.lower()
    if not re.fullmatch(r"[0-9]+(,[0-9]+)*", text):
        raise ValueError("valid, same, causal or numbers from 0 up")
    return tuple(map(natural, text.split(",")))


def one_of(words: str) -> Callable[[str], str]:
    """One of some blank-separated words, in any case; gives it as it is spelt there."""
    spellings = {word.lower(): word for word in words.split()}

    def parse(text: str) -> str:
        if text.lower() not in spellings:
            raise ValueError(f"one of {words}")
        return spellings[text.lower()]

    return parse


def list_of(item: Callable[[str], T], length: int | None = None) -> Callable[[str], tuple[T, ...]]:
    def parse(text: str) -> tuple[T, ...]:
        pieces = text.split(",")
        if length not in (None, len(pieces)):
            raise ValueError(f"{length} comma-separated values" if length != 1 else "one value")
        return tuple(map(item, pieces))

    return parse


def shape_text(sizes: Shape) -> str:
    return ":".join(map(str, sizes))


activation = one_of(
    "tanh sigmoid relu swish gelu tanh_gelu sigmoid_gelu softmax softplus leaky_relu elu selu "
    "mish none"
)
element_type = one_of("FP32 FP16 QINT4 QINT8 QINT16 UINT4 UINT8 UINT16 Q4_0 Q4_K Q6_K BCQ")
