import cProfile
import pickle
import pstats
import tarfile
import zipfile

import numpy as np
import pytest

import laymap
from laymap.formats import archive, webdataset
from tests.formats.archive.files import link, member, samples, tar_bytes, write_tar, write_zip
from tests.support import peer


def fields_of(sample):
    return {name: data for name, data in sample.items() if not name.startswith("__")}


def test_names_that_are_passed_over(tmp_path):
    names = ["a.b/0.JPG", "__meta__/x.txt", "a.b/README", "a.b/.hidden.txt", "a.b/0.seg.png", "__"]
    path = write_tar(tmp_path / "a.tar", [(name, b"x") for name in [*names, "__a__.txt"]])
    assert samples(webdataset.open(path)) == [
        ("a.b/0", {"jpg": b"x", "seg.png": b"x"}),
        ("__a__", {"txt": b"x"}),
    ]


def test_links_are_fields_but_symbolic_ones_alone_are_no_sample(tmp_path):
    members = [("0.cls", b"7"), link("1.cls", "0.cls", tarfile.LNKTYPE), link("2.cls", "0.cls")]
    members += [("2.txt", b"two"), link("latest.txt", "2.txt")]
    assert samples(webdataset.open(write_tar(tmp_path / "a.tar", members))) == [
        ("0", {"cls": b"7"}),
        ("1", {"cls": b"7"}),
        ("2", {"cls": b"7", "txt": b"two"}),
    ]


def test_shards_may_be_empty_and_may_repeat_each_others_keys(tmp_path):
    for number, members in enumerate([[("0.txt", b"a")], [], [("0.txt", b"b")]]):
        write_tar(tmp_path / f"{number}.tar", members)
    assert samples(webdataset.open(tmp_path)) == [("0", {"txt": b"a"}), ("0", {"txt": b"b"})]
    assert laymap.check(tmp_path, "webdataset") == []


def test_dots_in_stems_are_reported_briefly(tmp_path):
    path = write_tar(tmp_path / "a.tar", [(f"{n}.v{n}.jpg", b"") for n in range(50)])
    first, *_, last = problems = laymap.check(path, "webdataset")
    assert "first dot" in first and "30 more fields" in last and len(problems) == 21


def test_a_zip_file_is_named(tmp_path):
    with pytest.raises(laymap.FormatError, match="it is a zip file"):
        webdataset.open(write_zip(tmp_path / "a.zip", [("0.txt", b"")]))


def test_python_calls_for_each_member_are_few_and_do_not_grow(tmp_path):
    block = tar_bytes([member(f"{n}.txt", b"x", mtime=0.5) for n in range(1000)])[:-1024]
    calls = {}
    for count in (1, 7, 70):
        (path := tmp_path / "a.tar").write_bytes(block * count)
        with cProfile.Profile() as profile:
            assert len(webdataset.open(path, cache=False)) == 1000 * count
        calls[count] = pstats.Stats(profile).total_calls / (1000 * count)
    assert calls[70] <= calls[7] < 12


@pytest.mark.peers
def test_samples_are_those_of_webdataset_and_wids(tmp_path):
    upstream, wids = peer("webdataset"), peer("wids.wids")
    chance = np.random.default_rng(0)
    with upstream.ShardWriter(f"{tmp_path}/%02d.tar", maxcount=70, verbose=0) as out:
        for number in range(200):
            data = {"seg.bin": chance.bytes(chance.integers(1, 3000)), "cls": number}
            out.write({"__key__": f"v1.0/{number}", **data, **({"txt": "é"} if number % 3 else {})})
    pattern = f"{tmp_path}/{{00..02}}.tar"
    ours = samples(webdataset.open(pattern))
    streamed = upstream.WebDataset(pattern, shardshuffle=False)
    assert ours == [(own["__key__"], fields_of(own)) for own in streamed] and len(ours) == 200
    indexed = wids.IndexedTarSamples(path=f"{tmp_path}/00.tar")
    assert [fields for _, fields in ours[:70]] == [
        {name[1:]: data.read() for name, data in fields_of(indexed[n]).items()} for n in range(70)
    ]


@pytest.fixture
def sets(tmp_path):
    """Samples, and labelled images, whose "jpg" is their position as two digits."""
    files = [(f"class{n % 3}/{n}.jpg", b"%02d" % n) for n in range(40)]
    return (
        webdataset.open(write_tar(tmp_path / "a.tar", files)),
        archive.open_images(write_zip(tmp_path / "a.zip", files, zipfile.ZIP_DEFLATED)),
    )


@pytest.mark.peers
def test_the_loader_with_spawned_workers(sets):
    peer("torch")
    from laymap.integrations.torch import Loader

    for records, field in zip(sets, ("jpg", 0), strict=True):
        loader = Loader(records, batch_size=8, num_workers=1, multiprocessing_context="spawn")
        bodies = [bytes(body.numpy()) for batch in loader for body in batch[field]]
        assert sorted(map(int, bodies)) == list(range(40))


@pytest.mark.peers
def test_ray_read_tasks(sets):
    peer("ray.data")
    from laymap.integrations.ray import RecordDatasource

    for records, column in zip(sets, ("jpg", "data"), strict=True):
        tasks = pickle.loads(pickle.dumps(RecordDatasource(records).get_read_tasks(3)))
        bodies = [body for task in tasks for block in task() for body in block[column].to_pylist()]
        assert list(map(int, bodies)) == list(range(40))
