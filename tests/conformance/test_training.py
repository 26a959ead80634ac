"""Every container feeds the loader's spawned workers, and a Ray cluster."""

import json
import pickle

import numpy as np
import pytest

import laymap
from benchmarks.training import loopback
from laymap.records import LabelledSet, RecordSet
from tests.conformance.catalogue import SAMPLES, names_of, plain
from tests.support import missing, peer

pytestmark = pytest.mark.peers

ON_A_LOCAL_CLUSTER = """
import json, pickle, sys
import ray
from laymap.integrations.ray import read

ray.init("local", num_cpus=2, include_dashboard=False, _node_ip_address="127.0.0.1")
with open(sys.argv[1], "rb") as file:
    sets = pickle.load(file)
options = {"override_num_blocks": 2, "label_vectors": True}
found = {name: read(records, **options).take_all() for name, records in sets.items()}
ray.shutdown()
print(json.dumps(found, default=lambda cell: list(cell) if type(cell) is bytes else cell.tolist()))
"""


def opened(name, folder):
    (folder := folder / name).mkdir()
    return SAMPLES[name].open(SAMPLES[name].build(folder, "<"))


@pytest.fixture
def sets(tmp_path):
    return {name: opened(name, tmp_path) for name in names_of(RecordSet)}


def test_spawned_workers_read_every_container(sets):
    loader = peer("laymap.integrations.torch").Loader(
        laymap.concat(sets.values()),
        batch_size=3,
        shuffle=False,
        transform=plain,
        collate_fn=list,
        num_workers=2,
        multiprocessing_context="spawn",
    )
    wanted = [plain(item) for records in sets.values() for item in records]
    assert [item for batch in loader for item in batch] == wanted


def row_of(position, item, is_labelled):
    if is_labelled:
        return {"position": position, "data": item[0], "label": np.atleast_1d(item[1]).tolist()}
    return {"position": position, **(item if isinstance(item, dict) else {"data": item})}


def test_a_ray_cluster_reads_every_container(sets, tmp_path):
    peer("ray.data")
    if not loopback.available():
        missing("a network namespace")
    del sets["own frames"]  # Its items are objects, which are no Arrow values.
    (tmp_path / "sets").write_bytes(pickle.dumps(sets))
    printed = loopback.python("-c", ON_A_LOCAL_CLUSTER, tmp_path / "sets", timeout=300)
    found = json.loads(printed.splitlines()[-1])
    for name, records in sets.items():
        rows = [{k: v for k, v in row.items() if v is not None} for row in found[name]]
        is_labelled = isinstance(records, LabelledSet)
        assert sorted(rows, key=lambda row: row["position"]) == [
            row_of(position, plain(item), is_labelled) for position, item in enumerate(records)
        ], name
