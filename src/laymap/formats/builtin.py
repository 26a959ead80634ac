"""The built-in formats. A folder that holds files of several is of the earliest."""

import re

from laymap.formats.probe import Probe
from laymap.formats.registry import Format

_KALDI_SUFFIXES = (".scp", ".ark")


def _is_safetensors(probe: Probe) -> bool:
    return probe.starts(rb'....\0\0\0\0\s*\{\s*(\}[\s\0]*\Z|"[ -\xff]{2}|"?\Z)')


def _is_tfrecord(probe: Probe) -> bool:
    if not probe.starts(rb".{5}\0\0\0.{4}"):
        return False
    from laymap.formats.tfrecord import starts_with_frame

    return starts_with_frame(probe.head)


def _is_zip(probe: Probe) -> bool:
    return probe.starts(rb"PK(\x03\x04|\x05\x06|\x07\x08PK\x03\x04)")


def _is_checkpoint(probe: Probe) -> bool:
    if not _is_zip(probe):
        legacy = rb"(\x80.(\x95.{8})?\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20|L119547037146038801333356L)"
        return probe.starts(legacy)
    ends = probe.head + probe.file.read(max(probe.size - len(probe.head), 0), len(probe.head))
    return b"/data.pkl" in ends and bool(re.search(rb"/(version|byteorder|data/0)(FB|PK|\W)", ends))


def _is_npz(probe: Probe) -> bool:
    name = probe.head[30 : 30 + int.from_bytes(probe.head[26:28], "little")]
    is_first_an_array = name.endswith(b".npy") and not probe.named(".zip")
    return _is_zip(probe) and (probe.named(".npz") or is_first_an_array)


def _has_tar_checksum(probe: Probe) -> bool:
    """A tar starts with a member's name, which may look like any other format's magic."""
    stated = re.fullmatch(rb" *([0-7]+)[ \0]*", probe.head[148:156])
    total = sum(probe.head[:148]) + 8 * ord(" ") + sum(probe.head[156:512])
    return bool(stated and int(stated[1], 8) == total)


def _starts_with_kaldi_key(probe: Probe) -> bool:
    """A key may look like another format's magic, as that of the speaker PAR1 does."""
    return probe.starts(rb"[!-~\x80-\xff]+ \0B([FD][MV] |CM[23]? |\x04)") or (
        probe.named(*_KALDI_SUFFIXES) and probe.starts(rb"[!-~\x80-\xff]+[ \t]+[!-~\x80-\xff]")
    )


def _is_shard_index(probe: Probe, suffixes: bytes) -> bool:
    pattern = rb'"weight_map"\s*:\s*\{\s*("[^"]*"\s*:\s*"[^"]*\.(%s)"|\})' % suffixes
    return probe.first_line().startswith(b"{") and bool(re.search(pattern, probe.head))


def _is_sendump(probe: Probe) -> bool:
    size = min(probe.first_word())
    return size < 1000 and bool(re.fullmatch(rb"[\t\n -~]+\0", probe.head[4 : 4 + size]))


def _has_tensor_banner(probe: Probe) -> bool:
    return probe.first_line().lower().startswith(b"%%matrixmarket") or bool(
        re.fullmatch(rb"(?i)(sp|k)tensor(\s+indices-start-at-\w+)?", probe.first_line(b"#%;/"))
    )


def _resembles_tensor(probe: Probe) -> bool:
    first = rb"(?i)tensor(\s+indices-start-at-\w+)?|matrix|\d+(\s[-+.\deEdDinfaINFA\s]*)?"
    return bool(
        re.search(rb"(?i)\bsparse\W+tensor\W+of\W+size\b", probe.head)
        or re.fullmatch(first, probe.first_line(b"#%;/"))
    )


def _resembles_network(probe: Probe) -> bool:
    has_layer = re.search(rb"(?im)^\s*(type|backbone)\s*=", probe.head)
    return probe.first_line(b"#;").startswith(b"[") and bool(has_layer)


_ARCHIVE = Format("archive", "laymap.formats.archive:open", "tar or zip archive", joins_files=True)
_KALDI = Format("kaldi", "laymap.formats.kaldi:open", "Kaldi table", joins_files=True)

FORMATS = (
    _ARCHIVE._replace(magic=_has_tar_checksum),
    _KALDI._replace(magic=_starts_with_kaldi_key),
    Format(
        "sphinx-model",
        "laymap.formats.sphinx:open_model",
        "Sphinx model",
        folder=("mdef", "means", "sendump", "mixture_weights", "gauden_counts"),
        checker="laymap.formats.sphinx:check_model",
    ),
    Format(
        "recordio",
        "laymap.formats.recordio:open",
        "RecordIO",
        magic=lambda probe: 0xCED7230A in probe.first_word(),
        suffixes=(".rec",),
        checker="laymap.formats.recordio:check",
        joins_files=True,
    ),
    Format(
        "sphinx-mdef",
        "laymap.formats.sphinx:open_mdef",
        "Sphinx mdef",
        magic=lambda probe: probe.starts(b"BMDF|FDMB"),
        suffixes=("mdef", "mdef.txt"),
    ),
    Format(
        "sphinx-mdef",
        "laymap.formats.sphinx:open_mdef",
        "Sphinx text mdef",
        magic=lambda probe: probe.first_line(b"#") == b"0.3" and b"n_base" in probe.head,
        weak=lambda probe: probe.first_line(b"#") == b"0.3",
    ),
    Format(
        "sphinx-s3",
        "laymap.formats.sphinx:open_s3",
        "Sphinx parameters",
        magic=lambda probe: probe.starts(rb"s3\r?\n"),
        weak=lambda probe: b"\n*end_comment*\n" in probe.head[:4096],
    ),
    Format(
        "tensor",
        "laymap.formats.tensor:open",
        "sparse tensor, binary form",
        magic=lambda p: _is_safetensors(p) and re.search(rb'"laymap.tensor"\s*:\s*"', p.head[:256]),
    ),
    Format(
        "safetensors",
        "laymap.formats.safetensors:open",
        magic=_is_safetensors,
        suffixes=(".safetensors",),
        opens_folders=True,
    ),
    Format(
        "safetensors",
        "laymap.formats.safetensors:open",
        "sharded safetensors",
        magic=lambda probe: _is_shard_index(probe, b"safetensors"),
        suffixes=(".safetensors.index.json",),
        opens_folders=True,
    ),
    Format(
        "gguf",
        "laymap.formats.gguf:open",
        "GGUF",
        magic=lambda probe: probe.starts(b"GGUF"),
        suffixes=(".gguf",),
        opens_folders=True,
    ),
    Format("ggml", "laymap.formats.ggml:open", "whisper.cpp", magic=lambda p: p.starts(b"lmgg")),
    Format(
        "pytorch",
        "laymap.formats.pytorch:open",
        "PyTorch checkpoint",
        magic=lambda probe: _is_checkpoint(probe) or _is_shard_index(probe, b"bin|pt|pth"),
        suffixes=(".pt", ".pth", ".ckpt", "pytorch_model.bin", ".bin.index.json"),
        opens_folders=True,
    ),
    Format(
        "onnx",
        "laymap.formats.onnx:open",
        "ONNX",
        suffixes=(".onnx",),
        weak=lambda probe: probe.starts(rb"\x08[\x01-\x1f][\x12\x1a\x22\x28\x32\x3a\x42]"),
        opens_folders=True,
    ),
    Format(
        "tfrecord",
        "laymap.formats.tfrecord:open",
        "TFRecord",
        magic=_is_tfrecord,
        suffixes=(".tfrecord", ".tfrecords", ".tfrec"),
        joins_files=True,
    ),
    _KALDI._replace(
        suffixes=_KALDI_SUFFIXES,
        weak=lambda probe: probe.starts(rb"[!-~\x80-\xff]+ (\0B|RIFF| ?\[\s)"),
    ),
    _ARCHIVE._replace(
        magic=lambda p: p.head[257:262] == b"ustar" or (_is_zip(p) and not _is_npz(p)),
        suffixes=(".tar", ".zip"),
    ),
    Format("webdataset", "laymap.formats.webdataset:open", "WebDataset", joins_files=True),
    Format(
        "jsonl",
        "laymap.formats.jsonl:open",
        "JSON Lines",
        suffixes=(".jsonl", ".ndjson"),
        weak=lambda probe: probe.starts(rb"(\xef\xbb\xbf)?\s*\{[^\n]*\}\s*\n\s*\{"),
        joins_files=True,
    ),
    Format(
        "npy",
        "laymap.formats.npy:open",
        "NumPy arrays",
        magic=lambda probe: probe.starts(rb"\x93NUMPY") or _is_npz(probe),
        suffixes=(".npy", ".npz"),
        opens_folders=True,
    ),
    Format(
        "sphinx-sendump", "laymap.formats.sphinx:open_sendump", "Sphinx sendump", weak=_is_sendump
    ),
    Format(
        "sphinx-features",
        "laymap.formats.sphinx:open_features",
        "Sphinx features",
        suffixes=(".mfc",),
        weak=lambda probe: probe.size > 4 and probe.size / 4 - 1 in probe.first_word(),
    ),
    Format(
        "nntrainer",
        "laymap.formats.nntrainer:open",
        "NNTrainer model",
        suffixes=(".ini",),
        weak=_resembles_network,
    ),
    Format(
        "tensor",
        "laymap.formats.tensor:open",
        "sparse tensor",
        magic=_has_tensor_banner,
        suffixes=(".tns", ".mtx", ".ttx", ".mm"),
        weak=_resembles_tensor,
        decompresses=True,
    ),
)
