"""Reading Kaldi matrices at random, and indexing and reopening their tables."""

import tempfile
import time

import numpy as np

from benchmarks.harness import OURS, in_fresh_process, interleave
from benchmarks.json_lines import REOPENING
from laymap.formats import kaldi

MATRICES = 10_000
SHAPE = (200, 40)
LISTED = 20_000
"""The utterances of the smaller table that is indexed."""
GROWTH = 10
DRAWS = 5_000
ROUNDS = 5

PEER = "kaldi-native-io"


def run(scratch):
    plain = write(scratch, MATRICES, SHAPE)
    yield reading("random matrices, as views", plain, corner, floor=4, goal=8)
    yield reading("random matrices, every value summed", plain, np.sum)
    yield reading("random compressed matrices", write(scratch, MATRICES, SHAPE, True), corner)
    yield from opening(*(write(scratch, count, (4, 13)) for count in (LISTED, LISTED * GROWTH)))


def key_of(position):
    return f"utterance{position:07}"


def corner(matrix):
    return matrix.item(-1)


def write(scratch, count, shape, compressed=False):
    import kaldi_native_io as upstream

    scp = scratch / f"{'cm' if compressed else 'fm'}-{count}x{shape[0]}.scp"
    if not scp.exists():
        writer = upstream.CompressedMatrixWriter if compressed else upstream.FloatMatrixWriter
        method = [upstream.CompressionMethod.kSpeechFeature] * compressed
        chance = np.random.default_rng(0)
        with writer(f"ark,scp:{scp.with_suffix('.ark').resolve()},{scp}") as out:
            for position in range(count):
                out.write(key_of(position), chance.random(shape, np.float32), *method)
        time.sleep(0.1)  # The cache keeps nothing of a file that has only just changed.
    return scp


def reading(work, scp, use, **targets):
    """One at a time. The peer's array is not copied, though its next read overwrites it."""
    from kaldi_native_io import RandomAccessFloatMatrixReader

    table, reader = kaldi.open(scp), RandomAccessFloatMatrixReader(f"scp:{scp}")
    positions = np.random.default_rng(0).integers(0, MATRICES, DRAWS).tolist()
    keys = list(map(key_of, positions))
    sides = {
        OURS: lambda: [use(table[position]) for position in positions],
        PEER: lambda: [use(reader[key]) for key in keys],
    }
    timings = interleave(
        f"Kaldi: {work}", sides, units=DRAWS, digest=lambda v: np.round(v).tolist()
    )
    return timings.row(**targets)


def opening(small, large):
    from kaldi_native_io import SequentialMatrixShapeReader

    def lengths(scp):
        return [shape.num_rows for _, shape in SequentialMatrixShapeReader(f"scp:{scp}")]

    seconds = []
    for scp, count in ((small, LISTED), (large, LISTED * GROWTH)):
        sides = {
            OURS: lambda scp=scp: kaldi.open(scp, cache=False).lengths,
            PEER: lambda scp=scp: lengths(scp),
        }
        work = f"Kaldi: lengths of {count:,} utterances, first opening"
        timings = interleave(work, sides, rounds=3, digest=np.sum)
        seconds.append(timings.median(OURS))
        yield timings.row(note=f"{seconds[-1] / seconds[0]:.1f} times the time" * (scp is large))
    kaldi.open(small)
    sides[OURS] = lambda: kaldi.open(large).lengths
    work = f"Kaldi: lengths of {count:,} utterances, reopened"
    timings = interleave(work, sides, rounds=ROUNDS, digest=np.sum)
    yield timings.row(note=f"{in_fresh_process(REOPENING, small, large) / 1024:,.0f} KiB private")


def slow_disk_cases(scratch):
    from kaldi_native_io import RandomAccessFloatMatrixReader

    scp = write(scratch, MATRICES, SHAPE)
    ark = scp.with_suffix(".ark")

    def open_ours(paths):
        table = kaldi.open(paths[0])
        return lambda positions: sum(round(item.sum()) for item in table.batch(positions))

    def open_peer(paths):
        with tempfile.NamedTemporaryFile("w", dir=scratch) as moved:
            moved.write(scp.read_text().replace(str(ark.resolve()), str(paths[0])))
            moved.flush()
            reader = RandomAccessFloatMatrixReader(f"scp:{moved.name}")
        return lambda positions: sum(round(reader[key_of(n)].sum()) for n in positions)

    return [("Kaldi matrices", PEER, [ark], open_ours, open_peer, MATRICES)]
