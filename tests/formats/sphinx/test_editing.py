"""Models opened with `writable=True`, and those laid out as SoundSwallower ships them."""

import shutil

import numpy as np
import pytest

import laymap
from tests.support import peer


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(peer("pocketsphinx").get_model_path("en-us/en-us"), tmp_path / "model")


def test_saving_without_an_edit_keeps_a_wrong_checksum_wrong(folder, tmp_path):
    damaged = bytearray((folder / "means").read_bytes())
    damaged[1000] ^= 1
    (folder / "means").write_bytes(damaged)
    laymap.open(folder, writable=True).save(tmp_path / "saved")
    assert ["checksum" in problem for problem in laymap.check(tmp_path / "saved")] == [True]


def test_an_invalid_edit_is_not_saved(folder):
    model = laymap.open(folder, writable=True)
    model.means[0][0] = np.nan
    with pytest.raises(laymap.FormatError, match="finite"):
        model.save(folder)
    assert laymap.check(folder) == []


def test_json_settings_and_a_renamed_noisedict(folder):
    (folder / "feat.params").unlink()
    (folder / "feat_params.json").write_text('{"nfilt": 25, "remove_noise": true}')
    (folder / "noisedict").rename(folder / "noisedict.txt")
    model = laymap.open(folder)
    assert model.feat_params == {"nfilt": "25", "remove_noise": "yes"}
    assert model.noisedict["<sil>"] == ("SIL",)
