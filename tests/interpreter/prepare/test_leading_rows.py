"""A signature's first rows as a model of their own: which graphs have one, and that it gives the same rows."""

import numpy as np
import pytest

from flatlite import ModelBuilder
from flatlite.compiled_model import CompiledModel, shortened
from flatlite.tensor_buffer import memory_of
from tests.support.compiled import ints

ROWS, KEPT = 8, 3  # every other extent is 8 too, so that only following the rows can tell their axis
SQUARE = (ROWS, ROWS)
TABLE = np.random.default_rng(0).normal(size=SQUARE).astype(np.float32)


class Graph:
    """A signature from `x` and `at`, which both have the rows on their first axis."""

    def __init__(self):
        self.builder = ModelBuilder()
        self.x = self.builder.input("x", SQUARE)
        self.at = self.builder.input("at", (ROWS,), np.int32)

    def __call__(self, name, *inputs, shape=SQUARE, dtype=np.float32, **options):
        return self.builder.op(name, inputs, self.builder.tensor(shape, dtype), **options)

    def reshape(self, x, *shape):
        return self("RESHAPE", x, ints(*shape), shape=shape)

    def turn(self, x):
        return self("TRANSPOSE", x, ints(1, 0))

    def composite(self, body):
        inner = self.builder.subgraph()
        inner.output(body(inner, inner.input("x", SQUARE)))
        options = {"name": "composite", "decomposition_subgraph_index": inner.index}
        return self.builder.op("STABLEHLO_COMPOSITE", [self.x], self.builder.tensor(SQUARE), **options)


def model_of(formula):
    g = Graph()
    y = formula(g)
    g.builder.output(y)
    g.builder.signature("rows", inputs={"x": g.x, "at": g.at}, outputs={"y": y})
    return CompiledModel.from_buffer(g.builder.build())


def first_rows(model, count):
    inputs, outputs = model.create_input_buffers(0), model.create_output_buffers(0)
    values = {"x": TABLE.T[:count], "at": np.arange(ROWS, dtype=np.int32)[::-1][:count]}
    for name, buffer in zip(model.get_signature_list()["rows"]["inputs"], inputs, strict=True):
        memory_of(buffer)[:] = values[name].ravel()
    model.run_by_index(0, inputs, outputs)
    return memory_of(outputs[0]).reshape(count, -1)[:KEPT]


def folded_heads(g):
    twice = g("CONCATENATION", g.x, g("NEG", g.x), shape=(16, 8), axis=0)
    heads = g.reshape(g("BATCH_MATMUL", twice, TABLE, shape=(16, 8)), 2, 8, 8)
    return g("SUM", heads, ints(0))


def split_rows(g):
    halves = g("SOFTMAX", g.reshape(g.x, 16, 4), shape=(16, 4), beta=1.0)
    return g.reshape(halves, *SQUARE)


def softmax_of(inner, x):
    return inner.op("SOFTMAX", [x], inner.tensor(SQUARE), beta=1.0)


def mean_row_of(inner, x):
    mean = inner.op("MEAN", [x, ints(0)], inner.tensor((ROWS,)))
    return inner.op("SUB", [x, mean], inner.tensor(SQUARE))


def sliced(g, begin, size):
    return g("SLICE", g.x, ints(*begin), ints(*size), shape=size)


INDEPENDENT = {
    "a bias": lambda g: g("ADD", g.x, TABLE[0]),
    "a dense layer": lambda g: g("FULLY_CONNECTED", g.x, TABLE, None),
    "rows on the last axis": lambda g: g.turn(g("MUL", g.turn(g.x), TABLE[:, :1].copy())),
    "heads folded into the rows": folded_heads,
    "rows cut in halves": split_rows,
    "a slice of each row": lambda g: sliced(g, (0, 2), (8, 3)),
    "the first row": lambda g: g("SUB", g.x, sliced(g, (0, 0), (1, 8))),
    "a look-up": lambda g: g("EMBEDDING_LOOKUP", g.at, TABLE),
    "a gather of columns": lambda g: g.turn(g("GATHER", TABLE, g.at, axis=1)),
    "a stack": lambda g: g("SUM", g("PACK", g.x, g.x, shape=(2, 8, 8), values_count=2, axis=0), ints(0)),
    "a broadcast": lambda g: g("BROADCAST_TO", sliced(g, (0, 1), (8, 1)), ints(*SQUARE)),
    "a composite op": lambda g: g.composite(softmax_of),
}
UNPROVEN = {
    "a constant for each row": lambda g: g("ADD", g.x, TABLE),
    "rows on two axes": lambda g: g("ADD", g.x, g.turn(g.x)),
    "rows that meet each other": lambda g: g("BATCH_MATMUL", g.x, g.x, adj_y=True),
    "a sum of products over the rows": lambda g: g("BATCH_MATMUL", g.x, TABLE, adj_x=True),
    "a dense layer over the rows": lambda g: g("FULLY_CONNECTED", g.turn(g.x), TABLE, None),
    "a softmax over the rows": lambda g: g("SOFTMAX", g.turn(g.x), beta=1.0),
    "rows in pairs": lambda g: g.reshape(g.x, 4, 16),
    "the last row": lambda g: g("SUB", g.x, sliced(g, (7, 0), (1, 8))),
    "the first two rows": lambda g: sliced(g, (0, 0), (2, 8)),
    "rows that are gathered": lambda g: g("GATHER", g.x, g.at),
    "a row in front": lambda g: g("CONCATENATION", TABLE, g.x, shape=(16, 8), axis=0),
    "an update of no cache": lambda g: g("DYNAMIC_UPDATE_SLICE", TABLE, g.x, ints(0, 0)),
    "an op with no rule": lambda g: g("CUMSUM", g.x, np.int32(0)),
    "a composite op that mixes them": lambda g: g.composite(mean_row_of),
    "a shape that is declared wrongly": lambda g: g("ADD", g.x, g("NEG", TABLE, shape=(1, 8))),
}


@pytest.mark.parametrize("name", INDEPENDENT)
def test_rows_that_stay_apart_are_the_same_without_the_later_ones(name):
    model = model_of(INDEPENDENT[name])
    short = shortened(model, "rows", {"x": 0, "at": 0}, KEPT, ["y"])
    np.testing.assert_allclose(first_rows(short, KEPT), first_rows(model, ROWS), atol=1e-5)


@pytest.mark.parametrize("name", UNPROVEN)
def test_rows_that_may_depend_on_later_ones_have_no_model(name):
    assert shortened(model_of(UNPROVEN[name]), "rows", {"x": 0, "at": 0}, KEPT, ["y"]) is None


def test_a_resized_signature_has_no_model():
    model = model_of(INDEPENDENT["a bias"])
    model.resize_input_tensor_by_name("rows", "x", [2 * ROWS, ROWS], strict=False)
    assert shortened(model, "rows", {"x": 0}, KEPT, ["y"]) is None
