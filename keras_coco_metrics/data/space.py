"""How much disk and memory is free, and how much of it a cache leaves alone by default.

A reserve depends on the capacity, not on what was free at the start. All caches of all processes therefore stop at
the same mark, however many there are.
"""

import contextlib
import os
import shutil
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

import psutil

_DISK_RESERVE = 10 * 2**30
_LEAST_MEMORY_RESERVE = 4 * 2**30

_OWN_CGROUPS = Path("/proc/self/cgroup")
_CGROUP_ROOT = Path("/sys/fs/cgroup")
# For versions 2 and 1 of cgroups: the file that holds a limit, and the one that holds the bytes in use.
_USAGE_FILES = {
    "memory.max": "memory.current",
    "memory.high": "memory.current",
    "memory.limit_in_bytes": "memory.usage_in_bytes",
}
_NO_CGROUP_LIMIT = 2**62  # version 1 writes a number above this, and version 2 writes "max"


class Space(NamedTuple):
    """Bytes under one ceiling."""

    free: int
    reserve: int


def disk_spaces(folder: str) -> list[Space]:
    usage = shutil.disk_usage(folder)
    disk = Space(usage.free, min(usage.total // 2, _DISK_RESERVE))
    return [disk, *_machine_memory()] if _is_in_memory(os.stat(folder).st_dev) else [disk]


def memory_spaces() -> list[Space]:
    return [*_machine_memory(), *_process_memory()]


@cache
def _is_in_memory(device: int) -> bool:
    for partition in psutil.disk_partitions(all=True):
        with contextlib.suppress(OSError):
            if partition.fstype == "tmpfs" and os.stat(partition.mountpoint).st_dev == device:
                return True
    return False


def _memory(free: int, capacity: int) -> Space:
    return Space(free, min(capacity // 2, max(capacity // 4, _LEAST_MEMORY_RESERVE)))


def _machine_memory() -> Iterator[Space]:
    """The RAM, and each limit that a container or a job scheduler puts on it."""
    ram = psutil.virtual_memory()
    yield _memory(ram.available, ram.total)
    for limit_file in _cgroup_limit_files():
        with contextlib.suppress(OSError, ValueError):
            limit = int(limit_file.read_text())
            used = int(limit_file.with_name(_USAGE_FILES[limit_file.name]).read_text())
            yield _memory(limit - used + _reclaimable(limit_file.with_name("memory.stat")), min(limit, ram.total))


@cache
def _cgroup_limit_files() -> list[Path]:
    """Those that set a limit on this process's group or on one above it."""
    found = []
    for line in _OWN_CGROUPS.read_text().splitlines() if _OWN_CGROUPS.exists() else []:
        _, controllers, path = line.split(":", 2)
        if controllers in ("", "memory"):
            group = Path(path.lstrip("/"))
            for level in (group, *group.parents):
                found += [_CGROUP_ROOT / controllers / level / name for name in _USAGE_FILES]
    return [file for file in found if _sets_a_limit(file)]


def _sets_a_limit(file: Path) -> bool:
    try:
        return int(file.read_text()) < _NO_CGROUP_LIMIT
    except (OSError, ValueError):
        return False


def _reclaimable(statistics_file: Path) -> int:
    """Files that were read count as use, but the kernel drops them when memory is needed."""
    counts = dict(line.split() for line in statistics_file.read_text().splitlines())
    return sum(int(counts.get(f"total_{name}", counts.get(name, 0))) for name in ("active_file", "inactive_file"))


def _process_memory() -> Iterator[Space]:
    """The limits of `ulimit -v` and `ulimit -d`, on systems that enforce them."""
    if not hasattr(psutil, "RLIMIT_AS"):
        return
    process = psutil.Process()
    for resource, measure in ((psutil.RLIMIT_AS, "vms"), (psutil.RLIMIT_DATA, "data")):
        limit, _ = process.rlimit(resource)
        if limit != psutil.RLIM_INFINITY:
            yield _memory(limit - getattr(process.memory_info(), measure), limit)
