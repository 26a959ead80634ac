"""Reference data and peers, which a checkout may lack. In CI a missing one fails the test."""

import importlib
import json
import os
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
DATA = Path(os.environ.get("LAYMAP_TEST_DATA", ROOT.parent / "shared" / "data"))


def missing(what):
    if os.environ.get("CI"):
        pytest.fail(f"{what} is missing")
    pytest.skip(f"{what} is missing", allow_module_level=True)


def reference(relative):
    """A path in the reference data. Called at import, it skips the whole module."""
    if not (DATA / relative).exists():
        missing(f"reference data {relative}")
    return DATA / relative


def expected(relative):
    return json.loads(reference(relative).read_text(encoding="utf-8"))


def peer(name):
    """Import another library; call it inside the test, and mark heavy ones `peers`."""
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError:
        missing(f"the package {name}")


def let_settle():
    """Wait until files just written are old enough for the cache to trust."""
    time.sleep(0.07)
