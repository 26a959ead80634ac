import os

import numpy as np
import pytest

from laymap.storage import Source, copy_on_write
from laymap.storage.copy_on_write import writable_views

VALUES = np.arange(4096, dtype="<i4")


@pytest.fixture(autouse=True, params=["by inode", "by content"])
def identification(request, monkeypatch, tmp_path):
    if request.param == "by content":
        monkeypatch.setattr(copy_on_write, "_MAPPINGS", str(tmp_path / "absent"))


@pytest.fixture
def path(tmp_path):
    VALUES.tofile(tmp_path / "values")
    return tmp_path / "values"


def values_of(path, **options):
    return Source.open(path, **options).view(0, VALUES.dtype, VALUES.shape)


def is_mapped(array):
    return isinstance(array.base, np.memmap) and array.base.mode == "c"


@pytest.mark.parametrize(
    "select",
    [
        lambda values: values,
        lambda values: np.asarray(values)[100:200],
        lambda values: values.reshape(64, 64).T[3:, ::-2],
        lambda values: values.view(np.uint8)[1:401].view(">f4"),
        lambda values: values[7:8].reshape(()),
        lambda values: np.frombuffer(values.data, "<i4", 5, 40),
    ],
)
def test_a_write_reaches_neither_the_file_nor_the_original(path, select):
    original = select(values_of(path))
    (view,) = writable_views([original])
    assert is_mapped(view)
    assert (view.dtype, view.shape, view.strides) == (
        original.dtype,
        original.shape,
        original.strides,
    )
    assert view.tobytes() == original.tobytes()
    view[...] = -1
    assert original.tobytes() == select(VALUES).tobytes()
    assert path.read_bytes() == VALUES.tobytes()


def test_views_of_one_file_share_one_mapping(path):
    values = values_of(path)
    first, second = writable_views(values[start : start + 10] for start in (0, 5))
    first[5] = -1
    assert second[0] == -1


def test_a_mapping_that_starts_inside_its_file(tmp_path):
    np.save(tmp_path / "values.npy", VALUES.reshape(64, 64).T)
    (view,) = writable_views([np.load(tmp_path / "values.npy", mmap_mode="r")[2]])
    assert is_mapped(view)
    assert view.tolist() == VALUES[2::64].tolist()


@pytest.mark.parametrize("change", ["one value", "shorter", "empty", "deleted"])
def test_a_replaced_file_still_gives_the_opened_version(path, change):
    original, stamp = values_of(path), path.stat()
    path.unlink()
    if change != "deleted":
        newer = np.where(VALUES == 700, 0, VALUES)
        newer[: {"shorter": 10, "empty": 0}.get(change)].tofile(path)
        os.utime(path, ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    (view,) = writable_views([original])
    assert view.flags.writeable
    assert np.array_equal(view, VALUES)


def test_read_only_memory_is_copied_with_its_edits(path):
    edited = values_of(path, writable=True)
    edited[0] = -1
    edited.flags.writeable = False
    originals = [edited, values_of(path, mmap=False), values_of(path)[:0]]
    for original, view in zip(originals, writable_views(originals), strict=True):
        assert view.flags.writeable
        assert np.array_equal(view, original)
        assert not np.shares_memory(view, original)


def test_a_writable_array_is_kept(path):
    original = values_of(path, writable=True)
    assert writable_views([original])[0] is original


@pytest.mark.skipif(not os.path.exists("/proc/meminfo"), reason="needs Linux")
def test_a_file_larger_than_memory(tmp_path, request):
    if "by content" in request.node.name:
        pytest.skip("comparing would read all of it")
    with open(tmp_path / "sparse", "wb") as file:
        file.truncate(4 * os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    (view,) = writable_views([Source.open(tmp_path / "sparse").data[-9:]])
    assert is_mapped(view) and view.flags.writeable
