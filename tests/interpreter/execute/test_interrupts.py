"""Ctrl-C may come between any two instructions, and the interpreter must stay right."""

import subprocess
import sys
from itertools import count

import pytest

import flatlite
from tests.support.small_models import chain, load, one_op, ramp

PLAIN = {"experimental_op_resolver_type": flatlite.OpResolverType.BUILTIN_REF}


def interrupted(work, instructions):
    """Whether `work` was cut short, which is done after so many instructions of the interpreter's own code."""
    counter = count()

    def trace(frame, event, _):
        if not frame.f_globals["__name__"].startswith("flatlite.interpreter"):
            return None
        frame.f_trace_opcodes = True
        if event == "opcode" and next(counter) == instructions:
            raise KeyboardInterrupt
        return trace

    sys.settrace(trace)
    try:
        work()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(None)
    return False


@pytest.mark.parametrize("is_new", [False, True], ids=["known shape", "new shape"])
@pytest.mark.parametrize("way", ["run", "resize"])
@pytest.mark.slow
def test_an_interrupt_while_shapes_change(way, is_new):
    def change():
        if way == "run":
            return interpreter.run(ramp(5, 3))
        interpreter.resize_tensor_input(0, [5, 3])
        return interpreter.allocate_tensors()

    model = chain((-1, 3)).build()
    for instructions in count(0, 7 if is_new else 1):
        interpreter = load(model, **PLAIN)
        for batch in (1,) if is_new else (5, 1):
            interpreter.run(ramp(batch, 3))
        if not interrupted(change, instructions):
            break
        x = ramp(*interpreter.get_input_details()[0]["shape"])
        assert interpreter.run(x)["y"].tolist() == ((x + 1) * 2).tolist()
        assert interpreter.get_output_details()[0]["shape"].tolist() == list(x.shape)
    assert instructions > 300


INTERRUPTED_IMPORTS = """
import sys
import numpy as np
import flatlite

def trace(frame, event, _):
    name = frame.f_globals["__name__"]
    if name.endswith("softmax") and frame.f_code.co_name == "<module>" and name not in cut:
        if event == "return":  # its ops are registered by now
            cut.add(name)
            raise KeyboardInterrupt
        return trace

cut, interpreter = set(), flatlite.Interpreter(sys.argv[1])
while True:
    sys.settrace(trace)
    try:
        print(interpreter.run(np.zeros(4, np.float32))["y"].tolist(), interpreter.backends(), len(cut) > 1)
        break
    except KeyboardInterrupt:
        pass
"""


def test_an_interrupt_while_an_op_is_imported(tmp_path, monkeypatch):
    monkeypatch.setenv("FLATLITE_CACHE_DIR", str(tmp_path))
    one_op("SOFTMAX", [4], beta=1.0).save(path := tmp_path / "model.tflite")
    printed = subprocess.check_output([sys.executable, "-c", INTERRUPTED_IMPORTS, path], text=True)
    assert printed.strip() == "[0.25, 0.25, 0.25, 0.25] ['native'] True"
