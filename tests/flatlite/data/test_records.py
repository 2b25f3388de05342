"""The streaming reader, on random tables, and for what it holds in memory."""

import csv
import io
import random
import tracemalloc

import numpy as np
import pytest

from flatlite import ArgumentError, Interpreter, ModelBuilder
from flatlite.data.ports import Endpoint
from flatlite.data.records import checked, open_records
from flatlite.data.sources import Opener

WORDS = ["cat", "#ff0000", "Bär", "dog, hound", 'a "b"', "x; y", "two\nlines", "# 1", "kg"]


def ports_of(width, dtype=np.float32):
    builder = ModelBuilder()
    builder.output(builder.input("x", (1, width), dtype))
    return Endpoint(Interpreter(model_content=builder.build()), None, []).inputs


def read(data, ports, is_live, kind="csv"):
    """The rows of some bytes, as they are read from a file or a pipe."""
    pipe = io.BufferedReader(io.BytesIO(data))
    file = Opener(f"x.{kind}", (lambda: pipe) if is_live else (lambda: io.BytesIO(data)), is_live)
    for record in checked(open_records(kind, file, ports, []).series):
        yield record[ports[0]].array.tolist()


def random_table(chance, width):
    """A table as some program might save it, and its numbers."""
    separator = chance.choice(",;\t|")
    mark = chance.choice(".,") if separator != "," and width > 1 else "."
    values = [[chance.randint(-4000, 4000) / 4 for _ in range(width)] for _ in range(chance.choice([1, 2, 3, 9, 250]))]
    rows = [[str(value).replace(".", mark) for value in row] for row in values]
    text = io.StringIO()
    if chance.random() < 0.7:
        rows.insert(0, [f"f{column}" for column in range(width)])
        if chance.random() < 0.4:
            rows = [[str(7 * number) if number else "id", *row] for number, row in enumerate(rows)]
        if chance.random() < 0.4:
            rows = [[*row, chance.choice(WORDS) if number else "note"] for number, row in enumerate(rows)]
        text.write(chance.choice(["", "", "Readings\n\n", "# made by a logger, v2\n"]))
    quoting = chance.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    csv.writer(text, delimiter=separator, quoting=quoting, lineterminator="\n").writerows(rows)
    content = text.getvalue().replace("\n", chance.choice(["\n", "\r\n", "\r"]))
    return content.encode(chance.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"])), values


@pytest.mark.parametrize("is_live", [False, True])
@pytest.mark.parametrize("width", [1, 2, 3])
def test_a_saved_table_gives_its_numbers(width, is_live):
    ports = ports_of(width)
    for seed in range(100):
        data, values = random_table(random.Random(seed), width)
        assert list(read(data, ports, is_live)) == values, data[:200]


@pytest.mark.parametrize("dtype", [np.float32, object])
@pytest.mark.parametrize("kind", ["csv", "jsonl"])
def test_any_bytes_give_rows_or_our_own_error(kind, dtype):
    pieces = [
        *(bytes([byte]) for byte in b',,;\t| \n\n\n\r"#-.[]{}:\0\xe4'),
        *b'1 2.5 1,204 a id x "x": ``` --'.split(),
    ]
    ports = ports_of(2, dtype)
    for seed in range(1000):
        chance = random.Random(seed)
        data = b"".join(chance.choices(pieces, k=chance.randrange(16)))
        try:
            list(read(data, ports, is_live=seed % 2, kind=kind))
        except ArgumentError:
            continue


def test_a_late_cell_settles_the_decimal_mark_of_a_file():
    data = b"1.204;3\n" + b"1;2\n" * 500 + b"1,5;2\n"
    assert next(read(data, ports_of(2), is_live=False)) == [1204, 3]
    with pytest.raises(ArgumentError, match="line 502 is written otherwise"):
        list(read(data, ports_of(2), is_live=True))


def test_a_pipe_remembers_its_decimal_mark():
    assert list(read(b"1;2\n1,5;2\n1.204;3\n", ports_of(2), is_live=True)) == [[1, 2], [1.5, 2], [1204, 3]]


@pytest.mark.parametrize("is_live", [False, True])
@pytest.mark.parametrize(("kind", "line"), [("csv", "1.125,2"), ("jsonl", "[1.125,2]")])
def test_memory_does_not_grow_with_the_rows(kind, line, is_live):
    ports = ports_of(2)
    peaks = []
    for count in 1000, 3000:
        data = f"{line:200}\n".encode() * count
        tracemalloc.start()
        assert sum(1 for _ in read(data, ports, is_live, kind)) == count
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 50_000
