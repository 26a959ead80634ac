import os
import pickle
import random

import pytest

import laymap
from laymap.formats import nntrainer
from laymap.formats.nntrainer import backbones

DENSE = "type = fully_connected\nunit = 3\n"


def names(graph):
    return [layer.name for layer in graph.layers]


def test_layers_keep_their_properties_and_unknown_types(ini):
    path = ini("[A]\nType = Mine\nSizes = [2, 3]|Mode=Fast\n[b]\n" + DENSE)
    graph = nntrainer.open_graph(path)
    assert names(graph) == ["in", "a", "b"]
    assert graph.layers[1].type == "mine"
    assert graph.layers[1].properties == {"sizes": "2,3", "mode": "Fast"}
    assert graph.layers[2].values == {"unit": 3}
    assert graph.settings == {"model": {"batch_size": "1"}}
    assert [node.outputs for node in graph.nodes.values()] == [((1, 1, 4),), None, None]


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "\ufeff" + text,
        lambda text: text.replace(" ", "\t"),
        lambda text: text.replace("\n", " \t\n\n"),
        lambda text: text.rstrip(),
        lambda text: text.upper(),
        lambda text: "# modèle 模型\n" + text + "# C:\\models\\\n",
    ],
)
def test_text_as_people_save_it(ini, write, change):
    path = ini("[a]\n" + DENSE)
    changed = write("dossier é/模型.ini", change(path.read_text()))
    assert nntrainer.open_graph(changed).layers == nntrainer.open_graph(path).layers


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("[a]\ntype = input\n".encode("utf-16"), "UTF-16"),
        (b"[a]\rtype = input\r", "CR alone"),
        (b"[a]\n\0\0\0", "line 2: holds a NUL"),
        ("[a] # note\ntype = input\n", "not even a comment"),
        ("[a]\ntype = \\\n", "line 2: ends in a backslash"),
        ("[é]\ntype = input\n", "ASCII letter"),
        ("", "no layers"),
    ],
)
def test_other_text_is_refused_with_its_cause(write, content, cause):
    with pytest.raises(laymap.FormatError, match=cause):
        nntrainer.open_graph(write("net.ini", content))


def test_a_last_line_of_one_byte_counts_if_it_continues_another(ini):
    graph = nntrainer.open_graph(ini("[a]\ntype = fully_connected\nunit = 1\\\n2"))
    assert graph.layers[1].values == {"unit": 12}


def test_an_error_names_the_backbones_file_line_section_and_key(ini, write):
    part = write("part.ini", "\n[fc]\ntype = fully_connected\nunits = 3\n")
    with pytest.raises(laymap.FormatError, match="did you mean unit") as caught:
        nntrainer.open_graph(ini("[b]\nbackbone = part.ini\n"))
    assert (caught.value.path, caught.value.line, caught.value.field) == (
        str(part),
        4,
        "[fc] units",
    )


def test_a_backbone_cannot_include_itself_even_through_a_link(ini, write, tmp_path):
    write("part.ini", "[again]\nbackbone = link.ini\n")
    (tmp_path / "link.ini").symlink_to("net.ini")
    with pytest.raises(laymap.FormatError, match=r"itself: net.ini > part.ini > net.ini"):
        nntrainer.open_graph(ini("[b]\nbackbone = part.ini\n"))


def test_a_cycle_is_named(ini):
    with pytest.raises(laymap.FormatError, match=r"cycle.*a > b > a"):
        nntrainer.open_graph(ini(f"[a]\n{DENSE}input_layers = b\n[b]\n{DENSE}"))


def test_deep_nesting_needs_no_recursion(write):
    for depth in range(1500):
        write(f"{depth}.ini", f"[b]\nbackbone = {depth + 1}.ini\n")
    last = write("1500.ini", "[a]\n" + DENSE)
    assert names(nntrainer.open_graph(last.with_name("0.ini"))) == ["a"]


@pytest.mark.parametrize("limit", ["MAX_SECTIONS", "MAX_TEXT_BYTES"])
def test_expansion_stops_at_the_limit(write, monkeypatch, limit):
    monkeypatch.setattr(backbones, limit, 5000)
    for depth in range(40):
        write(f"{depth}.ini", f"[x]\nbackbone = {depth + 1}.ini\n[y]\nbackbone = {depth + 1}.ini\n")
    last = write("40.ini", "")
    with pytest.raises(laymap.LimitError, match="5,000"):
        nntrainer.open_graph(last.with_name("0.ini"))


def test_a_backbone_is_looked_for_beside_a_link_and_then_beside_its_target(ini, write, tmp_path):
    write("real/part.ini", "[a]\n" + DENSE)
    (tmp_path / "link.ini").symlink_to(ini("[b]\nbackbone = part.ini\n", "real/net.ini"))
    assert names(nntrainer.open_graph(tmp_path / "link.ini")) == ["in", "a"]
    write("part.ini", "[mine]\n" + DENSE)
    graph = nntrainer.open_graph(tmp_path / "link.ini")
    assert names(graph) == names(pickle.loads(pickle.dumps(graph))) == ["in", "mine"]


def test_the_caller_can_resolve_paths(ini, write, tmp_path):
    write("store/part.ini", "[a]\n" + DENSE)
    path = ini("[b]\nbackbone = part.ini\n[c]\nbackbone = x.tflite\n")
    graph = nntrainer.open_graph(path, resolver=(tmp_path / "store").joinpath)
    assert names(graph) == ["in", "a", "c"]
    assert graph.layers[2].properties == {"model_path": str(tmp_path / "store/x.tflite")}
    assert pickle.loads(pickle.dumps(graph)).layers == graph.layers


def test_saving_keeps_awkward_values_wherever_the_file_goes(ini, tmp_path):
    path = ini(
        "[a]\nbackbone = 'my #1 [v2]=|.tflite'\n"
        '[b]\ntype = mine\nx = "a;b"\ny = \'"q\\\\\'\n' + "z=" + "z" * 1020 + "\n",
        "a folder/net.ini",
    )
    graph = nntrainer.open_graph(path)
    assert graph.layers[2].properties["y"] == '"q\\'
    graph.save(tmp_path / "saved.ini")
    assert nntrainer.open_graph(tmp_path / "saved.ini").layers == graph.layers


def test_saving_refuses_what_would_not_read_back(ini, tmp_path):
    graph = nntrainer.open_graph(ini("[b]\ntype = mine\nx = '1|#y=2'\n"))
    with pytest.raises(laymap.FormatError, match="cannot express"):
        graph.save(tmp_path / "saved.ini")
    assert os.listdir(tmp_path) == ["net.ini"]


def test_a_backbone_alone_is_sound_but_a_model_with_the_same_layers_is_not(ini, write):
    layers = f"[a]\n{DENSE}input_layers = outside\n"
    assert laymap.check(write("part.ini", layers)) == []
    assert "no layer is named 'outside'" in laymap.check(ini(layers))[0]


def test_a_wrong_model_key_stops_a_model_but_not_its_graph(write):
    path = write("net.ini", f"[Model]\nmodel_tensortype = FP16-FP16\n[a]\n{DENSE}input_shape = 4\n")
    assert names(nntrainer.open_graph(path)) == ["a"]
    with pytest.raises(laymap.FormatError, match="did you mean model_tensor_type"):
        nntrainer.open_model(path, write("net.bin", 15))


def test_check_lists_each_independent_problem(ini):
    path = ini(
        "[a]\ntype = fully_connected\n"
        "[b]\ntype = reshape\ntarget_shape = 5\ninput_layers = in\n[c]\n" + DENSE
    )
    assert [problem.split(": ")[1] for problem in laymap.check(path)] == [
        "[b] on line 8",
        "[a] on line 6",
    ]


def test_shapes_and_outputs_cannot_grow_without_bound(ini):
    growing = "".join(f"[u{n}]\ntype = upsample2d\nkernel_size = -1,-1\n" for n in range(500))
    assert "no output can have the shape" in laymap.check(ini(growing))[0]
    fanning = f"[m]\ntype = multiout\n[a]\n{DENSE}input_layers = m({10**30})\n"
    assert "outputs" in laymap.check(ini(fanning))[0]


@pytest.mark.parametrize("kind", nntrainer.RULES)
def test_any_properties_give_sizes_or_our_own_error(ini, kind):
    chance = random.Random(kind)
    texts = ["0", "1", "2", "3", "-1", "1,2", "2,2", "3,1,2", "1,1,1,1", "4:2"]
    texts += ["true", "same", "causal", "after", "global_max", "max"]
    keys = nntrainer.RULES[kind].keys | {"distribute": nntrainer.boolean}
    accepted = {key: [text for text in texts if accepts(keys[key], text)] for key in keys}
    for _ in range(25):
        inputs = ",".join(chance.choices(["in", "wide"], k=chance.choice([1, 1, 2, 3, 4])))
        lines = [
            f"{key} = {chance.choice(choices)}\n"
            for key, choices in accepted.items()
            if choices and chance.random() < 0.8
        ]
        path = ini(
            "[wide]\ntype = input\ninput_shape = 2:6:6\n"
            f"[x]\ntype = {kind}\ninput_layers = {inputs}\n{''.join(lines)}"
        )
        graph = nntrainer.open_graph(path)
        assert (graph.nodes["x"].outputs is None) == bool(list(graph.problems()))


def accepts(parser, text):
    try:
        parser(text)
    except ValueError:
        return False
    return True
