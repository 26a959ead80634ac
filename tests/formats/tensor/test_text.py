import gzip
import os
import pickle

import numpy as np
import pytest

import laymap
from laymap.formats import tensor
from laymap.formats.tensor import coo
from laymap.layout.plaintext import arrow, lines
from laymap.storage import cache
from tests.conformance.samples.tensor import TEXTS
from tests.support import let_settle, peer

TENSOR = "%%MatrixMarket tensor {} real general\n".format
MATRIX = "%%MatrixMarket matrix {}\n".format
DISPLAY = "X is a sparse tensor of size 2 x 3 with 1 nonzeros\n"


def content(t):
    return t.shape, t.coords.T.tolist(), t.values.tolist()


@pytest.mark.parametrize("name", [name for name in TEXTS if "gzip" not in name])
@pytest.mark.parametrize(
    "resave",
    [
        lambda text: b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n"),
        lambda text: b"\n \n" + text.replace(b"\n", b" \t\n\n  "),
        lambda text: text.replace(b" ", b"\t").rstrip(),
        lambda text: text.upper(),
        gzip.compress,
    ],
)
def test_a_text_reads_the_same_however_it_was_saved(read, name, resave, monkeypatch):
    wanted = content(read(TEXTS[name]))
    monkeypatch.setattr(lines, "BLOCK_BYTES", 4)
    monkeypatch.setattr(coo, "BLOCK_ENTRIES", 2)
    assert content(read(resave(TEXTS[name]), "tënsor ✓")) == wanted


@pytest.mark.parametrize(
    ("text", "options", "wanted"),
    [
        ("2 1 .5\n1 1 0\n2 1 3\n", {}, ((2, 1), [[1, 0], [0, 0], [1, 0]], [0.5, 0, 3])),
        ("2 1 5\n0 1 6\n", {}, ((3, 2), [[2, 1], [0, 1]], [5, 6])),
        ("2 1 5\n", {"index_base": 0, "shape": [9, 9]}, ((9, 9), [[2, 1]], [5])),
        ("2 5\n3 4\n", {}, ((3,), [[1], [2]], [5, 4])),
        ("2 1\n3 4\n1 1 5\n", {}, ((3, 4), [[0, 0]], [5])),
        ("; MLIR\n2 0\n3 4\n", {}, ((3, 4), [], [])),
        ("1 1\n9\n2 5\n", {}, ((9,), [[1]], [5])),
        ("2\n3 4\n1 1 5\n", {}, ((3, 4), [[0, 0]], [5])),
        ("# a sparse tensor of size 2\n2 5\n", {}, ((2,), [[1]], [5])),
        (f"{2**62 + 1} 1\n", {}, ((2**62 + 1,), [[2**62]], [1])),
        (TENSOR("coordinate") + "3 3 3 1\n1 1 1 5\n", {}, ((3, 3, 3), [[1, 1, 1]], [5])),
        (TENSOR("coordinate") + "3 3 3 1\n1 1 3 5\n", {}, ((3, 3, 3), [[0, 0, 2]], [5])),
        (TENSOR("coordinate") + "3 3 1\n1 1 5\n", {}, ((3, 3), [[0, 0]], [5])),
        (
            TENSOR("coordinate") + "3 3 3 1\n1 1 1 5\n",
            {"name": "a.ttx"},
            ((3, 3, 3), [[0] * 3], [5]),
        ),
        (
            MATRIX("coordinate integer general") + f"1 1 1\n1 1 {2**62 + 1}",
            {},
            ((1, 1), [[0, 0]], [2**62 + 1]),
        ),
        (
            MATRIX("array complex hermitian") + "2 2\n1 0\n2 3\n4 0",
            {},
            ((2, 2), [[0, 0], [1, 0], [1, 1], [0, 1]], [1, 2 + 3j, 4, 2 - 3j]),
        ),
        (
            "matrix\n2\n2 2\n1 2 3 4",
            {"array_order": "C"},
            ((2, 2), [[0, 0], [0, 1], [1, 0], [1, 1]], [1, 2, 3, 4]),
        ),
        ("sptensor\n1\n2\n1\n0 5", {"index_base": 0}, ((2,), [[0]], [5])),
        (
            f">> X\nX =\n{DISPLAY}Print all? (Y/N) y\n( 2, 3)\xa0-Inf\n>>",
            {},
            ((2, 3), [[1, 2]], [-np.inf]),
        ),
        (
            DISPLAY.replace(" x ", "\xa0\xd7\xa0") + "1.0e-03 *\n(1,1) 0.0007",
            {},
            ((2, 3), [[0, 0]], [0.0007e-3]),
        ),
    ],
)
def test_readings(read, text, options, wanted):
    assert content(read(text, **options)) == wanted


@pytest.mark.parametrize(
    ("text", "line", "message"),
    [
        ("1 1 5\n1.5 1 5\n", 2, "found '1.5 1 5'"),
        ("1 1 5\n\n1 1 5x\n", 3, "found '1 1 5x'"),
        ("1 1 5\n1 5\n", 2, "found '1 5'"),
        ("1 1 5\n# note\n1 -1 5\n", 3, "out of bounds"),
        (f"1 1 5\n1 {-(2**63)} 5\n", 2, "out of bounds"),
        ("1 " * 40, 1, "at most 32 axes"),
        ("# extended FROSTT format\n2 5\n3 4\n", 4, "expected 5 rows, found 0"),
        ("3\n1 2\n", 2, "3 axis lengths"),
        (TENSOR("coordinate") + "2 2 2 2\n2 1 1 5\n0 1 1 5\n", 3, "from 1 instead fails on line 4"),
        (TENSOR("coordinate") + "2 2 2 1\n0 0 0 5\n0 1 1 5\n", 4, "found more"),
        (TENSOR("coordinate") + f"2 2 2 {10**15}\n0 0 0 5\n", 4, "found 1"),
        (TENSOR("coordinate") + f"{2**63} 0\n", 2, "axis lengths"),
        (TENSOR("array") + f"{10**9} {10**9} 9\n1\n", 4, "cut short"),
        (TENSOR("gundersen"), 1, "'gundersen'"),
        (TENSOR("slice") + "1 1 2 2 frontal 2\n0\n2\n1 5\n1 6\n", 6, "repeated"),
        (TENSOR("slice") + "2 1 2 1 frontal 3\n0\n2\n1\n1 5\n", 5, "never fall"),
        (TENSOR("slice") + "1 1 2 1 frontal 2\n0\n2\n1 5\n", 4, "last pointer"),
        (TENSOR("ekmr") + "1 1 2 1 row 2\n0\n1\n1 5\n", 5, r"a place in \(1, 1, 2\)"),
        (MATRIX("coordinate real general") + "2 2 1\n0 1 5\n", 3, "expected 1 to 2, found 0"),
        (MATRIX("coordinate integer general") + "2 2 1\n1 1 5.5\n", 3, "int64"),
        (MATRIX("coordinate real symmetric") + "2 3 0\n", 2, "square"),
        (MATRIX("array pattern general"), 1, "pattern"),
        ("%%MatrixMarket tensor array real symmetric", 1, "only a matrix"),
        ("matrix\n2\n1 1\n5\n", None, "array_order"),
        (DISPLAY + "(1,1) 1.0000 + 2.0000i\n", 2, "complex"),
        (DISPLAY + "(1,1) 1\n" + DISPLAY, 3, "found 'X is"),
        ("X is an all-zero sparse tensor of size [empty tensor]", 1, "no axes"),
        ("% not FROSTT\n2 2 1\n1 1 5\n", None, "expected Matrix Market"),
        ("", None, "no entries and no header"),
    ],
)
def test_refusals_name_the_line_and_the_cause(read, text, line, message):
    with pytest.raises(laymap.FormatError, match=message) as caught:
        read(text)
    assert caught.value.line == line and caught.value.path


def test_a_stated_shape_must_hold(read):
    with pytest.raises(laymap.FormatError, match="out of bounds"):
        read("3 1 5\n", shape=(2, 2))
    with pytest.raises(laymap.FormatError, match="expected the shape"):
        read(TEXTS["export"], shape=(9, 9))


def test_a_ttx_link_keeps_its_meaning_in_a_pickle(read, tmp_path):
    read(TENSOR("coordinate") + "3 3 3 1\n1 1 1 5\n")
    (tmp_path / "a.ttx").symlink_to("tensor")
    assert not pickle.loads(pickle.dumps(tensor.open(tmp_path / "a.ttx"))).coords.any()


def test_stored_arrays_stay_reachable(read):
    stored = {name: array.tolist() for name, array in read(TEXTS["compressed"]).stored.items()}
    assert stored == {"RO": [0, 1, 3], "CO": [0, 2, 1], "KO": [1, 0, 1]}
    assert not read(TEXTS["export"]).stored


def test_check_reports_the_only_sign_of_a_cut(read, tmp_path):
    read("1 1 5\n2 2 6.2")
    (problem,) = laymap.check(tmp_path / "tensor")
    assert "line 2: the last line has no line end" in problem


@pytest.mark.skipif(not os.path.isdir("/dev/fd"), reason="needs /dev/fd")
def test_a_pipe_is_read_but_not_pickled():
    reading, writing = os.pipe()
    os.write(writing, b"1 2 5\n")
    os.close(writing)
    t = laymap.open(f"/dev/fd/{reading}")
    os.close(reading)
    assert content(t) == ((1, 2), [[0, 1]], [5])
    with pytest.raises(laymap.LaymapError, match="pipe"):
        pickle.dumps(t)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_large_text_is_parsed_once_and_never_stale(tmp_path, monkeypatch, pack):
    path = tmp_path / "large.tns"
    for value in (5, 6):
        path.write_bytes(pack(b"".join(b"%d 1 %d\n" % (n, value) for n in range(1, 150_001))))
        let_settle()
        assert tensor.open(path).values[-1] == value
    assert len(cache.entries()) == 2
    assert tensor.open(path, index_base=0, cache=tmp_path / "other").shape == (150_001, 2)
    assert len(cache.entries(tmp_path / "other")) == 1
    monkeypatch.setattr(np, "loadtxt", None)
    monkeypatch.setattr(gzip, "GzipFile", None)
    again = tensor.open(path)
    assert again.mapped and again.shape == (150_000, 1)
    assert again.coords.filename == cache.entries()[0].path


@pytest.mark.peers
@pytest.mark.parametrize("name", TEXTS)
def test_pyarrow_gives_the_same_tensor(read, name, monkeypatch):
    peer("pyarrow")
    wanted = content(read(TEXTS[name]))
    monkeypatch.setattr(arrow, "MIN_BYTES", 0)
    assert content(read(TEXTS[name])) == wanted


@pytest.mark.peers
def test_what_pyttb_exports_is_read(tmp_path):
    ttb = peer("pyttb")
    cells = np.random.default_rng(0).normal(size=(2, 3, 4)).clip(0)
    for exported in (ttb.tensor(cells), ttb.tensor(cells).to_sptensor()):
        ttb.export_data(exported, str(tmp_path / "export"))
        np.testing.assert_array_equal(tensor.open(tmp_path / "export").to_dense(), cells)
