"""Models that say what their outputs mean: Ultralytics' exports, MediaPipe's detectors, and calibrated scores."""

import json
import zipfile

import numpy as np
import pytest
from PIL import Image

from flatlite import ModelBuilder
from tests.support.flatbuffer import flatbuffer
from tests.tools.run.test_answers import CELLS, SPOT, answer, boxes, corner, labels, yolo

CENTRED = [0.25, 0.25, 0.25, 0.3]  # SPOT as a centre and a size
CORNERS = [0.125, 0.1, 0.375, 0.4]
PIXELS = {4: [{0: 1, 1: {0: np.float32([0]), 1: np.float32([255])}}]}  # an input's metadata


@pytest.fixture(autouse=True)
def picture(cli):
    Image.new("RGB", (400, 200)).save("p.png")


def saved(builder, about=(), custom=None, files=None):
    """Writes a model with metadata: `about` its outputs, custom entries, and attached files."""
    entries = [{0: name, 1: data} for name, data in (custom or {}).items()]
    builder.metadata("TFLITE_METADATA", flatbuffer({3: [{2: [PIXELS], 3: list(about), 9: entries}]}))
    builder.save("m.tflite")
    with zipfile.ZipFile("m.tflite", "a") as archive:
        for name, content in (files or {}).items():
            archive.writestr(name, content)
    return "m.tflite"


def giving(*outputs):
    """The builder of a model that takes a picture of 64 x 32, and always gives these arrays."""
    builder = ModelBuilder()
    builder.input("picture", (1, 32, 64, 3))
    for number, array in enumerate(outputs):
        array = np.float32(array) if np.asarray(array).dtype == float else array
        result = builder.tensor(array.shape, array.dtype, name=f"y{number}")
        builder.output(builder.op("RESHAPE", [array, np.int32(array.shape)], result))
    return builder


def export(*outputs, names="abc", **note):
    return saved(giving(*outputs), files={"metadata.json": json.dumps(note | {"names": dict(enumerate(names))})})


def table_of(row, count=300):
    table = np.zeros((1, count, len(row)))
    table[0, 1] = row
    return table


def columns_of(row, count=CELLS):
    return table_of(row, count).transpose(0, 2, 1)


def points(found):
    return [(point["label"], point["score"], point["x"], point["y"]) for point in found["points"]]


@pytest.mark.parametrize("unit", [(1, 1), (64, 32)])
def test_key_points_without_a_score_are_pairs(cli, unit):
    pairs = np.multiply([[0.25, 0.5], [0.75, 0.25], [0.5, 0.5]], unit).ravel()
    model = export(columns_of([*CENTRED, 0.9, *pairs]), names=["tiger"], task="pose", kpt_shape=[3, 2])
    found = answer(cli, model, "--draw", "out.png")
    assert boxes(found) == [("tiger", *SPOT)]
    assert points(found) == [(None, None, 100, 100), (None, None, 300, 50), (None, None, 200, 100)]
    assert "x 300, y 50" in cli("run", model, "p.png").out
    assert "has 4 labels" in cli("run", model, "p.png", *labels(*"abcd")).error


def test_each_class_names_its_own_key_points(cli):
    note = {"task": "pose", "kpt_shape": [2, 3], "kpt_names": {0: ["nose", "tail"], 1: ["beak", "wing"]}}
    model = export(columns_of([*CENTRED, 0, 0.9, 0.25, 0.5, 0.75, 0.5, 0.5, 0.1]), names=["dog", "bird"], **note)
    assert points(answer(cli, model)) == [("beak", 0.75, 100, 100)]


@pytest.mark.parametrize(("says", "count"), [({"end2end": True}, CELLS), ({"args": {"nms": True}}, CELLS), ({}, 300)])
@pytest.mark.parametrize("unit", [(1, 1), (64, 32)])
def test_end_to_end_heads(cli, says, count, unit):
    row = [*np.multiply(CORNERS, unit * 2), 0.9, 2]
    assert boxes(answer(cli, export(table_of(row, count), task="detect", **says))) == [("c", *SPOT)]

    masked = table_of([*row, *[-3] * 32], count)
    assert boxes(answer(cli, export(masked, np.ones((1, 32, 8, 16)), task="segment", **says))) == [("c", *SPOT)]

    posed = table_of([*row, *np.multiply([0.25, 0.5], unit), 0.75], count)
    found = answer(cli, export(posed, task="pose", kpt_shape=[1, 3], **says))
    assert (boxes(found), points(found)) == ([("c", *SPOT)], [(None, 0.75, 100, 100)])


@pytest.mark.parametrize(
    ("row", "names", "says"),
    [
        ([0.9, 1], "abc", {"head": "RTDETRDecoder"}),
        ([0.9, 1], "ab", {"head": "RTDETRDecoder"}),
        ([0.1, 0.9], "ab", {"description": "Ultralytics rtdetr-l model trained on coco.yaml"}),
        ([0.1, 0.9, 0], "abc", {"description": "Ultralytics RT-DETR-l model"}),
    ],
)
def test_rt_detr_is_stretched_and_its_boxes_are_centred(cli, row, names, says):
    Image.new("RGB", (400, 400)).save("p.png")
    found = answer(cli, export(table_of([*CENTRED, *row]), names=names, task="detect", **says))
    assert (found["kind"], boxes(found)) == ("rt-detr", [("b", 50, 40, 150, 160)])


def test_an_export_needs_no_usual_grid(cli):
    assert boxes(answer(cli, export(columns_of([*CENTRED, 0, 0.9, 0], 5), task="detect"))) == [("b", *SPOT)]


def test_boxes_are_suppressed_at_ultralytics_overlap(cli):
    table = columns_of([0.5, 0.5, 0.4, 0.4, 0.9])
    table[0, :, 2] = [0.5, 0.5, 0.4, 0.3, 0.8]
    table[0, :, 3] = [0.5, 0.5, 0.4, 0.26, 0.7]
    assert [box["score"] for box in answer(cli, export(table, names="a", task="detect"))["boxes"]] == [0.9, 0.7]


def test_what_is_not_decoded_is_refused_by_name(cli):
    model = export(columns_of([*CENTRED, 0, 0.3, 0, 0.9]), task="obb")
    assert "rotated boxes" in cli("run", model, "p.png").err
    for flags in ["--answers"], ["--kind", "yolov8"]:
        assert "rotated boxes" in cli("run", model, "p.png", *flags).error

    model = export(columns_of([*CENTRED, 0, 0.9, 0, *[1] * 32]), np.ones((1, 8, 16, 32)), task="segment")
    assert boxes(answer(cli, model)) == [("b", *SPOT)]
    assert "a mask for each box" in cli("run", model, "p.png", "--mask", "mask.png").error


def test_a_classifier_s_names(cli):
    note = '{"task": "classify", "names": {"2": "c", "0": "a", "1": "b"}}'
    model = saved(giving([[0.25, 0.0, 0.75]]), files={"metadata.json": note})
    assert "0.75  c (2)" in cli("run", model, "p.png").out
    assert [entry["label"] for entry in answer(cli, model, "--answers")["classes"]] == ["c", "a", "b"]


@pytest.mark.parametrize("values", [np.eye(3)[corner(2)][None, ::8, ::8], corner(2)[None].astype(np.uint8)])
def test_a_semantic_segmenter_s_names(cli, values):
    found = answer(cli, export(values, task="semantic"))
    assert [(entry["label"], entry["share"]) for entry in found["mask"]] == [("a", 0.75), ("c", 0.25)]


def test_a_note_that_is_declared_as_labels_is_no_label(cli):
    files = {"temp_meta.txt": repr({"task": "detect", "names": {0: "person"}})}
    model = saved(giving(columns_of([*CENTRED, 0.9])), [{6: [{0: "temp_meta.txt", 2: 2}]}], files=files)
    assert boxes(answer(cli, model)) == [("person", *SPOT)]


def ssd():
    """The builder of an SSD of three classes and five results: class 1 at SPOT scores 0.75, and class 2 scores 0.25."""
    builder = ModelBuilder()
    builder.input("picture", (1, 32, 64, 3))
    anchors = np.float32([[0.25, 0.25, 0.3, 0.25], [0.75, 0.75, 0.5, 0.5]])
    results = builder.custom(
        "TFLite_Detection_PostProcess",
        [np.zeros((1, 2, 4), np.float32), np.float32([[[0, 0, 0.75, 0], [0, 0, 0, 0.25]]]), anchors],
        [builder.tensor(shape) for shape in ((1, 5, 4), (1, 5), (1, 5), (1,))],
        max_detections=5,
        max_classes_per_detection=1,
        num_classes=3,
        nms_iou_threshold=0.5,
        **{f"{axis}_scale": 1.0 for axis in "yxhw"},
    )
    builder.output(*results)
    return builder


CLASS_NUMBERS = {6: [{0: "names.txt", 2: 3}]}


@pytest.mark.parametrize("count", [1, 2, 4, 5])  # some are the lengths of other outputs
@pytest.mark.parametrize("flags", [(), ("--kind", "none")])
def test_labels_that_cannot_fit_an_ssd_are_refused(cli, count, flags):
    model = saved(ssd(), [{}, CLASS_NUMBERS], files={"names.txt": "a\nb\nc"})
    error = cli("run", model, "p.png", *labels(*"vwxyz"[:count]), *flags).error
    assert f"has {count} labels" in error
    assert "has 3 classes" in error


def test_a_model_s_own_labels_that_cannot_fit_name_no_box(cli):
    model = saved(ssd(), [{}, CLASS_NUMBERS], files={"names.txt": "a\nb"})
    assert boxes(answer(cli, model)) == [(1, *SPOT)]
    assert boxes(answer(cli, model, *labels(*"xyz"))) == [("y", *SPOT)]


def test_labels_that_cannot_fit_a_yolo_are_refused(cli):
    one_short = labels("a", "b")
    assert "has 3 classes" in cli("run", saved(giving(yolo().T[None])), "p.png", *one_short).error
    chosen = table_of([*CORNERS, 0.9, 1])
    assert "has 3 classes" in cli("run", export(chosen, task="detect", end2end=True), "p.png", *one_short).error
    chosen[0, 2] = [*CORNERS, 0.01, 6]
    assert "has at least 7 classes" in cli("run", saved(giving(chosen)), "p.png", *one_short).error


def calibration(transform=0, default=0.125):
    return {4: [{0: 2, 1: {0: transform, 1: default}}], 6: [{0: "names.txt", 2: 2}, {0: "sigmoids.csv", 2: 4}]}


@pytest.mark.parametrize(("transform", "transformed"), [(0, 0.25), (1, np.log(0.25)), (2, np.log(1 / 3))])
def test_a_classifier_s_scores_are_calibrated(cli, transform, transformed):
    files = {"names.txt": "a\nb\nc\nd", "sigmoids.csv": "1,1,0,0.75\r\n0.9,2,3\r\n0.1,0,0\r\n"}
    model = saved(giving([[0.5, 0.25, 0.0, 0.25]]), [calibration(transform)], files=files)
    expected = {"b": 0.9 / (1 + np.exp(-2 * transformed - 3)), "a": 0.125, "d": 0.125, "c": 0.05}
    ranked = cli("run", model, "p.png", "--json", "--top", 4).json["y0"]
    for entries in ranked, answer(cli, model, "--answers")["classes"]:
        assert [entry["label"] for entry in entries] == list(expected)
        assert [entry["score"] for entry in entries] == pytest.approx(list(expected.values()))
    assert cli("run", model, "p.png", "--json").json["y0"] == [[0.5, 0.25, 0, 0.25]]


def test_eval_ranks_by_calibrated_scores(cli, tmp_path):
    files = {"names.txt": "a\nb", "sigmoids.csv": "0.1,1,0\n1,1,0"}
    model = saved(giving([[0.75, 0.25]]), [calibration()], files=files)
    (tmp_path / "data/b").mkdir(parents=True)
    Image.new("RGB", (64, 32)).save("data/b/x.png")
    assert cli("eval", model, "data", "--json").json["top1"] == 1


@pytest.mark.parametrize("sigmoids", ["", "1,1,0", "1,1,0\n1,1,0\n1,1,0", "1,1\n1,1", "a,b,c\n1,1,0"])
def test_a_damaged_calibration_is_named_and_left_out(cli, sigmoids):
    model = saved(giving([[0.75, 0.25]]), [calibration()], files={"names.txt": "a\nb", "sigmoids.csv": sigmoids})
    ended = cli("run", model, "p.png")
    assert "is not used" in ended.err
    assert "0.75  a (0)" in ended.out


def test_a_box_s_score_is_calibrated_by_its_class_before_the_threshold(cli):
    scores = calibration() | {6: [{0: "sigmoids.csv", 2: 4}]}
    files = {"names.txt": "a\nb\nc", "sigmoids.csv": "\n0.5,0,0\n1,4,-1\n"}
    ended = cli("run", saved(ssd(), [{}, CLASS_NUMBERS, scores], files=files), "p.png", "--json", "--top", 5)
    assert [(box["label"], box["score"]) for box in ended.json["answer"]["boxes"]] == [("c", 0.5)]
    assert "not used" not in ended.err


def object_detector(anchors, classes, **changes):
    """MediaPipe's options for boxes whose sizes are logarithms, and whose scores are logits."""
    decoding = {0: classes, 1: changes.get("boxes", len(anchors)), 2: changes.get("values", 4), 10: 1, 11: 1}
    scales = {6: 10.0, 7: 20.0, 8: 5.0, 9: 2.0}
    listed = [dict(enumerate(map(float, anchor))) for anchor in anchors]
    return {"DETECTOR_METADATA": flatbuffer({1: {0: {0: listed}}, 2: decoding | scales}, b"V001")}


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("step", [1, -1])
def test_mediapipe_s_object_detector(cli, classes, step):
    anchors = [[0.2, 0.1, 0.5, 0.6], CENTRED, [0.75, 0.75, 0.5, 0.5]]
    values = np.zeros((1, 3, 4))
    values[0, 0] = [5, 1, 2 * np.log(0.5), 5 * np.log(0.5)]  # y, x, height and width
    logits = np.full((1, 3, classes), -9.0)
    logits[0, :, :2] = [[-9, 2], [1, -9], [0.5, -9]]
    about = [{0: "location"}, {0: "score", 6: [{0: "names.txt", 2: 2}]}]
    files = {"names.txt": "\n".join("abcd"[:classes])}
    model = saved(giving(*[values, logits][::step]), about[::step], object_detector(anchors, classes), files)
    found = answer(cli, model)
    assert (found["kind"], boxes(found)) == ("mediapipe", [("b", *SPOT), ("a", 200, 100, 400, 200)])
    assert found["boxes"][0]["score"] == pytest.approx(1 / (1 + np.exp(-2)))
    assert "has 3 labels" in cli("run", model, "p.png", *labels(*"xyz")).error


def test_mediapipe_s_face_detector_is_padded_and_averages_its_boxes(cli):
    Image.new("RGB", (320, 320)).save("p.png")
    grid = {0: 3, 2: 0.1, 3: 0.7, 4: 0.5, 5: 0.5, 6: np.int32([16, 32, 32]), 7: np.float32([1]), 8: 1, 9: 1.0}
    decoding = {0: 1, 1: 24, 2: 6, 4: 4, 5: 1, 6: 2, 7: 64.0, 8: 32.0, 9: 64.0, 10: 32.0, 12: 1, 13: 1}
    values = np.zeros((1, 24, 6))
    logits = np.full((1, 24, 1), -999.0)
    values[0, 12:14] = [[-2, -4, 8, 8, 1, 2], [0, -4, 8, 8, 3, 2]]  # both anchors are at (40, 24)
    logits[0, 12:14] = 999
    custom = {"FACE_DETECTOR_METADATA": flatbuffer({1: grid, 2: decoding}, b"FD01")}
    found = answer(cli, saved(giving(values, logits), custom=custom), "--draw", "out.png")
    assert (boxes(found), points(found)) == ([(0, 190, 160, 270, 240)], [(None, None, 260, 260)])


@pytest.mark.parametrize(
    "custom",
    [
        {"DETECTOR_METADATA": b"junk"},
        {"FACE_DETECTOR_METADATA": flatbuffer({})},
        object_detector([CENTRED], 2, boxes=7),
        object_detector([CENTRED], 2, values=3),
        object_detector([CENTRED], 5),
    ],
)
def test_anchors_that_do_not_fit_the_model_give_no_boxes(cli, custom):
    model = saved(giving(np.zeros((1, 1, 4)), np.ones((1, 1, 2))), custom=custom)
    assert answer(cli, model) is None
    assert "metadata cannot be used" in cli("run", model, "p.png", "--answers").error
