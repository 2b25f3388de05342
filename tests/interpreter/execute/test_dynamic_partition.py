"""What follows a shape that depends on the data is native."""

import numpy as np
import pytest

import flatlite
from flatlite.interpreter.compilation import context
from flatlite.jit import codegen
from tests.support.compiled import ints

RNG = np.random.default_rng(0)
TABLE, WEIGHTS = RNG.normal(size=(40, 12)).astype(np.float32), RNG.normal(size=(5, 12)).astype(np.float32)


def chosen_rows(builder):
    found = builder.op("WHERE", [builder.input("mask", (40,), bool)], builder.tensor((1, 1), np.int64))
    rows = builder.op("RESHAPE", [found, ints(-1)], builder.tensor((1,), np.int64))
    return builder.op("GATHER", [TABLE, rows], builder.tensor((1, 12), np.float32, name="rows"))


def detector():
    builder = flatlite.ModelBuilder()
    scores = builder.op("FULLY_CONNECTED", [chosen_rows(builder), WEIGHTS], builder.tensor((1, 5), name="scores"))
    builder.output(builder.op("TANH", [scores], builder.tensor((1, 5), name="y")))
    return flatlite.Interpreter(model_content=builder.build())


def mask_of(count):
    return RNG.permutation(40) < count


def test_it_is_native_and_gives_the_bytes_of_a_fresh_interpreter(monkeypatch):
    monkeypatch.setattr(context, "MAX_PROGRAM_BYTES", 2**17)
    interpreter = detector()
    assert interpreter.backends() == ["numpy"] + ["deferred"] * 4
    for mask in map(mask_of, (7, 0, 1, 30, 7, 2, 19)):
        got = interpreter.run(mask)["y"]
        np.testing.assert_allclose(got, np.tanh(TABLE[mask] @ WEIGHTS.T), atol=1e-5)
        assert got.tobytes() == detector().run(mask)["y"].tobytes()
    assert interpreter.backends() == ["numpy"] + ["native"] * 4


def test_a_third_size_compiles_nothing(monkeypatch):
    interpreter = detector()
    for count in 7, 30:
        interpreter.run(mask_of(count))
    monkeypatch.setattr(codegen, "generate", None)
    assert interpreter.run(mask_of(19))["y"].shape == (19, 5)


def test_a_tensor_inside_can_be_read():
    interpreter, mask = detector(), mask_of(9)
    interpreter.run(mask)
    (details,) = (each for each in interpreter.get_tensor_details() if each["name"] == "scores")
    assert details["shape"].tolist() == [9, 5]
    np.testing.assert_allclose(interpreter.get_tensor(details["index"]), TABLE[mask] @ WEIGHTS.T, atol=1e-5)


def test_an_error_names_the_op_by_its_place_in_the_file():
    builder = flatlite.ModelBuilder()
    builder.output(builder.op("ADD", [chosen_rows(builder), TABLE[:3]], builder.tensor((3, 12), name="y")))
    interpreter = flatlite.Interpreter(model_content=builder.build())
    with pytest.raises(RuntimeError, match=r"op 3 \(ADD\)"):
        interpreter.run(mask_of(2))
    assert np.array_equal(interpreter.run(np.arange(40) < 3)["y"], 2 * TABLE[:3])


def test_hundreds_of_such_shapes_may_follow_one_another():
    builder = flatlite.ModelBuilder()
    x = chosen_rows(builder)
    shape = builder.input("shape", (2,), np.int32)
    for _ in range(200):
        x = builder.op("NEG", [builder.op("RESHAPE", [x, shape], builder.tensor((1, 6)))], builder.tensor((1, 6)))
    builder.output(x)
    (got,) = flatlite.Interpreter(model_content=builder.build()).run(np.arange(40) < 3, ints(-1, 6)).values()
    assert np.array_equal(got, TABLE[:3].reshape(-1, 6))


@pytest.mark.parametrize("is_computed", [False, True])
def test_a_transposed_convolution_is_compiled_for_the_size_that_arrives(tmp_path, is_computed):
    builder = flatlite.ModelBuilder()
    size, x = builder.input("size", (4,), np.int32), builder.input("x", (1, 3, 3, 12))
    size = builder.op("ABS", [size]) if is_computed else size
    filters, y = TABLE[:27].reshape(3, 3, 3, 12), builder.tensor((1, 6, 6, 3), name="y")
    builder.output(builder.op("TRANSPOSE_CONV", [size, filters, x], y, padding="SAME", stride_h=2, stride_w=2))
    (path := tmp_path / "m.tflite").write_bytes(builder.build())
    plain = flatlite.Interpreter(path, experimental_op_resolver_type=flatlite.OpResolverType.BUILTIN_REF)
    for interpreter in flatlite.Interpreter(path), flatlite.Interpreter(path):
        for size in ints(1, 6, 6, 3), ints(1, 5, 6, 3), ints(1, 6, 6, 3):
            x = RNG.normal(size=(1, 3, 3, 12)).astype(np.float32)
            np.testing.assert_allclose(interpreter.run(size, x)["y"], plain.run(size, x)["y"], atol=1e-4)
            assert interpreter.backends()[-1] == "native"
        with pytest.raises(flatlite.OpError, match="TRANSPOSE_CONV"):
            interpreter.run(ints(1, 60, 6, 3), x)
