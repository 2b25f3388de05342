"""`flatlite.Predictor` takes Python's objects, and gives the answers that `flatlite run` gives for their files."""

import io
import json
import pickle
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import soundfile
from PIL import ExifTags, Image

import flatlite
from flatlite import ArgumentError, ArgumentTypeError, ModelBuilder, Predictor, StateError

PIXELS = np.random.default_rng(0).integers(0, 256, (60, 100, 3), np.uint8)
PIXELS[..., 1] //= 4
COLOURS = ["red", "green", "blue"]


@pytest.fixture(autouse=True)
def picture(cli):
    Image.fromarray(PIXELS).save("p.png")


def colour_model():
    """Scores red, green and blue by their means."""
    builder = ModelBuilder()
    builder.output(builder.op("MEAN", [builder.input("x", (1, 32, 32, 3)), np.int32([1, 2])], builder.tensor(name="y")))
    builder.save("colour.tflite")
    return "colour.tflite"


def pose_model():
    """An Ultralytics export that always finds one thing with two points, a little surer for a bright picture."""
    table = np.zeros((1, 5 + 6, 21), np.float32)
    table[0, :, 0] = [0.5, 0.5, 0.4, 0.2, 0.8, 0.4, 0.45, 0.9, 0.6, 0.55, 0.7]
    weights = np.zeros_like(table)
    weights[0, 4, 0] = 0.1
    builder = ModelBuilder()
    brightness = builder.op("MEAN", [builder.input("images", (1, 32, 32, 3)), np.int32([0, 1, 2, 3])])
    builder.output(builder.op("ADD", [table, builder.op("MUL", [weights, brightness])]))
    builder.save("pose.tflite")
    with zipfile.ZipFile("pose.tflite", "a") as archive:
        note = {"author": "Ultralytics", "task": "pose", "names": {"0": "tiger"}, "kpt_shape": [2, 3]}
        archive.writestr("metadata.json", json.dumps(note))
    return "pose.tflite"


def assert_entries(records, entries):
    assert entries
    for record, entry in zip(records, entries, strict=True):
        assert record._asdict() == {key: pytest.approx(x) if isinstance(x, float) else x for key, x in entry.items()}


FORMS = {
    "str": lambda: "p.png",
    "Path": lambda: Path("p.png"),
    "bytes": Path("p.png").read_bytes,
    "PIL": lambda: Image.open("p.png"),
    "array": lambda: PIXELS,
    "reversed view": lambda: PIXELS[..., ::-1].copy()[..., ::-1],
    "floats": lambda: PIXELS.astype(np.float32),
    "by name": lambda: {"images": PIXELS},
}


@pytest.mark.parametrize("form", FORMS)
def test_boxes_points_and_the_drawing_are_those_of_run(cli, form):
    answer = cli("run", pose_model(), "p.png", "--json", "--draw", "drawn.png").json["answer"]
    prediction = Predictor("pose.tflite").predict(FORMS[form]())
    assert prediction.kind == answer["kind"]
    assert prediction.boxes[0].label == "tiger"
    assert_entries(prediction.boxes, answer["boxes"])
    assert_entries(prediction.points, answer["points"])
    assert np.array_equal(prediction.draw(), Image.open("drawn.png"))
    assert (prediction.classes, prediction.regions, prediction.mask) == ([], [], None)


def test_an_array_of_the_inputs_own_size_is_a_picture_too():
    [box] = Predictor(pose_model()).predict(PIXELS[:32, :32]).boxes
    assert (box.left, box.right) == pytest.approx((0.3 * 32, 0.7 * 32), abs=0.6)


def test_preprocessed_values_are_refused_where_they_would_give_no_boxes():
    with pytest.raises(ArgumentError, match="from 0 to 255"):
        Predictor(pose_model()).predict(PIXELS[:32, :32] / np.float32(255))


def test_classes_are_those_of_run_and_plain_numbers(cli):
    Path("labels.txt").write_text("\n".join(COLOURS))
    options = "--pixels", "0..1", "--labels", "labels.txt", "--top", 2, "--json"
    ranking = cli("run", colour_model(), "p.png", *options).json["y"]
    for labels in COLOURS, "labels.txt", Path("labels.txt"):
        prediction = Predictor("colour.tflite", labels=labels, pixels="0..1", top=2).predict("p.png")
        assert_entries(prediction.classes, ranking)
        assert json.loads(json.dumps(prediction.classes))[0][1] == ranking[0]["label"]
    np.testing.assert_allclose(prediction.outputs["y"], [PIXELS.mean(axis=(0, 1)) / 255], atol=0.01)
    assert prediction.draw().mode == "RGB"


def test_a_threshold_leaves_out_classes():
    prediction = Predictor(colour_model(), labels=COLOURS, mean=0, std=[255] * 3, threshold=0.3).predict(PIXELS)
    assert {each.label for each in prediction.classes} == {"red", "blue"}
    assert not any("not used" in note for note in prediction.notes)


def test_an_unknown_range_is_refused():
    with pytest.raises(ArgumentError, match=r"(?s)pixels=.*0\.\.1 .*class 0.*-1\.\.1 "):
        Predictor(colour_model()).predict("p.png")


def test_a_mask_is_that_of_run(cli):
    builder = ModelBuilder()
    builder.output(builder.op("SOFTMAX", [builder.input("x", (1, 32, 32, 3))], beta=1.0))
    builder.save("mask.tflite")
    options = "--pixels", "0..1", "--kind", "mask", "--mask", "mask.png", "--json"
    answer = cli("run", "mask.tflite", "p.png", *options).json["answer"]
    prediction = Predictor("mask.tflite", pixels="0..1", kind="mask").predict(PIXELS)
    assert np.array_equal(prediction.mask, Image.open("mask.png"))
    assert prediction.mask.shape == PIXELS.shape[:2]
    assert_entries(prediction.regions, answer["mask"])


def test_an_image_is_turned_upright_and_left_as_it_was():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(np.tile(PIXELS, (4, 4, 1))).save(file := io.BytesIO(), "JPEG", exif=exif)
    image = Image.open(file)
    before = np.array(image)
    assert Predictor(pose_model()).predict(image).draw().size == (240, 400)
    assert np.array_equal(image, before)


@pytest.mark.parametrize("dtype", ["float32", "int16"])
def test_samples_are_heard_as_their_file_is(cli, echo, dtype):
    stereo = np.random.default_rng(0).uniform(-0.5, 0.5, (3000, 2))
    soundfile.write("a.wav", stereo, 22050, subtype="FLOAT" if dtype == "float32" else "PCM_16")
    model = echo((1, 1000))
    [expected] = cli("run", model, "a.wav", "--rate", 16000, "--json").json.values()
    samples, rate = soundfile.read("a.wav", dtype=dtype)
    [heard] = Predictor(model, rate=16000).predict(samples, sample_rate=rate).outputs.values()
    np.testing.assert_allclose(heard, expected, atol=1e-7)
    with pytest.raises(ArgumentError, match=r"\[samples, channels\]"):
        Predictor(model, rate=16000).predict(samples.T, sample_rate=rate)


def test_a_str_is_text_for_a_model_that_takes_text_even_if_a_file_has_that_name(echo):
    Path("note.txt").write_text("from the file")
    predictor = Predictor(echo((1,), object))
    assert predictor.predict("note.txt").outputs["x"].tolist() == [b"note.txt"]
    assert predictor.predict(Path("note.txt")).outputs["x"].tolist() == [b"from the file"]


def test_several_inputs_go_in_order_or_by_name(difference):
    predictor = Predictor(flatlite.Interpreter(difference, num_threads=2))
    assert predictor.predict([5, 7], [1, 2]).outputs["y"].tolist() == [[4, 5]]
    assert predictor.predict({"b": [5, 7], "a": [1, 2]}).outputs["y"].tolist() == [[-4, -5]]
    with pytest.raises(StateError, match="nothing to draw on"):
        predictor.predict([5, 7], [1, 2]).draw()
    for inputs, problem in ([[1, 2]], "nothing was given"), ([{"c": 1}], "no input 'c'"), ([1, 2, 3], "3 inputs"):
        with pytest.raises(ArgumentError, match=problem):
            predictor.predict(*inputs)


def test_each_call_starts_from_a_fresh_state_on_any_thread():
    builder = ModelBuilder()
    state = builder.variable((1, 1))
    one = np.ones((1, 1), np.float32)
    builder.output(builder.op("RNN", [builder.input("x", (1, 1)), one, one, np.zeros(1, np.float32), state]))
    predictor = Predictor(flatlite.Interpreter(model_content=builder.build()))
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda x: next(iter(predictor.predict([x]).outputs.values())).item(), range(100))
    assert list(results) == list(range(100))


@pytest.mark.parametrize(
    ("value", "error", "problem"),
    [
        (None, ArgumentTypeError, "not NoneType"),
        ("absent.png", FileNotFoundError, "absent.png"),
        (b"\xff\xd8\xffcut short", ArgumentError, "the bytes"),
        ([[1], [2, 3]], ArgumentError, "no array"),
        (np.zeros((0, 0, 3), np.uint8), ArgumentError, "shape"),
        (Image.new("RGB", (0, 0)), ArgumentError, "no pixels"),
    ],
)
def test_a_bad_input_is_named(value, error, problem):
    with pytest.raises(error, match=problem):
        Predictor(pose_model()).predict(value)


@pytest.mark.parametrize(
    "keyword",
    [{"top": 0}, {"rate": 1.5}, {"threshold": "high"}, {"kind": "cat"}, {"pixels": "0..2"}, {"labels": []}, {"std": 0}],
)
def test_a_bad_keyword_is_named(keyword):
    with pytest.raises((ArgumentError, ArgumentTypeError), match=next(iter(keyword))):
        Predictor(pose_model(), **keyword)


def test_a_predictor_says_what_to_pickle_instead():
    with pytest.raises(ArgumentTypeError, match="interpreter"):
        pickle.dumps(Predictor(pose_model()))
