"""Models run on a host that lacks something: a home folder, threads, address space, or the right llvmlite."""

import os
import subprocess
import sys

import numpy as np
import pytest

import flatlite
from flatlite.interpreter.memory import arena
from flatlite.jit import codegen, dispatch
from flatlite.jit.kernel_spec import bind
from flatlite.jit.language import module_text
from tests.support.compiled import HOST, load
from tests.support.small_models import chain

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")

RUN_CHAIN = """
import sys, warnings
import numpy as np
import flatlite
from flatlite.ops import simd

with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    for _ in range(2):
        interpreter = flatlite.Interpreter(sys.argv[1])
        assert interpreter.run(np.float32([[1, 2, 3]]))["result"].tolist() == [[4, 6, 8]]
    assert simd.col_max(np.float32([[1, 5], [7, 2]])).tolist() == [7, 5]
print(*set(interpreter.backends()), *(warning.message for warning in caught), sep="\\n")
"""


def run_python(program, *arguments, **options):
    done = subprocess.run([sys.executable, "-c", program, *arguments], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


@pytest.mark.skipif(os.name != "posix", reason="it needs the password database")
def test_with_no_home_a_model_is_compiled_and_nothing_is_written(tmp_path):
    chain().save(model := tmp_path / "model.tflite")
    (working := tmp_path / "working").mkdir()
    no_entry_for_the_user = "import pwd; pwd.getpwuid = {}.__getitem__"
    environment = {"PYTHONPATH": os.environ.get("PYTHONPATH", "")}
    assert run_python(no_entry_for_the_user + RUN_CHAIN, model, cwd=working, env=environment) == ["native"]
    assert list(working.iterdir()) == []


@pytest.mark.parametrize("version", ["0.47.0", "0.5.0", "0.51.0", "0.500.0"])
def test_another_llvmlite_is_never_loaded_and_one_warning_names_the_fix(tmp_path, version):
    chain().save(model := tmp_path / "model.tflite")
    feigned = f"import llvmlite; llvmlite.__version__ = {version!r}"
    backend, warning = run_python(f"{feigned}{RUN_CHAIN}assert 'llvmlite.binding' not in sys.modules", model)
    assert backend == "numpy"
    assert f"llvmlite {version} is installed" in warning
    assert 'pip install "llvmlite==' in warning


@pytest.mark.parametrize("spare", [0, 1])
def test_a_run_goes_on_with_the_threads_that_can_start(spare_threads, spare):
    rng = np.random.default_rng(0)
    x, weights = (np.float32(rng.integers(-4, 4, (rows, 256))) for rows in (256, 512))
    builder = flatlite.ModelBuilder()
    builder.output(builder.op("FULLY_CONNECTED", [builder.input("x", x.shape), weights, None]))
    interpreter = load(builder, threads=4)
    refused = spare_threads(spare)
    for _ in range(3):
        (y,) = interpreter.run(x).values()
        np.testing.assert_array_equal(y, x @ weights.T)
    assert len(refused) == 1


@pytest.mark.parametrize("spare", [0, 1])
def test_kernels_are_compiled_with_the_threads_that_can_start(spare_threads, monkeypatch, spare):
    texts = [module_text(bind(dispatch.worker), f"k{number}", HOST) for number in range(4)]
    expected = codegen.generate(texts, HOST)
    monkeypatch.setattr(codegen, "usable_cores", lambda: 4)
    refused = spare_threads(spare)
    assert codegen.generate(texts, HOST) == expected
    assert refused


CAPPED = """
import resource, sys
import numpy as np
import flatlite

kind, column, room = getattr(resource, sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]) << 20
builder = flatlite.ModelBuilder()
builder.output(builder.op("ADD", [builder.input("x", (-1, 1)), np.ones((1, 1024), np.float32)]))
interpreter = flatlite.Interpreter(model_content=builder.build())
for rows in 2, 3, 4:
    interpreter.run(np.ones((rows, 1), np.float32))
with open("/proc/self/statm") as file:
    cap = int(file.read().split()[column]) * resource.getpagesize() + room
resource.setrlimit(kind, (cap, cap))
(y,) = interpreter.run(np.ones((4096, 1), np.float32)).values()
assert y.min() == y.max() == 2
np.empty(room // 4, np.uint8)  # the arena has left room for the rest of the program
"""


@linux_only
@pytest.mark.parametrize("room_mib", [64, 300])
@pytest.mark.parametrize(("kind", "column"), [("RLIMIT_AS", 0), ("RLIMIT_DATA", 5)])
def test_an_arena_of_16_mib_fits_under_a_cap(kind, column, room_mib):
    run_python(CAPPED, kind, str(column), str(room_mib))


def test_spare_room_is_reserved_only_where_the_system_grants_it(monkeypatch):
    def at_most_a_megabyte(size):
        if size > 10**6:
            raise MemoryError
        return np.empty(size, np.uint8)

    monkeypatch.setattr(arena, "aligned_bytes", at_most_a_megabyte)
    for size, reserved in (1024, 16 * 1024), (2**19, 2**19):
        growing = arena.Arena(grows=True)
        growing.allocate(*arena.plan_arena([[flatlite.Spec((size,), np.uint8)]]), flatlite.Limits())
        assert len(growing.block) == reserved
