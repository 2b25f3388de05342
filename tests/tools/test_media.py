"""Pictures and sound."""

import wave
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

PIXELS = np.arange(24, dtype=np.uint8).reshape(2, 4, 3) * 10
IMAGENET = ["--mean", "123.675,116.28,103.53", "--std", "58.395,57.12,57.375"]


@pytest.fixture
def fed(cli):
    return lambda *arguments: np.array(cli("run", *arguments, "--json").json["x"])


def test_pixels_by_type_and_layout(fed, echo):
    Image.fromarray(PIXELS).save("p.PNG")
    assert (fed(echo((1, 2, 4, 3), np.uint8), "p.PNG") == PIXELS).all()
    assert (fed(echo((1, -1, -1, 3), np.uint8), "p.PNG") == PIXELS).all()
    assert (fed(echo((1, 2, 4, 3), np.int8), "p.PNG") == PIXELS - 128.0).all()
    np.testing.assert_allclose(fed(echo((2, 4, 3)), "p.PNG", "--pixels", "0..1"), PIXELS / 255, rtol=1e-6)
    normalised = fed(echo((1, 2, 4, 3)), "p.PNG", "--mean", "-1,2,3", "--std", "2")
    assert (normalised == (PIXELS - np.array([-1, 2, 3])) / 2).all()
    Image.fromarray(PIXELS[:, :2]).save("square.png")
    assert (fed(echo((1, 3, 2, 2), np.uint8), "square.png") == PIXELS[:, :2].transpose(2, 0, 1)).all()


def test_a_picture_is_turned_converted_and_resized(fed, echo):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(np.rot90(PIXELS)).save("sideways.png", exif=exif)
    assert (fed(echo((1, 2, 4, 3), np.uint8), "sideways.png") == PIXELS).all()
    Image.new("RGBA", (9, 7), (10, 20, 30, 0)).save("clear.png")
    assert (fed(echo((1, 5, 6, 3), np.uint8), "clear.png") == np.full((5, 6, 3), 255)).all()
    Image.fromarray(np.full((3, 3), 100 * 257, np.uint16)).save("deep.png")
    assert (fed(echo((1, 5, 6), np.uint8), "deep.png") == np.full((5, 6), 100)).all()


def test_bad_pictures(cli, echo):
    Image.fromarray(PIXELS).save("p.png")
    Path("cut.png").write_bytes(Path("p.png").read_bytes()[:50])
    assert "cannot take a picture" in cli("run", echo((1, 24)), "p.png").error
    assert "cut.png: the picture cannot be decoded" in cli("run", echo((1, 2, 4, 3)), "cut.png").error
    assert "the mean has 2 values, for 3 channels" in cli("run", echo((1, 2, 4, 3)), "p.png", "--mean", "1,2").error


def save_wave(channels, rate):
    with wave.open("s.wav", "wb") as file:
        file.setparams((channels.shape[1], 2, rate, 0, "NONE", ""))
        file.writeframes(channels.astype("<i2").tobytes())
    return "s.wav"


def test_sound_is_mixed_and_resampled(fed, echo):
    def tone(rate):
        return np.sin(2 * np.pi * 440 * np.arange(rate // 10) / rate)

    clip = save_wave(np.stack([tone(44100) * 16384, np.zeros(4410)], axis=1), 44100)
    found = fed(echo((1, 1600)), clip, "--rate", 16000)
    np.testing.assert_allclose(found[0, 100:-100], tone(16000)[100:-100] / 4, atol=1e-3)


def test_sound_runs_in_windows(fed, echo):
    clip = save_wave(np.arange(1, 8)[:, None], 8000)
    assert fed(echo((1, 3), np.int16), clip, "--rate", 8000).tolist() == [[1, 2, 3], [4, 5, 6], [5, 6, 7]]
    assert fed(echo((9,), np.int16), clip, "--rate", 8000).tolist() == [1, 2, 3, 4, 5, 6, 7, 0, 0]
    assert fed(echo((-1,), np.int16), clip, "--rate", 8000).tolist() == [1, 2, 3, 4, 5, 6, 7]


def test_bad_sound(cli, echo):
    Path("noise.wav").write_text("not a sound")
    assert "cannot be decoded" in cli("run", echo((1, 8)), "noise.wav").error
    assert "no samples" in cli("run", echo((1, 8)), save_wave(np.zeros((0, 1)), 8000), "--rate", 8000).error
    assert "cannot take sound" in cli("run", echo((4, 8)), save_wave(np.zeros((32, 1)), 8000)).error


@pytest.mark.parametrize(
    ("model", "sample", "flags", "label"),
    [
        ("mobilenet_v2_224_uint8", "parrot.jpg", [], "macaw"),
        ("mobilenet_v2_f32", "parrot.jpg", IMAGENET, "macaw"),
        ("mobilenet_v2_int8", "parrot.jpg", [], "macaw"),
        ("ssd_mobilenet_v1_coco_uint8", "cat.png", [], "cat"),
        ("yamnet_int8", "yes.wav", [], "Speech"),
    ],
)
def test_real_models(cli, shared, model, sample, flags, label):
    if sample == "parrot.jpg":
        flags = [*flags, "--labels", shared / "samples/imagenet_labels.txt"]
    files = shared / f"models/{model}.tflite", shared / "samples" / sample
    outputs = cli("run", *files, *flags, "--top", 1, "--json", "--delegate", "numpy").json
    assert [best["label"] for best, *_ in outputs.values() if isinstance(best, dict)] == [label]


@pytest.mark.parametrize(
    ("dtype", "white"), [("float32", 1), ("float32", 255), ("float32", 65535), ("int32", 255), ("int32", 65535)]
)
def test_a_picture_of_floats_or_wide_integers(fed, echo, dtype, white):
    shades = np.arange(16).reshape(4, 4) / 15
    Image.fromarray((shades * white).round(9).astype(dtype)).save("p.tiff")
    np.testing.assert_allclose(fed(echo((1, 4, 4, 1)), "p.tiff", "--pixels", "0..1")[0, :, :, 0], shades, atol=1e-6)
    pixels = fed(echo((1, 4, 4, 4), np.uint8), "p.tiff")[0]
    assert (pixels == np.dstack([np.rint(shades * 255)] * 3 + [np.full((4, 4), 255)])).all()


@pytest.mark.parametrize("values", [np.float32([[-1, 1]]), np.float32([[0, np.nan]]), np.int32([[0, 2**20]])])
def test_a_picture_with_no_known_white_is_refused(cli, echo, values):
    Image.fromarray(values).save("p.tiff")
    assert "black and white are unknown" in cli("run", echo((1, 4, 4, 1)), "p.tiff").error
