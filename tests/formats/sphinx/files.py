"""Small Sphinx files made with `struct`, and the real models."""

import struct
from pathlib import Path

import numpy as np

from tests.support import peer, reference

TEXT_MDEF = """0.3
3 n_base
3 n_tri
18 n_state_map
9 n_tied_state
6 n_tied_ci_state
3 n_tied_tmat
# base left right position attribute tmat senones
A - - - n/a 0 0 1 N
B - - - n/a 1 2 3 N
SIL - - - filler 2 4 5 N
A B B i n/a 0 6 1 N
B A A i n/a 1 7 8 N
B SIL A b n/a 1 7 3 N
"""
SEQUENCES = [[0, 1], [2, 3], [4, 5], [6, 1], [7, 8], [7, 3]]
VARYING = [[0, 1, 2], [3, 4], [5], [6, 1, 2], [7, 8, 6], [7]]
TRANSITIONS = [[[3, 1, 0], [0, 1, 1]]] * 3


def binary_mdef(order="<", sequences=SEQUENCES):
    """The phones of `TEXT_MDEF`."""
    lengths = [len(sequence) for sequence in sequences]
    n_state = lengths[0] if len(set(lengths)) == 1 else 0
    tree = [(position, 3, 4 + 3 * position) for position in range(4)]
    tree += [(base, 0, -1) for _ in range(4) for base in range(3)]
    tree[4], tree[5], tree[8] = (0, 1, 16), (1, 1, 17), (1, 1, 18)
    tree += [(1, 1, 19), (0, 1, 20), (2, 1, 21), (1, 0, 3), (0, 0, 4), (0, 0, 5)]
    phones = [(0, 0, 0, 0, 0, 0), (1, 1, 0, 0, 0, 0), (2, 2, 1, 0, 0, 0)]
    phones += [(3, 0, 0, 0, 1, 1), (4, 1, 0, 1, 0, 0), (5, 1, 1, 1, 2, 0)]
    senones = [senone for sequence in sequences for senone in sequence]
    return b"".join(
        [
            struct.pack(f"{order}3i4s", 0x46444D42, 1, 4, b"hi"),
            struct.pack(f"{order}10i", 3, 6, n_state, 6, 9, 3, 6, 3, len(tree), 2),
            b"A\0B\0SIL\0",
            *(struct.pack(f"{order}2hi", *node) for node in tree),
            *(struct.pack(f"{order}2i4B", *phone) for phone in phones),
            struct.pack(f"{order}i{len(senones)}H", len(senones), *senones),
            b"" if n_state else bytes(lengths),
        ]
    )


def s3(counts, values, order="<", header=b"s3\nversion 1.0\nchksum0 yes\nendhdr\n", code="f"):
    """The default header leaves the payload unaligned, as in many real models."""
    values = np.ravel(values).tolist()
    body = struct.pack(
        f"{order}{len(counts) + 1}i{len(values)}{code}", *counts, len(values), *values
    )
    total = 0
    for (word,) in struct.iter_unpack(f"{order}I", body):
        total = ((total << 20 | total >> 12) + word) % 2**32
    checksum = struct.pack(f"{order}I", total) if b"chksum0" in header else b""
    return header + struct.pack(f"{order}I", 0x11223344) + body + checksum


def sendump(settings, payload, order="<", counts=()):
    texts = [f"{text}\0".encode() for text in ("title", "comment", *settings)]
    records = b"".join(struct.pack(f"{order}i", len(text)) + text for text in [*texts, b""])
    return records + struct.pack(f"{order}{len(counts)}i", *counts) + bytes(payload)


def plain_sendump(order="<", costs=tuple(range(1, 37))):
    return sendump(["cluster_count 0", "feature_count 2"], costs, order, (2, 9))


def packed_sendump(order="<"):
    counts = ["feature_count 2", "mixture_count 2", "model_count 9"]
    settings = ["cluster_count centroids", *counts, "cluster_count 15", "cluster_bits 4"]
    return sendump(settings, [*range(0, 160, 10), *range(0x21, 0x35)], order)


def write_model(folder, order="<", n_codebook=3, **changes):
    """Nine senones, two densities, and streams of 2 and 1. A file given as None is left out."""
    gaussians = np.arange(1, 6 * n_codebook + 1)
    files = {
        "mdef": binary_mdef(order),
        "means": s3([n_codebook, 2, 2, 2, 1], -gaussians, order),
        "variances": s3([n_codebook, 2, 2, 2, 1], gaussians, order),
        "mixture_weights": s3([9, 2, 2], np.arange(1, 37), order),
        "transition_matrices": s3([3, 2, 3], TRANSITIONS, order),
        **changes,
    }
    folder.mkdir(exist_ok=True)
    for name, content in files.items():
        if content is not None:
            (folder / name).write_bytes(content)
    return folder


def saved(folder, content, name="file"):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / name


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def real(name):
    """A model or a file of the reference data, or of the en-us model that PocketSphinx ships."""
    if name.startswith("en-us"):
        return Path(peer("pocketsphinx").get_model_path(f"en-us/{name}"))
    return reference(f"sphinx/{name}")
