"""An INI that is a link goes with the weights beside the link."""

import pickle

import numpy as np
import pytest

import laymap
from laymap.formats import nntrainer

INI = "[Model]\nsave_path = net.bin\n[fc]\ntype = fully_connected\ninput_shape = 4\nunit = 3\n"


@pytest.fixture
def link(write, tmp_path):
    write("base/net.bin", 15)
    (tmp_path / "tuned").mkdir()
    (tmp_path / "tuned/net.ini").symlink_to(write("base/net.ini", INI))
    return tmp_path / "tuned/net.ini"


@pytest.mark.parametrize("opener", [laymap.open, nntrainer.open_model])
def test_the_weights_are_those_beside_the_link(link, write, opener):
    write("tuned/net.bin", np.ones(15, "<f4").tobytes())
    model = opener(link)
    pickled = pickle.dumps(model)
    link.unlink()
    for each in (model, pickle.loads(pickled)):
        assert each.weights["fc:bias"].ravel().tolist() == [1, 1, 1]
        assert each.graph.weights_path == str(link.with_name("net.bin"))


@pytest.mark.parametrize("opener", [laymap.open, nntrainer.open_model])
def test_the_weights_of_the_target_are_taken_only_by_name(link, tmp_path, opener):
    with pytest.raises(laymap.FormatError, match=r"is a link.*base/net.bin.*weights="):
        opener(link)
    model = opener(link, weights=tmp_path / "base/net.bin")
    assert model.weights["fc:bias"].ravel().tolist() == [12, 13, 14]


def test_check_reads_the_weights_of_a_snapshot(write, tmp_path):
    snapshot = tmp_path / "snapshot"
    snapshot.mkdir()
    (snapshot / "net.ini").symlink_to(write("blobs/a1", INI))
    (snapshot / "net.bin").symlink_to(blob := write("blobs/b2", 15))
    assert laymap.check(snapshot / "net.ini") == []
    write("blobs/b2", 7)
    assert "cut short" in laymap.check(snapshot / "net.ini")[0]
    blob.unlink()
    assert "there is no file" in laymap.check(snapshot / "net.ini")[0]
