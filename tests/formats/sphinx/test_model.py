import pickle

import numpy as np
import pytest

import laymap
from laymap.formats import sphinx
from tests.formats.sphinx.files import (
    SEQUENCES,
    TEXT_MDEF,
    binary_mdef,
    contents,
    plain_sendump,
    s3,
    saved,
    write_model,
)

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n"
SENMGAU = s3([], [1, 0, 1, 0, 1, 0, 1, 0, 1], code="I")


@pytest.mark.parametrize(
    ("options", "kind", "codebooks"),
    [
        ({"n_codebook": 1}, "semi-continuous", [0, 0, 0]),
        ({"n_codebook": 3}, "ptm", [2, 0, 1]),
        ({"n_codebook": 9}, "continuous", [5, 6, 8]),
        ({"n_codebook": 2, "senmgau": SENMGAU}, "general", [0, 1, 1]),
    ],
)
def test_the_codebook_of_a_senone(options, kind, codebooks, tmp_path):
    model = sphinx.open_model(write_model(tmp_path, **options))
    assert (model.kind, model.codebook([5, 6, 8]).tolist()) == (kind, codebooks)
    assert model.codebook(8) == codebooks[2]
    with pytest.raises(IndexError):
        model.codebook(-1)


def test_streams_weights_and_transitions(tmp_path):
    model = sphinx.open_model(write_model(tmp_path, sendump=plain_sendump()))
    assert model.variances[0][1].tolist() == [[7, 8], [9, 10]]
    assert model.variances[1][1].tolist() == [[11], [12]]
    assert np.allclose(model.weights[0], [[1 / 3, 2 / 3], [3 / 7, 4 / 7]])
    assert model.weights[model.mdef.senones[[3, 4]]].shape == (2, 2, 2, 2)
    assert model.transitions[0].tolist() == [[0.75, 0.25, 0], [0, 0.5, 0.5]]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"variances": None}, "lacks variances"),
        ({"mixture_weights": None}, "lacks mixture_weights or sendump"),
        ({"means": LFS_POINTER}, "means: it is a Git LFS pointer"),
        ({"mdef": LFS_POINTER}, "mdef: it is a Git LFS pointer"),
        ({"n_codebook": 2}, "means: expected 1 codebook"),
        ({"variances": s3([3, 2, 2, 1, 2], range(18))}, "variances: expected the means' shapes"),
        ({"mixture_weights": s3([8, 2, 2], range(32))}, r"expected the shape \(9, 2, 2\)"),
        ({"transition_matrices": s3([3, 1, 2], range(6))}, r"expected the shape \(3, 2, 3\)"),
        ({"senmgau": s3([], [0], code="I")}, r"senmgau: expected the shape \(9,\)"),
    ],
)
def test_files_that_do_not_make_a_model(changes, message, tmp_path):
    with pytest.raises(laymap.FormatError, match=message) as caught:
        sphinx.open_model(write_model(tmp_path, **changes))
    assert str(caught.value) in laymap.check(tmp_path)


def test_a_folder_above_the_model_says_so(tmp_path):
    write_model(tmp_path / "en-us")
    with pytest.raises(laymap.FormatError, match=r"one level below; open .*en-us"):
        laymap.open(tmp_path)


@pytest.mark.parametrize("own", [None, b"not the one that is meant"])
def test_the_mdef_may_be_kept_elsewhere(own, tmp_path, command):
    folder = write_model(
        tmp_path / "params", mdef=own, sendump=plain_sendump(), mixture_weights=None
    )
    mdef = saved(tmp_path, TEXT_MDEF, "toy.9.mdef")
    assert own or "mdef=" in laymap.check(folder)[0]
    model = pickle.loads(pickle.dumps(laymap.open(folder, mdef=mdef)))
    assert (model.mdef.path, model.weights.shape) == (str(mdef), (9, 2, 2))
    assert command("check", folder, "-o", f"mdef={mdef}")[0] == 0
    model.save(tmp_path / "whole")
    assert contents(tmp_path / "whole") == contents(folder) | {"mdef": TEXT_MDEF.encode()}


@pytest.mark.parametrize(
    "mdef",
    [binary_mdef("<", [*SEQUENCES[:5], [0, 1]]), TEXT_MDEF.replace("7 3 N", "0 1 N").encode()],
)
def test_check_finds_a_triphone_with_the_senones_of_another_base_phone(mdef, tmp_path):
    for path in (write_model(tmp_path, mdef=mdef), tmp_path / "mdef"):
        (problem,) = laymap.check(path)
        assert "senone 0 is shared between the base phones A and B" in problem


@pytest.mark.parametrize(("n_codebook", "count"), [(1, 0), (9, 0), (3, 1)])
def test_cross_phone_tying_is_a_problem_only_where_codebooks_go_by_phone(
    n_codebook, count, tmp_path
):
    mdef = binary_mdef("<", [*SEQUENCES[:5], [6, 3]])
    problems = laymap.check(write_model(tmp_path, n_codebook=n_codebook, mdef=mdef))
    assert ["senone 6 is shared" in problem for problem in problems] == [True] * count


def test_check_lists_every_problem(tmp_path, command):
    changes = {
        "means": s3([3, 2, 2, 2, 1], [0] * 16 + [np.nan] * 2),
        "variances": s3([3, 2, 2, 2, 1], range(18))[:-9],
        "transition_matrices": s3([3, 2, 3], range(18))[:-4] + b"oops",
        "senmgau": s3([], [3] * 9, code="I"),
        "sendump": plain_sendump(),
        "feat.params": b"-feat s2_4x",
        "noisedict": b"<s> SIL\n[cough] +COUGH+\n",
    }
    code, output, _ = command("check", write_model(tmp_path, **changes))
    problems = [
        "variances: body.values at byte 62",
        "means: body.values[2, 4] at byte 126: expected finite values, found nan and 1 more",
        "transition_matrices: checksum",
        "no transition leads back",
        "expected a codebook below 3",
        "disagrees with mixture_weights",
        "expected streams of [2, 1]",
        "found +COUGH+",
    ]
    assert code == 1
    assert all(part in line for part, line in zip(problems, output.splitlines(), strict=True))


def test_text_files_as_people_save_them(tmp_path):
    params = "\ufeff# made by me\r\n-feat\t1s_c -ceplen\r\n\r\n3 -cmninit -1,2 # so\r\n-x 'é b' "
    noise = "\ufeff;; noises\r\n\r\n<s>\tSIL \r\n## more\r\n[é] A B"
    texts = {"feat.params": f"{params} -svspec 0-1/2".encode(), "noisedict": noise.encode()}
    model = sphinx.open_model(write_model(tmp_path / "modèle", **texts))
    assert list(model.feat_params.values()) == ["1s_c", "3", "-1,2", "é b", "0-1/2"]
    assert model.noisedict == {"<s>": ("SIL",), "[é]": ("A", "B")}
    assert laymap.check(model.path) == []


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("feat.params", b"-a 1\nfeat 2", "line 2: expected a name"),
        ("feat.params", b"-a 1\n-feat", "line 2: expected a value for -feat"),
        ("feat.params", b"-feat cep -ceplen x", "-ceplen"),
        ("feat.params", b"-feat cep -svspec 0-1/13", "-svspec"),
        ("feat.params", "-a 1".encode("utf-16"), "UTF-16"),
        ("noisedict", b"<s> SIL\n</s>\n", "line 2"),
        ("noisedict", LFS_POINTER, "LFS"),
    ],
)
def test_bad_text_files(name, content, message, tmp_path):
    (problem,) = laymap.check(write_model(tmp_path, **{name: content}))
    assert message in problem


def test_a_feature_transform_sets_the_stream_lengths(tmp_path):
    transform = s3([1, 4, 5], range(20))
    params = {"feat.params": b"-feat cep -ceplen 5 -ldadim 3 -svspec 0,1/2"}
    model = sphinx.open_model(write_model(tmp_path, feature_transform=transform, **params))
    assert model.feature_transform.shape == (1, 4, 5) and laymap.check(tmp_path) == []


def test_save_replaces_what_is_given_and_keeps_the_rest(tmp_path):
    others = {"mdef": TEXT_MDEF.encode(), "noisedict": b"<s> SIL", "README": b"hello"}
    model = sphinx.open_model(write_model(tmp_path / "old", **others))
    model.save(tmp_path / "new", means=[stream + 0.5 for stream in model.means])
    old, new = contents(tmp_path / "old"), contents(tmp_path / "new")
    header = b"s3\nversion 1.0\nchksum0 yes\n      endhdr\n"
    assert new == old | {"means": s3([3, 2, 2, 2, 1], 0.5 - np.arange(1, 19), header=header)}


def test_new_weights_go_to_every_weights_file(tmp_path):
    model = sphinx.open_model(write_model(tmp_path, sendump=plain_sendump()))
    weights = np.array(model.weights)
    weights[4] = [[0.9, 0.1], [0, 1]]
    model.save(tmp_path, weights=weights)
    again = sphinx.open_model(tmp_path)
    assert np.allclose(again.weights, weights) and laymap.check(tmp_path) == []
    assert again.sendump.costs[4].tolist() == [[2, 23], [158, 0]]
    assert np.array_equal(again.weight_counts[:4], model.weight_counts[:4])


def test_senones_that_were_not_changed_keep_their_costs(tmp_path):
    model = sphinx.open_model(write_model(tmp_path, mixture_weights=None, sendump=plain_sendump()))
    weights = np.array(model.weights)
    weights[0] = 0.5
    model.save(tmp_path, weights=weights)
    costs = sphinx.open_model(tmp_path).sendump.costs
    assert (costs[0] == 7).all() and np.array_equal(costs[1:], model.sendump.costs[1:])


def test_save_keeps_the_files_of_a_folder_that_holds_no_model(tmp_path):
    source = write_model(tmp_path / "source", README=b"theirs", LICENSE=b"BSD")
    (target := tmp_path / "project").mkdir()
    mine = {"README": b"my notes", "feat.params": b"-nfilt 25"}
    for name, content in mine.items():
        saved(target, content, name)
    sphinx.open_model(source).save(target)
    assert contents(target) == contents(source) | mine


def test_no_file_of_another_model_survives_in_the_target(tmp_path):
    stale = {"sendump": b"x", "senmgau": b"x", "feature_transform": b"x", "feat.params": b"x"}
    target = write_model(tmp_path / "target", notes=b"mine", **stale)
    sphinx.open_model(write_model(tmp_path / "source")).save(target)
    assert contents(target) == contents(tmp_path / "source") | {"notes": b"mine"}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"means": [np.zeros((3, 2, 2))]}, "each of 2 streams"),
        ({"means": [np.zeros((3, 2, 2))] * 2}, r"means\[1\]: expected the shape"),
        ({"means": [np.full((3, 2, 2), 1e300), np.zeros((3, 2, 1))]}, "finite"),
        ({"variances": [np.ones((3, 2, 2)), -np.ones((3, 2, 1))]}, "from 0 up"),
        ({"weights": np.full((9, 2, 2), np.nan)}, r"weights\[0, 0, 0\]"),
        ({"transitions": np.ones((3, 2, 3))}, "leads back"),
    ],
)
def test_invalid_values_are_not_saved(changes, message, tmp_path):
    before = contents(write_model(tmp_path / "model"))
    with pytest.raises(laymap.FormatError, match=message):
        sphinx.open_model(tmp_path / "model").save(tmp_path / "model", **changes)
    assert contents(tmp_path / "model") == before and len(list(tmp_path.iterdir())) == 1


@pytest.mark.parametrize("mmap", [True, False])
@pytest.mark.parametrize("order", "<>")
def test_edits_in_memory_are_saved_with_fresh_checksums(order, mmap, tmp_path):
    folder = write_model(tmp_path, order, sendump=plain_sendump())
    model = sphinx.open_model(folder, mmap=mmap, writable=True)
    model.means[1][2] = 7
    model.weight_counts[0] = 1
    model.save(folder)
    again = sphinx.open_model(folder)
    assert (again.means[1][2] == 7).all() and (again.sendump.costs[0] == 7).all()
    assert laymap.check(folder) == []
