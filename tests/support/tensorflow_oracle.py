"""TensorFlow 2.18 as the oracle for Flex ops. It is too large to install for the tests, so its answers are recorded.

To record a test module's answers anew, run all of it with FLATLITE_TENSORFLOW naming a Python that has TensorFlow.
The tokenisers' tests need TensorFlow Text 2.18 there too.
The answers are kept beside the module, in a .json.xz of its name.
"""

import atexit
import hashlib
import json
import lzma
import os
import pickle
import subprocess
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from flatbuffers import flexbuffers

from flatlite import FlatliteError, Interpreter, ModelBuilder, OpError, OpResolverType
from flatlite.ops.registry import FOREIGN_OPS

TENSORFLOW = os.environ.get("FLATLITE_TENSORFLOW")
# What a missing check raises. A parser's or a solver's own error is a subclass, or another class.
CRASHES = AssertionError, AttributeError, IndexError, KeyError, OverflowError, TypeError, ValueError, ZeroDivisionError


def noise(*shape, low=-2, high=2, dtype=np.float32, seed=0):
    """The same values with every NumPy, and on every CPU."""
    random = np.random.RandomState([seed, *shape])
    if np.dtype(dtype).kind in "iub":
        return np.asarray(random.randint(low, high, shape, np.int64), dtype)
    real, imaginary = random.randint(int(low * 256), int(high * 256), (2, *shape), np.int64) / 256
    return np.asarray(real + 1j * imaginary if np.dtype(dtype).kind == "c" else real, dtype)


def strings(*texts):
    return np.array([text.encode() if isinstance(text, str) else text for text in texts], object)


def for_each_op(cases):
    """Parametrises a test with a table of names, inputs and attributes."""
    return pytest.mark.parametrize(("name", "inputs", "attributes"), cases, ids=[case[0] for case in cases])


def assert_matches_tensorflow(name, *inputs, tolerance=1e-5, checked=None, compiles=True, **attributes):
    """Each input is an array, or a list of them where the op takes one. `checked` picks the outputs that are defined.

    It runs on NumPy with no constants, and then natively with all inputs but the first as constants, and the attributes
    that have their defaults left out. Where TensorFlow refuses the values, so must we. Returns the last back ends.
    Without `compiles`, both runs are on NumPy, which is much quicker.
    """
    node, bare, is_refused, expected = _answer(name, inputs, attributes)
    arrays = [np.asarray(array) for given in inputs for array in (given if isinstance(given, list) else [given])]
    second = OpResolverType.AUTO if compiles else OpResolverType.BUILTIN_REF
    for node_def, fed, resolver in (node, len(arrays), OpResolverType.BUILTIN_REF), (bare, 1, second):
        builder = ModelBuilder()
        tensors = [
            builder.input(f"x{n}", x.shape, x.dtype) if n < fed else builder.constant(x) for n, x in enumerate(arrays)
        ]
        outputs = [builder.tensor((), array.dtype, name=f"y{n}") for n, array in enumerate(expected)]
        builder.custom(f"Flex{name}", tensors, outputs, options=flex_options(name, node_def))
        builder.output(*outputs)
        interpreter = Interpreter(model_content=builder.build(), experimental_op_resolver_type=resolver)
        if is_refused:
            with deliberate_refusal(f"Flex{name}"):
                interpreter.run(*arrays[:fed])
            continue
        found = list(interpreter.run(*arrays[:fed]).values())
        for number in range(len(expected)) if checked is None else checked:
            ours, theirs = np.asarray(found[number]), expected[number]
            assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
            if theirs.dtype.kind in "fc":
                np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)
            else:
                np.testing.assert_array_equal(ours, theirs)
    return None if is_refused else interpreter.backends()


@contextmanager
def deliberate_refusal(name):
    """Expects the built-in op `name` to refuse in its own words.

    A missing op is an `OpError` too, and so is any exception that escapes from an op, which is then its cause.
    """
    assert FOREIGN_OPS.find(name), f"{name} is not built in"
    with pytest.raises(OpError, match=rf"^op \d+ \({name}\)") as refusal:
        yield
    assert refusal.value.__cause__ is None, f"the op crashed: {refusal.value}"
    hidden = refusal.value
    while isinstance(hidden, FlatliteError):
        hidden = hidden.__context__
    assert type(hidden) not in CRASHES, f"the op passed on a {type(hidden).__name__}: {refusal.value}"
    assert " failed on (" not in str(refusal.value), f"a part of the op crashed: {refusal.value}"


def flex_options(name, node_def=b""):
    """FlexBuffers has a string there, which need not be UTF-8."""
    builder = flexbuffers.Builder()
    with builder.Vector():
        builder.String(name)
        builder._WriteBlob(node_def, append_zero=True, type_=flexbuffers.Type.STRING)
    return bytes(builder.Finish())


def _answer(name, inputs, attributes):
    def described(x):
        return list(map(described, x)) if isinstance(x, list) else (np.asarray(x).dtype.name, x.shape, x.tolist())

    inputs = [list(map(np.asarray, x)) if isinstance(x, list) else np.asarray(x) for x in inputs]
    key = hashlib.sha256(repr((name, described(inputs), attributes)).encode()).hexdigest()[:12]
    module = Path(__file__).parents[2] / os.environ["PYTEST_CURRENT_TEST"].partition("::")[0]
    answers = _answers(module.with_suffix(".json.xz"))
    if TENSORFLOW:
        answers[key] = ask_tensorflow(name, inputs, attributes)
    assert key in answers, f"TensorFlow's answer is not recorded: see {__file__}"
    return answers[key]


def ask_tensorflow(name, inputs, attributes):
    """TensorFlow's own answer, which is not recorded."""
    pickle.dump((name, inputs, attributes), _child().stdin)
    _child().stdin.flush()
    answer = pickle.load(_child().stdout)
    assert not isinstance(answer, str), answer
    return answer


@cache
def _child():
    command = [TENSORFLOW, Path(__file__).with_name("tensorflow_child.py")]
    quiet = os.environ | {"TF_CPP_MIN_LOG_LEVEL": "3", "TF_ENABLE_ONEDNN_OPTS": "0"}
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=quiet)


@cache
def _answers(path):
    answers = {}
    if TENSORFLOW:
        atexit.register(lambda: path.write_bytes(lzma.compress(json.dumps(answers, default=_plain).encode())))
        return answers
    return json.loads(lzma.decompress(path.read_bytes()), object_hook=_restored)


def _plain(value):
    if isinstance(value, bytes):
        return {"bytes": value.decode("latin-1")}
    content = value.ravel().tolist() if value.dtype == object else value.tobytes()
    return {"dtype": value.dtype.name, "shape": value.shape, "content": content}


def _restored(fields):
    match fields:
        case {"bytes": text}:
            return text.encode("latin-1")
        case {"dtype": dtype, "shape": shape, "content": content}:
            return (np.array(content, object) if dtype == "object" else np.frombuffer(content, dtype)).reshape(shape)
    return fields
