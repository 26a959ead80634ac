import pickle
import struct
import sys

import numpy as np
import pytest

import laymap
from laymap.formats import gguf, safetensors
from laymap.formats.ggml_types import BLOCK_TYPES
from tests.formats.ggml import files
from tests.support import peer

UNDECODED = ("Q8_1", "Q8_K", "Q1_0", "Q2_0")
DECODED = {id: block for id, block in BLOCK_TYPES.items() if block.code not in UNDECODED}


@pytest.fixture
def saved(tmp_path):
    def save(*arguments, **options):
        (tmp_path / "model.gguf").write_bytes(files.gguf(*arguments, **options))
        return tmp_path / "model.gguf"

    return save


def vector(name):
    return name, (2,), files.F32, struct.pack("<2f", 1, 2)


def finish(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@pytest.mark.parametrize("order", ["LITTLE", "BIG"])
def test_a_file_of_gguf_py_reads_as_in_gguf_py(tmp_path, order):
    upstream, chance = peer("gguf"), np.random.default_rng(0)
    writer = upstream.GGUFWriter(tmp_path / "m.gguf", "demo", endianess=upstream.GGUFEndian[order])
    writer.add_custom_alignment(64)
    writer.add_token_list(["é" * (n % 7) + str(n) for n in range(500)])
    writer.add_token_scores(chance.random(500).tolist())
    for rank, code in enumerate(["f4", "f2", "i1", "i8", "f8"]):
        writer.add_tensor(code, (chance.random((2, 3, 1, 5)[: rank or 1]) * 99).astype(code))
    finish(writer)
    ours, theirs = gguf.open(tmp_path / "m.gguf"), upstream.GGUFReader(tmp_path / "m.gguf")
    assert list(ours) == [tensor.name for tensor in theirs.tensors]
    for tensor in theirs.tensors:
        np.testing.assert_array_equal(ours[tensor.name], tensor.data, strict=True)
    for key in ("tokenizer.ggml.tokens", "tokenizer.ggml.scores"):
        assert list(ours.metadata[key]) == theirs.fields[key].contents()
    assert laymap.check(tmp_path / "m.gguf") == []


@pytest.mark.parametrize("shape", [(3,), (5, 2), (4, 3, 1)], ids=str)
@pytest.mark.parametrize("type_id", DECODED, ids=lambda id: DECODED[id].code)
def test_chosen_rows_decode_as_the_whole_does_in_gguf_py(saved, type_id, shape):
    upstream, block = peer("gguf"), DECODED[type_id]
    kind = upstream.GGMLQuantizationType(type_id)
    assert (kind.name, *upstream.GGML_QUANT_SIZES[kind]) == block[:3]
    stored = np.random.default_rng(0).integers(0, 120, (*shape[:-1], shape[-1] * block.size), "u1")
    whole = upstream.dequantize(stored, kind)
    lazy = gguf.open(saved([], [("w", whole.shape[::-1], type_id, stored.tobytes())])).dequantized(
        "w"
    )
    for index in (slice(None), 1, [len(whole) - 1, 0, 0], slice(0), (..., 2)):
        np.testing.assert_array_equal(lazy[index], whole[index], strict=True)


@pytest.mark.parametrize("type_id", [id for id in DECODED if DECODED[id].n_scales])
def test_check_reports_exactly_the_numbers_that_spoil_a_block(saved, type_id):
    peer("gguf")
    block, outcomes = DECODED[type_id], set()
    for at in {0, 2, 4, block.size - 6, block.size - 4, block.size - 2}:
        content = bytes(at) + struct.pack("<e", np.nan) + bytes(block.size - at - 2)
        path = saved([], [("w", (block.elements,), type_id, content)])
        is_spoilt = bool(np.isnan(gguf.open(path).dequantized("w")).any())
        assert ["scales are NaN" in line for line in laymap.check(path)] == [True] * is_spoilt
        outcomes.add(is_spoilt)
    assert outcomes == {True, False}


def test_big_endian_blocks_decode_or_are_refused(saved):
    peer("gguf")
    tensors = [("a", (32,), files.Q8_0, files.q8_0(0.5, ">")), ("b", (32,), files.Q5_0, bytes(22))]
    model = gguf.open(saved([], tensors, ">"), writable=True)
    for _ in range(2):
        assert model.dequantized("a").tolist() == [n / 2 for n in range(-16, 16)]
    with pytest.raises(laymap.FormatError, match="tensor 'b': Q5_0 has no defined big-endian"):
        model.dequantized("b")[0]


def test_a_type_that_gguf_py_cannot_decode_stops_a_conversion(saved, tmp_path, command):
    peer("gguf")
    code, _, error = command(
        "convert", saved([], [("w", (32,), 9, bytes(36))]), tmp_path / "o.safetensors"
    )
    assert code and "Q8_1" in error and not (tmp_path / "o.safetensors").exists()


def test_only_decoding_needs_the_gguf_package(saved, monkeypatch, command, tmp_path):
    monkeypatch.setitem(sys.modules, "gguf", None)
    path = saved([], [("w", (32, 1), files.Q8_0, files.q8_0(1))])
    assert gguf.open(path)["w"].shape == (1, 34) and laymap.check(path) == []
    with pytest.raises(laymap.LaymapError, match=r"laymap\[gguf\]"):
        gguf.open(path).dequantized("w")[0]
    code, _, error = command("convert", path, tmp_path / "out.safetensors")
    assert code and "laymap[gguf]" in error


def test_commands(saved, tmp_path, command):
    peer("gguf")
    name = files.pair("general.name", files.STRING, "", tail=files.string("demo"))
    path = saved([name], [("w", (32, 2), files.Q8_0, files.q8_0(1) + files.q8_0(2)), vector("b")])
    assert "Q8_0" in command("info", path)[1]
    assert command("prefetch", path)[0] == 0
    assert command("convert", path, tmp_path / "out.safetensors")[0] == 0
    converted = safetensors.open(tmp_path / "out.safetensors")
    assert converted["w"].tolist() == [list(range(-16, 16)), list(range(-32, 32, 2))]
    assert converted.metadata == {"general.name": "demo"}


@pytest.mark.parametrize(
    ("pairs", "tensors", "message"),
    [
        ([files.pair("a", files.BOOL, "B", 1)] * 2, [], "'a' comes twice"),
        ([files.pair("general.alignment", files.U32, "I", 0)], [], "a power of two"),
        ([files.pair("general.alignment", files.U32, "I", 48)], [], "a power of two"),
        ([files.pair("general.alignment", files.ARRAY, "IQ2B", 0, 2, 8, 8)], [], "a power of two"),
        ([files.pair("a", 13, "")], [], "found 13"),
        ([files.pair("a", files.ARRAY, "IQ", files.STRING, 1 << 60)], [], "cut short"),
        ([], [vector("a")] * 2, "two arrays have this name"),
        ([], [("a", (32,), 4, bytes(32))], "type, 4, is retired"),
        ([], [("a", (16, 2), files.Q8_0, bytes(34))], "rows of whole Q8_0 blocks"),
        ([], [("a", (1 << 63, 0), files.F32, b"")], "no array can have"),
    ],
)
def test_refusals(saved, pairs, tensors, message):
    with pytest.raises(laymap.FormatError, match=message):
        gguf.open(saved(pairs, tensors))


def test_nesting_is_bounded(saved):
    levels = struct.pack("<IQ", files.ARRAY, 1) * 10_000
    with pytest.raises(laymap.LimitError, match="nested"):
        gguf.open(saved([files.pair("a", files.ARRAY, "", tail=levels)]))


def test_check_reports_gaps_that_ggml_refuses(saved):
    path = saved([], [vector("a"), vector("b")], gap=32)
    assert gguf.open(path)["b"].tolist() == [1, 2]
    (problem,) = laymap.check(path)
    assert "tensor 'b'" in problem and "back to back" in problem


def test_a_model_that_gguf_py_split_opens_through_links(tmp_path):
    writer = peer("gguf").GGUFWriter(tmp_path / "m.gguf", "demo", split_max_tensors=2)
    for number in range(5):
        writer.add_tensor(f"t{number}", np.full(3, number, np.float32))
    finish(writer)
    (tmp_path / "snapshot").mkdir()
    for number, part in enumerate(sorted(tmp_path.glob("*.gguf"))):
        (tmp_path / "snapshot" / part.name).symlink_to(part.rename(tmp_path / f"blob{number}"))
    for path in (tmp_path / "snapshot", tmp_path / "snapshot/m-00001-of-00003.gguf"):
        model = pickle.loads(pickle.dumps(laymap.open(path)))
        assert [array[0] for array in model.values()] == list(range(5))


def test_a_later_part_and_a_merged_file_open_alone(tmp_path, saved):
    assert list(gguf.open(files.split(tmp_path, [vector("a"), vector("b")])[1])) == ["b"]
    merged = [files.pair(f"split.{key}", files.U16, "H", 0) for key in ("no", "count")]
    assert list(gguf.open(saved(merged, [vector("a")]))) == ["a"]


def test_parts_that_are_mixed_up_or_renamed_are_refused(tmp_path):
    first, second, third = files.split(tmp_path, [vector(name) for name in "abc"])
    second.write_bytes(third.read_bytes())
    with pytest.raises(laymap.FormatError, match=r"00002-of-00003.gguf: split.no: expected 1"):
        gguf.open(first)
    with pytest.raises(laymap.FormatError, match="must end with -00001-of-00003"):
        gguf.open(first.rename(tmp_path / "model.gguf"))
