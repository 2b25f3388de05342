import numpy as np
import pytest
from flatbuffers import flexbuffers

import flatlite
from flatlite import ModelBuilder, Prepared, Spec, custom_op, require
from flatlite.testing import compare_backends, run_op
from tests.support.small_models import chain, floats, load, one_op, ramp, step


def run(op, x, model=None):
    return load(model or one_op("Op", x.shape, out=[]), ops=[op]).run(x)["y"]


def full_form(prepare, run=lambda self, x: x):
    return custom_op("Op")(type("Op", (), {"prepare": classmethod(prepare), "run": run}))


def test_a_function_gets_the_options_that_it_names_and_its_shape_is_found():
    @custom_op("Op")
    def op(x, *, scale=1.0, offset=0.0, lambda_):
        return np.tile(scale * x + offset + lambda_, 2)

    with pytest.warns(UserWarning, match="'Op' does not take the option 'unused'.* it takes scale, offset, lambda$"):
        interpreter = load(one_op("Op", [2], out=[], options={"scale": 2.0, "lambda": 1.0, "unused": "a"}), ops=[op])
    assert interpreter.get_output_details()[0]["shape"].tolist() == [4]
    assert step(interpreter, floats(1, 2)).tolist() == [3, 5, 3, 5]
    assert op(floats(1), lambda_=0).tolist() == [1, 1]


def test_a_function_may_take_every_option():
    op = custom_op("Op")(lambda x, **options: x * options["lambda"])
    assert run(op, floats(2), one_op("Op", [1], options={"lambda": 3})) == 6


def test_an_option_that_is_not_taken_gets_one_warning(recwarn):
    op = full_form(lambda cls, x, *, out, gain=1: Prepared(cls(), [x]))
    builder = ModelBuilder()
    builder.output(builder.custom("Op", [builder.custom("Op", [builder.input("x", [1])], gian=2)], gian=3, gain=1))
    interpreter = load(builder, ops=[op])
    interpreter.resize_tensor_input(0, [2])
    interpreter.allocate_tensors()
    run_op(op, floats(1), gian=2)
    compare_backends(op, floats(1), gian=2)
    message = "the custom op 'Op' does not take the option 'gian', so it is ignored; it takes gain"
    assert [str(warning.message) for warning in recwarn] == [message] * 3


@pytest.mark.filterwarnings("error")
def test_only_options_that_were_set_and_are_lost_get_a_warning():
    x, subtract = floats(1), custom_op("ADD")(lambda a, b: a - b)
    run_op(full_form(lambda cls, x, *, all_options: Prepared(cls(), [x])), x, gain=2)
    run_op(full_form(lambda cls, x, *, raw_options: Prepared(cls(), [x])), x, gain=2)
    run_op(custom_op("Op")(lambda x, **options: x), x, gain=2)
    run_op(subtract, x, x)
    with pytest.warns(UserWarning, match="'ADD' does not take the option 'fused_activation_function'"):
        run_op(subtract, x, x, fused_activation_function="RELU")
    with pytest.warns(UserWarning, match="'where', so it is ignored; it takes none"):
        run_op(custom_op("Op")(np.sqrt), x, where=False)


def test_shapes_that_depend_on_data_reach_later_ops():
    builder = ModelBuilder()
    positive = builder.custom("Op", [builder.input("x", [3])])
    builder.output(builder.op("NEG", [positive], builder.tensor([], name="y")))
    interpreter = load(builder, ops=[custom_op("Op")(lambda x: x[x > 0])])
    assert [interpreter.run(x)["y"].tolist() for x in (floats(1, -2, 3), floats(0, 0, 0))] == [[-1, -3], []]


def test_a_ufunc_and_one_function_under_two_names():
    def double(x):
        return 2 * x

    builder = ModelBuilder()
    x = builder.custom("B", [builder.custom("A", [builder.input("x", [1])])])
    builder.output(builder.custom("Root", [x], builder.tensor([1], name="y")))
    ops = [custom_op("A")(double), custom_op("B")(double), custom_op("Root")(np.sqrt)]
    assert load(builder, ops=ops).run(floats(4))["y"] == 4


def test_the_full_form_has_options_scratch_and_state():
    @custom_op("Op")
    class Smooth:
        def __init__(self, decay):
            self.decay = decay

        @classmethod
        def prepare(cls, x, *, decay):
            return Prepared(cls(decay), [x], scratch=[Spec(x.shape)], state=[Spec(x.shape, value=np.float32(8))])

        def run(self, x, *, scratch, state):
            np.multiply(state[0], self.decay, out=scratch[0])
            return np.add(scratch[0], x, out=state[0])

    interpreter = load(one_op("Op", [1], decay=0.5), ops=[Smooth])
    assert [step(interpreter, floats(1))[0] for _ in range(2)] == [5, 3.5]
    interpreter.reset_all_variables()
    assert step(interpreter, floats(1)) == 5


def test_raw_options_and_inputs_that_decide_the_shape():
    def prepare(cls, x, *, raw_options):
        return Prepared(cls(), [Spec([int(x.constant()[0]) + len(raw_options) - 2])])

    interpreter = load(one_op("Op", [1], options=b"\1\2"), ops=[full_form(prepare, lambda _, x: np.ones(int(x[0])))])
    assert [step(interpreter, floats(size)).shape for size in (3, 1)] == [(3,), (1,)]


def test_an_override_belongs_to_one_interpreter():
    interpreter = load(chain(), ops=[custom_op("ADD")(lambda a, b: a - b)])
    assert interpreter.backends()[0] == "numpy"
    assert interpreter.run(ramp(1, 3))["y"].tolist() == [[-2, 0, 2]]
    assert load(chain()).run(ramp(1, 3))["y"].tolist() == [[2, 4, 6]]


def test_a_flex_op_gets_its_attributes():
    def field(number, data):
        return bytes([number << 3 | 2, len(data)]) + data

    node_def = field(2, b"Roll") + field(5, field(1, b"shift") + field(2, bytes([3 << 3, 1])))
    model = one_op("FlexRoll", [3], options=bytes(flexbuffers.Dumps(["Roll", node_def.decode()])))
    op = custom_op("FlexRoll")(lambda x, *, shift: np.roll(x, shift))
    assert run(op, floats(1, 2, 3), model).tolist() == [3, 1, 2]


def test_installed_packages_supply_only_missing_ops(tmp_path, monkeypatch):
    (tmp_path / "plugged.py").write_text(
        "import flatlite\n"
        "op = flatlite.custom_op('Op')(lambda x: x + 1)\n"
        "add = flatlite.custom_op('ADD')(lambda a, b: a - b)\n"
    )
    (info := tmp_path / "plugged-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: plugged\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[flatlite.ops]\nbroken = no_such_module\nall = plugged\n")
    monkeypatch.syspath_prepend(tmp_path)
    builder = ModelBuilder()
    builder.output(builder.op("ADD", [builder.custom("Op", [builder.input("x", [1])]), floats(10)]))
    with pytest.warns(UserWarning, match="no_such_module"):
        assert step(load(builder), floats(1)) == 12


def edits_its_input(x):
    x += 1
    return x


@pytest.mark.parametrize(
    ("op", "message"),
    [
        (custom_op("Op")(lambda x: None), "lacked a return"),
        (custom_op("Op")(lambda x: (x, x)), "2 arrays, expected 1"),
        (custom_op("Op")(lambda x: x > 0), "returned bool.*declares float32"),
        (custom_op("Op")(lambda x: x[x != 200]), "dynamic=True"),
        (custom_op("Op")(lambda x, y: x), r"needs \['y'\]"),
        (custom_op("Op")(lambda x, *, scale: x), r"needs \['scale'\]"),
        (custom_op("Op")(lambda: 1), "at most 0"),
        (custom_op("Op")(lambda x: x.no_such_name), r"float32\[2\].*AttributeError"),
        (custom_op("Op")(edits_its_input), "must not change its inputs"),
        (full_form(lambda cls, x: [x]), "not a Prepared"),
        (full_form(lambda cls, x: Prepared(cls(), x)), "list of Specs"),
        (full_form(lambda cls, x: Prepared(cls(), [x], scratch=[(2,)])), "list of Specs"),
        (full_form(lambda cls, x: Prepared(cls, [x])), r"such as cls\(\)"),
        (full_form(lambda cls, x: Prepared(cls(), [Spec([2], np.int8)])), "int8, but the model declares float32"),
        (full_form(lambda cls, x: Prepared(cls(), [Spec([3])])), r"shape \[2\], expected \[3\]"),
        (full_form(lambda cls, x: require(x.ndim == 4, "it wants pictures")), "it wants pictures"),
    ],
)
def test_a_faulty_op_is_named_with_its_fault(op, message):
    with pytest.raises(flatlite.OpError, match=rf"op 0 \(Op\).*{message}"):
        run(op, floats(1, 200))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: custom_op(np.sin), "takes the name"),
        (lambda: custom_op("Op")(3), "a function or a class"),
        (lambda: custom_op("Op")(type("Op", (), {"run": np.sin})), "needs a prepare"),
        (lambda: custom_op("Op")(type("Op", (), {"prepare": lambda self, x: x})), "@classmethod"),
        (lambda: custom_op("Op", dynamic=True)(full_form(np.sin)), "return Prepared"),
        (lambda: load(chain(), ops=[np.sin]), "decorate it"),
        (lambda: load(chain(), ops=custom_op("Op")(np.sin)), "must be a list"),
    ],
)
def test_a_wrong_registration_is_explained(mistake, message):
    with pytest.raises(flatlite.ArgumentTypeError, match=message):
        mistake()


def test_a_list_keeps_an_input_that_became_its_item():
    @flatlite.custom_op("Enlist", dynamic=True)
    def enlist(x):
        handle = np.empty((), object)
        handle[()] = [x]
        return handle

    builder = flatlite.ModelBuilder()
    builder.output(builder.custom("Enlist", [builder.input("x", (2,))], builder.tensor((), "VARIANT", name="list")))
    interpreter = flatlite.Interpreter(model_content=builder.build(), ops=[enlist])
    first, _ = (interpreter.run(np.float32(x))["list"].item() for x in ([1, 2], [3, 4]))
    assert first[0].tolist() == [1, 2]
