"""Runs in MXNet's environment: reads a job on each line, and answers [seconds, result]."""

import json
import sys
import time
import zlib

from mxnet import recordio

readers = {}


def reader(path):
    if path not in readers:
        readers[path] = recordio.MXIndexedRecordIO(path[:-4] + ".idx", path, "r")
    return readers[path]


def read(path, batches, consume):
    read_idx, checksum = reader(path).read_idx, 0
    started = time.perf_counter()
    for positions in batches:
        batch = list(map(read_idx, positions))
        if consume:
            checksum += sum(map(zlib.crc32, batch))
    return time.perf_counter() - started, checksum if consume else sum(map(zlib.crc32, batch))


def write(path, count, target):
    payloads = list(map(reader(path).read_idx, range(count)))
    started = time.perf_counter()
    out = recordio.MXIndexedRecordIO(target[:-4] + ".idx", target, "w")
    for key, payload in enumerate(payloads):
        out.write_idx(key, payload)
    out.close()
    return time.perf_counter() - started, target


for line in sys.stdin:
    job, *arguments = json.loads(line)
    print(json.dumps({"read": read, "write": write}[job](*arguments)), flush=True)
