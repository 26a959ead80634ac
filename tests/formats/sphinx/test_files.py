"""Parameter files, sendumps and features, each opened alone."""

import struct

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import laymap
from laymap.formats import sphinx
from laymap.formats.sphinx.s3 import checksum
from tests.formats.sphinx.files import TRANSITIONS, packed_sendump, s3, saved, sendump


def test_the_checksum_rotates_then_adds():
    assert checksum([np.array([1, 2]), np.array([3])]) == 2097411


EDGES = [0, 1, 2047, 2048, 4095, 4096, 2**20, 2**31, 2**32 - 4096, 2**32 - 2, 2**32 - 1]


@given(st.lists(st.sampled_from(EDGES) | st.integers(0, 2**32 - 1)))
@example(np.random.default_rng(0).integers(2**32, size=100_000).tolist())
def test_the_checksum_in_floats_equals_the_one_in_integers(words):
    total = 0
    for word in words:
        total = ((total << 20 | total >> 12) + word) % 2**32
    assert checksum(np.array_split(np.array(words, np.uint32), 3)) == total


def test_the_checksum_is_exact_where_rounding_or_wrapping_could_go_either_way():
    for total in EDGES:
        rotated = (total << 20 | total >> 12) % 2**32
        for result in EDGES:
            assert checksum([np.array([total, (result - rotated) % 2**32], np.uint32)]) == result


@pytest.mark.parametrize(
    ("content", "kind"),
    [
        (s3([1, 1, 2, 2], range(4)), "gaussians"),
        (s3([2, 2, 2], range(8)), "mixture_weights"),
        (s3([1, 2, 3], range(6)), "mixture_weights"),
        (s3([3, 2, 3], TRANSITIONS), "transition_matrices"),
        (s3([1, 2, 2], range(4), header=b"s3\nversion 0.1\nendhdr\n"), "feature_transform"),
        (s3([], [0, 1, 1], code="I"), "senmgau"),
        (s3([2], [0, 1, 1], ">", b"s3\nversion 1.2\nchksum0 no\nendhdr\n", "I"), "senmgau"),
        (s3([2, 2, 2], range(8), header=b"1.0\nfrom 1996\n*end_comment*\n"), "mixture_weights"),
    ],
)
def test_an_unnamed_file_has_the_kind_that_fits(content, kind, tmp_path):
    assert laymap.open(saved(tmp_path, content)).kind == kind
    assert laymap.check(tmp_path / "file") == []


def test_a_file_with_two_readings_needs_a_name_or_a_kind(tmp_path):
    content = s3([2, 1, 2], [1, 3, 0, 0])
    with pytest.raises(laymap.FormatError, match="kind="):
        sphinx.open_s3(saved(tmp_path, content))
    assert sphinx.open_s3(tmp_path / "file", kind="transition_matrices").values.shape == (2, 1, 2)
    weights = sphinx.open_s3(saved(tmp_path, content, "mixture_weights.old"))
    assert weights.probabilities[:].tolist() == [[[0.25, 0.75]], [[0, 0]]]


def test_full_covariances_of_several_streams(tmp_path):
    file = sphinx.open_s3(saved(tmp_path, s3([1, 2, 1, 2, 1], [1, -2, -2, 5, 7]), "variances"))
    assert [stream.tolist() for stream in file.streams] == [[[[[1, -2], [-2, 5]]]], [[[[7]]]]]
    assert list(file.problems()) == []


def test_a_file_copied_as_text_says_so(tmp_path):
    with pytest.raises(laymap.FormatError, match="copied as text"):
        laymap.open(saved(tmp_path, s3([2, 2, 2], range(8)).replace(b"\n", b"\r\n")))


def test_even_senones_have_the_low_half_of_a_byte(tmp_path):
    costs = sphinx.open_sendump(saved(tmp_path, packed_sendump(">"))).costs
    assert costs.shape == (9, 2, 2)
    assert costs[:, 0, 0].tolist() == [10, 20, 20, 20, 30, 20, 40, 20, 50]


def test_padding_columns_are_no_senones(tmp_path):
    path = saved(
        tmp_path, sendump(["cluster_count 0"], [1, 0, 0, 0, 9, 7, 0, 0] * 3, counts=(2, 4))
    )
    assert sphinx.open_sendump(path).shape == (2, 3, 2)
    assert sphinx.open_sendump(path, n_sen=3).shape == (3, 3, 2)
    with pytest.raises(laymap.FormatError, match="5 senones"):
        sphinx.open_sendump(path, n_sen=5)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["cluster_count 0", "huffman_coded 1"], "Huffman"),
        (["cluster_count 256"], "found 256 with 8"),
        (["cluster_count 16", "cluster_bits 4"], "pass n_stream="),
        (["cluster_count 0", "logbase 1"], "logbase above 1"),
    ],
)
def test_other_sendumps_are_refused_by_name(settings, message, tmp_path):
    with pytest.raises(laymap.FormatError, match=message):
        sphinx.open_sendump(saved(tmp_path, sendump(settings, [1], counts=(1, 1))))


@pytest.mark.parametrize("settings", [[], ["feature_count 2"]])
def test_a_sendump_with_no_cluster_count_is_plain(settings, tmp_path):
    opened = laymap.open(saved(tmp_path, sendump(settings, range(1, 37), counts=(2, 9))))
    assert opened.costs[0].tolist() == [[1, 10], [19, 28]]


@pytest.mark.parametrize("n_stream", [None, 4])
@pytest.mark.parametrize("n_sen", [9, 1024])  # With 1,024 its size also fits 8 plain streams.
def test_a_sphinx_ii_sendump_is_told_by_its_size(n_sen, n_stream, tmp_path):
    path = saved(tmp_path, sendump([], [1] * (4 * 2 * (1024 + n_sen)), counts=(2, n_sen)))
    with pytest.raises(laymap.FormatError, match="Sphinx-II"):
        sphinx.open_sendump(path, n_stream=n_stream)


def test_only_valid_weights_become_a_sendump(tmp_path, command):
    means = saved(tmp_path, s3([1, 1, 2, 2], range(4)), "means")
    weights = saved(tmp_path, s3([1, 1, 2], [1, np.nan]), "mixture_weights")
    assert command("convert", means, tmp_path / "sendump")[0] == 2
    assert command("convert", weights, tmp_path / "sendump")[0] == 1
    assert not (tmp_path / "sendump").exists()


def test_features_of_another_width(tmp_path):
    path = saved(tmp_path, struct.pack(">i6f", 6, *range(6)))
    with pytest.raises(laymap.FormatError, match="width="):
        laymap.open(path)
    laymap.open(path, width=3).convert(tmp_path / "little", byte_order="little")
    assert (tmp_path / "little").read_bytes() == struct.pack("<i6f", 6, *range(6))
    assert np.asarray(laymap.open(path, width=3)).tolist() == [[0, 1, 2], [3, 4, 5]]
