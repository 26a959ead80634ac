"""Sphinx files that laymap does not read, told by their content so that errors can name them."""

import re
import struct
from collections.abc import Callable

HEAD_BYTES = 1 << 16

_S3_MAGIC = re.compile(rb"s3\n.*?endhdr\n(\x44\x33\x22\x11|\x11\x22\x33\x44)", re.DOTALL)
_MLLR_START = re.compile(rb"\s*(?:(\d{1,4})\s*\n\s*){3}([^\n]*)\n")
_DECIMAL = re.compile(rb"-?\d+\.\d+(?:[eE][-+]?\d+)?")


def _is_gauden_counts(head: bytes) -> bool:
    """Three flags, the counts of codebooks, streams and densities, stream lengths, and a total."""
    if not (magic := _S3_MAGIC.match(head)):
        return False
    order = "<" if magic[1].startswith(b"\x44") else ">"
    try:
        *flags, n_codebook, n_stream, n_density = struct.unpack_from(
            f"{order}6I", head, magic.end()
        )
        *lengths, total = struct.unpack_from(f"{order}{n_stream + 1}I", head, magic.end() + 24)
    except struct.error:
        return False
    totals = [n_codebook * n_density * sum(n**power for n in lengths) for power in (1, 2)]
    return max(flags) == 1 and total > 0 and total in totals


def _is_mllr(head: bytes) -> bool:
    """The counts of classes, streams and dimensions, a line each, and then a row of the matrix."""
    if not (start := _MLLR_START.match(head)):
        return False
    row = start[2].split()
    return len(row) == int(start[1]) > 0 and all(map(_DECIMAL.fullmatch, row))


KINDS: dict[str, Callable[[bytes], object]] = {
    "a sphinxtrain accumulator of Gaussian counts (gauden_counts)": _is_gauden_counts,
    "a Sphinx MLLR transform (mllr_matrix)": _is_mllr,
    "a PocketSphinx log of senone scores (.sen)": re.compile(
        rb"s3\nversion \S+\nmdef_file [^\n]*\nn_sen \d"
    ).match,
    "a Sphinx language model (.dmp)": re.compile(rb"(\x11\0\0\0|\0\0\0\x11)Darpa Trigram LM").match,
    "a Sphinx language model (.lm.bin)": re.compile(rb"Trie Language Model").match,
    "an ARPA language model": re.compile(rb"(?m)^\\data\\\s+ngram +1 *=").search,
}


def unsupported_kind(head: bytes) -> str | None:
    """What a file is, by its first `HEAD_BYTES`, if it is one of `KINDS`."""
    return next((kind for kind, matches in KINDS.items() if matches(head)), None)
