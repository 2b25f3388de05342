"""`precision="bfloat16"`, from each constructor to the CPU's own instructions."""

import gc
import pickle

import numpy as np
import pytest

import flatlite
from flatlite.compiled_model import CompiledModel
from flatlite.compiler.pipeline import Compiler
from flatlite.generation import TextGenerator
from flatlite.interpreter.delegates.native import NativeDelegate
from tests.support.compiled import Cases, assert_native, seeded
from tests.support.language_models import Toy, litertlm
from tests.support.layers import FLOAT, HYBRID, HYBRID_INT4, INT4, INT8, INT16, UINT8
from tests.support.small_models import wide_dense

X = np.random.default_rng(1).normal(size=(32, 128)).astype(np.float32)


@pytest.fixture
def path(tmp_path):
    wide_dense().save(tmp_path / "dense.tflite")
    return tmp_path / "dense.tflite"


def result(interpreter):
    return interpreter.run(X)["y"].tobytes()


def in_both_precisions(cases):
    """Each output of a model as a pair: in float32, and in bfloat16."""
    runs = []
    for precision in "float32", "bfloat16":
        interpreter = flatlite.Interpreter(model_content=cases.build(), precision=precision)
        assert interpreter.precision() == precision
        assert_native(interpreter)
        runs.append(interpreter.run(*cases.values).values())
    return zip(*runs, strict=True)


OPENERS = {
    "Interpreter": flatlite.Interpreter,
    "from_file": CompiledModel.from_file,
    "from_buffer": lambda path, **options: CompiledModel.from_buffer(path.read_bytes(), **options),
    "Predictor": flatlite.Predictor,
    "TextGenerator": lambda path, **options: TextGenerator(litertlm(path.parent, Toy().build(())), **options),
}


@pytest.mark.parametrize("opener", OPENERS)
@pytest.mark.parametrize("wrong", ["bf16", "", np.float32, ["bfloat16"]], ids=str)
def test_a_bad_value_names_the_choices(path, opener, wrong):
    with pytest.raises(flatlite.ArgumentError, match="precision must be 'float32' or 'bfloat16', not"):
        OPENERS[opener](path, precision=wrong)


@pytest.mark.parametrize("opener", OPENERS)
@pytest.mark.usefixtures("cpu_with_bfloat16")
def test_each_constructor_hands_it_to_the_compiler(path, opener, monkeypatch):
    made, construct = [], NativeDelegate.__init__

    def record(delegate, *arguments):
        construct(delegate, *arguments)
        made.append(delegate._precision)

    monkeypatch.setattr(NativeDelegate, "__init__", record)
    OPENERS[opener](path)
    OPENERS[opener](path, precision="bfloat16")
    assert made == ["float32", "bfloat16"]


def test_a_predictor_cannot_change_its_interpreter_s(path):
    with pytest.raises(flatlite.ArgumentError, match="has its precision already"):
        flatlite.Predictor(flatlite.Interpreter(path), precision="bfloat16")


@pytest.mark.usefixtures("cpu_without_bfloat16")
def test_a_cpu_without_it_keeps_float32(path):
    interpreter = flatlite.Interpreter(path, precision="bfloat16")
    assert interpreter.precision() == "float32"
    assert result(interpreter) == result(flatlite.Interpreter(path))


@pytest.mark.usefixtures("cpu_with_bfloat16")
def test_the_numpy_ops_keep_float32(path):
    reference = flatlite.OpResolverType.BUILTIN_REF
    interpreter = flatlite.Interpreter(path, experimental_op_resolver_type=reference, precision="bfloat16")
    assert interpreter.precision() == "float32"


@pytest.mark.usefixtures("cpu_with_bfloat16")
def test_a_pickle_keeps_the_request_for_a_cpu_that_can_meet_it(path, monkeypatch):
    with monkeypatch.context() as elsewhere:
        elsewhere.setenv("FLATLITE_TARGET", "generic")
        pickled = pickle.dumps(flatlite.Interpreter(path, precision="bfloat16"))
        assert pickle.loads(pickled).precision() == "float32"
    assert pickle.loads(pickled).precision() == "bfloat16"


@pytest.mark.usefixtures("cpu_with_bfloat16")
def test_a_pickle_from_before_the_option_has_float32(path):
    interpreter = flatlite.Interpreter(path)
    del interpreter._arguments["precision"]
    assert pickle.loads(pickle.dumps(interpreter)).precision() == "float32"


@pytest.mark.parametrize("format", [INT8[1], UINT8, INT4[1], INT16[1], HYBRID[1], HYBRID_INT4[1]], ids=str)
@pytest.mark.usefixtures("cpu_with_bfloat16")
def test_integer_and_hybrid_layers_give_the_same_bytes(format):
    cases = Cases(seeded(f"same bytes {format}"))
    cases.dense(format, cases.input((9, 64), format.x), 33)
    if format is not HYBRID_INT4[1]:
        picture = cases.input((1, 6, 6, 16), format.x)
        cases.convolution(format, picture, 24, (3, 3))
        cases.depthwise(format, picture)
    for wide, narrow in in_both_precisions(cases):
        assert wide.tobytes() == narrow.tobytes()


@pytest.mark.usefixtures("cpu_with_bfloat16")
def test_the_error_of_float_products_is_small_but_not_zero():
    """An operand's relative error is at most 2^-8, and the errors of a sum's terms mostly cancel."""
    cases = Cases(seeded("small error"))
    cases.dense(FLOAT, cases.input((32, 128)), 96)
    picture = cases.input((1, 8, 8, 64))
    cases.convolution(FLOAT, picture, 64)
    cases.convolution(FLOAT, picture, 64, (3, 3))
    for wide, narrow in in_both_precisions(cases):
        assert 1e-4 < np.linalg.norm(narrow - wide) / np.linalg.norm(wide) < 1e-2


@pytest.mark.usefixtures("cpu_with_bfloat16")
def test_each_precision_has_its_own_entries_in_the_cache(path, tmp_path, monkeypatch):
    def run(precision, cache):
        gc.collect()  # code and weights stay loaded for as long as an interpreter has them
        monkeypatch.setenv("FLATLITE_CACHE_DIR", str(tmp_path / cache))
        return result(flatlite.Interpreter(path, precision=precision))

    alone = {precision: run(precision, cache=precision) for precision in ("float32", "bfloat16")}
    assert alone["float32"] != alone["bfloat16"]
    assert run("bfloat16", cache="float32") == alone["bfloat16"]
    assert run("float32", cache="bfloat16") == alone["float32"]
    monkeypatch.delattr(Compiler, "compile")  # one cache now has both
    assert {precision: run(precision, cache="float32") for precision in alone} == alone
