"""ONNX for the array engine: a walk through a model's graphs that finds their tensors."""

import re

from laymap.arrays import ArrayContainer, Companions, Contents, Entry, Region
from laymap.errors import FormatError, LimitError
from laymap.formats.onnx import tensors
from laymap.layout import wire
from laymap.layout.wire import VARINT, Message, Span, tag
from laymap.storage import Source

MAX_DEPTH = 64
MAX_PREFIX_CHARACTERS = 1 << 14
"""Every name in a subgraph repeats its prefix, so a long one would multiply the file's size."""

# ModelProto and OperatorSetIdProto
_IR_VERSION, _PRODUCER_NAME, _GRAPH = tag(1, VARINT), tag(2), tag(7)
_OPSET_IMPORT, _METADATA_PROPS = tag(8), tag(14)
_OPSET_DOMAIN, _OPSET_VERSION = tag(1), tag(2, VARINT)
# GraphProto
_NODE, _INITIALIZER, _SPARSE_INITIALIZER = tag(1), tag(5), tag(15)
# NodeProto
_OUTPUT, _OP_TYPE, _ATTRIBUTE, _DOMAIN = tag(2), tag(4), tag(5), tag(7)
# AttributeProto
_ATTRIBUTE_NAME, _TENSOR, _SUBGRAPH, _SUBGRAPHS, _SPARSE_TENSOR = map(tag, (1, 5, 6, 11, 22))
# SparseTensorProto
_VALUES, _INDICES = tag(1), tag(2)

# A speech model has thousands of nodes. These patterns spare parsing nearly all of them.
_match_small_constant = re.compile(
    rb"\x12([\x01-\x7f])([#-~]++)(?:\x1a([\x00-\x7f])([#-~]*+))?\x22\x08Constant\x2a([\x00-\x7f])"
).match
"""An output, perhaps a name, the operator and the start of an attribute, with their lengths."""
_find_operator = re.compile(rb"\x22(?:\x08Constant|\x02If|\x04Loop|\x04Scan|[\x80-\xff])").search
"""An `op_type` that has tensors or subgraphs, or whose length is not in one byte."""
_find_graph_type = re.compile(rb"\xa0\x01[\x05\x0a]").search
"""For any other operator, an attribute whose `type` is GRAPH or GRAPHS."""
_MAX_REPEATED_BYTES = 128


class Onnx(ArrayContainer):
    suffixes = (".onnx",)

    def describe(self, file: Source, companions: Companions) -> Contents:
        buffer = file.buffer
        if file.read(4, 4) == b"ORTM":
            raise FormatError("it is in ONNX Runtime's own format, which laymap does not read")
        model = wire.message(buffer, [(0, file.size)])
        if _GRAPH not in model:
            raise FormatError("it holds no ONNX graph", hint="is the file cut short?")
        walk = _Walk(file, companions)
        walk.graph(model[_GRAPH], "", 0)
        opsets = (wire.message(buffer, [span]) for span in model[_OPSET_IMPORT])
        metadata = {
            "ir_version": wire.integer(buffer, model[_IR_VERSION]),
            "producer_name": wire.text(buffer, model[_PRODUCER_NAME]),
            "opset_import": {
                wire.text(buffer, opset[_OPSET_DOMAIN]): wire.integer(buffer, opset[_OPSET_VERSION])
                for opset in opsets
            },
            "metadata_props": tensors.string_pairs(buffer, model[_METADATA_PROPS]),
        }
        return Contents(walk.entries, metadata, [Region("model", file, 0, file.size)])


class _Walk:
    """Collects the entries of a graph and of all graphs inside it."""

    def __init__(self, file: Source, companions: Companions) -> None:
        self.entries: list[Entry] = []
        self._file, self._buffer, self._companions = file, file.buffer, companions
        self._repeated: dict[bytes, Entry] = {}
        """By a small `value` attribute's bytes, its entry, with the offset counted from there."""

    def graph(self, spans: list[Span], prefix: str, depth: int) -> None:
        if depth > MAX_DEPTH or len(prefix) > MAX_PREFIX_CHARACTERS:
            raise LimitError(
                f"{self._file.path}: its subgraphs nest more than {MAX_DEPTH} deep, or their "
                f"names pass {MAX_PREFIX_CHARACTERS:,} characters"
            )
        buffer = self._buffer
        graph = wire.message(buffer, spans)
        for span in graph[_INITIALIZER]:
            tensor = wire.message(buffer, [span])
            self._add(prefix + wire.text(buffer, tensor[tensors.NAME]), tensor)
        for span in graph[_SPARSE_INITIALIZER]:
            values = wire.message(buffer, wire.message(buffer, [span])[_VALUES])
            self._add_sparse(prefix + wire.text(buffer, values[tensors.NAME]), [span])
        for start, stop in graph[_NODE]:
            if match := _match_small_constant(buffer, start, stop):
                output_size, output, name_size, name, value_size = match.groups(b"")
                if (
                    output_size[0] == len(output)
                    and sum(name_size) == len(name)
                    and match.end() + value_size[0] == stop
                ):
                    self._constant(prefix + output.decode(), match.end(), stop)
                    continue
            if _find_operator(buffer, start, stop) or _find_graph_type(buffer, start, stop):
                self._node(wire.message(buffer, [(start, stop)]), prefix, depth)

    def _node(self, node: Message, prefix: str, depth: int) -> None:
        name, is_constant = prefix + self._output(node), self._is_constant(node)
        for attribute in node[_ATTRIBUTE]:
            if is_constant:
                self._constant(name, *attribute)
            else:
                self._subgraphs(name, attribute, depth + 1)

    def _constant(self, name: str, start: int, stop: int) -> None:
        """Exporters repeat a few scalars in thousands of nodes, so each is parsed only once."""
        buffer = self._buffer
        key = buffer[start:stop].tobytes() if stop - start <= _MAX_REPEATED_BYTES else None
        if key in self._repeated:
            known = self._repeated[key]
            self.entries.append(Entry._make((name, known.file, start + known.offset, *known[3:])))
            return
        attribute = wire.message(buffer, [(start, stop)])
        if _TENSOR in attribute:
            entry = self._add(name, wire.message(buffer, attribute[_TENSOR]))
            if key and entry.file is self._file and entry.offset >= start:
                self._repeated[key] = entry._replace(offset=entry.offset - start)
        elif _SPARSE_TENSOR in attribute:
            self._add_sparse(name, attribute[_SPARSE_TENSOR])

    def _subgraphs(self, name: str, span: Span, depth: int) -> None:
        """Sibling subgraphs reuse names, so each is named after its node's output."""
        attribute = wire.message(self._buffer, [span])
        prefix = f"{name}/{wire.text(self._buffer, attribute[_ATTRIBUTE_NAME])}/"
        if _SUBGRAPH in attribute:
            self.graph(attribute[_SUBGRAPH], prefix, depth)
        for number, graph in enumerate(attribute[_SUBGRAPHS]):
            self.graph([graph], f"{prefix}{number}/", depth)

    def _is_constant(self, node: Message) -> bool:
        return wire.text(self._buffer, node[_OP_TYPE]) == "Constant" and (
            _DOMAIN not in node or wire.text(self._buffer, node[_DOMAIN]) in ("", "ai.onnx")
        )

    def _output(self, node: Message) -> str:
        """The first output that has a name; optional ones have none."""
        for start, stop in node[_OUTPUT]:
            if start < stop:
                return wire.text(self._buffer, [(start, stop)])
        return ""

    def _add(self, name: str, tensor: Message) -> Entry:
        self.entries.append(tensors.entry_of(name, tensor, self._file, self._companions))
        return self.entries[-1]

    def _add_sparse(self, name: str, spans: list[Span]) -> None:
        sparse = wire.message(self._buffer, spans)
        for part, key in (("values", _VALUES), ("indices", _INDICES)):
            if key in sparse:
                self._add(f"{name}.{part}", wire.message(self._buffer, sparse[key]))
