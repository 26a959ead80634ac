"""How much memory there is, and how much this process holds, as Linux reports it."""

import contextlib
import os
from collections.abc import Iterator

from laymap.storage.file import StrPath


def private_memory() -> int | None:
    """This process's resident memory that is no file's pages; None where that is unknown."""
    with contextlib.suppress(OSError):
        _, resident, shared, *_ = map(int, _text("/proc/self/statm").split())
        return (resident - shared) * os.sysconf("SC_PAGE_SIZE")
    return None


def available_memory(root: StrPath = "/") -> int:
    """The room for cached pages: the host's, or less in a container. 0 where that is unknown."""
    try:
        host = _numbers(root, "proc/meminfo")["MemAvailable:"] * 1024
    except (OSError, KeyError):
        return 0
    return min([host, *_room_in_control_groups(root)])


def _room_in_control_groups(root: StrPath) -> Iterator[int]:
    """Each limit above this process, less the memory that cannot make way for cached pages."""
    versions = {
        "": ("sys/fs/cgroup", "memory.max", "anon"),
        "memory": ("sys/fs/cgroup/memory", "memory.limit_in_bytes", "total_rss"),
    }
    groups = os.path.join(root, "proc/self/cgroup")
    for membership in _text(groups).splitlines() if os.path.exists(groups) else ():
        _, controller, name = membership.split(":", 2)
        if controller in versions:
            mount, limit, private = versions[controller]
            levels = [level for level in name.split("/") if level]
            for depth in range(len(levels) + 1):
                folder = os.path.join(root, mount, *levels[:depth])
                with contextlib.suppress(OSError, ValueError):  # No such group here, or no limit.
                    used = _numbers(folder, "memory.stat").get(private, 0)
                    yield int(_text(folder, limit)) - used


def _numbers(*path: StrPath) -> dict[str, int]:
    return {name: int(number) for name, number, *_ in map(str.split, _text(*path).splitlines())}


def _text(*path: StrPath) -> str:
    with open(os.path.join(*path)) as file:
        return file.read()
