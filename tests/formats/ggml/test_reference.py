"""Files that upstream's programs wrote, against what upstream's readers give."""

import hashlib

import numpy as np
import pytest

import laymap
from laymap.formats import gguf
from laymap.layout import Table, encode
from tests.support import expected, peer, reference

FILES = {
    name: facts
    for name, facts in expected("models/expected.json")["files"].items()
    if facts["kind"].startswith(("gguf", "ggml"))
}
REFUSALS = {
    "refuse/cut.gguf": "cut short",
    "refuse/cut_ggml.bin": "cut short",
    "refuse/demo-00001-of-00003.gguf": r"demo-0000[23]-of-00003.gguf' is missing",
    "refuse/parakeet.bin": "reads only Whisper and Silero",
    "refuse/version1.gguf": "version 2 or 3, found version=1",
}


def digest(value):
    if isinstance(value, Table):
        stored = (item if isinstance(item, bytes) else encode(item) for item in value)
        return hashlib.sha256(b"".join(item + b"\0" for item in stored)).hexdigest()
    return hashlib.sha256(laymap.native(value).tobytes()).hexdigest()


def described(array):
    return {"dtype": array.dtype.name, "shape": list(array.shape), "sha256": digest(array)}


def listed(value):
    if isinstance(value, Table | list | tuple):
        return [listed(item) for item in value]
    return value.tolist() if isinstance(value, np.ndarray) else value


def check_gguf_metadata(metadata, facts):
    assert list(metadata) == list(facts["metadata"])
    for key, wanted in facts["metadata"].items():
        value = metadata[key]
        if "value" in wanted:
            assert repr(listed(value)) == repr(wanted["value"])
        elif "hex" in wanted:
            assert [encode(item).hex() for item in value] == wanted["hex"]
        else:
            assert (len(value), digest(value)) == (wanted["count"], wanted["sha256"])
            assert listed(value[: len(wanted["first"])]) == wanted["first"]
        if isinstance(value, np.ndarray):
            assert wanted["type"] == f"ARRAY of {value.dtype.name.upper()}"


def check_whisper_metadata(metadata, facts):
    filters, tokens = metadata.pop("mel_filters"), metadata.pop("vocabulary")
    assert metadata == facts["metadata"]
    assert described(filters) == facts["mel_filters"]
    assert {"count": len(tokens), "sha256": digest(tokens)} == facts["vocabulary"]


def check_silero_metadata(metadata, facts):
    assert facts["metadata"] == {
        "version": listed(metadata["version"]),
        "window": metadata["n_window"],
        "context": metadata["n_context"],
        "layers": listed(metadata["encoder_layers"]),
        "last_four": list(metadata.values())[-4:],
    }


@pytest.mark.parametrize("mmap", [True, False])
@pytest.mark.parametrize("name", [name for name in FILES if "refuse" not in FILES[name]])
def test_every_array_and_value(name, mmap):
    facts, path = FILES[name], reference(f"models/{name}")
    model = laymap.open(path, mmap=mmap)
    assert list(model) == list(facts["arrays"]) and len(model) == facts["count"]
    for key, wanted in facts["arrays"].items():
        entry = model.entries[key]
        found = {**described(model[key]), "type": entry.code}
        if entry.packing:
            found["logical_shape"] = list(entry.shape)
        if "dequantised_sha256" in wanted:
            peer("gguf")
            found["dequantised_sha256"] = digest(np.asarray(model.dequantized(key)))
        assert found == wanted and isinstance(model[key], np.memmap) == mmap
    checks = {"ggml-whisper": check_whisper_metadata, "ggml-silero": check_silero_metadata}
    checks.get(facts["kind"], check_gguf_metadata)(dict(model.metadata), facts)
    assert laymap.check(path) == []


@pytest.mark.parametrize("mmap", [True, False])
@pytest.mark.parametrize("name", [name for name in FILES if "refuse" in FILES[name]])
def test_refusals(name, mmap):
    with pytest.raises(laymap.FormatError, match=REFUSALS[name]):
        laymap.open(reference(f"models/{name}"), mmap=mmap)


@pytest.mark.parametrize("mmap", [True, False])
def test_blocks_that_upstream_swapped_decode_to_the_same_values(mmap):
    peer("gguf")
    little = gguf.open(reference("models/gguf/quantised.gguf"))
    big = gguf.open(reference("models/gguf/quantised_big.gguf"), mmap=mmap)
    for name in big:
        assert not np.array_equal(big[name], little[name])
        assert np.array_equal(big.dequantized(name), little.dequantized(name))


def test_the_folder_of_a_split_model_opens():
    assert list(laymap.open(reference("models/gguf/split"))) == ["float32", "float16", "vector"]
