import numpy as np
import pytest

HEAD = "[Model]\nbatch_size = 1\n[in]\ntype = input\ninput_shape = 1:1:4\n"


@pytest.fixture
def write(tmp_path):
    """Write a file: text, bytes, or so many float32 that count up from 0."""

    def write(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, int):
            content = np.arange(content, dtype="<f4").tobytes()
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def ini(write):
    """Write an INI whose layers follow an input of width 4, from line 6 on."""
    return lambda layers, name="net.ini": write(name, HEAD + layers)
