"""Whatever happens to the cache of object code, the answer is right."""

import errno
import gc
import os
import subprocess
import sys
from itertools import count

import numpy as np
import pytest

from flatlite.jit import codegen, disk_cache
from tests.support.compiled import HOST, TESTED_TARGETS, Cases, seeded

posix_only = pytest.mark.skipif(os.name != "posix", reason="it needs POSIX permissions")
_sizes = count(701)


def multiplier(size, scale=0.05):
    cases = Cases(seeded("multiplier"))
    operands = [cases.input((size,), "int8", {"scale": s, "zero_point": 3}) for s in (0.02, scale)]
    cases.op("MUL", operands, coding={"scale": 0.07, "zero_point": -5})
    return cases


class Cache:
    """An empty folder, and a model that nothing has compiled yet."""

    def __init__(self, folder):
        self.folder, self.size, self.compilations = folder, next(_sizes), 0

    def compiles(self, target=HOST, **changes):
        """Check the model's answer, and say whether that needed new code."""
        gc.collect()  # code stays loaded for as long as an interpreter has it
        before = self.compilations
        multiplier(**{"size": self.size} | changes).check(target)
        return self.compilations > before

    def entries(self):
        """The files in the folder, but for the markers."""
        return sorted(path for path in self.folder.iterdir() if not path.name.startswith(disk_cache.MARKER_PREFIX))


@pytest.fixture
def cache(tmp_path, monkeypatch):
    multiplier(1).check()  # the entry function now stays loaded
    cache, generate = Cache(tmp_path / "cache"), codegen.generate

    def counted(*arguments):
        cache.compilations += 1
        return generate(*arguments)

    monkeypatch.setattr(codegen, "generate", counted)
    monkeypatch.setenv("FLATLITE_CACHE_DIR", str(cache.folder))
    return cache


def test_code_is_compiled_once(cache):
    assert [cache.compiles(), cache.compiles()] == [True, False]


@pytest.mark.slow
def test_twins_that_differ_in_one_scale_get_their_own_answers(cache):
    scales = 0.05, 0.06, float(np.nextafter(np.float32(0.05), np.float32(1)))
    assert [cache.compiles(scale=scale) for scale in scales * 2] == [True] * 3 + [False] * 3


def test_twin_layers_that_differ_in_one_scale_get_their_own_answers(cache):
    for scale in (0.004, 0.005, 0.5) * 2:
        cases = Cases(seeded("twins"))
        x, codes = cases.input((1, 4, 4, 3), "int8"), cases.rng.integers(-127, 127, (2, 1, 1, 3), np.int8)
        cases.op("CONV_2D", [x, cases.constant(codes, {"scale": [0.003, scale]})], stride_h=1, stride_w=1)
        cases.check()


@pytest.mark.slow
def test_each_target_has_its_own_code(cache):
    assert all(map(cache.compiles, TESTED_TARGETS.values()))


DAMAGE = {
    "empty": lambda data: b"",
    "cut short": lambda data: data[:-1],
    "cut in half": lambda data: data[: len(data) // 2],
    "longer": lambda data: data + b"\0",
    "one bit": lambda data: data[:200] + bytes([data[200] ^ 1]) + data[201:],
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.slow
def test_a_damaged_entry_is_replaced(cache, damage):
    cache.compiles()
    (entry,) = cache.entries()
    entry.write_bytes(DAMAGE[damage](entry.read_bytes()))
    assert [cache.compiles(), cache.compiles()] == [True, False]


@pytest.mark.slow
def test_another_model_s_entry_is_not_taken(cache):
    cache.compiles()
    cache.compiles(scale=0.3)
    first, second = cache.entries()
    contents = first.read_bytes(), second.read_bytes()
    second.write_bytes(contents[0])
    first.write_bytes(contents[1])
    assert [cache.compiles(), cache.compiles(scale=0.3)] == [True, True]


def test_a_folder_in_place_of_an_entry(cache):
    cache.compiles()
    (entry,) = cache.entries()
    entry.unlink()
    entry.mkdir()
    assert cache.compiles()
    assert cache.entries() == [entry]


@posix_only
def test_the_cache_is_private(cache):
    mask = os.umask(0)
    try:
        cache.compiles()
    finally:
        os.umask(mask)
    assert [path.stat().st_mode & 0o777 for path in (cache.folder, *cache.folder.iterdir())] == [0o700, 0o600, 0o600]


@posix_only
@pytest.mark.parametrize("mode", [0o620, 0o602])
@pytest.mark.slow
def test_an_entry_that_others_could_write_is_not_trusted(cache, mode):
    cache.compiles()
    cache.entries()[0].chmod(mode)
    assert [cache.compiles(), cache.compiles()] == [True, False]


@posix_only
def test_another_user_s_entry_is_not_trusted(cache, monkeypatch):
    cache.compiles()
    monkeypatch.setattr(os, "geteuid", lambda: cache.folder.stat().st_uid + 1)
    assert cache.compiles()


def test_a_folder_that_cannot_be_made(cache):
    cache.folder.write_text("a file")
    assert [cache.compiles(), cache.compiles()] == [True, True]


def test_a_read_only_disk_still_serves_its_entries(cache, monkeypatch):
    def refuse(*arguments, **keywords):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    cache.compiles()
    for name in "open", "utime", "mkdir", "unlink":  # permissions would not stop root
        monkeypatch.setattr(os, name, refuse)
    assert [cache.compiles(), cache.compiles(scale=0.3), len(cache.entries())] == [False, True, 1]


@posix_only
def test_a_full_disk_leaves_nothing_behind(cache):
    import resource

    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        cache.compiles()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(cache.folder.iterdir())


@pytest.mark.slow
def test_the_least_recently_used_entries_make_room(cache, monkeypatch):
    for scale in 0.1, 0.2, 0.3:
        cache.compiles(scale=scale)
    for entry in cache.entries():
        os.utime(entry, (1, 1))
    bound = int(max(entry.stat().st_size for entry in cache.entries()) * 2.5)
    monkeypatch.setenv("FLATLITE_CACHE_BYTES", str(bound))
    (other := cache.folder / "notes.txt").write_bytes(bytes(bound))
    assert [cache.compiles(scale=scale) for scale in (0.1, 0.4, 0.1, 0.4)] == [False, True, False, False]
    assert sum(entry.stat().st_size for entry in cache.entries() if entry != other) <= bound
    assert other.exists()
    assert list(cache.folder.glob(f"{disk_cache.MARKER_PREFIX}*"))


def test_a_write_seldom_lists_the_folder(cache, monkeypatch):
    listings, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: listings.append(path) or scandir(path))
    assert all(disk_cache.write(f"{number}", b"code") for number in range(200))
    assert len(listings) <= 3  # each has a chance of 1 in 131,072


def test_models_share_the_kernels_that_they_have_in_common(cache):
    cache.compiles()
    cases = multiplier(cache.size)
    cases.op("NEG", [cases.input((cache.size + 1,))])
    cases.check()
    assert len(cache.entries()) == 2


PROGRAM = """
import sys
import numpy as np
import flatlite

interpreter = flatlite.Interpreter(sys.argv[1])
(got,) = interpreter.run(*[np.arange(100, dtype=np.int8)] * 2).values()
assert interpreter.backends() == ["native"]
print(got.tolist(), "flatlite.jit.codegen" in sys.modules)
"""


def test_several_processes_start_at_once_and_a_later_one_builds_nothing(cache, tmp_path):
    (path := tmp_path / "model.tflite").write_bytes((cases := multiplier(100)).build())
    cases.values = [np.arange(100, dtype=np.int8)] * 2
    want = cases.check().run(*cases.values).popitem()[1].tolist()
    for entry in cache.entries():
        entry.unlink()
    command = [sys.executable, "-c", PROGRAM, path]
    for process in [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(4)]:
        assert process.communicate()[0].startswith(str(want))
    assert subprocess.check_output(command, text=True).strip() == f"{want} False"
