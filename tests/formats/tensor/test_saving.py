from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import laymap
from laymap.formats import safetensors, tensor
from laymap.formats.tensor import coo
from laymap.formats.tensor.storages import STORAGES
from tests.conformance.samples.tensor import binary_bytes
from tests.support import peer

ORIENTED = [(storage, way) for storage, ways in STORAGES.items() for way in ways]
VALUES = {
    "f8": st.floats(allow_nan=False),
    "i8": st.integers(-(2**63), 2**63 - 1),
    "u8": st.integers(0, 2**64 - 1),
    "c16": st.complex_numbers(allow_nan=False),
}


@st.composite
def tensors(draw, orders=(1, 4), kinds=tuple(VALUES), unique=False):
    shape = draw(st.lists(st.integers(1, 4), min_size=orders[0], max_size=orders[1]))
    place = st.tuples(*(st.integers(0, length - 1) for length in shape))
    places = draw(st.lists(place, max_size=12, unique=unique))
    kind = draw(st.sampled_from(kinds))
    values = np.array([draw(VALUES[kind]) for _ in places], kind)
    return np.array(places, np.int64).reshape(-1, len(shape)).T, values, tuple(shape)


def entries(coords, values):
    return [
        (place, value.tobytes()) for place, value in zip(coords.T.tolist(), values, strict=True)
    ]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    with mock.patch.object(coo, "BLOCK_ENTRIES", 3):
        yield tmp_path_factory.mktemp("saved")


@pytest.mark.parametrize("name", ["a", "a.ttx", "a.mtx.gz", "a.safetensors", "a.tns", "a.tns.gz"])
@settings(max_examples=60)
@given(data=st.data())
def test_listing_forms_keep_order_duplicates_and_every_bit(folder, name, data):
    coords, values, shape = data.draw(tensors(kinds=["f8"]) if ".tns" in name else tensors())
    tensor.save(folder / name, coords, values, shape)
    t = laymap.open(folder / name)
    assert (t.shape, t.values.dtype) == (shape, values.dtype)
    assert entries(t.coords, t.values) == entries(coords, values)


@pytest.mark.parametrize(("storage", "orientation"), ORIENTED)
@settings(max_examples=60)
@given(tensors(orders=(3, 3), unique=True))
def test_every_compressed_storage_round_trips(folder, storage, orientation, drawn):
    coords, values, shape = drawn
    options = {"storage": storage, "orientation": orientation}
    if storage != "compressed" and orientation != "frontal" and shape[0] > shape[2]:
        with pytest.raises(laymap.FormatError, match="same number"):
            tensor.save(folder / "a", *drawn, **options)
        return
    tensor.save(folder / "a", *drawn, **options)
    t = tensor.open(folder / "a", pointer_repair=False)
    assert t.shape == shape
    assert sorted(entries(t.coords, t.values)) == sorted(entries(coords, values))


@pytest.mark.parametrize("name", ["a", "a.ttx"])
@settings(max_examples=40)
@given(tensors(unique=True))
def test_array_storage_round_trips(folder, name, drawn):
    coords, values, shape = drawn
    cells = np.zeros(shape, values.dtype)
    cells[tuple(coords)] = values
    tensor.save(folder / name, *drawn, storage="array")
    assert tensor.open(folder / name).to_dense().tobytes() == cells.tobytes()


def test_zigzag_reverses_odd_rows(tmp_path):
    coords = np.indices((1, 2, 2)).reshape(3, -1)
    tensor.save(tmp_path / "a", coords, [1, 2, 3, 4], (1, 2, 2), storage="zzekmr")
    assert (tmp_path / "a").read_text().endswith("row 3\n0\n2\n4\n0 1\n2 2\n2 4\n0 3\n")


@pytest.mark.parametrize("storage", ["coordinate", "array"])
@pytest.mark.parametrize("name", ["a.mtx", "a.ttx", "a"])
@settings(max_examples=30)
@given(tensors(unique=True))
def test_renaming_never_changes_the_meaning(folder, name, storage, drawn):
    coords, values, shape = drawn
    cells = np.zeros(shape, values.dtype)
    cells[tuple(coords)] = values
    path = folder / name
    tensor.save(path, *drawn, storage=storage)
    for other in ("b.mtx", "b.ttx", "b.tns", "b.ttx.bak"):
        path = path.replace(folder / other)
        found = laymap.open(path).to_dense()
        assert (found.shape, found.dtype, found.tobytes()) == (shape, cells.dtype, cells.tobytes())


@settings(max_examples=60)
@given(tensors(kinds=["f8"]))
def test_frostt_is_only_entries_and_they_imply_the_shape(folder, drawn):
    coords, values, shape = drawn
    tensor.save(folder / "a.tns", *drawn)
    table = np.loadtxt(folder / "a.tns", comments=None, delimiter=" ", ndmin=2)
    assert tuple(table[:, :-1].max(axis=0)) == shape
    added = len(table) - len(values)
    assert added in (0, 1) and not table[:added, -1].any()
    assert entries(table[added:, :-1].T - 1, table[added:, -1]) == entries(coords, values)
    t = tensor.open((folder / "a.tns").replace(folder / "a.mtx"))
    assert (t.shape, entries(t.coords, t.values)) == (shape, entries(coords, values))


def test_only_our_own_spelling_of_the_corner_is_dropped(read):
    assert read("2 4 0.0e-0\n2 3 5.0\n").values.tolist() == [5]
    assert read("2 4 0.0\n2 3 5.0\n").values.tolist() == [0, 5]
    assert read("2 4 0.0e-0\n3 1 5.0\n").shape == (3, 4)


@pytest.mark.parametrize(
    ("name", "shape", "options", "wanted"),
    [
        ("a.tns", (2, 3), {}, "2 3 5.0\n"),
        ("a.tns", (2, 4), {}, "2 4 0.0e-0\n2 3 5.0\n"),
        ("a.tns", (2, 3), {"to": "mlir"}, "# extended FROSTT format\n2 1\n2 3\n2 3 5.0\n"),
        (
            "a.ttx",
            (2, 4),
            {},
            "%%MatrixMarket tensor coordinate real general\n"
            "% laymap: index_base=1 field=integer\n2 4 1\n2 3 5\n",
        ),
        ("a.mtx", (2, 4), {}, "%%MatrixMarket matrix coordinate integer general\n2 4 1\n2 3 5\n"),
    ],
)
def test_the_text_written(tmp_path, name, shape, options, wanted):
    tensor.save(tmp_path / name, [[1], [2]], [5], shape, **options)
    assert (tmp_path / name).read_text() == wanted


@pytest.mark.parametrize("name", ["a.tns", "a.mtx", "a.ttx"])
@pytest.mark.parametrize("shape", [(0,), (2, 0, 3)])
def test_an_empty_axis_is_kept(tmp_path, name, shape):
    tensor.save(tmp_path / name, [[]] * len(shape), [], shape)
    assert tensor.open(tmp_path / name).shape == shape


@pytest.mark.parametrize("name", ["a.mtx", "a.mtx.gz", "a.mtx.bz2"])
@pytest.mark.parametrize("storage", ["coordinate", "array"])
@pytest.mark.parametrize("value", [0.1, -7, 2 + 3j])
def test_scipy_reads_a_vector_as_a_column(tmp_path, name, storage, value):
    tensor.save(tmp_path / name, [[1]], [value], (3,), storage=storage)
    theirs = peer("scipy.sparse").coo_array(peer("scipy.io").mmread(tmp_path / name))
    assert theirs.toarray().tolist() == [[0], [value], [0]]
    assert tensor.open(tmp_path / name).to_dense().tolist() == [0, value, 0]


@pytest.mark.parametrize("storage", ["compressed", "array"])
def test_duplicates_are_refused_or_summed_on_request(tmp_path, command, storage):
    source, target = tmp_path / "a.tns", tmp_path / "b"
    source.write_text("1 1 2 1\n1 1 1 2\n1 1 2 4\n")
    code, _, message = command("convert", source, target, "--storage", storage)
    assert code == 1 and "(0, 0, 1) more than once" in message and not target.exists()
    assert command("convert", source, target, "--storage", storage, "--sum-duplicates")[0] == 0
    assert tensor.open(target).values.tolist() == [2, 5]


@pytest.mark.parametrize(
    "arguments",
    [
        ["--to", "hdf5"],
        ["--storage", "pkmr"],
        ["--storage", "ekmr", "--orientation", "column"],
        ["--orientation", "row"],
        ["--to", "frostt", "--storage", "slice"],
    ],
)
def test_bad_usage_is_told_from_bad_data(tmp_path, command, arguments):
    (tmp_path / "a.tns").write_text("1 1 2 1\n")
    assert command("convert", tmp_path / "a.tns", tmp_path / "b", *arguments)[0] == 2


@pytest.mark.parametrize(
    ("name", "coords", "values", "message"),
    [
        ("a.tns", [[0]], [1j], "would change"),
        ("a.tns", [[0]], [2**53 + 1], "would change"),
        ("a", [[2]], [1.0], "from 0 to 1"),
        ("a", [[-1]], [1.0], "from 0 to 1"),
        ("a", [[0.5]], [1.0], "integer"),
        ("a", [0], [1.0], "of shape"),
        ("a", [[0]], ["one"], "64 bits"),
    ],
)
def test_what_would_be_lost_is_refused(tmp_path, name, coords, values, message):
    with pytest.raises(laymap.FormatError, match=message):
        tensor.save(tmp_path / name, coords, values, (2,))
    assert not (tmp_path / name).exists()


def test_sums_and_sizes_have_limits(tmp_path):
    with pytest.raises(laymap.LimitError, match="does not fit"):
        tensor.save(tmp_path / "a", [[0, 0]], [2**62] * 2, (1,), sum_duplicates=True)
    for storage in ("array", "compressed"):
        with pytest.raises(laymap.LimitError):
            tensor.save(tmp_path / "a", [[0]] * 3, [1], (2**40,) * 3, storage=storage)


def test_a_shape_beyond_64_bits_is_sorted(tmp_path):
    tensor.save(
        tmp_path / "a", [[1, 0, 1], [7, 9, 7]], [1, 2, 4], (2**40,) * 2, sum_duplicates=True
    )
    t = tensor.open(tmp_path / "a")
    assert (t.coords.tolist(), t.values.tolist()) == ([[0, 1], [9, 7]], [2, 5])


def test_a_version_1_binary_file_opens_and_upstream_reads_ours(tmp_path):
    path = tmp_path / "a.safetensors"
    path.write_bytes(binary_bytes())
    t = laymap.open(path)
    assert t.to_dense().tolist() == [[0, 0, 5], [7, 0, 0]]
    t.save(path)
    loaded = {name: a.tolist() for name, a in peer("safetensors.numpy").load_file(path).items()}
    assert loaded == {"shape": [2, 3], "coords": [[0, 1], [2, 0]], "values": [5, 7]}


def test_other_safetensors_files_are_refused_by_name(tmp_path):
    path = tmp_path / "a.safetensors"
    path.write_bytes(binary_bytes(version="2"))
    assert "expected version 1, found version 2" in laymap.check(path)[0]
    safetensors.save(path, {"coords": [1]}, {"laymap.tensor": "1"})
    assert "expected shape I64" in laymap.check(path)[0]
    safetensors.save(path, {"weight": [1]})
    with pytest.raises(laymap.FormatError, match="no sparse tensor"):
        tensor.open(path)


def test_a_binary_file_with_a_wild_index_reaches_no_other_library(tmp_path):
    path = tmp_path / "a.safetensors"
    path.write_bytes(binary_bytes(coords=(0, 1, 2, -1)))
    assert "coords[1, 1]" in laymap.check(path)[0]
    for name in ("to_dense", "to_scipy", "to_sparse", "to_pyttb", "to_torch"):
        with pytest.raises(laymap.FormatError, match="found -1"):
            getattr(tensor.open(path), name)()
