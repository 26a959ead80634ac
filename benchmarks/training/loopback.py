"""Run Python where the only network is loopback, since Ray probes cloud addresses as it starts."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

# The process namespace ends with the command, and takes any server left running with it.
_NAMESPACE = [
    *("unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"),
    *("sh", "-c", 'ip link set lo up && "$@"', "sh"),
]
_ENVIRONMENT = {"RAY_USAGE_STATS_ENABLED": "0", "GLOO_SOCKET_IFNAME": "lo"}


def available():
    """Whether this system lets us make such a namespace."""
    if not shutil.which("unshare"):
        return False
    return subprocess.run([*_NAMESPACE, "true"], capture_output=True).returncode == 0


def python(*arguments, timeout=None):
    """Run the interpreter from the project's root, and return what it printed."""
    return output_of(sys.executable, *arguments, timeout=timeout)


def output_of(*command, timeout=None):
    """Like `python`, for any command."""
    return subprocess.run(
        [*_NAMESPACE, *map(str, command)],
        cwd=Path(__file__).parents[2],
        env=os.environ | _ENVIRONMENT,
        stdout=subprocess.PIPE,
        text=True,
        check=True,
        timeout=timeout,
    ).stdout
