import errno
import itertools
import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import laymap
from laymap.formats import recordio
from laymap.formats.recordio.paths import index_places
from laymap.storage import AtomicFile
from tests.formats.recordio.files import MAGIC, image, numbered, payloads_of, stored, write

rich_in_magic = st.lists(st.sampled_from([MAGIC, b"abcd", b"x", MAGIC[:3]])).map(b"".join)


@given(st.lists(rich_in_magic))
def test_the_magic_is_escaped_as_the_format_says(tmp_path_factory, payloads):
    path = tmp_path_factory.getbasetemp() / "written.rec"
    with recordio.Writer(path) as out:
        for payload in payloads:
            out.write(payload)
    assert path.read_bytes() == b"".join(map(stored, payloads))
    assert payloads_of(recordio.open(path)) == payloads


def test_many_blocks_with_some_keys_given(tmp_path):
    payloads = [*numbered(40_000), bytes(5_000_000), MAGIC]
    keys = [f"k{n}" if n % 1000 == 0 else n for n in range(len(payloads))]
    with recordio.Writer(tmp_path / "a.rec") as out:
        for key, payload in zip(keys, payloads, strict=True):
            out.write(payload, key if isinstance(key, str) else None)
    write(tmp_path / "b.rec", payloads, keys)
    for suffix in ("rec", "idx"):
        assert (tmp_path / f"a.{suffix}").read_bytes() == (tmp_path / f"b.{suffix}").read_bytes()


def test_a_reused_buffer_is_stored_as_it_was(tmp_path):
    buffer = np.zeros(3, np.uint8)
    with recordio.Writer(tmp_path / "a.rec") as out:
        for buffer[:] in range(2):
            out.write(buffer)
    assert payloads_of(recordio.open(tmp_path / "a.rec")) == [b"\0\0\0", b"\1\1\1"]


def test_refused_records_leave_the_writer_usable(tmp_path):
    with recordio.Writer(tmp_path / "a.rec") as out:
        pytest.raises(laymap.LimitError, out.write, bytes(2**29))
        pytest.raises(laymap.LimitError, out.write, np.zeros(2**27, np.float32))
        pytest.raises(TypeError, out.write, "text")
        for key in ("a\tb", "a\n", "", " a"):
            pytest.raises(laymap.FormatError, out.write, b"", key)
        out.write(b"kept")
    assert payloads_of(recordio.open(tmp_path / "a.rec")) == [b"kept"]
    pytest.raises(laymap.ClosedError, out.write, b"")


def test_labels_that_float32_would_change_are_refused():
    for label in (2**24 + 1, np.int64(2**24 + 1), [0.5, 2**24 + 1], 16777217.0, 2**60 + 1, 1e60):
        with pytest.raises(laymap.FormatError, match="float32"):
            recordio.pack_image(b"", label)
    for label in (2**24 + 2, 0.1, 1e30, [1, 2]):
        assert recordio.pack_image(b"hi", label, 7) == image(b"hi", label, 7)


def test_an_exception_publishes_nothing(tmp_path):
    path = write(tmp_path / "a.rec", [b"old"])
    with pytest.raises(KeyboardInterrupt), recordio.Writer(path) as out:
        out.write(bytes(5_000_000))
        raise KeyboardInterrupt
    assert payloads_of(recordio.open(path)) == [b"old"]
    assert sorted(os.listdir(tmp_path)) == ["a.idx", "a.rec"]


def test_writing_without_an_index_removes_the_old_one(tmp_path):
    path = write(tmp_path / "a.rec", [b"old"], ["key"])
    with recordio.Writer(path, index=False) as out:
        out.write(b"new")
    assert os.listdir(tmp_path) == ["a.rec"]


KILLED_WRITER = """
import os, sys
from laymap.formats import recordio
steps = int(sys.argv[2])
def count(event, arguments):
    global steps
    if event in ("open", "os.rename", "os.link", "os.remove", "os.chmod"):
        steps -= 1
        if steps < 0:
            os._exit(9)
sys.addaudithook(count)
with recordio.Writer(sys.argv[1]) as out:
    out.write(b"new", "c")
    out.write(b"set", "d")
"""


@pytest.mark.parametrize("had_index", [True, False])
def test_killed_at_any_step_it_leaves_the_old_set_the_new_one_or_an_error(tmp_path, had_index):
    outcomes = []
    for step in range(100):
        (tmp_path / str(step)).mkdir()
        path = write(tmp_path / str(step) / "a.rec", [b"old", b"one"], ["a", "b"], index=had_index)
        killed = subprocess.run([sys.executable, "-c", KILLED_WRITER, path, str(step)]).returncode
        try:
            records = recordio.open(path)
            outcomes.append(tuple(zip(records.keys.tolist(), payloads_of(records), strict=True)))
        except laymap.FormatError as error:
            assert "stopped" in str(error)
            outcomes.append("error")
        if not killed:
            break
    old = (("a", b"old"), ("b", b"one")) if had_index else ((0, b"old"), (1, b"one"))
    assert list(dict.fromkeys(outcomes)) == [old, "error", (("c", b"new"), ("d", b"set"))]


def test_no_index_that_a_reader_could_find_stays_old(tmp_path):
    path = write(tmp_path / "a.rec", [b"cat", b"dog"], ["cat", "dog"])
    (tmp_path / "link.rec").symlink_to(path)
    with recordio.Writer(tmp_path / "link.rec") as out:
        out.write(b"dog", "dog"), out.write(b"cat", "cat")
    assert bytes(recordio.open(path).by_key("cat")) == b"cat"
    path.with_suffix(".idx").rename(tmp_path / "a.rec.idx")
    with recordio.Writer(path, index=False) as out:
        out.write(b"one")
    assert recordio.open(path).keys.tolist() == [0]


def test_readers_wait_for_live_writers_and_never_get_a_mix(tmp_path):
    def keep_writing(name):
        for _ in range(40):
            with recordio.Writer(path) as out:
                out.write(name.encode(), name)

    path = write(tmp_path / "a.rec", [b"old"], ["old"])
    with ThreadPoolExecutor(3) as pool:
        writers = [pool.submit(keep_writing, name) for name in "abc"]
        while not all(writer.done() for writer in writers):
            records = recordio.open(path)
            assert bytes(records[0]).decode() == records.keys[0]
    assert [writer.result() for writer in writers] == [None] * 3
    assert sorted(os.listdir(tmp_path)) == ["a.idx", "a.rec"]


def contents(path):
    records = recordio.open(path)
    return list(zip(records.keys.tolist(), payloads_of(records), strict=True))


def test_threads_share_a_writer_even_while_it_is_closed(tmp_path):
    def fill(name):
        accepted = {}
        with pytest.raises(laymap.ClosedError):
            for key in map(f"{name}{{}}".format, itertools.count()):
                out.write(key.encode() * 50, key)
                accepted[key] = key.encode() * 50
                if len(accepted) == 20_000:
                    out.close()
        return accepted

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with recordio.Writer(tmp_path / "a.rec") as out, ThreadPoolExecutor(4) as pool:
            accepted = list(pool.map(fill, "abcd"))
    finally:
        sys.setswitchinterval(interval)
    found = contents(tmp_path / "a.rec")
    assert len(found) == len(dict(found)) and all(key.encode() * 50 == body for key, body in found)
    assert all(each.keys() <= dict(found).keys() for each in accepted)


def test_the_first_write_from_another_process_raises(tmp_path):
    def child():
        for call in (lambda: out.write(b"child"), out.tell, out.close):
            pytest.raises(laymap.LaymapError, call).match("only the process")
        out.discard()

    with recordio.Writer(tmp_path / "a.rec") as out:
        out.write(b"before")
        process = multiprocessing.get_context("fork").Process(target=child)
        process.start(), process.join()
        out.write(b"after")
    assert process.exitcode == 0 and contents(tmp_path / "a.rec") == [(0, b"before"), (1, b"after")]


def test_close_raises_after_a_swallowed_write_error(tmp_path, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    path = write(tmp_path / "a.rec", [b"old"])
    out = recordio.Writer(path)
    out.write(b"accepted")
    with monkeypatch.context() as patch:
        patch.setattr(AtomicFile, "write_at", fail)
        pytest.raises(OSError, out.write, bytes(5_000_000))
    for call in (lambda: out.write(b""), out.close, out.close):
        pytest.raises(laymap.LaymapError, call).match("No space")
    assert contents(path) == [(0, b"old")]


def is_interrupted(call, step):
    """Run `call` with Ctrl-C at one of the moments at which it can arrive: as a call returns."""
    steps = itertools.count()

    def interrupt(frame, event, _):
        if event == "c_return" and "laymap" in frame.f_globals["__name__"] and next(steps) == step:
            raise KeyboardInterrupt

    sys.setprofile(interrupt)
    try:
        call()
    except KeyboardInterrupt:
        return True
    finally:
        sys.setprofile(None)
    return False


def test_a_caught_ctrl_c_loses_no_accepted_record(tmp_path):
    for step in itertools.count():
        with recordio.Writer(tmp_path / "a.rec") as out:
            out.write(b"one", "a")
            interrupted = is_interrupted(out.tell, step)
            out.write(b"two")
        assert contents(tmp_path / "a.rec") == [("a", b"one"), ("1", b"two")]
        if not interrupted:
            break
    assert step > 10


@pytest.mark.filterwarnings("ignore::ResourceWarning")
@pytest.mark.parametrize("had_index", [True, False])
def test_ctrl_c_inside_close_leaves_one_whole_set(tmp_path, had_index):
    old, new, outcomes = [("a" if had_index else 0, b"old")], [("b", b"new")], []
    for step in itertools.count():
        (tmp_path / str(step)).mkdir()
        path = write(tmp_path / str(step) / "a.rec", [b"old"], ["a"], index=had_index)
        out = recordio.Writer(path)
        out.write(b"new", "b")
        interrupted = is_interrupted(out.close, step)
        outcomes.append(contents(path))
        try:
            out.close()
        except laymap.LaymapError as error:
            assert "KeyboardInterrupt" in str(error) and contents(path) == old
        else:
            assert contents(path) == new
        if not interrupted:
            break
    assert [outcome for outcome, _ in itertools.groupby(outcomes)] == [old, new]


def test_data_that_cannot_be_replaced_keeps_its_index(tmp_path, monkeypatch):
    def replace(source, target, replace=os.replace):
        if target.endswith(".rec"):  # As on Windows, while the file is mapped.
            raise PermissionError(errno.EACCES, "Access is denied")
        replace(source, target)

    path = write(tmp_path / "a.rec", [b"old"], ["a"])
    monkeypatch.setattr(os, "replace", replace)
    with pytest.raises(PermissionError), recordio.Writer(path) as out:
        out.write(b"new")
    assert contents(path) == [("a", b"old")] and len(os.listdir(tmp_path)) == 2


@pytest.mark.parametrize("index", [True, False])
def test_an_index_in_a_write_protected_store_is_refused_at_once(tmp_path, index):
    path = write(tmp_path / "a.rec", [b"old"], ["a"])
    path.with_suffix(".idx").rename(tmp_path / "object").chmod(0o444)
    path.with_suffix(".idx").symlink_to("object")
    pytest.raises(PermissionError, recordio.Writer, path, index)
    assert contents(path) == [("a", b"old")]


def test_two_spellings_are_two_indexes_only_where_case_counts(tmp_path, monkeypatch):
    path = write(tmp_path / "a.rec", [b"old"])
    os.link(tmp_path / "a.idx", tmp_path / "a.IDX")
    assert len(index_places(path)) == 2
    monkeypatch.setattr(os, "listdir", lambda _: ["a.rec", "a.idx"])  # Both open; one is listed.
    assert index_places(path) == [str(tmp_path / "a.idx")]
