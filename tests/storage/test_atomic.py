import errno
import os
import subprocess
import sys

import pytest

from laymap.storage import AtomicFile, Source, atomic_write
from laymap.storage.atomic import commit_with_sidecar, name_beside, write_new
from laymap.storage.locks import locked


@pytest.fixture(params=["nameless", "named"], autouse=True)
def kind_of_draft(request, monkeypatch):
    if request.param == "named":
        monkeypatch.delattr(os, "O_TMPFILE", raising=False)
        monkeypatch.setattr(sys, "platform", "darwin")


def put(path, data):
    with atomic_write(path) as file:
        file.write(data)


def test_permissions_are_kept_or_follow_the_umask(tmp_path):
    before = os.umask(0o027)
    try:
        put(tmp_path / "file", b"1")
    finally:
        os.umask(before)
    assert (tmp_path / "file").stat().st_mode & 0o777 == 0o640
    (tmp_path / "file").chmod(0o604)
    put(tmp_path / "file", b"2")
    assert (tmp_path / "file").stat().st_mode & 0o777 == 0o604


def test_links_are_written_through_and_old_views_stay_valid(tmp_path):
    put(tmp_path / "file", b"old")
    (tmp_path / "link").symlink_to("file")
    old = Source.open(tmp_path / "link").data
    put(tmp_path / "link", old[:1])
    assert (tmp_path / "link").is_symlink() and (tmp_path / "file").read_bytes() == b"o"
    assert bytes(old) == b"old"


@pytest.mark.parametrize("prefix", ["x" * 40, "x" * 63, "x" * 254, "\U0001f600" * 63])
def test_files_share_no_lock_or_temporary_name(tmp_path, prefix):
    first, second = (str(tmp_path / f"{prefix}{last}") for last in "12")
    assert name_beside(first).rsplit(".", 2)[0] != name_beside(second).rsplit(".", 2)[0]
    locks = []
    for path in (first, second):
        with locked(path):
            locks += os.listdir(tmp_path)
    assert len(set(locks)) == 2
    put(first, b"1")
    assert os.listdir(tmp_path) == [os.path.basename(first)]


@pytest.fixture
def unprivileged(tmp_path, monkeypatch):
    """Work in `tmp_path` as a user whom permissions bind."""
    monkeypatch.chdir(tmp_path)
    tmp_path.chmod(0o777)
    user = os.geteuid()
    os.seteuid(user or 65534)
    yield
    os.seteuid(user)


@pytest.mark.parametrize("save", [put, write_new])
@pytest.mark.parametrize("make", [os.rename, os.link, os.symlink])
def test_a_write_protected_file_is_refused(unprivileged, tmp_path, make, save):
    write_new("object", b"old")
    os.chmod("object", 0o444)
    make("object", "file")
    with pytest.raises(PermissionError) as refusal:
        save("file", b"new")
    assert refusal.value.filename == "file" and os.stat("file").st_size == len(b"old")


def test_a_sidecar_that_links_into_a_store_stops_the_save_before_any_change(tmp_path):
    for name in ("data", "index", "object"):
        put(tmp_path / name, b"old")
    (tmp_path / "object").chmod(0o444)
    (tmp_path / "link").symlink_to("object")
    data = AtomicFile(tmp_path / "data")
    with pytest.raises(PermissionError):
        commit_with_sidecar(data, None, [f"{tmp_path}/index", f"{tmp_path}/link"])
    data.discard()
    assert {path.read_bytes() for path in tmp_path.iterdir()} == {b"old"}


def test_names_that_open_refuses_are_refused(tmp_path):
    (tmp_path / "loop").symlink_to("loop")
    for name in ("loop", "folder/", "x" * 300):
        with pytest.raises(OSError):
            put(f"{tmp_path}/{name}", b"")
    assert os.listdir(tmp_path) == ["loop"]


@pytest.mark.parametrize("code", [errno.EPERM, errno.ENOTSUP, errno.ENOSYS])
def test_a_mount_that_refuses_chmod_takes_a_save(tmp_path, monkeypatch, code):
    def refuse(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(os, "chmod", refuse)
    put(tmp_path / "file", b"old")
    put(tmp_path / "file", b"new")
    assert (tmp_path / "file").read_bytes() == b"new"


def test_an_exception_publishes_nothing(tmp_path):
    put(tmp_path / "file", b"old")
    with pytest.raises(KeyboardInterrupt), atomic_write(tmp_path / "file") as file:
        file.write(b"new")
        raise KeyboardInterrupt
    assert os.listdir(tmp_path) == ["file"] and (tmp_path / "file").read_bytes() == b"old"


def test_a_full_disk_keeps_the_old_set_and_leaves_no_litter(tmp_path):
    script = """
import resource, signal, sys
from laymap.formats import recordio
with recordio.Writer("a.rec") as out:
    out.write(b"old")
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))
for size in (6000, 5_000_000):
    try:
        with recordio.Writer("a.rec") as out:
            out.write(bytes(size)), out.write(b"more")
    except OSError:
        print([bytes(record) for record in recordio.open("a.rec")])
"""
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert output.split() == ["[b'old']"] * 2 and sorted(os.listdir(tmp_path)) == ["a.idx", "a.rec"]
