"""Splitting a checkpoint's object into named tensors and plain values, in bounded work."""

import contextlib
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from laymap.arrays.entries import label
from laymap.errors import FormatError, LimitError
from laymap.formats.pytorch.pickles import Global, Node
from laymap.formats.pytorch.tensors import DENSE, Storage, Tensor, dense, unsupported, whole

MAX_DEPTH = 100
_FREE_STEPS, _STEPS_PER_BYTE = 200_000, 2
"""A shared object is walked once for each way to it, and a few bytes can describe 2**100 ways."""
_TENSOR_STEPS, _CHARACTERS_PER_STEP = 8, 16
_MAX_VISITS = 8
"""To an object with attributes and no tensor. Real ones refer to each other in dense cycles."""

_Children: TypeAlias = Iterable[tuple[Any, Any]]
_NOTHING: Any = object()
"""The plain value of a tensor, and of a container of nothing but tensors."""
_SCALARS = {type(None), bool, int, float, str, bytes}
_DICTS = {"", "collections.OrderedDict", "collections.defaultdict"}
_UNNAMED = ("_parameters", "_buffers", "_modules")
_WRAPPER = re.compile(
    r"torch\.(Size|nn\.parameter\.Parameter|autograd\.variable\.Variable|serialization\._get_layout"
    r"|_utils\._rebuild_parameter(_with_state)?|jit\._pickle\.(build_\w+list|restore_type_tag))"
    r"|builtins\.(set|frozenset|bytearray)|collections\.Counter"
)
"""What stands for its first argument."""
_SUBCLASS = re.compile(r"torch\._?tensor\._rebuild_from_type(_v2)?")
_OTHER_TENSOR = re.compile(r"torch\..*\.(_rebuild_(?!meta_tensor)\w+|_load_from_bytes)")
_NUMPY = re.compile(r"numpy\._?core\.\w+\.(scalar|_reconstruct|_frombuffer)")
_SCALAR = re.compile(r"numpy\._?core\.\w+\.scalar|_codecs\.encode|builtins\.bytes")
"""What makes a numpy number or string, or bytes."""


def split(root: Any, size: int, prefix: Sequence[str] = ()) -> tuple[list[tuple[str, Tensor]], Any]:
    """The tensors by dotted name, and a dict of all else, for a pickle of `size` bytes.

    Raises:
        FormatError: A tensor is invalid, or of a kind that laymap does not read.
        LimitError: The object is too deep, or repeats its parts too often.
    """
    walk = _Walk(size, prefix)
    try:
        values = walk.visit(root)
    except FormatError as error:
        error.field = label(".".join(walk.path))
        raise
    if isinstance(values, list | tuple):
        values = {str(index): item for index, item in enumerate(values) if item is not None}
    elif not isinstance(values, dict):
        values = {} if values is _NOTHING else {"": values}
    return walk.tensors, values


class _Walk:
    def __init__(self, size: int, prefix: Sequence[str]) -> None:
        self.tensors: list[tuple[str, Tensor]] = []
        self.path = list(prefix)
        self._steps_left = _FREE_STEPS + _STEPS_PER_BYTE * size
        self._ancestors: set[int] = set()
        self._fruitless: Counter[int] = Counter()

    def spend(self, steps: int) -> None:
        self._steps_left -= steps
        if self._steps_left < 0:
            raise LimitError("the pickle repeats its objects too often for its size")

    def visit(self, value: Any) -> Any:
        """Collect the tensors under a value, and return the rest of it."""
        kind = type(value)
        if kind is Node and value.name in DENSE:
            return self.tensor(dense(value.name, value.arguments))
        if kind is Storage:
            return self.tensor(whole(value))
        if kind is Global or kind in _SCALARS:
            return self.scalar(value.name if kind is Global else value)
        self.spend(1)
        if id(value) in self._ancestors:
            return None
        if len(self._ancestors) >= MAX_DEPTH:
            raise LimitError(f"the pickle nests its objects over {MAX_DEPTH} deep")
        self._ancestors.add(id(value))
        plain = self.node(value) if kind is Node else self.sequence(value)
        self._ancestors.remove(id(value))
        return plain

    def scalar(self, value: Any) -> Any:
        if type(value) is int:
            self.spend(1 + value.bit_length() // 64)
        else:
            self.spend(1 + (type(value) in (str, bytes) and len(value) // _CHARACTERS_PER_STEP))
        return value

    def tensor(self, tensor: Tensor) -> Any:
        name = ".".join(self.path)
        self.spend(_TENSOR_STEPS + len(name) // _CHARACTERS_PER_STEP)
        self.tensors.append((name, tensor))
        if tensor.quantisation is None:
            return _NOTHING
        scale, zero_point, axis = tensor.quantisation
        if not isinstance(scale, Tensor) or not isinstance(zero_point, Tensor):
            return {"scale": scale, "zero_point": zero_point}
        for part, values in (("scales", scale), ("zero_points", zero_point)):
            self.path.append(part)
            self.tensor(values)
            self.path.pop()
        return {"axis": axis}

    def sequence(self, items: list[Any] | tuple[Any, ...]) -> Any:
        if not items or (type(items[0]) in _SCALARS and _SCALARS.issuperset(map(type, items))):
            return type(items)(map(self.scalar, items))
        plain = self.children(enumerate(items))
        if plain is _NOTHING:
            return plain
        return type(items)(plain.get(str(index)) for index in range(len(items)))

    def children(self, children: _Children) -> Any:
        plain, before = {}, len(self.tensors)
        for key, child in children:
            self.path.append(name := self.scalar(str(key)))
            if (value := self.visit(child)) is not _NOTHING:
                plain[name] = value
            self.path.pop()
        return plain if plain or len(self.tensors) == before else _NOTHING

    def node(self, node: Node) -> Any:
        name, arguments = node.name, node.arguments
        if name in _DICTS:  # A state dict's own attribute, `_metadata`, is no item.
            attributes = (pair for pair in self.attributes(node.state) if pair[0] != "_metadata")
            return self.children([*self.pairs(node), *attributes])
        if arguments and _WRAPPER.fullmatch(name):
            state = arguments[3:4] if name.endswith("_with_state") else ()
            return self.with_attributes(self.visit(arguments[0]), *state)
        if name == "collections.deque" and not any(arguments[:1]):  # Python 2 lists items there.
            return self.sequence(node.items)
        if name == "torch._utils._rebuild_sparse_tensor":
            return self.children(_sparse_parts(arguments))
        match arguments:
            case (Global(name=inner), _, tuple(own), state) if _SUBCLASS.fullmatch(name):
                return self.with_attributes(self.visit(Node(inner, own)), state)
            case (str(text), "latin1") if name == "_codecs.encode":
                return self.scalar(text).encode("latin-1", "replace")
            case () if name in ("builtins.bytes", "builtins.bytearray"):
                return b""
            case (float(real), float(imaginary)) if name == "builtins.complex":
                return complex(real, imaginary)
        if _OTHER_TENSOR.fullmatch(name):
            raise unsupported(f"a tensor that is made by {name}")
        if _NUMPY.fullmatch(name) and (array := self.numpy_value(node)) is not None:
            return array
        return self.foreign(node)

    def with_attributes(self, plain: Any, state: Any = None) -> Any:
        attributes = self.children(self.attributes(state))
        if attributes is _NOTHING or not attributes:
            return plain
        return plain | attributes if isinstance(plain, dict) else attributes

    def foreign(self, node: Node) -> Any:
        """An object of any other class, as a dict of its name, arguments, items and attributes."""
        described = {"__class__": self.scalar(node.name)}
        if self._fruitless[id(node)] >= _MAX_VISITS:
            return described
        attributes, before = list(self.attributes(node.state)), len(self.tensors)
        if node.name.startswith("omegaconf."):
            for key, content in attributes:
                if key in ("_content", "_val"):
                    return self.visit(content)
        positional = [*node.arguments, *node.items]
        if node.state is not None and not attributes and not _is_dict(node.state):
            positional += node.state if type(node.state) is tuple else [node.state]
        named = [*self.pairs(node)] if node.pairs else []
        for key, value in attributes:
            if key in _UNNAMED and _is_dict(value):
                named += self.pairs(value)
            elif not (key.startswith("_") and _is_dict(value) and not any(self.pairs(value))):
                named.append((key, value))  # The others are a module's many empty hook tables.
        plain = self.children([*enumerate(positional), *named])
        if attributes and len(self.tensors) == before:
            self._fruitless[id(node)] += 1
        return described if plain is _NOTHING else described | plain

    def attributes(self, state: Any) -> Iterator[tuple[str, Any]]:
        """The items of a state that is a dict, or a pair of a dict and slots."""
        parts = state if type(state) is tuple and len(state) == 2 else (state,)
        if all(part is None or _is_dict(part) for part in parts):
            for part in filter(None, parts):
                yield from self.pairs(part)

    def pairs(self, node: Node) -> Iterator[tuple[str, Any]]:
        """A dict's items with keys as text. A key with no text of its own goes by position."""
        flat = node.pairs
        if node.name == "collections.OrderedDict" and node.arguments:  # From Python 2.
            listed = node.arguments[0]
            if type(listed) is not list or any(_length(pair) != 2 for pair in listed):
                raise FormatError("an OrderedDict is not made of pairs")
            flat = [item for pair in listed for item in pair] + flat
        self.spend(len(flat) // 2)
        taken = {key for key in flat[::2] if type(key) is str}
        for index, (key, value) in enumerate(zip(flat[::2], flat[1::2], strict=True)):
            if type(key) is str:
                yield key, value
            elif _has_text(key) and (text := str(self.visit(key))) not in taken:
                taken.add(text)
                yield text, value
            else:
                yield from ((f"#{index}.key", key), (f"#{index}", value))

    def numpy_value(self, node: Node) -> Any:
        """A numpy number, string or array of numbers, which lies inside the pickle; else None."""
        match node.arguments, node.state:
            case (Node() as dtype, data), None:
                shape, order = (), "C"
            case (data, Node() as dtype, tuple(shape), "C" | "F" as order), None:
                pass
            case _, (_, tuple(shape), Node() as dtype, is_fortran, data):
                order = "F" if is_fortran else "C"
            case _:
                return None
        match dtype.arguments, dtype.state:
            case (str(code), *_), (_, "<" | ">" | "|" as byte_order, *_):
                is_text = code.startswith("U") and not shape
                if is_text or (re.fullmatch(r"[biufc]\d\d?", code) and len(shape) <= 32):
                    if type(content := self.visit(data)) is not bytes:
                        return None
                    if is_text:
                        encoding = "utf-32-be" if byte_order == ">" else "utf-32-le"
                        return content.decode(encoding, "replace").rstrip("\0")
                    with contextlib.suppress(TypeError, ValueError, OverflowError):
                        array = np.frombuffer(content, byte_order + code)
                        array = array.reshape(shape, order="F" if order == "F" else "C")
                        return array if shape else array.item()
        return None


def _is_scalar(value: Any) -> bool:
    return type(value) in _SCALARS or (type(value) is Node and bool(_SCALAR.fullmatch(value.name)))


def _has_text(key: Any) -> bool:
    return _is_scalar(key) or (_length(key) in range(9) and all(map(_is_scalar, key)))


def _is_dict(value: Any) -> bool:
    return type(value) is Node and value.name in _DICTS


def _length(value: Any) -> int | None:
    return len(value) if type(value) in (list, tuple) else None


def _sparse_parts(arguments: tuple[Any, ...]) -> _Children:
    match arguments:
        case (Node(arguments=("torch.sparse_coo",)) as layout, (indices, values, size, *_)):
            parts = {"indices": indices}
        case (Node(arguments=(str(),)) as layout, (compressed, plain, values, size)):
            parts = {"compressed_indices": compressed, "plain_indices": plain}
        case _:
            raise unsupported("a sparse tensor of this layout")
    return {**parts, "values": values, "layout": layout, "size": size}.items()
