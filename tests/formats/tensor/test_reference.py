"""Files written by upstream programs, against readings made by a separate decoder."""

import hashlib
import struct

import numpy as np
import pytest

import laymap
from laymap.formats import tensor
from tests.support import expected, peer, reference

FILES = expected("tensors/expected.json")["files"]
SOUND = [name for name, facts in FILES.items() if "refuse" not in facts]
REFUSALS = {
    "791bbf5.box432.slice.horizontal.in": "line 2: .* same number",
    "791bbf5.cube5.ekmr.row.in": "out of order; the EKMR files",
    "791bbf5.cube5.zzekmr.row.in": "out of bounds.*the EKMR files",
    "791bbf5.gapmid.compressed.row.in": "drop empty groups",
    "e057acd.cube5.ekmr.row.in": "out of order; the EKMR files",
    "e057acd.cube5.zzekmr.row.in": "out of bounds.*the EKMR files",
    "ekmr-column.out": "no orientation 'column'",
    "example4.lateral.in": "point at fibres",
    "example7.compressed.row.in": "line 9: .* indices start at 0",
    "example7.slice.frontal.in": "six fields",
    "ktensor.tns": "ktensor",
    "pkmr-row.out": "'pkmr'",
    "sample.in": "the sizes of a matrix",
}


def checksum(t):
    order = np.lexsort(t.coords[::-1])
    digest = hashlib.sha256()
    for place, value in zip(t.coords.T[order].tolist(), t.values[order].tolist(), strict=True):
        parts = [value.real, value.imag] if isinstance(value, complex) else [value]
        words = [*map(str, place), *(struct.pack(">d", part + 0.0).hex() for part in parts)]
        digest.update(f"{' '.join(words)}\n".encode())
    return digest.hexdigest()


@pytest.mark.parametrize("name", SOUND)
def test_every_sound_file_is_detected_and_read_exactly(name):
    path, facts = reference(f"tensors/{name}"), FILES[name]
    options = {"allow_extra": True} if name == "taco/d432.ttx" else {}
    t = laymap.open(path, **options)
    assert (list(t.shape), t.nnz, checksum(t)) == (facts["shape"], facts["nnz"], facts["sha256"])
    assert t.coords.dtype == np.int64
    assert laymap.check(path, **options) == []
    if needs := facts.get("needs"):
        assert checksum(tensor.open(path, **options, **needs)) == facts["sha256"]
    repaired = t.summary().get("pointers") == "shift repaired"
    assert repaired == ("pointer_repair" in (needs or {}))


@pytest.mark.parametrize("name", sorted(FILES.keys() - SOUND))
def test_every_faulty_file_is_refused_for_its_fault(name):
    with pytest.raises(laymap.FormatError, match=REFUSALS[name.removeprefix("refuse/")]) as caught:
        tensor.open(reference(f"tensors/{name}"))
    assert caught.value.line


def test_surplus_values_and_repairs_can_be_refused():
    with pytest.raises(laymap.FormatError, match=r"line 28: expected 24 .* found more"):
        tensor.open(reference("tensors/taco/d432.ttx"))
    shifted = reference("tensors/written/e057acd/cube5.slice.frontal.in")
    with pytest.raises(laymap.FormatError, match="pointer_repair=True"):
        tensor.open(shifted, pointer_repair=False)


@pytest.mark.parametrize("name", [name for name in SOUND if name.startswith("written/791bbf5/")])
def test_we_write_the_numbers_that_upstream_wrote(name, tmp_path):
    source, storage, orientation, _ = name.rpartition("/")[2].split(".")
    t = tensor.open(reference(f"tensors/written/{source}.coordinate.in"))
    t.save(tmp_path / "ours", storage=storage, orientation=orientation)
    ours, theirs = (
        p.read_text().split() for p in (tmp_path / "ours", reference(f"tensors/{name}"))
    )
    assert ours[:11] == theirs[:11]
    assert list(map(float, ours[11:])) == list(map(float, theirs[11:]))


@pytest.mark.parametrize(
    "name", [n for n in SOUND if n.endswith(".mtx") and "vector" not in n and "permissive" not in n]
)
def test_matrices_agree_with_scipy_both_ways(name, tmp_path):
    mmread, sparse = peer("scipy.io").mmread, peer("scipy.sparse")
    t = tensor.open(reference(f"tensors/{name}"))
    t.save(tmp_path / "ours.mtx")
    for path in (reference(f"tensors/{name}"), tmp_path / "ours.mtx"):
        theirs = sparse.csr_array(mmread(path))
        assert theirs.dtype == t.values.dtype
        assert (theirs != t.to_scipy().tocsr()).nnz == 0
