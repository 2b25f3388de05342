"""Threads follow a cgroup's CPU quota. The kernel's files are stood in for by folders that are laid out like them."""

import os
import sys

import pytest

from flatlite.interpreter.delegates.default import default_delegates
from flatlite.jit import cores

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has cgroups")

CORES = 16
V1, V2 = "cgroup cgroup rw,cpu,cpuacct", "cgroup2 cgroup2 rw,nsdelegate"


@pytest.fixture
def host(tmp_path, monkeypatch):
    """Lays out a process's cgroups, given the mounts as (subtree, folder, file system) and the files under them."""

    def lay_out(memberships, mounts, files):
        table = ["22 1 8:1 / / rw - ext4 /dev/sda1 rw"]
        for subtree, folder, file_system in mounts:
            mount_point = str(tmp_path / folder).replace(" ", r"\040")
            table.append(f"30 22 0:26 {subtree} {mount_point} rw,nosuid shared:4 - {file_system}")
        for name, text in {"self/cgroup": memberships, "self/mountinfo": "\n".join(table), **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    monkeypatch.setattr(cores, "PROCESS_FOLDER", tmp_path / "self")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(CORES)))
    return lay_out


def v1_quota(folder, quota, period=100_000):
    return {f"{folder}/cpu.cfs_quota_us": quota, f"{folder}/cpu.cfs_period_us": period}


@pytest.mark.parametrize(
    ("quota", "period", "expected"),
    [(None, 100_000, CORES), (400_000, 100_000, 4), (150_000, 50_000, 3), (250_000, 100_000, 2), (10_000, 100_000, 1),
     (6_400_000, 100_000, CORES)],
)  # fmt: skip
def test_a_quota_gives_whole_cores_in_either_version(host, quota, period, expected):
    host("0::/", [("/", "v2", V2)], {"v2/cpu.max": f"{quota or 'max'} {period}"})
    assert cores.usable_cores() == expected
    host("4:cpu,cpuacct:/", [("/", "v1", V1)], v1_quota("v1", quota or -1, period))
    assert cores.usable_cores() == expected


@pytest.mark.parametrize(("outer", "inner"), [(3, 8), (8, 3), (3, None), (None, 3)])
def test_the_tightest_of_nested_groups_counts(host, outer, inner):
    quotas = {"pod": outer, "pod/job": inner, "pod/other": 1}
    files = {f"v2/{group}/cpu.max": f"{share * 1000 if share else 'max'} 1000" for group, share in quotas.items()}
    host("0::/pod/job/without-a-controller", [("/", "v2", V2)], files)
    assert cores.usable_cores() == 3
    files = {}
    for group, share in quotas.items():
        files |= v1_quota(f"v1/{group}", share * 1000 if share else -1, 1000)
    host("4:cpu,cpuacct:/pod/job", [("/", "v1", V1)], files)
    assert cores.usable_cores() == 3


def test_a_container_sees_only_its_own_subtree(host):
    files = v1_quota("my groups", 500_000) | v1_quota("my groups/a:b", 200_000) | v1_quota(".", 100_000)
    host("4:cpu,cpuacct:/docker/1f/a:b", [("/docker/1f", "my groups", V1)], files)
    assert cores.usable_cores() == 2


def test_version_1_keeps_the_cpu_controller_beside_version_2(host):
    mounts = [("/", "unified", V2), ("/", "cpuset", "cgroup cgroup rw,cpuset"), ("/", "cpu", V1)]
    files = v1_quota("cpu/job", 200_000) | v1_quota("cpu/other", 100_000) | v1_quota("cpuset/job", 100_000)
    host("4:cpu,cpuacct:/job\n3:cpuset:/other\n0::/job", mounts, files)
    assert cores.usable_cores() == 2


@pytest.mark.parametrize(
    ("memberships", "subtree", "content"),
    [("0::/../outside", "/", "1 1"), ("0::/mine", "/theirs", "1 1"), ("0::/", "/", "?"), ("?", "/", "1 1")],
)
def test_a_quota_that_is_another_s_or_unreadable_does_not_count(host, memberships, subtree, content):
    host(memberships, [(subtree, "v2", V2)], {"v2/cpu.max": content})
    assert cores.usable_cores() == CORES


def test_without_proc_every_core_counts(host):
    assert cores.usable_cores() == CORES


def test_an_interpreter_has_no_more_threads_than_the_quota(host):
    host("0::/", [("/", "v2", V2)], {"v2/cpu.max": "300000 100000"})
    assert [default_delegates(asked, None, "float32")[0].threads for asked in (1, 2, 8)] == [1, 2, 3]
