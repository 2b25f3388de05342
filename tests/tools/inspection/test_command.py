import re
import sys
from html.parser import HTMLParser
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest

from flatlite import ModelBuilder
from flatlite.compiler.ir.printer import printed
from flatlite.compiler.pipeline import Compiler, Observer
from tests.support.compiled import TESTED_TARGETS, load
from tests.support.guides import DOCS, run_guide


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = [], []
        self.feed(text)

    def handle_starttag(self, tag, _):
        self.tags.append(tag)

    def handle_data(self, data):
        self.text.append(data)


def test_counts(cli):
    builder = ModelBuilder()
    x, weights = builder.input("x", (-1, 8)), builder.constant(np.ones((8, 8), np.float32))
    for _ in range(3):
        x = builder.op("FULLY_CONNECTED", [x, weights, None])
    builder.output(x)
    builder.save("m.tflite")
    found = cli("inspect", "m.tflite", "--json", "--delegate", "numpy").json
    assert (found["weight_bytes"], found["multiply_adds"]) == (8 * 8 * 4, 3 * 8 * 8)
    assert (found["arena"]["bytes"], found["arena"]["unshared_bytes"]) == (3 * 64, 4 * 64)
    assert found["inputs"][0]["shape_signature"] == [-1, 8]
    for a, b in combinations(found["arena"]["buffers"], 2):
        assert a["offset"] != b["offset"] or a["last"] < b["first"] or b["last"] < a["first"]
    assert Page(cli("inspect", "--html", "m.tflite", "--delegate", "numpy").out).tags.count("rect") == 4


def test_float16_products_are_counted(cli):
    builder = ModelBuilder()
    a, b = builder.input("a", [2, 3], np.float16), builder.input("b", [3, 4], np.float16)
    builder.output(builder.op("BATCH_MATMUL", [a, b]))
    Path("m.tflite").write_bytes(builder.build())
    assert cli("inspect", "m.tflite", "--json").json["multiply_adds"] == 24


def test_it_says_why_a_graph_is_planned_for_each_shape(cli):
    builder = ModelBuilder()
    builder.output(builder.op("TANH", [builder.input("x", (-1, 4))]))
    builder.save("traced.tflite")
    assert cli("inspect", "traced.tflite", "--json").json["planning_note"] is None
    assert "Dynamic shapes" not in cli("inspect", "traced.tflite").out

    builder = ModelBuilder()
    outputs = [builder.tensor((-1,)), builder.tensor((-1,), np.int32)]
    builder.output(*builder.op("UNIQUE", [builder.input("x", (-1,))], outputs, idx_out_type="INT32"))
    builder.save("unique.tflite")
    note = cli("inspect", "unique.tflite", "--json").json["planning_note"]
    assert "op 0 (UNIQUE) runs on NumPy" in note
    assert f"Dynamic shapes each new shape is planned anew: {note}" in cli("inspect", "unique.tflite").out.splitlines()


def test_missing_ops_are_listed(cli, custom):
    found = cli("inspect", custom, "--json").json
    assert found["missing_ops"] == ["Atan", "Total"]
    assert [op["backend"] for op in found["ops"]] == ["native", "missing", "native", "missing", "native"]
    assert "Missing ops    Atan, Total" in cli("inspect", custom).out


def test_a_model_that_cannot_be_prepared(cli):
    builder = ModelBuilder()
    builder.output(builder.op("ADD", [builder.input("a", (2,)), builder.input("b", (3,))]))
    builder.save("m.tflite")
    assert "Cannot run     op 0 (ADD)" in cli("inspect", "m.tflite").out
    assert "ADD" in Page(cli("inspect", "m.tflite", "--html").out).text


def test_text_from_a_model_stays_text(cli):
    name = '</title><script>alert("x")</script>[red]:smile:\x1b[2J'
    builder = ModelBuilder()
    builder.output(builder.custom(name, [builder.input(name, (2,))]))
    builder.save("m.tflite")
    shown = name.replace("\x1b", "\\x1b")
    assert cli("inspect", "m.tflite").out.count(shown) == 3
    assert cli("inspect", "m.tflite", "--html", "m.html") == (0, "", "")
    page = Page(Path("m.html").read_text())
    assert "script" not in page.tags
    assert page.text.count(shown) == 2


def test_metadata(cli, shared):
    found = cli("inspect", shared / "models/mobilenet_v1_025_128_uint8.tflite", "--json", "--delegate", "numpy").json
    assert found["inputs"][0]["quantization"] == {"scale": 1 / 128, "zero_point": 128}
    assert found["inputs"][0]["metadata"]["mean"] == [127.5]
    assert found["outputs"][0]["metadata"]["labels"][89] == "macaw"


def test_the_architecture_page_shows_what_the_compiler_does(cli, monkeypatch):
    if "avx2-plain" not in TESTED_TARGETS or sys.platform != "linux":
        pytest.skip("the page shows x86-64 Linux's code")
    monkeypatch.setenv("FLATLITE_TARGET", "avx2-plain")
    Path("m.tflite").write_bytes(model := run_guide("architecture.md").model)
    page = (DOCS / "architecture.md").read_text("utf-8")
    lowered, selected, final, code = re.findall(r"(?s)```(?:text|asm)\n(.*?)```", page)

    seen = {}

    class Watcher(Observer):
        def tasks(self, after, tasks, *_):
            seen.setdefault(after, printed(tasks))

    monkeypatch.setattr(Compiler, "observer", Watcher())
    load(model, TESTED_TARGETS["avx2-plain"])
    assert (seen["lowering"], seen["selection"]) == (lowered.splitlines(), selected.splitlines())
    assert cli("inspect", "m.tflite", "--dump", "ir").out == f"# partition 0, for avx2-plain\n{final}"
    assert code in re.sub(r"(?m)^ +", "", cli("inspect", "m.tflite", "--dump", "ASM").out)


def test_a_dump_has_each_partition_and_shows_loops(cli):
    builder = ModelBuilder()
    cond, body = builder.subgraph(), builder.subgraph()
    cond.output(cond.op("LESS", [cond.input("i", [1]), np.float32([9])], cond.tensor([1], bool)))
    body.output(body.op("ADD", [body.input("i", [1]), np.float32([1])]))
    x = builder.custom("Missing", [builder.op("NEG", [builder.input("x", [1])])], builder.tensor([1]))
    builder.output(builder.op("WHILE", [x], cond_subgraph_index=cond.index, body_subgraph_index=body.index))
    builder.save("m.tflite")
    lines = cli("inspect", "m.tflite", "--dump", "ir").out.splitlines()
    assert sum(line.startswith("# partition") for line in lines) == 2
    assert {"block over [1]  # op 2 (WHILE)", "  label0:", "  unless v1 go to label1"} <= set(lines)


def test_dumps_that_cannot_be_made(cli):
    builder = ModelBuilder()
    builder.output(builder.op("NEG", [builder.input("x", [1])]))
    builder.save(model := "m.tflite")
    assert "ir or asm" in cli("inspect", model, "--dump", "llvm").error
    assert "--json" in cli("inspect", model, "--dump", "ir", "--json").error
    assert "native compiler" in cli("inspect", model, "--dump", "ir", "--delegate", "numpy").error
