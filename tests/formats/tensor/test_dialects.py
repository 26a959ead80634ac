"""Text as other programs write it: no banner, other spellings, TACO's and GenTen's conventions."""

import numpy as np
import pytest

import laymap
from laymap.layout.plaintext import arrow, lines
from tests.support import peer

MATRIX = "%%MatrixMarket matrix {} general\n".format
TENSOR = "%%MatrixMarket tensor {} real general\n".format


@pytest.fixture(
    autouse=True, params=["numpy", "small blocks", pytest.param("pyarrow", marks=pytest.mark.peers)]
)
def parser(request, monkeypatch):
    if request.param == "small blocks":
        monkeypatch.setattr(lines, "BLOCK_BYTES", 4)
    if request.param == "pyarrow":
        peer("pyarrow")
        monkeypatch.setattr(arrow, "MIN_BYTES", 0)


@pytest.mark.parametrize(
    ("name", "text", "options", "wanted"),
    [
        ("a.mtx", "2 3 2\n1 1 .5\n2 2 4\n", {}, [[0.5, 0, 0], [0, 4, 0]]),
        ("A.MTX", "\ufeff% note\r\n\r\n2 2 1\r\n2 2 4", {}, [[0, 0], [0, 4]]),
        ("a.txt", "2 2 1\n1 1 4\n", {}, [[4, 0], [0, 0]]),
        ("a.ttx", "1 1 2 1\n1 1 1 4\n", {}, [[[4, 0]]]),
        ("a.mtx", "2 2 1\n0 1 4\n", {}, [[0, 4], [0, 0]]),
        ("a.mtx", "2 2 2\n1 2\n2 1\n", {}, [[0, 1], [1, 0]]),
        ("a.mtx", "1 2 0\n", {}, [[0, 0]]),
        ("a.mtx", "1 2 1\n1 1 4\n1 2 5\n", {"size_line": True, "allow_extra": True}, [[4, 0]]),
        ("a.tns", "2 2 1\n1 1 4\n", {"size_line": True}, [[4, 0], [0, 0]]),
        # In the rest, the first line is an entry.
        ("a.mtx", "1 1 3\n2 2 4\n", {}, [[3, 0], [0, 4]]),
        ("a.mtx", "% note\n2 1 2\n1 1 3\n1 2 4\n", {}, [[3, 4], [2, 0]]),
        ("a.mtx", "2 2 1.0\n1 1 4\n", {}, [[4, 0], [0, 1]]),
        ("a.mtx", "2 2 1\n1 1 4\n", {"size_line": False}, [[4, 0], [0, 1]]),
        ("a.tns", "2 2 1\n1 1 4\n", {}, [[4, 0], [0, 1]]),
        ("a.txt", "2 2 7\n1 1 4\n", {}, [[4, 0], [0, 7]]),
    ],
)
def test_a_size_line_is_told_from_an_entry(read, name, text, options, wanted):
    assert read(text, name, **options).to_dense().tolist() == wanted


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("2 2 3\n1 1 4\n", {}, "line 1: .* expected 3 entries, found 1; pass size_line=False"),
        ("\n2 2 1\n1 1 4\n1 2 5\n", {}, "line 2: .* found 2; pass size_line=False"),
        (f"2 2 {10**15}\n1 1 4\n", {"size_line": True}, "cut short"),
        ("2 2 1\n3 1 4\n", {"size_line": True}, "line 2: .*out of bounds"),
        ("2 2 2\n1 1 4\n1 x 5\n", {}, "line 3"),
        ("%% MatrixMarket matrix coordinate real symmetric\n2 2 1\n2 1 4\n", {}, "expected Matrix"),
        ("% note\n" + MATRIX("coordinate real") + "2 2 1\n2 1 4\n", {}, "expected Matrix"),
        ("1 1 4.0\n", {"field": "real"}, "only to a Matrix Market banner"),
        (MATRIX("coordinate integer") + "1 1 1\n1 1 0.75\n", {}, 'line 3: .*banner.*field="real"'),
        (MATRIX("array integer") + "1 1\n1e-1\n", {}, "line 3: .*banner"),
        (MATRIX("array integer") + "1 1\n1e19\n", {}, "line 3"),
        (MATRIX("array integer") + "1 1\n1e999999999\n", {}, "line 3"),
        (MATRIX("coordinate pattern") + "2 2 2\n1 1 1\n2 1 7\n", {}, 'line 4: .*field="real"'),
        (MATRIX("coordinate real") + "2 2 1\n0 1 7\n", {}, "index_base=0"),
        ("sptensor indices-start-at-one\n1\n2\n1\n0 5\n", {}, "out of bounds"),
        ("sptensor indices-start-at-two\n1\n2\n1\n1 5\n", {}, "line 1"),
        (TENSOR("coordinate") + "% laymap: index_base=0\n2 1\n2 5\n", {}, "out of bounds"),
        (TENSOR("coordinate") + "% laymap: scale=2\n2 1\n2 5\n", {}, "line 2: .*later laymap"),
    ],
)
def test_doubt_is_refused_with_the_remedy(read, text, options, message):
    with pytest.raises(laymap.FormatError, match=message):
        read(text, "a.mtx", **options)


@pytest.mark.parametrize(
    ("text", "options", "dtype", "wanted"),
    [
        (MATRIX("coordinate float") + "1 2 1\n1 2 .5\n", {}, "f8", [[0, 0.5]]),
        (MATRIX("array real") + "1 3\n1.5D+02 -2.5d-1\ninf", {}, "f8", [[150, -0.25, np.inf]]),
        (MATRIX("array complex") + "1 1\n1D1 2D0\n", {}, "c16", [[10 + 2j]]),
        ("# data\n1 2 1.5D+02\n", {}, "f8", [[0, 150]]),
        ("tensor\n1\n1\n1.5D+02\n", {}, "f8", [150]),
        (
            MATRIX("array integer") + "1 4\n2.000e+00 -3.\n1e+05 1D2",
            {},
            "i8",
            [[2, -3, 10**5, 100]],
        ),
        (
            MATRIX("coordinate integer") + f"1 2 2\r\n1 1 {2**62 + 1}.0 \r\n1 2 {2**62 + 3}\r\n",
            {},
            "i8",
            [[2**62 + 1, 2**62 + 3]],
        ),
        (MATRIX("array unsigned-integer") + "1 1\n1e19\n", {}, "u8", [[10**19]]),
        (MATRIX("array integer") + "1 1\n0.75\n", {"field": "real"}, "f8", [[0.75]]),
        (MATRIX("coordinate pattern") + "1 3 2\n1 1 1\n1 2 1.0\n", {}, "f8", [[1, 1, 0]]),
        (MATRIX("coordinate pattern") + "1 2 1\n1 1 7\n", {"field": "real"}, "f8", [[7, 0]]),
        (MATRIX("coordinate pattern") + "1 2 1\n1 1 7\n", {"field": "pattern"}, "f8", [[1, 0]]),
    ],
)
def test_values_are_exact_however_they_are_spelt(read, text, options, dtype, wanted):
    t = read(text, **options)
    assert (t.values.dtype, t.to_dense().tolist()) == (dtype, wanted)


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        (TENSOR("coordinate") + "%\n3 3 3 1\n1 2 1 5\n", [0, 1, 0]),
        (TENSOR("coordinate") + "% \r\n3 3 3 1\n1 2 1 5\n", [0, 1, 0]),
        (TENSOR("coordinate") + "%\n3 3 3 1\n0 2 1 5\n", [0, 2, 1]),
        (TENSOR("coordinate") + "% note\n%\n3 3 3 1\n1 2 1 5\n", [1, 2, 1]),
        (TENSOR("coordinate") + "%\n% LAYMAP:  index_base=0\n3 3 3 1\n1 2 1 5\n", [1, 2, 1]),
        (TENSOR("coordinate") + "% laymap: reads this\n3 3 3 1\n1 2 1 5\n", [1, 2, 1]),
        (TENSOR("array") + "%\n1 2 2\n0\n5\n0\n0\n", [0, 1, 0]),
        (TENSOR("array") + "1 2 2\n0\n5\n0\n0\n", [0, 0, 1]),
        ("sptensor\n2\n3 3\n1\n0 2 5\n", [0, 2]),
        ("sptensor\n2\n3 3\n1\n1 2 5\n", [0, 1]),
        ("sptensor indices-start-at-zero\n2\n3 3\n1\n1 2 5\n", [1, 2]),
        ("// a\nsptensor  indices-start-at-one\n2\n// b\n3 3\n1\n// c\n1 2 5\n", [0, 1]),
        ("// a\ntensor\n1\n2\n0\n// b\n5\n", [1]),
        ("// a\n0 2 .5\n", [0, 2]),
    ],
)
def test_conventions_are_known_by_content(read, text, wanted):
    assert np.argwhere(read(text, "a.mtx").to_dense()).tolist() == [wanted]
