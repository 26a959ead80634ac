"""Against files that NNTrainer wrote, and against what it and libiniparser made of each input."""

import math

import numpy as np
import pytest

import laymap
from laymap.formats import nntrainer
from laymap.formats.nntrainer import ini
from laymap.storage import Source
from tests.support import expected, reference

DATA = reference("nntrainer")
EXPECTED = expected("nntrainer/expected.json")
DIALECT = expected("nntrainer/dialect.json")
WRITTEN = {name: case for name, case in EXPECTED["generated"].items() if "error" not in case}
REFUSED = {name: case for name, case in EXPECTED["generated"].items() if "error" in case}
SAVED = sorted(path.name for path in (DATA / "generated").glob("*.saved.ini"))

# NNTrainer cannot train these, but their weights can be read.
UNTRAINABLE = {"mlp_no_optimizer.train", "bad_cross_without_softmax.train"}
LOSSES = ("mse", "cross_softmax", "cross_sigmoid")


def entries_of(source):
    """As libiniparser lists them, but with the keys of a repeated section kept together."""
    rows = []
    for name, section in ini.parse(source).items():
        rows += [[name, None]] if section.line else []
        rows += [[f"{name}:{key}", value] for key, value in section.entries.items()]
    return rows


def offsets_of(model):
    rows = [row for row in laymap.byte_map(model) if row.file == model.path]
    return {row.field: (row.offset, row.size) for row in rows}


def assert_same_nodes(graph, nodes):
    """The loss layers of training are left out; `cross` takes the place of an activation."""
    theirs = [node for node in nodes if node["type"] not in LOSSES]
    replaced = {
        f"{node['inputs'][0].removesuffix('(0)')}/activation_realized"
        for node in nodes
        if node["type"].startswith("cross")
    }
    assert [
        (node.name, node.type, list(map(str, node.inputs)), list(map(list, node.outputs)))
        for node in graph.nodes.values()
        if node.name not in replaced
    ] == [
        (node["name"], node["type"], node["inputs"], [shape[1:] for shape in node["out"]])
        for node in theirs
    ]


def assert_same_places(model, weights):
    """Returns our key for each of upstream's weights."""
    keys = []
    for weight in weights:
        twice = weight["name"] in keys
        keys.append(f"{weight['name']}@{weight['layer']}" if twice else weight["name"])
    assert list(model.weights) == keys
    places = offsets_of(model)
    for key, weight in zip(keys, weights, strict=True):
        parts = [place for field, place in places.items() if field.startswith(f"weights[{key}]")]
        assert (parts[0][0], sum(size for _, size in parts)) == (weight["offset"], weight["nbytes"])
        assert list(model.weights[key].shape) == weight["shape"]
    return keys


@pytest.mark.parametrize("name", DIALECT)
def test_the_dialect_is_that_of_libiniparser(name):
    case = DIALECT[name]
    wanted = case.get("entries_4_2_6", case["entries"])
    wanted = {"bom": [["s", None], ["s:a", "1"]], "continuation_eof": None}.get(name, wanted)
    source = Source.from_bytes(case["text"].encode("latin-1"), name)
    if wanted is None:
        with pytest.raises(laymap.FormatError, match="line"):
            ini.parse(source)
        return
    found = [
        [text and text.encode().decode("latin-1") for text in row] for row in entries_of(source)
    ]
    if name == "duplicate_section":
        wanted = sorted(wanted, key=lambda row: row[0][0])
    assert found == wanted


@pytest.mark.parametrize("mmap", [True, False])
@pytest.mark.parametrize("name", WRITTEN)
def test_every_weight_holds_its_marker(name, mmap):
    case = WRITTEN[name]
    folder = DATA / "generated"
    model = nntrainer.open_model(folder / case["ini"], folder / case["bin"], mmap=mmap)
    assert_same_nodes(model.graph, case["nodes"])
    keys = assert_same_places(model, case["weights"])
    for key, weight in zip(keys, case["weights"], strict=True):
        found = model.weights[key]
        if weight["dtype"] in ("FP32", "FP16"):
            assert found.dtype == f"float{weight['dtype'][2:]}"
            marker = 32 * weight["id"] + np.arange(found.size) % 32
            np.testing.assert_array_equal(found.reshape(-1), marker.astype(found.dtype))
        else:
            assert (found.dtype, found.scheme) == (weight["dtype"], weight.get("scheme"))
            stored = [part for name, part in found.parts().items() if name != "scheme"]
            assert {byte for part in stored for byte in part.tobytes()} == {weight["id"]}

    places = offsets_of(model)
    assert ("tag" in places) == case["adam_tag"]
    assert places.get("epoch", [None])[0] == case.get("counters_offset")
    assert model.epoch == model.iteration == (0 if "epoch" in places else None)
    moments = case.get("adam", [])
    assert list(model.adam or ()) == [moment["name"] for moment in moments[::2]]
    ids = {weight["name"]: weight["id"] for weight in case["weights"]}
    for moment in moments:
        found = model.adam[moment["name"]][moment["moment"] - 1]
        assert found.shape == model.weights[moment["name"]].shape
        assert (found == -(ids[moment["name"]] + moment["moment"] / 4)).all()
    assert not list(model.problems())


@pytest.mark.parametrize("name", sorted(REFUSED.keys() - UNTRAINABLE))
def test_what_upstream_refuses_is_refused(name):
    path = DATA / "generated" / REFUSED[name]["ini"]
    weights = DATA / "generated/mlp_sgd.train.bin"
    if name == "bad_backbone_external.train":
        # Upstream was built without TensorFlow Lite. No layer follows, so no shape is needed.
        assert not nntrainer.open_model(path, weights, allow_extra=True).weights
        return
    with pytest.raises(laymap.FormatError) as caught:
        nntrainer.open_model(path, weights, allow_extra=True)
    assert caught.value.path.endswith(".ini")
    assert (caught.value.line and caught.value.field) or name.startswith(("bad_no_m", "bad_no_l"))


@pytest.mark.parametrize("name", sorted(UNTRAINABLE))
def test_a_graph_that_only_cannot_be_trained_opens(name):
    assert laymap.check(DATA / "generated" / REFUSED[name]["ini"]) == []


@pytest.mark.parametrize("name", SAVED)
def test_an_ini_that_upstream_saved_opens_and_is_saved_byte_for_byte(name, tmp_path):
    path = DATA / "generated" / name
    case = WRITTEN[name.removesuffix(".saved.ini")]
    nntrainer.open_graph(path).save(tmp_path / name)
    if name.startswith("mol_attention"):  # The one key that upstream spells with capitals.
        assert nntrainer.open_graph(tmp_path / name).layers == nntrainer.open_graph(path).layers
    else:
        assert (tmp_path / name).read_bytes() == path.read_bytes()
    if name.startswith("shape_ops"):  # Saved without its kernel; upstream cannot load it either.
        with pytest.raises(laymap.FormatError, match="kernel_size is missing"):
            nntrainer.open_model(path, DATA / "generated" / case["bin"])
    else:
        model = nntrainer.open_model(path, DATA / "generated" / case["bin"])
        assert_same_places(model, case["weights"])


@pytest.mark.parametrize("name", EXPECTED["real"])
def test_real_files_parse_and_read_back_after_saving(name, tmp_path):
    path = DATA / "real" / name
    assert entries_of(Source.open(path)) == EXPECTED["real"][name]["entries"]
    graph = nntrainer.open_graph(path)
    graph.save(tmp_path / "saved.ini")
    again = nntrainer.open_graph(tmp_path / "saved.ini")
    assert (again.layers, again.settings) == (graph.layers, graph.settings)


@pytest.mark.parametrize(
    "name",
    [name for name, case in EXPECTED["real"].items() if case.keys() & {"nodes", "after_change"}],
)
def test_real_files_give_upstreams_layout(name, tmp_path, write):
    """Upstream refuses two of these only because the files of their data sets are absent."""
    case = EXPECTED["real"][name]
    case, path = case.get("after_change", case), DATA / "real" / name
    if name.endswith("simple_fc.ini"):
        path = write("net.ini", "[Model]\nbatch_size = 1\n" + path.read_text())
    with (tmp_path / "zeros.bin").open("wb") as file:
        file.truncate(case["weights_end"])
    model = nntrainer.open_model(path, file.name, rules={"output": nntrainer.RULES["identity"]})
    assert_same_places(model, case["weights"])
    assert [(node.name, list(map(list, node.outputs))) for node in model.graph.nodes.values()] == [
        (node["name"], [shape[1:] for shape in node["out"]]) for node in case["nodes"]
    ]


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("Applications/Custom/LayerClient/res/custom_layer_client.ini", "'custom_pow' is unknown"),
        ("Applications/Resnet/res/resnet18.ini", "'output' is unknown"),
        ("Applications/TransferLearning/Draw_Classification/res/Training.ini", "output_shapes="),
        ("test/test_models/models/simple_fc.ini", r"no \[Model\]"),
        ("test/test_models/models/simple_fc_backbone.ini", r"no \[Model\]"),
    ],
)
def test_real_files_that_describe_no_weight_file_say_why(name, cause, write):
    with pytest.raises(laymap.FormatError, match=cause):
        nntrainer.open_model(DATA / "real" / name, write("any.bin", 1))


@pytest.mark.parametrize("name", ["mnist.ini", "mnist_inf.ini"])
def test_the_real_trained_model(name):
    wanted = EXPECTED["real_weights"]["test/test_models/models/model.bin"]
    model = laymap.open(DATA / "real/test/test_models/models" / name)
    assert (model.epoch, model.iteration) == (wanted["epoch"], wanted["iteration"])
    assert list(model.weights) == list(wanted["values"])
    for key, values in wanted["values"].items():
        flat = model.weights[key].reshape(-1)
        assert (flat[0], flat[-1]) == (values["first"], values["last"])
        assert math.fsum(flat) == pytest.approx(values["sum"])
