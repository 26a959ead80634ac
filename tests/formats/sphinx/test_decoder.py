"""What we write, in the hands of the real decoder."""

import ctypes
from pathlib import Path

import numpy as np
import pytest

import laymap
from laymap.formats import sphinx
from tests.formats.sphinx.files import real
from tests.support import missing, peer

SPEECH = Path("/usr/share/pocketsphinx/test/data")
TURTLE = ("goforward.raw", "turtle.lm.bin", "turtle.dic")
DIGITS = ("tidigits/dhd.2934z.raw", "tidigits/lm/tidigits.lm.bin", "tidigits/lm/tidigits.dic")


def decode(folder, task):
    if not SPEECH.exists():
        missing("the Debian package pocketsphinx-testdata")
    audio, lm, words = (SPEECH / name for name in task)
    decoder = peer("pocketsphinx").Decoder(
        hmm=str(folder), lm=str(lm), dict=str(words), seed=1, loglevel="FATAL"
    )
    decoder.start_utt()
    decoder.process_raw(audio.read_bytes(), full_utt=True)
    decoder.end_utt()
    return decoder.hyp().hypstr, decoder.hyp().score


@pytest.mark.peers
@pytest.mark.parametrize("order", ["little", "big"])
@pytest.mark.parametrize("name", ["en-us", "an4_ci_cont", "hub4wsj_sc_8k", "tidigits"])
def test_a_rewritten_model_gives_the_same_words_and_score(name, order, tmp_path):
    task = DIGITS if name == "tidigits" else TURTLE
    model = sphinx.open_model(real(name))
    model.save(
        tmp_path,
        means=model.means,
        variances=model.variances,
        weights=model.weights,
        transitions=model.transitions,
        byte_order=order,
    )
    model.mdef.save(tmp_path / "mdef", text=True)
    original = decode(real(name), task)
    assert original[0] in ("go forward ten meters", "two nine three four zero")
    assert decode(tmp_path, task) == original
    sphinx.open_mdef(tmp_path / "mdef").save(tmp_path / "mdef", byte_order=order)
    assert decode(tmp_path, task) == original


@pytest.mark.peers
def test_new_weights_reach_the_decoder(tmp_path):
    model = sphinx.open_model(real("en-us"))
    model.save(tmp_path, weights=np.asarray(model.weights) ** 0.5)
    assert decode(tmp_path, TURTLE)[1] != decode(real("en-us"), TURTLE)[1]


@pytest.mark.peers
def test_a_sendump_with_no_cluster_count_reads_as_in_the_decoder(tmp_path):
    model = sphinx.open_model(real("en-us"))
    model.save(tmp_path)
    stored = (tmp_path / "sendump").read_bytes()
    (tmp_path / "sendump").write_bytes(stored.replace(b"cluster_count", b"something_odd"))
    assert b"cluster_count" in stored
    assert decode(tmp_path, TURTLE) == decode(real("en-us"), TURTLE)
    assert np.array_equal(sphinx.open_model(tmp_path).sendump.costs[:], model.sendump.costs[:])


def test_the_en_us_sendump_survives_becoming_floats(tmp_path, command):
    assert command("convert", real("en-us/sendump"), tmp_path / "mixture_weights")[0] == 0
    assert command("convert", tmp_path / "mixture_weights", tmp_path / "sendump")[0] == 0
    assert laymap.check(tmp_path / "mixture_weights") == []
    original, again = (laymap.open(folder / "sendump") for folder in (real("en-us"), tmp_path))
    assert np.array_equal(again.codes, original.codes)


def test_the_decoder_loads_a_synthetic_model(tmp_path):
    sphinx.synthetic.write_model(tmp_path, 3_000_000)
    assert laymap.check(tmp_path) == []
    assert sum(file.stat().st_size for file in tmp_path.iterdir()) == pytest.approx(3e6, rel=0.02)
    decoder = peer("pocketsphinx").Decoder(hmm=str(tmp_path), lm=None, dict=None, loglevel="FATAL")
    decoder.add_word("word", "P001 P002", update=False)
    assert decoder.lookup_word("word") == "P001 P002"


@pytest.mark.peers
def test_255_phones_agree_with_the_decoder(tmp_path):
    laymap.save(tmp_path / "mdef", sphinx.synthetic.random_mdef(255, 200_000, 1000))
    library = ctypes.CDLL(peer("pocketsphinx._pocketsphinx").__file__)
    library.bin_mdef_read.restype = ctypes.c_void_p
    theirs = ctypes.c_void_p(library.bin_mdef_read(None, bytes(tmp_path / "mdef")))
    mdef = sphinx.open_mdef(tmp_path / "mdef")
    queries = np.random.default_rng(0).integers([255, 255, 255, 4], size=(50_000, 4))
    queries[:5000, :3] = np.transpose(mdef.triphone(np.arange(255, 5255)))[:, :3]
    for ours, function in (
        (mdef.phone_id, library.bin_mdef_phone_id),
        (mdef.nearest_phone_id, library.bin_mdef_phone_id_nearest),
    ):
        answers = [function(theirs, *query) for query in queries.tolist()]
        assert ours(*queries.T).tolist() == answers
        assert [ours(*query) for query in queries.tolist()] == answers
