"""The quick ways to view ranges give what plain slices give."""

import numpy as np
import pytest

from laymap.records.copying import Slicer


@pytest.mark.parametrize("size", [0, 5, 100, 5000])
@pytest.mark.parametrize("writable", [False, True])
def test_a_slicer_gives_plain_slices_as_its_ranges_grow(size, writable):
    chance = np.random.default_rng(size)
    data = chance.integers(256, size=size, dtype=np.uint8)
    data.flags.writeable = writable
    slicer = Slicer(data)
    for longest in (0, 0, 3, 3, 70, 70, size, size, 70):
        starts = np.append(chance.integers(size + 1, size=50), [0, size])
        stops = np.minimum(starts + chance.integers(longest + 1, size=len(starts)), size)
        for view, start, stop in zip(slicer(starts, stops), starts, stops, strict=True):
            assert view.shape == (stop - start,) and view.tobytes() == data[start:stop].tobytes()
            assert view.flags.c_contiguous and view.flags.writeable == writable
            assert not view.size or np.shares_memory(view, data)


def test_the_bounds_of_damaged_frames_do_not_spoil_a_batch():
    slicer = Slicer(data := np.arange(100, dtype=np.uint8))
    for starts, stops in (([4, 90], [9, 1 << 40]), ([4, 90], [9, 88]), ([4, 200], [9, 203])) * 2:
        assert slicer(np.array(starts), np.array(stops))[0].tolist() == data[4:9].tolist()
