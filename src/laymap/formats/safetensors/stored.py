"""The layout of one file."""

from collections.abc import Iterator, Mapping
from typing import Any

from numpy.typing import NDArray

from laymap.formats.safetensors.header import (
    MAX_HEADER_BYTES,
    TYPES,
    Entry,
    Header,
    parse_header,
    view_dtype,
)
from laymap.layout import Field, Reader, Writer, built, declare, layout, nested, raw, u64
from laymap.storage import Source


class Tensors(Mapping[str, NDArray[Any]]):
    """The tensors of one file, in file order. A view is made when it is asked for."""

    def __init__(self, source: Source, start: int, header: Header) -> None:
        self._source = source
        self._start = start
        self.metadata = header.metadata
        self.entries: Mapping[str, Entry] = {entry.name: entry for entry in header.entries}

    def __getitem__(self, name: str) -> NDArray[Any]:
        entry = self.entries[name]
        offset = self._start + entry.begin
        return self._source.view(offset, view_dtype(entry.code), entry.view_shape)

    def __iter__(self) -> Iterator[str]:
        return iter(self.entries)

    def __len__(self) -> int:
        return len(self.entries)


class Body(Field):
    """All tensors as one field: opening checks each extent, but makes no view."""

    def __init__(self, header: Header) -> None:
        self.header = header

    def read(self, reader: Reader) -> Tensors:
        start, label = reader.offset, reader.label
        for begin, end, name, code, shape in self.header.entries:
            reader.label = f"{label}[{name}]"
            bits, type_name = TYPES[code]
            reader.take(end - begin, type_name if bits >= 8 else code, shape, view=True)
        return Tensors(reader.source, start, self.header)

    def write(self, writer: Writer, value: Any) -> None:
        label = writer.label
        for entry in self.header.entries:
            writer.label = f"{label}[{entry.name}]"
            writer.put_array(value[entry.name], view_dtype(entry.code))


def _body(json: bytes) -> Any:
    return declare(Body(parse_header(json)))


@layout
class Preamble:
    """What comes before the tensors."""

    size: int = u64(max=MAX_HEADER_BYTES)
    json: bytes = raw(size)


@layout
class SafetensorsFile:
    """One complete file."""

    header: Preamble = nested(Preamble)
    tensors: Tensors = built(_body, header.json)
