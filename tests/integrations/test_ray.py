"""Tasks are run by hand, except in one test that starts Ray with no network but loopback."""

import json
import pickle

import numpy as np
import pytest

from benchmarks.training import loopback
from laymap import LaymapError
from laymap.formats import recordio
from tests.support import missing, peer, reference

pytestmark = pytest.mark.peers

SPLITS_A_RECORD = bytes.fromhex("0a23d7ce")
PAYLOADS = [b"abcd" + SPLITS_A_RECORD, b"", *(b"%d" % n * 100 + b"\0" for n in range(99))]

ON_A_LOCAL_CLUSTER = """
import json, sys
import ray
from laymap.formats import recordio
from laymap.integrations.ray import read

ray.init("local", num_cpus=2, include_dashboard=False, _node_ip_address="127.0.0.1")
records = read(sys.argv[1:3], override_num_blocks=5)
images = read(recordio.open_images(sys.argv[3]))
found = {
    "count": records.count(),
    "limited": len(records.limit(3).take_all()),
    "records": sorted((row["position"], row["data"].hex()) for row in records.take_all()),
    "sizes": images.map(lambda row: {"size": len(row["data"])}).sum("size"),
    "labels": images.sum("label"),
    "empty": read(recordio.open(sys.argv[1])[:0]).take_all(),
}
ray.shutdown()
print(json.dumps(found))
"""


@pytest.fixture
def ours():
    peer("ray.data")
    return peer("laymap.integrations.ray")


def write(path, payloads):
    with recordio.Writer(path) as out:
        for payload in payloads:
            out.write(payload)
    return path


def write_images(path, labels):
    return write(path, map(recordio.pack_image, PAYLOADS, labels))


@pytest.fixture
def shards(tmp_path):
    return [write(tmp_path / "a.rec", PAYLOADS[:40]), write(tmp_path / "b.rec", PAYLOADS[40:])]


def run(tasks):
    """Each task's blocks, after the journey to a worker."""
    return [list(pickle.loads(pickle.dumps(task))()) for task in tasks]


def column(source, name, parallelism=3):
    tasks = run(source.get_read_tasks(parallelism))
    return [value for blocks in tasks for block in blocks for value in block[name].to_pylist()]


@pytest.mark.parametrize("parallelism", [1, 7, 500])
def test_tasks_cover_every_record_once(ours, shards, parallelism):
    source = ours.RecordDatasource(recordio.open(shards))
    assert column(source, "data", parallelism) == PAYLOADS
    assert column(source, "position", parallelism) == list(range(len(PAYLOADS)))
    tasks = source.get_read_tasks(parallelism)
    assert len(tasks) == min(parallelism, len(PAYLOADS))
    assert [task.metadata.num_rows for task in tasks] == [len(only) for (only,) in run(tasks)]


def test_a_task_carries_no_data_and_gives_bounded_blocks(ours, tmp_path, monkeypatch):
    monkeypatch.setattr(ours, "BLOCK_BYTES", 100_000)
    source = ours.RecordDatasource(recordio.open(write(tmp_path / "a.rec", [bytes(1000)] * 2000)))
    (task,) = source.get_read_tasks(1)
    assert len(pickle.dumps(task)) < 3000
    sizes = [block.nbytes for block in task()]
    assert max(sizes) <= 100_000
    assert source.estimate_inmemory_data_size() == pytest.approx(sum(sizes), rel=0.01)


def test_a_subset_and_a_row_limit(ours, shards):
    source = ours.RecordDatasource(recordio.open(shards)[30:60])
    assert column(source, "data") == PAYLOADS[30:60]
    tasks = source.get_read_tasks(2, per_task_row_limit=4, data_context=None)
    assert [len(only) for (only,) in run(tasks)] == [4, 4]


def test_a_task_refuses_a_file_that_changed(ours, shards):
    tasks = ours.RecordDatasource(recordio.open(shards)).get_read_tasks(1)
    write(shards[0], [b"other"] * 40)
    with pytest.raises(LaymapError, match="changed"):
        run(tasks)


@pytest.mark.parametrize("labels", [[0.5, 2, 3], [[1, 2], [3], [4, 5, 6]]])
def test_images_have_bodies_and_labels(ours, tmp_path, labels):
    source = ours.RecordDatasource(recordio.open_images(write_images(tmp_path / "a.rec", labels)))
    assert column(source, "data") == PAYLOADS[:3]
    assert column(source, "label") == labels


def test_a_face_set_written_by_mxnet_has_whole_classes(ours):
    images = recordio.open_images(reference("recordio/mxnet/face_meta"))
    source = ours.RecordDatasource(images)
    assert column(source, "data") == [bytes(body) for body, _ in images]
    assert column(source, "label") == images.labels.tolist()
    assert set(map(type, column(source, "label"))) == {int}


def test_mixed_labels_name_their_option(ours, tmp_path):
    images = recordio.open_images(write_images(tmp_path / "a.rec", [1, np.array([2, 3])]))
    with pytest.raises(ValueError, match="label_vectors=True"):
        column(ours.RecordDatasource(images), "label")
    assert column(ours.RecordDatasource(images, label_vectors=True), "label") == [[1], [2, 3]]


def test_a_local_cluster_reads_everything(ours, shards, tmp_path):
    if not loopback.available():
        missing("a network namespace")
    images = write_images(tmp_path / "images.rec", range(50))
    printed = loopback.python("-c", ON_A_LOCAL_CLUSTER, *shards, images, timeout=300)
    assert json.loads(printed.splitlines()[-1]) == {
        "count": len(PAYLOADS),
        "limited": 3,
        "records": [[position, payload.hex()] for position, payload in enumerate(PAYLOADS)],
        "sizes": sum(map(len, PAYLOADS[:50])),
        "labels": sum(range(50)),
        "empty": [],
    }
