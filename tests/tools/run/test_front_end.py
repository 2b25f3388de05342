"""--front-end."""

import json
import pickle
import runpy
from pathlib import Path

import numpy as np
import pytest
import soundfile

from flatlite import ModelBuilder

ROOT = Path(__file__).parents[3]
CLIP = np.random.default_rng(0).integers(-100, 100, 48000, np.int16)


@pytest.fixture
def run(cli):
    def run(model, samples, *flags):
        soundfile.write("clip.wav", CLIP[:samples], 16000)
        return cli("run", model, "clip.wav", "--front-end", "front.tflite", "--rate", 16000, *flags)

    return run


def front_end(size=480, dtype=np.int16, stateful=False, **coding):
    """Its features are the first four samples of a frame or, with state, of the frame before."""
    b = ModelBuilder()
    x = b.op("SLICE", [b.input("audio", (1, size), np.int16), np.int32([0, 0]), np.int32([1, 4])])
    x = b.custom("SignalDelay", [x], delay_length=4) if stateful else x
    b.output(b.op("CAST", [x], b.tensor((1, 4), dtype, **coding)))
    b.save("front.tflite")


def firsts(frames, hop, samples=None):
    return np.pad(CLIP[:samples], (0, 20000))[np.asarray(frames)[:, None] * hop + np.arange(4)]


@pytest.mark.parametrize(("frames", "hop"), [(49, 320), (98, 160)])
def test_frames_are_spaced_to_fill_a_second(run, echo, frames, hop):
    front_end()
    ended = run(echo((1, frames * 4), np.int16), 16000, "--json")
    np.testing.assert_array_equal(ended.json["x"], firsts(range(frames), hop).reshape(1, -1))
    assert f"frames of 30 ms every {hop // 16} ms" in ended.err


def test_a_long_clip_ends_with_a_window_that_overlaps_and_a_short_one_is_padded(run, echo):
    front_end()
    model = echo((1, 49, 4), np.int16)
    np.testing.assert_array_equal(
        run(model, 24000, "--json").json["x"], [firsts(range(n, n + 49), 320) for n in (0, 25)]
    )
    for samples in 10, 5000:
        ended = run(model, samples, "--json")
        np.testing.assert_array_equal(ended.json["x"], [firsts(range(49), 320, samples)])
        assert "padded" in ended.err


def test_a_streaming_model_hears_every_10_ms_and_the_front_end_keeps_its_state(run):
    front_end(stateful=True)
    b = ModelBuilder()
    b.output(
        b.custom("SignalDelay", [b.input("x", (1, 3, 4), np.int16)], b.tensor((), np.int16, name="y"), delay_length=0)
    )
    b.save("main.tflite")
    steps = [json.loads(line) for line in run("main.tflite", 1280, "--stream", "--json").out.splitlines()]
    assert [(step["start"], step["end"]) for step in steps] == [(0, 0.05), (0.03, 0.08)]
    heard = np.reshape([step["outputs"]["y"] for step in steps], (6, 4))
    np.testing.assert_array_equal(heard, [[0] * 4, *firsts(range(5), 160)])


def test_each_clip_and_each_input_starts_afresh(cli, echo):
    front_end(stateful=True)
    for name in "ab":
        soundfile.write(f"{name}.wav", CLIP[:960], 16000)
    flags, expected = ("--front-end", "front.tflite", "--rate", 16000, "--json"), [[[0] * 4, CLIP[:4].tolist()]]
    ended = cli("run", echo((1, 2, 4), np.int16), "*.wav", "--each", *flags)
    assert [json.loads(line)["outputs"]["x"] for line in ended.out.splitlines()] == [expected] * 2
    b = ModelBuilder()
    b.output(b.input("a", (1, 4), np.int16), b.input("b", (1, 4), np.int16))
    b.save("two.tflite")
    ended = cli("run", "two.tflite", "a.wav", "b.wav", "--stream", "--hop", 30, *flags)
    steps = [json.loads(line)["outputs"] for line in ended.out.splitlines()]
    assert steps == [{"a": [row], "b": [row]} for row in expected[0]]


def test_a_front_end_travels_to_a_cluster(run, echo, monkeypatch):
    def elsewhere(worker, items, count, address):
        yield from map(pickle.loads(pickle.dumps(worker)), items)

    monkeypatch.setattr("flatlite.tools.cluster.map_on_ray", elsewhere)
    front_end(stateful=True)
    ended = run(echo((1, 2, 4), np.int16), 960, "--each", "--ray", "--json")
    assert ended.json["outputs"]["x"] == [[[0] * 4, CLIP[:4].tolist()]]


def test_a_front_end_with_a_framer_takes_consecutive_blocks_and_only_valid_frames_count(run, echo):
    b = ModelBuilder()
    outputs = [b.tensor((1, 480), np.int16), b.tensor((), bool)]
    b.custom("SignalFramer", [b.input("x", (160,), np.int16)], outputs, frame_size=480, frame_step=160, prefill=False)
    b.output(outputs[1], b.op("SLICE", [outputs[0], np.int32([0, 0]), np.int32([1, 4])]))
    b.save("front.tflite")
    np.testing.assert_array_equal(run(echo((1, 5, 4), np.int16), 1120, "--json").json["x"], [firsts(range(5), 160)])


@pytest.mark.parametrize(
    ("dtype", "coding", "factor"),
    [(np.int8, {}, 1), (np.int8, {"scale": 2.0}, 1), (np.int8, {"scale": 1.0}, 0.5), (np.float32, {}, 0.5)],
)
def test_codes_stay_codes_and_real_values_are_quantised(run, echo, dtype, coding, factor):
    front_end(dtype=dtype, **coding)
    heard = run(echo((1, 4), np.int8, scale=2.0), 480, "--json").json["x"]
    np.testing.assert_allclose(np.divide(heard, 2), [CLIP[:4] * factor], atol=0.5)


def test_time_may_be_the_last_axis_or_free(run, echo):
    front_end()
    heard = run(echo((1, 4, 3, 1), np.int16), 640, "--hop", 5, "--json").json["x"]
    np.testing.assert_array_equal(np.squeeze(heard).T, firsts(range(3), 80))
    heard = run(echo((1, -1, 4), np.int16), 48000, "--json").json["x"]
    np.testing.assert_array_equal(heard, [firsts(range(100), 480)])


def test_a_timeline_is_in_the_clips_seconds(run, echo):
    front_end(dtype=np.float32)
    spans = [json.loads(line) for line in run(echo((1, 4)), 4800, "--timeline", "--json").out.splitlines()]
    best = [span["index"] for span in spans for _ in range(round((span["end"] - span["start"]) / 0.03))]
    assert best == firsts(range(10), 480).argmax(axis=1).tolist()


def test_what_does_not_fit_is_refused(cli, run, echo):
    front_end()
    assert "not made of frames" in run(echo((1, 49, 6), np.int16), 480).error
    assert "not made of frames" in run(echo((1, 8, 6), np.int16), 480).error
    assert "has no scale" in run(echo((1, 4), np.int8, scale=0.1), 480).error
    assert "no samples" in run(echo((1, 4)), 0).error
    assert "--hop must be" in run(echo((1, 4)), 480, "--hop", 0.001).error
    assert "no input is a clip" in cli("run", echo((1, 1)), "[1]", "--front-end", "front.tflite").error
    assert "--front-end" in cli("run", echo((1, 1)), "[1]", "--hop", 10).error
    assert "--front-end" in cli("run", echo((1, 49, 4)), "clip.wav").error
    assert "fixed number of samples" in cli("run", "front.tflite", "clip.wav", "--front-end", echo((1, 8, 8))).error
    of_features = echo((1, 1960), np.int8, scale=0.1, zero_point=-128)
    assert "fixed number of samples" in cli("run", "front.tflite", "clip.wav", "--front-end", of_features).error


@pytest.fixture
def micro_speech(cli):
    runpy.run_path(str(ROOT / "examples" / "micro_speech_front_end.py"))["build_model"]().save("front.tflite")


def test_the_example_gives_tflite_micros_features(micro_speech, cli, echo):
    micro = pytest.importorskip("tflite_micro").runtime.Interpreter.from_file("front.tflite")
    clip, want = (CLIP[:16000] * np.linspace(0, 17, 16000) ** 2).astype(np.int16), []
    for start in range(0, 49 * 320, 320):
        micro.set_input(clip[start : start + 480], 0)
        micro.invoke()
        want.append(np.array(micro.get_output(0)))
    soundfile.write("clip.wav", clip, 16000)
    ended = cli("run", echo((1, 49, 40), np.int8), "clip.wav", "--front-end", "front.tflite", "--json")
    np.testing.assert_array_equal(ended.json["x"], [want])
    assert len(np.unique(want)) > 50


@pytest.mark.parametrize(("word", "index"), [("yes", 2), ("no", 3)])
def test_the_example_tells_yes_from_no(shared, micro_speech, cli, echo, word, index):
    arguments = shared / "samples" / f"{word}.wav", "--front-end", "front.tflite", "--json"
    features = cli("run", echo((1, 1960), np.int8), *arguments).json["x"]
    np.testing.assert_array_equal(features, np.load(shared / "samples" / f"{word}_features.npy"))
    scores = cli("run", shared / "models" / "tflm_micro_speech_int8.tflite", *arguments).json["labels_softmax"]
    assert scores[0][index] > 0.9
