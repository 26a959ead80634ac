import hashlib
import struct

import numpy as np
import pytest

import laymap
from laymap.arrays import dtype_named
from laymap.formats import onnx, safetensors
from tests.conformance.samples.onnx import external, model, node, tensor
from tests.protobuf import field
from tests.support import expected, peer, reference

both_paths = pytest.mark.parametrize("mmap", [True, False], ids=["mapped", "read"])

ONE = field(9, struct.pack("<f", 1))


@pytest.fixture
def written(tmp_path):
    def write(*graph):
        (tmp_path / "model.onnx").write_bytes(model(*graph))
        return tmp_path / "model.onnx"

    return write


def facts_of(array):
    digest = hashlib.sha256(array.tobytes()).hexdigest()
    return {"dtype": array.dtype.name, "shape": list(array.shape), "sha256": digest}


@both_paths
def test_the_reference_files(mmap):
    files = expected("models/expected.json")["files"]
    files = {name: facts for name, facts in files.items() if facts.get("kind") == "onnx"}
    assert len(files) == 10
    for name, facts in files.items():
        path = reference(f"models/{name}")
        if "refuse" in facts:
            cause = "cut short" if facts["refuse"] == "truncated" else "model.onnx.data' is missing"
            pytest.raises(laymap.FormatError, laymap.open, path, mmap=mmap).match(cause)
            continue
        arrays = laymap.open(path, mmap=mmap)
        assert arrays.metadata == facts["metadata"] and list(arrays) == list(facts["arrays"])
        for key, wanted in facts["arrays"].items():
            array = arrays[key]
            if "values" in wanted:
                assert array.tolist() == wanted["values"]
                continue
            if "packed" in wanted:
                assert facts_of(array) == wanted["packed"]
                array = np.asarray(arrays.dequantized(key)).astype(dtype_named(wanted["dtype"]))
            assert facts_of(array).items() <= wanted.items(), (name, key)
            if mmap and wanted["stored"] in ("raw_data", "external"):
                assert isinstance(arrays[key], np.memmap)


@pytest.mark.parametrize(
    ("stored", "words"),
    [
        (tensor("w", 1, [2], ONE), "expected 8 bytes for the shape \\(2,\\), found 4"),
        (tensor("w", 1, [2]), "expected 8 bytes"),
        (tensor("w", 1, [-1, -1], ONE), "no negative size"),
        (tensor("w", 1, [0, 2**62, 2**62]), "no array can have"),
        (tensor("w", 99, [1], ONE), "data type 99"),
        (tensor("w", 1, [1], ONE, field(3, field(1, 0))), "segments"),
        (tensor("w", 7, [3], field(7, 1, 2)), "expected 24 bytes"),
        (tensor("w", 8, [2], field(6, "a")), "expected 2 strings"),
        (tensor("w", 1, [1], external(location="../data")), "inside its folder"),
        (tensor("w", 1, [1], external(location="/data")), "inside its folder"),
        (tensor("w", 1, [1], external(offset=0)), "inside its folder"),
        (tensor("w", 1, [1], external(location="model.onnx", offset="-4")), "decimal offset"),
        (tensor("w", 1, [1], external(location="model.onnx", length=8)), "expected 4 bytes"),
        (tensor("w", 1, [1], external(location="model.onnx", offset=999)), "cut short"),
    ],
)
def test_a_bad_tensor_is_named(written, stored, words):
    with pytest.raises(laymap.FormatError, match=rf"model\.onnx: tensor 'w'.*{words}"):
        dict(onnx.open(written(field(5, stored))))


def test_only_the_values_of_constants_are_listed(written):
    value = field(5, tensor("ignored", 1, [], ONE))
    path = written(
        node("Constant", "k", "value", value),
        node("Constant", 'größe "1"', "value", value),
        field(1, field(2, "own"), field(4, "Constant"), field(5, value), field(7, "com.example")),
        node("ConstantOfShape", "fill", "value", value),
        node("Custom", "out", "bodies", *[field(11, node("Constant", "k", "value", value))] * 2),
        node("Search", "ids", "decoder", field(6, value), field(20, 5)),
    )
    assert list(onnx.open(path)) == [
        "k",
        'größe "1"',
        "out/bodies/0/k",
        "out/bodies/1/k",
        "ids/decoder/ignored",
    ]


def test_equal_constants_are_views_of_their_own_bytes(written):
    value = field(5, tensor("", 1, [], ONE))
    path = written(*(node("Constant", name, "value", value) for name in ("a", "bb", "c")))
    arrays = onnx.open(path, writable=True)
    arrays["bb"][...] = 5
    assert {name: float(array) for name, array in arrays.items()} == {"a": 1, "bb": 5, "c": 1}


def test_deep_subgraphs_are_refused(written):
    graph = field(5, tensor("w", 1, [], ONE))
    for _ in range(64):
        graph = node("If", "y", "g", field(6, graph))
    assert list(onnx.open(written(graph))) == ["y/g/" * 64 + "w"]
    pytest.raises(laymap.LimitError, onnx.open, written(node("If", "y", "g", field(6, graph))))


def test_external_data_past_4_gib_beside_a_link(written, tmp_path):
    blob = written(field(5, tensor("w", 1, [1], external(location="./data", offset=2**32 + 1))))
    (snapshot := tmp_path / "snapshot").mkdir()
    with open(tmp_path / "blob", "wb") as file:
        file.seek(2**32 + 1)
        file.write(struct.pack("<f", 2.5))
    (snapshot / "linked.onnx").symlink_to(blob)
    (snapshot / "data").symlink_to(tmp_path / "blob")
    for path in (snapshot, snapshot / "linked.onnx"):
        assert laymap.open(path)["w"].tolist() == [2.5]


def test_rows_of_packed_values_start_inside_a_byte(written):
    arrays = onnx.open(written(field(5, tensor("w", 22, [2, 3], field(9, b"\x21\xf3\x87")))))
    assert arrays.dequantized("w")[[1, 0]].tolist() == [[-1, 7, -8], [1, 2, 3]]


def test_info_check_and_convert_on_a_real_model(command, tmp_path):
    path, target = reference("models/onnx/silero_vad.onnx"), tmp_path / "vad.safetensors"
    assert command("check", path)[0] == command("convert", path, target)[0] == 0
    assert "341" in command("info", path)[1]
    ours, converted = onnx.open(path), safetensors.open(target)
    assert {k: facts_of(v) for k, v in converted.items()} == {k: facts_of(ours[k]) for k in ours}


@pytest.mark.peers
@both_paths
def test_a_real_voice_equals_what_onnx_reads(mmap):
    package = peer("onnx")
    name = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    path = peer("huggingface_hub").hf_hub_download("rhasspy/piper-voices", name)
    graph = package.load(path).graph
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    tensors |= {n.output[0]: n.attribute[0].t for n in graph.node if n.op_type == "Constant"}
    arrays = onnx.open(path, mmap=mmap)
    assert list(arrays) == list(tensors) and len(tensors) > 1000
    for name, stored in tensors.items():
        assert facts_of(arrays[name]) == facts_of(package.numpy_helper.to_array(stored)), name
