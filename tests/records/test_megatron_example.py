import ast
import pickle
import subprocess
import sys

import numpy as np
import pytest

import laymap
from examples import megatron
from laymap import layout, records
from laymap.formats import registry
from tests.support import ROOT, expected, reference

CASES = {
    name: case
    for name, case in expected("containers/expected.json")["files"].items()
    if name.startswith("megatron/")
}


@pytest.mark.parametrize("mmap", [True, False])
@pytest.mark.parametrize("name", CASES)
def test_megatrons_own_files(name, mmap):
    path, case = reference(f"containers/{name}").with_suffix(".bin"), CASES[name]
    if "refuse" in case:
        with pytest.raises(laymap.TruncatedError, match=r"short_bin\.bin: record \d+ at byte"):
            megatron.open_tokens(path, mmap=mmap)
        return
    sequences = pickle.loads(pickle.dumps(megatron.open_tokens(path, mmap=mmap)))
    assert [tokens.tolist() for tokens in sequences] == case["sequences"]
    assert all(tokens.dtype == np.dtype(case["dtype"]) for tokens in sequences)


def test_it_uses_public_names_only():
    public = {"laymap.layout": layout.__all__, "laymap.records": records.__all__}
    for node in ast.walk(ast.parse((ROOT / "examples/megatron.py").read_text())):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("laymap"):
            assert {alias.name for alias in node.names} <= set(public[node.module])


def test_once_registered_it_has_the_commands(command, monkeypatch):
    monkeypatch.setattr(registry, "_registered", [])
    laymap.register(megatron.FORMAT)
    good, bad = (reference(f"containers/megatron/{name}.bin") for name in ("uint16", "short_bin"))
    assert "Megatron tokens" in command("info", good, "--format", "megatron")[1]
    assert [command("check", path, "--format", "megatron")[0] for path in (good, bad)] == [0, 1]


def test_it_runs_as_a_script():
    paths = [reference(f"containers/megatron/{name}.bin") for name in ("uint16", "modes")]
    done = subprocess.run(
        [sys.executable, megatron.__file__, *paths], capture_output=True, check=True
    )
    assert b"6 records" in done.stdout and b"[65499, 0]" in done.stdout
