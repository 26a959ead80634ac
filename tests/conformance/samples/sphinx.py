"""Each kind of Sphinx file, and a whole model."""

import struct

import numpy as np

from tests.conformance.sample import Sample
from tests.formats.sphinx import files


def one_file(name, content):
    return lambda folder, order: files.saved(folder, content(order), name)


def mdef_values(mdef):
    position, base, left, right = np.ix_(range(4), *[range(mdef.n_ciphone)] * 3)
    return {
        "names": mdef.ciname,
        "senones": mdef.senones[:],
        "parts": mdef.triphone(np.arange(mdef.n_phone)),
        "tmat": mdef.tmat_id(np.arange(mdef.n_phone)),
        "maps": [mdef.cd2cisen[:100], mdef.sen2cimap[:100]],
        "exact": mdef.phone_id(base, left, right, position),
        "nearest": mdef.nearest_phone_id(base, left, right, position),
    }


def mdef_views(mdef):
    return [mdef.stored.cd_tree, mdef.stored.phone, mdef.stored.sseq]


def model_values(model):
    return {
        **mdef_values(model.mdef),
        "gaussians": [*model.means, *model.variances],
        "weights": model.weights[:],
        "transitions": [model.transitions, model.transition_costs],
        "codebooks": model.codebook(np.arange(9)),
    }


def model_views(model):
    stored = [model.weight_counts, model.transition_counts]
    return [*mdef_views(model.mdef), *model.means, *model.variances, *stored]


def sendump_sample(name, content):
    return Sample(
        name,
        one_file("sendump", content),
        values=lambda sendump: {"costs": sendump.costs[:], "weights": sendump.weights[:]},
        views=lambda sendump: [sendump.codes],
    )


SAMPLES = [
    Sample("sphinx mdef", one_file("mdef", files.binary_mdef), mdef_values, mdef_views),
    Sample(
        "sphinx mdef of varying states",
        one_file("mdef", lambda order: files.binary_mdef(order, files.VARYING)),
        mdef_values,
        mdef_views,
    ),
    Sample(
        "sphinx text mdef",
        one_file("mdef", lambda _: files.TEXT_MDEF),
        mdef_values,
        views=lambda _: [],
        orders="<",
    ),
    Sample(
        "sphinx parameters",
        one_file("unnamed", lambda order: files.s3([2, 2, 2, 2, 1], range(12), order)),
        values=lambda file: {"kind": file.kind, "values": file.values, "streams": file.streams},
        views=lambda file: [file.values, *file.streams],
    ),
    sendump_sample("sphinx sendump", files.plain_sendump),
    sendump_sample("sphinx packed sendump", files.packed_sendump),
    Sample(
        "sphinx features",
        one_file("speech.mfc", lambda order: struct.pack(f"{order}i26f", 26, *range(26))),
        values=lambda features: {"frames": features.frames},
        views=lambda features: [features.frames],
    ),
    Sample(
        "sphinx model",
        lambda folder, order: files.write_model(folder / "model", order),
        model_values,
        model_views,
    ),
]
