import json
import pickle
import struct

import ml_dtypes
import numpy as np
import pytest

import laymap
from laymap.formats import safetensors
from laymap.layout import LazyArray, Streamed
from tests.conformance.samples.safetensors import build_sharded, entry, file_bytes
from tests.support import peer

PLAIN_TYPES = ["?", "u1", "i1", "u2", "i2", "f2", "u4", "i4", "f4", "u8", "i8", "f8", "c8"]
SMALL_FLOATS = ["bfloat16"] + [
    f"float8_{name}" for name in ("e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz", "e8m0fnu")
]
BYTE = json.dumps(entry("U8", [1], 0, 1)).encode()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


def assert_same(found, wanted):
    assert found.keys() == wanted.keys()
    for name, array in wanted.items():
        np.testing.assert_array_equal(found[name], array, strict=True)


def varied_arrays():
    arrays = {code: np.arange(6).reshape(2, 3).astype(code) for code in PLAIN_TYPES}
    return arrays | {"": np.array(2.5), "näme": np.zeros((0, 3), "f4")}


def test_reads_what_upstream_writes(path):
    peer("safetensors.numpy").save_file(varied_arrays(), path, {"by": "upstream"})
    arrays = safetensors.open(path)
    assert_same(arrays, varied_arrays())
    assert arrays.metadata == {"by": "upstream"}


@pytest.mark.parametrize("order", "<>")
def test_upstream_reads_what_we_write(path, order):
    wanted = varied_arrays()
    given = {n: a.astype(a.dtype.newbyteorder(order), order="F") for n, a in wanted.items()}
    safetensors.save(path, given, {"by": "läymap"})
    assert_same(peer("safetensors.numpy").load_file(path), wanted)
    assert peer("safetensors").safe_open(path, "np").metadata() == {"by": "läymap"}
    assert all(view.flags.aligned for view in safetensors.open(path).values())


def test_lazy_and_streamed_arrays_are_saved(path):
    class Squares(LazyArray):
        shape, dtype = (4,), np.dtype(">i4")

        def _decode(self, ids):
            return (ids**2).astype(self.dtype)

    blocks = (np.full(3, row, ">f8") for row in range(2))
    safetensors.save(path, {"lazy": Squares(), "rows": Streamed((2, 3), np.dtype(">f8"), blocks)})
    found = {name: view.tolist() for name, view in safetensors.open(path).items()}
    assert found == {"lazy": [0, 1, 4, 9], "rows": [[0, 0, 0], [1, 1, 1]]}


@pytest.mark.parametrize(
    ("arrays", "metadata", "message"),
    [
        ({"a": np.zeros(1, "c16")}, None, "cannot store"),
        ({"a": np.array(["text"])}, None, "cannot store"),
        ({"__metadata__": np.zeros(1)}, None, "name of a tensor"),
        ({1: np.zeros(1)}, None, "name of a tensor"),
        ({"\ud800": np.zeros(1)}, None, "Unicode"),
        ({}, {"step": 1}, "strings"),
        ({"a": Streamed((3,), np.dtype("f4"), [np.zeros(2)])}, None, "add up"),
    ],
)
def test_what_cannot_be_stored_publishes_nothing(path, arrays, metadata, message):
    with pytest.raises(laymap.FormatError, match=message):
        safetensors.save(path, arrays, metadata)
    assert not path.exists()


@pytest.mark.parametrize("name", SMALL_FLOATS)
def test_small_floats_keep_their_type(path, name):
    wanted = np.array([0.5, 1, 2], getattr(ml_dtypes, name))
    safetensors.save(path, {"a": wanted})
    assert_same(safetensors.open(path), {"a": wanted})


@pytest.mark.peers
@pytest.mark.parametrize("name", SMALL_FLOATS)
def test_small_floats_mean_what_they_do_in_torch(path, name):
    torch = peer("torch")
    wanted = torch.arange(256, dtype=torch.uint8).view(getattr(torch, name))
    peer("safetensors.torch").save_file({"a": wanted}, path)
    np.testing.assert_array_equal(safetensors.open(path)["a"].astype("f4"), wanted.float().numpy())


def test_packed_types_are_bytes_and_survive_conversion(path, tmp_path, command):
    header = {"a": entry("F4", [2, 2], 0, 2), "b": entry("F6_E2M3", [4], 2, 5)}
    path.write_bytes(file_bytes(header, b"12345"))
    assert command("convert", path, tmp_path / "copy")[0] == 0
    copy = safetensors.open(tmp_path / "copy")
    assert [bytes(view) for view in copy.values()] == [b"12", b"345"]
    assert [(own.code, own.shape) for own in copy.entries.values()] == [
        ("F4", (2, 2)),
        ("F6_E2M3", (4,)),
    ]


@pytest.mark.parametrize(
    ("header", "body"),
    [
        (b"{}", b""),
        (b' {"a":' + BYTE + b"}\n", b"x"),
        ({"__metadata__": None}, b""),
        ({"a": entry("U8", [], 0, 1) | {"unknown": 1}}, b"x"),
        ({"b": entry("U8", [1], 0, 1), "a": entry("F32", [0, 9], 0, 0)}, b"x"),
        (b"{}".ljust(ord("{")), b""),
    ],
)
def test_odd_but_valid_files_open_as_upstream_does(path, header, body):
    path.write_bytes(file_bytes(header, body))
    assert_same(laymap.open(path), peer("safetensors.numpy").load_file(path))


@pytest.mark.parametrize(
    ("header", "body", "message"),
    [
        (b"", b"", "not valid JSON"),
        (b"\xef\xbb\xbf{}", b"", "not valid JSON"),
        (b'{"\xff":1}', b"", "not valid JSON"),
        pytest.param(b"[" * 100_000, b"", "not valid JSON", id="deep"),
        (b"[]", b"", "not a JSON object"),
        ({"a": 1}, b"", "not a JSON object"),
        ({"__metadata__": {"a": 1}}, b"", "strings"),
        ({"a": {"dtype": "U8"}}, b"", "a shape"),
        ({"a": entry("u8", [1], 0, 1)}, b"x", "'u8' is none of"),
        ({"a": entry(["U8"], [1], 0, 1)}, b"x", "a dtype"),
        ({"a": entry("U8", [1.0], 0, 1)}, b"x", "integers"),
        ({"a": entry("U8", [True], 0, 1)}, b"x", "integers"),
        ({"a": entry("U8", [-1, -1], 0, 1)}, b"x", "integers"),
        ({"a": entry("U8", 1, 0, 1)}, b"x", "a shape"),
        ({"a": entry("U8", [2**62, 2**62, 0], 0, 0)}, b"", "no array"),
        ({"a": entry("F4", [1], 0, 1)}, b"x", "4 bits"),
        ({"a": entry("F32", [1], 0, 1)}, b"x", "32 bits"),
        ({"a": entry("U8", [1], 1, 2)}, b"xx", "gap"),
        ({"a": entry("U8", [1], 0, 1), "b": entry("U8", [1], 0, 1)}, b"x", "overlaps"),
        ({"a": entry("U8", [1], 0, 1)}, b"xx", "bytes follow"),
        ({"a": entry("U8", [2**60], 0, 2**60)}, b"x", "cut short"),
    ],
)
def test_we_refuse_what_upstream_refuses(path, header, body, message):
    path.write_bytes(file_bytes(header, body))
    with pytest.raises(laymap.FormatError, match=message) as caught:
        safetensors.open(path)
    assert caught.value.path == str(path)
    with pytest.raises(peer("safetensors").SafetensorError):
        peer("safetensors").safe_open(path, "np")


def test_a_header_padded_with_nuls_opens(path):
    path.write_bytes(file_bytes(b'{"a":' + BYTE + b"}\0\0\0", b"x"))
    assert bytes(laymap.open(path)["a"]) == b"x"


def test_repeated_names_and_huge_headers_are_refused(path):
    path.write_bytes(file_bytes(b'{"a":' + BYTE + b',"a":' + BYTE + b"}", b"x"))
    assert "'a' twice" in laymap.check(path)[0]
    path.write_bytes(struct.pack("<Q", 10**8 + 1) + b"{}")
    assert "at most 100,000,000" in laymap.check(path)[0]


@pytest.mark.parametrize(
    "shard", ["../a.safetensors", "/a.safetensors", "x/../../a", "..\\a", "C:a", "", "a\0", 1]
)
def test_a_shard_cannot_lie_outside_the_folder(tmp_path, shard):
    index = build_sharded(tmp_path, "<")
    index.write_text(json.dumps({"weight_map": {"a": shard}}))
    with pytest.raises(laymap.FormatError, match="inside its folder"):
        safetensors.open(index)


@pytest.mark.parametrize(
    ("weight_map", "message"),
    [
        ({"a": "c.safetensors"}, "is missing"),
        ({"a": "."}, "is missing"),
        ({"a": "b.safetensors"}, "lacks the tensor 'a'"),
        (None, "weight_map is not"),
    ],
)
def test_an_index_must_match_its_shards(tmp_path, weight_map, message):
    build_sharded(tmp_path, "<").write_text(json.dumps({"weight_map": weight_map}))
    with pytest.raises(laymap.FormatError, match=message):
        safetensors.open(tmp_path)


def test_check_reports_a_tensor_that_the_index_omits(tmp_path):
    build_sharded(tmp_path, "<")
    safetensors.save(tmp_path / "a.safetensors", {"a": [1], "stray": [2]})
    (problem,) = laymap.check(tmp_path)
    assert "'stray'" in problem


def test_a_hub_cache_of_links_opens_and_pickles(tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshot"
    blobs.mkdir()
    snapshot.mkdir()
    build_sharded(blobs, "<")
    for number, file in enumerate(list(blobs.iterdir())):
        (snapshot / file.name).symlink_to(file.rename(blobs / str(number)))
    for path in (snapshot, snapshot / "model.safetensors.index.json"):
        assert bytes(pickle.loads(pickle.dumps(laymap.open(path)))["b"]) == b"bb"


def test_a_folder_in_doubt_is_refused(tmp_path):
    build_sharded(tmp_path, "<").unlink()
    with pytest.raises(laymap.FormatError, match="name the file"):
        safetensors.open(tmp_path)
    (tmp_path / "b.safetensors").unlink()
    assert list(safetensors.open(tmp_path)) == ["a"]
    (tmp_path / "a.safetensors").rename(tmp_path / "model-00001-of-00002.safetensors")
    with pytest.raises(laymap.FormatError, match="no index"):
        safetensors.open(tmp_path)


@pytest.mark.peers
def test_whisper_tiny_equals_what_upstream_loads():
    path = peer("huggingface_hub").hf_hub_download("openai/whisper-tiny", "model.safetensors")
    arrays = laymap.open(path)
    assert len(arrays) == 167
    assert_same(arrays, peer("safetensors.numpy").load_file(path))
