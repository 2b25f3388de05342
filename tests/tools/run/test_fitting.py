"""--fit: what the model sees, and where its answer lies in the picture."""

import numpy as np
import pytest
from PIL import Image

from flatlite import ModelBuilder
from flatlite.predict.fitting import Fit, fitted, placement
from tests.tools.run.test_answers import CELLS, answer, boxes, labels, saying

SIZES = [(400, 100), (100, 400), (401, 203), (128, 64), (21, 33)]
METHODS = ["stretch", "pad", "crop"]
UNIT_PIXELS = "--mean", 0, "--std", 255


def marked(size):
    """Writes a black picture with a white rectangle near its centre, and returns that rectangle's corners."""
    corners = np.rint(np.tile(size, 2) * [0.3, 0.45, 0.6, 0.53]).astype(int).tolist()
    picture = Image.new("RGB", size)
    picture.paste("white", corners)
    picture.save("p.png")
    return corners


def brightness_segmenter():
    """Writes a model whose one class is whatever is bright in its input of 256 x 128."""
    builder = ModelBuilder()
    picture = builder.input("picture", (1, 128, 256, 3))
    builder.output(
        builder.op("MEAN", [picture, np.int32([3])], builder.tensor((1, 128, 256, 1), name="y"), keep_dims=True)
    )
    builder.save("m.tflite")
    return "m.tflite"


@pytest.mark.parametrize("antialias", [True, False])
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("size", SIZES)
def test_a_position_in_the_input_maps_back_to_where_it_came_from(cli, size, method, antialias):
    corners = marked(size)
    fit = Fit(method, antialias=antialias)
    seen = fitted(Image.open("p.png"), (256, 128), fit).convert("L").point(lambda value: value > 127).getbbox()
    place = placement(size, (256, 128), fit)
    found = place.to_picture(np.divide(seen, (256, 128, 256, 128))) * np.tile(size, 2)
    assert found == pytest.approx(corners, abs=max(np.divide(size, place.size)))


@pytest.mark.parametrize("antialias", [True, False])
@pytest.mark.parametrize("mode", ["L", "RGB", "RGBA", "F"])
def test_padding_is_grey_and_its_odd_pixel_is_last(mode, antialias):
    white = Image.new("L", (60, 30), 255).convert(mode)
    padded = fitted(white, (6, 6), Fit("pad", 114, antialias))
    assert padded.mode == mode
    assert np.asarray(padded.convert("L"))[:, 0].tolist() == [114, 255, 255, 255, 114, 114]


def test_padding_is_mid_grey_for_a_model_of_unknown_origin(cli, echo):
    Image.new("RGB", (8, 2)).save("p.png")
    (seen,) = cli("run", echo((1, 4, 4, 3)), "p.png", "--json", "--fit", "pad", "--mean", 0, "--std", 1).json.values()
    assert np.array(seen)[0, :, 0, 0].tolist() == [128, 0, 128, 128]


def test_sampling_gives_opencv_s_integers():
    picture = Image.fromarray(np.uint8([[0, 255, 7, 90, 33], [200, 1, 2, 250, 100], [9, 99, 199, 40, 41]]))
    resized = fitted(picture, (3, 2), Fit("stretch", antialias=False))
    assert np.asarray(resized).tolist() == [[97, 6, 77], [63, 150, 68]]  # from cv2.resize


@pytest.mark.parametrize(
    ("size", "flags", "expected"),
    [
        ((800, 200), (), (200, 50, 400, 150)),
        ((100, 100), (), (0, 37.5, 50, 62.5)),
        ((800, 200), ("--fit", "stretch"), (200, 75, 400, 125)),
        ((800, 200), ("--fit", "crop"), (300, 75, 400, 125)),
    ],
)
def test_a_yolo_is_padded_and_its_boxes_are_in_the_picture(cli, size, flags, expected):
    Image.new("RGB", size).save("p.png")
    table = np.zeros((1, 5, CELLS))
    table[0, :, 0] = [0.375, 0.5, 0.25, 0.25, 0.9]
    table[0, :, 1] = [0.1, 0.1, 0.1, 0.1, 0.8]  # in the bars, where there are any
    found = boxes(answer(cli, saying(table), *flags))
    assert found[0] == (0, *expected)
    assert len(found) == (2 if flags else 1)


def test_movenet_is_padded_and_its_points_are_in_the_picture(cli):
    Image.new("RGB", (100, 200)).save("p.png")
    points = np.zeros((1, 1, 17, 3))
    points[0, 0, :2] = [0.25, 0.5625, 0.9], [0.5, 0.1, 0.9]
    assert [(point["x"], point["y"]) for point in answer(cli, saying(points))["points"]] == [(75, 50), (0, 100)]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("size", [(400, 100), (200, 400), (401, 203)])
def test_a_mask_with_its_drawing_and_its_shares_is_of_the_picture(cli, size, method):
    left, top, right, bottom = corners = marked(size)
    flags = (
        "--fit",
        method,
        "--kind",
        "mask",
        "--threshold",
        0.6,
        "--mask",
        "mask.png",
        "--draw",
        "drawn.png",
        *labels("light"),
    )
    result = cli("run", brightness_segmenter(), "p.png", "--json", *UNIT_PIXELS, *flags).json
    mask = Image.open("mask.png")
    assert (mask.size, mask.getbbox()) == (size, pytest.approx(corners, abs=3))
    share = (right - left) * (bottom - top) / (size[0] * size[1])
    assert result["answer"]["mask"][1] == {"index": 1, "label": "light", "share": pytest.approx(share, rel=0.15)}
    assert result["y"] == [{"index": 0, "label": "light", "share": result["answer"]["mask"][1]["share"]}]
    assert Image.open("drawn.png").getpixel(((left + right) // 2, (top + bottom) // 2)) != (255, 255, 255)


def test_what_was_cropped_away_is_not_given_a_real_class(cli):
    Image.new("RGB", (800, 200)).save("p.png")
    model = saying(np.eye(2)[np.zeros((1, 8, 16), int)], last="SOFTMAX")
    found = answer(cli, model, "--fit", "crop", "--mask", "mask.png", *labels("road", "car"))
    assert [(entry["label"], entry["share"]) for entry in found["mask"]] == [("road", 0.5), ("background", 0.5)]
    assert np.asarray(Image.open("mask.png"))[0, [195, 205, 595, 605]].tolist() == [2, 0, 0, 2]


@pytest.mark.parametrize("method", ["pad", "crop"])
@pytest.mark.parametrize("size", [(1, 1), (20000, 1), (1, 20000), (3, 2)])
def test_a_picture_may_be_as_thin_as_a_pixel(cli, size, method):
    Image.new("RGB", size, "white").save("p.png")
    answer(cli, brightness_segmenter(), "--fit", method, "--kind", "mask", "--mask", "mask.png", *UNIT_PIXELS)
    assert Image.open("mask.png").size == size


def test_a_real_yolo_finds_a_person_in_a_panorama(cli, shared):
    wide = Image.new("RGB", (2560, 512), (114, 114, 114))
    wide.paste(Image.open(shared / "samples/astronaut.png"), (1024, 0))
    wide.save("p.png")
    _, *corners = boxes(answer(cli, shared / "models/yolov8n_192_int8.tflite"))[0]
    assert corners == pytest.approx([1030, 20, 1400, 505], abs=50)
