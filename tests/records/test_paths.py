import os

import pytest

import laymap
from laymap.records.paths import expand


@pytest.fixture
def names(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def make(*files):
        for name in files:
            (tmp_path / name).touch()
        return lambda paths: [
            os.path.basename(path) for path in expand(paths, (".rec",), (".idx",))
        ]

    return make


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ("t-{08..10}.rec", ["t-08.rec", "t-09.rec", "t-10.rec"]),
        ("{b,a}-{1..0}", ["b-1", "b-0", "a-1", "a-0"]),
        ("b.rec::a.rec", ["b.rec", "a.rec"]),
        ("b.rec; a.rec", ["b.rec", "a.rec"]),
        ("t@2", ["t-00000-of-00002", "t-00001-of-00002"]),
        ("t@1.a.rec", ["t-00000-of-00001.a.rec"]),
        ("t-{0..1}.rec", ["t-{0..1}.rec"]),
        ("me@2.rec", ["me@2.rec"]),
    ],
)
def test_names_as_people_write_them(names, given, meant):
    assert names(*meant)(given) == meant


@pytest.mark.parametrize(
    "given", [".", "t-*", "*-of-00003.rec", "t@3.rec", "t-0000{0..2}-of-00003.rec"]
)
def test_a_missing_shard_is_named(names, given):
    with pytest.raises((laymap.FormatError, FileNotFoundError), match="t-00001-of-00003"):
        names("t-00000-of-00003.rec", "t-00002-of-00003.rec")(given)


def test_some_shards_may_be_chosen_on_purpose(names):
    listed = names(*(f"t-{n:02}-of-12.rec" for n in range(1, 13)))
    assert len(listed(".")) == 12 and len(listed("t-0[12]-of-*")) == 2 and len(listed("t-1*")) == 3


@pytest.mark.parametrize("other", ["val.rec", "Test-0.rec", "faces_validation.rec", "dev1.rec"])
def test_a_folder_never_mixes_splits(names, other):
    listed = names("train.rec", "train.idx", other)
    with pytest.raises(laymap.FormatError, match=r"different splits.*train\*"):
        listed(".")
    assert listed("train*") == ["train.rec"] and len(listed("*")) == 2


def test_words_that_only_contain_a_splits_name_are_no_splits(names):
    assert len(names("interval.rec", "latest.rec", "device.rec", "train.rec")(".")) == 4


def test_commands_and_endless_ranges_are_refused(names):
    with pytest.raises(laymap.FormatError, match="command"):
        names()("pipe:curl -s x")
    for given in ("a-{0..99999999999}", "a-{0..9999}-{0..9999}", "a@99999999999"):
        pytest.raises(laymap.LimitError, names(), given)
