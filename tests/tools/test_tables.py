"""CSV, JSON and label files as people save them."""

import io
from pathlib import Path

import numpy as np
import pytest

from flatlite import ModelBuilder

CLEAN = "1.5,2,-3\n4,0.25,6\n"
LABELS = "cat\ndog, hound\nélan\n"


def save(name, content):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


@pytest.mark.parametrize(
    ("name", "content"),
    [
        *(("x.csv", CLEAN.replace(",", mark)) for mark in (",", ";", "\t", "|", "  ", ", ", " ; ")),
        *(("x.CSV", CLEAN.replace("\n", end)) for end in ("\r\n", "\r", "\n\n", "\n,,\n", ",\n")),
        ("x.csv", CLEAN.encode("utf-8-sig")),
        ("x.txt", CLEAN.replace(",", "\t").encode("utf-16")),
        ("x.csv", ("größe,b,c\n" + CLEAN).encode("cp1252")),
        ("x.csv", "Readings; site 4, 2024\n\na,b,c\n" + CLEAN),
        ("x.csv", "Readings,2024,\na,b,c\n" + CLEAN),
        ("x.csv", "# exported\n" + CLEAN + "# end"),
        ("x.csv", "sep=;\na;b;c\n1,5;2;-3\n4;0,25;6\n"),
        ("x.csv", '"1,5","2","-3"\n"4","0,25","6"\n'),
        ("x.csv", ",0,1,2\n0,1.5,2,-3\n1,4,0.25,6\n"),
        ("x.csv", ",a,b,c\n,1.5,2,−3\n,4,2.5E-1,+6\n"),
        ("x.csv", "id,a,b,c,note\nfirst,1.5,2,-3,\nsecond,4,0.25,6,checked\n"),
        ("x.csv", "id,a,b,c\nfirst,1.5,2,-3\nsecond,4,0.25,6\n"),
        ("x.csv", "a,b,empty,c,last\n1.5,2,,-3,\n4,0.25,,6,\n"),
        ("x.csv", "1.5;;2;-3\n4;;0.25;6\n"),
        ("x.csv", "name,5min,1x2,c\n#ff0000,1.5,2,-3\n# 2,4,0.25,6\n"),
        ("x.csv", "PassengerId,day,a,b,c\n7,2024-01-31,1.5,2,-3\n9,2024-02-01,4,0.25,6\n"),
        ("x.csv", "#,a,b,c\n1,1.5,2,-3\n2,4,0.25,6\n"),
        ("x.csv", "```\n| a | b | c |\n|---|--:|---|\n| 1.5 | 2 | -3 |\n| 4 | 0.25 | 6 |\n```\n"),
        ("x.txt", "   a     b   c\n 1.5     2  -3\n   4  0.25   6\n"),
        ("x.csv", "Wert\n1,5\n2\n-3\n4\n0,25\n6\n\n\n"),
        ("x.json", "[1.5, 2, -3]\n[4, 0.25, 6]\n"),
        ("x.json", '[{"x": [1.5, 2, -3], "id": 1}, {"id": 2, "x": [4, 0.25, 6]}]'),
        ("x.csv", 'Site 4; north\na,b,c,note\n1.5,2,-3,"x; y"\n4,0.25,6,ok\n'),
        ("x.csv", "one value\n1.5\n2\n-3\n4\n.25\n6"),
        ("x.json", "[[1.5, 2, -3],\r\n[4, 0.25, 6]]".encode("utf-8-sig")),
        ("x.json", '{"X": [["1.5", 2, -3], [4, 0.25, 6]], "note": "hello"}'.encode("utf-16")),
        ("x.jsonl", "[1.5, 2, -3]\r[4, 0.25, 6]\r"),
        ("x.jsonl", "[\n[1.5, 2, -3],\n[4, 0.25, 6]\n]"),
        ("x.jsonl", "[1.5, 2, -3]\r\n\r\n[4, 0.25, 6]\r\n"),
    ],
)
def test_numbers(cli, echo, name, content):
    assert cli("run", echo((2, 3)), save(name, content), "--json").json == {"x": [[1.5, 2, -3], [4, 0.25, 6]]}


@pytest.mark.parametrize(
    "content",
    [
        '"1,204.5",2000,-1234567\n',
        '"1,204.5","2,000","-1,234,567"\n',
        "1.204,5;2.000;-1.234.567\n",
        "1 204,5\t2\u202f000\t-1'234'567\n",
        "weight\n1,204.5\n2000\n-1234567\n",
    ],
)
def test_grouped_digits(cli, echo, content):
    assert cli("run", echo((1, 3)), save("x.csv", content), "--json").json == {"x": [[1204.5, 2000, -1234567]]}


@pytest.mark.parametrize(
    "row", ["cm,kg", "[mm],(none)", "-,-", "(1.5),(2)", "$1,$2", "missing,missing", "# pause", "#1,2", "1,2,3"]
)
@pytest.mark.parametrize(("above", "line"), [("", 2), ("1,5\n", 3)])
def test_no_row_under_the_header_is_skipped(cli, difference, row, above, line):
    assert f"line {line}" in cli("run", difference, save("x.csv", f"b,a\n{above}{row}\n1,5\n2,9\n")).error


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("x.csv", "", "no row of numbers"),
        ("x.csv", "1,2,x\n" + CLEAN, "line 1, column 3: 'x' is not a number"),
        ("x.csv", "1.O\n2\n", "line 1, column 1: '1.O'"),
        ("x.csv", "N/A\n2\n", "line 1, column 1: 'N/A'"),
        ("x.csv", "1,2,3\n#N/A,5,6\n", "line 2, column 1: '#N/A'"),
        ("x.csv", "1,2,3\n\n4,,6\n", "line 3, column 2: the cell is empty"),
        ("x.csv", "1,2,3\n4,5\n", "line 2 ends after 2 of 3 values"),
        ("x.csv", "a,b,c\n1,2,\n4,5,6\n", "line 2, column 3: the cell is empty"),
        ("x.csv", "a,b,c\n1,2,\n4,5,\n", "shape [2, 2]; read 2 of 3 columns"),
        ("x.csv", "a\n1\n\n2\n", "line 3, column 1: the cell is empty"),
        ("x.csv", 'a\n1\n2\n""\n', "line 4, column 1: the cell is empty"),
        ("x.csv", 'a,b,c,note\n1,2,3,"odd\n4,5,6,ok\n', "line 2 is not CSV"),
        ("x.csv", 'a,b,c,note\n1,2,3,"odd\n4,5,6,ok\n7,8,9,"odd\n', "line 2 is not CSV"),
        ("x.csv", "id,smoker,a,b\n101,yes,5.5,3.5\n107,no,4.5,3\n", "if any of id, smoker is one"),
        ("x.csv", "id,a,b,c\n1,1,2,3\nTotal,1,2,3\n", "line 3 is a row of totals"),
        ("x.csv", "user_id,a,b\n101,5.5,3.5\n107,4.5,3\n", "if any of user_id is one"),
        ("x.csv", "patient,smoker,a,b\n101,yes,5.5,3.5\n102,no,4.5,3\n", "patient counts the rows"),
        ("x.jsonl", '{"x": [1,2,3]}\n\n{"y": [4,5,6]}', "line 3: a record has no 'x'"),
        ("x.csv", "a,b,c\n1,2,x\n4,5,6\n", "line 2, column 3: 'x'"),
        ("x.csv", "a,b,c\nx,2\n4,5,6\n", "line 2, column 1: 'x'"),
        ("x.csv", "1,234;2;3\n4;5;6\n", "decimals or thousands"),
        ("x.csv", "1.234;2,5;3.5\n4;5;6\n", "the point in '1.234' could mark decimals or thousands"),
        ("x.csv", "1,23.5;2;3\n4;5;6\n", "line 1, column 1: '1,23.5' is not a number"),
        ("x.csv", "0,1,2\n" + CLEAN, "could be a header or values"),
        ("x.json", "[[1,2,3],\n[4,5,6],]", "line 2"),
        ("x.json", "[[1,2,3],[4,5]]", "different lengths"),
        ("x.json", "[[1,2,3],[4,null,6]]", "null at [1, 1]"),
        ("x.json", '{"x": 1, "x": 2}', "appears twice"),
        ("x.json", '{"p": 1, "q": 2}', "it holds ['p', 'q']"),
        pytest.param("x.json", "[" * 100_000, "nested too deeply", id="deep"),
        pytest.param("x.json", "[" * 70 + "]" * 70, "array", id="many axes"),
        pytest.param("x.json", "1" * 5000, "integer", id="long"),
    ],
)
def test_unclear_numbers(cli, echo, name, content, cause):
    assert cause in cli("run", echo((2, 3)), save(name, content)).error


@pytest.mark.parametrize(
    ("name", "content"),
    [
        *(("l.txt", LABELS.replace("\n", end)) for end in ("\n", "\r\n", "\r", "\n\n", " \n")),
        *(("l.txt", LABELS.encode(encoding)) for encoding in ("utf-8-sig", "utf-16", "cp1252")),
        *(("l.txt", top + LABELS) for top in ("background\n", "__Background__\n", "\n", "Pets\n\nLabel\n", "# pets\n")),
        ("l.txt", "Pets\n0 cat\n2: élan\n1\tdog, hound\n"),
        ("l.txt", "1. cat\n2. dog, hound\n3. élan\n"),
        ("l.csv", 'index,mid,display_name\n0,/m/1,cat\n1,/m/2,"dog, hound"\n2,/m/3,élan\n'),
        ("l.CSV", "Name;Id\ncat;0\ndog, hound;1\n;\nélan;2\n"),
        ("l.csv", 'label,note\ncat,ok\n"dog,\nhound",ok\nélan,ok\n'),
        ("l.csv", LABELS),
        ("l.json", '{"dog, hound": 1, "cat": 0, "élan": 2}'),
        ("l.json", '["cat", "dog, hound", "élan"]'),
        ("l.json", '{"id2label": {"2": "élan", "0": "cat", "1": "dog, hound"}}'),
    ],
)
def test_labels(cli, echo, name, content):
    best = cli("run", echo((1, 3)), "[2,1,3]", "--labels", save(name, content), "--json").json["x"]
    assert [tuple(entry.values()) for entry in best] == [(2, "élan", 3), (0, "cat", 2), (1, "dog, hound", 1)]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("My pets\n" + LABELS, "has 4 labels, starting with 'My pets', but the model has 3 classes"),
        ("cat\n\ndog\n", "has 2 labels"),
        ("0 cat\n1 dog\n1 elk\n", "two labels have the number 1"),
        ("\n", "no labels"),
    ],
)
def test_unclear_labels(cli, echo, content, cause):
    assert cause in cli("run", echo((1, 3)), "[2,1,3]", "--labels", save("l.txt", content)).error


def test_a_table_with_two_columns_of_names(cli, echo):
    labels = save("l.csv", "cat,chat\ndog,chien\n")
    assert "2 columns could hold the names" in cli("run", echo((1, 2)), "[2,1]", "--labels", labels).error


def test_top_of_a_batch_and_of_a_map(cli, echo):
    batch = cli("run", echo((1, 2)), "[[1,2],[4,3]]", "--top", 1, "--json").json["x"]
    assert batch == [[{"index": 1, "label": None, "score": 2}], [{"index": 0, "label": None, "score": 4}]]
    labels = save("l.txt", "sky\nsea\n")
    shares = cli("run", echo((1, 2, 2, 2)), "[0,1,0,1,1,0,0,1]", "--labels", labels, "--json").json["x"]
    assert [(entry["label"], entry["share"]) for entry in shares] == [("sea", 0.75), ("sky", 0.25)]


def test_strings_go_in_as_text_and_come_out_escaped(cli):
    builder = ModelBuilder()
    builder.output(builder.op("RESHAPE", [builder.input("x", [-1], object), np.int32([-1])]))
    model = save("echo.tflite", builder.build())
    for given, expected in [
        ('"The fox"', ["The fox"]),
        (save("x.txt", "One, 2\r\nélan\n"), ["One, 2", "élan"]),
        (save("x.bin", b"\xff\n\0"), ["\\xff\n\0"]),
    ]:
        assert list(cli("run", model, given, "--json").json.values()) == [expected]
    assert r"['\x1b[2J\u202e']" in cli("run", model, r'"\u001b[2J\u202e"').out


@pytest.mark.parametrize(
    "names",
    [
        ["1 star", "2 stars", "3 stars"],
        ["0 stars", "1 star", "2 stars"],
        ["0 Sterne", "1 Stern", "2 Sterne"],
        ["1 day", "2 weeks", "3 months"],
        ["0 to 9", "10 to 19", "20 or more"],
        ["0,5 l", "1,0 l", "2,0 l"],
        ["#ff0000", "white", "#00ff00"],
    ],
)
@pytest.mark.parametrize("name", ["l.txt", "l.tsv"])
def test_a_label_is_never_cut(cli, echo, name, names):
    top = "id\tlabel\n" * (name == "l.tsv")
    lines = [f"{index}\t{label}" if top else label for index, label in enumerate(names)]
    best = cli("run", echo((1, 3)), "[3,2,1]", "--labels", save(name, top + "\n".join(lines)), "--json").json["x"]
    assert [entry["label"] for entry in best] == names


@pytest.mark.parametrize(
    ("content", "texts"),
    [
        ('review\n"Fine, ""great"" even"\n"two\nlines"\n', ['Fine, "great" even', "two\nlines"]),
        ("x\n# one, two\n\n 3 \n", ["# one, two", "", " 3 "]),
        ("id;stars;body\n1;5;good, cheap\n2;1;bad\n", ["good, cheap", "bad"]),
        ('id, review\n1, "good, cheap"\n2, bad\n', ["good, cheap", "bad"]),
        ("who,x\nann,good\nbob,bad\n", ["good", "bad"]),
        ("It was good\nbad\n5\n", ["It was good", "bad", "5"]),
    ],
)
def test_a_string_input_reads_csv_as_csv(cli, echo, content, texts):
    assert cli("run", echo((1,), object), save("x.csv", content), "--json").json == {"x": texts}


def test_a_string_input_reads_text_as_text(cli, echo):
    lines = ['[laughs] "Fine, ""great"""', "", "# 2"]
    assert cli("run", echo((1,), object), save("x.txt", "\n".join(lines)), "--json").json == {"x": lines}
    unclear = save("x.csv", "opinion\nvery good\nvery bad\n")
    assert "could be a header or text" in cli("run", echo((1,), object), unclear).error


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("x.jsonl", '{"age": 31, "income": 100}\n{"income": 200, "age": 45, "id": 2}\n'),
        ("x.json", '[{"age": 31, "income": 100},\n{"income": 200, "age": 45}]'),
        ("x.csv", "id,Age,height,income\n1,31,?,100\n2,45,1.8,200\n"),
    ],
)
@pytest.mark.parametrize("mode", ["--each", "--stream"])
def test_records_reach_the_inputs_that_they_name(cli, name, content, mode):
    builder = ModelBuilder()
    builder.output(builder.op("SUB", [builder.input("income", (1, 1)), builder.input("age", (1, 1))]))
    lines = cli("run", save("m.tflite", builder.build()), save(name, content), mode).out.splitlines()
    assert lines[1:] == ["0,69.0", "1,155.0"]


@pytest.mark.parametrize("name", ["x.csv", "x.jsonl"])
def test_each_reports_a_bad_row_and_goes_on(cli, echo, name):
    line = "{}\n" if name == "x.csv" else "[{}]\n"
    ended = cli("run", echo((1, 2)), save(name, "".join(map(line.format, ["1,2", "3,x", "5,6"]))), "--each")
    assert (ended.code, ended.out.splitlines()[1:]) == (3, ["0,1.0,2.0", "2,5.0,6.0"])
    assert f"row 1: {name}: " in ended.err
    assert "line 2" in ended.err


@pytest.mark.parametrize("mode", ["--each", "--stream"])
@pytest.mark.parametrize("name", ["x.csv", "x.jsonl", "x.npy", "x.bin"])
def test_a_long_file_gives_every_row(cli, echo, name, mode):
    rows = np.arange(3000, dtype=np.float32).reshape(-1, 100)
    np.save("x.npy", rows)
    np.savetxt("x.csv", rows, "%d", ",")
    rows.tofile("x.bin")
    save("x.jsonl", "\n".join(map(str, rows.tolist())))
    found = np.loadtxt(io.StringIO(cli("run", echo((1, 100)), name, mode).out), delimiter=",", skiprows=1)
    assert found[:, 1:].tolist() == rows.tolist()
