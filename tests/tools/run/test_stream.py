"""--stream and --timeline."""

import io
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
import soxr
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from flatlite import ModelBuilder

ROWS = np.arange(12, dtype=np.float32).reshape(6, 2)


def lines(ended):
    assert ended.code == 0, ended.err
    return [json.loads(line) for line in ended.out.splitlines()]


def outputs(ended, name="x"):
    return np.array([line["outputs"][name] for line in lines(ended)])


@pytest.fixture
def totals(tmp_path):
    """y = x + s, and each state gets x added."""

    def write(*states):
        builder = ModelBuilder()
        x = builder.input("x", (1, 2))
        after = [builder.op("ADD", [builder.input(s, (2, 2)), x], builder.tensor((2, 2), name=f"{s}'")) for s in states]
        total = builder.op("SUM", [after[0], np.int32([0])], builder.tensor((1, 2), name="y"), keep_dims=True)
        builder.output(*reversed(after), total)
        builder.save(tmp_path / "totals.tflite")
        return tmp_path / "totals.tflite"

    return write


@pytest.fixture
def piped(cli, monkeypatch):
    def run(data, model, *flags):
        reading, writing = os.pipe()
        os.write(writing, data)
        os.close(writing)
        with open(reading, "rb") as pipe:
            monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(pipe))
            return cli("run", model, "-", "--stream", "--json", *flags)

    return run


def test_state_inside_the_model_is_kept_and_each_says_that_it_is_not(cli, custom):
    np.save("x.npy", np.zeros((3, 4), np.float32))
    step = 3 * (2 * np.arctan(1) + 1)
    found = outputs(cli("run", custom, "x.npy", "--ops", "ops.py", "--stream", "--json"), "y")
    np.testing.assert_allclose(found[:, 0, 0], step * np.arange(1, 4) + 1, rtol=1e-6)
    assert "each run starts afresh; --stream" in cli("run", custom, "x.npy", "--ops", "ops.py", "--each").err


def test_state_that_leaves_the_model_is_fed_back(cli, totals):
    np.save("x.npy", ROWS)
    ended = cli("run", totals("h"), "x.npy", "--stream", "-o", "y.npy")
    assert "h: carried from output h', and zero at first" in ended.err
    assert (np.load("y.npy") == 2 * ROWS.cumsum(axis=0)).all()

    assert "give --carry" in cli("run", totals("h", "c"), "x.npy", "--stream").error
    assert "is not INPUT=OUTPUT" in cli("run", totals("h", "c"), "x.npy", "--stream", "--carry", "h=z").error
    ended = cli("run", totals("h", "c"), "x.npy", "h=[[1,1],[0,0]]", "--stream", "--carry", "h=h'")
    assert ended.out.splitlines()[:3] == ["step,y[0],y[1]", "0,1.0,3.0", "1,5.0,9.0"]


@pytest.mark.parametrize("shape", [(7, 2), (1, 7, 2)])
def test_rows_are_gathered_until_they_fill_the_input(cli, echo, shape):
    np.save("x.npy", np.arange(14, dtype=np.float32).reshape(shape))
    ended = cli("run", echo((1, 3, 2)), "x.npy", "--stream", "--json")
    assert (outputs(ended) == ROWS.reshape(2, 1, 3, 2)).all()
    assert "left out the last 1 of its rows" in ended.err


def test_rows_that_do_not_fit_are_refused(cli, echo, difference):
    np.save("x.npy", ROWS.T)
    assert "was given the shape [6]" in cli("run", echo((1, 2)), "x.npy", "--stream").error
    ended = cli("run", difference, "[[1,2],[3,4],[5,6]]", "[[1,1],[2,2]]", "--stream")
    assert ended.code == 1
    assert "'b' (float32[1, 2]) ends after 2 steps" in ended.err
    assert "cannot go with" in cli("run", difference, "--stream", "--each").error


def test_files_go_in_the_order_of_their_numbers(cli, echo):
    os.mkdir("frames")
    for number in 10, 2, 1:
        Path(f"frames/f{number}.json").write_text(f"[{number}]")
    assert outputs(cli("run", echo((1,)), "frames", "--stream", "--json")).tolist() == [[1], [2], [10]]


@pytest.mark.parametrize(
    "data",
    [
        b"0,1\n2,3\n4,5\n",
        b"Take 2\r\n\r\nleft;right\r\n0;1,0\r\n2;3\r\n\r\n4,0;5",
        b",0,1\n0,0,1\n1,2,3\n2,4,5\n",
        "a\tb\n0\t1\n2\t3\n4\t5\n".encode("utf-16"),
        b'[0,1]\n\n{"x": [2,3]}\n[[4,5]]\n',
        b"[[0,1],\n [2,3],\n [4,5]]",
        b"[[0,1],[2,3],[4,5]]",
        ROWS[:3].tobytes(),
    ],
)
def test_a_pipe_in_any_format(piped, echo, data):
    assert (outputs(piped(data, echo((1, 2))))[:, 0] == ROWS[:3]).all()


def test_a_pipe_may_feed_several_inputs(piped, difference):
    found = outputs(piped(b'{"b": [1,1], "a": [2,3]}\n{"a": [0,0], "b": [4,5]}\n', difference), "y")
    assert found.tolist() == [[[1, 2]], [[-4, -5]]]
    assert outputs(piped(b"b,a\n1,2\n1,3\n4,0\n5,0\n", difference), "y").tolist() == found.tolist()


@pytest.mark.parametrize("data", [b"0,1\n2,3\n4,5\n6,x\n", b"[0,1]\n[2,3]\n[4,5]\n[6,\n"])
def test_a_mistake_in_a_pipe_is_named_by_its_line(piped, echo, data):
    ended = piped(data, echo((1, 2)))
    assert (ended.code, len(ended.out.splitlines())) == (1, 3)
    assert "standard input: " in ended.err
    assert "line 4" in ended.err


PIECES = b'1|2.5|,|;|\n|\r|[|]|{|}|"x":|a| |\0|\xff\xfe|RIFF'.split(b"|")


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.sampled_from(PIECES), max_size=20).map(b"".join))
def test_any_pipe_gives_results_or_our_own_error(piped, echo, data):
    ended = piped(data, echo((1, 2)), "--delegate", "numpy")
    assert ended.code in (0, 1)
    assert "unexpected" not in ended.err


def wave(samples, rate):
    soundfile.write(file := io.BytesIO(), samples, rate, "FLOAT", format="WAV")
    return file.getvalue()


@pytest.mark.parametrize("parts", [[b"1,2\n", b"3,4\n"], [wave(np.float32([1, 2, 3, 4]), 8000)[:-8], ROWS[1] + 1]])
def test_a_pipe_is_answered_before_it_ends(echo, parts):
    command = [sys.executable, "-m", "flatlite", "run", echo((1, 2)), "-", "--stream", "--json", "--delegate", "numpy"]
    if parts[0].startswith(b"RIFF"):
        command += ["--rate", "8000"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:
        for part, expected in zip(parts, [[1, 2], [3, 4]], strict=True):
            process.stdin.write(part)
            assert json.loads(process.stdout.readline())["outputs"]["x"] == [expected]
    assert process.returncode == 0


def test_piped_sound_needs_no_thread(piped, echo, spare_threads, recwarn):
    spare_threads(0)
    ended = piped(wave(np.float32([1, 2, 3, 4]), 8000), echo((1, 2)), "--rate", 8000, "--delegate", "numpy")
    assert outputs(ended).tolist() == [[[1, 2]], [[3, 4]]]
    assert "read to its end first" in ended.err + "".join(str(warning.message) for warning in recwarn)


@pytest.mark.parametrize("name", ["s.wav", "s.flac", "s.ogg", "s.mp3"])
def test_sound_in_pieces_is_the_whole_clip(cli, echo, name):
    soundfile.write(name, np.sin(np.arange(20000) / 20) / 2, 22050)
    whole = soxr.resample(soundfile.read(name, dtype="float32")[0], 22050, 16000)
    steps = lines(cli("run", echo((1000,)), name, "--rate", 16000, "--stream", "--json"))
    found = np.concatenate([step["outputs"]["x"] for step in steps])
    np.testing.assert_allclose(found, np.pad(whole, (0, -len(whole) % 1000)), atol=1e-5)
    assert (steps[1]["start"], steps[1]["end"]) == (1 / 16, 2 / 16)


def test_a_lone_class_is_heard_only_where_it_reaches_the_threshold(cli):
    builder = ModelBuilder()
    builder.output(builder.op("MEAN", [builder.input("x", (1, 4)), np.int32([1])], keep_dims=True))
    builder.save("mean.tflite")
    Path("s.wav").write_bytes(wave(np.repeat([0.125, 0.75, 0.5, 0.25, 0], 4), 4))
    for flags, spans in ((), [(1, 3)]), (("--threshold", 0.2), [(1, 4)]), (("--threshold", 0.9), []):
        found = lines(cli("run", "mean.tflite", "s.wav", "--rate", 4, "--timeline", "--json", *flags))
        assert [(line["start"], line["end"]) for line in found] == spans


def test_a_timeline_joins_windows_of_one_class(cli, echo):
    windows = [[0.5, 0, 0, 0], [0.75, 0.5, 0, 0], [0, 0.5, 0, 0], [0, 0, 0, 0.25], [0.125, 0]]
    Path("s.wav").write_bytes(wave(np.concatenate(windows), 4))
    Path("labels.txt").write_text("a\nb\nc\n=d\n")
    arguments = "run", echo((1, 4)), "s.wav", "--rate", 4, "--timeline", "--labels", "labels.txt"
    assert [line.split() for line in cli(*arguments).out.splitlines()[1:3]] == [
        ["0:00.00", "0:02.00", "0.75", "a"],
        ["0:02.00", "0:03.00", "0.5", "b"],
    ]
    cli(*arguments, "-o", "t.csv")
    assert Path("t.csv").read_text().splitlines()[::3] == ["start,end,index,label,score", "3.0,4.0,3,'=d,0.25"]
    for live in [], ["--stream"]:
        found = lines(cli(*arguments, "--threshold", 0.5, "--json", *live))
        assert [(line["start"], line["end"], line["label"]) for line in found] == [(0, 2, "a"), (1, 3, "b")]
    assert "no class reaches 0.9" in cli(*arguments, "--threshold", 0.9).err
    assert "is for sound" in cli("run", echo((1, 4)), "[1,2,3,4]", "--timeline").error


@pytest.mark.parametrize(("scale", "zero_point"), [(0.1, -128), (1 / 256, -128), (0.4, 0)])
def test_sound_is_refused_by_an_input_that_is_quantised_for_features(cli, echo, scale, zero_point):
    Path("s.wav").write_bytes(wave(np.zeros(8), 8000))
    assert "expects features" in cli("run", echo((1, 8), np.int8, scale=scale, zero_point=zero_point), "s.wav").error
    assert "does not say that it takes sound" in cli("run", echo((1, 8)), "s.wav", "--rate", 8000).err
    assert cli("run", echo((1, 8), np.int8, scale=1 / 128), "s.wav", "--rate", 8000).code == 0


def test_a_wake_word_stream_is_a_loop_of_invokes(cli, shared):
    model = shared / "models/microwakeword_okay_nabu_v2_int8.tflite"
    frames = np.random.default_rng(0).integers(-128, 128, (600, 40), np.int8)
    np.save("frames.npy", frames)
    assert cli("run", model, "frames.npy", "--stream", "--raw", "-o", "y.npy").code == 0
    oracle = Interpreter(str(model), experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    oracle.allocate_tensors()
    expected = []
    for step in frames.reshape(-1, 1, 3, 40):
        oracle.set_tensor(oracle.get_input_details()[0]["index"], step)
        oracle.invoke()
        expected.append(oracle.get_tensor(oracle.get_output_details()[0]["index"])[0])
    assert len(np.unique(expected)) > 1
    assert (np.load("y.npy") == expected).all()


def test_speech_lies_between_two_silences(cli, shared):
    word, rate = soundfile.read(shared / "samples/yes.wav")
    soundfile.write("s.wav", np.concatenate([np.zeros(3 * rate), word, np.zeros(3 * rate)]), rate)
    found = lines(cli("run", shared / "models/yamnet_int8.tflite", "s.wav", "--timeline", "--json"))
    assert [line["label"] for line in found] == ["Silence", "Speech", "Silence"]
    assert (found[1]["start"], found[-1]["end"]) == (2.925, 7)
