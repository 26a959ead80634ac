"""The manual's scoring example, on real speech."""

import contextlib
import re
import shutil
from types import SimpleNamespace

import numpy as np
import pytest

from tests.formats.sphinx.test_decoder import SPEECH
from tests.support import ROOT, missing, peer

pytestmark = pytest.mark.peers


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    """What the page defines. Its block marked `py` needs the recording, so only this runs it."""
    peer("pocketsphinx")
    if not SPEECH.exists():
        missing("the Debian package pocketsphinx-testdata")
    folder, names = tmp_path_factory.mktemp("page"), {}
    shutil.copy(SPEECH / "goforward.raw", folder)
    page = (ROOT / "docs/sphinx.md").read_text("utf-8")
    with contextlib.chdir(folder):
        exec("\n".join(re.findall(r"(?ms)^```py(?:thon)?\n(.*?)^```", page)), names)
    return SimpleNamespace(**names)


def test_the_scores_equal_scipys(example):
    model, normal = example.model, peer("scipy.stats").multivariate_normal
    for column, senone in enumerate(example.middle_states):
        wanted, codebook = 0, model.codebook(senone)
        for stream, frames in enumerate(example.streams):
            gaussians = model.means[stream][codebook], model.variances[stream][codebook].clip(1e-4)
            densities = [normal.pdf(frames, *pair) for pair in zip(*gaussians, strict=True)]
            wanted += np.log(model.weights[senone][stream] @ densities)
        np.testing.assert_allclose(example.scores[:, column], wanted, rtol=1e-5)


def test_the_scores_are_within_a_rounding_step_of_the_decoders(example, tmp_path):
    model = example.model
    options = {"compallsen": True, "topn": 16, "pl_window": 0, "fwdflat": False, "bestpath": False}
    decoder = peer("pocketsphinx").Decoder(
        hmm=model.path, senlogdir=str(tmp_path), loglevel="FATAL", **options
    )
    assert decoder.config["varfloor"] == 1e-4
    decoder.start_utt()
    decoder.process_raw((SPEECH / "goforward.raw").read_bytes(), full_utt=True)
    decoder.end_utt()
    # After the header and a byte-order mark, each frame has a count and then each senone's cost.
    log = (tmp_path / "000000000.sen").read_bytes().partition(b"endhdr\n")[2]
    costs = np.frombuffer(log, np.int16, offset=4).reshape(len(example.scores), -1)[:, 1:]
    errors, spreads = [], []
    for frame, own in enumerate(costs):
        senones = np.argsort(own, kind="stable")[:200:20]  # The decoder caps poor scores.
        streams = [stream[[frame]] for stream in example.streams]
        theirs = -model.sendump.cost_step * own[senones]
        difference = example.log_likelihoods(model, streams, senones)[0] - theirs
        errors.append(abs(difference - difference.mean()))  # Costs count from each frame's best.
        spreads.append(np.ptp(theirs))
    assert np.median(errors) < model.sendump.cost_step < np.median(spreads) / 10


def test_the_floor_is_what_keeps_the_scores_finite(example):
    model = example.model
    assert model.summary()["variances at or below zero"] == 208
    arguments = model, [stream[:2] for stream in example.streams], np.arange(model.mdef.n_ci_sen)
    assert np.isfinite(example.log_likelihoods(*arguments)).all()
    with np.errstate(all="ignore"):
        assert np.isnan(example.log_likelihoods(*arguments, variance_floor=0)).any()
