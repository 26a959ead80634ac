import itertools
import os
import subprocess
import sys
from pathlib import Path

import pytest

import laymap
from laymap.storage import atomic_write_folder, open_folder

NAMES = ["first", "second", "only_old", "only_new"]
OLD = dict.fromkeys(["first", "second", "only_old"], b"old")
NEW = dict.fromkeys(["first", "second", "only_new"], b"new")


def fill(folder, files):
    for name, content in files.items():
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_bytes(content)
    return folder


def save(folder, files):
    with atomic_write_folder(folder, NAMES) as staging:
        fill(staging, files)


def opened(folder):
    return {name: source.read(0, 9) for name, source in open_folder(folder, NAMES)[1].items()}


def tree(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def test_only_the_set_is_replaced(tmp_path):
    mine = {"README": b"mine", "notes/only_old": b"mine"}
    (fill(tmp_path, OLD | mine) / "second").chmod(0o640)
    save(tmp_path, NEW | {"README": b"theirs", "LICENSE": b"theirs"})
    assert tree(tmp_path) == NEW | mine | {"LICENSE": b"theirs"}
    assert (tmp_path / "second").stat().st_mode & 0o777 == 0o640


def test_whoever_works_in_the_folder_loses_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(fill(tmp_path, OLD))
    with atomic_write_folder(".", NAMES) as staging:
        fill(staging, NEW)
        fill(".", {"during": b""})
    fill(".", {"after": b""})
    assert tree(tmp_path) == NEW | {"during": b"", "after": b""}


def test_a_folder_that_appears_meanwhile_is_kept(tmp_path):
    with atomic_write_folder(tmp_path / "run", NAMES) as staging:
        fill(staging, NEW)
        fill(tmp_path / "run", {"log": b"mine"})
    assert tree(tmp_path / "run") == NEW | {"log": b"mine"} and os.listdir(tmp_path) == ["run"]


@pytest.mark.parametrize("old", [{}, OLD])
def test_an_exception_changes_nothing(tmp_path, old):
    folder = fill(tmp_path / "model", old)
    before = sorted(tmp_path.rglob("*"))
    with pytest.raises(KeyboardInterrupt), atomic_write_folder(folder, NAMES) as staging:
        fill(staging, NEW)
        raise KeyboardInterrupt
    assert sorted(tmp_path.rglob("*")) == before and tree(folder) == old


@pytest.mark.parametrize("prefix", ["a", "a" * 45, "é" * 100, "a.0123456789ab.tmp"])
def test_no_save_touches_the_staging_folder_of_another(tmp_path, prefix):
    with atomic_write_folder(tmp_path / f"{prefix}.1", NAMES) as staging:
        fill(staging, NEW)
        save(tmp_path / f"{prefix}.2", OLD)
        save(tmp_path / prefix, OLD)
    assert tree(tmp_path / f"{prefix}.1") == NEW and len(os.listdir(tmp_path)) == 3


@pytest.mark.parametrize("name", ["second", "only_old"])
def test_a_link_into_a_store_is_refused_if_protected_and_else_replaced(tmp_path, name):
    folder, stored = fill(tmp_path / "model", OLD), tmp_path / "object"
    (folder / name).rename(stored)
    (folder / name).symlink_to(stored)
    stored.chmod(0o444)
    with pytest.raises(PermissionError, match=name):
        save(folder, NEW)
    assert tree(folder) == OLD
    stored.chmod(0o644)
    save(folder, NEW)
    assert tree(folder) == NEW and stored.read_bytes() == b"old"


def test_a_subfolder_with_the_name_of_a_file_is_refused(tmp_path):
    fill(tmp_path, before := OLD | {"only_new/notes": b"mine"})
    pytest.raises(IsADirectoryError, save, tmp_path, NEW)
    assert tree(tmp_path) == before


def test_a_save_between_the_opening_of_two_files_mixes_nothing(tmp_path, monkeypatch):
    """Within one tick of the clock, the folder's own times do not show a change."""
    fill(tmp_path, OLD)
    attempts = []

    def open_together(folder, names, **options):
        first = laymap.storage.Source.open(tmp_path / "first")
        if not attempts:
            save(tmp_path, NEW)
        attempts.append(first)
        return folder, laymap.storage.open_together(folder, names)[1] | {"first": first}

    monkeypatch.setattr(laymap.storage.folders, "open_together", open_together)
    assert opened(tmp_path) == NEW


INTERRUPTED_SAVE = f"""
import itertools, os, sys
from pathlib import Path
from laymap.storage import atomic_write_folder
folder, step, how = sys.argv[1:]
steps = itertools.count()
def interrupt(event, _):
    if event in ("os.mkdir", "os.rename", "os.remove", "os.rmdir") and next(steps) == int(step):
        if how == "kill":
            os._exit(9)
        raise KeyboardInterrupt
sys.addaudithook(interrupt)
with atomic_write_folder(folder, {NAMES}) as staging:
    for name, content in {NEW}.items():
        Path(staging, name).write_bytes(content)
"""


def interrupted_saves(parent, old, how):
    """A folder for each change to the file system that a save can be stopped before."""
    for step in itertools.count():
        folder = fill(parent / str(step) / "model", old)
        command = [sys.executable, "-c", INTERRUPTED_SAVE, folder, str(step), how]
        if not subprocess.run(command, capture_output=True, check=False).returncode:
            return
        yield folder


@pytest.mark.parametrize("old", [{}, OLD], ids=["new folder", "old folder"])
def test_a_killed_save_leaves_a_whole_set_and_the_next_one_cleans_up(tmp_path, old):
    found = []
    for folder in interrupted_saves(tmp_path, old, "kill"):
        found.append(opened(folder) if folder.exists() else {})
        save(folder, OLD)
        assert opened(folder) == OLD
        assert not [path for path in folder.parent.rglob(".*") if path.is_dir()]
    assert found == [old] * found.count(old) + [NEW] * found.count(NEW)
    assert (found[0], found[-1]) == (old, NEW)


def test_after_ctrl_c_other_programs_find_a_whole_set(tmp_path):
    found = [
        {path.name: path.read_bytes() for path in folder.glob("[a-z]*")}
        for folder in interrupted_saves(tmp_path, OLD, "interrupt")
    ]
    assert found.count(OLD) + found.count(NEW) == len(found) and OLD in found and NEW in found


def test_a_reader_that_cannot_finish_a_killed_save_says_so(tmp_path, monkeypatch):
    fill(tmp_path / ".laymap-journal", NEW)
    monkeypatch.setattr(os, "access", lambda *_: False)
    monkeypatch.setattr(laymap.storage.folders, "_RETRY_SECONDS", 0)
    with pytest.raises(laymap.LaymapError, match="interrupted"):
        opened(tmp_path)
