"""A real run under Lightning, on recorded speech."""

import pytest

from benchmarks.training import loopback
from tests.support import ROOT, missing, peer, reference

pytestmark = pytest.mark.peers

EXAMPLE = ROOT / "examples" / "speech.py"


def test_a_run_stopped_in_mid_epoch_resumes_to_exactly_the_same_weights(tmp_path, monkeypatch):
    torch = peer("torch")
    peer("lightning")
    peer("kaldi_native_io")
    corpus = reference("/usr/share/pocketsphinx/test/data/tidigits")
    if not loopback.available():
        missing("a network namespace")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    data, resumed, straight = (tmp_path / name for name in ("data", "a.ckpt", "b.ckpt"))
    loopback.python(EXAMPLE, "prepare", corpus, data)

    loopback.python(EXAMPLE, "train", data, resumed, "--stop-after", 30)
    stopped = torch.load(resumed)
    (state,) = stopped["loops"]["fit_loop"]["state_dict"]["combined_loader"]
    assert stopped["global_step"] == 25 and state["epoch"] > 0 and state["position"] > 0
    report = loopback.python(EXAMPLE, "train", data, resumed)
    loopback.python(EXAMPLE, "train", data, straight)

    *_, correct, _, count = report.split()
    assert int(count) == 31 and int(correct) > 15
    weights = [torch.load(checkpoint)["state_dict"] for checkpoint in (resumed, straight)]
    torch.testing.assert_close(*weights, rtol=0, atol=0)
