"""Object code runs the same whether flatlite links it or LLVM does."""

import ctypes
import os
import subprocess
import sys

import numpy as np
import pytest

from flatlite.jit import linker
from flatlite.jit.codegen import generate
from flatlite.jit.host import runnable_targets
from flatlite.jit.kernel_spec import bind
from flatlite.jit.language import module_text


def shift(k, *, by):
    """Needs constants of several sizes and alignments."""
    data = k.array(k.arguments.base, "float32")
    data[k.span(0, 16)] = data[k.span(0, 16)] * by + k.iota(16).astype("float32")
    data[16] = (data[16].astype("float64") / 3).astype("float32")


def sine(k):
    """Needs the C library."""
    data = k.array(k.arguments.base, "float32")
    data[0] = k.standard("sin", data[0])


def run(address):
    data = np.full(17, 6, np.float32)
    assert ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)(address)(data.ctypes.data) == 0
    return data


@pytest.mark.parametrize("needs_a_library", [False, True])
@pytest.mark.parametrize("target", runnable_targets(), ids=lambda target: target.name)
def test_each_kernel_finds_its_own_constants(target, needs_a_library):
    kernels = {f"k{n}": bind(shift, by=n + 0.5) for n in range(12)} | ({"sine": bind(sine)} if needs_a_library else {})
    objects = generate((module_text(kernel, name, target) for name, kernel in kernels.items()), target)
    _memory, addresses = linker.link(objects, list(kernels), target)
    for n, address in enumerate(addresses[:12]):
        assert run(address).tolist() == [*(6 * (n + 0.5) + np.arange(16)), 2]
    if needs_a_library:
        assert run(addresses[-1])[0] == pytest.approx(np.sin(6))


FORK_WHILE_COMPILING = """
import os, signal, threading
import numpy as np
import flatlite

def negated(size):
    builder = flatlite.ModelBuilder()
    builder.output(builder.op("TANH", [builder.op("NEG", [builder.input("x", [size])])]))
    return flatlite.Interpreter(model_content=builder.build()).run(np.zeros(size, np.float32))

negated(1)
compiling = threading.Thread(target=lambda: [negated(size) for size in range(100, 130)])
compiling.start()
for size in range(2, 10):
    if (child := os.fork()) == 0:
        signal.alarm(30)
        os._exit(len(negated(size)) - 1)
    assert os.waitpid(child, 0)[1] == 0
compiling.join()
"""


def test_a_child_forked_while_another_thread_compiles_can_compile(tmp_path):
    environment = os.environ | {"FLATLITE_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", FORK_WHILE_COMPILING], env=environment, check=True)
