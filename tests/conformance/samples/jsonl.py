import numpy as np

from laymap.formats import jsonl
from tests.conformance.sample import Sample

CONTENT = b'\xef\xbb\xbf{"id": 0}\r\n\n  \n{"id": 1, "text": "gr\xc3\xb6\xc3\x9fe"}\n[1, 2]\n"last"'


def build(folder, order):
    (folder / "a.jsonl").write_bytes(CONTENT)
    return folder / "a.jsonl"


def is_shorter_set(whole, cut):
    return cut == whole[: len(cut)]


SAMPLES = [
    Sample(
        "json lines",
        build,
        # Lines are bytes to this opener, so any damage shows only when they are parsed.
        values=lambda lines: list(jsonl.open_values(lines.paths).map(str)) and list(lines),
        views=lambda lines: [lines[0], *lines.batch([1] * 20)],
        orders="<",
        is_valid_cut=is_shorter_set,
        view_type=np.ndarray,
    ),
    Sample(
        "json values",
        build,
        values=list,
        views=lambda values: [],
        open=jsonl.open_values,
        orders="<",
        is_valid_cut=is_shorter_set,
        detected=False,
    ),
]
