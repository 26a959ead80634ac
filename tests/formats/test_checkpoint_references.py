"""Files that numpy and torch wrote, against what those libraries read from them."""

import hashlib

import numpy as np
import pytest

import laymap
from laymap.formats import npy, pytorch
from tests.support import expected, reference

FILES = {
    name: facts
    for name, facts in expected("models/expected.json")["files"].items()
    if facts["kind"].startswith(("np", "torch"))
}


def opened(name, **options):
    opener = npy.open if FILES[name]["kind"].startswith("np") else pytorch.open
    return opener(reference(f"models/{name}"), **options)


def looked_up(value, dotted):
    for key in dotted.split("."):
        value = value[int(key)] if isinstance(value, list | tuple) else value[key]
    return value


@pytest.mark.parametrize("mmap", [True, False])
@pytest.mark.parametrize("name", [name for name in FILES if "refuse" not in FILES[name]])
def test_every_array_and_value_is_upstreams(name, mmap):
    facts, arrays = FILES[name], opened(name, mmap=mmap)
    assert sorted(arrays) == sorted(facts["arrays"]) and len(arrays) == facts["count"]
    for key, wanted in facts["arrays"].items():
        array = arrays[key]
        little = np.array(array, array.dtype.newbyteorder("<"), order="C")
        assert wanted["dtype"] in (little.dtype.name, str(little.dtype)), key
        assert list(array.shape) == wanted["shape"], key
        assert hashlib.sha256(little.tobytes()).hexdigest() == wanted["sha256"], key
        is_view = mmap and facts.get("view", True) and wanted.get("view", True)
        assert isinstance(array, np.memmap) == is_view, key
        for fact in wanted.get("quantised", {}).keys() - {"qscheme"}:
            assert arrays.metadata[key][fact] == wanted["quantised"][fact]
    for first, *others in facts.get("share_storage", []):
        assert all(np.shares_memory(arrays[first], arrays[other]) for other in others)
    for key, value in facts.get("metadata", {}).items():
        assert looked_up(arrays.metadata, key) == value


@pytest.mark.parametrize("name", [name for name in FILES if "refuse" not in FILES[name]])
def test_it_is_detected_and_sound(name, command):
    path = reference(f"models/{name}")
    assert list(laymap.open(path)) == list(opened(name))
    assert laymap.check(path) == []
    assert command("info", path)[0] == command("info", path, "--json")[0] == 0


@pytest.mark.parametrize("mmap", [True, False])
@pytest.mark.parametrize("name", [name for name in FILES if "refuse" in FILES[name]])
def test_refusals_name_the_cause(name, mmap):
    cause = {"truncated": "cut short", "the shards are missing": "is missing"}
    with pytest.raises(laymap.FormatError, match=cause.get(FILES[name]["refuse"], "pickle")):
        opened(name, mmap=mmap)
