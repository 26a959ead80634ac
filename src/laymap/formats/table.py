"""Every format that `laymap.open` detects, and the signs that it is known by."""

import glob
import re
from collections.abc import Callable
from typing import NamedTuple

HEAD_BYTES = 1 << 16


class Probe(NamedTuple):
    """What detection sees of a path."""

    path: str
    size: int
    head: bytes
    """A file's first `HEAD_BYTES`; empty for a folder."""
    is_folder: bool

    def holds(self, *patterns: str) -> bool:
        """Whether this is a folder with an entry that matches one of the glob patterns."""
        return self.is_folder and any(glob.glob(name, root_dir=self.path) for name in patterns)

    def named(self, *endings: str) -> bool:
        """Whether this is a file whose name ends in one of these ways."""
        return not self.is_folder and self.path.lower().endswith(endings)

    def first_line(self, comments: bytes) -> bytes:
        """The first line that is no blank or comment."""
        lines = map(bytes.strip, self.head.removeprefix(b"\xef\xbb\xbf").splitlines())
        return next((line for line in lines if line and line[0] not in comments), b"")

    def first_word(self) -> tuple[int, int]:
        """The first 32 bits, in both byte orders."""
        return int.from_bytes(self.head[:4], "little"), int.from_bytes(self.head[:4], "big")


class Format(NamedTuple):
    """One row of the table. Functions are named, so that a format loads only when it is used."""

    name: str
    opener: str
    recognises: Callable[[Probe], bool]
    checker: str | None = None
    """Lists a path's problems, for a format that can go on past one that stops its opener."""


def _is_safetensors(probe: Probe) -> bool:
    return probe.head[8:].lstrip().startswith(b"{") and probe.head[4:8] == bytes(4)


def _is_sendump(probe: Probe) -> bool:
    size = min(probe.first_word())
    return size < 1000 and bool(re.fullmatch(rb"[\t\n -~]+\0", probe.head[4 : 4 + size]))


def _is_tensor_text(probe: Probe) -> bool:
    return (
        probe.head.startswith(b"\x1f\x8b")
        or probe.first_line(b"").lower().startswith(b"%%matrixmarket")
        or bool(re.search(rb"(?i)\bsparse\W+tensor\W+of\W+size\b", probe.head))
        or bool(
            re.fullmatch(rb"(?i)(sp|k)?tensor|matrix|\d+(\s[-+.\w\s]*)?", probe.first_line(b"#%;"))
        )
    )


# The first match wins: signs in the content come first, and names settle only what is left.
FORMATS = (
    Format("RecordIO", "recordio:open", lambda p: 0xCED7230A in p.first_word(), "recordio:check"),
    Format("Sphinx mdef", "sphinx:open_mdef", lambda p: p.head[:4] in (b"BMDF", b"FDMB")),
    Format("Sphinx text mdef", "sphinx:open_mdef", lambda p: p.first_line(b"#") == b"0.3"),
    Format(
        "Sphinx parameters",
        "sphinx:open_s3",
        lambda p: p.head.startswith((b"s3\n", b"s3\r\n")) or b"\n*end_comment*\n" in p.head[:4096],
    ),
    Format(
        "sparse tensor twin",
        "tensor:open",
        lambda p: _is_safetensors(p) and bool(re.search(rb'"laymap.tensor"\s*:\s*"', p.head[:256])),
    ),
    Format("safetensors", "safetensors:open", _is_safetensors),
    Format("Sphinx sendump", "sphinx:open_sendump", _is_sendump),
    Format(
        "Sphinx features",
        "sphinx:open_features",
        lambda p: p.size > 4 and p.size / 4 - 1 in p.first_word(),
    ),
    Format(
        "sharded safetensors",
        "safetensors:open",
        lambda p: p.first_line(b"").startswith(b"{") and b'"weight_map"' in p.head,
    ),
    Format("NNTrainer model", "nntrainer:open", lambda p: p.first_line(b"#;").startswith(b"[")),
    Format(
        "sparse tensor",
        "tensor:open",
        lambda p: not p.named(".idx", ".lst", "mllr_matrices") and _is_tensor_text(p),
    ),
    Format(
        "Sphinx model",
        "sphinx:open_model",
        lambda p: p.holds("mdef", "means", "sendump", "mixture_weights"),
        "sphinx:check_model",
    ),
    Format(
        "RecordIO", "recordio:open", lambda p: p.holds("*.rec") or p.named(".rec"), "recordio:check"
    ),
    Format(
        "safetensors",
        "safetensors:open",
        lambda p: p.holds("*.safetensors") or p.named(".safetensors"),
    ),
    # These openers go on to say what is wrong.
    Format("Sphinx model", "sphinx:open_model", lambda p: p.holds("*/mdef"), "sphinx:check_model"),
    Format("Sphinx mdef", "sphinx:open_mdef", lambda p: p.named("mdef", "mdef.txt")),
    Format("Sphinx features", "sphinx:open_features", lambda p: p.named(".mfc")),
    Format("NNTrainer model", "nntrainer:open", lambda p: p.named(".ini")),
    Format("sparse tensor", "tensor:open", lambda p: p.named(".tns", ".mtx", ".ttx")),
)

RECORD_SET = FORMATS[0]
"""What a list of paths, a glob or `a.rec;b.rec` is taken for."""
