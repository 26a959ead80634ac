from pathlib import Path

import numpy as np
import pytest

import laymap
from laymap.formats import tensor
from tests.support import peer

ENTRIES = {
    "canonical": [[0, 0, 1], [0, 1, 0], [1, 0, 2]],
    "unsorted": [[1, 0, 2], [0, 0, 1], [0, 1, 0]],
    "duplicates": [[0, 0, 1], [0, 0, 1], [1, 0, 2]],
    "empty": [],
}


@pytest.fixture(params=ENTRIES)
def case(request):
    return request.param


@pytest.fixture
def binary(case, tmp_path):
    coords = np.array(ENTRIES[case], np.int64).reshape(-1, 3).T
    values = np.arange(1.0, coords.shape[1] + 1)
    tensor.save(tmp_path / "a.safetensors", coords, values, (2, 2, 3))
    return tmp_path / "a.safetensors"


@pytest.fixture
def cells(case):
    cells = np.zeros((2, 2, 3))
    for value, place in enumerate(ENTRIES[case], 1):
        cells[*place] += value
    return cells


def shares(t, coords, values):
    return np.shares_memory(t.coords, coords) and np.shares_memory(t.values, values)


def mapped_file(address):
    for line in Path("/proc/self/maps").read_text().splitlines():
        start, stop = (int(bound, 16) for bound in line.split()[0].split("-"))
        if start <= address < stop:
            return line.split()[-1]
    return None


def test_dense(binary, cells):
    np.testing.assert_array_equal(tensor.open(binary).to_dense(), cells)
    with pytest.raises(laymap.LimitError, match="96 bytes"):
        tensor.open(binary).to_dense(max_bytes=95)


def test_scipy(binary, cells, case):
    peer("scipy")
    t = tensor.open(binary)
    theirs = t.to_scipy()
    assert shares(t, theirs.coords[2], theirs.data) == (case != "empty")
    theirs.sum_duplicates()
    np.testing.assert_array_equal(theirs.toarray(), cells)


@pytest.mark.peers
def test_pydata_sparse(binary, cells, case):
    peer("sparse")
    t = tensor.open(binary)
    theirs = t.to_sparse()
    assert shares(t, theirs.coords, theirs.data) == (case == "canonical")
    np.testing.assert_array_equal(theirs.todense(), cells)


@pytest.mark.peers
def test_pyttb(binary, cells, case):
    peer("pyttb")
    t = tensor.open(binary)
    theirs = t.to_pyttb()
    assert shares(t, theirs.subs, theirs.vals) == (case in ("canonical", "unsorted"))
    np.testing.assert_array_equal(theirs.full().data, cells)


@pytest.mark.peers
@pytest.mark.parametrize("writable", [False, True])
def test_torch(binary, cells, case, writable):
    peer("torch")
    t = tensor.open(binary, writable=writable)
    theirs = t.to_torch()
    shared = shares(t, theirs._indices().numpy(), theirs._values().numpy())
    assert shared == (writable and case != "empty")
    if case != "empty" and Path("/proc/self/maps").exists():
        assert mapped_file(theirs._values().data_ptr()) == str(binary)
    assert theirs.is_coalesced() == (case in ("canonical", "empty"))
    np.testing.assert_array_equal(theirs.mul_(2).to_dense().numpy(), 2 * cells)
    np.testing.assert_array_equal(tensor.open(binary).to_dense(), cells)
