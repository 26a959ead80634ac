"""The loader under the real training frameworks, on one and two ranks.

The `scenarios_*.py` files are pytest modules. Starting ranks and importing the frameworks takes far
longer than a scenario does, so all of them run in one launch, and each test here reports on one.
"""

import contextlib
import os
import re
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest

from benchmarks.training import loopback
from tests.support import missing, peer

pytestmark = pytest.mark.peers

MODULES = sorted(Path(__file__).parent.glob("scenarios_*.py"))
SCENARIOS = [
    (module.stem, name)
    for module in MODULES
    for name in re.findall(r"(?m)^def (test_\w+)", module.read_text())
]


def launch(ranks, folder):
    torchrun = "-m", "torch.distributed.run", "--master-addr", "127.0.0.1", "--nproc-per-node"
    command = "-m", "tests.integrations.frameworks.launch", folder, *MODULES
    # A failure is reported by the test of its scenario.
    with contextlib.suppress(subprocess.CalledProcessError):
        loopback.python(*(*torchrun, ranks) * (ranks > 1), *command, timeout=1200)


@pytest.fixture(scope="module", params=[1, 2], ids=["one rank", "two ranks"])
def reports(request, tmp_path_factory):
    """Each rank's JUnit report. Parallel test workers share one launch."""
    for name in "torch", "torchdata", "lightning", "accelerate", "transformers":
        peer(name)
    if not loopback.available():
        missing("a network namespace")
    ranks, base = request.param, tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / f"ranks-{ranks}"
    with peer("filelock").FileLock(f"{folder}.lock"):
        if not folder.exists():
            folder.mkdir()
            launch(ranks, folder)
    return [ElementTree.parse(folder / f"rank-{rank}.xml") for rank in range(ranks)]


@pytest.mark.parametrize(("module", "name"), SCENARIOS)
def test_scenario(reports, module, name):
    for report in reports:
        cases = [
            case
            for case in report.iter("testcase")
            if case.get("classname").endswith(module) and case.get("name").split("[")[0] == name
        ]
        assert cases, "the scenario did not run"
        for case in cases:
            for problem in case.findall("failure") + case.findall("error"):
                pytest.fail(f"{case.get('name')}\n{problem.text}", pytrace=False)
    if all((skipped := case.find("skipped")) is not None for case in cases):
        pytest.skip(skipped.get("message"))
