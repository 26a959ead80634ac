"""On a network disk, each read that waits its turn costs a whole latency, so count those."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

from laymap.bench.samples import write_records
from laymap.formats import safetensors
from tests.support import ROOT, let_settle, missing

pytestmark = pytest.mark.peers

COUNTED = """
import json, os, resource, sys, zlib
import numpy as np
import laymap
from laymap.storage.pagecache import evict

def faults(path, work, **options):
    '''The page faults that no hint had started, and all the times that the reader blocked.'''
    evict(path)
    opened = laymap.open(path, **options)
    before = resource.getrusage(resource.RUSAGE_THREAD)
    work(opened)
    after = resource.getrusage(resource.RUSAGE_THREAD)
    return after.ru_majflt - before.ru_majflt, after.ru_nvcsw - before.ru_nvcsw

def checksum(records):
    return sum(map(zlib.crc32, records))

def whole(model):
    laymap.prefetch(model)
    before = resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw
    model["w"].sum()
    found["waits after prefetch"] = resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw - before

rec, model = (os.path.join(sys.argv[1], name) for name in ("a.rec", "model.safetensors"))
draws = np.random.default_rng(0).permutation(40_000)[:2400].reshape(12, 200)
found = {}
found["batch"] = faults(rec, lambda records: [checksum(records.batch(at)) for at in draws])
found["batches"] = faults(rec, lambda records: [*map(checksum, records.batches(draws))])
found["read"] = faults(rec, lambda records: [*map(records.batch, draws)], mmap=False)
found["model"] = faults(model, whole)
print(json.dumps(found))
"""


def test_random_reads_and_whole_models_overlap_their_requests(tmp_path):
    if os.geteuid() or not shutil.which("cc") or not os.path.isdir("/usr/include/fuse3"):
        missing("root, a C compiler or libfuse3-dev")
    (source := tmp_path / "source").mkdir()
    write_records(source / "a.rec", 40_000, 2000, 6000)
    safetensors.save(source / "model.safetensors", {"w": np.ones(10_000_000, np.float32)})
    let_settle()
    tool, mount = ROOT / "benchmarks/tools/slow-disk", tmp_path / "mount"
    command = [tool, source, mount, sys.executable, "-c", COUNTED, mount]
    environment = os.environ | {"LATENCY_US": "5000", "TMPDIR": str(tmp_path)}
    found = json.loads(subprocess.check_output(command, env=environment))
    assert all(found[way][1] < 1200 for way in ("batch", "batches", "read"))  # Of 2,400 records.
    assert found["batch"][0] < 100 and found["batches"][0] < 100 and found["model"][0] < 50
    assert found["waits after prefetch"] < 10
