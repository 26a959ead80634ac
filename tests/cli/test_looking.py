"""`info`, `get` and `diff`, and what a terminal shows meanwhile."""

import json
import os
import subprocess
import sys
import warnings
from importlib.metadata import version

import ml_dtypes
import numpy as np
import pytest

from laymap.formats import safetensors
from laymap.layout import Layout, array, layout, u8
from tests.conformance.catalogue import SAMPLES
from tests.conformance.samples.pytorch import dict_of, plain, tensor, write_zip
from tests.formats.recordio.files import write
from tests.support import peer


@pytest.fixture
def model(tmp_path):
    arrays = {
        f"encoder.layers.{n}.{'x' * 70}.weight": np.ones((2, 3), np.float32) for n in range(40)
    }
    arrays |= {"head.bias": np.arange(4).astype(ml_dtypes.bfloat16), "steps": np.int64([2**60])}
    safetensors.save(tmp_path / "model.safetensors", arrays, {"note": "word " * 200})
    return tmp_path / "model.safetensors"


@pytest.mark.parametrize("name", [*(n for n in SAMPLES if SAMPLES[n].detected), "en-us", "large"])
def test_info_fits_a_screen(name, model, tmp_path, command, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    (folder := tmp_path / "sample").mkdir()
    if name == "en-us":
        model = peer("pocketsphinx").get_model_path("en-us/en-us")
    lines = command("info", SAMPLES[name].build(folder, "<") if name in SAMPLES else model)[
        1
    ].splitlines()
    assert 3 < len(lines) <= 35 and max(map(len, lines)) <= 80


def test_info_groups_arrays_and_gives_the_byte_map_on_request(model, command):
    assert "40       240  F32" in command("info", model)[1]
    assert command("info", model, "--byte-map")[1].count(".weight") == 40


def test_a_shell_may_expand_the_glob(tmp_path, command):
    paths = [write(tmp_path / f"{name}.rec", [b"x"]) for name in "ab"]
    assert json.loads(command("info", *paths, "--json")[1])["records"] == 2
    assert command("check", *paths)[0] == 0


def test_get_an_array_a_field_or_a_record(model, tmp_path, command):
    assert command("get", model, "head.bias[1:3]")[1] == "bfloat16 (2,)\n[1 2]\n"
    assert command("get", model, "head.bias", tmp_path / "bias.npy")[0] == 0
    assert np.load(tmp_path / "bias.npy").tolist() == [0, 1, 2, 3]
    assert command("get", model, "head.bias", tmp_path / "bias.npy")[0] == 2
    sphinx = peer("pocketsphinx").get_model_path("en-us/en-us")
    assert command("get", sphinx, "mdef.n_sen", "--json")[1] == "5126\n"
    for name in ("nothing", "save", "_parts", "mdef.__class__", "means[9]"):
        assert command("get", sphinx, name)[0] == 2
    records = write(tmp_path / "a.rec", [b"one", b"two"], ["a", "b"])
    assert command("get", records, "1")[1] == command("get", records, "b", "--key")[1] == "two"
    assert command("get", records, "2")[0] == 2


def test_diff_says_which_arrays_differ_and_by_how_much(model, tmp_path, command):
    arrays = dict(safetensors.open(model))
    first, second, third, *_ = (name for name in arrays if name.startswith("encoder"))
    safetensors.save(tmp_path / "same", arrays)
    assert command("diff", model, tmp_path / "same")[:2] == (0, "all 42 arrays are the same\n")
    arrays |= {first: arrays[first] + np.float32([0, 0, 0.5]), second: arrays[second].T}
    arrays |= {third: arrays[third].astype(np.float16), "steps": np.int64([2**60 + 1])}
    del arrays["head.bias"]
    safetensors.save(tmp_path / "other", arrays)
    code, out, _ = command("diff", model, tmp_path / "other", "--json")
    assert code == 1
    assert {row["name"]: tuple(row.values())[1:3] for row in json.loads(out)["differences"]} == {
        first: ("values, of 6", 2),
        second: ("shape (2, 3), then (3, 2)", None),
        third: ("type float32, then float16", 0),
        "steps": ("values, of 1", 1),
        "head.bias": ("only in the first", None),
    }
    assert 0.5 in [row["largest"] for row in json.loads(out)["differences"]]


def test_version(command):
    assert command("--version")[:2] == (0, f"laymap {version('laymap')}\n")


def in_terminal(*arguments):
    pty = pytest.importorskip("pty")
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "laymap", *map(str, arguments)]
    environment = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(command, stdout=theirs, stderr=theirs, env=environment):
        os.close(theirs)
        shown = b""
        try:
            while block := os.read(ours, 1 << 16):
                shown += block
        except OSError:  # Linux's way of saying that the other side closed.
            pass
    os.close(ours)
    return shown


def test_a_terminal_gets_a_percentage_a_rate_and_no_control_characters(model, tmp_path):
    shown = in_terminal("prefetch", model)
    assert b"100%" in shown and b"iB/s" in shown
    shown = in_terminal("get", write(tmp_path / "a.rec", [b"\x1b]0;title\x07"]), 0)
    assert b"0000  1b 5d 30 3b" in shown and b".]0;title." in shown and b"\x1b]0;" not in shown
    shown = in_terminal("get", write(tmp_path / "b.rec", ["naïve ".encode() * 500]), 0)
    assert "naïve naïve".encode() in shown and b"(3,500 bytes)" in shown


def test_info_samples_every_kind_of_record_where_kinds_take_turns(tmp_path, command):
    records = write(tmp_path / "a.rec", [b"1", b"123456789"] * 40_000)
    sizes = json.loads(command("info", records, "--json")[1])["payload_bytes"]
    assert (sizes["min"], sizes["max"]) == (1, 9) and sizes["mean"] == pytest.approx(5, abs=0.2)


def test_get_an_empty_array_of_very_many_rows(tmp_path, command):
    safetensors.save(tmp_path / "a.safetensors", {"a": np.empty((1 << 48, 0), np.float32)})
    assert command("get", tmp_path / "a.safetensors", "a", "--json")[:2] == (0, "[]\n")
    assert command("get", tmp_path / "a.safetensors", "a")[0] == 0


def differences_of(command, *paths):
    rows = json.loads(command("diff", *paths, "--json")[1])["differences"]
    return [(row["name"], row["changed"], row["largest"]) for row in rows]


@pytest.mark.parametrize(
    ("first", "second", "changed", "largest"),
    [
        (np.int64([2**60, 5]), np.int64([2**60 + 1, 5]), 1, 1),
        (np.int8([-128, 3]), np.uint8([255, 1]), 2, 383),
        (np.float32([1, np.nan]), np.float32([np.nan, np.nan]), 1, "Infinity"),
        (np.frombuffer(b"abcd", "V2"), np.frombuffer(b"abce", "V2"), 1, None),
        (np.zeros(2, [("a", "f4")]), np.zeros(2, [("b", "f4")]), 2, None),
        (np.array(["cat", "dog"]), np.array(["cat", "dogs"]), 1, None),
    ],
)
def test_diff_takes_every_type(tmp_path, command, first, second, changed, largest):
    np.save(tmp_path / "a.npy", first)
    np.save(tmp_path / "b.npy", second)
    assert differences_of(command, *sorted(tmp_path.glob("*.npy"))) == [("", changed, largest)]


def test_numpy_arrays_in_a_checkpoint_are_compared_converted_and_found(tmp_path, command):
    for name, mean in (("a.pt", [0, 1]), ("b.pt", [0, np.inf])):
        settings = plain({"lr": 0.1, "mean": np.float32(mean), "tag": b"x"})
        write_zip(tmp_path / name, dict_of(weight=tensor(), cfg=settings))
    first, second = tmp_path / "a.pt", tmp_path / "b.pt"
    assert differences_of(command, first, second) == [("cfg.mean", 1, "Infinity")]
    assert json.loads(command("get", second, "cfg.mean", "--json")[1]) == [0, "Infinity"]
    assert command("convert", first, tmp_path / "a.safetensors")[0] == 0
    kept = safetensors.open(tmp_path / "a.safetensors").metadata["cfg"]
    assert json.loads(kept) == {"lr": 0.1, "mean": [0, 1], "tag": "x"}
    assert command("diff", first, tmp_path / "a.safetensors")[0] == 0
    for name in ("out.bin", "out.ckpt"):
        assert command("convert", first, tmp_path / name)[0] == 2


def test_get_writes_only_npy_under_that_suffix(model, tmp_path, command):
    assert command("get", model, "steps[0]", tmp_path / "one.npy")[0] == 0
    assert np.load(tmp_path / "one.npy") == 2**60
    assert command("get", model, "note", tmp_path / "note.npy")[0] == 2
    assert "out of bounds" in command("get", model, "steps[9]")[2]


def test_several_models_are_checked_and_prefetched_each(model, tmp_path, command):
    np.save(other := tmp_path / "b.npy", np.array([(np.nan, 1)], [("x", "f4"), ("n", "i4")]))
    code, out, _ = command("check", model, other)
    assert code == 1 and out.count("\n") == 1 and "b.npy" in out and "NaN" in out
    fetched = json.loads(command("prefetch", model, other, "--json")[1])["bytes"]
    assert fetched == model.stat().st_size + other.stat().st_size


@pytest.mark.peers
def test_quantised_and_packed_tensors_of_torch(tmp_path, command):
    torch, upstream = peer("torch"), peer("safetensors.torch")
    packed = torch.arange(8, dtype=torch.uint8).reshape(2, 4).view(torch.float4_e2m1fn_x2)
    for name, scale in (("a.pt", 0.5), ("b.pt", 1)):
        with warnings.catch_warnings(action="ignore"):  # Torch deprecates quantised tensors.
            one = torch.quantize_per_tensor(torch.tensor(2.0 * scale), scale, 3, torch.quint8)
            rows = torch.quantize_per_tensor(torch.arange(300.0).view(100, 3), 2, 0, torch.quint8)
            torch.save({"one": one, "rows": rows, "packed": packed}, tmp_path / name)
    assert differences_of(command, tmp_path / "a.pt", tmp_path / "b.pt") == [("one", 1, 1)]
    shown = np.array2string(rows.dequantize().numpy(), threshold=0)
    assert command("get", tmp_path / "a.pt", "rows")[1] == f"float32 (100, 3)\n{shown}\n"
    assert command("convert", tmp_path / "a.pt", converted := tmp_path / "a.safetensors")[0] == 0
    assert upstream.load_file(converted)["packed"].view(torch.uint8).equal(packed.view(torch.uint8))
    assert differences_of(command, tmp_path / "a.pt", converted) == [("one", 0, 0), ("rows", 0, 0)]


@pytest.mark.peers
def test_4_bit_floats_that_end_inside_a_byte_convert_decoded(tmp_path, command):
    onnx, values = peer("onnx"), np.full((3, 5), 1.5, ml_dtypes.float4_e2m1fn)
    graph = onnx.helper.make_graph([], "g", [], [], [onnx.numpy_helper.from_array(values, "w")])
    onnx.save(onnx.helper.make_model(graph), tmp_path / "a.onnx")
    assert command("convert", tmp_path / "a.onnx", tmp_path / "a.safetensors")[0] == 0
    loaded = peer("safetensors.numpy").load_file(tmp_path / "a.safetensors")
    assert loaded["w"].tolist() == values.tolist()


def test_get_takes_indexes_after_a_key(tmp_path, command):
    (tmp_path / "a.ark").write_text("u.1 4 5 6\nu.1[0] 7 8\n")
    assert command("get", tmp_path / "a.ark", "u.1[2]", "--key")[1] == "6\n"
    assert command("get", tmp_path / "a.ark", "u.1[0]", "--key")[1] == "int32 (2,)\n[7 8]\n"


@layout
class Clip(Layout):
    label: int = u8()
    count: int = u8()
    samples: np.ndarray = array(np.int8, count)


def test_extract_frames_of_a_layout(tmp_path, command):
    (tmp_path / "a.bin").write_bytes(bytes([7, 2, 1, 2, 9, 1, 5]))
    options = ["--layout", f"{__name__}:Clip", "--records"]
    assert command("extract", tmp_path / "a.bin", tmp_path / "out", *options)[0] == 0
    assert np.load(tmp_path / "out/0.samples.npy").tolist() == [1, 2]
    assert (tmp_path / "out/1.label.json").read_text() == "9\n"
