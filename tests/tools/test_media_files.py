"""Pictures, recordings and folders as phones, cameras and operating systems leave them."""

import os
import struct
import sys
from pathlib import Path

import av
import numpy as np
import pillow_heif
import pytest
from PIL import ExifTags, Image, ImageOps

PIXELS = np.arange(24, dtype=np.uint8).reshape(2, 4, 3) * 10


@pytest.fixture
def seen(cli, echo):
    """The pixels that a model of any size gets for a file."""
    model = echo((1, -1, -1, 3))
    return lambda path: np.array(cli("run", model, path, "--mean", 0, "--std", 1, "--json").json["x"])[0]


@pytest.mark.parametrize("suffix", ["png", "tiff", "webp"])
@pytest.mark.parametrize("orientation", range(1, 10))
def test_each_orientation(seen, suffix, orientation):
    image = Image.fromarray(PIXELS)
    image.getexif()[ExifTags.Base.Orientation] = orientation
    image.save(f"p.{suffix}", exif=image.getexif(), lossless=True)
    np.testing.assert_array_equal(seen(f"p.{suffix}"), ImageOps.exif_transpose(image))


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
def test_faulty_exif_is_no_reason_to_refuse(seen, suffix):
    turned, mistyped = struct.pack("<HHII", 274, 3, 1, 6), struct.pack("<HHI4s", 282, 2, 3, b"72")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + turned + mistyped + bytes(4)
    for data, shape in (exif, (4, 2, 3)), (exif[:20], (2, 4, 3)), (b"Exif\0\0no TIFF header", (2, 4, 3)):
        Image.fromarray(PIXELS).save(f"p.{suffix}", exif=data, dpi=(72, 72))
        assert seen(f"p.{suffix}").shape == shape


def save_grey_tiff(data, bits, photometric=1, sample_format=1):
    """A picture of two pixels."""
    tags = {256: 2, 257: 1, 258: bits, 262: photometric, 273: 8, 279: len(data), 339: sample_format}
    directory = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    Path("p.tiff").write_bytes(b"II*\0\x0c\0\0\0" + data.ljust(4) + struct.pack("<H", len(tags)) + directory + bytes(4))
    return "p.tiff"


def test_the_stated_depth_says_what_is_white(seen):
    def shades(path):
        return seen(path)[0, :, 0].round().tolist()

    assert shades(save_grey_tiff(bytes.fromhex("333fff"), bits=12)) == [51, 255]
    assert shades(save_grey_tiff(struct.pack("<2h", 0, 255), bits=16, sample_format=2)) == [0, 2]
    assert shades(save_grey_tiff(struct.pack("<2H", 0, 65535), bits=16, photometric=0)) == [255, 0]
    Path("p.pgm").write_bytes(b"P5\n# ten bits\n2 1\n1023\n" + struct.pack(">2H", 205, 1023))
    assert shades("p.pgm") == [51, 255]


def test_a_heic_photograph_is_turned_once(seen):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    image = Image.new("RGB", (64, 32), (200, 100, 50))
    pillow_heif.from_bytes("RGB", image.size, image.tobytes()).save("p.HEIC", exif=exif.tobytes())
    os.link("p.HEIC", "unnamed")
    for path in "p.HEIC", "unnamed":
        np.testing.assert_allclose(seen(path), np.full((64, 32, 3), (200, 100, 50)), atol=4)


def test_a_missing_extra_is_named(cli, echo, monkeypatch):
    Path("p.heic").write_bytes(b"\0\0\0\x18ftypheic")
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    assert "pip install '.[heic]'" in cli("run", echo((1, 2, 2, 3), np.uint8), "p.heic").error


@pytest.mark.parametrize(("name", "codec"), [("a.m4a", "aac"), ("a.m4a", "alac"), ("a.mp4", "aac")])
def test_a_phones_recording(cli, echo, name, codec):
    def tone(rate):
        return np.sin(2 * np.pi * 440 * np.arange(rate) / rate, dtype=np.float32)

    with av.open(name, "w") as container:
        track = container.add_stream(codec, 44100, layout="stereo")
        frame = av.AudioFrame.from_ndarray(np.stack([tone(44100) / 2, np.zeros(44100, np.float32)]), "fltp", "stereo")
        frame.sample_rate = 44100
        frame.pts = 0
        container.mux(track.encode(frame) + track.encode(None))
    heard = np.ravel(cli("run", echo((1, 16000)), name, "--rate", 16000, "--json").json["x"])
    np.testing.assert_allclose(heard[500:15000], tone(16000)[500:15000] / 4, atol=0.03)

    Path(name).write_bytes(Path(name).read_bytes()[:3000])
    assert "cut short" in cli("run", echo((1, 16000)), name, "--rate", 16000).error


def test_system_clutter_is_skipped_by_every_command(cli, echo):
    for path in "Thumbs.db", "0/desktop.ini", "0/a.json:Zone.Identifier", "__MACOSX/b.json", "0/@eaDir/a.json/c.json":
        if os.name == "posix" or ":" not in path:
            Path("in", path).parent.mkdir(parents=True, exist_ok=True)
            Path("in", path).write_bytes(b"\0\1\2")
    Path("in/0/a.json").write_text("[3,2,1]")
    model = echo((1, 3))
    for inputs in ["in", "--each"], ["in", "--stream"], ["in/*/*", "--each"], ["in/0/a.json", "in/Thumbs.db", "--each"]:
        ended = cli("run", model, *inputs, "--json")
        assert (ended.code, len(ended.out.splitlines())) == (0, 1), ended.err
    assert cli("eval", model, "in", "--json").json["top1"] == 1
