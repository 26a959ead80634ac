"""Run scenarios on one rank: `python -m ...launch FOLDER MODULE...`, alone or under torchrun."""

import os
import sys

import pytest

if __name__ == "__main__":
    folder, *arguments = sys.argv[1:]
    os.environ |= {
        "LAYMAP_SCENARIO_FOLDER": folder,
        "HF_HUB_OFFLINE": "1",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "OMP_NUM_THREADS": "1",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }
    rank = os.environ.get("RANK", "0")
    options = "-p", "no:cacheprovider", "-p", "tests.integrations.frameworks.ranks"
    outputs = f"--junitxml={folder}/rank-{rank}.xml", f"--basetemp={folder}/rank-{rank}"
    # A rank that waits for ever shows where, and stops the launch.
    watchdog = "-o", "faulthandler_timeout=180", "-o", "faulthandler_exit_on_timeout=true"
    status = pytest.main(["-q", *options, *watchdog, *outputs, *arguments])
    # Failures are in the report. Had this rank failed, torchrun would kill the other mid-report.
    sys.exit(0 if status == pytest.ExitCode.TESTS_FAILED else status)
