"""Models inside bundles and C source, and models that were compiled for another device."""

import io
import pickle
import zipfile
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import flatlite
from flatlite import Interpreter, ModelBuilder, ModelError
from flatlite.schema import read_model, source
from tests.support.small_models import chain, floats, load, one_op

MODEL, OTHER = chain().build(), one_op("NEG", [1, 3]).build()
HEX = ", ".join(f"{byte:#04x}" for byte in MODEL)


def bundle(files, method=zipfile.ZIP_STORED):
    with zipfile.ZipFile(file := io.BytesIO(), "w", method) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return b"\0\0" + file.getvalue()


def c_array(items=HEX, name="model"):
    return f"unsigned char {name}[] = {{\n{items}\n}};\nunsigned int {name}_len = {len(MODEL)};\n"


def answer(interpreter):
    return interpreter.run(floats([1, 2, 3]))["y"].tolist()


CONTAINERS = {
    "stored": bundle({"labels.txt": b"cat", "detector.tflite": MODEL}),
    "deflated": bundle({"TF_LITE_PREFILL_DECODE": MODEL}, zipfile.ZIP_DEFLATED),
    "nested": bundle({"inner.task": bundle({"m.tflite": MODEL})}),
    "xxd": c_array(),
    "utf-16": c_array().replace("\n", "\r\n").encode("utf-16"),
    "decimal and signed": c_array(",".join(str((byte ^ 128) - 128) for byte in MODEL) + ","),
    "octal and cast": c_array(", ".join(f"(uint8_t) 0{byte:o}U" for byte in MODEL)),
    "capitals": "\ufeff" + c_array(HEX.upper()),
    "string": "const char model[] =\n" + "\n".join(f'"\\x{byte:02x}"' for byte in MODEL) + ";",
    "dressed up": f"""/* © 2024; old[] = {{1, 2}} */
        #include "model.h"  // see https://example.org/{{a}}
        const char *labels[] = {{"yes", "no // }}"}};
        const float means[3] = {{0.5f, 1, 2}};
        extern const unsigned char g_model[];
        alignas(16) const uint8_t g_model[{len(MODEL)}] __attribute__((aligned(4))) PROGMEM =
        {{ {HEX.replace(", ", ", /* 0x00, */ // 1,2" + chr(10), 20)} }};""",
}
CONTAINERS = {kind: x.encode() if isinstance(x, str) else x for kind, x in CONTAINERS.items()}


@pytest.mark.parametrize("kind", CONTAINERS)
def test_the_one_model_inside_is_opened(kind, tmp_path):
    (path := tmp_path / "model").write_bytes(content := CONTAINERS[kind])
    for interpreter in Interpreter(path), load(content), pickle.loads(pickle.dumps(Interpreter(path))):
        assert answer(interpreter) == [[4, 6, 8]]
    assert len(read_model(content).subgraphs[0].operators) == 2


@pytest.mark.parametrize("is_mapped", [False, True])
@pytest.mark.parametrize(
    ("content", "first", "second"),
    [
        (bundle({"a.tflite": MODEL, "in.task": bundle({"b.tflite": OTHER})}), "a.tflite", "in.task/b.tflite"),
        ((c_array(name="a") + c_array(", ".join(map(str, OTHER)), "b")).encode(), "a", "b"),
    ],
    ids=["bundle", "C"],
)
def test_one_of_several_is_chosen_by_its_path(content, first, second, is_mapped, tmp_path, monkeypatch):
    monkeypatch.setattr(source, "MAX_READ_BYTES", 0 if is_mapped else 2**20)
    (path := tmp_path / "models").write_bytes(content)
    with pytest.raises(ModelError, match=f"holds 2 models: '{first}', '{second}'; choose one .*models/{first}'"):
        Interpreter(path)
    with pytest.raises(ModelError, match=f"has no model 'c', only '{first}'"):
        Interpreter(path / "c")
    assert answer(Interpreter(path / first.upper())) == [[4, 6, 8]]
    assert answer(Interpreter(path / second)) == [[-1, -2, -3]]


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (b"extern const unsigned char model[];", "nor a bundle or C source that defines one"),
        (bundle({"labels.txt": b"cat"}), "nor a bundle"),
        (CONTAINERS["stored"][:-30], "the bundle is damaged"),
        (c_array().encode()[:500], "no closing brace"),
        (c_array(f"{HEX}, 0x100").encode(), f"item {len(MODEL):,} of the array 'model' is '0x100'"),
        (bundle({"a": bundle({"b": bundle({"c": bundle({"m": MODEL})})})}), "nested more than 3 deep"),
    ],
    ids=range(6),
)
def test_what_holds_no_model_says_why(content, problem):
    with pytest.raises(ModelError, match=problem):
        load(content)


def test_a_bundle_that_swells_is_refused_unopened():
    content = bundle({"m.tflite": MODEL + bytes(2**22)}, zipfile.ZIP_DEFLATED)
    with pytest.raises(flatlite.LimitError, match="expanded_bytes"):
        load(content, limits=flatlite.Limits(expanded_bytes=2**20))


@pytest.mark.filterwarnings("error")
@settings(max_examples=30 * settings().max_examples)
@given(st.sampled_from(list(CONTAINERS)), st.randoms(use_true_random=False))
def test_a_damaged_container_gives_a_model_or_our_own_error(kind, random):
    content = bytearray(CONTAINERS[kind])
    for _ in range(random.randint(1, 4)):
        at = random.choice([random.randrange(120), -random.randrange(1, 150), random.randrange(len(content))])
        content[at : at + random.choice([1, 1, 1, 9])] = [random.choice([*b'\0\xff"\\{}[]/*,', random.randrange(256)])]
    with suppress(flatlite.FlatliteError):
        assert read_model(content).subgraphs


@pytest.mark.parametrize("name", ["edgetpu-custom-op", "ethos-u", "DISPATCH_OP"])
def test_a_model_for_an_accelerator_can_be_looked_at(name):
    b = ModelBuilder()
    inputs = [b.tensor((64,), np.uint8, name="scratch"), b.input("x", (4,), np.int8)]
    b.output(b.custom(name, inputs, b.tensor((4,), np.int8), options=b"opaque"))
    interpreter = load(b, allocate=False)
    assert interpreter.get_input_details()[0]["shape"].tolist() == [4]
    with pytest.raises(flatlite.OpError, match=r"compiled for .* from before that compiler"):
        interpreter.allocate_tensors()
