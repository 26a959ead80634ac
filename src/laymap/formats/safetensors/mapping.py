"""safetensors for the array engine."""

from laymap.arrays import ArrayContainer, ArrayMap, Companions, Contents, Entry, Region, open_arrays
from laymap.errors import FormatError, error_context
from laymap.formats.safetensors.header import PACKINGS, Preamble, parse_header, view_dtype
from laymap.formats.safetensors.writing import save
from laymap.layout import resolve_at
from laymap.storage import Source, StrPath


class SafetensorsContainer(ArrayContainer):
    suffixes = (".safetensors",)
    usual_name = "model.safetensors"
    keeps_index_metadata = False

    def describe(self, file: Source, companions: Companions) -> Contents:
        preamble, start = resolve_at(Preamble, file, 0)
        with error_context(field="header", offset=start - preamble.size):
            metadata, tensors = parse_header(preamble.json)
        entries = [
            Entry(name, file, start + begin, view_dtype(code), shape, None, PACKINGS.get(code))
            for begin, _, name, code, shape in tensors
        ]
        if (end := start + (tensors[-1].end if tensors else 0)) < file.size:
            raise FormatError(
                "bytes follow the last tensor",
                offset=end,
                expected=f"a file of {end:,} bytes",
                found=f"{file.size:,}",
            )
        return Contents(entries, metadata, [Region("header", file, 0, start)])


class Safetensors(ArrayMap):
    """The tensors of a file, or of all shards of a model. `metadata` holds the headers' strings."""

    def convert(self, target: StrPath, *, to: str | None = None) -> None:
        """Write all tensors as one aligned file.

        Args:
            target: The new file.
            to: "safetensors" or None.
        """
        if to not in (None, "safetensors"):
            raise ValueError(f"safetensors can be written only as safetensors, not as {to!r}")
        save(target, self)


def open(path: StrPath, *, mmap: bool = True, writable: bool = False) -> Safetensors:
    """Open safetensors as a read-only mapping of name to view, touching no tensor.

    Args:
        path: A `.safetensors` file, the JSON index of its shards, or the folder of either.
        mmap: False reads the files into memory instead of mapping them.
        writable: True gives private copy-on-write pages; the files never change.

    Raises:
        FormatError: A header is invalid or disagrees with its file's size, or a shard is missing.
    """
    return open_arrays(path, SafetensorsContainer(), Safetensors, mmap=mmap, writable=writable)
