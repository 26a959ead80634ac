"""Coverage-guided fuzzing of every format: `python -m tests.fuzz [SECONDS_EACH [SAMPLE ...]]`.

Each conformance sample is a seed. An input is the number of one of its files and that file's new
content. Anything but a result or a `LaymapError` is a finding, which is kept in `build/fuzz`.
"""

import contextlib
import os
import re
import subprocess
import sys
import tempfile
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["laymap"]):
    import laymap
    from laymap.formats import recordio
    from tests.conformance.catalogue import SAMPLES, plain

FINDINGS = Path("build/fuzz")
LIMITS = ["-rss_limit_mb=1500", "-malloc_limit_mb=500", "-timeout=10", "-max_len=4096"]


def fuzz(name, seconds, scratch):
    sample = SAMPLES[name]
    (folder := scratch / "files").mkdir()
    (corpus := scratch / "corpus").mkdir()
    for order in sample.orders:
        path = sample.build(folder, order)
        files = {file: file.read_bytes() for file in sorted(folder.rglob("*")) if file.is_file()}
        for number, content in enumerate(files.values()):
            (corpus / f"{number}{ord(order)}").write_bytes(bytes([number]) + content)

    kind = type(sample.open(path))

    def try_input(data):
        file = list(files)[data[0] % len(files) if data else 0]
        file.write_bytes(data[1:])
        with contextlib.suppress(laymap.LaymapError):
            opened = sample.open(path, mmap=len(data) % 2 == 0)
            if hasattr(opened, "summary"):
                opened.summary()
            repr(opened), laymap.byte_map(opened)
            if type(opened) is kind:  # A changed file may well be one of another format.
                plain(sample.values(opened))
        laymap.check(path)
        if path.suffix == ".rec":
            with contextlib.suppress(laymap.LaymapError):
                recordio.repair(path, scratch / "repaired.rec")
                repaired = scratch / "repaired.rec"
                listed, scanned = (recordio.open(repaired, index) for index in (None, False))
                assert set(listed.offsets) == set(scanned.offsets)
        file.write_bytes(files[file])

    warnings.simplefilter("error")
    os.fsync = lambda descriptor: None
    prefix = f"-artifact_prefix={FINDINGS / name.replace(' ', '-')}-"
    atheris.Setup([name, str(corpus), f"-max_total_time={seconds}", prefix, *LIMITS], try_input)
    atheris.Fuzz()


def run_one(name, seconds):
    with tempfile.TemporaryDirectory() as scratch:
        command = [sys.executable, "-m", "tests.fuzz", "--one", name, seconds, scratch]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    inputs = int((re.findall(r"(?m)^#(\d+)", done.stderr) or [0])[-1])
    finding = f"\n{done.stdout[-3000:]}{done.stderr[-600:]}" if done.returncode else ""
    print(f"{name}: {inputs:,} inputs{finding}", flush=True)
    return done.returncode


if __name__ == "__main__":
    if sys.argv[1:2] == ["--one"]:
        fuzz(sys.argv[2], sys.argv[3], Path(sys.argv[4]))
    else:
        seconds, *names = sys.argv[1:] or ["30"]
        FINDINGS.mkdir(parents=True, exist_ok=True)
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            sys.exit(any(list(pool.map(lambda name: run_one(name, seconds), names or SAMPLES))))
