"""Videos, animations and series of pictures as streams, and the annotated video."""

import io
import json
import os
import signal
import struct
import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

from flatlite import ModelBuilder
from flatlite.base.errors import ArgumentError
from flatlite.data.frames import read_frames

SHADES = [20, 60, 100, 140, 180, 220]
PIXELS = ["--mean", 0, "--std", 1]
CODECS = {"mp4": "libx264", "mkv": "libx264", "webm": "libvpx", "avi": "mpeg4", "ts": "libx264", "y4m": "rawvideo"}


def greys(size=(32, 24)):
    return [Image.new("RGB", size, (shade,) * 3) for shade in SHADES]


def noise(count):
    return [Image.fromarray(each) for each in np.random.default_rng(0).integers(0, 256, (count, 48, 64, 3), np.uint8)]


def encoded(image, format, **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def save_video(path, images, ticks=None, rate=10, prepare=None, **options):
    with av.open(str(path), "w", options=options) as container:
        track = container.add_stream(CODECS[Path(path).suffix[1:]], rate)
        track.width, track.height = images[0].size
        if prepare:
            prepare(track)
        for tick, image in zip(ticks or range(len(images)), images, strict=True):
            frame = av.VideoFrame.from_image(image)
            frame.pts = tick
            container.mux(track.encode(frame))
        container.mux(track.encode(None))
    return path


def played(path):
    """A video's pictures, their times, and its length."""
    with av.open(path) as container:
        frames = list(container.decode(video=0))
        return [frame.to_image() for frame in frames], [frame.time for frame in frames], container.duration / 1e6


class Pipe(io.RawIOBase):
    """Gives its data a little at a time, and cannot seek."""

    def __init__(self, data, step=700):
        self.data = io.BytesIO(data)
        self.step = step

    def readable(self):
        return True

    def readinto(self, buffer):
        return self.data.readinto(memoryview(buffer)[: self.step])


@pytest.fixture
def model(tmp_path):
    """The mean of each colour."""
    builder = ModelBuilder()
    builder.output(
        builder.op("MEAN", [builder.input("x", (1, 8, 8, 3)), np.int32([1, 2])], builder.tensor((1, 3), name="y"))
    )
    builder.save(tmp_path / "mean.tflite")
    return tmp_path / "mean.tflite"


@pytest.fixture
def stream(cli, model, monkeypatch):
    """Runs --stream on a path, or on bytes through a pipe."""

    def run(source, *options):
        if isinstance(source, bytes):
            monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(Pipe(source))))
            source = "-"
        return cli("run", model, source, "--stream", "--json", *PIXELS, *options)

    return run


def records(ended):
    return [json.loads(line) for line in ended.out.splitlines()]


def assert_shades(ended, shades=SHADES, code=0):
    assert ended.code == code, ended.err
    np.testing.assert_allclose([record["outputs"]["y"][0][0] for record in records(ended)], shades, atol=4)


@pytest.mark.parametrize("suffix", CODECS)
def test_every_frame_of_a_video_gets_a_result(stream, suffix):
    path = save_video(Path(f"v.{suffix}"), greys())
    for source in path, path.read_bytes():
        ended = stream(source)
        assert_shades(ended)
        assert [record["start"] for record in records(ended)] == [0, 0.1, 0.2, 0.3, 0.4, 0.5]


@pytest.mark.parametrize("format", ["gif", "png", "webp", "avif", "tiff"])
def test_every_frame_of_an_animation_and_every_page_gets_a_result(cli, model, stream, format):
    first, *rest = greys()
    path = Path(f"a.{format}")
    first.save(path, save_all=True, append_images=rest, duration=[50, 200, 50, 50, 50, 50])
    for source in path, path.read_bytes():
        ended = stream(source)
        assert_shades(ended)
        assert records(ended)[2].get("start") == (None if format == "tiff" else 0.25)
    assert "several frames" in cli("run", model, path, *PIXELS).error


@pytest.mark.parametrize("format", ["jpeg", "png", "ppm"])
def test_every_piped_picture_gets_a_result(cli, model, stream, format):
    data = b"".join(encoded(image, format) for image in greys())
    assert_shades(stream(data))
    Path("series").write_bytes(data)
    assert_shades(stream("series"))
    assert "several frames" in cli("run", model, "series", *PIXELS).error


def test_jpegs_with_thumbnails_padding_or_http_headers(stream):
    thumbnail = encoded(Image.new("RGB", (8, 8)), "jpeg")
    jpegs = [encoded(image, "jpeg", comment=thumbnail, progressive=True) for image in greys()]
    assert_shades(stream(bytes(100).join(jpegs)))
    assert_shades(stream(b"".join(b"--frame\r\nContent-Type: image/jpeg\r\n\r\n" + jpeg + b"\r\n" for jpeg in jpegs)))


def test_a_phones_photograph_is_one_picture(cli, model, stream):
    first, second, *_ = greys()
    mpo = encoded(first, "mpo", save_all=True, append_images=[second])
    motion_photo = encoded(first, "jpeg", exif=b"Exif\0\0II*\0") + save_video(Path("v.mp4"), greys()).read_bytes()
    for data in mpo, motion_photo:
        Path("p.jpg").write_bytes(data)
        assert cli("run", model, "p.jpg", *PIXELS, "--json").json["y"] == [[20, 20, 20]]
        assert_shades(stream(data * 3), [20] * 3)


def test_a_video_without_stream_is_refused(cli, model):
    assert "--stream" in cli("run", model, save_video("v.mp4", greys()), *PIXELS).error


def test_a_folder_gives_every_frame_of_each_file(stream):
    os.mkdir("in")
    greys()[0].save("in/1.png")
    save_video("in/2.mp4", greys())
    assert_shades(stream("in"), [20, *SHADES])
    assert stream("in", "--top", 1, "--draw", "out.mp4").code == 0
    np.testing.assert_allclose(played("out.mp4")[1], [0, 0.04, 0.14, 0.24, 0.34, 0.44, 0.54], atol=1e-3)


@pytest.mark.parametrize("format", ["jpeg", "gif", "png", "mkv", "mp4"])
def test_frames_come_before_the_pipe_ends(tmp_path, format):
    first, *rest = noise(60)
    if format == "jpeg":
        data = encoded(first, format) * 60
    elif format in CODECS:
        data = save_video(tmp_path / f"v.{format}", [first, *rest], movflags="faststart").read_bytes()
    else:
        data = encoded(first, format, save_all=True, append_images=rest)
    pipe = Pipe(data)
    next(read_frames(io.BufferedReader(pipe), "pipe", "video" if format in CODECS else "picture"))
    assert pipe.data.tell() < len(data) / 4


@pytest.mark.parametrize("format", ["jpeg", "gif", "png", "mp4", "mkv", "webm", "avi", "ts", "y4m"])
@pytest.mark.parametrize("is_piped", [False, True])
def test_a_cut_stream_is_an_error_after_its_whole_frames(tmp_path, format, is_piped):
    first, *rest = images = noise(20)
    if format == "jpeg":
        data = b"".join(encoded(image, format) for image in images)
    elif format in CODECS:
        data = save_video(tmp_path / f"v.{format}", images, movflags="faststart").read_bytes()
    else:
        data = encoded(first, format, save_all=True, append_images=rest)
    for share in 0.513, 0.677, 0.831:
        cut = data[: int(len(data) * share)]
        file = io.BufferedReader(Pipe(cut)) if is_piped else io.BytesIO(cut)
        with pytest.raises(ArgumentError, match=r"after frame \d+: .*(cut short|truncated)"):
            list(read_frames(file, "cut", "video" if format in CODECS else "picture"))


def test_an_mp4_that_is_cut_between_two_frames(stream):
    path = save_video(Path("v.mp4"), noise(20), movflags="faststart")
    with av.open(path) as container:
        position = list(container.demux())[10].pos
    path.write_bytes(path.read_bytes()[:position])
    ended = stream(path)
    assert len(records(ended)) == 10
    assert "v.mp4: after frame 9: it is damaged or cut short" in ended.err


def test_junk_among_jpegs_is_an_error(stream):
    first, second, third = (encoded(image, "jpeg") for image in greys()[:3])
    ended = stream(first + second[4:] + third)
    assert_shades(ended, [20], code=ended.code)
    assert "after frame 0: the stream is damaged" in ended.err


@pytest.mark.parametrize(
    "playlist",
    [
        "ffconcat version 1.0\nfile other.ts\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nother.ts\n#EXT-X-ENDLIST\n",
    ],
)
def test_a_playlist_opens_no_other_file(stream, playlist):
    save_video("other.ts", greys())
    Path("v.mp4").write_text(playlist)
    assert "v.mp4: it cannot be decoded" in stream("v.mp4").error


@pytest.mark.parametrize("degrees", [0, 90, 180, -90])
@pytest.mark.parametrize("mirrored", [False, True])
def test_a_phones_video_is_turned_upright(tmp_path, degrees, mirrored):
    stored = np.zeros((32, 64, 3), np.uint8)
    stored[:16, :16] = 255
    images = [Image.fromarray(stored)] * 2
    path = save_video(tmp_path / "v.mp4", images, prepare=lambda track: track.set_display_rotation(degrees, mirrored))
    shown = np.rot90(stored, degrees // 90)
    with path.open("rb") as file:
        for picture, _ in read_frames(file, "v.mp4", "video"):
            assert ((np.asarray(picture.image) > 128) == (shown[:, ::-1] if mirrored else shown).astype(bool)).all()


def test_wide_pixels_become_square(tmp_path):
    def widen(track):
        track.codec_context.sample_aspect_ratio = Fraction(3, 2)

    with save_video(tmp_path / "v.mp4", greys(), prepare=widen).open("rb") as file:
        assert next(read_frames(file, "v.mp4", "video")).picture.image.size == (48, 24)


def test_the_annotated_video_keeps_times_and_colours(stream):
    images = [Image.new("RGB", (320, 240), (200, 40, shade)) for shade in SHADES]
    save_video("v.mp4", images, ticks=[0, 1, 2, 7, 8, 9], rate=Fraction(30000, 1001))
    assert stream("v.mp4", "--top", 1, "--draw", "out.mp4").code == 0
    drawn, times, length = played("out.mp4")
    np.testing.assert_allclose([*times, length], np.array([0, 1, 2, 7, 8, 9, 10]) * 1001 / 30000, atol=1e-3)
    np.testing.assert_allclose([image.getpixel((200, 200)) for image in drawn], [(200, 40, s) for s in SHADES], atol=6)
    assert drawn[0].getpixel((2, 2))[1] > 100  # the caption

    # What we wrote is tagged as BT.709, and is read as that.
    np.testing.assert_allclose(records(stream("out.mp4"))[0]["outputs"]["y"], [[200, 40, 20]], atol=8)


def test_odd_and_changing_sizes_are_drawn(stream):
    data = b"".join(encoded(Image.new("RGB", size, "white"), "jpeg") for size in [(301, 201), (250, 400)])
    assert stream(data, "--top", 1, "--draw", "out.mp4").code == 0
    (first, second), times, _ = played("out.mp4")
    assert first.size == (302, 202)
    assert times == [0, 0.04]
    assert min(first.getpixel((301, 201))) > 240
    assert max(second.getpixel((10, 100))) < 16


def test_frames_are_drawn_into_a_folder(stream):
    assert stream(save_video("v.mp4", greys()), "--top", 1, "--draw", "out").code == 0
    assert sorted(os.listdir("out/v.frames")) == [f"00000{number}.png" for number in range(6)]


def test_where_a_video_cannot_go(cli, model, stream):
    save_video("v.mp4", greys())
    assert "is an input" in stream("v.mp4", "--draw", "v.mp4").error
    assert "--draw NAME.mp4" in stream("v.mp4", "--draw", "out.avi").error
    assert "--stream" in cli("run", model, "v.mp4", "--draw", "out.mp4").error


def test_a_cut_stream_leaves_a_playable_video(stream):
    data = b"".join(encoded(image, "jpeg") for image in noise(4))
    assert stream(data[:-500], "--top", 1, "--draw", "out.mp4").code
    assert len(played("out.mp4")[0]) == 3


@pytest.mark.skipif(os.name != "posix", reason="it sends signals")
@pytest.mark.parametrize(("format", "number"), [("jpeg", signal.SIGTERM), ("y4m", signal.SIGINT)])
def test_a_signal_leaves_a_playable_video(model, tmp_path, format, number):
    images = greys()
    if format == "jpeg":
        data = b"".join(encoded(image, format) for image in images)
    else:
        data = save_video(tmp_path / "v.y4m", images).read_bytes()
    out = tmp_path / "out.mp4"
    arguments = "-m", "flatlite", "run", model, "-", "--stream", "--json", *PIXELS, "--top", 1, "--draw", out
    with subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as child:
        child.stdin.write(data)
        child.stdin.flush()
        for _ in images:
            assert child.stdout.readline()
        child.send_signal(number)
        assert child.wait(60) in (128 + number, -number)
        assert b"Traceback" not in child.stderr.read()
    assert len(played(str(out))[0]) == len(images)


def test_a_tiffs_thumbnail_is_not_a_page(cli, model):
    page, thumbnail, *_ = greys()
    data = encoded(page, "tiff", save_all=True, append_images=[thumbnail], tiffinfo={254: 0})
    before, _, after = data.rpartition(struct.pack("<HHII", 254, 4, 1, 0))
    Path("p.tiff").write_bytes(before + struct.pack("<HHII", 254, 4, 1, 1) + after)
    assert cli("run", model, "p.tiff", *PIXELS, "--json").json["y"] == [[20, 20, 20]]


@pytest.mark.parametrize("options", [{}, {"big_tiff": True}])
def test_the_pages_of_a_compressed_tiff(stream, options):
    first, *rest = greys()
    data = encoded(first, "tiff", save_all=True, append_images=rest, compression="tiff_lzw", **options)
    Path("p.tiff").write_bytes(data)
    assert_shades(stream("p.tiff"))
    assert Path("p.tiff").read_bytes() == data


def test_a_cameras_preview_is_not_a_frame(cli, model):
    photograph = encoded(greys()[0], "jpeg", exif=b"Exif\0\0II*\0")
    Path("p.jpg").write_bytes(photograph + bytes(9) + encoded(Image.new("RGB", (8, 8)), "jpeg"))
    assert cli("run", model, "p.jpg", *PIXELS, "--json").json["y"] == [[20, 20, 20]]
    Path("p.jpg").write_bytes(photograph * 2)
    assert "several frames" in cli("run", model, "p.jpg", *PIXELS).error


def test_a_piped_stream_whose_sound_starts_late(stream):
    with av.open("v.mpg", "w") as container:
        video, sound = container.add_stream("mpeg2video", 25), container.add_stream("mp2", 48000, layout="mono")
        video.width, video.height = 64, 48
        for image in noise(50):
            container.mux(video.encode(av.VideoFrame.from_image(image)))
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 9600), np.int16), "s16", "mono")
        silence.sample_rate = 48000
        silence.pts = 90000
        container.mux(video.encode(None) + sound.encode(silence) + sound.encode(None))
    ended = stream(Path("v.mpg").read_bytes())
    assert (ended.code, len(records(ended))) == (0, 50), ended.err


def test_one_piped_picture_goes_with_every_step(cli, monkeypatch):
    builder = ModelBuilder()
    builder.output(builder.op("ADD", [builder.input("x", (1, 2, 2, 3)), builder.input("gain", (1,))]))
    builder.save("m.tflite")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(Pipe(encoded(greys()[0], "png")))))
    ended = cli("run", "m.tflite", "-", "[1,2,3]", "--stream", "--json", *PIXELS)
    assert (ended.code, len(records(ended))) == (0, 3), ended.err
