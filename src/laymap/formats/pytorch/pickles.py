"""Reading a pickle as data: nothing that it names is looked up, and no call is made.

`pickle.Unpickler` will not do, even with its own `find_class`: it sizes its memo by a number from
the file, and hashes keys, which overflows the C stack for a deep tuple and never ends for a tuple
of shared tuples. Here each opcode takes time and memory in proportion to its own bytes.
"""

import codecs
import pickle
import re
import struct
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from laymap.errors import FormatError, TruncatedError

Buffer: TypeAlias = bytes | memoryview

MAX_ATOM_BYTES = 1024
"""The longest integer, and the longest name of a module or a class."""


class Node:
    """A dict, or what a pickle would make by calling something."""

    __slots__ = ("arguments", "items", "name", "pairs", "state")

    def __init__(self, name: str, arguments: tuple[Any, ...] = ()) -> None:
        self.name = name
        """Of the class or function, such as "argparse.Namespace"; empty for a dict."""
        self.arguments = arguments
        self.items: list[Any] = []
        self.pairs: list[Any] = []
        """Keys and values in turn, so that no key is hashed."""
        self.state: Any = None


class Global:
    """A class, a function or a constant, by its name."""

    __slots__ = ("name",)

    def __init__(self, module: object, name: object) -> None:
        if type(module) is not str or type(name) is not str:
            raise ValueError("a name is not text")
        if len(module) + len(name) > MAX_ATOM_BYTES:
            raise ValueError(f"a name has over {MAX_ATOM_BYTES:,} characters")
        self.name = f"{'builtins' if module == '__builtin__' else module}.{name}"


class Parsed(NamedTuple):
    """One pickle. Besides nodes and globals it holds only lists, tuples and plain values."""

    root: Any
    end: int


def _old_text(data: bytes) -> str:
    """Python 2's strings are bytes in no stated encoding."""
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data.decode("latin-1")


def _short(digits: bytes) -> bytes:
    if len(digits) > MAX_ATOM_BYTES:
        raise ValueError(f"an integer has over {MAX_ATOM_BYTES:,} bytes")
    return digits


def _long(data: bytes) -> int:
    return int.from_bytes(_short(data), "little", signed=True)


def _decimal(line: bytes) -> int:
    return line == b"01" if line in (b"00", b"01") else int(_short(line).removesuffix(b"L"))


def _text(data: bytes) -> str:
    return data.decode("utf-8", "surrogatepass")


# An opcode's argument: a number of this form, then, if there is a decoder, that many bytes.
_U1, _U4, _U8, _I4, _F8 = map(struct.Struct, ("B", "<I", "<Q", "<i", ">d"))
_ARGUMENTS: dict[bytes, tuple[struct.Struct, Callable[[bytes], Any] | None]] = {
    **dict.fromkeys((pickle.BINGET, pickle.BINPUT, pickle.PROTO), (_U1, None)),
    **dict.fromkeys((pickle.LONG_BINGET, pickle.LONG_BINPUT), (_U4, None)),
    pickle.BINFLOAT: (_F8, None),
    pickle.FRAME: (_U8, None),
    pickle.LONG1: (_U1, _long),
    pickle.LONG4: (_U4, _long),
    pickle.SHORT_BINSTRING: (_U1, _old_text),
    pickle.BINSTRING: (_U4, _old_text),
    pickle.SHORT_BINUNICODE: (_U1, _text),
    pickle.BINUNICODE: (_U4, _text),
    pickle.BINUNICODE8: (_U8, _text),
    pickle.SHORT_BINBYTES: (_U1, bytes),
    pickle.BINBYTES: (_U4, bytes),
    pickle.BINBYTES8: (_U8, bytes),
    pickle.BYTEARRAY8: (_U8, bytes),
}
# Or the rest of the line.
_LINES: dict[bytes, Callable[[bytes], Any]] = {
    **dict.fromkeys((pickle.INT, pickle.LONG, pickle.GET, pickle.PUT), _decimal),
    **dict.fromkeys((pickle.GLOBAL, pickle.INST), _text),
    pickle.FLOAT: float,
    pickle.UNICODE: lambda line: codecs.decode(line, "raw-unicode-escape"),
}
_LINE = re.compile(rb"[^\n]*+\n")
_CONSTANTS = {
    ord(pickle.NONE): None,
    ord(pickle.NEWTRUE): True,
    ord(pickle.NEWFALSE): False,
    ord(pickle.EMPTY_TUPLE): (),
}
_PUTS = {pickle.PUT, pickle.BINPUT, pickle.LONG_BINPUT}
_GETS = {pickle.GET, pickle.BINGET, pickle.LONG_BINGET}
_OPCODES = [bytes([code]) for code in range(256)]
_UNSET = object()


def parse(data: Buffer, start: int, persistent: Callable[[Any], Any]) -> Parsed:
    """Read the pickle at `start`; `persistent` turns each persistent id into its value.

    Raises:
        FormatError: It is no valid pickle, or is cut short.
    """
    machine = _Machine(data, start, persistent)
    try:
        return machine.run()
    except FormatError:
        raise
    except (EOFError, struct.error):
        problem, hint = "the pickle has no end", "is the file cut short?"
        raise TruncatedError(problem, offset=machine.at, hint=hint) from None
    except (ValueError, IndexError, TypeError, AttributeError) as error:
        reason = error if isinstance(error, ValueError) else "an opcode lacks its operands"
        raise FormatError(f"the pickle is damaged: {reason}", offset=machine.at) from None


class _Machine:
    def __init__(self, data: Buffer, start: int, persistent: Callable[[Any], Any]) -> None:
        self.data, self.start, self.at, self.persistent = data, start, start, persistent
        self.stack: list[Any] = []
        self.marks: list[int] = []
        self.memo: list[Any] = []

    def run(self) -> Parsed:
        """Take the opcodes that each tensor repeats here, and leave the others to `step`."""
        data, at, stack, marks, memo = self.data, self.at, self.stack, self.marks, self.memo
        push, read_u4, size = stack.append, _U4.unpack_from, len(data)
        try:
            while True:
                code = data[at]
                at += 1
                if code == 0x72 and read_u4(data, at)[0] == len(memo):  # LONG_BINPUT
                    memo.append(stack[-1])
                    at += 4
                elif code == 0x68 and (value := memo[data[at]]) is not _UNSET:  # BINGET
                    push(value)
                    at += 1
                elif code == 0x4B:  # BININT1
                    push(data[at])
                    at += 1
                elif code == 0x28:  # MARK
                    marks.append(len(stack))
                elif code == 0x74:  # TUPLE
                    first = marks.pop()
                    stack[first:] = (tuple(stack[first:]),)
                elif code == 0x52:  # REDUCE
                    push(_called(stack.pop(), stack.pop()))
                elif code == 0x4D:  # BININT2
                    push(data[at] | data[at + 1] << 8)
                    at += 2
                elif 0x85 <= code <= 0x87 and (first := len(stack) + 0x84 - code) >= 0:  # TUPLEn
                    stack[first:] = (tuple(stack[first:]),)
                elif code in _CONSTANTS:
                    push(_CONSTANTS[code])
                elif code == 0x58 and (end := at + 4 + read_u4(data, at)[0]) < size:  # BINUNICODE
                    push(str(data[at + 4 : end], "utf-8", "surrogatepass"))
                    at = end
                elif code == 0x51:  # BINPERSID
                    push(self.persistent(stack.pop()))
                elif code == 0x4A:  # BININT
                    push(_I4.unpack_from(data, at)[0])
                    at += 4
                elif code == 0x71 and data[at] == len(memo):  # BINPUT
                    memo.append(stack[-1])
                    at += 1
                elif code == 0x94:  # MEMOIZE
                    memo.append(stack[-1])
                elif code == 0x2E:  # STOP
                    return Parsed(stack.pop(), at)
                else:
                    self.at = at
                    self.step(_OPCODES[code])
                    at = self.at
        except IndexError:
            if at + 1 >= size:
                raise EOFError from None
            raise
        finally:
            self.at = at - 1

    def step(self, opcode: bytes) -> None:
        if opcode in _ARGUMENTS:
            form, decode = _ARGUMENTS[opcode]
            (value,) = form.unpack_from(self.data, self.at)
            self.at += form.size
            self.use(opcode, value if decode is None else decode(self.take(value)))
        elif opcode in _LINES:
            self.use(opcode, _LINES[opcode](self.line()))
        else:
            self.assemble(opcode)

    def use(self, opcode: bytes, value: Any) -> None:
        """Carry out an opcode that has an argument."""
        memo = self.memo
        if opcode in _PUTS:
            if not 0 <= value <= self.at - self.start:
                raise ValueError("a memo index is out of range")
            memo.extend([_UNSET] * (value + 1 - len(memo)))
            memo[value] = self.stack[-1]
        elif opcode in _GETS:
            if not 0 <= value < len(memo) or memo[value] is _UNSET:
                raise ValueError("a memo index is not set")
            self.stack.append(memo[value])
        elif opcode == pickle.GLOBAL:
            self.stack.append(Global(value, _text(self.line())))
        elif opcode == pickle.INST:
            self.stack.append(_called(tuple(self.marked()), Global(value, _text(self.line()))))
        elif opcode not in (pickle.PROTO, pickle.FRAME):
            self.stack.append(value)

    def assemble(self, opcode: bytes) -> None:
        """Carry out an opcode that makes or fills a container. Sets become lists."""
        stack, pop = self.stack, self.stack.pop
        match opcode:
            case pickle.EMPTY_LIST | pickle.EMPTY_SET:
                stack.append([])
            case pickle.LIST | pickle.FROZENSET:
                stack.append(self.marked())
            case pickle.APPEND | pickle.APPENDS | pickle.ADDITEMS:
                items = [pop()] if opcode == pickle.APPEND else self.marked()
                (stack[-1] if type(stack[-1]) is list else stack[-1].items).extend(items)
            case pickle.EMPTY_DICT:
                stack.append(Node(""))
            case pickle.DICT | pickle.SETITEM | pickle.SETITEMS:
                pairs = [pop(-2), pop()] if opcode == pickle.SETITEM else self.marked()
                if len(pairs) % 2:
                    raise ValueError("a key has no value")
                if opcode == pickle.DICT:
                    stack.append(Node(""))
                stack[-1].pairs.extend(pairs)
            case pickle.BUILD:
                state = pop()
                stack[-1].state = state
            case pickle.STACK_GLOBAL:
                stack.append(Global(pop(-2), pop()))
            case pickle.NEWOBJ:
                stack.append(_called(pop(), pop()))
            case pickle.NEWOBJ_EX:
                keywords = pop()
                stack.append(_called(pop(), pop()))
                stack[-1].items.append(keywords)
            case pickle.OBJ:
                kind, *arguments = self.marked()
                stack.append(_called(tuple(arguments), kind))
            case pickle.POP if self.marks[-1:] == [len(stack)]:
                self.marks.pop()
            case pickle.POP:
                pop()
            case pickle.POP_MARK:
                self.marked()
            case pickle.DUP:
                stack.append(stack[-1])
            case _:
                raise ValueError(f"the opcode {opcode!r} cannot stand here")

    def marked(self) -> list[Any]:
        first = self.marks.pop()
        items = self.stack[first:]
        del self.stack[first:]
        return items

    def take(self, size: int) -> bytes:
        if size > len(self.data) - self.at:
            raise EOFError
        self.at += size
        return bytes(self.data[self.at - size : self.at])

    def line(self) -> bytes:
        if not (found := _LINE.match(self.data, self.at)):
            raise EOFError
        return self.take(found.end() - self.at)[:-1]


def _called(arguments: Any, function: Any) -> Node:
    if type(arguments) is not tuple:
        raise ValueError("the arguments of a call are no tuple")
    if type(function) is Global:
        return Node(function.name, arguments)
    # The result of another call, such as a method that `getattr` would find.
    return Node("operator.call", (function, arguments))
