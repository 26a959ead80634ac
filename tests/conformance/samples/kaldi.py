import numpy as np

from laymap.formats import kaldi
from tests.conformance.sample import Sample
from tests.formats.kaldi.files import CM, CM2, CM3, binary, matrix, wav, write

VIEWS = {
    "matrix": binary(matrix(2, first=1)),
    "vector": binary([1.5, 2.5]),
    "wave": wav([[1, -2], [3, 4]]),
}
OTHERS = {"ali": binary([7, -1]), "cm": CM, "cm2": CM2, "cm3": CM3, "text": b" [\n 1 2\n 3 4 ]\n"}


def build_scp(folder, order):
    write(folder / "a.ark", VIEWS | OTHERS, scp=False)
    write(folder / "b.ark", {"x": CM}, scp=False)
    (folder / "a.scp").write_text("m a.ark:7\nv a.ark:53\npart a.ark:7[1:1,1:2]\nx b.ark:2[1:2]\n")
    return folder / "a.scp"


def is_shorter_table(whole, cut):
    """An scp that is cut just before a range gives the whole object."""
    count = len(cut["keys"])
    last = count - (cut["keys"][-1:] in (["part"], ["x"]))
    return cut["keys"] == whole["keys"][:count] and cut["items"][:last] == whole["items"][:last]


def table_sample(name, build):
    return Sample(
        name,
        build,
        values=lambda table: {"items": list(table), "keys": table.keys.tolist()},
        views=lambda table: [table[0], table[1], *table.batch([2] * 20)],
        open=kaldi.open,
        orders="<",
        is_valid_cut=is_shorter_table,
        view_type=np.ndarray,
    )


SAMPLES = [
    table_sample("kaldi ark", lambda folder, _: write(folder / "a.ark", VIEWS | OTHERS, scp=False)),
    table_sample("kaldi scp", build_scp),
]
