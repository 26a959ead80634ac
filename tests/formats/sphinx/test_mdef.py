import struct
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import laymap
from laymap.formats import sphinx
from laymap.formats.sphinx import lookup
from tests.formats.sphinx.files import SEQUENCES, TEXT_MDEF, VARYING, binary_mdef, saved


@pytest.fixture(params=["text", "binary", "searched"])
def mdef(request, tmp_path, monkeypatch):
    if request.param == "searched":
        monkeypatch.setattr(lookup, "MAX_TABULATED_PHONES", 0)
    return sphinx.open_mdef(
        saved(tmp_path, TEXT_MDEF if request.param == "text" else binary_mdef())
    )


def test_queries_take_names_ids_and_broadcast_arrays(mdef):
    assert mdef.phone_id("B", "A", "A", "i") == mdef.phone_id(np.uint8(1), b"A", "a", 0) == 4
    assert type(mdef.phone_id("b", 0, 0, "I")) is int
    assert mdef.phone_id("B", [["A"], [2]], 0, list("ib")).tolist() == [[4, -1], [-1, 5]]
    assert mdef.phone_id(np.array(["A", "B"]), np.array([1, 0], ">u2"), (1, 0), 0).tolist() == [
        3,
        4,
    ]
    assert mdef.phone_id([], [], [], "i").shape == (0,)


def test_nearest_backs_off_to_other_positions_then_silence_then_the_base(mdef):
    queries = [("B", "A", "A", "e"), ("B", "B", "A", "b"), ("B", "B", "A", "i")]
    assert [mdef.nearest_phone_id(*query) for query in queries] == [4, 5, 1]
    assert mdef.nearest_phone_id(*zip(*queries, strict=True)).tolist() == [4, 5, 1]


def test_triphone_is_the_reverse_of_phone_id(mdef):
    assert mdef.triphone(5) == (1, 2, 0, 1) and mdef.triphone(2) == (2, -1, -1, -1)
    assert mdef.phone_id(*mdef.triphone(np.arange(6))).tolist() == [*range(6)]
    assert mdef.nearest_phone_id("B", None, "A", "i") == 1


@pytest.mark.parametrize(
    "query", [(-1, 0, 0, 0), (3, 0, 0, 0), (0, -2, 0, 0), (0, 0, [0, 3], 0), (0, 0, 0, -1)]
)
def test_an_id_out_of_range_never_wraps_around(mdef, query):
    with pytest.raises(IndexError, match="outside"):
        mdef.nearest_phone_id(*query)


def test_a_missed_look_up_is_no_phone(mdef):
    for use in (mdef.senones.__getitem__, mdef.triphone, mdef.tmat_id, mdef.sseq_id):
        with pytest.raises(IndexError):
            use(mdef.phone_id("A", "A", "A", "i"))


def test_a_name_may_differ_in_case_only_if_that_leaves_no_doubt(tmp_path):
    mdef = sphinx.open_mdef(saved(tmp_path, TEXT_MDEF.replace("A ", "AB ")))
    assert mdef.ciphone_id(["ab", "sil"]).tolist() == [0, 2]
    with pytest.raises(KeyError, match="no base phone is named 'Q'"):
        mdef.phone_id("Q", 0, 0, 0)
    mixed = sphinx.open_mdef(saved(tmp_path, TEXT_MDEF.replace("A ", "Sil "), "mixed"))
    assert (mixed.ciphone_id("Sil"), mixed.ciphone_id("SIL")) == (0, 2)
    with pytest.raises(KeyError, match="any of Sil, SIL"):
        mixed.ciphone_id("sil")


def test_threads_share_one_mdef(mdef):
    with ThreadPoolExecutor(16) as pool:
        answers = pool.map(lambda _: mdef.nearest_phone_id([1], 1, 0, "b")[0], range(64))
    assert set(answers) == {5}


def test_varying_state_counts_survive_text(tmp_path):
    sphinx.open_mdef(saved(tmp_path, binary_mdef(">", VARYING))).save(tmp_path / "text", text=True)
    mdef = sphinx.open_mdef(tmp_path / "text")
    assert [senones.tolist() for senones in mdef.senones[[5, 3]]] == [[7], [6, 1, 2]]
    assert mdef.senones[4].tolist() == [7, 8, 6] and mdef.senones[[]] == []
    assert mdef.cd2cisen[6] == 0  # Phone 4 has it too, at a state that its base lacks.
    mdef.save(tmp_path / "binary")
    assert (tmp_path / "binary").read_bytes()[1064:] == binary_mdef("<", VARYING)[16:]


@pytest.mark.parametrize(
    "change",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace(" ", "\t ").replace("\n", " \n\n"),
        lambda text: text.replace("\n", "\n# a comment\n").rstrip(),
        lambda text: text.replace("3 n_base\n3 n_tri", "3 n_tri\n3 n_base").upper(),
        lambda text: text.replace("A ", "à_long_phone_Å "),
    ],
)
def test_text_as_people_save_it(change, tmp_path):
    mdef = laymap.open(saved(tmp_path, change(TEXT_MDEF), "modèle"))
    assert mdef.senones[:].tolist() == SEQUENCES
    assert mdef.phone_id(1, "SIL", mdef.ciname[0], "b") == 5


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("0.3", "0.4", "line 1: expected BMDF"),
        ("3 n_tri", "-3 n_tri", "n_tri on line 3"),
        ("3 n_tri", "3 n_base", "no n_tri line"),
        ("3 n_tri", "2000000000 n_tri", "cut short"),
        ("18 n_state", "19 n_state", "n_state_map: expected 18"),
        ("6 n_tied_ci", "10 n_tied_ci", "n_tied_ci_state"),
        ("B - - -", "A - - -", "line 10: an earlier base phone"),
        ("B - - -", "B A - -", "line 10: left"),
        ("1 2 3 N", "1 2 N", "line 10: expected 2 senones"),
        ("1 2 3 N", "1 2 6 N", "line 10: expected senones below 6"),
        ("A B B i", "A B SILENCED_TOO i", "line 12: right: expected a base phone"),
        ("A B B i", "A B B x", "line 12: position"),
        ("B i n/a", "B i filler", "line 12: the base phone has another attribute"),
        ("0 6 1 N", "3 6 1 N", "line 12: expected a tmat below 3"),
        ("0 6 1 N", "0 -1 1 N", "line 12: expected senones below 9"),
        ("0 6 1 N", "0 6 N", "line 12"),
        ("0 6 1 N", "0 6 1 2", "line 12: end"),
        ("B SIL A b", "B A A i", "line 14: a repeated triphone"),
    ],
)
def test_bad_text_names_its_line(old, new, message, tmp_path):
    with pytest.raises(laymap.FormatError, match=message):
        sphinx.open_mdef(saved(tmp_path, TEXT_MDEF.replace(old, new)))


def test_names_out_of_order_are_read_but_not_written_as_binary(tmp_path):
    mdef = sphinx.open_mdef(saved(tmp_path, TEXT_MDEF.replace("A ", "Z ")))
    assert mdef.phone_id("Z", "B", "B", "i") == 3
    with pytest.raises(laymap.FormatError, match="byte order"):
        mdef.save(tmp_path / "binary")
    assert not (tmp_path / "binary").exists()


def damaged(tmp_path, field, offset, patch):
    path = saved(tmp_path, binary_mdef())
    start = offset + next(r.offset for r in laymap.byte_map(laymap.open(path)) if r.field == field)
    content = path.read_bytes()
    return saved(tmp_path, content[:start] + patch + content[start + len(patch) :], "damaged")


@pytest.mark.parametrize(
    ("field", "offset", "patch", "use", "message"),
    [
        ("phone", 36, b"\xff" * 4, lambda m: m.senones[3], r"phone\[3\] at byte 276.* ssid"),
        ("phone", 36, b"\xfe\xff\xff\xff", lambda m: m.senones[3], "found -2"),
        ("phone", 36, b"\x06", lambda m: m.senones[3], "found 6"),
        ("phone", 36, b"\x06", lambda m: m.cd2cisen, "ssid below 6"),
        ("phone", 40, b"\x03", lambda m: m.tmat_id(3), "tmat below 3"),
        ("phone", 44, b"\x04", lambda m: m.phone_id(0, 0, 0, 0), "position below 4"),
        ("phone", 45, b"\x03", lambda m: m.sen2cimap, "base below 3"),
        ("phone", 47, b"\xff", lambda m: m.triphone(3), "right below 3"),
        ("phone", 45, b"\1\0\0", lambda m: m.phone_id(0, 0, 0, 0), "repeated triphone"),
        ("sseq", 12, b"\x09", lambda m: m.senones[3], r"sseq\[6\].* senone below 9"),
    ],
)
def test_a_damaged_id_is_an_error_when_met(field, offset, patch, use, message, tmp_path):
    path = damaged(tmp_path, field, offset, patch)
    with pytest.raises(laymap.FormatError, match=message) as caught:
        use(sphinx.open_mdef(path))
    assert str(caught.value) in laymap.check(path)


@pytest.mark.parametrize(
    ("node", "content"),
    [
        (4, (0, 1, 4)),
        (4, (0, 1, 22)),
        (4, (0, 1, -2)),
        (4, (0, -1, 16)),
        (4, (1, 1, 16)),
        (6, (2, 0, 3)),
        (16, (7, 1, 19)),
        (19, (1, 0, 4)),
        (19, (1, 0, 99)),
        (19, (1, 0, -1)),
        (0, (0, 22, 0)),
    ],
)
def test_check_finds_a_damaged_tree_which_look_ups_do_not_use(node, content, tmp_path):
    path = damaged(tmp_path, "cd_tree", 8 * node, struct.pack("<2hi", *content))
    assert any("tree" in problem.removeprefix(str(path)) for problem in laymap.check(path))
    assert sphinx.open_mdef(path).phone_id("A", "B", "B", "i") == 3


def test_memory_stays_modest_at_255_phones(tmp_path):
    laymap.save(tmp_path / "mdef", sphinx.synthetic.random_mdef(255, 100_000, 1000))
    mdef = sphinx.open_mdef(tmp_path / "mdef")
    ids = np.arange(mdef.n_phone)
    parts = mdef.triphone(ids)
    tracemalloc.start()
    found = mdef.nearest_phone_id(*parts)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.array_equal(found, ids) and peak < 16 << 20


def test_convert_goes_by_option_then_name_then_to_the_other_form(tmp_path, command):
    source = saved(tmp_path, TEXT_MDEF)
    for name, options, start in [
        ("a", [], b"BMDF"),
        ("b.txt", [], b"0.3\n"),
        ("c", ["--to", "text"], b"0.3\n"),
        ("d", ["--byte-order", "big"], b"FDMB"),
    ]:
        assert command("convert", source, tmp_path / name, *options)[0] == 0
        assert (tmp_path / name).read_bytes()[:4] == start
    assert command("convert", source, tmp_path / "e", "--to", "sendump")[0] == 2


def test_senone_maps_follow_the_order_of_visits_when_bases_share_senones(tmp_path):
    laymap.save(tmp_path / "mdef", sphinx.synthetic.random_mdef(9, 700, 50))
    mdef = sphinx.open_mdef(tmp_path / "mdef", writable=True)
    mdef.stored.sseq[:] = np.random.default_rng(0).integers(mdef.n_sen, size=mdef.n_sen)
    senones = mdef.senones[:].tolist()
    cd2cisen = [senone if senone < mdef.n_ci_sen else -1 for senone in range(mdef.n_sen)]
    sen2cimap = {}
    for phone, sequence in enumerate(senones):
        base = mdef.triphone(phone).base
        for state, senone in enumerate(sequence):
            cd2cisen[senone] = senones[base][state]
            sen2cimap.setdefault(senone, base)
    assert mdef.cd2cisen.tolist() == cd2cisen
    assert mdef.sen2cimap.tolist() == [sen2cimap.get(senone, -1) for senone in range(mdef.n_sen)]
