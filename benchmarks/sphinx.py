"""Sphinx models, beside PocketSphinx's C code, sphinxtrain's Python and natural limits.

Needs PyPI's `pocketsphinx`, Debian's `sphinxtrain` and a C compiler.
"""

import ctypes
import glob
import struct
import subprocess
import zlib
from pathlib import Path

import numpy as np
import pocketsphinx

import laymap
from benchmarks.harness import OURS, Elapsed, Row, in_fresh_process, interleave
from laymap.formats import sphinx
from laymap.formats.sphinx.s3 import checksum

MODEL_BYTES = 2 << 30
LOOK_UPS = 1_000_000
SCALAR_LOOK_UPS = 100_000
TRIPHONES = 140_000
ROUNDS = 9

EN_US = Path(pocketsphinx.get_model_path("en-us/en-us"))
C = "PocketSphinx"

C_LOOP = """
void look_up(int (*find)(void *, int, int, int, int), void *mdef, int n, int *query, int *out) {
    for (int i = 0; i < n; i++, query += 4)
        out[i] = find(mdef, query[0], query[1], query[2], query[3]);
}
"""

FIRST_USE = """
import json, sys, time
import numpy as np
from benchmarks.harness import status_bytes
from laymap.formats import sphinx

fractions = np.random.default_rng(0).random(100)
before, start = status_bytes(), time.perf_counter()
model = sphinx.open_model(sys.argv[1], mmap=sys.argv[2] == "True")
senones = (fractions * model.mdef.n_sen).astype(int)
total = float(model.weights[senones].sum())
for stream in (*model.means, *model.variances):
    stream = np.asarray(stream)
    total += sum(float(stream[codebook].sum()) for codebook in model.codebook(senones).tolist())
seconds = time.perf_counter() - start
print(json.dumps([seconds, total, status_bytes() - before]))
"""


class Decoder:
    """The C library's mdef functions. What a call loads is freed before the next, untimed."""

    def __init__(self, scratch):
        self.native = ctypes.CDLL(pocketsphinx._pocketsphinx.__file__)
        self.native.err_set_loglevel_str(b"ERROR")
        self.native.bin_mdef_read.restype = ctypes.c_void_p
        compiler = ["cc", "-O2", "-shared", "-fPIC", "-xc", "-", "-o", scratch / "loop.so"]
        subprocess.run(compiler, input=C_LOOP, text=True, check=True)
        self.loop = ctypes.CDLL(str(scratch / "loop.so")).look_up
        self.loaded = None

    def read(self, path):
        """Load a mdef, and give its senone count."""
        self.loaded = ctypes.c_void_p(self.native.bin_mdef_read(None, bytes(path)))
        return ctypes.cast(self.loaded, ctypes.POINTER(ctypes.c_int))[5]

    def free(self, _side=None):
        if self.loaded:
            self.native.bin_mdef_free(self.loaded)
        self.loaded = None

    def nearest(self, queries):
        found = np.empty(len(queries), np.int32)
        find = self.native.bin_mdef_phone_id_nearest
        self.loop(find, self.loaded, len(queries), queries.ctypes, found.ctypes)
        return found


def trainer_reader():
    """sphinxtrain's `S3Mdef`. Debian ships it as Python 2, which three respellings cure."""
    (path,) = glob.glob("/usr/lib/*/sphinxtrain/python/cmusphinx/s3mdef.py")
    code = Path(path).read_text().replace("iteritems", "items")
    names = {"file": open, "map": lambda *arguments: list(map(*arguments))}
    exec(code, names)
    return names["S3Mdef"]


def timed(work, sides, **options):
    return interleave(work, sides, rounds=ROUNDS, **options)


def same(result):
    return result


def crc(array):
    return zlib.crc32(np.ascontiguousarray(array, np.float64))


def with_maps(path):
    mdef = sphinx.open_mdef(path)
    return min(len(mdef.cd2cisen), len(mdef.sen2cimap))


def large_model(scratch):
    folders = [scratch / f"sphinx-{size}" for size in (MODEL_BYTES, MODEL_BYTES // 10)]
    for folder, size in zip(folders, (MODEL_BYTES, MODEL_BYTES // 10), strict=True):
        if not folder.exists():
            sphinx.synthetic.write_model(folder, size)
    private = {}

    def first_use(folder, mmap):
        seconds, total, private[folder, mmap] = in_fresh_process(FIRST_USE, folder, mmap)
        return Elapsed(seconds, total)

    large, small = folders
    work = f"open a {MODEL_BYTES / 2**30:.2g} GB model and read 100 senones"
    sides = {OURS: lambda: first_use(large, True), "mmap=False": lambda: first_use(large, False)}
    timings = timed(work, sides, digest=same)
    share = 100 / sphinx.open_model(large).mdef.n_sen
    note = f"fresh processes, imports left out; those senones are 1/{1 / share:.0f} of the bytes"
    yield timings.row(floor=300, goal=1000, note=note)
    mapped, read = (private[large, mmap] / MODEL_BYTES for mmap in (True, False))
    note = f"{mapped:.3%} of the model's size, against {read:.0%} read"
    yield Row("private memory of the same", note=note)
    sides = {
        OURS: lambda: sphinx.open_model(large),
        "a tenth of the size": lambda: sphinx.open_model(small),
    }
    yield timed("growth: open a model", sides).row(note="1 is flat")


def opening(scratch, decoder):
    path, text = EN_US / "mdef", scratch / "en-us.mdef.txt"
    options = {"digest": same, "before_side": decoder.free}
    sides = {
        OURS: lambda: sphinx.open_mdef(path).n_sen,
        "maps": lambda: with_maps(path),
        C: lambda: decoder.read(path),
    }
    timings = interleave("open the en-us mdef", sides, rounds=10 * ROUNDS, **options)
    yield timings.row(C, floor=4, goal=20, note="the C load also builds both senone maps")
    yield timings.row(C, ours="maps", work="open it and build both senone maps", floor=1, goal=2)

    sphinx.open_mdef(path).save(text, text=True)
    trainer = trainer_reader()
    sides = {
        OURS: lambda: sphinx.open_mdef(text).n_sen,
        "maps": lambda: with_maps(text),
        C: lambda: decoder.read(text),
        "sphinxtrain": lambda: trainer(text).n_sen,
    }
    timings = timed("parse the en-us text mdef", sides, **options)
    yield timings.row("sphinxtrain", floor=4, goal=10)
    yield timings.row(C, floor=1, goal=2, note="the C load also builds its tree and both maps")
    yield timings.row(C, ours="maps", work="parse it and build both senone maps")


def nearest(work, path, decoder, *, existing=False):
    mdef, chance = sphinx.open_mdef(path), np.random.default_rng(0)
    if existing:
        columns = mdef.triphone(chance.integers(mdef.n_ciphone, mdef.n_phone, LOOK_UPS))
    else:
        columns = [chance.integers(size, size=LOOK_UPS) for size in [mdef.n_ciphone] * 3 + [4]]
    queries = np.ascontiguousarray(np.transpose(columns), np.int32)
    decoder.free()
    decoder.read(path)
    sides = {
        OURS: lambda: sphinx.open_mdef(path).nearest_phone_id(*columns),
        C: lambda: decoder.nearest(queries),
    }
    return timed(f"{LOOK_UPS:,} nearest look-ups, {work}", sides, digest=crc)


def look_ups(scratch, decoder):
    note = "our time includes opening and building the table; C's includes neither"
    path, wide = EN_US / "mdef", scratch / "255.mdef"
    yield nearest("random", path, decoder).row(floor=4, goal=10, note=note)
    yield nearest("existing triphones", path, decoder, existing=True).row(note=note)
    laymap.save(wide, sphinx.synthetic.random_mdef(255, TRIPHONES, 1000))
    yield nearest("255 phones, random", wide, decoder).row(note=note)
    yield nearest("255 phones, existing", wide, decoder, existing=True).row(note=note)
    for name, source in (("en-us", path), ("255 phones", wide)):
        yield scalar_look_ups(name, sphinx.open_mdef(source))


def scalar_look_ups(name, mdef):
    ids = np.random.default_rng(0).integers(mdef.n_ciphone, mdef.n_phone, SCALAR_LOOK_UPS)
    *phones, positions = mdef.triphone(ids)
    columns = [np.array(mdef.ciname, object)[column].tolist() for column in phones]
    queries = list(zip(*columns, ["ibes"[at] for at in positions], strict=True))
    table = dict(zip(queries, mdef.nearest_phone_id(*phones, positions).tolist(), strict=True))
    find = mdef.nearest_phone_id
    sides = {
        OURS: lambda: [find(base, left, right, at) for base, left, right, at in queries],
        "a dict": lambda: [table[base, left, right, at] for base, left, right, at in queries],
    }
    return timed(f"one look-up by names, {name}", sides, units=len(queries), digest=crc).row()


def weights(scratch):
    plain = sphinx.open_sendump(EN_US / "sendump")
    n_sen, n_stream, n_density = plain.shape
    settings = [
        *("title", "comment", "cluster_count 16", "cluster_bits 4", f"model_count {n_sen}"),
        *(f"feature_count {n_stream}", f"mixture_count {n_density}"),
    ]
    header = b"".join(struct.pack(f"<i{len(s) + 1}s", len(s) + 1, s.encode()) for s in settings)
    nibbles = plain.codes // 10
    codes = nibbles[..., ::2] | nibbles[..., 1::2] << 4
    (scratch / "packed").write_bytes(
        header + bytes([0] * 4 + [*range(0, 160, 10)]) + codes.tobytes()
    )
    senones = np.random.default_rng(0).integers(n_sen, size=1000)
    for bits, sendump in ((8, plain), (4, sphinx.open_sendump(scratch / "packed"))):
        floats = np.asarray(sendump.weights)
        sides = {
            OURS: lambda lazy=sendump.weights: lazy[senones],
            "floats in memory": lambda floats=floats: floats[senones],
        }
        yield timed(f"weights of 1,000 senones, {bits}-bit sendump", sides, digest=crc).row()


def foreign_files(scratch):
    sphinx.open_model(EN_US).save(scratch / "big-endian", byte_order="big")
    sides = {
        OURS: lambda: with_maps(scratch / "big-endian" / "mdef"),
        "native order": lambda: with_maps(EN_US / "mdef"),
    }
    yield timed("senone maps of a big-endian mdef", sides, digest=same).row()
    (scratch / "means").write_bytes((EN_US / "means").read_bytes().replace(b"  endhdr", b"endhdr"))
    native = sphinx.open_s3(EN_US / "means").streams[0]
    codebooks = np.random.default_rng(0).integers(len(native), size=100)
    for name, folder in (("big-endian", scratch / "big-endian"), ("unaligned", scratch)):
        stream = sphinx.open_s3(folder / "means").streams[0]
        sides = {
            OURS: lambda stream=stream: laymap.native(stream[codebooks]),
            "native and aligned": lambda: native[codebooks],
        }
        yield timed(f"100 codebooks of {name} means, made native", sides, digest=crc).row()


def checksums():
    words = np.asarray(sphinx.open_s3(EN_US / "means").values).view(np.uint32).reshape(-1)
    sides = {OURS: lambda: checksum([words]), "Python's sum": lambda: sum(words.tolist())}
    note = "per word; each step needs the last one's carry, so the interpreter is the limit"
    yield timed("s3 checksum", sides, units=len(words)).row(note=note)


def growth(scratch):
    paths = {}
    for side, count in ((OURS, 10 * TRIPHONES), ("a tenth of the size", TRIPHONES)):
        paths[side] = scratch / f"{count}.mdef", scratch / f"{count}.mdef.txt"
        laymap.save(paths[side][0], sphinx.synthetic.random_mdef(90, count, 10_000))
        sphinx.open_mdef(paths[side][0]).save(paths[side][1], text=True)
    for work, use, note in (
        ("open a binary mdef", lambda binary, _: sphinx.open_mdef(binary), "1 is flat"),
        ("build the senone maps", lambda binary, _: with_maps(binary), "0.1 is linear"),
        ("check a mdef", lambda binary, _: laymap.check(binary), "0.1 is linear"),
        ("parse a text mdef", lambda _, text: sphinx.open_mdef(text), "0.1 is linear"),
    ):
        sides = {side: lambda use=use, pair=pair: use(*pair) for side, pair in paths.items()}
        yield timed(f"growth: {work}", sides).row(note=note)


def run(scratch):
    decoder = Decoder(scratch)
    yield from large_model(scratch)
    yield from opening(scratch, decoder)
    yield from look_ups(scratch, decoder)
    yield from weights(scratch)
    yield from foreign_files(scratch)
    yield from checksums()
    yield from growth(scratch)
