import numpy as np
import pytest

import laymap
from laymap.formats import ggml
from tests.formats.ggml import files


@pytest.fixture
def saved(tmp_path):
    def save(content):
        (tmp_path / "model.bin").write_bytes(content)
        return tmp_path / "model.bin"

    return save


def test_tokens_are_bytes_and_filters_are_a_view(saved):
    metadata = ggml.open(saved(files.whisper())).metadata
    assert list(metadata["vocabulary"]) == [b"\xe2\x82", b""]
    assert isinstance(metadata["mel_filters"], np.memmap)
    assert metadata["mel_filters"].tolist() == [[1, 2], [3, 4]]


def test_a_cut_between_tensors_is_refused(saved):
    with pytest.raises(laymap.TruncatedError, match="expected 11 tensors, found 10"):
        ggml.open(saved(files.whisper(n_scalars=9)))


@pytest.mark.parametrize("ftype", [7, 1007])
def test_blocks_of_an_older_layout_are_refused(saved, ftype):
    with pytest.raises(laymap.FormatError, match="quantisation version 2"):
        ggml.open(saved(files.whisper(ftype)))


def test_check_reports_a_scale_that_is_not_finite(saved):
    (problem,) = laymap.check(saved(files.whisper(block=files.q8_0(np.inf))))
    assert "tensor 'embedding': 1 of 1 block scales" in problem
