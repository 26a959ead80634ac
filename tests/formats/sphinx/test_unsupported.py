"""Valid Sphinx files of kinds that are not read are named, never called corrupt."""

import shutil
import struct
import subprocess
from pathlib import Path

import pytest

import laymap
from laymap.formats import sphinx
from laymap.formats.sphinx.unsupported import HEAD_BYTES, unsupported_kind
from tests.formats.sphinx.files import real, s3, saved, write_model
from tests.support import missing, reference

SPEECH = Path("/usr/share/pocketsphinx/test/data")
TRAINER = Path("/usr/lib/sphinxtrain")
OPENERS = [
    sphinx.open_s3,
    sphinx.open_mdef,
    sphinx.open_sendump,
    sphinx.open_features,
    sphinx.open_model,
    lambda path: list(sphinx.check_model(path)),
]


def assert_named(path, words):
    for opener in OPENERS:
        with pytest.raises(laymap.FormatError, match=f"it is .*{words}.* does not read"):
            opener(path)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (s3([1, 1, 0, 2, 1, 1, 3], range(6)), "gauden_counts"),
        (s3([0, 1, 1, 2, 2, 1, 3, 1], range(8), ">"), "gauden_counts"),
        (b"1\r\n1\r\n2\r\n1.0 0.0 \r\n0.0 1.0 \r\n0.5 -0.5 \r\n1.0 1.0 \r\n", "MLLR"),
        (b's3\nversion 0.1\nmdef_file a b\nn_sen 2\nendhdr\nD3"\x11\2\0\0\0\1\0', "senone scores"),
        (struct.pack("<i17si2s", 17, b"Darpa Trigram LM", 2, b"a"), "language model"),
        (struct.pack(">i17si2s", 17, b"Darpa Trigram LM", 2, b"a"), "language model"),
        (b"made today\n\\data\\\nngram 1=2\n", "ARPA"),
    ],
)
def test_every_opener_names_them_whatever_they_are_called(content, words, tmp_path):
    assert_named(saved(tmp_path, content), words)
    (problem,) = laymap.check(write_model(tmp_path / "model", variances=content))
    assert words in problem


def test_no_file_that_is_read_is_taken_for_one():
    files = [path for path in reference("sphinx").rglob("*") if path.is_file()]
    named = [path.name for path in files if unsupported_kind(path.read_bytes()[:HEAD_BYTES])]
    assert named == ["mllr_matrices"]


@pytest.mark.peers
def test_the_files_that_upstream_writes(tmp_path):
    if not (TRAINER.exists() and SPEECH.exists() and shutil.which("pocketsphinx_batch")):
        missing("the Debian packages sphinxtrain, pocketsphinx and pocketsphinx-testdata")
    shutil.copytree(real("an4_ci_cont"), tmp_path / "hmm", copy_function=shutil.copyfile)
    for name in ("goforward.mfc", "turtle.dic", "turtle.lm.bin"):
        shutil.copyfile(SPEECH / name, tmp_path / name)
    saved(tmp_path, "goforward\n", "ctl")
    saved(tmp_path, "<s> go </s> (goforward)\n", "words")
    saved(tmp_path, "go G OW\n", "go.dic")
    (tmp_path / "counts").mkdir()
    for line in (
        f"{TRAINER}/bw -hmmdir hmm -ts2cbfn .cont. -feat 1s_c_d_dd -dictfn go.dic -ctlfn ctl "
        "-lsnfn words -cepdir . -accumdir counts -abeam 1e-300 -bbeam 1e-300",
        f"{TRAINER}/mllr_solve -meanfn hmm/means -varfn hmm/variances -accumdir counts "
        "-outmllrfn mllr_matrix",
        "pocketsphinx_batch -hmm hmm -lm turtle.lm.bin -dict turtle.dic -ctl ctl -cepdir . "
        "-senlogdir .",
    ):
        subprocess.run(line.split(), cwd=tmp_path, check=True, capture_output=True)
    assert_named(tmp_path / "counts/gauden_counts", "gauden_counts")
    assert_named(tmp_path / "mllr_matrix", "MLLR")
    assert_named(tmp_path / "000000000.sen", "senone scores")
    assert_named(tmp_path / "turtle.lm.bin", "language model")
    assert "accumulators" in str(next(sphinx.check_model(tmp_path / "counts")))
