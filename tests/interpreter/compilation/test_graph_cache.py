import gc
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import flatlite
from flatlite.compiler.selection import packing
from flatlite.interpreter.delegates import Delegate, Executable
from flatlite.interpreter.execute.loaded_model import LoadedModel
from flatlite.jit import disk_cache

X = np.random.default_rng(0).normal(size=(2, 24)).astype(np.float32)


def save(path, gain=1.0):
    builder = flatlite.ModelBuilder()
    weights = np.random.default_rng(1).normal(size=(40, 24)).astype(np.float32) * np.float32(gain)
    hidden = builder.op("FULLY_CONNECTED", [builder.input("x", (-1, 24)), weights])
    builder.output(builder.op("NEG", [hidden], builder.tensor(name="y")))
    builder.save(path)
    return -(X @ weights.T)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("FLATLITE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("FLATLITE_GUARD", raising=False)
    return tmp_path / "cache"


@pytest.fixture
def preparations(folder, monkeypatch):
    seen, prepare = [], LoadedModel.prepare
    monkeypatch.setattr(LoadedModel, "prepare", lambda *args, **keywords: seen.append(1) or prepare(*args, **keywords))
    return seen


def check(path, expected, **arguments):
    interpreter = flatlite.Interpreter(path, **arguments)
    np.testing.assert_allclose(interpreter.run(X)["y"], expected, atol=1e-4)
    return interpreter


def test_a_second_start_prepares_nothing_and_knows_as_much(tmp_path, preparations):
    expected = save(path := tmp_path / "m.tflite")
    first, second = check(path, expected), check(path, expected)
    assert len(preparations) == 1
    assert second.backends() == first.backends() == ["native", "native"]
    assert [timing.names for timing in second.profile(1)] == [("FULLY_CONNECTED", "NEG")]
    np.testing.assert_allclose(second.get_tensor(second._get_op_details(0)["outputs"][0]), -expected, atol=1e-4)
    np.testing.assert_allclose(second.run(X[:1])["y"], expected[:1], atol=1e-4)


class Negation(Delegate):
    name = "negation"

    def __init__(self, fingerprint):
        self.fingerprint = fingerprint

    def declines(self, node):
        return None if node.name == "NEG" else "it only negates"

    def compile(self, partition):
        return Executable(partial(self.bind, *partition.inputs, *partition.outputs))

    def bind(self, x, out, arrays):
        return partial(np.negative, arrays[x], out=arrays[out])


@pytest.mark.parametrize(("fingerprints", "count"), [(["1", "1"], 1), (["1", "2"], 2), ([None, None], 2)])
def test_a_delegate_s_programs_are_kept_under_its_fingerprint(tmp_path, preparations, fingerprints, count):
    expected = save(path := tmp_path / "m.tflite")
    for fingerprint in fingerprints:
        assert check(path, expected, experimental_delegates=[Negation(fingerprint)]).backends()[1] == "negation"
    assert len(preparations) == count


def test_another_file_under_the_same_name_gets_its_own_answer(tmp_path, folder):
    for gain in 1, 2, 1:
        check(tmp_path / "m.tflite", save(tmp_path / "m.tflite", gain))


def test_a_user_s_op_and_lower_limits_are_not_passed_over(tmp_path, folder):
    expected = save(path := tmp_path / "m.tflite")
    check(path, expected)
    check(path, -expected, ops=[flatlite.custom_op("NEG")(lambda x: x)])
    with pytest.raises(flatlite.LimitError, match="op_work"):
        check(path, expected, limits=flatlite.Limits(op_work=10))


@pytest.mark.parametrize("damage", [lambda data: data[: len(data) // 2], lambda data: data[:-99] + bytes([7] * 99)])
def test_a_damaged_entry_is_made_again(tmp_path, folder, preparations, damage):
    expected = save(path := tmp_path / "m.tflite")
    check(path, expected)
    for entry in folder.iterdir():
        entry.write_bytes(damage(entry.read_bytes()))
    check(path, expected)
    assert len(preparations) == 2


def test_weights_given_as_content_never_reach_the_disk(tmp_path, folder):
    save(path := tmp_path / "m.tflite")
    weight = flatlite.Interpreter(path).get_tensor(1)[3, 5].tobytes()

    def is_on_disk():
        return any(weight in entry.read_bytes() for entry in folder.glob("*"))

    flatlite.Interpreter(model_content=path.read_bytes()).run(X)
    assert not is_on_disk()
    flatlite.Interpreter(path).run(X)
    assert is_on_disk()


def test_a_warm_process_imports_neither_ops_nor_the_compiler(tmp_path, folder):
    save(path := tmp_path / "m.tflite")
    program = "import sys, flatlite; flatlite.Interpreter(sys.argv[1]).allocate_tensors(); print(*sys.modules)"
    cold, warm = (subprocess.check_output([sys.executable, "-c", program, path], text=True).split() for _ in range(2))
    heavy = {"flatlite.ops.builtin.matmul", "flatlite.compiler.pipeline"}
    assert heavy <= set(cold)
    assert not heavy & set(warm)


def save_wide(path):
    """Its weights are large enough for the weight store."""
    builder, weights = flatlite.ModelBuilder(), np.random.default_rng(2).normal(size=(50_000, 24)).astype(np.float32)
    builder.output(builder.op("FULLY_CONNECTED", [builder.input("x", (-1, 24)), weights], builder.tensor(name="y")))
    builder.save(path)
    return X @ weights.T


@pytest.fixture
def packings(folder, monkeypatch):
    seen, pack = [], packing._pack
    monkeypatch.setattr(packing, "_pack", lambda *arguments: seen.append(1) or pack(*arguments))
    monkeypatch.setattr(disk_cache, "MAPPED_BYTES", 2**20)
    return seen


def largest(folder):
    gc.collect()  # a shelf stays open for as long as a program has it
    return max(folder.iterdir(), key=lambda entry: entry.stat().st_size)


def test_a_warm_start_maps_the_weights_and_packs_them_for_no_shape(tmp_path, folder, packings):
    expected = save_wide(path := tmp_path / "m.tflite")
    check(path, expected)
    shelf, interpreter = largest(folder), check(path, expected)
    for rows in 1, 40:
        np.testing.assert_allclose(interpreter.run(np.resize(X, (rows, 24)))["y"][0], expected[0], atol=1e-4)
    assert len(packings) == 1
    assert sys.platform != "linux" or Path("/proc/self/maps").read_text().count(shelf.name) == 1


SHELF_DAMAGE = {
    "gone": lambda entry, data: entry.unlink(),
    "cut": lambda entry, data: entry.write_bytes(data[: 2**21]),
    "one bit": lambda entry, data: entry.write_bytes(data[:9999] + bytes([data[9999] ^ 4]) + data[10000:]),
    "a hole": lambda entry, data: entry.write_bytes(data[:8192] + bytes(4096) + data[12288:]),
    "pages swapped": lambda entry, data: entry.write_bytes(data[4096:8192] + data[:4096] + data[8192:]),
}


@pytest.mark.parametrize("damage", SHELF_DAMAGE)
@pytest.mark.slow
def test_damaged_weights_are_packed_again_once(tmp_path, folder, packings, damage):
    expected = save_wide(path := tmp_path / "m.tflite")
    check(path, expected)
    SHELF_DAMAGE[damage](shelf := largest(folder), shelf.read_bytes())
    for _ in range(2):
        check(path, expected)
        gc.collect()
    assert len(packings) == 2


def test_weights_that_pass_the_cache_s_bound_stay_in_memory(tmp_path, folder, packings, monkeypatch):
    monkeypatch.setenv("FLATLITE_CACHE_BYTES", "1000000")
    expected = save_wide(path := tmp_path / "m.tflite")
    check(path, expected).run(X[:1])
    check(path, expected)
    assert len(packings) == 2
    assert sum(entry.stat().st_size for entry in folder.glob("*")) <= 1_000_000


def test_a_bound_that_is_no_number_is_refused(tmp_path, folder, monkeypatch):
    monkeypatch.setenv("FLATLITE_CACHE_BYTES", "lots")
    with pytest.raises(flatlite.ArgumentError, match="FLATLITE_CACHE_BYTES='lots'"):
        check(tmp_path / "m.tflite", save(tmp_path / "m.tflite"))
