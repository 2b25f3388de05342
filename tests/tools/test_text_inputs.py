"""Plain text for a model whose metadata has a tokeniser. The models give back the ids that they were fed."""

import io
import json
import zipfile
from pathlib import Path

import numpy as np
import pytest

from flatlite import Interpreter, ModelBuilder
from flatlite.data.conversion import ConversionOptions, Numbers
from flatlite.data.ports import Endpoint
from flatlite.predict.inputs import Given, takes_text, to_feeds
from tests.schema.test_metadata import flatbuffer

WORDS = "<PAD> 0\n<START> 1\n<UNKNOWN> 2\ngood 3\nbad 4\nfilm 5\nit's 6\n"
PIECES = "\n".join(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "un", "##able", "##a", "film", "!", "中", "é"])
FILE = [{0: "vocabulary"}]


def save(builder, subgraph_metadata, vocabulary):
    builder.metadata("TFLITE_METADATA", flatbuffer({3: [subgraph_metadata]}))
    builder.save("m.tflite")
    with zipfile.ZipFile("m.tflite", "a") as archive:
        archive.writestr("vocabulary", vocabulary)
    return "m.tflite"


def regex_model(vocabulary=WORDS, pattern=r"[^\w']+", classifies=False):
    """It takes five ids. As a classifier, it gives class 0 if the first word is "good", and 1 if it is "bad"."""
    b = ModelBuilder()
    result = b.input("ids", (1, 5), np.int32)
    if classifies:
        first = b.op("GATHER", [result, np.int32(1)], b.tensor((1,), np.int32), axis=1)
        result = b.op("GATHER", [np.eye(7, 2, -3, np.float32), first], b.tensor((1, 2), name="scores"))
    b.output(result)
    return save(b, {2: [{4: [{0: 6, 1: {0: pattern, 1: FILE}}]}]}, vocabulary)


def bert_model(vocabulary=PIECES, unit=4, names=("mask", "segment_ids", "ids"), length=8):
    b = ModelBuilder()
    b.output(*[b.input(name, (1, length), np.int32) for name in "abc"])
    return save(b, {2: [{0: name} for name in names], 5: [{0: unit, 1: {0: FILE}}]}, vocabulary)


def fed(model, text):
    """What each input gets for a text, and the notes."""
    endpoint, notes = Endpoint(Interpreter(model), None, []), []
    assert takes_text(endpoint)
    given = {endpoint.inputs[0]: Given("the text", Numbers(np.array(text), is_text=True))}
    (feed,) = to_feeds(given, endpoint, ConversionOptions(), notes)
    return {port.name: array.tolist() for port, array in feed.items()}, "\n".join(notes)


@pytest.mark.parametrize(
    ("text", "ids", "note"),
    [
        ("it's good, film!", [1, 6, 3, 5, 0], "tokenised"),
        ("Good film", [1, 2, 5, 0, 0], "not in the vocabulary"),
        ("", [1, 0, 0, 0, 0], "tokenised"),
        ("bad " * 4, [1, 4, 4, 4, 4], "tokenised"),
        ("bad " * 5, [1, 4, 4, 4, 4], "cut to its first 4 tokens"),
    ],
)
def test_regex_tokenizer(cli, text, ids, note):
    feed, notes = fed(regex_model(), text)
    assert feed == {"ids": [ids]}
    assert note in notes
    assert ("cut" in notes) == ("cut" in note)


def test_the_start_token_is_optional(cli):
    assert fed(regex_model("<PAD> 7\r\n<UNKNOWN> 8\r\nbad 9\r\n"), "bad x")[0] == {"ids": [[9, 8, 7, 7, 7]]}


@pytest.mark.parametrize(
    ("text", "ids"),
    [("UNable film!", [4, 5, 7, 8]), ("unx é中film", [1, 10, 9, 7]), ("un" + "a" * 99, [1]), ("! " * 9, [8] * 6)],
)
def test_word_pieces_fill_berts_three_inputs(cli, text, ids):
    padding = [0] * (6 - len(ids))
    mask = [1] * (len(ids) + 2) + padding
    assert fed(bert_model(), text)[0] == {"a": [mask], "b": [[0] * 8], "c": [[2, *ids, 3, *padding]]}


def test_an_input_of_any_length_gets_the_texts_own(cli):
    assert fed(bert_model(length=-1), "film")[0] == {"a": [[1, 1, 1]], "b": [[0, 0, 0]], "c": [[2, 7, 3]]}


def test_sentencepiece(cli):
    library = pytest.importorskip("sentencepiece")
    proto = io.BytesIO()
    options = {"model_type": "char", "control_symbols": ["[CLS]", "[SEP]"], "minloglevel": 2}
    library.SentencePieceTrainer.train(sentence_iterator=iter(["a film"]), model_writer=proto, **options)
    pieces = ["[CLS]", "▁", *"film", "[SEP]"]
    ids = library.SentencePieceProcessor(model_proto=proto.getvalue()).piece_to_id(pieces)
    assert fed(bert_model(proto.getvalue(), unit=5), "Film")[0]["c"] == [[*ids, 0]]


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda: regex_model(""), "not attached"),
        (lambda: regex_model("<PAD> 0\n"), "no <UNKNOWN>"),
        (lambda: regex_model("good\n"), "no word and id"),
        (lambda: regex_model(pattern=r"(a)\1"), "RE2 refuses"),
        (lambda: bert_model(names="xyz"), "does not say which"),
        (lambda: bert_model(length=2), "no room"),
    ],
)
def test_a_tokenizer_that_cannot_work_is_refused(cli, model, message):
    assert message in cli("run", model(), '"film"').error


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("x.txt", "good, film\nbad\n"),
        ("x.csv", 'text\n"good, film"\nbad\n'),
        ("x.json", '["good, film", "bad"]'),
        ("x.jsonl", '"good, film"\n"bad"\n'),
        ("x.json", "[[1,3,5,0,0], [1,4,0,0,0]]"),
        ("x.csv", "a,b,c,d,e\n1,3,5,0,0\n1,4,0,0,0\n"),
    ],
)
def test_files_of_texts_or_of_ids(cli, name, content):
    Path(name).write_text(content)
    rows = [[1, 3, 5, 0, 0], [1, 4, 0, 0, 0]]
    assert cli("run", regex_model(), name, "--json").json == {"ids": rows}
    for mode in "--each", "--stream":
        ended = cli("run", "m.tflite", name, mode, "--json")
        assert [json.loads(line)["outputs"]["ids"][0] for line in ended.out.splitlines()] == rows, ended.err


def test_one_text_serves_bert_in_every_command(cli):
    assert cli("run", bert_model(), '"2024"', "--json").json["c"] == [[2, 1, 3, 0, 0, 0, 0, 0]]
    Path("x.txt").write_text("film\nun\n")
    for mode in "--each", "--stream":
        ended = cli("run", "m.tflite", "x.txt", mode, "--json")
        assert [json.loads(line)["outputs"]["c"][0][1] for line in ended.out.splitlines()] == [7, 4], ended.err
    assert cli("compare", "m.tflite", '"film"').code == 0


def test_text_without_quotes_gets_advice(cli):
    assert "double quotes" in cli("run", regex_model(), "good film").error


def test_eval_on_a_table_and_on_a_folder(cli):
    model = regex_model(classifies=True)
    Path("t.csv").write_text('review,sentiment\n"good, film",0\nbad film,1\ngood,1\nbad,1\n')
    assert cli("eval", model, "t.csv", "--json").json["top1"] == 0.75
    for label, text in enumerate(["good\n\nfilm\n10\n", "bad film"]):
        Path(f"data/{label}").mkdir(parents=True)
        Path(f"data/{label}/a.txt").write_text(text)
    assert cli("eval", model, "data", "--json").json["top1"] == 1
