"""How many cores this process may keep busy.

Two things bound that: the cores that it may run on, and the CPU quota of its cgroup. A container usually sees all of
its host's cores, and is held to its share only by the quota. Threads beyond it use the quota up early in each period,
and the kernel then stops them all until the next.
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

PROCESS_FOLDER = Path("/proc/self")


def usable_cores() -> int:
    """How many threads may be busy at once, which is at least one.

    Part of a core does not count, since a thread that spins takes a whole one.
    """
    has_affinity = hasattr(os, "sched_getaffinity")
    cores = len(os.sched_getaffinity(0)) if has_affinity else (os.cpu_count() or 1)
    with suppress(OSError, ValueError):  # a system without cgroups, or with files in an unknown form
        for group in _cpu_groups():
            quota = _quota(group)
            if quota is not None:
                cores = min(cores, max(int(quota), 1))
    return cores


def _cpu_groups() -> Iterator[Path]:
    """The folder of this process's cgroup and of each visible one above it, since the quotas of all of them apply."""
    memberships = _memberships()
    for line in _lines(PROCESS_FOLDER / "mountinfo"):
        # As in "35 24 0:30 / /sys/fs/cgroup rw,nosuid - cgroup2 cgroup2 rw,nsdelegate".
        mount, _, file_system = line.partition(" - ")
        kind, _, options = file_system.split(" ", 2)
        if kind not in memberships or (kind == "cgroup" and "cpu" not in options.split(",")):
            continue
        # A mount may show only a subtree of the hierarchy, as in a container.
        subtree, mount_point = map(_unescaped, mount.split(" ")[3:5])
        group = memberships[kind]
        if group.is_relative_to(subtree) and ".." not in group.parts:
            inner = group.relative_to(subtree)
            for level in (inner, *inner.parents):
                yield Path(mount_point, level)


def _memberships() -> dict[str, PurePosixPath]:
    """This process's group in each hierarchy that can set a CPU quota, by the name of its file system."""
    groups = {}
    for line in _lines(PROCESS_FOLDER / "cgroup"):
        _, controllers, group = line.split(":", 2)
        if not controllers:
            groups["cgroup2"] = PurePosixPath(group)
        elif "cpu" in controllers.split(","):
            groups["cgroup"] = PurePosixPath(group)
    return groups


def _quota(group: Path) -> float | None:
    """One group's own quota in cores, or None if it has none.

    It is the CPU time allowed in each period, over the period. Version 2 of cgroups keeps both numbers in one file, and
    version 1 in two.
    """
    for names in ["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]:
        with suppress(OSError):
            words = []
            for name in names:
                words += (group / name).read_bytes().split()
            quota, period = words
            if quota in (b"max", b"-1"):
                return None
            return int(quota) / int(period)
    return None


def _lines(path: Path) -> list[str]:
    return [os.fsdecode(line) for line in path.read_bytes().splitlines()]


def _unescaped(path: str) -> str:
    """A path from the table of mounts, which writes white space and backslashes in octal, as it really is."""
    return re.sub(r"\\([0-7]{3})", lambda escape: chr(int(escape[1], 8)), path)
