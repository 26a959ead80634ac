"""No file written by TIML was available: these files follow its reading function."""

import itertools

import numpy as np
import pytest

import laymap
from laymap.formats import timl

SIZES = (2, 3, 4, 5)
N = 120


@pytest.fixture
def path(tmp_path):
    np.arange(3 * N, dtype="<f4").tofile(tmp_path / "states.bin")
    return tmp_path / "states.bin"


def starts(state):
    arrays = (state.feature_map, state.delta, state.derivative)
    return [None if array is None else array.flat[0] for array in arrays]


@pytest.mark.parametrize("level", [1, 2])
@pytest.mark.parametrize("held", list(itertools.product([True, False], repeat=3)))
def test_an_absent_array_takes_no_room(path, level, held):
    layer = timl.Layer(*SIZES, allocator_level=level, **dict(zip(timl.BUFFERS, held, strict=True)))
    stored = held if level == 1 else (held[0], False, False)
    places = itertools.count(0, N)
    (state,) = timl.open_states(path, [layer])
    assert starts(state) == [next(places) if present else None for present in stored]


def test_layers_follow_each_other_after_an_offset_and_gaps(path):
    layers = [(1, 1, 1, 2), {"max_batch_size": 1, "row": 3, "col": 1, "channel": 1, "gap": 8}]
    states = timl.open_states(path, layers, offset=4)
    assert [starts(state) for state in states] == [[1, 3, 5], [9, 12, 15]]
    assert (len(states), states[-1].delta.shape, states[:1]) == (2, (3,), (states[0],))
    assert "2 layers" in repr(states)
    assert [row["elements"] for row in states.summary()["layers"]] == [2, 3]


def test_the_caller_chooses_any_other_shape(path):
    assert timl.open_states(path, [timl.Layer(*SIZES, shape=(2, 60))])[0].delta[1, 0] == 180
    with pytest.raises(ValueError, match="120 elements"):
        timl.Layer(*SIZES, shape=(7,))
    with pytest.raises(ValueError, match="negative"):
        timl.Layer(-1, -1, 1, 1)


@pytest.mark.parametrize(
    ("layers", "offset", "field"),
    [
        ([SIZES], 1, "states[0].derivative"),
        ([SIZES, SIZES], 0, "states[1].feature_map"),
        ([SIZES], 10**6, "before"),
        ([np.full(4, 70_000, np.int32)], 0, "states[0].feature_map"),
    ],
)
def test_a_short_file_is_an_error(path, layers, offset, field):
    with pytest.raises(laymap.TruncatedError) as caught:
        timl.open_states(path, layers, offset=offset)
    assert (caught.value.path, caught.value.field) == (str(path), field)


@pytest.mark.parametrize("order", "<>")
def test_the_writer_gives_the_bytes_of_the_format(path, order):
    layers = [timl.Layer(1, 2, 2, 1, delta=False), timl.Layer(1, 1, 1, 1, allocator_level=2, gap=3)]
    states = [{"feature_map": [[1, 2], [3, 4]], "derivative": np.arange(4.0)}, {"feature_map": [9]}]
    timl.save_states(path, layers, states, offset=2, byte_order=order)
    floats = np.array([1, 2, 3, 4, 0, 1, 2, 3, 9], f"{order}f4").tobytes()
    assert path.read_bytes() == bytes(2) + floats[:32] + bytes(3) + floats[32:]


def test_opened_states_can_be_written_in_the_other_order(path):
    timl.save_states(path, [SIZES], timl.open_states(path, [SIZES]), byte_order="big")
    assert path.read_bytes() == np.arange(3 * N, dtype=">f4").tobytes()


@pytest.mark.parametrize(
    ("level", "state"),
    [
        (1, {"feature_map": [1]}),
        (2, {"feature_map": [1], "delta": [1]}),
        (2, {"feature_map": [1, 2]}),
        (2, {"featureMap": [1]}),
        (2, {"feature_map": [1e300]}),
    ],
)
def test_the_writer_refuses_states_that_do_not_match_their_layers(path, level, state):
    before = path.read_bytes()
    with pytest.raises(laymap.FormatError):
        timl.save_states(path, [timl.Layer(1, 1, 1, 1, allocator_level=level)], [state])
    assert path.read_bytes() == before


@pytest.mark.parametrize("mmap", [True, False])
def test_saving_edits_keeps_every_other_byte(path, mmap):
    layer = timl.Layer(1, 1, 1, 2, gap=4)
    states = timl.open_states(path, [layer], offset=8, byte_order=">", writable=True, mmap=mmap)
    wanted = bytearray(path.read_bytes())
    wanted[20:28] = np.array([7, 7], ">f4").tobytes()
    states[0].delta[:] = 7
    states.save(path)
    assert path.read_bytes() == wanted
