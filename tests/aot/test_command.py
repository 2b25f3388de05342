"""What `flatlite compile` refuses, and how it writes its files."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import flatlite
from flatlite.aot import names, output_folder, toolchain
from flatlite.aot.platforms import Platform
from flatlite.base.errors import DelegateError
from flatlite.tools.compile.command import _parse_shapes

DIGITS = Path(__file__).parents[2] / "examples" / "digits_int8.tflite"
HOSTILE = '"); exit(3); /* ??/\n#error \\\n\'\'\'"""+__import__("os")._exit(3) model_free {} %s%n é\u2028\U0001f600'


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.is_file()}


def test_no_text_from_a_model_becomes_code(compiled, tmp_path):
    builder = flatlite.ModelBuilder(HOSTILE)
    x = builder.input(HOSTILE, (2,))
    y = builder.op("NEG", [x], builder.tensor((2,), name=f"_MODEL: dict[str, Any] = {{}}{HOSTILE}\0"))
    builder.output(y)
    builder.signature(HOSTILE, inputs={f"in{HOSTILE}": x}, outputs={f"out{HOSTILE}": y})
    module = compiled(builder)
    runner = module.Interpreter().get_signature_runner(HOSTILE)
    assert runner(**{f"in{HOSTILE}": np.float32([1, 2])})[f"out{HOSTILE}"].tolist() == [-1, -2]

    instance = module._Instance(0)
    main, signature = (instance.library.main_graph(instance.handle)[number] for number in range(2))
    assert (main.inputs[0].name.decode(), signature.key.decode()) == (HOSTILE, HOSTILE)
    assert b"exit(3)" not in (tmp_path / "out" / "net.h").read_bytes()


@pytest.mark.parametrize(
    ("path", "name"),
    [("a/Yolo v8-n.tflite", "Yolo_v8_n"), ("3d.tflite", "model_3d"), ("json.tflite", "model_json"), ("é", "model")],
)
def test_the_default_name_is_an_identifier(path, name):
    assert names.default_name(path) == name


@pytest.mark.slow
@pytest.mark.parametrize("platform", ["linux-aarch64", "windows-x86_64", "macos-aarch64"])
def test_the_same_model_gives_the_same_bytes(platform, tmp_path):
    for seed in "12":
        command = [sys.executable, "-m", "flatlite", "compile", DIGITS, "-o", tmp_path / seed, "--for", platform]
        subprocess.run([*command, "--threads", "2"], env=os.environ | {"PYTHONHASHSEED": seed}, check=True)
    assert contents(tmp_path / "1") == contents(tmp_path / "2")


def test_ops_with_no_native_code_are_listed(cli):
    builder = flatlite.ModelBuilder()
    x = builder.input("x", (4,))
    places = builder.op("WHERE", [builder.custom("Atan", [x], builder.tensor((4,)))], builder.tensor((-1, 1), np.int64))
    builder.output(builder.op("NEG", [places]))
    builder.save("model.tflite")
    Path("ops.py").write_text("import flatlite, numpy\natan = flatlite.custom_op('Atan')(lambda x: numpy.arctan(x))")
    error = cli("compile", "model.tflite", "-o", "out", "--ops", "ops.py").error
    for part in "Atan (op 0)", "WHERE (op 1)", "NEG (op 2)", "`kernel`", "flatlite.Interpreter":
        assert part in error
    assert not Path("out").exists()


def test_strings_are_refused(cli):
    builder = flatlite.ModelBuilder()
    builder.output(builder.input("text", (1,), "STRING"))
    builder.save("model.tflite")
    assert "'text' is a tensor of STRING" in cli("compile", "model.tflite", "-o", "out").error


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--name", "a;b"], "letters, digits or underscores"),
        (["--name", "numpy"], "Python has that name"),
        (["--for", "plan9-mips"], "one of linux-x86_64"),
        (["--for", "linux-aarch64", "--target", "avx2"], "one of neon-i8mm"),
        (["--shape", "y=1x2"], "names no input with 'y'"),
        (["--shape", "1x2"], "as in x=1x320x320x3"),
        (["--shape", "x=1x-1"], "sizes from 1"),
        (["--signature", "nothing"], "there is no signature 'nothing'"),
        (["--threads", "1000"], "256 at most"),
    ],
)
def test_bad_options(cli, options, message):
    assert message in cli("compile", DIGITS, "-o", "out", *options).error
    assert not Path("out").exists()


@pytest.mark.parametrize("text", ["1x20x3", "1X20X3", "1,20,3", "[1, 20, 3]", "(1 × 20 × 3)"])
def test_a_shape_as_people_write_it(text):
    assert _parse_shapes([f"a=b:0={text}"]) == {"a=b:0": (1, 20, 3)}


def test_targets_come_best_first():
    platform = Platform.named(" Linux-AMD64 ")

    def target_names(*given, precision="float32"):
        return [target.name for target in platform.targets(given, precision)]

    assert target_names() == ["avx512-vnni", "avx2-plain"]
    assert target_names("generic", "AVX2") == ["avx2-vnni", "avx2-plain", "generic"]
    assert target_names(precision="bfloat16") == ["avx512-vnni", "avx512-vnni", "avx2-plain"]


@pytest.mark.parametrize("file_name", ["net.py", "net.h", "libnet.a"])
def test_a_user_s_file_is_not_replaced(cli, file_name):
    Path(file_name).write_text("mine")
    assert "flatlite did not write it" in cli("compile", DIGITS, "-o", ".", "--name", "net").error
    assert contents(".") == {file_name: b"mine"}


def test_a_failure_leaves_the_earlier_files(cli, compiled, monkeypatch):
    compiled(DIGITS)
    before = contents("out")
    again = "compile", DIGITS, "-o", "out", "--name", "net", "--target", "generic"

    def without_a_disk(path, **options):
        if path.endswith(".a"):
            raise DelegateError("the disk is full")
        return atomic_output(path, **options)

    atomic_output = output_folder.atomic_output
    monkeypatch.setattr(output_folder, "atomic_output", without_a_disk)
    assert "the disk is full" in cli(*again).error
    assert contents("out") == before

    monkeypatch.setattr(toolchain, "RUNTIME", "missing.c")
    assert "zig cc failed" in cli(*again).error
    assert contents("out") == before


def test_the_extra_is_named_if_it_is_missing(cli, monkeypatch):
    monkeypatch.setattr(toolchain, "find_spec", lambda name: None)
    assert "pip install 'flatlite[compile]'" in cli("compile", DIGITS, "-o", "out").error
