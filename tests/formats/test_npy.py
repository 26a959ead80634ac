import struct
import zipfile

import numpy as np
import pytest

import laymap
from laymap.formats import npy
from tests.conformance.samples.npy import npy_bytes

ARRAYS = {
    "plain": np.arange(24, dtype="f4").reshape(2, 3, 4),
    "fortran": np.asfortranarray(np.arange(24, dtype=">i2").reshape(2, 3, 4)),
    "scalar": np.array(2.5),
    "empty": np.empty((0, 3), order="F"),
    "text": np.array(["a", "béc"]),
    "dates": np.array(["2020-01-02", "NaT"], "M8[D]"),
    "padded": np.ones(3, np.dtype([("a", "u1"), ("b", ">f8", (2,))], align=True)),
    "wide": np.ones(2, [(f"field{number}", "i4") for number in range(300)]),
    "a/b.npy": np.array([True, False]),
}


def with_header(path, text, body=b""):
    path.write_bytes(b"\x93NUMPY\2\0" + struct.pack("<I", len(text)) + text.encode() + body)
    return path


@pytest.mark.parametrize("mmap", [True, False])
@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_it_gives_what_numpy_saved(save, mmap, tmp_path):
    save(tmp_path / "a.npz", **ARRAYS)
    arrays = npy.open(tmp_path / "a.npz", mmap=mmap)
    assert list(arrays) == list(ARRAYS)
    for name, wanted in ARRAYS.items():
        np.save(tmp_path / "one.npy", wanted)
        for array in (arrays[name], npy.open(tmp_path / "one.npy", mmap=mmap).array):
            assert array.shape == wanted.shape
            np.testing.assert_array_equal(array, wanted)
        assert isinstance(arrays[name], np.memmap) == (mmap and save is np.savez)
    assert laymap.check(tmp_path / "a.npz") == []


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_a_repacked_file_with_other_members(method, tmp_path):
    with zipfile.ZipFile(tmp_path / "a.npz", "w", method) as archive:
        archive.writestr("a.npy", npy_bytes(np.arange(3)))
        archive.writestr("__MACOSX/._a.npy", b"\0\5\x16\7")
        archive.writestr("note.txt", b"hello")
    arrays = npy.open(tmp_path / "a.npz")
    assert list(arrays) == ["a", "note.txt"]
    assert arrays["a"].tolist() == [0, 1, 2] and arrays["note.txt"].tobytes() == b"hello"


def test_a_header_from_python_2(tmp_path):
    text = "{'shape': (2L, 1L), 'fortran_order': False, 'descr': '|u1'}\n"
    assert npy.open(with_header(tmp_path / "a.npy", text, b"\1\2")).array.tolist() == [[1], [2]]


@pytest.mark.parametrize(
    "text",
    [
        "__import__('os').abort()",
        "[" * 100_000,
        "-" * 100_000 + "1",
        "1+" * 100_000 + "1",
        " " * 300_000,
        "{'descr': '<f4', 'shape': (1,)}",
        *(
            f"{{'descr': {descr}, 'fortran_order': {order}, 'shape': {shape}, }}\n"
            for descr, order, shape in [
                ("'<f4'", False, "(-1,)"),
                ("'<f4'", False, "(1.0,)"),
                ("'<f4'", True, (1,) * 40),
                ("'<f4'", True, (2**62, 2**62)),
                ("'<f4'", "1", (1,)),
                ("'<f3'", False, (1,)),
                ("'(2,)f4'", False, (1,)),
                ("[1]", False, (1,)),
                ("()", False, (1,)),
                ("None", False, (1,)),
            ]
        ),
    ],
    ids=lambda text: text[:70].strip(),
)
def test_an_invalid_header_is_refused(text, tmp_path):
    with pytest.raises(laymap.FormatError, match=r"a\.npy"):
        npy.open(with_header(tmp_path / "a.npy", text, bytes(64)))


def test_a_member_of_objects_is_refused_and_the_others_read(tmp_path):
    np.savez(tmp_path / "a.npz", meta=np.array({"a": 1}), numbers=np.arange(2))
    arrays = npy.open(tmp_path / "a.npz")
    assert arrays["numbers"].tolist() == [0, 1]
    with pytest.raises(laymap.FormatError, match=r"'meta'.*Python objects"):
        arrays["meta"]
    assert ["Python objects" in str(found) for found in laymap.check(tmp_path / "a.npz")] == [True]


def test_an_array_may_not_reach_into_the_next_member(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        archive.writestr("a.npy", npy_bytes(np.arange(3))[:-1])
        archive.writestr("b.npy", npy_bytes(np.arange(3)))
    with pytest.raises(laymap.TruncatedError, match=r"member 'a\.npy'"):
        npy.open(tmp_path / "a.npz")


def test_check_verifies_the_crc(tmp_path):
    np.savez(path := tmp_path / "a.npz", a=np.frombuffer(b"sound", "u1"))
    path.write_bytes(path.read_bytes().replace(b"sound", b"wound"))
    assert ["CRC-32" in str(problem) for problem in laymap.check(path)] == [True]
