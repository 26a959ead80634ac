"""Megatron's token files as a record set: `python examples/megatron.py corpus.bin`.

The `.bin` holds bare tokens, and the `.idx` beside it says where each sequence lies. This container
says only that. Batches, prefetch, shards, pickling and the loaders come from the record engine.
"""

import os
import sys
from collections.abc import Iterable

import numpy as np

import laymap
from laymap.layout import REMAINING, REST, Layout, array, layout, magic, resolve, u8, u64, when
from laymap.records import Container, Entries, Paths, RecordSet, Shard, ShardPaths, open_set

TYPES = {1: "u1", 2: "i1", 3: "<i2", 4: "<i4", 5: "<i8", 6: "<f8", 7: "<f4", 8: "<u2", 9: "<u4"}


@layout
class MegatronIndex(Layout):
    signature: bytes = magic(b"MMIDIDX\0\0")
    version: int = u64(equals=1)
    dtype_code: int = u8(min=1, max=max(TYPES))
    count: int = u64()
    document_count: int | None = when(12 * count != REMAINING, u64())  # fairseq has none.
    lengths: np.ndarray = array(np.int32, count)
    pointers: np.ndarray = array(np.int64, count)
    documents: np.ndarray | None = when(REMAINING > 0, array(np.int64, document_count))
    modes: np.ndarray = array(np.int8, REST)


class Megatron(Container[np.ndarray]):
    name = "megatron"
    suffixes = (".bin",)
    sidecar_suffixes = (".idx",)
    columns = ("dtype_code",)
    ragged = True

    def shard(self, path: str) -> ShardPaths:
        return ShardPaths([path], f"{os.path.splitext(path)[0]}.idx")

    def entries(self, shard: Shard) -> Iterable[Entries]:
        index = resolve(MegatronIndex, shard.sidecar)
        sizes = index.lengths.astype(np.int64) * np.dtype(TYPES[index.dtype_code]).itemsize
        if not np.array_equal(index.pointers, sizes.cumsum() - sizes):
            raise laymap.FormatError(
                "its pointers do not follow from its lengths",
                path=shard.sidecar.path,
                hint="did they overflow, or does its writer number the float types otherwise?",
            )
        codes = np.full(index.count, index.dtype_code)
        yield Entries(index.pointers, sizes, columns={"dtype_code": codes})

    def decode(self, payload: np.ndarray, dtype_code: int) -> np.ndarray:
        return payload.view(TYPES[dtype_code])


def open_tokens(paths: Paths, **options: object) -> RecordSet[np.ndarray]:
    """Open one or many `.bin` files; each item is a view of one sequence's tokens."""
    return open_set(paths, Megatron(), **options)


FORMAT = laymap.Format("megatron", open_tokens, "Megatron tokens", joins_files=True)

if __name__ == "__main__":
    sequences = open_tokens(sys.argv[1:])
    print(sequences)
    for batch in sequences.batches(laymap.Sampler(len(sequences), batch_size=8)):
        print([tokens[:8].tolist() for tokens in batch])
        break
