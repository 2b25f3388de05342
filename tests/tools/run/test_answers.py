import contextlib
import csv
import io
import json
import os
import pickle
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

from flatlite import ModelBuilder

SIDES = ("left", "top", "right", "bottom")
CELLS = 8 * 4 + 4 * 2 + 2 * 1  # of an input of 64 x 32, at strides of 8, 16 and 32
SPOT = (50, 20, 150, 80)  # in the picture of 400 x 200


@pytest.fixture(autouse=True)
def picture(cli):
    Image.new("RGB", (400, 200)).save("p.png")


def saying(*outputs, last=None, name="y", attached=None, **quantization):
    """Writes a model that takes a picture of 64 x 32, and gives these arrays, or what the op `last` makes of them."""
    builder = ModelBuilder()
    builder.input("picture", (1, 32, 64, 3), np.uint8)
    for number, array in enumerate(outputs):
        source = builder.constant(array.astype(np.float32) if array.dtype == float else array, **quantization)
        result = builder.tensor(
            array.shape, np.float32 if array.dtype == float else array.dtype, name=name + "'" * number, **quantization
        )
        if last:
            builder.output(builder.op(last, [source], result, **{"beta": 1.0} if last == "SOFTMAX" else {}))
        else:
            builder.output(builder.op("RESHAPE", [source, np.int32(array.shape)], result))
    builder.save("m.tflite")
    if attached:
        with zipfile.ZipFile("m.tflite", "a") as archive:
            archive.writestr("note", attached)
    return "m.tflite"


def answer(cli, model, *flags, picture="p.png"):
    return cli("run", model, picture, "--json", "--delegate", "numpy", *flags).json.get("answer")


def boxes(found):
    return [(box["label"] or box["index"], *(box[side] for side in SIDES)) for box in found["boxes"]]


def labels(*names):
    Path("labels.txt").write_text("\n".join(names), "utf-8")
    return "--labels", "labels.txt"


def rows(text):
    return list(csv.DictReader(io.StringIO(text)))


def yolo(count=CELLS, objectness=False):
    """A box of class 1, a worse one that overlaps it, one there of class 0, and one that scores too little."""
    table = np.zeros((count, 7))
    table[:, :4] = 0.5
    table[3:7] = [
        [0.26, 0.25, 0.25, 0.3, 0, 0.7, 0],
        [0.25, 0.25, 0.25, 0.3, 0.1, 0.9, 0],
        [0.25, 0.25, 0.25, 0.3, 0.6, 0, 0],
        [0.9, 0.9, 0.4, 0.4, 0, 0, 0.2],
    ]
    return np.insert(table, 4, 0.5, axis=1) if objectness else table


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (2, 0, 3, 1), (1, 2, 0)])
def test_an_ssd_s_outputs_may_come_in_any_order(cli, order):
    builder = ModelBuilder()
    builder.input("picture", (1, 32, 64, 3), np.uint8)
    anchors = np.float32([[0.25, 0.25, 0.3, 0.25], [0.75, 0.75, 0.5, 0.5]])
    results = builder.custom(
        "TFLite_Detection_PostProcess",
        [np.zeros((1, 2, 4), np.float32), np.float32([[[0, 0.1, 1], [0, 0.4, 0]]]), anchors],
        [builder.tensor(shape) for shape in ((1, 5, 4), (1, 5), (1, 5), (1,))],
        max_detections=5,
        max_classes_per_detection=1,
        num_classes=2,
        nms_iou_threshold=0.5,
        **{f"{axis}_scale": 1.0 for axis in "yxhw"},
    )
    builder.output(*(results[place] for place in order))
    builder.save("ssd.tflite")
    assert boxes(answer(cli, "ssd.tflite", *labels("???", "cat", "dog"))) == [("dog", *SPOT)]
    assert boxes(answer(cli, "ssd.tflite", "--threshold", 0)) == [(1, *SPOT), (0, 200, 100, 400, 200)]


def test_boxes_without_the_op_need_their_kind(cli):
    corners = np.array([[[0.1, 0.125, 0.4, 0.375], [0, 0, 1, 1]]])
    model = saying(np.array([[0.75, 0.75]]), corners, np.array([1.0]), np.array([[3.0, 1]]))
    assert answer(cli, model) is None
    assert boxes(answer(cli, model, "--kind", "SSD")) == [(3, *SPOT)]


@pytest.mark.parametrize("kind", ["yolov5", "yolov8"])
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("unit", [(1, 1), (64, 32)])
def test_yolo(cli, kind, transposed, unit):
    table = yolo(3 * CELLS, objectness=True) if kind == "yolov5" else yolo()
    table[:, :4] *= unit * 2
    found = answer(cli, saying((table.T if transposed else table)[None]), *labels("a", "b", "c"))
    assert (found["kind"], found["width"], found["height"]) == (kind, 400, 200)
    assert boxes(found) == [("b", *SPOT), ("a", *SPOT)]
    assert [box["score"] for box in found["boxes"]] == ([0.45, 0.3] if kind == "yolov5" else [0.9, 0.6])


def test_flags_for_boxes(cli):
    model = saying(yolo()[None])
    assert boxes(answer(cli, model, "--threshold", 0.1))[2:] == [(2, 280, 140, 400, 200)]
    assert boxes(answer(cli, model, "--top", 1)) == [(1, *SPOT)]
    assert answer(cli, model, "--kind", "none") is None
    assert "has 4 labels, starting with 'a', but the model has 3" in cli("run", model, "p.png", *labels(*"abcd")).error
    assert "0.9  class 1  left 50, top 20, right 150, bottom 80" in cli("run", model, "p.png").out
    model = saying(yolo(20)[None])
    assert answer(cli, model) is None
    assert boxes(answer(cli, model, "--kind", "yolov8")) == [(1, *SPOT), (0, *SPOT)]


def test_quantised_boxes_are_the_same_when_raw(cli):
    model = saying(np.rint(yolo()[None] * 200 - 100).astype(np.int8), scale=0.005, zero_point=-100)
    assert boxes(answer(cli, model, "--raw")) == boxes(answer(cli, model)) == [(1, *SPOT), (0, *SPOT)]


@pytest.mark.parametrize("spelled", [json.dumps, repr])
def test_an_export_s_own_note_names_the_classes_and_the_task(cli, spelled):
    note = {"task": "detect", "names": {0: "a", 1: "b", 2: "c"}}
    assert boxes(answer(cli, saying(yolo()[None], attached=spelled(note))))[0] == ("b", *SPOT)
    assert answer(cli, saying(yolo()[None], attached=spelled(note | {"task": "obb"}))) is None


@pytest.mark.parametrize(
    "note", ["{", "{" * 9999, '{"names": 3}', "{1, 2}", '{"names": [[]]}', b"{\xff", "{\0", "{[]: 1}"], ids=range(8)
)
def test_a_damaged_note_is_left_out(cli, note):
    assert boxes(answer(cli, saying(yolo()[None], attached=note)))[0] == (1, *SPOT)


def test_yolo_s_other_heads(cli):
    weights = np.hstack([yolo(), np.full((CELLS, 32), -3)])
    assert boxes(answer(cli, saying(np.zeros((1, 8, 16, 32)), weights.T[None]))) == [(1, *SPOT), (0, *SPOT)]
    chosen = np.zeros((1, 300, 6))
    chosen[0, 0] = [8, 3.2, 24, 12.8, 0.5, 7]
    assert boxes(answer(cli, saying(chosen))) == [(7, *SPOT)]
    people = np.hstack([yolo()[:, [0, 1, 2, 3, 5]], np.tile([0.25, 0.75, 0], (CELLS, 17))])
    people[4, 10] = 0.5
    found = answer(cli, saying(people.T[None]))
    assert boxes(found) == [(0, *SPOT)]
    assert found["points"] == [{"object": 0, "index": 1, "label": "left eye", "score": 0.5, "x": 100, "y": 150}]


def test_poses(cli):
    points = np.zeros((17, 3))
    points[[0, 16, 5]] = [0.25, 0.5, 0.75], [1, 0.125, 0.5], [0.5, 0.5, 0.25]
    model = saying(points[None, None])
    table = "object,index,label,score,x,y\n0,0,nose,0.75,200.0,50.0\n0,16,right ankle,0.5,50.0,200.0\n"
    assert cli("run", model, "p.png", "--answers").out == table
    assert len(answer(cli, model, "--threshold", 0.2)["points"]) == 3

    people = np.zeros((1, 6, 56))
    people[0, :3] = [[*points.flat, 0.1, 0.125, 0.4, 0.375, score] for score in (0.5, 0.1, 0.9)]
    people[0, 2, 1] = 0.25
    found = answer(cli, saying(people))
    assert boxes(found) == [("person", *SPOT)] * 2
    assert [(point["object"], point["x"]) for point in found["points"]] == [(0, 100), (0, 50), (1, 200), (1, 50)]
    table = rows(cli("run", "m.tflite", "p.png", "--answers").out)
    assert [(row["object"], row["left"], row["x"]) for row in table[1:3]] == [("1", "50.0", ""), ("0", "", "100.0")]


def test_a_model_for_several_poses_gets_a_size_that_it_can_take(cli):
    builder = ModelBuilder()
    builder.input("picture", (1, -1, -1, 3), np.uint8)
    builder.output(builder.op("ABS", [np.zeros((1, 6, 56), np.float32)], builder.tensor((1, 6, 56))))
    builder.save("m.tflite")
    assert "resized 400x200 to 256x256" in cli("run", "m.tflite", "p.png").err


def corner(inside, outside=0):
    """A map whose top right quarter differs."""
    values = np.full((32, 64), outside)
    values[:16, 32:] = inside
    return values


@pytest.mark.parametrize(
    ("values", "last", "flags", "index"),
    [
        (np.eye(5)[corner(4)][None], None, (), 4),
        (np.eye(5)[corner(4)].transpose(2, 0, 1)[None], None, (), 4),
        (np.eye(3)[corner(2)][None, ::4, ::4], "SOFTMAX", (), 2),
        (np.eye(3)[corner(2)][None, ::4, ::4], None, ("--kind", "mask"), 2),
        (corner(300)[None], None, (), 300),
        (corner(2)[None, ..., None].astype(np.int32), None, (), 2),
        (corner(3, -3.0)[None, ..., None], "LOGISTIC", (), 1),
        (corner(3, -3.0)[None, None], "LOGISTIC", (), 1),
        (corner(0.2, -0.2)[None], None, ("--kind", "mask"), 1),
        (corner(0.9, 0.6)[None], None, ("--kind", "mask", "--threshold", 0.7), 1),
    ],
)
def test_masks(cli, values, last, flags, index):
    found = answer(cli, saying(values, last=last), "--mask", "mask.png", "--draw", "drawn.png", *flags)
    assert [(entry["index"], entry["share"]) for entry in found["mask"]] == [(0, 0.75), (index, 0.25)]
    mask, painted = np.asarray(Image.open("mask.png")), np.asarray(Image.open("drawn.png")).any(axis=-1)
    expected = np.zeros((200, 400), int)
    expected[:100, 200:] = index
    assert (mask != expected).mean() < 0.002  # the corner is rounded
    np.testing.assert_array_equal(painted[:, 190:], mask[:, 190:] > 0)


def test_one_class_is_not_always_the_winner(cli, echo):
    model = saying(corner(0.75, 0.25)[None, ..., None])
    for flags, share in ((), 0.25), (("--threshold", 0.1), 1), (("--threshold", 0.8), 0):
        ranked = cli("run", model, "p.png", "--json", *labels("selfie"), *flags).json["y"]
        assert ranked == [{"index": 0, "label": "selfie", "share": share}]
    assert "25.0%  selfie" in cli("run", model, "p.png", *labels("selfie")).out
    assert "  0.25  selfie (0)" in cli("run", echo((1, 1, 1, 1)), "0.25", *labels("selfie")).out


@pytest.mark.parametrize(
    ("shapes", "last"),
    [
        ([(1, 32, 64, 3)], "LOGISTIC"),  # a picture
        ([(1, 32, 64, 1)], None),  # depths
        ([(1, 8, 16, 17)], "LOGISTIC"),  # heat maps
        ([(1, 1, 1, 1404), (1, 1, 1, 1)], None),  # landmarks
        ([(1, CELLS, 16), (1, CELLS, 1)], None),  # boxes that need anchors
        ([(1, CELLS, 85)], None),  # logits
        ([(1, 21, 3)], None),
        ([(1, 1, 17, 3)], None),  # not fractions
    ],
)
def test_other_models_are_not_mistaken(cli, shapes, last):
    model = saying(*(np.random.default_rng(0).normal(0, 2, shape) for shape in shapes), last=last)
    assert answer(cli, model) is None
    assert "give --kind" in cli("run", model, "p.png", "--draw", "out.png").error


@pytest.mark.parametrize("value", [np.nan, np.inf, -1e30, 0.5])
@pytest.mark.parametrize(
    "kind", ["ssd", "yolov5", "yolov8", "yolo-pose", "yolo-nms", "rt-detr", "pose", "mask", "classes"]
)
@pytest.mark.slow
def test_any_kind_of_any_output_is_an_answer_or_a_message(cli, kind, value):
    for shapes in [(1, 6, 56)], [(1, 9, 6)], [(1, 2, 3)], [(1,)], [(1, 2, 4), (1, 2), (1, 2), (1,)]:
        model = saying(*(np.full(shape, value) for shape in shapes))
        ended = cli("run", model, "p.png", "--kind", kind, "--draw", "out.jpg", "--delegate", "numpy")
        assert ended.code == 0 or f"--kind {kind} does not fit" in ended.error


@pytest.mark.parametrize("name", ["turned.jpg", "turned.png", "turned.tif", "turned.webp"])
def test_boxes_are_drawn_in_the_upright_picture(cli, name):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.new("RGB", (200, 400)).save(name, exif=exif)
    assert boxes(answer(cli, saying(yolo()[None]), "--top", 1, "--draw", "out.png", picture=name)) == [(1, *SPOT)]
    painted = np.asarray(Image.open("out.png")).any(axis=-1)
    assert painted.shape == (200, 400)
    assert np.flatnonzero(painted[50]).tolist() == [50, 51, 149, 150]
    assert np.flatnonzero(painted[:, 145]).tolist()[-4:] == [20, 21, 79, 80]


def test_a_classifier_s_labels_are_drawn_on_a_picture_that_has_room(cli):
    Image.new("L", (20, 10)).save("small.png")
    flags = "--draw", "out.png", "--threshold", 0.1, *labels("猫", "a\x1b", "é")
    found = answer(cli, saying(np.array([[0.25, 0, 0.75]])), *flags, picture="small.png")
    assert [entry["label"] for entry in found["classes"]] == ["é", "猫"]
    assert (Image.open("out.png").size, Image.open("out.png").getbbox()[:2]) == ((400, 200), (0, 0))


def test_the_outputs_keep_their_fields(cli):
    model = saying(yolo()[None], name="answer")
    given = cli("run", model, "p.png", "--json").json
    assert (list(given), np.shape(given["answer"])) == (["answer", "answer_"], (1, CELLS, 7))
    (record,) = rows(cli("run", model, "p.png", "--each").out)
    assert list(record) == ["input", *(f"answer[{row}][{column}]" for row in range(CELLS) for column in range(7))]
    assert cli("run", model, "p.png", "--json", "--answers").json == {"answer": given["answer_"]}


def folder_of(*names):
    for number, name in enumerate(names, 1):
        Path("in", name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (400, 200 * number)).save(Path("in", name))


def heights(folder):
    return {
        path.relative_to(folder).as_posix(): Image.open(path).height
        for path in Path(folder).rglob("*.png")
        if path.is_file()
    }


@pytest.mark.parametrize("mode", ["--each", "--stream"])
def test_many_pictures(cli, mode):
    folder_of("a.jpg", "a.png", "b.bmp", "b.png/a.jpg")
    model, inputs = saying(yolo()[None]), f"../{Path.cwd().name}/in"
    table = rows(cli("run", model, inputs, mode, "--fit", "stretch", "--answers", "--draw", "out").out)
    assert [(row["index"], row["bottom"]) for row in table] == [(i, f"{80.0 * n}") for n in (1, 2, 3, 4) for i in "10"]
    assert table[0]["input"] == os.path.join(inputs, "a.jpg")
    assert heights("out") == {"a.jpg.png": 200, "a.png": 400, "b.bmp.png": 600, "b.png/a.png": 800}
    first = json.loads(cli("run", model, "in", mode, "--json").out.splitlines()[0])
    assert (list(first)[1:], boxes(first["answer"])[0]) == (["outputs", "answer"], (1, *SPOT))
    assert cli("run", model, "in", mode, "--answers", "--threshold", 1).out.endswith("score,left,top,right,bottom\n")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["p.png", "--draw", "out.txt"], "must end in .png"),
        (["p.png", "--draw", "./p.png"], "which is an input"),
        (["p.png", "--draw", "a.png", "--mask", "a.png"], "which is that of --draw"),
        (["p.png", "--draw", "a.png", "--mask", "b.png"], "--mask is for a segmenter"),
        (["p.png", "--draw", "absent/a.png", "-o", "a.json"], f"cannot write {Path('absent/a.png')}"),
        (["p.png", "--answers", "-o", "a.npz"], "with --answers"),
        (["p.png", "--kind", "cats"], "--kind takes ssd"),
        (["p.png", "--timeline", "--answers"], "are for pictures"),
        (["x.npy", "--draw", "a.png"], "need one input that is a picture"),
        (["in", "--each", "--draw", "in"], "which is an input"),
        (["in", "--each", "--draw", "a.png"], "name a folder"),
    ],
)
def test_a_failure_writes_nothing(cli, arguments, cause):
    folder_of("a.png")
    np.save("x.npy", np.zeros((1, 32, 64, 3), np.float32))
    model = saying(yolo()[None])
    before = {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}
    assert cause in cli("run", model, *arguments).error
    assert {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")} == before


@pytest.mark.skipif(sys.platform == "win32", reason="links need a privilege")
def test_no_link_leads_out_of_the_folder(cli):
    folder_of("a.png")
    os.mkdir("out")
    os.symlink("../elsewhere.png", "out/a.png")
    assert "leads out of out" in cli("run", saying(yolo()[None]), "in", "--each", "--draw", "out").error


def test_a_worker_on_another_machine_sends_its_drawings_back(cli, monkeypatch):
    def elsewhere(worker, items, *_):
        for message in [pickle.dumps((worker, item)) for item in items]:
            with contextlib.chdir("away"):
                function, item = pickle.loads(message)
                reply = pickle.dumps(function(item))
            yield pickle.loads(reply)

    monkeypatch.setattr("flatlite.tools.cluster.map_on_ray", elsewhere)
    os.mkdir("away")
    folder_of("a.png", "more/a.png")
    arguments = "run", saying(yolo()[None]), "in", "--each", "--answers", "--draw"
    assert cli(*arguments, "there", "--ray") == cli(*arguments, "here")
    assert Path("there/more/a.png").read_bytes() == Path("here/more/a.png").read_bytes()


@pytest.fixture
def astronaut(cli, shared):
    """Answers about her portrait, squeezed to 400 x 600. Her face is at (175, 135), and a flag at the left edge."""
    Image.open(shared / "samples/astronaut.png").resize((400, 600)).save("her.png")
    return lambda name, *flags: answer(cli, shared / f"models/{name}.tflite", *flags, picture="her.png")


@pytest.mark.parametrize(("name", "label"), [("ssd_mobilenet_v1_coco_uint8", "person"), ("yolov8n_192_int8", 0)])
def test_real_detectors(astronaut, name, label):
    found, *corners = boxes(astronaut(name))[0]
    assert (found, corners) == (label, pytest.approx([10, 10, 290, 595], abs=20))


@pytest.mark.parametrize(("name", "index"), [("deeplabv3_257_f32", 15), ("mediapipe_selfie_segmentation_f16", 1)])
@pytest.mark.slow
def test_real_segmenters(astronaut, name, index):
    astronaut(name, "--mask", "mask.png")
    places = (175, 135), (150, 400), (10, 60), (350, 100)
    assert list(map(Image.open("mask.png").getpixel, places)) == [index, index, 0, 0]


def test_a_real_pose(astronaut):
    points = {point["label"]: (point["x"], point["y"]) for point in astronaut("movenet_lightning_int8")["points"]}
    assert points["left eye"] == pytest.approx((193, 121), abs=8)
    assert points["right shoulder"] == pytest.approx((85, 300), abs=20)
