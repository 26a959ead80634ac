"""Text exactly as commit fbb57f3 wrote it. Such files exist, so no case may ever change."""

import numpy as np
import pytest

import laymap

MARKET = "%%MatrixMarket {} general\n".format
MLIR = "# extended FROSTT format\n"
TWO = {(1, 2, 1): 5.0, (1, 1, 2): 7.5}
CELLS = dict.fromkeys(np.ndindex(1, 2, 2), 0.0) | {(0, 0, 1): 5.0}


@pytest.mark.parametrize(
    ("name", "text", "shape", "kind", "entries"),
    [
        ("a.tns", "2 3 2 5.0\n2 2 3 7.5\n", (2, 3, 3), "f", TWO),
        ("a.tns", MLIR + "3 2\n3 4 4\n2 3 2 5.0\n2 2 3 7.5\n", (3, 4, 4), "f", TWO),
        ("a.tns", MLIR + "1 1\n9\n2 5.0\n", (9,), "f", {(1,): 5}),
        ("a.tns", MLIR + "2 0\n2 3\n", (2, 3), "f", {}),
        ("a.mtx", "2 2 1.0\n1 1 5.0\n", (2, 2), "f", {(1, 1): 1, (0, 0): 5}),
        (
            "a.mtx",
            MARKET("tensor coordinate real") + "3 4 4 2\n1 2 1 5.0\n1 1 2 7.5\n",
            (3, 4, 4),
            "f",
            TWO,
        ),
        (
            "a.ttx",
            MARKET("tensor coordinate integer") + "3 4 4 2\n2 3 2 5\n2 2 3 7\n",
            (3, 4, 4),
            "i",
            {(1, 2, 1): 5, (1, 1, 2): 7},
        ),
        ("a.mtx", MARKET("vector coordinate integer") + "9 1\n2 5\n", (9,), "i", {(1,): 5}),
        ("a.mtx", MARKET("vector array real") + "2\n0.0\n5.0\n", (2,), "f", {(0,): 0, (1,): 5}),
        (
            "a.mtx",
            MARKET("matrix coordinate complex") + "9 1 1\n2 1 0.0 5.0\n",
            (9, 1),
            "c",
            {(1, 0): 5j},
        ),
        (
            "a.mtx",
            MARKET("tensor coordinate unsigned-integer") + "3 3 3 3 1\n2 2 2 2 5\n",
            (3, 3, 3, 3),
            "u",
            {(1, 1, 1, 1): 5},
        ),
        (
            "a.mtx",
            MARKET("tensor array real") + "1 2 2\n0.0\n5.0\n0.0\n0.0\n",
            (1, 2, 2),
            "f",
            CELLS,
        ),
        (
            "a.ttx",
            MARKET("tensor array real") + "1 2 2\n0.0\n0.0\n5.0\n0.0\n",
            (1, 2, 2),
            "f",
            CELLS,
        ),
        (
            "a.in",
            MARKET("tensor compressed real") + "3 4 4 2 row 5\n0\n0\n1\n2\n2\n2 1 7.5\n1 1 5.0\n",
            (3, 4, 4),
            "f",
            TWO,
        ),
        (
            "a.tns",
            MARKET("tensor slice real") + "3 4 4 2 frontal 4\n0\n0\n2\n2\n6 7.5\n9 5.0\n",
            (3, 4, 4),
            "f",
            TWO,
        ),
    ],
)
def test_it_opens_with_the_same_values(tmp_path, name, text, shape, kind, entries):
    (tmp_path / name).write_text(text)
    t = laymap.open(tmp_path / name)
    assert (t.shape, t.values.dtype.kind, t.nnz) == (shape, kind, len(entries))
    assert dict(zip(map(tuple, t.coords.T.tolist()), t.values.tolist(), strict=True)) == entries
