"""Models that save and restore checkpoints, and TensorFlow's recorded answers about such files."""

import numpy as np

from flatlite import Interpreter, ModelBuilder
from tests.support.flex_layers import add_flex
from tests.support.tensorflow_oracle import _answer, strings


def handle(graph, name):
    return graph.op("VAR_HANDLE", [], graph.tensor([], "RESOURCE"), shared_name=name, container="")


def read(graph, name, like):
    return graph.op("READ_VARIABLE", [handle(graph, name)], graph.tensor(like.shape, like.dtype, name=name))


def checkpointed_model(variables, names=None):
    """A model whose signature `get` gives these variables, and whose `save` and `restore` take a `path`.

    As in TensorFlow's tutorial, each variable is assigned as soon as it is read from the file.
    `names` are those in the checkpoint, if they are not the variables' own.
    """
    get = ModelBuilder()
    first, save, restore = (get.subgraph() for _ in range(3))
    names = names or list(variables)
    for graph in get, save, restore:
        graph.op("CALL_ONCE", [], [], init_subgraph_index=first.index)
    path = restore.input("path", [], "STRING")
    for (name, value), saved_name in zip(variables.items(), names, strict=True):
        first.op("ASSIGN_VARIABLE", [handle(first, name), first.constant(value)], [])
        get.output(read(get, name, value))
        restored = restore.tensor((), value.dtype)
        add_flex(restore, "Restore", [path, strings(saved_name)], [restored])
        restore.op("ASSIGN_VARIABLE", [handle(restore, name), restored], [])
    values = [read(save, name, value) for name, value in variables.items()]
    add_flex(save, "Save", [save.input("path", [], "STRING"), strings(*names), *values])
    for key, graph in {"get": get, "save": save, "restore": restore}.items():
        graph.signature(key)
    return get.build()


class Checkpointed:
    """An interpreter of `checkpointed_model`, with its signatures as methods."""

    def __init__(self, variables, names=None, **arguments):
        self.interpreter = Interpreter(model_content=checkpointed_model(variables, names), **arguments)

    def get(self):
        return self.interpreter.get_signature_runner("get")()

    def save(self, path):
        self.interpreter.get_signature_runner("save")(path=path)

    def restore(self, path):
        self.interpreter.get_signature_runner("restore")(path=path)


def blank(variables):
    """Variables of the same shapes and types, with zeros or empty strings."""
    return {name: np.full_like(value, b"" if value.dtype == object else 0) for name, value in variables.items()}


def assert_identical(found, expected):
    """Compares arrays by name, bit for bit."""
    assert found.keys() == expected.keys()
    for name, theirs in expected.items():
        ours = np.asarray(found[name])
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), name
        is_same = ours.tolist() == theirs.tolist() if theirs.dtype == object else ours.tobytes() == theirs.tobytes()
        assert is_same, name


def ask_tensorflow(task, **arguments):
    """The recorded answer to one of the `TASKS` of `tensorflow_child.py`."""
    return _answer(task, [], arguments)


def saved_by_tensorflow(variables, names=None, **arguments):
    """The bytes of TensorFlow's checkpoint of these arrays."""
    tensors = [(value.dtype.name, value.shape, value.ravel().tolist()) for value in variables.values()]
    return ask_tensorflow("save", names=names or list(variables), tensors=tensors, **arguments)


def restored_by_tensorflow(content, variables, names=None):
    """What TensorFlow reads from a checkpoint for each of these variables."""
    dtypes = [value.dtype.name for value in variables.values()]
    arrays = ask_tensorflow("restore", content=content, names=names or list(variables), dtypes=dtypes)
    return dict(zip(variables, arrays, strict=True))


def every_type():
    """A small tensor of each type that a checkpoint holds, with the ends of its range."""
    variables = {"bool": np.array([[True, False, True]]), "string": strings("", "é", b"\0\xff\0", "x" * 200)}
    for name in "int8", "int16", "int32", "int64", "uint8", "uint16":
        limits = np.iinfo(name)
        variables[name] = np.array([[limits.min, limits.max], [0, 127]], name)
    for name in "float16", "float32", "float64":
        limits = np.finfo(name)
        variables[name] = np.array([limits.min, limits.smallest_subnormal, -0.0, np.inf, np.nan], name)
    for name in "complex64", "complex128":
        variables[name] = np.array([1 - 2j, 0.25j], name)
    return variables
