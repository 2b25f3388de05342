import csv
import io
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from flatlite import ModelBuilder


@pytest.mark.parametrize(
    "inputs",
    [
        ["a.npy", "b.npy"],
        ["b=b.npy", "a.npy"],
        ["B=[1,2]", "A=5,7"],
        ["named.npz"],
        ["numbered.npz"],
        ["a.BIN", "b=named.npz"],
        ['{"b": [1, 2], "a": [[5, 7]]}'],
    ],
)
def test_inputs_go_by_position_or_name(cli, difference, inputs):
    a, b = np.float32([[5, 7]]), np.float32([[1, 2]])
    np.save("a.npy", a)
    np.save("b.npy", b)
    np.savez("named.npz", b=b, a=a)
    np.savez("numbered.npz", a, b)
    a.tofile("a.BIN")
    assert cli("run", difference, *inputs, "--json").json == {"y": [[4, 5]]}


def test_a_csv_column_goes_to_the_input_that_it_names(cli, difference):
    Path("both.csv").write_text("b,a\n1,5\n2,7\n")
    assert cli("run", difference, "both.csv", "--json").json == {"y": [[4, 5]]}


@pytest.mark.parametrize("form", ["npy", "json", "csv", "bin"])
def test_standard_input(cli, echo, monkeypatch, form):
    x, saved = np.float32([[1.5, -2]]), io.BytesIO()
    np.save(saved, x)
    data = {"npy": saved.getvalue(), "json": b"[1.5, -2]", "csv": b"1.5;-2\r\n", "bin": x.tobytes()}[form]
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
    assert cli("run", echo((1, 2)), "-", "--json").json == {"x": [[1.5, -2]]}


def test_scalars_negative_numbers_and_strings(cli, echo):
    assert cli("run", echo(()), "-1.5", "--json").json == {"x": -1.5}
    assert cli("run", echo((2,), object), '["é", "12"]', "--json").json == {"x": ["é", "12"]}
    assert cli("run", echo((2,)), "[NaN, -Infinity]", "--json").json == {"x": ["NaN", "-Infinity"]}
    assert cli("run", echo((1,), np.int64), 2**62 + 1, "--json").json == {"x": [2**62 + 1]}


def test_signature(cli):
    builder = ModelBuilder()
    builder.output(builder.input("x", (1,)))
    builder.signature("same")
    other = builder.subgraph("other")
    other.output(other.op("NEG", [other.input("v", (2,))], other.tensor((2,), name="w")))
    other.signature("negate")
    builder.save("two.tflite")
    assert cli("run", "two.tflite", "v=[1,2]", "--signature", "negate", "--json").json == {"w": [-1, -2]}
    assert "['negate', 'same']" in cli("run", "two.tflite", "1", "--signature", "nope").error
    assert [op["name"] for op in cli("inspect", "two.tflite", "--signature", "negate", "--json").json["ops"]] == ["NEG"]
    timed = cli("bench", "two.tflite", "--signature", "negate", "--seconds", 0.01, "--profile", "--json").json
    assert [timing["names"] for timing in timed["profile"]] == [["NEG"]]


def test_real_values_are_quantised_unless_raw(cli, echo):
    model = echo((1, 3), np.int8, scale=0.5, zero_point=10)
    ended = cli("run", model, "[1, -0.25, 100]", "--json")
    assert ended.json == {"x": [[1, -0.5, 58.5]]}
    assert "quantised to int8 (scale 0.5, zero point 10); clipped 1 of 3 values to -69..58.5" in ended.err
    assert cli("run", model, "[1, 2, 3]", "--json", "--raw").json == {"x": [[1, 2, 3]]}
    np.save("codes.npy", np.int8([[10, 12, 14]]))
    assert cli("run", model, "codes.npy", "--json").json == {"x": [[0, 1, 2]]}
    assert "cannot hold nan" in cli("run", model, "[NaN, 0, 0]").error
    assert "cannot hold 200" in cli("run", model, "[200, 0, 0]", "--raw").error


@pytest.mark.parametrize(
    ("value", "dtype"),
    [(1.5, np.int32), (2**31, np.int32), (-1, np.uint64), (2, np.bool_), (1e60, np.float32), (2**24 + 1, np.float32)],
)
def test_a_conversion_that_loses_data_is_refused(cli, echo, value, dtype):
    np.save("x.npy", [value])
    assert f"cannot hold {value} (at [0])" in cli("run", echo((1,), dtype), "x.npy").error


def test_each_conversion_is_reported(cli, echo):
    np.save("x.npy", np.float64([1, 2]))
    ended = cli("run", echo((1, 2)), "x.npy")
    assert ended.err == "x: reshaped [2] to [1, 2]\nx: converted float64 to float32\n"
    assert ended.out == "x: float32[1, 2]\n  [1 2]  min 1, mean 1.5, max 2 at [0, 1]\n"


def test_axes_are_never_mixed_up(cli, echo):
    assert "(float32[2, 3]) was given the shape [3, 2]" in cli("run", echo((2, 3)), "[[1,2],[3,4],[5,6]]").error
    assert cli("run", echo((2, 3)), "[1,2,3,4,5,6]", "--json").json == {"x": [[1, 2, 3], [4, 5, 6]]}
    assert cli("run", echo((1, -1)), "[1,2,3]", "--json").json == {"x": [[1, 2, 3]]}


def test_output_files(cli, echo):
    model = echo((1, 2), name="file")
    for name in ("y.npz", "y.NPY", "y.json", "y.csv"):
        assert cli("run", model, "[[0.1, 2]]", "-o", name) == (0, "", "")
    with np.load("y.npz") as saved:
        np.testing.assert_array_equal(saved["file"], np.float32([[0.1, 2]]), strict=True)
    np.testing.assert_array_equal(np.load("y.NPY"), np.float32([[0.1, 2]]), strict=True)
    assert Path("y.json").read_text() == '{"file": [[0.1, 2.0]]}\n'
    assert Path("y.csv").read_text() == "file[0],file[1]\n0.1,2.0\n"


class Trap:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["absent.npy", "[1,2]"], "absent.npy: No such file"),
        (["[1,2]"], "nothing was given for input 'b'"),
        (["[1,2]"] * 3, "too many inputs"),
        (["c=[1,2]"], "there is no input 'c'"),
        (["a=[1,2]", "a=[1,2]"], "given twice"),
        (["[1,2,3]", "[1,2]"], "input 'a' (float32[1, 2]) was given the shape [3]"),
        (["objects.npy", "[1,2]"], "Python objects"),
        (["objects.npz"], "Python objects"),
        (["cut.npy", "[1,2]"], "damaged"),
        (["odd.bin", "[1,2]"], "it has 7 bytes"),
        (["folder", "[1,2]"], "add --each"),
        (["[1,2]", "[1,2]", "--mean", "1"], "are for pictures"),
        (["[1,2]", "[1,2]", "--top", "0"], "--top"),
        (["[1,2]", "[1,2]", "--delegate", "nonesuch"], "nonesuch"),
        (["[1,2]", "[1,2]", "--ops", "broken.py"], "broken.py, line 2: ZeroDivisionError"),
        (["[1,2]", "[1,2]", "--ray"], "--each"),
        (["[1,2]", "[1,2]", "--nonesuch"], "--nonesuch"),
        (["[1,2]", "[1,2]", "-o", "y.txt"], "must end in"),
        (["[1,2]", "[1,2]", "-o", "absent/y.npz"], "cannot write absent/y.npz"),
    ],
)
def test_a_failure_is_one_line_and_writes_nothing(cli, difference, arguments, cause):
    np.save("objects.npy", np.array([Trap(), Trap()]))
    np.savez("objects.npz", a=np.array([Trap(), Trap()]))
    np.save("cut.npy", np.zeros(2))
    os.truncate("cut.npy", 130)
    Path("odd.bin").write_bytes(bytes(7))
    os.mkdir("folder")
    Path("broken.py").write_text("\n1 / 0\n")
    Path("y.npz").write_text("earlier")
    before = sorted(os.listdir())
    assert cause in cli("run", difference, "-o", "y.npz", *arguments).error
    assert (sorted(os.listdir()), Path("y.npz").read_text()) == (before, "earlier")


def test_a_file_that_is_not_a_model(cli):
    Path("text.tflite").write_text("this is not a model at all")
    for command in ("run", "inspect", "bench", "compare"):
        assert "tflite" in cli(command, "text.tflite").error


def test_custom_ops_of_both_forms_run_between_native_ops(cli, custom):
    x = np.float32([[0, 1, -3, 0.5]])
    np.save("x.npy", x)
    assert "'Atan', 'Total'" in cli("run", custom, "x.npy").error
    found = cli("run", custom, "x.npy", "--ops", "ops.py", "--json").json["y"]
    np.testing.assert_allclose(found, 3 * (2 * np.arctan(x + 1) + 1) + 1, rtol=1e-6)

    def backends(*flags):
        return [op["backend"] for op in cli("inspect", custom, "--ops", "ops.py", "--json", *flags).json["ops"]]

    assert backends() == ["native", "numpy", "native", "numpy", "native"]
    assert backends("--delegate", "numpy") == ["numpy"] * 5


def test_timeout(cli, custom):
    assert "invoke_seconds" in cli("run", custom, "[1,2,3,4]", "--ops", "ops.py", "--timeout", 1e-9).error


def test_text_from_a_model_or_labels_stays_text(cli, echo):
    model = echo((1, 3), name="=[red]\x1b[2J")
    Path("labels.txt").write_text("=1+1\n\x1b]0;title\x07[bold]\na;@SUM(A1)\n")
    shown = cli("run", model, "[3,2,1]", "--labels", "labels.txt")
    assert "\x1b" not in shown.out + shown.err
    assert "=[red]\\x1b[2J: float32" in shown.out
    assert "\\x1b]0;title\\x07[bold] (1)" in shown.out
    header, row = csv.reader(io.StringIO(cli("run", model, "[-1,-2,-3]", "--labels", "labels.txt", "--each").out))
    assert header[1] == "'=[red]\\x1b[2J[0].index"
    assert [row[2], row[3], row[8]] == ["'=1+1", "-1.0", "a;'@SUM(A1)"]


@pytest.mark.parametrize("command", ["run", "inspect", "bench", "compare"])
def test_help_has_an_example(cli, command):
    ended = cli(command, "--help")
    assert ended.code == 0
    assert f"flatlite {command} model.tflite" in ended.out


def test_a_run_on_arrays_imports_nothing_heavy(difference):
    command = [sys.executable, "-X", "importtime", "-m", "flatlite", "run", difference, "[5,7]", "[1,2]", "--json"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stdout == '{"y": [[4.0, 5.0]]}\n'
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "numpy" in imported
    assert imported.isdisjoint({"PIL", "rich", "soundfile", "ray", "ai_edge_litert"})


def test_numerics_choose_the_rounding(cli):
    """Halving and then halving again rounds a quarter up, where one rounding drops it."""
    b = ModelBuilder()
    x, weights = b.input("x", (1, 1), np.int8, scale=1.0), b.constant(np.int8([[1]]), scale=1.0)
    b.output(b.op("FULLY_CONNECTED", [x, weights], b.tensor((1, 1), np.int8, scale=4.0, name="y")))
    b.save("dense.tflite")
    arguments = "run", "dense.tflite", "[1]", "--raw", "--json"
    assert cli(*arguments).json == cli(*arguments, "--numerics", "litert").json == {"y": [[0]]}
    assert cli(*arguments, "--numerics", "micro").json == {"y": [[1]]}
    assert "litert or micro" in cli(*arguments, "--numerics", "nano").error
