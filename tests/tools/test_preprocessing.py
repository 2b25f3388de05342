"""The range of pixels, the fit and the sample rate: from evidence, or else refused."""

import json
import os
import pickle
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import soundfile
from PIL import Image

from flatlite import Interpreter, ModelBuilder
from flatlite.base.errors import UnknownRangeError
from flatlite.data.conversion import ConversionOptions
from flatlite.data.ports import Endpoint
from flatlite.predict.preprocessing import range_for
from flatlite.schema.metadata import TensorMetadata

SHAPE = (1, 8, 8, 3)
PIXELS = np.random.default_rng(0).integers(0, 256, SHAPE, np.uint8)
IMAGENET_MEAN = np.float32([0.485, 0.456, 0.406])
IMAGENET_STD = np.float32([0.229, 0.224, 0.225])
SCALED = {
    "0..1": PIXELS / 255,
    "-1..1": PIXELS / 127.5 - 1,
    "0..255": PIXELS,
    "imagenet": (PIXELS / 255 - IMAGENET_MEAN) / IMAGENET_STD,
}
UNIT_CODING = {"scale": 1 / 255, "zero_point": -128}


@pytest.fixture(autouse=True)
def picture(cli):
    Image.fromarray(PIXELS[0]).save("p.png")


@pytest.fixture
def fed(cli):
    return lambda *arguments: np.array(cli("run", *arguments, "--json").json["x"])


@pytest.fixture
def decided(cli):
    return lambda model: cli("inspect", model, "--json").json["inputs"][0]["preprocessing"]


def starting_with(*steps):
    """Writes a model that applies each op, with its constant, to a picture."""
    builder = ModelBuilder()
    x = builder.input("picture", SHAPE)
    for name, constant in steps:
        x = builder.op(name, [x, np.float32(constant)], builder.tensor(SHAPE))
    builder.output(builder.op("RESHAPE", [x, np.int32(SHAPE)], builder.tensor(SHAPE, name="x")))
    builder.save("m.tflite")
    return "m.tflite"


def giving(shape, input_name="images", name="y", note=None):
    """Writes a model that takes a picture of 160 x 160, and gives zeros of this shape."""
    builder = ModelBuilder()
    builder.input(input_name, (1, 160, 160, 3))
    zeros = builder.constant(np.zeros(shape, np.float32))
    builder.output(builder.op("RESHAPE", [zeros, np.int32(shape)], builder.tensor(shape, name=name)))
    builder.save("m.tflite")
    if note:
        with zipfile.ZipFile("m.tflite", "a") as archive:
            archive.writestr("metadata.json", json.dumps({"names": {"0": "cat"}} | note))
    return "m.tflite"


def brightness_classifier(levels, path="m.tflite"):
    """Writes a model whose class is the one of `levels` that is nearest to its input's mean."""
    builder = ModelBuilder()
    mean = builder.op("MEAN", [builder.input("x", SHAPE), np.int32([1, 2, 3])], builder.tensor((1,)))
    distances = builder.op("SQUARED_DIFFERENCE", [mean, np.float32([levels])], builder.tensor((1, len(levels))))
    builder.output(builder.op("NEG", [distances], builder.tensor((1, len(levels)), name="y")))
    builder.save(path)
    return path


@pytest.mark.parametrize("name", SCALED)
def test_each_usual_range_can_be_given(fed, echo, name):
    np.testing.assert_allclose(fed(echo(SHAPE), "p.png", "--pixels", name), SCALED[name], atol=1e-5)


def test_options_that_cannot_apply_are_refused(cli, echo):
    assert "--pixels takes 0..1," in cli("run", echo(SHAPE), "p.png", "--pixels", "0-1").error
    assert "--fit takes" in cli("run", echo(SHAPE), "p.png", "--fit", "squash").error
    assert "either" in cli("run", echo(SHAPE), "p.png", "--pixels", "0..1", "--std", 2).error
    assert "--fit is for pictures" in cli("run", echo((1, 2)), "[1,2]", "--fit", "pad").error
    np.save("scaled.npy", SCALED["0..1"])
    assert "--pixels is for pictures" in cli("run", echo(SHAPE), "scaled.npy", "--pixels", "0..1").error


def test_an_unknown_range_is_refused_with_what_each_would_give(cli):
    Image.new("RGB", (8, 8), (64, 64, 64)).save("dim.png")
    Path("labels.txt").write_text("negative\nsmall\nlarge\n")
    ended = cli("run", brightness_classifier([-0.5, 0.25, 64]), "dim.png", "--labels", "labels.txt", "-o", "y.json")
    headline, *trials = ended.err.splitlines()
    assert (ended.code, ended.out, os.path.exists("y.json")) == (1, "", False)
    assert headline.startswith("error: the model does not say what range")
    best = {line.split()[1]: line.split()[2] for line in trials}
    assert best == {"0..1": "small", "-1..1": "negative", "0..255": "large", "imagenet": "negative"}


@pytest.mark.parametrize("mode", ["--each", "--stream"])
def test_many_pictures_are_refused_once(cli, echo, mode):
    Image.fromarray(PIXELS[0]).save("q.png")
    ended = cli("run", echo(SHAPE), "*.png", mode, "-o", "y.csv")
    assert (ended.code, ended.err.count("error"), ended.err.count("--pixels 0..255")) == (1, 1, 1)
    assert not os.path.exists("y.csv")


def test_the_refusal_can_come_back_from_another_process():
    assert str(pickle.loads(pickle.dumps(UnknownRangeError("unknown:", 0, ("a", "b"))))) == "unknown:\na\nb"


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([("MUL", 1 / 255)], "0..255"),
        ([("DIV", 127.5), ("SUB", 1)], "0..255"),
        ([("SUB", [103.9, 116.8, 123.7])], "0..255"),
        ([("MUL", [0.021, 0.017, 0.024]), ("ADD", [-2.9, -2.2, -3.1])], "0..255"),  # a batch normalisation
        ([("MUL", 2), ("SUB", 1)], "0..1"),
        ([("SUB", IMAGENET_MEAN), ("DIV", IMAGENET_STD)], "0..1"),
        ([("MUL", 255), ("MUL", 1 / 255)], "0..1"),
        ([("ADD", 1), ("MUL", 0.5)], "-1..1"),
        ([("MUL", 2)], None),
        ([("MUL", 1)], None),
        ([("MUL", 1 / 65535)], None),
        ([("MUL", [3.9, 4.4, 4.1]), ("ADD", [-1.2, -2.4, -1.9])], None),
        ([("DIV", 0)], None),
        ([("MUL", np.nan)], None),
    ],
)
def test_the_first_ops(decided, steps, expected):
    assert decided(starting_with(*steps))["pixels"] == expected


def test_a_model_that_rescales_its_own_pixels_gets_them_unscaled(fed):
    np.testing.assert_allclose(fed(starting_with(("MUL", 1 / 255)), "p.png"), SCALED["0..1"], atol=1e-6)


@pytest.mark.parametrize(
    ("dtype", "scale", "zero_point", "expected"),
    [
        (np.int8, 1 / 255, -128, "0..1"),
        (np.int8, 0.95 / 255, -128, "0..1"),  # calibrated on pictures with no white
        (np.uint8, 1 / 128, 128, "-1..1"),
        (np.int8, 2 / 255, 0, "-1..1"),
        (np.int8, 1, -128, "0..255"),
        (np.int8, 0.018658, -14, "imagenet"),
        (np.int16, 2.64 / 32767, 0, "imagenet"),
        (np.int16, 255 / 32767, 0, "0..255"),
        (np.int8, 1, 0, "mean 128 and std 1"),
        (np.int16, 1 / 32767, 0, None),  # symmetric, so 0..1 would give the same
        (np.int8, 1 / 127, 0, None),
        (np.int8, 0.03, 5, None),
        (np.int8, 1.077, -13, None),  # Caffe's, which is in BGR
    ],
)
def test_the_quantisation(decided, echo, dtype, scale, zero_point, expected):
    assert decided(echo(SHAPE, dtype, scale=scale, zero_point=zero_point))["pixels"] == expected


def test_quantisation_reveals_torchvision_s_normalisation(fed, echo):
    found = fed(echo(SHAPE, np.int8, scale=0.018658, zero_point=-14), "p.png")
    np.testing.assert_allclose(found, SCALED["imagenet"], atol=0.01)


@pytest.mark.parametrize(
    ("mean", "std", "expected"),
    [
        ((64,), (255,), "mean 64 and std 255"),
        ((0,), (1,), "-1..1"),
        ((0,), (0,), "-1..1"),
        ((1, 2), (1, 2, 3), "-1..1"),
    ],
)
def test_metadata_outranks_quantisation_unless_it_cannot_be_right(echo, mean, std, expected):
    endpoint = Endpoint(Interpreter(echo(SHAPE, np.uint8, scale=1 / 128, zero_point=128)), None, [])
    port = replace(endpoint.inputs[0], about=TensorMetadata(mean=mean, std=std))
    assert str(range_for(endpoint, port, ConversionOptions())) == expected


def test_an_array_of_pixels_can_be_drawn_on(cli):
    np.save("p.npy", PIXELS)
    assert (
        cli("run", brightness_classifier([0, 1]), "p.npy", "--pixels", "0..1", "--top", 1, "--draw", "d.png").code == 0
    )
    assert os.path.exists("d.png")


def test_the_quantisation_behind_a_float_input(decided):
    builder = ModelBuilder()
    builder.output(builder.op("QUANTIZE", [builder.input("x", SHAPE)], builder.tensor(SHAPE, np.int8, **UNIT_CODING)))
    builder.save("m.tflite")
    assert decided("m.tflite")["pixels"] == "0..1"


@pytest.mark.parametrize(
    ("shape", "marks", "expected"),
    [
        ((1, 300, 7), {"note": {"task": "detect"}}, ("0..1", "pad", 114)),
        ((1, 5), {"note": {"task": "classify"}}, ("0..1", "crop", None)),
        ((1, 300, 6), {"note": {"task": "detect", "head": "RTDETRDecoder"}}, ("0..1", "stretch", None)),
        ((1, 5), {"note": {"stride": 32}}, (None, "stretch", None)),  # a classifier of YOLOv5's
        ((1, 84, 525), {}, ("0..1", "pad", 114)),
        ((1, 3 * 525, 85), {}, ("0..1", "pad", 114)),
        ((1, 525, 85), {}, (None, "pad", 114)),  # as YOLOX has it
        ((1, 1, 17, 3), {}, (None, "pad", 0)),
        (
            (1, 2),
            {"input_name": "sequential_1_input", "name": "sequential_3/dense_Dense2/Softmax"},
            ("-1..1", "crop", None),
        ),
        ((1, 2), {"input_name": "sequential_1_input", "name": "sequential_2/dense_1/Softmax"}, (None, "stretch", None)),
    ],
)
def test_an_exporter_s_marks(decided, shape, marks, expected):
    decision = decided(giving(shape, **marks))
    assert (decision["pixels"], decision["fit"], decision["padding"]) == expected


def test_a_file_s_name_is_no_evidence(decided):
    os.rename(giving((1, 2)), "yolov8n_model_unquant.tflite")
    assert decided("yolov8n_model_unquant.tflite")["pixels"] is None


def test_inspect_gives_the_reasons_in_each_form(cli, echo):
    model = starting_with(("MUL", 1 / 255))
    for flags in [], ["--html"]:
        assert "0..255, because the graph's first ops divide by 255" in cli("inspect", model, *flags).out
    assert "unknown (pictures need --pixels), because" in cli("inspect", echo(SHAPE)).out
    assert "Pixels" not in cli("inspect", echo((1, 49, 40))).out


def save_pixels(name, pixels):
    if name.endswith(".json"):
        Path(name).write_text(json.dumps(pixels.tolist()))
    else:
        np.save(name, pixels.astype(Path(name).stem))
    return name


@pytest.mark.parametrize("name", ["p.json", "uint8.npy", "int64.npy", "float32.npy"])
def test_pixels_in_an_array_are_scaled_and_fitted_as_a_picture_s(fed, echo, name):
    model = echo(SHAPE, np.int8, scale=0.018658, zero_point=-14)
    assert (fed(model, save_pixels(name, PIXELS[0])) == fed(model, "p.png")).all()
    assert (fed(model, save_pixels(name, np.concatenate([PIXELS] * 2))) == fed(model, "p.png")).all()
    wide = np.concatenate([PIXELS[0]] * 3, axis=1)
    Image.fromarray(wide).save("wide.png")
    assert (fed(model, save_pixels(name, wide), "--fit", "pad") == fed(model, "wide.png", "--fit", "pad")).all()


@pytest.mark.parametrize("name", ["p.json", "uint8.npy"])
def test_pixels_in_an_array_need_a_range_too(cli, fed, echo, name):
    assert "--pixels imagenet" in cli("run", echo(SHAPE), save_pixels(name, PIXELS)).err
    np.testing.assert_allclose(fed(echo(SHAPE), name, "--pixels", "-1..1"), SCALED["-1..1"], atol=1e-6)
    assert (fed(echo(SHAPE), name, "--raw") == PIXELS).all()


def test_channels_may_come_first_in_an_array(fed, echo):
    planes = save_pixels("uint8.npy", PIXELS.transpose(0, 3, 1, 2))
    found = fed(echo((1, 3, 8, 8)), planes, "--pixels", "imagenet")
    np.testing.assert_allclose(found, SCALED["imagenet"].transpose(0, 3, 1, 2), atol=1e-5)


def test_other_numbers_are_the_model_s_own_values(fed, echo):
    assert (fed(echo(SHAPE), save_pixels("float32.npy", PIXELS)) == PIXELS).all()
    assert (fed(echo(SHAPE), save_pixels("board.json", PIXELS % 2)) == PIXELS % 2).all()
    assert (fed(echo((1, 64, 3)), save_pixels("signal.json", PIXELS.reshape(64, 3))) == PIXELS.reshape(64, 3)).all()
    found = fed(echo(SHAPE, np.int8, **UNIT_CODING), save_pixels("scaled.json", SCALED["0..1"]))
    np.testing.assert_allclose(found, SCALED["0..1"], atol=1e-6)


def test_input_that_would_mostly_be_clipped_is_refused(cli, echo):
    assert "most would be clipped" in cli("run", echo((1, 3), np.int8, **UNIT_CODING), "[0.5,20,30]").error
    assert "clipped 1 of 3" in cli("run", echo((1, 3), np.int8, **UNIT_CODING), "[0.5,0.2,30]").err
    strokes = save_pixels("strokes.json", np.eye(16).reshape(-1) * 200)
    assert "most would be clipped" in cli("run", echo((1, 256), np.int8, **UNIT_CODING), strokes).error
    assert "clipped" in cli("run", echo(SHAPE, np.int8, **UNIT_CODING), "p.png", "--pixels", "0..255").error


@pytest.mark.parametrize("data", ["set", "set.npz"])
@pytest.mark.parametrize(
    ("name", "levels"), [("0..1", [0.2, 0.5, 0.8]), ("-1..1", [-0.6, 0, 0.6]), ("0..255", [51, 128, 204])]
)
def test_eval_finds_the_range_from_its_data(cli, data, name, levels):
    greys = np.uint8([30, 60, 80, 100, 130, 150, 180, 200, 230])
    truths = np.arange(9) // 3
    np.savez("set.npz", x=greys.reshape(-1, 1, 1, 1) * np.ones(SHAPE[1:], np.uint8), y=truths)
    for grey, truth in zip(greys, truths, strict=True):
        os.makedirs(f"set/{truth}", exist_ok=True)
        Image.new("L", (8, 8), int(grey)).save(f"set/{truth}/{grey}.png")
    ended = cli("eval", brightness_classifier(levels), data, "--json")
    assert (ended.json["top1"], ended.json["pixels"]) == (1, name)
    assert f"9 as {name}" in ended.err
    assert f"gets --pixels {name}" in ended.err
    assert cli("eval", "m.tflite", data, "--json", "--pixels", "imagenet").json["top1"] < 1


def test_eval_says_when_its_data_leaves_the_range_in_doubt(cli):
    np.savez("set.npz", x=PIXELS, y=[0])
    reason = cli("eval", brightness_classifier([0, 100]), "set.npz", "--json").json["pixels_reason"]
    assert "does not rule out -1..1" in reason


def test_bench_and_compare_need_no_range_and_no_rate(cli, echo):
    soundfile.write("s.wav", np.zeros(16), 8000)
    for shape, sample in (SHAPE, "p.png"), ((1, 16), "s.wav"):
        assert cli("compare", echo(shape), sample).code == 0
    assert cli("bench", echo(SHAPE), "p.png", "--seconds", 0.01).code == 0


def test_an_unknown_sample_rate_is_refused_once(cli, echo):
    for name in "0/a.wav", "1/b.wav":
        os.makedirs(f"set/{name[0]}")
        soundfile.write(f"set/{name}", np.zeros(16), 44100)
    model = echo((1, 2))
    for arguments in ["set/0/a.wav"], ["set", "--each"], ["set/0/a.wav", "--timeline"]:
        assert "give --rate" in cli("run", model, *arguments).error
    assert cli("eval", model, "set").err.count("give --rate") == 1
    assert "give --rate" in cli("run", model, "set/0/a.wav", "--front-end", model).error
    assert "resampled 44100 Hz to 22050 Hz" in cli("run", model, "set/0/a.wav", "--rate", 22050).err


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("mobilenet_v1_025_224_f32", "-1..1"),
        ("mediapipe_selfie_segmentation_f16", "0..1"),
        ("tflm_mobilenet_v2_nchw_int8", "imagenet"),
        ("mlperf_resnet8_int8", "0..255"),
        ("mlperf_resnet8_f32", None),
    ],
)
def test_real_models(decided, shared, model, expected):
    assert decided(shared / f"models/{model}.tflite")["pixels"] == expected
