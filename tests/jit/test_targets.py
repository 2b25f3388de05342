"""Choosing a target, and the code for those that this CPU cannot run."""

import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from llvmlite import binding

import flatlite
from flatlite.jit import codegen, dispatch, host, targets
from flatlite.jit.host import chosen_target
from flatlite.jit.kernel_spec import bind
from flatlite.jit.language import module_text
from flatlite.jit.targets import MACHINE, TARGETS, in_bfloat16
from tests.support.compiled import TESTED_TARGETS, Cases, ints, load, seeded
from tests.support.layers import FLOAT, HYBRID, INT8, INT16, UINT8
from tests.support.small_models import chain

BY_NAME = {target.name: target for target in TARGETS}
AVX2 = "avx2 fma bmi2 f16c"
AVX512 = f"{AVX2} avx512f avx512bw avx512dq avx512vl"


@pytest.mark.skipif(MACHINE != "x86_64", reason="LLVM does not report Arm's dot product")
def test_llvm_agrees_on_what_this_cpu_can_run():
    present = {feature for feature, is_on in binding.get_host_cpu_features().items() if is_on}
    for target in *TARGETS, *map(in_bfloat16, TARGETS):
        can_run = target.machine in ("", MACHINE) and present.issuperset(target.features.split())
        assert host.can_run(target) == can_run


@pytest.fixture
def pretend(monkeypatch):
    def cpu(machine, features):
        monkeypatch.setattr(host, "MACHINE", machine)
        monkeypatch.setattr(host, "_x86_features", lambda: set(features.split()))
        monkeypatch.setattr(host, "_other_features", lambda: set(features.split()))
        host._features.cache_clear()

    monkeypatch.delenv("FLATLITE_TARGET", raising=False)
    yield cpu
    host._features.cache_clear()


@pytest.mark.parametrize(
    ("machine", "features", "wanted", "chosen"),
    [
        ("x86_64", f"{AVX512} avx512vnni", "", "avx512-vnni"),
        ("x86_64", f"{AVX512} avx512vnni", "avx2", "avx2-plain"),
        ("x86_64", f"{AVX512} avx512vnni avxvnni", " AVX2 ", "avx2-vnni"),
        ("x86_64", f"{AVX512} avx512vnni", "avx512-plain", "avx512-plain"),
        ("x86_64", AVX512, "avx512", "avx512-plain"),
        ("x86_64", f"{AVX2} avx512f", "", "avx2-plain"),
        ("x86_64", "avx2", "", "generic"),
        ("x86_64", AVX2, "generic", "generic"),
        ("aarch64", "neon dotprod", "neon", "neon-dot"),
        ("aarch64", "neon dotprod i8mm", "", "neon-i8mm"),
        ("aarch64", "neon dotprod i8mm bf16", "neon-dot", "neon-dot"),
        ("aarch64", "neon i8mm", "", "neon-plain"),
        ("aarch64", "neon", "", "neon-plain"),
        ("riscv64", "", "", "generic"),
    ],
)
def test_the_cpu_s_features_choose(pretend, monkeypatch, machine, features, wanted, chosen):
    pretend(machine, features)
    monkeypatch.setenv("FLATLITE_TARGET", wanted)
    assert chosen_target().name == chosen


@pytest.mark.parametrize(
    ("machine", "features", "wanted", "precision"),
    [
        ("x86_64", f"{AVX512} avx512vnni avx512bf16", "", "bfloat16"),
        ("x86_64", f"{AVX512} avx512vnni avx512bf16", "avx2", "float32"),
        ("x86_64", f"{AVX512} avx512vnni", "", "float32"),
        ("aarch64", "neon dotprod i8mm bf16", "", "bfloat16"),
        ("aarch64", "neon dotprod i8mm", "", "float32"),
        ("aarch64", "neon dotprod bf16", "", "float32"),
    ],
)
def test_bfloat16_needs_the_cpu_s_feature_and_a_request(pretend, monkeypatch, machine, features, wanted, precision):
    pretend(machine, features)
    monkeypatch.setenv("FLATLITE_TARGET", wanted)
    usual, narrow = chosen_target(), chosen_target("bfloat16")
    assert (usual.precision, narrow.precision) == ("float32", precision)
    assert narrow.name == usual.name


@pytest.mark.parametrize(
    ("wanted", "problem"),
    [("avx512", "CPU lacks"), ("avx2-vnni", "CPU lacks"), ("neon", "CPU lacks"), ("mmx", "not a target")],
)
def test_a_target_that_cannot_run_is_a_clear_error(pretend, monkeypatch, wanted, problem):
    pretend("x86_64", AVX2)
    monkeypatch.setenv("FLATLITE_TARGET", wanted)
    with pytest.raises(flatlite.DelegateError, match=f"{wanted}.*{problem}.*avx2-plain, generic"):
        flatlite.Interpreter(model_content=chain().build())


class Caught(BaseException):
    """Carries a model's kernels out before they are loaded."""


def sampler():
    """Every primitive that a target may do in its own way, with tails."""
    cases = Cases(seeded("sampler"))
    for format in FLOAT, INT8[1], UINT8, INT16[1], HYBRID[1]:
        x = cases.convolution(format, cases.input((1, 3, 3, 7), format.x), 19, (2, 2), activation="RELU")
        cases.op("GELU", [cases.op("ADD", [cases.depthwise(format, x), x], pot_scale_int16=False)])
    x = cases.dense(INT8[0], cases.input((1, 30), "int8"), 21)
    cases.op("SOFTMAX", [x], coding={"scale": 1 / 256, "zero_point": -128}, beta=1.0)
    x = cases.op("SOFTMAX", [cases.op("ROUND", [cases.op("SIN", [cases.input((3, 21))])])], beta=1.0)
    cases.op("ARG_MAX", [cases.op("GATHER", [x, cases.given(ints(1))]), ints(1)], dtype="int64", output_type="INT64")
    return cases.build()


INSTRUCTIONS = {
    "avx512-vnni": [r"vpdpbusd\s.*zmm", r"vpdpwssd\s.*zmm", r"vfmadd\w+ps\s.*zmm", r"vmov\w+\s.*\{%k"],
    "avx512-plain": [r"vpmaddwd\s.*zmm", r"vfmadd\w+ps\s.*zmm", r"vmov\w+\s.*\{%k"],
    "avx2-vnni": [r"\{vex\}\s+vpdpbusd\s.*ymm", r"\{vex\}\s+vpdpwssd\s.*ymm", r"vfmadd\w+ps\s.*ymm"],
    "avx2-plain": [r"vpmaddwd\s.*ymm", r"vfmadd\w+ps\s.*ymm"],
    "neon-i8mm": [r"smmla\s", r"sdot\s", r"fmla\s.*\.s\[3\]", r"sqrshl\s"],
    "neon-dot": [r"sdot\s.*\.4b\[3\]", r"fmla\s.*\.s\[3\]", r"sqrshl\s"],
    "neon-plain": [r"smull2?\s.*\.8h", r"sadalp\s", r"fmla\s.*\.s\[3\]", r"sqrshl\s"],
}
FORBIDDEN = {
    "avx512-plain": "vpdp",
    "avx2-vnni": r"zmm|%k\d",
    "avx2-plain": r"zmm|%k\d|vpdp",
    "neon-dot": "mmla\t",
    "neon-plain": "dot\t|mmla\t|sqrdmlah",
}


@pytest.mark.parametrize("name", INSTRUCTIONS)
def test_kernels_compile_to_their_cpu_s_own_instructions(name, monkeypatch, tmp_path):
    def catch(texts, *_):
        raise Caught(list(texts))

    generate, target = codegen.generate, BY_NAME[name]
    monkeypatch.setenv("FLATLITE_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(codegen, "generate", catch)
    with pytest.raises(Caught) as caught:
        load(sampler(), target)
    text = "".join(codegen.assembly(text, target) for text in caught.value.args[0])
    assert [pattern for pattern in INSTRUCTIONS[name] if not re.search(pattern, text)] == []
    assert not re.search(FORBIDDEN.get(name, "$^"), text)
    assert not re.search(r"\t(callq|bl)\t.*", text), "a kernel needs a library"
    assert all(generate([module_text(kernel, "k", target) for kernel in (dispatch.entry, dispatch.worker)], target))


def one_dot(k, *, dot):
    """total at byte 0 += x at byte 64 · w at byte 128"""
    lanes = k.target.lanes
    total, x, w = (k.array(k.arguments.base, dtype, offset=64 * n) for n, dtype in enumerate((dot.total, dot.x, dot.w)))
    bytes_ = k.span(0, lanes * dot.group)
    total[k.span(0, lanes)] = k.dot(dot, total[k.span(0, lanes)], x[bytes_], w[bytes_])


@pytest.mark.parametrize("name", ["avx512-vnni", "avx2-vnni"])
def test_vnni_gets_its_signed_bytes_from_the_weights(name):
    """By Intel's manual, `vpdpbusd` takes signed bytes from its memory operand and unsigned ones from a register."""
    target = BY_NAME[name]
    assert target.byte_dot[:4] == ("uint8", "int8", "int32", 4)
    text = codegen.assembly(module_text(bind(one_dot, dot=target.byte_dot), "k", target), target)
    unsigned, total = re.search(r"vpdpbusd\s+128\(%r\w+\), (%\w+), (%\w+)", text).groups()
    assert re.search(rf"vmov\w+\s+64\(%r\w+\), {unsigned}\n", text)
    assert re.search(rf"vmov\w+\s+\(%r\w+\), {total}\n", text)
    assert re.search(rf"vmov\w+\s+{total}, \(%r\w+\)\n", text)


def masked_copy(k, *, dtype, count):
    x, out = (k.array(k.arguments.base, dtype, offset=offset) for offset in (0, 256))
    out[k.span(0, count)] = x[k.span(0, count)]


@pytest.mark.parametrize("dtype", ["int8", "int16", "float32"])
def test_an_avx512_tail_touches_only_its_lanes(dtype):
    target = BY_NAME["avx512-plain"]
    text = codegen.assembly(module_text(bind(masked_copy, dtype=dtype, count=11), "k", target), target)
    accesses = re.findall(r".*\(%rdi\).*", text)
    element = {1: "vmovdqu8", 2: "vmovdqu16", 4: "vmovups"}[np.dtype(dtype).itemsize]
    assert [(line.split()[0], "{%k1}" in line) for line in accesses] == [(element, True)] * 2
    assert re.search(rf"mov\w\s+\${2**11 - 1}, ", text)


WITHOUT_LLVMLITE = """
import sys, warnings
sys.modules["llvmlite"] = None
import numpy as np
import flatlite
from flatlite.ops import simd

with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    for _ in range(2):
        interpreter = flatlite.Interpreter(sys.argv[1], num_threads=2)
        assert interpreter.run(np.float32([[1, 2, 3]]))["result"].tolist() == [[4, 6, 8]]
        assert interpreter.backends() == ["numpy", "numpy"]
    simd.add_to(total := np.float32([1, 2]), simd.col_max(np.float32([[1, 5], [7, 2]])))
    assert simd.decay_l1(total, 1).tolist() == [7, 6]
print(*(warning.message for warning in caught), sep="\\n")
"""


def test_without_llvmlite_there_is_one_warning_and_the_right_answer(tmp_path):
    chain().save(path := tmp_path / "model.tflite")
    (warning,) = subprocess.check_output([sys.executable, "-c", WITHOUT_LLVMLITE, path], text=True).splitlines()
    assert "llvmlite cannot be loaded" in warning


DENIED = """
import ctypes, sys, warnings
import numpy as np
import flatlite
from flatlite.ops import simd

def deny():
    if ctypes.CDLL(None).prctl(65, 1, 0, 0, 0):  # PR_SET_MDWE, for this process alone
        sys.exit(77)

with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    if sys.argv[2] == "at once":
        deny()
    interpreter = flatlite.Interpreter(sys.argv[1], num_threads=2)
    for batch in 1, 2, 3, 1:
        assert interpreter.run(np.float32([[1, 2, 3]] * batch))["result"].tolist() == [[4, 6, 8]] * batch
        assert batch == 1 or interpreter.backends() == ["numpy", "numpy"]
        deny()
    assert simd.col_max(np.float32([[1, 5], [7, 2]])).tolist() == [7, 5]
print(*(warning.message for warning in caught), sep="\\n")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it uses prctl")
@pytest.mark.parametrize("when", ["at once", "after the first run"])
def test_without_executable_memory_there_is_one_warning_and_the_right_answer(tmp_path, when):
    chain((-1, 3)).save(path := tmp_path / "model.tflite")
    done = subprocess.run([sys.executable, "-c", DENIED, path, when], capture_output=True, text=True, check=False)
    if done.returncode == 77:
        pytest.skip("it needs Linux 6.3")
    assert done.returncode == 0, done.stderr
    (warning,) = done.stdout.splitlines()
    assert "denies this process executable memory" in warning


@pytest.mark.parametrize(
    ("suffix", "computer", "bits", "machine"),
    [
        (".cp312-win_amd64.pyd", "ARM64", 64, "x86_64"),
        (".cp312-win_arm64.pyd", "ARM64", 64, "aarch64"),
        (".cpython-311-x86_64-linux-gnu.so", "i686", 64, "x86_64"),
        (".cpython-311-aarch64-linux-gnu.so", "x86_64", 64, "aarch64"),
        (".cpython-311-arm-linux-gnueabihf.so", "aarch64", 32, ""),
        (".cpython-311-darwin.so", "arm64", 64, "aarch64"),
        (".cpython-311-riscv64-linux-gnu.so", "riscv64", 64, "riscv64"),
    ],
)
def test_the_target_follows_the_process(monkeypatch, suffix, computer, bits, machine):
    monkeypatch.setattr(targets, "EXTENSION_SUFFIXES", [suffix])
    monkeypatch.setattr(targets, "os", SimpleNamespace(uname=lambda: SimpleNamespace(machine=computer)))
    monkeypatch.setattr(targets, "sys", SimpleNamespace(maxsize=2 ** (bits - 1) - 1))
    assert targets._machine() == machine


@pytest.mark.skipif(sys.platform != "linux", reason="the emulators need Linux")
@pytest.mark.parametrize("name", TESTED_TARGETS)
@pytest.mark.slow
def test_as_cpu_runs_a_command_on_that_target(name):
    root = Path(__file__).parents[2]
    command = [root / "tests" / "platforms" / "as-cpu", name, sys.executable, "-m", "flatlite"]
    assert subprocess.check_output([*command, "--version"], text=True).split()[-1] == name
    digit = ["run", root / "examples" / "digits_int8.tflite", root / "examples" / "seven.png", "--top", "1"]
    assert subprocess.check_output([*command, *digit], text=True).split()[-3:] == ["0.9961", "class", "7"]
