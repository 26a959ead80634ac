"""Real files, against what PocketSphinx's own code makes of them."""

import hashlib

import numpy as np
import pytest

import laymap
from laymap.formats import sphinx
from laymap.formats.sphinx import lookup
from tests.formats.sphinx.files import contents, real
from tests.support import expected

EXPECTED = {
    name: facts for name, facts in expected("sphinx/expected.json").items() if name != "_about"
}
FILES = {
    f"{model}/{name}": facts
    for model, files in EXPECTED.items()
    if "mdef" in files
    for name, facts in files.items()
} | EXPECTED
MODELS = [name for name, files in EXPECTED.items() if "mdef" in files and "means" in files]
COUNTS = ("n_ciphone", "n_phone", "n_emit_state", "n_ci_sen", "n_sen", "n_tmat", "n_sseq", "sil")


def having(key):
    return pytest.mark.parametrize("name", [name for name, facts in FILES.items() if key in facts])


@pytest.fixture(params=[True, False], ids=["mapped", "read"])
def mmap(request):
    return request.param


def digest(data, dtype=None):
    return hashlib.sha256(np.asarray(data).astype(dtype).tobytes() if dtype else data).hexdigest()


@having("ciphones")
def test_counts_names_and_senone_maps(name, mmap):
    mdef, facts = sphinx.open_mdef(real(name), mmap=mmap), FILES[name]
    assert {key: getattr(mdef, key) for key in COUNTS} == {key: facts[key] for key in COUNTS}
    assert len(mdef.stored.cd_tree) == facts["n_cd_tree"]
    assert " ".join(mdef.ciname) == facts["ciphones"]
    assert np.array(mdef.ciname)[mdef.fillers].tolist() == facts["fillers"]
    maps = FILES[name.removesuffix(".txt")]  # Text follows the rule of the binary form.
    assert digest(mdef.cd2cisen, "<i2") == maps["cd2cisen_sha256_i2"]
    assert digest(mdef.sen2cimap, "<i2") == maps["sen2cimap_sha256_i2"]
    shared = ["senone 0 is shared between the base phones A and B"] if "cross_tied" in name else []
    assert [problem.problem for problem in mdef.problems()] == shared


@having("all_exact_sha256_i4")
@pytest.mark.parametrize("tabulated", [100, 0], ids=["tabulated", "searched"])
def test_every_possible_query(name, tabulated, monkeypatch):
    monkeypatch.setattr(lookup, "MAX_TABULATED_PHONES", tabulated)
    mdef, facts = sphinx.open_mdef(real(name)), FILES[name]
    position, base, left, right = np.ix_(range(4), *[range(mdef.n_ciphone)] * 3)
    for find, key in ((mdef.phone_id, "exact"), (mdef.nearest_phone_id, "nearest")):
        answers = find(base, left, right, position)
        assert digest(answers, "<i4") == facts[f"all_{key}_sha256_i4"]
        for at, *phones in np.random.default_rng(0).integers(answers.shape, size=(500, 4)).tolist():
            assert find(*phones, at) == answers[at, *phones]


@having("lookups")
def test_look_ups_by_name(name, mmap):
    mdef = sphinx.open_mdef(real(name), mmap=mmap)
    for _, *query, exact, nearest, ssid, tmat, senones in FILES[name]["lookups"]:
        assert (mdef.phone_id(*query), mdef.nearest_phone_id(*query)) == (exact, nearest)
        assert (mdef.sseq_id(nearest), mdef.tmat_id(nearest)) == (ssid, tmat)
        assert mdef.senones[nearest].tolist() == senones


@having("written_text_sha256")
def test_written_mdefs_are_upstreams(name, tmp_path):
    facts = FILES[name]
    sphinx.open_mdef(real(name)).save(tmp_path / "text", text=True)
    assert digest((tmp_path / "text").read_bytes()) == facts["written_text_sha256"]
    for source in (real(name), tmp_path / "text"):
        sphinx.open_mdef(source).save(tmp_path / "binary")
        written = (tmp_path / "binary").read_bytes()
        counts_onward = written[12 + int.from_bytes(written[8:12], "little") :]
        assert digest(counts_onward) == facts["written_binary_after_descriptor_sha256"]


@having("sha256_f4")
def test_parameter_files(name, mmap):
    file, facts = sphinx.open_s3(real(name), mmap=mmap), FILES[name]
    assert digest(file.values, "<f4") == facts["sha256_f4"]
    assert file.stored.checksum == facts["checksum"]
    assert file.stored.order.name.lower() == facts["byte_order"]
    offsets = {row.field: row.offset for row in laymap.byte_map(file)}
    assert offsets["body.values"] == facts["data_offset"]
    if "veclen" in facts:
        n_codebook, _, n_density = facts["dims"]
        shapes = [(n_codebook, n_density, length) for length in facts["veclen"]]
        assert [stream.shape for stream in file.streams] == shapes
        assert file.streams[-1][-1, -1, -2:].tolist() == facts["last"]
    else:
        assert list(file.values.shape) == facts["dims"]


@having("sha256_u1")
def test_sendumps_alone(name, mmap):
    sendump, facts = sphinx.open_sendump(real(name), mmap=mmap), FILES[name]
    assert digest(np.asarray(sendump.costs).transpose(1, 2, 0), "u1") == facts["sha256_u1"]
    for stream, density, senone, cost in facts["samples"]:
        assert sendump.costs[senone, stream, density] == cost
        assert sendump.weights[senone, stream, density] == pytest.approx(1.0001 ** -(cost << 10))


@pytest.mark.parametrize("name", MODELS)
def test_models_are_sound_and_survive_both_byte_orders(name, mmap, tmp_path):
    model = sphinx.open_model(real(name), mmap=mmap)
    costs = FILES[f"{name}/transition_matrices"]["quantised_sha256_u1"]
    assert digest(model.transition_costs, "u1") == costs
    assert model.weights.shape == (model.mdef.n_sen, len(model.means), model.means[0].shape[1])
    model.save(tmp_path / "same")
    assert contents(tmp_path / "same") == contents(real(name))
    model.convert(tmp_path / "swapped", byte_order="big" if mmap else "little")
    assert laymap.check(tmp_path / "swapped") == []
    assert np.array_equal(sphinx.open_model(tmp_path / "swapped").weights, model.weights)


def test_a_folder_converts_to_the_big_endian_reference(tmp_path, command):
    assert command("convert", real("tidigits"), tmp_path / "big", "--byte-order", "big")[0] == 0
    assert contents(tmp_path / "big") == contents(real("made/tidigits_be"))


def test_quantising_is_upstreams_above_its_higher_floor(tmp_path):
    sphinx.open_s3(real("tidigits_cont/mixture_weights")).convert(tmp_path / "sendump")
    ours = sphinx.open_sendump(tmp_path / "sendump").codes
    theirs = sphinx.open_sendump(real("made/tidigits_cont.sendump")).codes
    assert np.array_equal(np.minimum(ours, 113), theirs)


@pytest.mark.parametrize("floats_from", ["tidigits_cont", "tidigits"])
def test_weights_files_that_agree_are_no_problem(floats_from, tmp_path):
    sphinx.open_model(real(floats_from)).save(tmp_path)
    if floats_from == "tidigits":
        sphinx.open_sendump(tmp_path / "sendump").convert(tmp_path / "mixture_weights")
    else:
        (tmp_path / "sendump").write_bytes(real("made/tidigits_cont.sendump").read_bytes())
    assert laymap.check(tmp_path) == []


def test_the_trainers_oversized_mdef_reads_but_does_not_become_binary(tmp_path):
    mdef, facts = sphinx.open_mdef(real("misc/4st.ut.mdef")), FILES["misc/4st.ut.mdef"]
    assert [getattr(mdef, key) for key in facts if key != "source"] == [55, 8245, 4, 32980]
    assert mdef.senones[mdef.phone_id("ZH", "UW", "SIL", "e")].tolist() == [*range(32976, 32980)]
    assert mdef.ciname[mdef.sen2cimap[32979]] == "ZH"
    with pytest.raises(laymap.LimitError, match="32,980"):
        mdef.save(tmp_path / "mdef")


def test_full_covariances():
    (stream,) = sphinx.open_s3(real("made/full_covariance")).streams
    assert stream.shape == (4, 1, 3, 3)
    assert stream[-1, -1].tolist() == FILES["made/full_covariance"]["last_matrix"]


@having("first_frame")
def test_features(name, mmap):
    features, facts = laymap.open(real(name), mmap=mmap), FILES[name]
    assert list(features.frames.shape) == facts["shape"]
    assert np.allclose(features[[0, -1]], [facts["first_frame"], facts["last_frame"]], atol=1e-3)
