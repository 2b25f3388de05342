import subprocess
import sys
from functools import partial

import numpy as np
import pytest

import flatlite
from flatlite.interpreter.delegates import Delegate, Executable
from flatlite.interpreter.execute.loaded_model import LoadedModel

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
