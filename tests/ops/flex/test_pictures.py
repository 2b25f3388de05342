import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from flatlite import LimitError, OpError
from tests.support.flex_models import flex_interpreter
from tests.support.tensorflow_oracle import assert_matches_tensorflow, noise

PIXELS = noise(3, 4, 4, low=0, high=256, dtype=np.uint8)
SMOOTH = np.uint8(np.indices((21, 18, 3)).T @ [4, 5, 20]).T.copy()


def png(kind, depth=8, size=(4, 3), **chunks):
    """Written here, since the bytes that Pillow makes depend on its zlib."""
    row = -(-4 * depth * {2: 3, 4: 2, 6: 4}.get(kind, 1) // 8)
    rows = np.pad(noise(3, row, low=0, high=256, dtype=np.uint8), [(0, 0), (1, 0)]).tobytes()
    stored = b"x\1\1" + struct.pack("<Hh", len(rows), ~len(rows)) + rows + struct.pack(">I", zlib.adler32(rows))
    chunks = {"IHDR": struct.pack(">IIBB3x", *size, depth, kind), **chunks, "IDAT": stored, "IEND": b""}
    named = [name.encode() + content for name, content in chunks.items()]
    parts = [struct.pack(">I", len(part) - 4) + part + struct.pack(">I", zlib.crc32(part)) for part in named]
    return np.array(b"\x89PNG\r\n\x1a\n" + b"".join(parts), object)


def saved(pixels, kind, **options):
    Image.fromarray(pixels).save(file := io.BytesIO(), kind, **options)
    return np.array(file.getvalue(), object)


def result(name, inputs, output="uint8", **attributes):
    return np.asarray(flex_interpreter(name, inputs, [output], **attributes).run(*inputs)["y0"], output)


PALETTE = bytes(range(0, 240, 5))
PNGS = {
    "grey": png(0),
    "1 bit": png(0, 1),
    "16 bits": png(0, 16),
    "grey and alpha": png(4),
    "rgb": png(2),
    "rgb of 16 bits": png(2, 16),
    "rgb with a key": png(2, tRNS=bytes(6)),
    "rgba": png(6),
    "palette": png(3, 4, PLTE=PALETTE),
    "palette and alpha": png(3, 4, PLTE=PALETTE, tRNS=bytes(range(9))),
}


@pytest.mark.parametrize("kind", PNGS)
def test_png(kind):
    # TensorFlow mixes grey before it drops the low bytes, and adds an alpha of 15 to a file of 4 bits.
    differing = {"rgb of 16 bits": 1, "1 bit": 4, "palette": 4}
    for channels in {0, 1, 3, 4} - {differing.get(kind)}:
        assert_matches_tensorflow("DecodePng", PNGS[kind], channels=channels)


@pytest.mark.parametrize("dtype", ["uint16", "float32"])
def test_wider_types(dtype):
    for contents in PNGS["rgb"], PNGS["16 bits"], saved(PIXELS[..., :3], "BMP"):
        assert_matches_tensorflow("DecodeImage", contents, dtype=dtype)


def test_bmp():
    assert_matches_tensorflow("DecodeBmp", saved(PIXELS[..., :3], "BMP"), channels=4)
    assert_matches_tensorflow("DecodeBmp", saved(PIXELS[..., 0], "BMP"))
    assert_matches_tensorflow("DecodeBmp", saved(PIXELS, "BMP"))


def test_gif():
    frames = PIXELS.transpose(2, 0, 1)
    contents = saved(frames[0], "GIF", save_all=True, append_images=[Image.fromarray(x) for x in frames[1:]])
    expected = frames[..., None].repeat(3, axis=-1)
    np.testing.assert_array_equal(result("DecodeGif", [contents]), expected)
    np.testing.assert_array_equal(result("DecodeImage", [contents]), expected)
    np.testing.assert_array_equal(result("DecodeImage", [contents], expand_animations=False), expected[0])
    with pytest.raises(OpError, match="several frames"):
        result("DecodePng", [contents])
    before, _, after = contents.item().rpartition(struct.pack("<c4H", b",", 0, 0, 4, 3))
    with pytest.raises(OpError, match="lies outside"):
        result("DecodeGif", [np.array(before + struct.pack("<c4H", b",", 9, 0, 4, 3) + after, object)])


@pytest.mark.parametrize("options", [{}, {"ratio": 2}, {"channels": 1}])
def test_jpeg(options):
    """Pillow has only the accurate method, which is not TensorFlow's default."""
    assert_matches_tensorflow("DecodeJpeg", saved(SMOOTH, "JPEG"), dct_method="INTEGER_ACCURATE", **options)


def test_jpeg_there_and_back():
    contents = result("EncodeJpeg", [SMOOTH], object, chroma_downsampling=False)
    decoded = result("DecodeJpeg", [contents])
    np.testing.assert_allclose(decoded.astype(int), SMOOTH, atol=3)
    np.testing.assert_array_equal(result("DecodeAndCropJpeg", [contents, np.int32([2, 3, 4, 5])]), decoded[2:6, 3:8])
    assert result("DecodeJpeg", [contents], ratio=4, channels=1).shape == (6, 5, 1)
    assert len(result("EncodeJpegVariableQuality", [SMOOTH, np.int32(5)], object).item()) < len(contents.item())


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_png_there_and_back(channels):
    pixels = PIXELS[..., :channels]
    np.testing.assert_array_equal(result("DecodePng", [result("EncodePng", [pixels], object)]), pixels)


def test_refusals():
    for contents in saved(PIXELS, "TIFF"), np.array(PNGS["rgb"].item()[:60], object):
        with pytest.raises(OpError, match=r"not the bytes of|cannot be decoded"):
            result("DecodeImage", [contents])
    with pytest.raises(LimitError, match="its picture"):
        result("DecodePng", [png(2, size=(9000, 9000))])


def test_plain_upscaling_is_refused_where_it_would_show():
    whole, subsampled = (result("EncodeJpeg", [SMOOTH], object, chroma_downsampling=each) for each in (False, True))
    np.testing.assert_array_equal(result("DecodeJpeg", [whole], fancy_upscaling=False), result("DecodeJpeg", [whole]))
    with pytest.raises(OpError, match="only be decoded with fancy_upscaling"):
        result("DecodeJpeg", [subsampled], fancy_upscaling=False)
