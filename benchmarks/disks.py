"""Cold records and models on a simulated network disk, on the local one, or on a mount of yours.

`python -m benchmarks.disks FOLDER` writes its inputs (about 3 GB) into FOLDER and measures there.
"""

import dataclasses
import importlib
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import laymap
from benchmarks.harness import OURS, Elapsed, Row, interleave, settle
from benchmarks.records.stores import BATCH, open_array_record, write_array_record
from benchmarks.records.warm import Draws, checksum
from laymap.bench.samples import write_records
from laymap.formats import recordio, safetensors
from laymap.storage import pagecache

SLOW_DISK = Path(__file__).parent / "tools" / "slow-disk"
LATENCIES_US = (2000, 500)
RECORDS = {"700 B": (600_000, 400, 1000), "24 KB": (30_000, 12_000, 36_000)}
MODEL_ARRAYS, MODEL_SHAPE = 120, (1024, 768)
STEPS = 100
SHARDS, SHARD_ROUNDS = 200, 4
CONTAINERS = ("archives", "tfrecords", "json_lines", "kaldi_tables")
PEERS = {"array-record": {}, "array-record, threads": {"options": "readahead_buffer_size:0"}}


def prepare(folder):
    if (folder / "done").exists():
        return
    for name, sizes in RECORDS.items():
        (folder / name).mkdir(parents=True, exist_ok=True)
        write_records(folder / name / "a.rec", *sizes)
        write_array_record(folder / name, recordio.open(folder / name / "a.rec"))
    weights = np.random.default_rng(0).random(MODEL_SHAPE, np.float32)
    arrays = {f"layer.{n}": weights for n in range(MODEL_ARRAYS)}
    safetensors.save(folder / "model.safetensors", arrays)
    write_records(folder / "shard.rec", 200, 400, 1000)
    # The kernel remembers names, so each opening needs shards that it has not seen.
    for copy in range(2 * (SHARD_ROUNDS + 1)):
        (folder / f"shards-{copy}").mkdir(exist_ok=True)
        for number, suffix in np.ndindex(SHARDS, 2):
            name = ("shard.rec", "shard.idx")[suffix]
            (folder / f"shards-{copy}/{number:03}-{name}").write_bytes((folder / name).read_bytes())
    os.sync()
    (folder / "done").touch()


def random_batches(folder, name, disk):
    path, opened = folder / name / "a.rec", []
    draws = Draws(RECORDS[name][0], batches=8)
    openers = {
        OURS: lambda: recordio.open(path).batch,
        "read": lambda: recordio.open(path, mmap=False).batch,
        "ahead": lambda: recordio.open(path).batches,
        **{
            peer: lambda options=options: open_array_record(folder / name, **options).read
            for peer, options in PEERS.items()
        },
    }

    def make_cold(side):
        opened.clear()
        settle(folder / name / ("a.array_record" if side in PEERS else "a.rec"))
        opened.append(openers[side]())

    sides = dict.fromkeys(openers, lambda: sum(map(checksum, map(opened[0], draws.lists))))
    sides["ahead"] = lambda: sum(map(checksum, opened[0](draws.lists)))
    timed = draws.time("", sides, before_side=make_cold, rounds=5)
    for side, call in (
        (OURS, "`batch`"),
        ("read", "`batch`, `mmap=False`"),
        ("ahead", "`batches`"),
    ):
        yield timed.row(*PEERS, ours=side, work=f"{disk}: {call}, {name}", floor=0.9, goal=2)

    step = timed.median("ahead") * BATCH
    order = np.random.default_rng(0).permutation(RECORDS[name][0])[: STEPS * BATCH]
    in_memory = [bytes(sum(RECORDS[name][1:]) // 2) for _ in range(BATCH)]

    def train(batches):
        for batch in batches:
            checksum(batch), time.sleep(step)  # A step on an accelerator leaves the GIL free too.

    sides = {
        OURS: lambda: train(opened[0](order.reshape(STEPS, BATCH))),
        "its computing alone": lambda: train([in_memory] * STEPS),
    }
    work = f"{disk}: {STEPS} steps that compute as long as they read, {name}"
    timed = interleave(
        work, sides, units=len(order), before_side=lambda _: make_cold("ahead"), rounds=3
    )
    yield timed.row(floor=0.85, goal=1)


def whole_model(folder, disk, is_slow):
    import safetensors.torch as upstream
    from runai_model_streamer import SafetensorsStreamer

    from laymap.integrations.torch import tensors

    path = folder / "model.safetensors"

    def every_page(arrays):
        return sum(float(np.asarray(array).reshape(-1)[::1024].sum()) for array in arrays)

    def prefetched():
        laymap.prefetch(model := safetensors.open(path))
        return every_page(model.values())

    def streamed():
        with SafetensorsStreamer() as streamer:
            streamer.stream_file(str(path))
            return every_page(tensor for _, tensor in streamer.get_tensors())

    sides = {
        OURS: prefetched,
        "tensors": lambda: every_page(tensors(safetensors.open(path)).values()),
        "read": lambda: every_page(safetensors.open(path, mmap=False).values()),
        "safetensors' `load_file`": lambda: every_page(upstream.load_file(path).values()),
        "runai-model-streamer": streamed,
    }
    timed = interleave(
        "", sides, rounds=3 if is_slow else 7, digest=round, before_side=lambda _: settle(path)
    )
    size = f"{path.stat().st_size / 1e6:.0f} MB"
    targets = [(8, 12), (1.3, 2)] if is_slow else [(1, 2), (None, None)]
    for side, call in ((OURS, "`prefetch`"), ("tensors", "`tensors`"), ("read", "`mmap=False`")):
        for peer, (floor, goal) in zip(list(sides)[3:], targets, strict=True):
            chosen = {} if side == "read" else {"floor": floor, "goal": goal}
            yield timed.row(
                peer, ours=side, work=f"{disk}: a model of {size}, {call}, every page", **chosen
            )


def many_shards(folder, disk):
    fresh = (folder / f"shards-{copy}" for copy in range(2 * (SHARD_ROUNDS + 1)))

    def in_turn():
        lines = 0
        for path in sorted(next(fresh).glob("*.rec")):
            path.stat()
            lines += path.with_suffix(".idx").read_bytes().count(b"\n")
        return lines

    sides = {
        OURS: lambda: len(recordio.open(next(fresh), cache=False)),
        "reading each index in turn": in_turn,
    }
    yield interleave(
        f"{disk}: open {SHARDS} new shards", sides, rounds=SHARD_ROUNDS, digest=int
    ).row()


def container_cases(folder):
    for module in CONTAINERS:
        yield from importlib.import_module(f"benchmarks.{module}").slow_disk_cases(folder)


def containers(source, folder, disk):
    for label, peer, paths, open_ours, open_peer, count in container_cases(source):
        files = [folder / Path(path).relative_to(source) for path in paths]
        draws, openers = Draws(count, batches=2), {OURS: open_ours, peer: open_peer}

        def side(name, files=files, draws=draws, openers=openers):
            def read():
                opened = openers[name](files)
                settle_softly(files)
                started = time.perf_counter()
                total = sum(map(opened, draws.lists))
                return Elapsed(time.perf_counter() - started, total)

            return read

        sides = {name: side(name) for name in openers}
        yield draws.time(
            f"{disk}: random batches of {label}", sides, rounds=3, before_side=lambda _: settle()
        ).row()


def settle_softly(files):
    """Evict what an opening read. Pages that it still has mapped stay, as they would in use."""
    for file in files:
        pagecache.evict(file)


def measure(source, folder, disk, parts):
    for name in RECORDS if "records" in parts else ():
        yield from random_batches(folder, name, disk)
    if "model" in parts:
        yield from whole_model(folder, disk, is_slow=source != folder)
    if "shards" in parts:
        yield from many_shards(folder, disk)
    if "containers" in parts:
        yield from containers(source, folder, disk)


def rows_from(lines):
    """The rows that another process printed."""
    return (Row(**json.loads(line)) for line in lines if line.startswith("{"))


def run(scratch):
    prepare(source := scratch / "disks")
    list(container_cases(source))
    yield from measure(source, source, "local disk", ["model", "containers"])
    for latency in LATENCIES_US:
        parts = ["records", "model", "shards", *["containers"] * (latency == LATENCIES_US[0])]
        mount, disk = scratch / "mount", f"{latency / 1000:g} ms disk"
        command = [
            SLOW_DISK,
            source,
            mount,
            sys.executable,
            "-m",
            __name__,
            mount,
            source,
            disk,
            *parts,
        ]
        environment = os.environ | {"LATENCY_US": str(latency)}
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as child:
            yield from rows_from(child.stdout)
        if child.returncode:
            raise RuntimeError(f"measuring on the {disk} failed")


if __name__ == "__main__":
    folder, *inner = sys.argv[1:]
    if inner:  # Started by `run`, with its inputs mirrored.
        for row in measure(Path(inner[0]), Path(folder), inner[1], inner[2:]):
            print(json.dumps(dataclasses.asdict(row)), flush=True)
    else:
        from benchmarks.report import table

        prepare(own := Path(folder).resolve() / "laymap-benchmark")
        print(table(list(measure(own, own, "this disk", ["records", "model", "containers"]))))
