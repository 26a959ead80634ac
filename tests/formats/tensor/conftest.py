import pytest

from laymap.formats import tensor


@pytest.fixture
def read(tmp_path):
    def read(text, name="tensor", **options):
        (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return tensor.open(tmp_path / name, **options)

    return read
