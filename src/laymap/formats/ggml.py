"""whisper.cpp's `.bin` models, Whisper and Silero VAD, as mappings of name to view.

See docs/gguf.md.
"""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from laymap.arrays import (
    ArrayContainer,
    ArrayMap,
    Companions,
    Contents,
    Entry,
    Region,
    open_arrays,
)
from laymap.errors import FormatError, TruncatedError
from laymap.formats.ggml_types import scale_problems, tensor_entry
from laymap.layout import (
    REMAINING,
    ByteOrder,
    Layout,
    array,
    i32,
    layout,
    magic,
    prefixed,
    raw,
    repeat,
    require,
    resolve_at,
    table,
    text,
)
from laymap.storage import Source, StrPath

__all__ = ["open"]

_MAGIC = b"lmgg"
_SILERO = b"\x0a\0\0\0silero-16k"
_QUANTIZATION_VERSION = 2
"""Earlier versions laid out blocks differently, under the same type ids."""


@layout
class WhisperHeader(Layout):
    signature: bytes = magic(_MAGIC)
    n_vocab: int = i32()
    n_audio_ctx: int = i32()
    n_audio_state: int = i32()
    n_audio_head: int = i32()
    n_audio_layer: int = i32()
    n_text_ctx: int = i32()
    n_text_state: int = i32()
    n_text_head: int = i32()
    n_text_layer: int = i32()
    n_mels: int = i32()
    ftype: int = i32()
    n_filters: int = i32()
    is_whisper: None = require(
        (n_filters == n_mels) & (n_mels > 0) & (n_audio_state == n_text_state),
        "the dimensions of a Whisper model",
        hint="of the models with ggml's magic, laymap reads only Whisper and Silero VAD",
    )
    n_fft: int = i32()
    mel_filters: NDArray[np.float32] = array(np.float32, n_filters, n_fft)
    n_tokens: int = i32()
    vocabulary: Sequence[bytes] = table(prefixed(i32(), raw(REMAINING)), n_tokens)

    @property
    def tensor_count(self) -> int:
        """Of a whole model."""
        return 11 + 15 * self.n_audio_layer + 24 * self.n_text_layer


@layout
class SileroHeader(Layout):
    signature: bytes = magic(_MAGIC)
    model_type: str = prefixed(i32(), text(REMAINING))
    version: tuple[int, ...] = repeat(i32(), 3)
    n_window: int = i32()
    n_context: int = i32()
    n_encoder_layers: int = i32()
    encoder_layers: tuple[tuple[int, ...], ...] = repeat(repeat(i32(), 3), n_encoder_layers)
    """For each: channels in, channels out and kernel size."""
    lstm_input_size: int = i32()
    lstm_hidden_size: int = i32()
    final_conv_in: int = i32()
    final_conv_out: int = i32()

    @property
    def tensor_count(self) -> int:
        """Of a whole model."""
        return 7 + 2 * self.n_encoder_layers


@layout
class TensorHeader(Layout):
    """Its data follows, unaligned."""

    n_dims: int = i32(min=0, max=4)
    name_length: int = i32()
    type: int = i32()
    dims: tuple[int, ...] = repeat(i32(min=0), n_dims)
    name: str = text(name_length)


_NOT_METADATA = ("signature", "n_filters", "is_whisper", "n_fft", "n_tokens")


class GgmlContainer(ArrayContainer):
    suffixes = (".bin",)

    def describe(self, file: Source, companions: Companions) -> Contents:
        header: WhisperHeader | SileroHeader
        if file.read(len(_MAGIC), len(_SILERO)) == _SILERO:
            header, offset = resolve_at(SileroHeader, file, 0)
        else:
            header, offset = resolve_at(WhisperHeader, file, 0)
        entries: list[Entry] = []
        regions = [Region("header", file, 0, offset)]
        while offset < file.size:
            tensor, start = resolve_at(TensorHeader, file, offset)
            entry = tensor_entry(tensor.name, file, start, tensor.type, tensor.dims)
            entry.verify()
            entries.append(entry)
            regions.append(Region(f"header of {tensor.name}", file, offset, start - offset))
            offset = start + entry.size
        # No count is stored, so only this shows a cut between tensors. Test models have none.
        if 0 < len(entries) < header.tensor_count:
            raise TruncatedError(
                offset=offset,
                expected=f"{header.tensor_count:,} tensors",
                found=f"{len(entries):,}",
                hint="is the file cut short?",
            )
        metadata: dict[str, Any] = {k: v for k, v in vars(header).items() if k not in _NOT_METADATA}
        version = metadata.get("ftype", 0) // 1000
        if version != _QUANTIZATION_VERSION and any(entry.packing for entry in entries):
            raise FormatError(
                field="ftype",
                expected=f"quantisation version {_QUANTIZATION_VERSION}",
                found=version,
                hint="laymap does not read older blocks; quantise the model again",
            )
        problems = functools.partial(scale_problems, entries, ByteOrder.LITTLE)
        return Contents(entries, metadata, regions, problems)


def open(path: StrPath, *, mmap: bool = True, writable: bool = False) -> ArrayMap:
    """Open a whisper.cpp model as a read-only mapping of name to view, touching no tensor.

    A quantised tensor is a view of its stored blocks, and `dequantized(name)` decodes its rows.

    Args:
        path: A Whisper or Silero VAD file, such as `ggml-base.en.bin`.
        mmap: False reads the file into memory instead of mapping it.
        writable: True gives private copy-on-write pages; the file never changes.

    Returns:
        The tensors. Its `metadata` has the hyper-parameters, and for Whisper also `mel_filters`,
        a view, and `vocabulary`, a sequence of bytes that reads a token when it is asked for.

    Raises:
        FormatError: The file is damaged, holds another model, or has blocks of an older version.
    """
    return open_arrays(path, GgmlContainer(), mmap=mmap, writable=writable)
