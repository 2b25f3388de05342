"""The bytes of PNG, JPEG, BMP and GIF files, through Pillow. As in TensorFlow, the contents decide the format."""

import io
import struct
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from PIL import BmpImagePlugin, GifImagePlugin, Image, ImageSequence, JpegImagePlugin, PngImagePlugin

from flatlite.base.arrays import Array
from flatlite.base.deadline import check_time
from flatlite.base.errors import FlatliteError, OpError
from flatlite.base.integers import ceil_div
from flatlite.ops.contract import Formula, Prepared, Spec, require
from flatlite.ops.geometry.indexing import require_integers, require_single
from flatlite.ops.graph import Context
from flatlite.ops.registry import foreign_op

READERS: dict[
    bytes, Callable[..., Image.Image]
] = {  # by the first bytes; some of Pillow's other formats start programs
    b"\x89P": PngImagePlugin.PngImageFile,
    b"\xff\xd8": JpegImagePlugin.JpegImageFile,
    b"BM": BmpImagePlugin.BmpImageFile,
    b"GI": GifImagePlugin.GifImageFile,
}
MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
GREY_WEIGHTS = np.array([9797, 19234, 3737], np.int32)  # libpng's, out of 2^15
PNG_DEPTH_AND_TYPE = slice(24, 26)  # in its header
PNG_CHANNELS = {0: 1, 2: 3, 4: 2, 6: 4}  # by that type; any other has a palette


class JpegOptions(NamedTuple):
    ratio: int = 1  # by which the picture is shrunk
    fancy_upscaling: bool = True  # subsampled colour is interpolated, and not repeated


USUAL_JPEG = JpegOptions()


def _frames(
    contents: bytes, channels: int, dtype: np.dtype[Any], jpeg: JpegOptions, context: Context
) -> Iterator[Array]:
    """No frame is decoded before it is known to fit the limits, with those before it."""
    require(contents[:2] in READERS, "its input is not the bytes of a PNG, JPEG, BMP or GIF file")
    try:
        picture = READERS[contents[:2]](io.BytesIO(contents))
        size = picture.size
        for count, frame in enumerate(ImageSequence.Iterator(picture) if picture.format == "GIF" else [picture], 1):
            check_time()
            require(frame.size == size, "a frame of its GIF lies outside the first")
            context.check_size(Spec((count, frame.height, frame.width, 4), dtype), "its picture")
            if picture.format == "PNG":
                yield _png(frame, *contents[PNG_DEPTH_AND_TYPE], channels=channels, dtype=dtype)
            else:
                frame = _with_alpha(frame, contents) if picture.format == "BMP" else frame
                yield _scaled(_other(frame, channels, jpeg), dtype, 256)
    except FlatliteError:
        raise
    except (OSError, SyntaxError, ValueError, IndexError, struct.error, Image.DecompressionBombError) as error:
        raise OpError(f"its picture cannot be decoded: {error}") from None


def _png(picture: Image.Image, depth: int, kind: int, *, channels: int, dtype: np.dtype[Any]) -> Array:
    channels = channels or PNG_CHANNELS.get(kind, 3 + picture.has_transparency_data)
    if depth == 16 and kind == 0:
        grey = np.asarray(picture, np.uint16)
        rgba = np.dstack([grey, grey, grey, (grey != picture.info.get("transparency")) * np.uint16(65535)])
    else:
        require(depth < 16 or dtype == np.uint8, "a 16-bit PNG with colour or alpha can only be decoded to uint8")
        rgba = np.asarray(picture.convert("RGBA"))
    if channels < 3:
        rgba = np.dstack([(rgba[..., :3] @ GREY_WEIGHTS >> 15).astype(rgba.dtype), rgba[..., 3]])
    return _scaled(rgba[..., :channels], dtype, 257)


def _with_alpha(bitmap: Any, contents: bytes) -> Any:
    """Pillow skips the fourth byte of a pixel, which is alpha to TensorFlow."""
    _, _, offset, (layout, *strides) = bitmap.tile[0]
    return (
        Image.frombytes("RGBA", bitmap.size, contents[offset:], "raw", "BGRA", *strides) if layout == "BGRX" else bitmap
    )


def _other(picture: Image.Image, channels: int, jpeg: JpegOptions) -> Array:
    if picture.format == "GIF":
        require(channels in (0, 3), f"a GIF has 3 channels, not {channels}")
        rgba = np.asarray(picture.convert("RGBA"))
        return np.asarray(rgba[..., :3] * (rgba[..., 3:] > 0))
    mode = MODES[channels or {"1": 1, "L": 1, "RGBA": 4}.get(picture.mode, 3)]
    if picture.format == "JPEG":
        is_subsampled = JpegImagePlugin.get_sampling(picture) != 0 and picture.mode != "L"
        can_upscale = jpeg.fancy_upscaling or not is_subsampled or mode == "L"
        require(can_upscale, "its JPEG has subsampled colour, which can only be decoded with fancy_upscaling")
        ratio = jpeg.ratio
        width, height = picture.size
        picture.draft(mode, (max(width // ratio, 1), max(height // ratio, 1)))
        picture = picture.resize((ceil_div(width, ratio), ceil_div(height, ratio)))
    return np.atleast_3d(np.asarray(picture.convert(mode)))


def _scaled(codes: Array, dtype: np.dtype[Any], widening: int) -> Array:
    if dtype == np.float32:
        return np.asarray(codes.astype(dtype) * np.float32(1 / np.iinfo(codes.dtype).max))
    if codes.dtype == dtype:
        return codes
    return np.asarray(codes.astype(dtype) * widening if dtype == np.uint16 else (codes >> 8).astype(dtype))


def _decoder(
    gather: Callable[..., Array],
    rank: int,
    contents: Spec,
    out: Spec,
    context: Context,
    channels: int,
    jpeg: JpegOptions = USUAL_JPEG,
) -> Prepared:
    """`gather` makes the result from the frames, the file's bytes and any other inputs."""
    require_single(contents, "contents")
    require(channels in (0, 1, 3, 4), f"it wants {channels} channels, expected 0, 1, 3 or 4")
    require(jpeg.ratio in (1, 2, 4, 8), f"its ratio is {jpeg.ratio}, expected 1, 2, 4 or 8")
    require(out.dtype in (np.uint8, np.uint16, np.float32), f"it makes uint8, uint16 or float32, not {out.dtype}")

    def run(contents: Array, *others: Array) -> Array:
        return gather(_frames(contents.item(), channels, out.dtype, jpeg, context), contents.item(), *others)

    return Prepared(Formula(run), [out.shaped((0,) * rank)], dynamic=True)


def _still(frames: Iterator[Array], _contents: bytes) -> Array:
    first, *others = islice(frames, 2)
    require(not others, "its GIF has several frames, which take DecodeGif or DecodeImage")
    return first


@foreign_op("FlexDecodePng", "FlexDecodeJpeg", "FlexDecodeBmp", types="string")
def decode_still(
    contents: Spec, *, out: Spec, context: Context, channels: int = 0, ratio: int = 1, fancy_upscaling: bool = True
) -> Prepared:
    return _decoder(_still, 3, contents, out, context, channels, JpegOptions(ratio, fancy_upscaling))


@foreign_op("FlexDecodeAndCropJpeg", types="string")
def decode_and_crop(
    contents: Spec,
    window: Spec,
    *,
    out: Spec,
    context: Context,
    channels: int = 0,
    ratio: int = 1,
    fancy_upscaling: bool = True,
) -> Prepared:
    require_integers(window, "window", (4,))

    def crop(frames: Iterator[Array], contents: bytes, window: Array) -> Array:
        top, left, height, width = window.tolist()
        part = _still(frames, contents)[top : top + height, left : left + width]
        fits = min(top, left) >= 0 and part.size and part.shape[:2] == (height, width)
        require(fits, f"its window {window.tolist()} does not lie inside the picture")
        return part

    return _decoder(crop, 3, contents, out, context, channels, JpegOptions(ratio, fancy_upscaling))


@foreign_op("FlexDecodeGif", types="string")
def decode_gif(contents: Spec, *, out: Spec, context: Context) -> Prepared:
    return _decoder(lambda frames, _: np.stack(list(frames)), 4, contents, out, context, 0)


@foreign_op("FlexDecodeImage", types="string")
def decode_image(
    contents: Spec, *, out: Spec, context: Context, channels: int = 0, expand_animations: bool = True
) -> Prepared:
    def gather(frames: Iterator[Array], contents: bytes) -> Array:
        return np.stack(list(frames)) if expand_animations and contents.startswith(b"GIF") else next(frames)

    return _decoder(gather, 3, contents, out, context, channels)


def _encoded(pixels: Array, kind: str, **options: Any) -> bytes:
    check_time()
    Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels).save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def _require_picture(x: Spec, *channels: int) -> None:
    fits = x.ndim >= 3 and all(x.shape[-3:]) and x.shape[-1] in channels
    require(fits, f"its input is {x}, expected [height, width, channels], with channels among {list(channels)}")


@foreign_op("FlexEncodePng", types="uint8 uint16")
def encode_png(x: Spec, *, compression: int = -1) -> Prepared:
    _require_picture(x, *(MODES if x.dtype == np.uint8 else [1]))
    require(-1 <= compression <= 9, f"its compression is {compression}, expected -1 to 9")

    def run(x: Array) -> Array:
        files = [_encoded(pixels, "PNG", compress_level=compression) for pixels in x.reshape(-1, *x.shape[-3:])]
        return np.array(files, object).reshape(x.shape[:-3])

    return Prepared(Formula(run), [Spec(x.shape[:-3], object, stored_type="STRING")])


@foreign_op("FlexEncodeJpeg", "FlexEncodeJpegVariableQuality", types="uint8")
def encode_jpeg(
    x: Spec,
    given_quality: Spec | None = None,
    *,
    quality: int = 95,
    progressive: bool = False,
    optimize_size: bool = False,
    chroma_downsampling: bool = True,
    density_unit: str = "in",
    x_density: int = 300,
    y_density: int = 300,
    xmp_metadata: str = "",
) -> Prepared:
    _require_picture(x, 1, 3)
    require(x.ndim == 3, f"its input is {x}, expected one picture")
    if given_quality:
        require_integers(given_quality, "quality", ())
    inch = 2.54 if density_unit == "cm" else 1
    options = {
        "progressive": progressive,
        "optimize": optimize_size,
        "subsampling": "4:2:0" if chroma_downsampling and x.shape[2] == 3 else "4:4:4",
        "dpi": (x_density * inch, y_density * inch),
        "xmp": xmp_metadata.encode(),
    }

    def run(x: Array, given_quality: Array | None = None) -> Array:
        chosen = quality if given_quality is None else given_quality.item()
        require(0 <= chosen <= 100, f"its quality is {chosen}, expected 0 to 100")
        return np.array(_encoded(x, "JPEG", quality=chosen, **options), object)

    return Prepared(Formula(run), [Spec((), object, stored_type="STRING")])
