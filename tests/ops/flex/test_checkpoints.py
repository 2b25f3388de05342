"""Checkpoints pass both ways between flatlite and TensorFlow, and a bad one changes no variable."""

import os
import pickle

import numpy as np
import pytest

from flatlite import Interpreter, LimitError, Limits, ModelBuilder, OpError, OpResolverType, custom_op
from flatlite.schema.wire.sorted_table import read_table, write_table
from tests.fuzz.checkpoint import Trial
from tests.support.checkpoints import (
    Checkpointed,
    ask_tensorflow,
    assert_identical,
    blank,
    every_type,
    handle,
    restored_by_tensorflow,
    saved_by_tensorflow,
)
from tests.support.flex_layers import add_flex
from tests.support.sorted_tables import block_of, snappy_packed, table_of
from tests.support.tensorflow_oracle import deliberate_refusal, strings

ON_NUMPY = {"experimental_op_resolver_type": OpResolverType.BUILTIN_REF}
WEIGHTS = {"a": np.float32([1, 2]), "b": np.float32([[3, 4, 5]])}
X, Y = [[1, 0, 2], [0, -1, 1]], [[1, 0], [0, 1]]


def pattern(count, dtype=np.float32):
    """Values whose recording compresses well."""
    return (np.arange(count) % 251 - 100).astype(dtype)


# For each case, the variables, and their names in the file if those differ.
CASES = {
    "every type": (every_type(), None),
    "scalars": ({name: value.ravel()[:1].reshape(()) for name, value in every_type().items()}, None),
    "empty tensors": ({name: np.empty((2, 0), value.dtype) for name, value in every_type().items()}, None),
    "many names": ({f"layer_{number}/kernel:0": pattern(number % 3) for number in range(40)}, None),
    "odd names": ({name: pattern(2) for name in "vwxyz"}, [b"a\0b", b"a", b"", "é".encode(), b"a" * 300]),
    "several blocks": (
        {
            "a": pattern(40_000),
            "b": pattern(40_000),
            "c": pattern(3),
            "huge": pattern(300_000).reshape(3, 10, -1),
            "integers": pattern(70_000, np.int32),
            "z": pattern(1).reshape([1] * 8),
        },
        None,
    ),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.ckpt"


@pytest.mark.parametrize("case", CASES)
def test_tensorflow_s_file_restores_here(case, path):
    variables, names = CASES[case]
    path.write_bytes(saved_by_tensorflow(variables, names))
    model = Checkpointed(blank(variables), names, **ON_NUMPY)
    model.restore(path)
    assert_identical(model.get(), variables)


@pytest.mark.parametrize("case", CASES)
def test_our_file_restores_in_tensorflow_and_has_the_bytes_of_its_own(case, path):
    variables, names = CASES[case]
    Checkpointed(variables, names, **ON_NUMPY).save(path)
    assert_identical(restored_by_tensorflow(path.read_bytes(), variables, names), variables)
    assert path.read_bytes() == saved_by_tensorflow(variables, names)
    assert list(path.parent.iterdir()) == [path]


def test_compressed_blocks_are_read_as_tensorflow_reads_them(path):
    variables = every_type() | {"noise": np.random.RandomState(0).randint(0, 2**31, 50, np.int64), "p": pattern(600)}
    entries = read_table(saved_by_tensorflow(variables), Limits()).items()
    path.write_bytes(table_of([snappy_packed(block_of(entries))], compression=1))
    model = Checkpointed(blank(variables), **ON_NUMPY)
    model.restore(path)
    assert_identical(model.get(), variables)
    assert_identical(restored_by_tensorflow(path.read_bytes(), variables), variables)


@pytest.mark.parametrize("resolver", [OpResolverType.AUTO, OpResolverType.BUILTIN_REF])
def test_the_tutorial_s_model_takes_turns_at_training_with_tensorflow(resolver, path):
    """Every number here is a short binary fraction, so no runtime rounds."""
    model = ask_tensorflow("trainable")
    interpreter = Interpreter(model_content=model, experimental_op_resolver_type=resolver)
    infer, train, save, restore = map(interpreter.get_signature_runner, ("infer", "train", "save", "restore"))
    x, y = np.float32(X), np.float32(Y)

    theirs, _, after_one_step = ask_tensorflow("train", model=model, content=b"", x=X, y=Y)
    path.write_bytes(theirs)
    restored = restore(checkpoint_path=np.array(str(path), np.bytes_))
    assert restored["dense/kernel:0"].shape == (3, 2)
    assert_identical(infer(x=x), after_one_step)

    train(x=x, y=y)
    assert save(checkpoint_path=str(path))["checkpoint_path"] == os.fsencode(path)
    theirs, after_two_steps, after_three_steps = ask_tensorflow(
        "train", model=model, content=path.read_bytes(), x=X, y=Y
    )
    assert_identical(infer(x=x), after_two_steps)

    path.write_bytes(theirs)
    restore(checkpoint_path=path)
    assert_identical(infer(x=x), after_three_steps)
    assert infer(x=x)["steps"] == 3


def test_the_ops_on_slices_take_only_whole_tensors(path):
    def runners(slice_text):
        save = ModelBuilder()
        restore = save.subgraph()
        name, slices = strings("a"), strings(slice_text)
        add_flex(save, "SaveSlices", [save.input("path", [], "STRING"), name, slices, WEIGHTS["a"]])
        value = restore.tensor(name="a")
        add_flex(restore, "RestoreSlice", [restore.input("path", [], "STRING"), name, slices], [value])
        restore.output(value)
        save.signature("save")
        restore.signature("restore")
        return map(Interpreter(model_content=save.build()).get_signature_runner, ("save", "restore"))

    save, restore = runners("")
    save(path=path)
    assert path.read_bytes() == saved_by_tensorflow({"a": WEIGHTS["a"]}, slices=[""])
    assert restore(path=path)["a"].tolist() == [1, 2]
    for runner in runners("4 0,2"):
        with pytest.raises(OpError, match="slices of a tensor are not supported"):
            runner(path=path)


def flipped(content, at):
    return content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]


# The faults in a tensor are in the second one, so the first has been assigned by then.
BAD_FILES = {
    "wrong checksum": lambda: flipped(saved_by_tensorflow(WEIGHTS), 70),
    "cut short": lambda: saved_by_tensorflow(WEIGHTS)[:-1],
    "is not a file that tf.raw_ops.Save wrote": lambda: b"",
    "files of SaveV2": lambda: b"".join(write_table([(b"", b"\x08\x01\x1a\x02\x08\x01")])),
    "later version": lambda: b"".join(write_table([(b"", b"\x0a\x06\x12\x04\x08\x02\x10\x02")])),
    "has no tensor 'b': it holds 'a', 'c'": lambda: saved_by_tensorflow(WEIGHTS, ["a", "c"]),
    "'b' as INT32, but the model restores it as FLOAT32": lambda: saved_by_tensorflow(
        WEIGHTS | {"b": np.int32([[3, 4, 5]])}
    ),
    r"'b' is float32\[1, 3\], but the checkpoint would make it float32\[3\]": lambda: saved_by_tensorflow(
        WEIGHTS | {"b": np.float32([3, 4, 5])}
    ),
    "'b' in slices": lambda: saved_by_tensorflow(WEIGHTS, slices=["", "2 3 0,1:-"]),
}


@pytest.mark.parametrize("history", ["fresh", "compiled", "on NumPy", "unpickled"])
@pytest.mark.parametrize("problem", BAD_FILES)
def test_a_bad_file_is_refused_and_changes_no_variable(problem, history, path):
    before = {name: -value for name, value in WEIGHTS.items()}
    model = Checkpointed(before, **(ON_NUMPY if history == "on NumPy" else {}))
    if history != "fresh":
        model.get()
    if history == "unpickled":
        model.interpreter = pickle.loads(pickle.dumps(model.interpreter))
    path.write_bytes(BAD_FILES[problem]())
    for _ in range(2):
        with pytest.raises(OpError, match=problem) as refusal:
            model.restore(path)
        assert refusal.value.__cause__ is None
        assert_identical(model.get(), before)
    if history != "on NumPy":
        assert "numpy" not in model.interpreter.backends("get")

    path.write_bytes(saved_by_tensorflow(WEIGHTS))
    model.restore(path)
    assert_identical(model.get(), WEIGHTS)


def test_an_interrupted_restore_changes_no_variable(path):
    @custom_op("Interrupt")
    def interrupt(x):
        if x.any():
            raise KeyboardInterrupt
        return x

    Checkpointed(WEIGHTS).save(path)
    get = ModelBuilder()
    first, restore = get.subgraph(), get.subgraph()
    first.op("ASSIGN_VARIABLE", [handle(first, "a"), np.float32([7, 8])], [])
    for graph in get, restore:
        graph.op("CALL_ONCE", [], [], init_subgraph_index=first.index)
    get.output(get.op("READ_VARIABLE", [handle(get, "a")], get.tensor([2], name="a")))
    value = restore.tensor()
    add_flex(restore, "Restore", [restore.input("path", [], "STRING"), strings("a")], [value])
    restore.op("ASSIGN_VARIABLE", [handle(restore, "a"), value], [])
    restore.output(restore.custom("Interrupt", [value], restore.tensor([2])))
    get.signature("get")
    restore.signature("restore")
    interpreter = Interpreter(model_content=get.build(), ops=[interrupt])
    with pytest.raises(KeyboardInterrupt):
        interpreter.get_signature_runner("restore")(path=path)
    assert interpreter.get_signature_runner("get")()["a"].tolist() == [7, 8]


def test_seeded_damage_is_refused_or_harmless(tmp_path):
    trial = Trial(tmp_path)
    assert {trial.run(seed) for seed in range(300)} == {"refused", "restored"}


@pytest.mark.parametrize(
    ("limits", "limit"),
    [({"checkpoint_bytes": 1000}, "checkpoint_bytes"), ({"tensor_bytes": 1000}, "tensor_bytes"), ({"rank": 2}, "rank")],
)
def test_a_restore_keeps_to_the_limits(limits, limit, path):
    Checkpointed(WEIGHTS | {"b": pattern(1000).reshape(10, 10, 10)}).save(path)
    model = Checkpointed(blank(WEIGHTS), limits=Limits(**limits))
    with pytest.raises(LimitError, match=limit):
        model.restore(path)
    assert_identical(model.get(), blank(WEIGHTS))


@pytest.mark.parametrize("most", [0, 10, 150])
def test_a_save_that_fails_leaves_the_old_file(most, path):
    Checkpointed(blank(WEIGHTS)).save(path)
    old = path.read_bytes()
    with pytest.raises(LimitError, match="checkpoint_bytes"):
        Checkpointed(WEIGHTS, limits=Limits(checkpoint_bytes=most)).save(path)
    assert path.read_bytes() == old
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(
    ("variables", "names", "problem"),
    [({"a": np.uint32([1])}, None, "cannot hold UINT32"), (WEIGHTS, ["a", "a"], "two tensors as 'a'")],
)
def test_what_tensorflow_cannot_save_is_refused(variables, names, problem, path):
    with pytest.raises(OpError, match=problem):
        Checkpointed(variables, names).save(path)
    assert not path.exists()


def test_a_missing_file_or_folder_is_refused(path):
    model = Checkpointed(WEIGHTS)
    with deliberate_refusal("FlexRestore"):
        model.restore(path)
    with deliberate_refusal("FlexSave"):
        model.save(path / "inside")
