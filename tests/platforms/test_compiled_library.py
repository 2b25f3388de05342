"""Libraries from `flatlite compile` give LiteRT's reference integers on other systems, and are clean under Valgrind."""

import functools
import os
import re
import shutil
import struct
import sys
from pathlib import Path

import numpy as np
import pytest

from benchmarks.models import Network
from flatlite import ModelBuilder
from flatlite.jit.host import runnable_targets
from tests.support import oracle
from tests.support.deployed import WINDOWS_HOME, attempt, needs_arm, needs_wine, needs_x86_linux, on_arm, output_of

pytestmark = [pytest.mark.slow, needs_x86_linux]
PROGRAM = Path(__file__).with_name("two_instances.c")
NO_INSTANCE = 3  # the program's exit code
SHAPE = (1, 48, 48, 3)
INPUTS = np.random.default_rng(0).integers(-128, 128, (2, 3, *SHAPE), np.int8)  # for two instances' three invokes


@functools.cache
def model():
    """A small MobileNet in int8, with enough work to be split between threads."""
    net = Network(np.int8, SHAPE)
    net.convolution(32, 3)
    net.convolution(32, 3, depthwise=True)
    net.convolution(64, 1)
    net.convolution(24, 3, 2)
    return net.build()


@functools.cache
def expected(instance):
    outputs = np.array([oracle.run(oracle.litert, model(), [x]) for x in INPUTS[instance]])
    assert len(np.unique(outputs)) > 100  # the layers neither die nor saturate
    return outputs.reshape(-1)


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    """A function that gives the folder of the library "net" for a platform, and compiles it only once."""

    @functools.cache
    def compile_for(platform, *options):
        folder = tmp_path_factory.mktemp(platform)
        (folder / "net.tflite").write_bytes(model())
        arguments = ["net.tflite", "-o", "out", "--name", "net", "--for", platform, "--threads", 2, *options]
        output_of(sys.executable, "-m", "flatlite", "compile", *arguments, cwd=folder)
        return folder / "out"

    return compile_for


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for instance, values in enumerate(INPUTS):
        values.tofile(f"inputs-{instance}")


def link(library, triple, program):
    """Build two_instances.c against a library's file."""
    options = ["-target", triple, "-O2", "-s", "-Wall", "-Werror", "-I", library.parent, "-o", program]
    output_of(sys.executable, "-m", "ziglang", "cc", PROGRAM, library, "-pthread", *options)


def assert_outputs_are_right():
    for instance in range(len(INPUTS)):
        np.testing.assert_array_equal(np.fromfile(f"outputs-{instance}", np.int8), expected(instance))


def run_on_arm(library, cpu):
    link(library, "aarch64-linux-gnu.2.17", "program")
    return attempt(*on_arm(cpu), "-E", f"LD_LIBRARY_PATH={library.parent}", "program")


@needs_arm
@pytest.mark.parametrize(
    ("file", "cpu", "target"),
    [
        ("libnet.so", "cortex-a53", "neon-plain"),
        ("libnet.so", "neoverse-n1", "neon-dot"),
        ("libnet.a", "max,sve=off,pauth=off", "neon-dot"),
    ],
    ids=["shared-a53", "shared-n1", "static-max"],
)
def test_arm_takes_the_best_target_that_it_has(compiled, file, cpu, target):
    done = run_on_arm(compiled("linux-aarch64") / file, cpu)
    assert (done.returncode, done.stdout) == (0, f"{target}\n"), done.stderr
    assert_outputs_are_right()


@needs_arm
def test_arm_runs_a_newer_target_only_where_the_cpu_has_it(compiled):
    library = compiled("linux-aarch64", "--target", "neon-i8mm") / "libnet.so"
    for cpu in "cortex-a53", "neoverse-n1":
        refused = run_on_arm(library, cpu)
        assert refused.returncode == NO_INSTANCE, refused.stderr
        assert "neon-i8mm" in refused.stdout
    assert run_on_arm(library, "max,sve=off,pauth=off").stdout == "neon-i8mm\n"
    assert_outputs_are_right()


@needs_wine
@pytest.mark.parametrize("file", ["net.lib", "libnet.a"])
def test_windows_runs_a_c_program(compiled, file):
    folder = compiled("windows-x86_64")
    # Not by Zig, which would take minutes to build a C runtime for Windows.
    output_of(
        "x86_64-w64-mingw32-gcc", PROGRAM, "-I", folder, folder / file, "-pthread", "-static", "-o", "program.exe"
    )
    if file == "net.lib":
        shutil.copy(folder / "net.dll", ".")
    best = next(target.name for target in runnable_targets() if target.name in ("avx512-vnni", "avx2-plain"))
    assert output_of("wine", "program.exe") == f"{best}\n"
    assert_outputs_are_right()


@needs_wine
def test_windows_python_loads_the_module(compiled):
    for name in "net.py", "net.dll":
        shutil.copy(compiled("windows-x86_64") / name, ".")
    Path("program.py").write_text(f"""
import numpy as np
from net import Interpreter

for instance in range({len(INPUTS)}):
    interpreter = Interpreter()
    inputs = np.fromfile(f"inputs-{{instance}}", np.int8).reshape(-1, *{SHAPE})
    np.array([list(interpreter.run(x).values()) for x in inputs]).tofile(f"outputs-{{instance}}")
""")
    output_of("wine", f"{WINDOWS_HOME}/python/python.exe", "-E", "program.py")
    assert_outputs_are_right()


@needs_wine
def test_windows_has_the_stack_probe_and_the_maths_that_kernels_call():
    builder = ModelBuilder()
    whole = builder.op("FLOOR", [builder.input("x", (1, 4096))])
    builder.output(builder.op("RFFT2D", [whole, np.int32([1, 4096])], builder.tensor((1, 2049), np.complex64)))
    Path("fft.tflite").write_bytes(builder.build())
    options = ["-o", ".", "--for", "windows-x86_64", "--target", "generic"]
    output_of(sys.executable, "-m", "flatlite", "compile", "fft.tflite", *options)
    archive = Path("libfft.a").read_bytes()
    assert [name for name in (b"___chkstk_ms", b"floorf") if name not in archive] == []

    program = "import fft, numpy; print(*fft.Interpreter().run(numpy.full((1, 4096), 2.5, 'f')).popitem()[1][0, :2])"
    printed = output_of("wine", f"{WINDOWS_HOME}/python/python.exe", "-E", "-c", program)
    assert list(map(complex, printed.split())) == [2 * 4096, 0]


@pytest.mark.skipif(not (shutil.which("valgrind") and shutil.which("cc")), reason="it needs Valgrind and a C compiler")
def test_two_instances_are_clean_under_valgrind(compiled):
    folder = compiled("linux-x86_64")
    output_of("cc", PROGRAM, "-I", folder, folder / "libnet.a", "-pthread", "-lm", "-o", "program")
    checks = ["--error-exitcode=1", "--leak-check=full", "--show-leak-kinds=all", "--errors-for-leak-kinds=all"]
    # Valgrind runs one thread at a time. Without fair scheduling, one that spins can keep the others waiting.
    done = attempt("valgrind", *checks, "--fair-sched=yes", "./program")
    assert done.returncode == 0, done.stderr
    workers = len(INPUTS) if len(os.sched_getaffinity(0)) > 1 else 0
    assert f"Threads:\t{1 + workers}\n" in done.stderr

    # Valgrind ignores the rounding mode that x86's kernels set, so only a run on the real CPU has exact integers.
    output_of("./program")
    assert_outputs_are_right()


MACH_O_64, DYLIB, SYMBOL_TABLE = 0xFEEDFACF, 6, 2
EXTERNAL_AND_DEFINED = 0x0F  # N_EXT | N_SECT
LINKER_SYMBOLS = {"__mh_dylib_header", "___dso_handle"}  # which Zig puts in every library


def mach_o_exports(image):
    """The names of the external symbols that a 64-bit Mach-O file defines."""
    command = 32  # the load commands follow the header
    while struct.unpack_from("<I", image, command)[0] != SYMBOL_TABLE:
        command += struct.unpack_from("<I", image, command + 4)[0]
    symbols, count, strings = struct.unpack_from("<3I", image, command + 8)
    entries = struct.iter_unpack("<IB11x", image[symbols : symbols + 16 * count])
    starts = [strings + name for name, kind in entries if kind == EXTERNAL_AND_DEFINED]
    return {image[start : image.index(0, start)].decode() for start in starts}


@pytest.mark.parametrize(("machine", "cpu_type"), [("x86_64", 0x01000007), ("aarch64", 0x0100000C)])
def test_macos_libraries_link_and_export_the_header_s_functions(compiled, machine, cpu_type):
    folder = compiled(f"macos-{machine}")
    image = (folder / "libnet.dylib").read_bytes()
    assert struct.unpack_from("<II4xI", image) == (MACH_O_64, cpu_type, DYLIB)
    declared = re.findall(r"(?m)^NET_API .*?(net_\w+)\(", (folder / "net.h").read_text())
    assert "net_invoke" in declared
    assert mach_o_exports(image) == {f"_{name}" for name in declared} | LINKER_SYMBOLS
    for file in "libnet.dylib", "libnet.a":
        link(folder / file, f"{machine}-macos", "program")
