"""Small models with each kind of state. Every one counts its runs: the nth gives n.

This module uses only what the first release had, since that release wrote some of tests/interpreter/pickles/.
To store a release's pickles there, run `python -m tests.support.stateful FOLDER` with that release installed.
"""

import pickle
import sys
from pathlib import Path

import numpy as np

import flatlite

ONE = np.ones((1, 1), np.float32)


@flatlite.custom_op("Count")
class Count:
    @classmethod
    def prepare(cls, x):
        return flatlite.Prepared(cls(), [flatlite.Spec((1, 1))], state=[flatlite.Spec((1, 1))])

    def run(self, x, *, state):
        state[0] += 1
        return state[0]


def custom_op(graph, x):
    return graph.custom("Count", [x], graph.tensor((1, 1)))


def wrapped_ufunc(builder, x):
    return builder.custom("Abs", [custom_op(builder, x)], builder.tensor((1, 1)))


def variable_tensor(builder, x):
    inputs = [x, ONE, ONE, np.zeros(1, np.float32), builder.variable((1, 1))]
    return builder.op("RNN", inputs, builder.tensor((1, 1)))


def resource_variable(builder, x):
    def handle(graph):
        return graph.op("VAR_HANDLE", [], graph.tensor((), "RESOURCE"), shared_name="total")

    start = builder.subgraph()
    start.op("ASSIGN_VARIABLE", [handle(start), 0 * ONE], [])
    builder.op("CALL_ONCE", [], [], init_subgraph_index=start.index)
    total = builder.op("ADD", [builder.op("READ_VARIABLE", [handle(builder)], builder.tensor((1, 1))), x])
    builder.op("ASSIGN_VARIABLE", [handle(builder), total], [])
    return total


def static_table(builder, x):
    def handle(graph):
        return graph.op("HASHTABLE", [], graph.tensor((1,), "RESOURCE"), key_dtype="INT64", value_dtype="STRING")

    start = builder.subgraph()
    start.op("HASHTABLE_IMPORT", [handle(start), np.int64([7]), np.array([b"seven"], object)], [])
    builder.op("CALL_ONCE", [], [], init_subgraph_index=start.index)
    size = builder.op("HASHTABLE_SIZE", [handle(builder)], builder.tensor((1,), np.int64))
    return builder.op("MUL", [custom_op(builder, x), builder.op("CAST", [size], builder.tensor((1,)))])


def in_a_branch(builder, x):
    branch = builder.subgraph()
    branch.output(custom_op(branch, branch.input("x", (1, 1))))
    flag = builder.op("GREATER", [builder.op("SUM", [x, np.int32([0, 1])]), np.float32(0)], builder.tensor((), bool))
    indices = {"then_subgraph_index": branch.index, "else_subgraph_index": branch.index}
    return builder.op("IF", [flag, x], builder.tensor((1, 1)), **indices)


def after_a_dynamic_shape(builder, x):
    return custom_op(builder, builder.op("WHERE", [x], builder.tensor((-1, 2), np.int64)))


def in_a_branch_after_a_dynamic_shape(builder, x):
    places = builder.op("WHERE", [x], builder.tensor((-1, 2), np.int64))
    return in_a_branch(builder, builder.op("EXP", [builder.op("CAST", [places], builder.tensor((-1, 2)))]))


STORED_BY_RELEASES = [custom_op, wrapped_ufunc, variable_tensor, resource_variable, static_table]
KINDS = [*STORED_BY_RELEASES, in_a_branch, after_a_dynamic_shape, in_a_branch_after_a_dynamic_shape]


def counter(kind, **arguments):
    builder = flatlite.ModelBuilder()
    builder.output(kind(builder, builder.input("x", (1, -1))))
    ops = [Count, flatlite.custom_op("Abs")(np.abs)]
    return flatlite.Interpreter(model_content=builder.build(), ops=ops, **arguments)


def step(interpreter, x=ONE):
    (y,) = interpreter.run(x).values()
    return y.item()


def folded_batch():
    """Its RESHAPE can take a batch as a longer sequence, but releases up to 0.2 kept the samples apart."""
    builder = flatlite.ModelBuilder()
    sequence = builder.op("RESHAPE", [builder.input("x", (1, 4)), np.int32([1, -1, 4])], builder.tensor((1, 1, 4)))
    builder.output(builder.op("CUMSUM", [sequence, np.int32(1)], builder.tensor((1, 1, 4), name="y")))
    interpreter = flatlite.Interpreter(model_content=builder.build())
    interpreter.resize_tensor_input(0, (3, 4))
    return interpreter


def store(folder):
    folder.mkdir(parents=True, exist_ok=True)
    for kind in STORED_BY_RELEASES:
        interpreter = counter(kind)
        assert [step(interpreter), step(interpreter)] == [1, 2]
        (folder / f"{kind.__name__}.pickle").write_bytes(pickle.dumps(interpreter))
    results = (interpreter := folded_batch()).run(np.ones((3, 4), np.float32))
    (folder / "folded_batch.pickle").write_bytes(pickle.dumps((interpreter, results, interpreter.profile(1))))


if __name__ == "__main__":
    from tests.support import stateful  # under the name by which the pickles will look for Count

    stateful.store(Path(sys.argv[1]))
