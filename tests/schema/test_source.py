import os

import pytest

from flatlite.base.errors import ModelError
from flatlite.schema import read_model
from flatlite.schema.source import ModelSource
from tests.support.litert_schema import add_model, pack

LARGE = 9 * 2**20


@pytest.fixture
def large(tmp_path):
    path = tmp_path / "large.tflite"
    path.write_bytes(b"\0\0\0\0TFL3".ljust(LARGE, b"\7"))
    os.utime(path, (0, 0))
    return path


def test_only_mutable_content_is_copied():
    fixed, mutable = b"abcdTFL3", bytearray(b"abcdTFL3")
    source = ModelSource.from_content(memoryview(mutable).toreadonly())
    mutable[0] = 0
    assert source.data == b"abcdTFL3"
    assert ModelSource.from_content(fixed).data.obj is fixed


@pytest.mark.parametrize(("name", "message"), [("missing", "No such file"), ("", "directory"), ("empty", "is empty")])
def test_unusable_paths(tmp_path, name, message):
    (tmp_path / "empty").touch()
    with pytest.raises(ModelError, match=message):
        ModelSource.from_path(tmp_path / name)


@pytest.mark.parametrize(("size", "message"), [(10, "truncated"), (LARGE, "overwritten")])
def test_a_mapped_file_that_changes_in_place_is_noticed(large, size, message):
    source = ModelSource.from_path(large)
    source.check()
    large.write_bytes(bytes(size))
    with pytest.raises(ModelError, match=message):
        source.check()


def test_replacing_deleting_and_releasing_are_harmless(large):
    source = ModelSource.from_path(large)
    large.with_suffix(".new").write_bytes(b"new")
    large.with_suffix(".new").replace(large)
    large.unlink()
    source.release()
    source.check()
    assert source.data[-1] == 7


def test_weights_may_lie_past_4_gb(tmp_path):
    model = add_model()
    weights = model.buffers[1].data.tobytes()
    vars(model.buffers[1]).update(data=None, offset=2**32, size=len(weights))
    with open(tmp_path / "huge.tflite", "wb") as file:
        file.write(pack(model))
        file.seek(2**32)  # a hole, which takes no disk
        file.write(weights)
    source = ModelSource.from_path(tmp_path / "huge.tflite")
    assert read_model(source.data).subgraphs[0].tensors[1].array().tobytes() == weights
