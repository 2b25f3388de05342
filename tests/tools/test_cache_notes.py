"""`--version` and `inspect` tell why the compile cache is ignored or saves nothing, and are silent otherwise."""

import errno
import gc
import os
import subprocess
import sys
from itertools import count

import llvmlite
import numpy as np
import pytest

from flatlite import Interpreter, ModelBuilder
from flatlite.jit import cache_notes, cache_origins, disk_cache, library
from flatlite.jit.host import chosen_target
from flatlite.tools.cli import exit_code

posix_only = pytest.mark.skipif(os.name != "posix", reason="it needs POSIX permissions")
_sizes = count(1301)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("FLATLITE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def run(tmp_path, folder):
    """Runs a model that nothing has compiled yet, which fills the cache."""
    size = next(_sizes)
    builder = ModelBuilder()
    builder.output(builder.op("NEG", [builder.input("x", (size,))]))
    builder.save(tmp_path / "m.tflite")

    def run():
        gc.collect()  # code stays loaded for as long as an interpreter has it
        Interpreter(tmp_path / "m.tflite").run(np.ones(size, np.float32))

    return run


@pytest.fixture
def notes(tmp_path, run, capsys):
    """Gives the notes, which must be the same from both commands."""

    def notes():
        printed = []
        for arguments in ["--version"], ["inspect", str(tmp_path / "m.tflite")]:
            assert exit_code(arguments) == 0
            printed.append(capsys.readouterr().err)
        assert printed[0] == printed[1]
        return printed[0]

    return notes


def change_origin(folder, **changes):
    """Replace the cache's one marker by that of another machine or build."""
    (marker,) = folder.glob(f"{disk_cache.MARKER_PREFIX}*")
    origin = cache_origins.read(str(marker))
    marker.unlink()
    cache_origins.record(origin._replace(**changes))


def failing(code):
    def fail(*arguments, **keywords):
        raise OSError(code, os.strerror(code))

    return fail


def test_an_empty_or_healthy_cache_gets_no_note(run, notes, folder):
    assert notes() == ""
    run()
    assert notes() == ""
    assert all(path.name.endswith(disk_cache.SUFFIX) for path in folder.iterdir())


def test_detecting_the_cpu_is_not_taken_for_a_model_s_code(folder):
    ended = subprocess.run([sys.executable, "-m", "flatlite", "--version"], capture_output=True, text=True, check=True)
    assert ended.stderr == ""


def test_a_warm_start_leaves_the_markers_alone(run, monkeypatch):
    run()
    keys, read = [], disk_cache.read
    monkeypatch.setattr(disk_cache, "read", lambda key: keys.append(key) or read(key))
    run()
    assert keys
    assert not any(key.startswith(disk_cache.MARKER_PREFIX) for key in keys)


@posix_only
def test_another_user(run, notes, monkeypatch):
    run()
    owner = os.geteuid()
    monkeypatch.setattr(os, "geteuid", lambda: owner + 1)
    assert f"belong to user {owner} and this is user {owner + 1}" in notes()


@posix_only
def test_entries_that_others_may_write(run, notes, folder):
    run()
    for entry in folder.iterdir():
        entry.chmod(0o666)
    assert "other users may write them" in notes()
    for entry in folder.iterdir():
        entry.chmod(0o644)
    assert notes() == ""


def test_a_folder_that_cannot_be_opened(notes, folder, monkeypatch):
    listdir = os.listdir
    monkeypatch.setattr(os, "listdir", lambda path: failing(errno.EACCES)() if path == str(folder) else listdir(path))
    assert "cannot be opened (Permission denied)" in notes()


@pytest.mark.parametrize("code", [errno.EROFS, errno.ENOSPC])
def test_a_folder_that_cannot_be_written(notes, monkeypatch, code):
    monkeypatch.setattr(cache_notes, "open", failing(code), raising=False)  # permissions would not stop root
    assert f"cannot be written ({os.strerror(code)})" in notes()


def test_no_home(notes, monkeypatch):
    monkeypatch.setattr(disk_cache, "folder", lambda: None)
    assert "no home folder: set FLATLITE_CACHE_DIR" in notes()


def test_no_room(notes, monkeypatch):
    monkeypatch.setenv("FLATLITE_CACHE_BYTES", "0")
    assert "FLATLITE_CACHE_BYTES is 0" in notes()


def test_another_target_until_this_one_is_added(run, notes, monkeypatch):
    target = chosen_target().name
    if target == "generic":
        pytest.skip("it needs a second target")
    with monkeypatch.context() as patch:
        patch.setenv("FLATLITE_TARGET", "generic")
        run()
        assert notes() == ""
    assert f"for the target generic and this is {target}: set FLATLITE_TARGET=generic" in notes()
    run()
    assert notes() == ""


def test_another_build_until_this_one_is_added(run, notes, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(library, "compiler_version", lambda: "0" * 64)
        patch.setattr("flatlite.interpreter.delegates.native.compiler_version", library.compiler_version)
        run()
    assert "another build of flatlite or llvmlite" in notes()
    run()
    assert notes() == ""


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"target": "future"}, "the target future and this is"),
        ({"source_version": "0"}, "another build"),
        ({"package": "flatlite.gone"}, "another build"),
        ({"compiler_version": "0", "llvmlite": "0.1"}, f"llvmlite 0.1 made it and this is {llvmlite.__version__}"),
        ({"compiler_version": "0", "machine": "riscv64"}, "its code is for riscv64"),
    ],
)
def test_the_note_names_what_differs(run, notes, folder, changes, expected):
    run()
    change_origin(folder, **changes)
    assert expected in notes()


@pytest.mark.parametrize(
    "text", ["\x1b[2J", "a\nb", "a b", "$(x)", "../..", "\u202e", "", "x" * 65, "x" * 5000], ids=len
)
def test_a_marker_that_is_not_plain_words_is_passed_over(run, notes, folder, text):
    run()
    change_origin(folder, target=text)
    assert notes() == ""


@posix_only
def test_a_pipe_in_a_marker_s_place_is_not_opened(notes, folder):
    folder.mkdir(exist_ok=True)
    os.mkfifo(folder / f"{disk_cache.MARKER_PREFIX}0{disk_cache.SUFFIX}", 0o600)
    assert notes() == ""


def test_only_a_sample_of_the_entries_is_examined(folder, monkeypatch):
    for number in range(30):
        disk_cache.write(str(number), b"code")
    chosen_target()
    examined = []
    monkeypatch.setattr(cache_notes, "SAMPLE_SIZE", 5)
    monkeypatch.setattr(disk_cache, "is_private", lambda status: examined.append(status) or True)
    assert cache_notes.cache_notes() == []
    assert len(examined) == 5
