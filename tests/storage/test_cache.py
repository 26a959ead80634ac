import errno
import json
import os
import subprocess
import sys
import time

import pytest

import laymap
from laymap.storage import Source, cache
from tests.support import let_settle

CONTENT = bytes(range(256)) * 5000


class Copier:
    """Derives a file's copy, and counts how often it has to."""

    def __init__(self, path):
        self.path, self.builds = path, 0

    def __call__(self, **options):
        source = Source.open(self.path)

        def build(file):
            self.builds += 1
            file.write(source.buffer)

        derived = cache.derive("copy", [source], build, **options)
        assert derived.mapped and derived.buffer == source.buffer


@pytest.fixture
def copy(tmp_path):
    (tmp_path / "source").write_bytes(CONTENT)
    let_settle()
    return Copier(tmp_path / "source")


def test_built_once_for_each_version_and_options(copy):
    copy(), copy(), copy(options=1)
    assert copy.builds == 2
    before = copy.path.stat()
    copy.path.write_bytes(CONTENT[:5000] + b"!" + CONTENT[5001:])
    os.utime(copy.path, ns=(before.st_atime_ns, before.st_mtime_ns))
    let_settle()
    copy(), copy()
    assert copy.builds == 3


def test_a_file_changed_too_recently_is_not_kept(copy, monkeypatch):
    monkeypatch.setattr(time, "time_ns", lambda: copy.path.stat().st_ctime_ns + 1000)
    copy()
    assert not cache.entries()


@pytest.mark.parametrize(
    "damage", [b"", CONTENT[:-1], CONTENT[:5000] + b"!" + CONTENT[5001:]], ids=len
)
def test_a_damaged_entry_is_rebuilt(copy, damage):
    copy()
    with open(cache.entries()[0].path, "wb") as file:
        file.write(damage)
    copy(), copy()
    assert copy.builds == 2


def test_it_can_be_moved_or_turned_off(copy, tmp_path, monkeypatch):
    copy(cache=False), copy(cache=tmp_path / "own")
    assert not cache.entries() and len(cache.entries(tmp_path / "own")) == 1
    monkeypatch.setenv("LAYMAP_CACHE", "Off")
    assert cache.folder() is None


def test_an_unusable_folder_falls_back_to_a_temporary_file(copy):
    copy(cache=copy.path / "not a folder")
    assert copy.builds == 1


def test_no_room_at_all_is_a_limit_error(copy):
    def build(file):
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(laymap.LimitError, match=r"bytes of working space.*LAYMAP_CACHE"):
        cache.derive("copy", [Source.open(copy.path)], build)
    assert not os.listdir(cache.folder())


def test_the_least_recently_used_go_and_foreign_files_stay(
    copy, monkeypatch, cache_folder, command
):
    monkeypatch.setattr(cache, "MAX_BYTES", 2 * len(CONTENT))
    (cache_folder / "foreign").touch()
    for options in (1, 2, 1, 3, 1):
        copy(options=options)
        time.sleep(0.02)
    assert copy.builds == 3
    assert json.loads(command("cache", "--json")[1])["bytes"] == 2 * len(CONTENT)
    assert command("cache", "clear")[0] == 0 and os.listdir(cache_folder) == ["foreign"]


BUILDER = """
import os, sys, time
from laymap.storage import Source, cache
def build(file):
    print("built", flush=True)
    file.write(bytes(3_000_000))
    os._exit(9) if sys.argv[2] == "die" else time.sleep(0.3)
assert cache.derive("zeros", [Source.open(sys.argv[1])], build).size == 3_000_000
"""


def test_one_builder_among_eight_and_its_lock_dies_with_it(copy, cache_folder):
    def start(how):
        return subprocess.Popen(
            [sys.executable, "-c", BUILDER, copy.path, how], stdout=subprocess.PIPE
        )

    assert start("die").communicate()[0].split() == [b"built"] and not cache.entries()
    ranks = [start("live") for _ in range(8)]
    assert b"".join(rank.communicate()[0] for rank in ranks).split() == [b"built"]
    assert [rank.returncode for rank in ranks] == [0] * 8 and len(os.listdir(cache_folder)) == 1
