"""Real runs under torchrun."""

import json

import pytest

from benchmarks.training import loopback
from laymap.formats import recordio
from tests.support import ROOT, missing, peer

pytestmark = pytest.mark.peers

EXAMPLE = ROOT / "examples" / "digits.py"

GATHER_EVERY_STEP = """
import json, sys
import torch.distributed as distributed
from laymap.formats import recordio
from laymap.integrations.torch import Loader

distributed.init_process_group("gloo")
loader, epochs = Loader(recordio.open(sys.argv[1]), 4, num_workers=1), [[], []]
for seen in epochs:
    for batch in loader:
        step = [None, None]
        distributed.all_gather_object(step, [int(item.numpy().tobytes()) for item in batch])
        seen += step
if distributed.get_rank() == 0:
    print(json.dumps(epochs))
distributed.destroy_process_group()
"""


@pytest.fixture
def torchrun():
    peer("torch")
    if not loopback.available():
        missing("a network namespace")
    launch = "-m", "torch.distributed.run", "--master-addr", "127.0.0.1", "--nproc-per-node"
    return lambda ranks, *command: loopback.python(*launch, ranks, *command, timeout=300)


def test_two_ranks_see_each_record_once_on_a_count_that_does_not_divide(torchrun, tmp_path):
    with recordio.Writer(tmp_path / "numbers.rec") as out:
        for number in range(33):
            out.write(b"%d" % number)
    (tmp_path / "gather.py").write_text(GATHER_EVERY_STEP)
    first, second = json.loads(torchrun(2, tmp_path / "gather.py", tmp_path / "numbers.rec"))
    assert first != second
    for batches in first, second:
        assert sorted(number for batch in batches for number in batch) == list(range(33))
        assert [len(batch) for batch in batches] == [4, 4, 4, 4, 4, 4, 3, 2, 2, 2]


def test_a_run_stopped_on_two_ranks_and_resumed_on_one_equals_a_straight_run(torchrun, tmp_path):
    torch = peer("torch")
    peer("PIL")
    records, resumed, straight = (tmp_path / name for name in ("digits.rec", "a.pt", "b.pt"))
    loopback.python(EXAMPLE, "pack", records)

    torchrun(2, EXAMPLE, "train", records, resumed, "--stop-after", 70)
    state = torch.load(resumed)["loader"]
    assert (state["epoch"], state["position"]) == (1, 13 * 32)
    report = torchrun(1, EXAMPLE, "train", records, resumed)
    torchrun(1, EXAMPLE, "train", records, straight)

    assert float(report.split()[-1]) > 0.9
    weights = [torch.load(checkpoint)["model"] for checkpoint in (resumed, straight)]
    torch.testing.assert_close(*weights, rtol=0, atol=1e-4)
