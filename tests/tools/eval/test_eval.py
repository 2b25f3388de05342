import io
import json
import os
import subprocess
import sys
import tracemalloc
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image

from flatlite import ModelBuilder
from tests.support.guides import DOCS

EXAMPLES = DOCS.parent / "examples"
PETS = ["tabby cat", "dog, hound", "Élan"]
SCORES = np.float32([[3, 1, 2], [1, 3, 2], [1, 2, 3.5], [1, 5, 2], [3, 1, 2.5]])
TRUTHS = np.array([0, 1, 2, 0, 2])
CONFUSION = [[0, 0, 1], [0, 1, 1], [1, 1, 1], [2, 0, 1], [2, 2, 1]]


def save(name, content):
    os.makedirs(os.path.dirname(name) or ".", exist_ok=True)
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


def table(row, top="", end="\n"):
    names = np.array(["Tabby_Cat", "HOUND", "élan"])[TRUTHS]
    rows = (row.format(*s, i=i, name=n, truth=t) for i, (s, n, t) in enumerate(zip(SCORES, names, TRUTHS, strict=True)))
    return top + end.join(rows) + end


@pytest.fixture
def pets(cli, echo):
    """Evaluates a model whose scores are its input."""
    model, labels = echo((1, 3)), save("pets.txt", "\n".join(PETS))
    return lambda *arguments: cli("eval", model, *arguments, "--labels", labels, "--json")


@pytest.fixture
def metrics():
    return pytest.importorskip("sklearn.metrics")


def test_the_figures_are_those_of_scikit_learn(cli, echo, metrics):
    random = np.random.default_rng(0)
    truths = random.integers(0, 8, 300)
    scores = np.float32(random.random((300, 8)) + 0.3 * np.eye(8)[truths])
    np.savez("data.npz", scores, truths)
    found = cli("eval", echo((1, 8)), "data.npz", "--json", "--top", 4).json
    best = scores.argmax(axis=1)
    assert found["top1"] == metrics.accuracy_score(truths, best)
    assert found["top5"] == metrics.top_k_accuracy_score(truths, scores, k=5)
    each = [[entry[key] for entry in found["classes"]] for key in ("precision", "recall", "f1", "samples")]
    np.testing.assert_allclose(each, metrics.precision_recall_fscore_support(truths, best))
    matrix = metrics.confusion_matrix(truths, best)
    assert found["confusion"] == [[*pair, matrix[tuple(pair)]] for pair in np.argwhere(matrix).tolist()]
    margins = scores.max(axis=1) - scores[range(300), truths]
    assert [mistake["input"] for mistake in found["worst"]] == np.argsort(-margins)[:4].tolist()


def test_the_digit_example(cli, metrics, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    from make_digits_model import load

    _, (pixels, truths) = load(np.random.default_rng(0))
    np.savez_compressed("digits.npz", x_train=pixels[:5], y_train=truths[:5], x_test=pixels, y_test=truths)
    np.savetxt("digits.csv", np.c_[truths, pixels.reshape(360, -1)], "%d", ",")
    for number, (picture, truth) in enumerate(zip(pixels, truths, strict=True)):
        os.makedirs(f"digits/{truth}", exist_ok=True)
        Image.fromarray(picture[..., 0]).save(f"digits/{truth}/{number}.png")
    for data in "digits", "digits.npz", "digits.csv":
        assert "354 of 360  98.33%" in cli("eval", EXAMPLES / "digits_int8.tflite", data).out


@pytest.mark.parametrize(
    "truths",
    [TRUTHS, TRUTHS[:, None] * 1.0, TRUTHS + 1, np.eye(3)[TRUTHS], np.array([b"TABBY-CAT", b"1_dog", b"2"])[TRUTHS]],
)
def test_arrays(pets, truths):
    np.savez("both.npz", **{"y" if truths.shape == SCORES.shape else "q": truths}, p=np.asfortranarray(SCORES))
    np.savez("named.npz", Labels=truths, features=SCORES, classes=PETS, version=2)
    np.save("x.npy", SCORES.astype(">f4"))
    np.save("y.npy", truths)
    for data in ["both.npz"], ["named.npz"], ["x.npy", "y.npy"]:
        assert pets(*data).json["confusion"] == CONFUSION


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("y.txt", table("{truth}")),
        ("y.txt", table("{name}", "animal\n", "\r\n\r\n")),
        ("y.txt", "0 1 2 0 2"),
        ("y.csv", table("{i};{name}", "Pets\n\nid;Label\n")),
        ("y.csv", "a,b,c\n1,0,0\n0,1,0\n0,0,1\n1,0,0\n0,0,1"),
        ("y.json", "[0, 1, 2, 0, 2]"),
    ],
)
def test_a_file_of_labels(pets, name, content):
    assert pets(save("x.csv", table("{},{},{}")), save(name, content)).json["confusion"] == CONFUSION


@pytest.mark.parametrize(
    "content",
    [
        table("{},{},{},{name}"),
        table("{truth}\t{}\t{}\t{}").encode("utf-16"),
        table("{},{},{},{name}", "a,b,c,species\n").encode("utf-8-sig"),
        table("{i},{},{},{},{truth}", ",0,1,2,label\n"),
        table("{i},{},{},{},{name},seen", "id,x,y,z,Class,note\n"),
        table("{name};{};;{};{}", "Pets, 2024\n\nLabel;a;empty;b;c\n", "\n;;\r\n").replace(".", ","),
        table('{name},"1,00{}","1,00{}","1,00{}"', "label,a,b,c\n"),
    ],
)
def test_tables(pets, content):
    assert pets(save("data.csv", content)).json["confusion"] == CONFUSION


@pytest.mark.parametrize(("encoding", "names"), [("cp1252", "Bär Bör"), ("cp1251", "волк кот"), ("cp932", "犬 猫")])
def test_labels_in_a_windows_code_page_are_never_merged(cli, echo, encoding, names):
    content = "a,b,label\n1,0,{}\n0,1,{}\n".format(*names.split())
    model, labels = echo((1, 2)), save("names.txt", names.replace(" ", "\n"))
    assert cli("eval", model, save("x.csv", content.encode(encoding)), "--labels", labels, "--json").json["top1"] == 1

    np.savez("bytes.npz", x=np.eye(2), labels=["Bär".encode("cp1252"), "Bör".encode("cp1252")])
    assert cli("eval", model, "bytes.npz", "--json").json["confusion"] == [[0, 0, 1], [1, 1, 1]]


def test_a_heading_need_not_be_utf_8(pets):
    content = table("{},{},{},{truth}", "größe,b,c,label\n").encode("cp1252")
    assert pets(save("data.csv", content)).json["confusion"] == CONFUSION


def test_files_in_folders_or_in_a_table(pets):
    for number, (scores, name) in enumerate(zip(SCORES, table("{name}").split(), strict=True)):
        np.save(save(f"set/{name}/{number}.npy", ""), scores)
    save("set/HOUND/Thumbs.db", "")
    save("set/.cache/x", "")
    for data in (
        ["set"],
        [save("set/list.csv", table("{name}/{i}.npy,{name}", "Pets\nfile,breed\n"))],
        ["set", save("list.txt", table("{name}\\{i}.npy {truth}"))],
    ):
        assert pets(*data).json["confusion"] == CONFUSION


def test_a_bad_sample_is_reported_and_the_rest_go_on(pets):
    ended = pets(save("data.csv", table("{},{},{},{name}", "a,b,c,label\n") + "1,x,3,dog\n1,2,3,\nnan,1,1,dog\n"))
    assert (ended.code, json.loads(ended.out)["confusion"], json.loads(ended.out)["failed"]) == (3, CONFUSION, 3)
    for message in "row 5: line 7, column 2: 'x'", "row 6: line 8 has no label", "row 7: a score is NaN":
        assert message in ended.err
    save("set/dog/bad.png", "")
    ended = pets("set", "-o", "out.csv", "--confusion", "out.png")
    assert (ended.code, list(Path().glob("*out*"))) == (1, [])


@pytest.mark.parametrize(
    ("names", "truths", "cause"),
    [
        ("cat dog elk", ["cat", "dgo"], "'dgo' is not one of the model's: the nearest are 'dog'"),
        ("crane Crane elk", ["CRANE"], "could be 'crane' (0) or 'Crane' (1)"),
        ("", ["cat", "dog"], "3 classes with no names, and the data 2"),
        ("", ["c1", "c2", "c10"], "sorted in two ways"),
        ("", ["ant", "Bee", "cow"], "sorted in two ways"),
        ("", [0, 7], "run from 0 to 7"),
        ("a b", [0, 1], "has 2 labels, but the model 3 classes"),
    ],
)
def test_unclear_classes(cli, echo, names, truths, cause):
    np.savez("data.npz", x=SCORES[: len(truths)], y=truths)
    labels = ["--labels", save("l.txt", names.replace(" ", "\n"))] * bool(names)
    assert cause in cli("eval", echo((1, 3)), "data.npz", *labels).error


def test_unclear_data(pets):
    np.save("x.npy", SCORES)
    np.save("y.npy", TRUTHS[:4])
    np.savez("objects.npz", x=SCORES, y=TRUTHS.astype(object))
    save("set/train/a/x.npy", "")
    assert "no labels" in pets("x.npy").error
    assert "4 labels for 5 samples" in pets("x.npy", "y.npy").error
    assert "Python objects" in pets("objects.npz").error
    assert "not classes" in pets("set").error
    Path("t.csv").write_text("1,2,0\n")
    assert "write over" in pets("t.csv", "-o", "t.csv").error
    assert "--column" in pets(save("t.csv", "0,5,5,1\n1,5,5,0\n")).error
    assert pets("t.csv", "--column", 4).json["confusion"] == [[0, 1, 1], [1, 1, 1]]


@pytest.mark.parametrize(
    ("scores", "more"), [([0.1, 0.5, 0.6, 0.4], []), ([-2, 0, 0.3, -1], []), ([0.6, 0.7, 0.9, 0], ["--threshold", 0.8])]
)
def test_one_score(cli, echo, scores, more):
    np.savez("data.npz", x=scores, y=["ham", "Ham", "spam", "spam"])
    ended = cli("eval", echo((1, 1)), "data.npz", "--json", *more)
    assert ended.json["confusion"] == [[0, 0, 2], [1, 0, 1], [1, 1, 1]]
    assert "taken to be 'ham', 'spam'" in ended.err


@pytest.mark.parametrize(("scale", "zero_point"), [(1.0, -128), (1 / 128, 0)])
@pytest.mark.parametrize("data", ["set", "pixels.npz", "codes.npz"])
def test_twins_get_the_same_real_values(cli, data, scale, zero_point):
    for name, coding in ("float", {}), ("int8", {"dtype": np.int8, "scale": scale, "zero_point": zero_point}):
        builder = ModelBuilder()
        builder.output(builder.input("x", (1, 1, 1, 3), **coding))
        builder.save(f"{name}.tflite")
    pixels = np.uint8([[[[200, 30, 100]]]])
    Image.fromarray(pixels[0]).save(save("set/1/a.png", ""))
    np.savez("pixels.npz", x=pixels, y=[1])
    np.savez("codes.npz", x=(pixels - np.int16(128)).astype(np.int8), y=[1])
    for first, second in ("float", "int8"), ("int8", "float"):
        found = cli("eval", f"{first}.tflite", data, "--vs", f"{second}.tflite", "--json").json
        for (mistake,) in found["worst"], found["vs"]["worst"]:
            real = (np.array([200, 30]) - 128 - zero_point) * scale
            assert [mistake["score"], mistake["true_score"]] == pytest.approx(real)


def test_where_two_models_differ(cli, echo):
    builder = ModelBuilder()
    builder.output(builder.op("ADD", [builder.input("other", (1, 3)), np.float32([0, 0, 0.75])]))
    builder.save("other.tflite")
    np.savez("data.npz", x=SCORES, y=TRUTHS)
    arguments = "eval", echo((1, 3)), "data.npz", "--vs", "other.tflite"
    found = cli(*arguments, "--json", "-o", "each.jsonl").json
    assert (found["top1"], found["vs"]["top1"]) == (0.6, 0.8)
    last = json.loads(Path("each.jsonl").read_text().splitlines()[4])
    assert found["differences"] == {"count": 1, "only_model_right": 0, "only_vs_right": 1, "samples": [last]}
    assert (last["predicted_index"], last["vs"]["predicted_index"]) == (0, 2)
    assert "differ on 1 of 5" in cli(*arguments).out


@pytest.mark.parametrize("count", [2, 1000])
def test_one_mistake_shows_in_the_picture(cli, echo, count):
    for name, last in ("right", count - 1), ("wrong", 0):
        np.savez("data.npz", x=np.eye(count, dtype=np.float32)[[*range(count), last]], y=[*range(count), count - 1])
        assert cli("eval", echo((1, count)), "data.npz", "--confusion", "m.png").code == 0
        red, green, _ = np.asarray(Image.open("m.png"), int)[:1100, :1100].T
        assert (np.count_nonzero(red - green > 50) >= 4) == (name == "wrong")


@pytest.mark.parametrize("data", ["data.npz", "data.csv"])
@pytest.mark.slow
def test_memory_does_not_grow(cli, echo, data):
    model, peaks = echo((1, 1024 if data == "data.npz" else 2)), []
    for count in 2, 250, 500:  # of 4 kB each
        np.savez("data.npz", x=np.ones((count, 1024), np.float32), y=np.zeros(count))
        save("data.csv", "label,a,b,remark\n" + f"0,1,2,{'x' * 4096}\n" * count)
        tracemalloc.start()
        assert cli("eval", model, data).code == 0
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < 250 * 4096 / 3


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=30)
@given(st.data())
@pytest.mark.slow
def test_any_file_gives_figures_or_our_own_error(pets, data):
    np.savez(packed := io.BytesIO(), x=SCORES, y=TRUTHS)
    start = data.draw(st.integers(0, len(whole := packed.getvalue())))
    cells = st.sampled_from([*',,,;\n\n\n" #', "1", "0", "2.5", "dog", "label", "y", "a.npy", "kg", "inf"])
    np.save("x.npy", SCORES[:2])
    save("t.csv", "".join(data.draw(st.lists(cells, max_size=30))))
    save("t.npz", whole[:start] + data.draw(st.binary(max_size=2)) + whole[start + 2 :])
    for arguments in ["t.csv"], ["x.npy", "t.csv"], ["t.npz"]:
        assert "error: unexpected" not in pets(*arguments).err


@pytest.mark.skipif(not find_spec("ray"), reason="Ray is not installed")
@pytest.mark.slow
def test_ray_gives_the_same_figures(cli, echo, tmp_path):
    for number, scores in enumerate(np.random.default_rng(0).random((40, 3))):
        np.save(save(f"set/{number % 3}/{number}.npy", ""), scores[: 2 if number == 7 else 3])
    arguments = ["eval", str(model := echo((1, 3))), "set", "--vs", str(model), "--json"]
    command = [sys.executable, "-m", "flatlite", *arguments, "--ray"]
    on_ray = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"HOME": str(tmp_path)})
    assert (on_ray.returncode, on_ray.stdout) == (3, cli(*arguments).out), on_ray.stderr
    assert json.loads(on_ray.stdout)["samples"] == 39
