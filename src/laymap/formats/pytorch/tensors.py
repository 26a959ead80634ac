"""Torch's storages and tensors as a pickle describes them, before they are found in the file."""

from typing import Any, NamedTuple

from laymap.arrays.entries import CODES, MAX_DIMENSIONS
from laymap.errors import FormatError
from laymap.formats.pytorch.pickles import Global, Node

PACKED_FLOAT4 = "float4_e2m1fn_x2"
_ELEMENTS = {
    "Double": "float64",
    "Float": "float32",
    "Half": "float16",
    "BFloat16": "bfloat16",
    "Long": "int64",
    "Int": "int32",
    "Short": "int16",
    "Char": "int8",
    "Byte": "uint8",
    "Bool": "bool",
    "ComplexFloat": "complex64",
    "ComplexDouble": "complex128",
    "QInt8": "int8",
    "QUInt8": "uint8",
    "QInt32": "int32",
    "Untyped": "uint8",
}
_STORAGES = {
    f"{module}.{kind}Storage": dtype
    for module in ("torch", "torch.cuda", "torch.storage")
    for kind, dtype in _ELEMENTS.items()
}
_DTYPES = {f"torch.{name}": name for name in (*CODES, "complex128", PACKED_FLOAT4)}
_FLAGS_AT = {
    "torch._utils._rebuild_tensor": 4,
    "torch._utils._rebuild_tensor_v2": 6,
    "torch._utils._rebuild_tensor_v3": 7,
    "torch._utils._rebuild_qtensor": 7,
}
DENSE = frozenset(_FLAGS_AT)
"""The functions that make a tensor of one storage."""


class Storage(NamedTuple):
    """A run of elements, which tensors may share."""

    key: str
    dtype: str
    length: int
    first: int = 0
    """The legacy form can describe a part of a storage, which starts at this element."""


class Tensor(NamedTuple):
    """A view of a storage; `offset` and `strides` count elements of `dtype`."""

    storage: Storage
    dtype: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    flags: tuple[str, ...] = ()
    """Operations that torch had put off: "conj" and "neg"."""
    quantisation: "Quantisation | None" = None


class Quantisation(NamedTuple):
    """A value is (code - zero point) x scale; with an axis, each channel has its own two."""

    scale: "float | Tensor"
    zero_point: "float | Tensor"
    axis: int | None = None


def unsupported(what: str) -> FormatError:
    """The error for a tensor of a kind that laymap does not read."""
    hint = "load the file with torch, and save that tensor as a plain one"
    return FormatError(f"laymap cannot read {what}", hint=hint)


def persistent(identifier: Any) -> Storage | Global:
    """What a persistent id stands for."""
    size = len(identifier) if type(identifier) is tuple else 0
    if size == 4 and identifier[0] == "module" and type(identifier[1]) is Global:
        return identifier[1]  # The legacy form adds each class's source.
    if size in (5, 6) and identifier[0] == "storage" and type(identifier[1]) is Global:
        kind, key, length = identifier[1].name, identifier[2], identifier[4]
        if kind not in _STORAGES:
            raise unsupported(f"a {kind}")
        if type(key) is str and len(key) < 256 and type(length) is int and 0 <= length < 1 << 63:
            if size == 5 or identifier[5] is None:
                return Storage(key, _STORAGES[kind], length, 0)
            match identifier[5]:
                case (_, int(first), int()) if 0 <= first <= length:
                    return Storage(key, _STORAGES[kind], length, first)
    raise FormatError("a persistent id in the pickle describes no storage")


def whole(storage: Storage) -> Tensor:
    """A storage that was saved by itself, as a vector."""
    return Tensor(storage, storage.dtype, 0, (storage.length - storage.first,), (1,))


def dense(function: str, arguments: tuple[Any, ...]) -> Tensor:
    """The tensor that one of the `DENSE` functions would make."""
    if len(arguments) < 4 or type(arguments[0]) is not Storage:
        raise unsupported("a tensor whose storage is not among the file's")
    storage, offset, shape, strides = arguments[:4]
    if type(shape) is not tuple or type(strides) is not tuple:
        shape, strides = _sequence(shape), _sequence(strides)
    if not len(shape) == len(strides) <= MAX_DIMENSIONS:
        raise FormatError(expected=f"a stride for each of at most {MAX_DIMENSIONS} dimensions")
    for number in (offset, *shape, *strides):
        if type(number) is not int or not 0 <= number < 1 << 63:
            raise FormatError("its offset, shape and strides must be integers, and not negative")
    if function == "torch._utils._rebuild_tensor_v2" and len(arguments) < 7:
        return Tensor(storage, storage.dtype, offset, shape, strides)
    flags = _flags(*arguments[_FLAGS_AT[function] :][:1])
    dtype = _dtype(*arguments[6:7]) if function.endswith("_v3") else storage.dtype
    scheme = _quantisation(shape, *arguments[4:5]) if function.endswith("qtensor") else None
    return Tensor(storage, dtype, offset, tuple(shape), tuple(strides), flags, scheme)


def _sequence(value: Any) -> Any:
    match value:
        case Node(name="torch.Size", arguments=(tuple(items) | list(items),)):
            return items if len(items) > MAX_DIMENSIONS else tuple(items)
        case tuple() | list():
            return value if len(value) > MAX_DIMENSIONS else tuple(value)
    raise FormatError("its shape and strides must be sequences")


def _dtype(named: Any = None) -> str:
    name = named.name if type(named) is Global else "an unknown type"
    if name not in _DTYPES:
        raise unsupported(f"a tensor of {name}")
    return _DTYPES[name]


def _flags(flags: Any = None) -> tuple[str, ...]:
    if flags is None:
        return ()
    if type(flags) is Node and len(flags.pairs) <= 4:
        names, values = flags.pairs[::2], flags.pairs[1::2]
        if all(name in ("conj", "neg") for name in names):
            return tuple(name for name, value in zip(names, values, strict=True) if value)
    raise unsupported("a tensor with flags other than conj and neg")


def _quantisation(shape: tuple[int, ...], scheme: Any = None) -> Quantisation:
    match scheme:
        case (Global(name="torch.per_tensor_affine"), float(scale), int(zero)):
            if abs(zero) < 1 << 32:
                return Quantisation(scale, zero)
        case (Global(name=name), Node() as scales, Node() as zeros, int(axis)):
            is_known = name.startswith("torch.per_channel_affine") and 0 <= axis < len(shape)
            if is_known and {scales.name, zeros.name} == {"torch._utils._rebuild_tensor_v2"}:
                parts = [dense(part.name, part.arguments) for part in (scales, zeros)]
                if all(
                    part.shape == (shape[axis],) and "complex" not in part.dtype for part in parts
                ):
                    return Quantisation(parts[0], parts[1], axis)
    raise unsupported("a tensor with this scheme of quantisation")
