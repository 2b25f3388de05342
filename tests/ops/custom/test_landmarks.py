"""LiteRT lacks these ops, so they are held against geometry, and against MediaPipe's model without attention."""

import numpy as np
import pytest
from ai_edge_litert import interpreter as litert
from PIL import Image

import flatlite
from flatlite.base.errors import OpError
from flatlite.schema import ModelBuilder, read_model
from tests.support.oracle import run

# A 20 by 10 box around (50, 40), turned so that its long side runs along (0.8, 0.6).
ALONG, ACROSS, CENTRE = np.array([0.8, 0.6]), np.array([-0.6, 0.8]), np.array([50, 40])
CORNERS = np.array([CENTRE + 10 * u * ALONG + 5 * v * ACROSS for v in (-1, 1) for u in (-1, 1)])
LANDMARKS = np.pad(CORNERS, ((0, 0), (0, 1)), constant_values=7).astype(np.float32)[None]
LINE = {"left_rotation_idx": 0, "right_rotation_idx": 1}
FRAMING = {"output_width": 8, "output_height": 4, "scale_x": 1.0, "scale_y": 1.0, **LINE}


def apply(name, *inputs, **options):
    b = ModelBuilder()
    b.output(b.custom(name, [b.input(f"x{n}", x.shape) for n, x in enumerate(inputs)], **options))
    return run(flatlite, b.build(), inputs)[0]


def crop_corners(width, height):
    return np.float32([[[x, y] for y in (0, height) for x in (0, width)]])


def test_a_frame_takes_the_crops_corners_to_the_boxs():
    frame = apply("Landmarks2TransformMatrix", LANDMARKS, subset_idxs=[0, 1, 2, 3], **FRAMING)
    np.testing.assert_allclose(apply("TransformLandmarks", crop_corners(8, 4), frame)[0], CORNERS, atol=1e-4)


def test_a_frame_turns_to_its_target_and_zooms():
    options = FRAMING | {"target_rotation_radians": np.pi, "scale_x": 2.0, "scale_y": 2.0}
    frame = apply("Landmarks2TransformMatrix", LANDMARKS, subset_idxs=[0, 1, 2, 3], **options)
    want = CENTRE - 2 * (CORNERS - CENTRE)
    np.testing.assert_allclose(apply("TransformLandmarks", crop_corners(8, 4), frame)[0], want, atol=1e-4)


def test_version_1_frames_between_the_first_and_last_pixels():
    sizes = {"input_hw": [26, 51], "output_hw": [5, 9], "landmarks_range": 100, "bbox_size_multiplier": 1.0}
    frame = apply("Landmarks2TransformMatrix", LANDMARKS.reshape(1, 1, 1, 12), subset=[0, 1, 2, 3], **sizes, **LINE)
    found = apply("TransformLandmarks", crop_corners(8, 4).reshape(1, 1, 1, 8), frame, dimensions=2)
    np.testing.assert_allclose(found.reshape(4, 2), CORNERS * [0.5, 0.25], atol=1e-4)


def test_version_1_scales_the_shift_and_keeps_depth():
    frame = np.float32([[[2, 0, 9, 1], [0, 3, 9, 2], [0, 0, 1, 0], [0, 0, 0, 1]]])
    found = apply("TransformLandmarks", np.float32([[[[1, 1, 5]]]]), frame, dimensions=3, scale=10.0)
    assert found.ravel().tolist() == [12, 23, 5]


@pytest.mark.parametrize(
    ("name", "options", "centre"),
    [
        ("TransformTensor", {"output_size": [6, 7]}, 0),
        ("TransformTensorBilinear", {"output_height": 6, "output_width": 7}, 0.5),
    ],
)
def test_a_crop_of_an_image_of_coordinates_holds_the_mapped_coordinates(name, options, centre):
    image = np.indices((8, 9), np.float32)[::-1].transpose(1, 2, 0)[None].repeat(2, axis=0)
    frames = np.tile(np.eye(4, dtype=np.float32), (2, 1, 1))
    frames[0, :2] = [[1.25, -0.5, 0, 1.3], [0.25, 1.5, 0, -0.7]]
    pixels = np.indices((6, 7))[::-1].transpose(1, 2, 0) + centre
    mapped = np.stack([pixels @ frame[:2, :2].T + frame[:2, 3] - centre for frame in frames])
    inside = ((mapped >= 0) & (mapped <= [8, 7])).all(axis=-1, keepdims=True)
    assert 0 < inside[0].mean() < 1
    np.testing.assert_allclose(apply(name, image, frames, **options), mapped * inside, atol=1e-5)


@pytest.mark.parametrize("index", [-1, 4])
def test_a_landmark_that_is_not_there_is_refused(index):
    with pytest.raises(OpError, match=r"outside 0\.\.3"):
        apply("Landmarks2TransformMatrix", LANDMARKS, subset_idxs=[0, index], **FRAMING)


def test_the_attention_model_finds_the_same_face_as_the_plain_one(shared):
    with Image.open(shared / "samples/astronaut.png") as photo:
        face = np.asarray(photo.convert("RGB"), np.float32)[None, 25:217, 130:322] / 255
    plain = run(litert, (shared / "models/mediapipe_face_landmark_f16.tflite").read_bytes(), [face])[0]
    plain = plain.reshape(468, 3)[:, :2]
    model = (shared / "models/mediapipe_face_landmark_attention_f16.tflite").read_bytes()
    mesh, *refined, _ = run(flatlite, model, [face])
    mesh = mesh.reshape(468, 3)[:, :2]
    lips, left_eye, right_eye, left_iris, right_iris = (points.reshape(-1, 2) for points in refined)

    def distance(a, b):
        return np.linalg.norm(a - b, axis=-1).mean()

    assert distance(mesh, plain) < 4
    # Each part refines the landmarks that frame it, in their order; an eye's first 16 are its outline.
    operators = read_model(model).subgraphs[0].operators
    subsets = [list(op.options["subset_idxs"]) for op in operators if op.name == "Landmarks2TransformMatrix"]
    for part, subset in zip((lips, left_eye, right_eye), subsets, strict=True):
        assert distance(part, mesh[subset]) < 2
    for iris, subset in zip((left_iris, right_iris), subsets[1:], strict=True):
        outline = mesh[subset[:16]]
        assert (outline.min(axis=0) < iris[0]).all()
        assert (iris[0] < outline.max(axis=0)).all()
