import json
import pickle
import struct

import numpy as np
import pytest

import laymap
from laymap.formats import nntrainer
from laymap.formats.nntrainer import Rule, Sizes, Weight
from tests.support import peer


def dense(name, unit=4, more=""):
    return f"[{name}]\ntype = fully_connected\nunit = {unit}\n{more}\n"


def floats(count):
    return np.arange(count, dtype="<f4").tobytes()


COUNTERS = struct.pack("<2I", 3, 70)
SHARING = dense("a") + dense("m") + dense("b", more="shared_from = a")


@pytest.mark.parametrize(
    ("tail", "epoch", "has_state"),
    [
        (b"", None, False),
        (b"adam", None, False),
        (COUNTERS, 3, False),
        (b"adam" + COUNTERS, 3, False),
        (b"adam" + floats(40) + COUNTERS, 3, True),
    ],
)
def test_known_tails(ini, write, tail, epoch, has_state):
    model = nntrainer.open_model(ini(dense("a")), write("net.bin", floats(20) + tail))
    assert (model.epoch, model.iteration) == (epoch, epoch and 70)
    assert (model.adam is not None, model.extra) == (has_state, None)


@pytest.mark.parametrize("tail", [b"x", bytes(4), bytes(12), b"adam1234", b"adam" + bytes(100)])
def test_another_tail_is_refused_unless_allowed(ini, write, tail):
    paths = ini(dense("a")), write("net.bin", floats(20) + tail)
    with pytest.raises(
        laymap.FormatError, match=rf"80 bytes.* {80 + len(tail)};.*allow_extra=True"
    ):
        nntrainer.open_model(*paths)
    model = nntrainer.open_model(*paths, allow_extra=True)
    assert (model.extra.tobytes(), model.epoch) == (tail, None)


@pytest.mark.parametrize("copies", [2, 5])
@pytest.mark.parametrize("tail", [b"", COUNTERS, b"adam", b"adam" + floats(40) + COUNTERS])
def test_weights_that_were_appended_are_named_as_such(ini, write, tail, copies):
    paths = ini(dense("a")), write("net.bin", (floats(20) + tail) * copies)
    with pytest.raises(laymap.FormatError, match=f"{copies} times the size.*appended"):
        nntrainer.open_model(*paths)


def test_a_distributed_layer_shares_no_weights(ini, write):
    path = ini(dense("a") + dense("b", more="shared_from = a\ndistribute = true"))
    model = nntrainer.open_model(path, write("net.bin", 40))
    assert list(model.weights) == ["a:weight", "a:bias", "b:weight", "b:bias"]
    assert model.weights["b:bias"].ravel().tolist() == [36, 37, 38, 39]


@pytest.mark.parametrize(("scheme", "size"), [(0, 2), (1, 4)])
def test_the_scales_of_qint4_stay_bytes(ini, write, scheme, size):
    scales = struct.pack("<f", 0.05)[:size]  # As float16, the first two bytes are -19.2.
    data = struct.pack("<H", scheme) + bytes(range(32)) + scales + floats(16)
    path = ini(dense("a", 16, "weight_dtype = QINT4"))
    model = nntrainer.open_model(path, write("net.bin", data))
    weight = model.weights["a:weight"]
    assert (weight.scales.dtype, weight.scales.tobytes()) == (np.uint8, scales)
    assert weight.values.tolist() == list(range(32))
    assert model.weights["a:bias"].ravel().tolist() == list(range(16))


def test_a_short_file_is_refused_with_both_sizes(ini, write):
    with pytest.raises(laymap.TruncatedError, match=r"a:bias.* 80 bytes and the file has 76"):
        nntrainer.open_model(ini(dense("a")), write("net.bin", 19), allow_extra=True)


@pytest.mark.parametrize(
    ("tail", "mode", "first"),
    [
        (b"", None, "a:weight"),
        (COUNTERS, None, "m:weight"),
        (b"", "train", "m:weight"),
        (COUNTERS, "inference", "a:weight"),
    ],
)
def test_the_tail_or_the_caller_tells_where_shared_weights_lie(ini, write, tail, mode, first):
    model = nntrainer.open_model(ini(SHARING), write("net.bin", floats(40) + tail), mode=mode)
    assert next(iter(model.weights)) == first
    assert list(pickle.loads(pickle.dumps(model)).weights) == list(model.weights)
    assert model.summary()["parameters"] == 40


def test_the_mode_is_asked_for_only_where_it_matters(ini, write):
    with pytest.raises(laymap.FormatError, match='mode="train"'):
        nntrainer.open_model(ini(SHARING), write("net.bin", 41), allow_extra=True)
    adjacent = ini(dense("a") + dense("b", more="shared_from = a"))
    assert len(nntrainer.open_model(adjacent, write("net.bin", 21), allow_extra=True).weights) == 2
    with pytest.raises(ValueError, match="'train' or 'inference'"):
        nntrainer.open_model(adjacent, write("net.bin", 20), mode="test")


def test_check_finds_values_that_are_not_finite_and_copies_that_differ(ini, write):
    path = ini(dense("a", more="trainable = false") + dense("b", more="shared_from = a"))
    damaged = floats(19) + struct.pack("<f", np.nan)
    problems = laymap.check(path, weights=write("net.bin", floats(20) + damaged + COUNTERS))
    assert len(problems) == 2
    assert "'a:bias@b': 1 of 4 values are NaN" in problems[0]
    assert "a:bias@b: differs from a:bias" in problems[1]


@pytest.mark.parametrize(("scheme", "scales"), [(0, 1), (1, 3)])
def test_the_stored_scheme_decides_where_later_weights_lie(ini, write, scheme, scales):
    data = struct.pack("<H12b", scheme, *range(-6, 6)) + floats(scales) + floats(3)
    model = nntrainer.open_model(ini(dense("a", 3, "weight_dtype = qint8")), write("net.bin", data))
    weight = model.weights["a:weight"]
    assert weight.values[0, 0, 0].tolist() == [-6, -5, -4]
    assert (weight.scales.shape, weight.zero_points) == ((scales,), None)
    assert model.weights["a:bias"].ravel().tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("dtype", "cause"), [("QINT8", "at most 1"), ("BCQ", "not known"), ("Q4_0", "blocks of 32")]
)
def test_quantised_weights_of_no_known_layout_are_refused(ini, write, dtype, cause):
    with pytest.raises(laymap.FormatError, match=cause):
        nntrainer.open_model(
            ini(dense("a", more=f"weight_dtype = {dtype}")), write("net.bin", b"\7" * 100)
        )


def scale(site):
    return Sizes([site.shape], [Weight("scale", (site["copies"], site.shape[2]))])


def test_a_rule_describes_a_type_of_ones_own(ini, write):
    paths = ini("[s]\ntype = scale\ncopies = 2\n" + dense("a", 1)), write("net.bin", 13)
    with pytest.raises(laymap.FormatError, match=r"'scale' is unknown.*rules="):
        nntrainer.open_model(*paths)
    model = nntrainer.open_model(
        *paths, rules={"Scale": Rule(scale, {"copies": nntrainer.positive})}
    )
    assert model.weights["s:scale"].shape == (1, 1, 2, 4)
    assert pickle.loads(pickle.dumps(model)).weights["a:bias"].item() == 12


def test_an_external_backbone_needs_its_shape_from_the_caller_or_the_next_layer(ini, write):
    backbone, weights = "[Net]\nbackbone = net.tflite\n", write("net.bin", 8)
    path = ini(backbone + dense("a", 1))
    with pytest.raises(laymap.FormatError, match=r"\[net\] on line 6.*output_shapes"):
        nntrainer.open_model(path, weights)
    for shape in ("1:1:7", (7,), 7):
        model = nntrainer.open_model(path, weights, output_shapes={"Net": shape})
        assert model.weights["a:weight"].shape == (1, 1, 7, 1)
    with pytest.raises(ValueError, match="no layer"):
        nntrainer.open_model(path, weights, output_shapes={"other": "7"})
    assert nntrainer.open_model(ini(backbone + dense("a", 1, "input_shape = 7")), weights).weights


def test_thousands_of_layers_need_no_recursion(ini, write):
    path = ini("".join(dense(f"l{n}", more="activation = relu") for n in range(3000)))
    model = nntrainer.open_model(path, write("net.bin", 60_000))
    assert model.weights["l2999:bias"].ravel()[-1] == 59_999


def test_open_gives_the_model_if_its_weight_file_exists(write):
    path = write(
        "net.ini", "[Model]\nsave_path = my weights.bin\n" + dense("a", 1, "input_shape=4")
    )
    assert isinstance(laymap.open(path), nntrainer.Graph)
    with pytest.raises(laymap.FormatError, match=r"no file .*my weights.bin.*weights="):
        nntrainer.open_model(path)
    write("my weights.bin", 5)
    assert isinstance(laymap.open(path), nntrainer.Model)


def test_files_of_two_versions_are_not_mixed(ini, write, tmp_path):
    write("part.ini", dense("a"))
    path = ini("[b]\nbackbone = part.ini\n")

    def replace_meanwhile(name):
        path.write_text("[Model]\n")
        return tmp_path / name

    with pytest.raises(laymap.LaymapError, match="changed while"):
        nntrainer.open_model(path, write("net.bin", 20), resolver=replace_meanwhile)


def test_info_lists_layers_with_and_without_weights(ini, write, command):
    path, weights = ini(dense("a", 3)), write("net.bin", 15)
    graph = json.loads(command("info", path, "--json")[1])
    model = json.loads(command("info", path, "--json", "-o", f"weights={weights}")[1])
    assert graph["layers"] == model["layers"]
    assert model["layers"][1] == {
        "name": "a",
        "type": "fully_connected",
        "inputs": ["in"],
        "outputs": ["1:1:3"],
        "parameters": 15,
    }
    assert {row["field"]: row["offset"] for row in model["byte_map"]}["weights[a:bias]"] == 48


def test_convert_flattens_a_graph_and_says_when_weights_are_missing(ini, tmp_path, command):
    path = ini(dense("a"))
    assert command("convert", path, tmp_path / "flat.ini")[0] == 0
    assert laymap.open(tmp_path / "flat.ini").layers == laymap.open(path).layers
    code, _, message = command("convert", path, tmp_path / "net.safetensors")
    assert code == 2 and "weights=FILE" in message


def test_convert_writes_safetensors(ini, write, tmp_path, command):
    path = ini(dense("a", 3, "weight_dtype = QINT8"))
    weights = write("net.bin", struct.pack("<H12bf", 0, *range(12), 0.5) + floats(3))
    target = tmp_path / "net.safetensors"
    assert command("convert", path, target, "-o", f"weights={weights}")[0] == 0
    arrays = peer("safetensors.numpy").load_file(target)
    assert {name: array.ravel().tolist() for name, array in arrays.items()} == {
        "a:weight.scheme": [0],
        "a:weight.values": list(range(12)),
        "a:weight.scales": [0.5],
        "a:bias": [0, 1, 2],
    }
