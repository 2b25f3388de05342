import io
import zipfile

import numpy as np
import pytest

from flatlite.base.errors import LimitError, ModelError
from flatlite.base.limits import Limits
from flatlite.schema import ModelBuilder, read_metadata, read_model
from flatlite.schema.metadata import TensorMetadata
from tests.support.flatbuffer import flatbuffer

SOUND = {0: "sound", 3: {0: 4, 1: {0: 8000, 1: 2}}, 4: [{0: 1, 1: {0: np.float32([0.5]), 1: np.float32([2])}}]}
SCORES = {1: "of each animal", 6: [{0: "readme.txt", 2: 1}, {0: "labels.txt", 2: 2}]}
METADATA = flatbuffer({0: "Animals", 3: [{2: [SOUND], 3: [SCORES]}], 5: "CC0"})


def model_file(metadata=METADATA, labels="cat\r\n\r\ndog\r\n"):
    b = ModelBuilder()
    b.output(b.input("x"), b.input("y"))
    b.metadata("TFLITE_METADATA", metadata)
    file = io.BytesIO(b.build())
    with zipfile.ZipFile(file, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("labels.txt", labels)
    return file.getvalue()


def test_metadata_and_labels():
    metadata = read_metadata(read_model(model_file()))
    assert (metadata.name, metadata.license, metadata.author, *metadata.files) == ("Animals", "CC0", "", "labels.txt")
    assert metadata.inputs == (TensorMetadata("sound", "", (0.5,), (2,), 8000, 2), TensorMetadata())
    assert metadata.outputs[0] == TensorMetadata(description="of each animal", labels=("cat", "", "dog"))


@pytest.mark.parametrize(
    "data",
    [model_file(METADATA[:40]), model_file(b"no metadata"), model_file().replace(b"PK\3\4", b"PK\0\0")],
    ids=["cut", "foreign", "zip"],
)
def test_damage_does_not_stop_the_model_from_loading(data):
    model = read_model(data)
    with pytest.raises(ModelError, match="damaged"):
        read_metadata(model)


@pytest.mark.parametrize(
    "data", [model_file(labels="a" * 5000), model_file(METADATA + bytes(5000))], ids=["zip", "own"]
)
def test_size_is_limited(data):
    with pytest.raises(LimitError, match="metadata_bytes"):
        read_metadata(read_model(data), Limits(metadata_bytes=4096))


def test_real_models(shared):
    found = {path.stem: read_metadata(read_model(path.read_bytes())) for path in shared.glob("models/*.tflite")}
    yamnet, mobilenet = found["yamnet_int8"], found["mobilenet_v1_025_224_f32"]
    assert (yamnet.inputs[0].sample_rate, yamnet.inputs[0].channels) == (16000, 1)
    assert (len(yamnet.outputs[0].labels), yamnet.outputs[0].labels[0]) == (521, "Speech")
    assert (mobilenet.inputs[0].mean, mobilenet.inputs[0].std) == ((127.5,), (127.5,))
    assert any(output.labels_name_values for output in found["ssd_mobilenet_v1_coco_uint8"].outputs)
    assert found["mlperf_kws_int8"].inputs == (TensorMetadata(),)
