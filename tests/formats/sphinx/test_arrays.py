"""A model as named arrays: conversion, torch, `info`, and prefetching."""

import json
import tracemalloc

import numpy as np
import pytest

import laymap
from laymap.formats import safetensors, sphinx
from laymap.formats.sphinx import probabilities
from tests.formats.sphinx.files import packed_sendump, plain_sendump, real, s3, write_model
from tests.support import peer

SENMGAU = s3([], [1, 0, 1, 0, 1, 0, 1, 0, 1], code="I")
MODELS = {
    "counts": {},
    "big-endian": {"order": ">"},
    "sendump": {"mixture_weights": None, "sendump": plain_sendump()},
    "packed sendump": {"mixture_weights": None, "sendump": packed_sendump()},
    "general": {"n_codebook": 2, "senmgau": SENMGAU},
}


@pytest.fixture(params=[*MODELS, "en-us"])
def model(request, tmp_path):
    if request.param == "en-us":
        return sphinx.open_model(real("en-us"))
    return sphinx.open_model(write_model(tmp_path / "model", **MODELS[request.param]))


def assert_holds_the_model(arrays, model):
    wanted = {"weights": model.weights[:], "transitions": model.transitions}
    for number, streams in enumerate(zip(model.means, model.variances, strict=True)):
        wanted[f"means.{number}"], wanted[f"variances.{number}"] = streams
    if model.kind == "general":
        wanted["senmgau"] = model.senmgau
    assert arrays.keys() == wanted.keys()
    for name, array in wanted.items():
        np.testing.assert_array_equal(np.asarray(arrays[name]), laymap.native(array), strict=True)


def test_a_model_converts_to_safetensors(model, tmp_path, command):
    assert command("convert", model.path, tmp_path / "out.safetensors")[0] == 0
    assert_holds_the_model(peer("safetensors.numpy").load_file(tmp_path / "out.safetensors"), model)


@pytest.mark.peers
def test_named_arrays_become_tensors(model):
    peer("torch")
    from laymap.integrations.torch import tensors

    assert_holds_the_model(tensors(model.named_arrays()), model)


def test_conversion_and_info_take_bounded_memory(tmp_path, monkeypatch):
    sphinx.synthetic.write_model(tmp_path / "model", 40 << 20)
    model = sphinx.open_model(tmp_path / "model")
    monkeypatch.setattr("laymap.layout.blocks.BLOCK_BYTES", 1 << 14)
    tracemalloc.start()
    try:
        safetensors.save(tmp_path / "out.safetensors", model.named_arrays())
        model.summary()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < model.means[0].nbytes / 10


def test_info_counts_parameters_types_views_and_unusable_variances(tmp_path, command):
    variances = s3([3, 2, 2, 2, 1], [0, -1, -0.0, *range(1, 16)])
    folder = write_model(tmp_path, variances=variances, **MODELS["packed sendump"])
    facts = json.loads(command("info", folder, "--json")[1])
    assert facts["parameters"] == 18 + 18 + 36 + 18
    assert facts["types"] == {"F32": 5, "U4": 1}
    assert facts["views"] == ["means.0", "means.1", "variances.0", "variances.1"]
    assert facts["not views"] == ["weights", "transitions"]
    assert facts["variances at or below zero"] == 3
    assert sphinx.open_model(folder, mmap=False).summary()["views"] == []


def test_of_full_covariances_only_the_diagonal_holds_variances(tmp_path):
    matrices = [1, -1, -1, 1, 2, 0, 0, 0, 1, 1] * 3
    model = sphinx.open_model(write_model(tmp_path, variances=s3([3, 2, 2, 2, 1], matrices)))
    assert model.summary()["variances at or below zero"] == 3


@pytest.mark.parametrize("name", ["means", "variances", "mixture_weights", "transition_matrices"])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_check_reports_a_value_that_is_not_finite(tmp_path, name, value):
    stored = sphinx.open_s3(write_model(tmp_path) / name, mmap=False)
    counts = [3, 2, 2, 2, 1] if stored.streams else stored.values.shape
    write_model(tmp_path, **{name: s3(counts, [value, *stored.values.flat[1:]])})
    (problem,) = laymap.check(tmp_path)
    assert f"{name}: body.values" in problem and "expected finite values" in problem


def test_weights_prefetch_the_mapped_rows_that_they_select(model, monkeypatch):
    hinted = []
    monkeypatch.setattr(probabilities, "prefetch_rows", lambda *call: hinted.append(call))
    model.weights[[8, 2]]
    ((array, ids),) = hinted
    stored = model.weight_counts if model.sendump is None else model.sendump.codes
    is_packed = model.sendump is not None and model.sendump.clusters is not None
    assert np.shares_memory(array, stored) and ids.tolist() == ([4, 1] if is_packed else [8, 2])
