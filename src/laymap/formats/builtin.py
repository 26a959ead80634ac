"""The built-in formats. A folder that holds files of several is of the earliest."""

import re

from laymap.formats.probe import Probe
from laymap.formats.registry import Format


def _is_safetensors(probe: Probe) -> bool:
    return probe.head[8:].lstrip().startswith(b"{") and probe.head[4:8] == bytes(4)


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


FORMATS = (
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
