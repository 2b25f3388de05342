"""The cache serves a file only what was made from the same bytes, whenever and however the file is written."""

import os
import shutil
import sys
import time

import numpy as np
import pytest

import flatlite
from flatlite.interpreter.compilation import model_digest
from flatlite.interpreter.delegates import Delegate
from flatlite.schema import source

DEPTH = 256
X = np.ones((1, DEPTH), np.float32)

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it needs Linux's files")


def dense(value):
    builder = flatlite.ModelBuilder()
    weights = np.full((64, DEPTH), value, np.float32)
    builder.output(builder.op("FULLY_CONNECTED", [builder.input("x", (-1, DEPTH)), weights], builder.tensor(name="y")))
    return builder.build()


def weight_seen(interpreter, rows=1):
    return interpreter.run(X.repeat(rows, 0))["y"][0, 0] / DEPTH


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FLATLITE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("FLATLITE_GUARD", raising=False)
    monkeypatch.setattr(source, "SETTLED_SECONDS", 0.02)
    return tmp_path / "cache"


@pytest.fixture(params=["read", "mapped", "mapped and too large to hash"])
def size(request, monkeypatch):
    """Has a small file treated as one of each size."""
    if request.param != "read":
        monkeypatch.setattr(source, "MAX_READ_BYTES", 0)
    if "too large" in request.param:
        monkeypatch.setattr(model_digest, "MAX_HASHED_BYTES", 0)
    return request.param


@pytest.fixture(params=["write", "cp -p", "dirty mapping"])
def served(request, tmp_path):
    """A settled file whose weights are 1, and a function that overwrites it in place."""
    path = tmp_path / "served.tflite"
    path.write_bytes(dense(1))
    mapping = np.memmap(path, np.uint8, "r+")
    mapping[:] = np.frombuffer(dense(1), np.uint8)

    def overwrite(value):
        before = path.stat()
        if request.param == "dirty mapping":
            mapping[:] = np.frombuffer(dense(value), np.uint8)
        else:
            with path.open("r+b") as file:
                file.write(dense(value))
        if request.param == "cp -p":
            os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
        time.sleep(0.05)

    time.sleep(0.05)
    return path, overwrite


class Bystander(Delegate):
    """Does something in the middle of an allocation, as another process might."""

    name = fingerprint = "bystander"
    compile = None

    def __init__(self, action=lambda: None):
        self.action = action

    def declines(self, node):
        self.action()
        return "it only watches"


def test_each_start_runs_what_the_file_holds(size, served):
    path, overwrite = served
    for value in 2, 3, 2:
        overwrite(value)
        assert weight_seen(flatlite.Interpreter(path)) == value


@pytest.mark.parametrize("moment", ["after loading", "while allocating"])
def test_a_file_that_changes_in_use_is_refused_and_poisons_nothing(tmp_path, size, served, moment):
    path, overwrite = served
    (untouched := tmp_path / "untouched.tflite").write_bytes(dense(1))
    bystander = Bystander(lambda: overwrite(5)) if moment == "while allocating" else Bystander()
    interpreter = flatlite.Interpreter(path, experimental_delegates=[bystander])
    if moment == "after loading":
        overwrite(5)
    if size == "read":
        assert weight_seen(interpreter) == 1
    else:
        with pytest.raises(flatlite.ModelError, match="overwritten while in use"):
            weight_seen(interpreter)
    overwrite(5)
    for file, value in (untouched, 1), (path, 5):
        assert weight_seen(flatlite.Interpreter(file, experimental_delegates=[Bystander()])) == value


def test_a_later_shape_never_mixes_in_new_weights(size, served):
    path, overwrite = served
    interpreter = flatlite.Interpreter(path)
    assert weight_seen(interpreter) == 1
    overwrite(5)
    if size == "read":
        assert weight_seen(interpreter, rows=40) == 1
    else:
        with pytest.raises(flatlite.ModelError, match="overwritten while in use"):
            weight_seen(interpreter, rows=40)


@on_linux
def test_renaming_another_file_over_it_disturbs_nothing(tmp_path, size):
    (path := tmp_path / "m.tflite").write_bytes(dense(1))
    interpreter = flatlite.Interpreter(path)
    (tmp_path / "new").write_bytes(dense(2))
    shutil.move(tmp_path / "new", path)
    assert [weight_seen(interpreter), weight_seen(flatlite.Interpreter(path))] == [1, 2]


@pytest.mark.parametrize("size", ["mapped and too large to hash"], indirect=True)
def test_a_very_large_file_is_hashed_once_where_its_times_can_be_trusted(size, served, monkeypatch):
    path, _ = served
    with path.open("rb") as file:
        if not source._tracks_mapped_writes(file.fileno()):
            pytest.skip("this file system's times cannot be trusted")
    hashers, blake3 = [], source.blake3
    monkeypatch.setattr(source, "blake3", lambda: hashers.append(blake3()) or hashers[-1])
    for _ in range(3):
        assert weight_seen(flatlite.Interpreter(path)) == 1
    assert [hasher.digest() for hasher in hashers] == [blake3(path.read_bytes()).digest()]


@on_linux
@pytest.mark.parametrize("kind", ["memfd", "deleted"])
def test_a_model_with_no_name_leaves_no_weights_in_the_cache(tmp_path, cache, size, kind):
    descriptor = os.memfd_create("m") if kind == "memfd" else os.open(tmp_path / "m", os.O_RDWR | os.O_CREAT)
    (tmp_path / "m").unlink(missing_ok=True)
    with open(descriptor, "wb", buffering=0) as file:
        file.write(dense(0.3125))
        assert weight_seen(flatlite.Interpreter(f"/proc/self/fd/{descriptor}")) == 0.3125
    weights = [np.full(16, 0.3125, dtype).tobytes() for dtype in (np.float16, np.float32)]
    assert not any(some in entry.read_bytes() for entry in cache.glob("*") for some in weights)
