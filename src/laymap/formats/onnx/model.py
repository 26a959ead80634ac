"""ONNX for the array engine: a walk through a model's graphs that finds their tensors."""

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
        for span in graph[_NODE]:
            node = wire.message(buffer, [span])
            for place in node.get(_ATTRIBUTE, ()):
                self._attribute(node, wire.message(buffer, [place]), prefix, depth)

    def _attribute(self, node: Message, attribute: Message, prefix: str, depth: int) -> None:
        buffer = self._buffer
        if _TENSOR in attribute and self._is_constant(node):
            self._add(prefix + self._output(node), wire.message(buffer, attribute[_TENSOR]))
        elif _SPARSE_TENSOR in attribute and self._is_constant(node):
            self._add_sparse(prefix + self._output(node), attribute[_SPARSE_TENSOR])
        elif _SUBGRAPH in attribute or _SUBGRAPHS in attribute:
            # Sibling subgraphs reuse names, while a node's output is unique in its graph.
            prefix += f"{self._output(node)}/{wire.text(buffer, attribute[_ATTRIBUTE_NAME])}/"
            self.graph(attribute[_SUBGRAPH], prefix, depth + 1)
            for number, span in enumerate(attribute[_SUBGRAPHS]):
                self.graph([span], f"{prefix}{number}/", depth + 1)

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

    def _add(self, name: str, tensor: Message) -> None:
        self.entries.append(tensors.entry_of(name, tensor, self._file, self._companions))

    def _add_sparse(self, name: str, spans: list[Span]) -> None:
        sparse = wire.message(self._buffer, spans)
        for part, key in (("values", _VALUES), ("indices", _INDICES)):
            if key in sparse:
                self._add(f"{name}.{part}", wire.message(self._buffer, sparse[key]))
