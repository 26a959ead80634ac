"""What every array map does, whatever its container."""

import json
import pickle

import numpy as np
import pytest

import laymap
from laymap.arrays import ArrayMap
from laymap.formats import safetensors
from tests.conformance.catalogue import SAMPLES, names_of, plain


@pytest.fixture(params=names_of(ArrayMap))
def sample(request):
    return SAMPLES[request.param]


@pytest.fixture(params=["mapped", "read"])
def arrays(request, sample, tmp_path):
    return sample.open(sample.build(tmp_path, sample.orders[-1]), mmap=request.param == "mapped")


def test_entries_describe_the_arrays(arrays):
    assert len(arrays) and list(arrays) == list(arrays.entries) and "no such name" not in arrays
    pytest.raises(KeyError, arrays.__getitem__, "no such name")
    for name, entry in arrays.entries.items():
        array = arrays[name]
        assert array.shape == entry.view_shape and not array.flags.writeable
        assert array.dtype.newbyteorder("=") == entry.dtype.newbyteorder("=")
        assert isinstance(array, np.memmap) == entry.is_view
    assert json.loads(json.dumps(arrays.summary()))["tensors"] == len(arrays)


def test_rows_are_a_record_set_whose_batch_is_one_array(arrays):
    for name, entry in arrays.entries.items():
        if entry.shape and entry.shape[0] and not entry.packing:
            rows, positions = pickle.loads(pickle.dumps(arrays.rows(name))), [-1, 0] * 10
            assert plain(list(rows)) == plain(arrays[name])
            for batch in (rows.batch(positions), next(rows.batches([positions]))):
                assert type(batch) is np.ndarray and plain(batch) == plain(arrays[name][positions])


def test_conversion_keeps_every_value(arrays, tmp_path):
    safetensors.save(tmp_path / "converted", arrays)
    converted = safetensors.open(tmp_path / "converted")
    assert converted.keys() == arrays.keys()
    for name, entry in arrays.entries.items():
        wanted = np.asarray(arrays.dequantized(name)) if entry.dequantize else arrays[name]
        assert plain(converted[name]) == plain(wanted)


def test_prefetch_takes_the_mapping_or_its_views(arrays):
    views = [arrays[name] for name, entry in arrays.entries.items() if entry.is_view]
    for data in (arrays, views):
        reports = []
        laymap.prefetch(data, progress=lambda *report: reports.append(report))  # noqa: B023
        assert bool(reports) == (arrays.mapped if data is arrays else any(map(np.size, views)))
