"""A model uses only the file that its caller names, and only in a signature that the caller knows to use one."""

import os
from dataclasses import replace

import numpy as np
import pytest

from flatlite import ArgumentError, FlatliteError, Interpreter, LimitError, Limits, ModelBuilder, OpError, custom_op
from flatlite.schema import write_model
from tests.support.checkpoints import Checkpointed, assert_identical, blank, handle
from tests.support.flex_layers import add_flex
from tests.support.tensorflow_oracle import strings

WEIGHTS = {"a": np.float32([1, 2])}
NO_PERMISSION = "may not open files of its own accord"
NOT_THE_CALLER_S = "may not choose a file"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """The current folder, with two checkpoints: the caller's and the one that the model wants."""
    monkeypatch.chdir(tmp_path)
    for name in "given", "given.other":
        Checkpointed(WEIGHTS).save(name)
    return tmp_path


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def text(string):
    return strings(string).reshape(())


def use_file(graph, action, path):
    if action == "save":
        add_flex(graph, "Save", [path, strings("a"), np.float32([6, 6, 6])])
    else:
        value = graph.tensor(name="stolen")
        add_flex(graph, "Restore", [path, strings("a")], [value])
        graph.op("ASSIGN_VARIABLE", [handle(graph, "stolen"), value], [])


def loaded(graph, key, **arguments):
    """An interpreter with `graph` as the signature `key`, and one other signature."""
    other = graph.subgraph()
    other.output(other.input("x", [1]))
    other.signature("other")
    graph.signature(key, inputs=arguments.pop("inputs", None))
    return Interpreter(model_content=graph.build(), **arguments)


# Each of these uses a file that is not the caller's.


def constant(graph, action, path):
    use_file(graph, action, text("given.other"))


def joined(graph, action, path):
    longer = graph.tensor([], "STRING")
    add_flex(graph, "StringJoin", [path, text(".other")], [longer], separator="")
    use_file(graph, action, longer)


def variable(graph, action, path):
    graph.op("ASSIGN_VARIABLE", [handle(graph, "path"), text("given.other")], [])
    use_file(graph, action, graph.op("READ_VARIABLE", [handle(graph, "path")], graph.tensor([], "STRING")))


def overwritten_input(graph, action, path):
    add_flex(graph, "StringJoin", [text("given"), text(".other")], [path], separator="")
    use_file(graph, action, path)


def input_of_a_called_subgraph(graph, action, path):
    branch = graph.subgraph()
    use_file(branch, action, branch.input("path", [], "STRING"))
    inputs = [np.array(True), text("given.other")]
    graph.op("IF", inputs, [], then_subgraph_index=branch.index, else_subgraph_index=branch.index)


def input_that_is_never_set(graph, action, path):
    use_file(graph, action, graph.input("hidden", [], "STRING"))


def initialiser(graph, action, path):
    first = graph.subgraph()
    use_file(first, action, text("given"))  # even the caller's own file is not for an initialiser
    graph.op("CALL_ONCE", [], [], init_subgraph_index=first.index)


@pytest.mark.parametrize("action", ["save", "restore"])
@pytest.mark.parametrize(
    ("route", "problem"),
    [
        (constant, NOT_THE_CALLER_S),
        (joined, NOT_THE_CALLER_S),
        (variable, NOT_THE_CALLER_S),
        (overwritten_input, "which is an input of the subgraph"),
        (input_of_a_called_subgraph, NOT_THE_CALLER_S),
        (input_that_is_never_set, NOT_THE_CALLER_S),
        (initialiser, NO_PERMISSION),
    ],
)
def test_a_model_cannot_choose_a_file(route, problem, action, folder):
    before = contents(folder)
    graph = ModelBuilder()
    path = graph.input("path", [], "STRING")
    route(graph, action, path)
    with pytest.raises(FlatliteError, match=problem):
        loaded(graph, action, inputs={"path": path}).get_signature_runner(action)(path="given")
    assert contents(folder) == before


@pytest.mark.parametrize("action", ["save", "restore"])
def test_a_value_that_the_file_stores_for_the_input_is_not_used(action, folder):
    before = contents(folder)
    graph = ModelBuilder()
    use_file(graph, action, graph.input("path", [], "STRING"))
    graph.signature(action)
    graph.subgraph().signature("other")
    model = graph.model()
    stored = ModelBuilder()
    stored.output(stored.constant(text("given.other")))
    main = model.subgraphs[0]
    tensors = list(main.tensors)
    tensors[main.inputs[0]] = replace(tensors[main.inputs[0]], data=stored.model().subgraphs[0].tensors[0].data)
    subgraphs = replace(main, tensors=tuple(tensors)), *model.subgraphs[1:]
    interpreter = Interpreter(model_content=write_model(replace(model, subgraphs=subgraphs)))
    interpreter.allocate_tensors()
    with pytest.raises(OpError, match=NO_PERMISSION):
        interpreter.invoke()
    interpreter.get_signature_runner(action)(path="given")
    assert contents(folder)["given.other"] == before["given.other"]


def plain(action, key, *other_strings, **arguments):
    graph = ModelBuilder()
    use_file(graph, action, graph.input("text", [], "STRING"))
    for name in other_strings:
        graph.input(name, [], "STRING")
    return loaded(graph, key, **arguments)


@pytest.mark.parametrize(
    ("action", "key"),
    [("save", "serving_default"), ("restore", "infer"), ("save", "restore"), ("restore", "save"), ("save", "saved")],
)
def test_the_text_of_another_signature_is_no_path(action, key, folder):
    before = contents(folder)
    with pytest.raises(OpError, match=NO_PERMISSION):
        plain(action, key).get_signature_runner(key)(text="given")
    assert contents(folder) == before


@pytest.mark.parametrize(("action", "key"), [("save", "save_weights"), ("restore", "load"), ("restore", "restore_all")])
def test_a_key_s_first_word_gives_permission(action, key):
    plain(action, key).get_signature_runner(key)(text="given")


def test_a_call_that_does_not_name_the_signature_gives_no_permission(folder):
    before = contents(folder)
    interpreter = plain("save", "save")
    interpreter.get_signature_runner("save")(text="given")
    (folder / "given").write_bytes(before["given"])
    graph = ModelBuilder()
    use_file(graph, "save", graph.input("text", [], "STRING"))
    graph.signature("save")
    only_signature = Interpreter(model_content=graph.build()).get_signature_runner()

    for call in interpreter.invoke, lambda: interpreter.run("given"), lambda: only_signature(text="given"):
        with pytest.raises(OpError, match=NO_PERMISSION):
            call()
    assert contents(folder) == before


def test_a_model_cannot_pick_one_of_two_strings():
    with pytest.raises(OpError, match=NO_PERMISSION):
        plain("save", "save", "path").get_signature_runner("save")(text="a note", path="given")


def test_a_model_that_a_custom_op_runs_inherits_no_permission():
    inner = plain("save", "serving_default")

    @custom_op("RunInner")
    def run_inner(path):
        inner.run(text("given"))
        return path

    graph = ModelBuilder()
    path = graph.input("path", [], "STRING")
    use_file(graph, "save", graph.custom("RunInner", [path], graph.tensor([], "STRING")))
    with pytest.raises(OpError, match=NO_PERMISSION):
        loaded(graph, "save", ops=[run_inner]).get_signature_runner("save")(path="given")


@pytest.mark.parametrize("action", ["save", "restore"])
def test_a_limit_of_zero_keeps_a_model_from_all_files(action):
    with pytest.raises(LimitError, match="checkpoint_bytes=0"):
        plain(action, action, limits=Limits(checkpoint_bytes=0)).get_signature_runner(action)(text="absent/file")


def test_a_path_is_not_a_pattern():
    model = Checkpointed(blank(WEIGHTS))
    with pytest.raises(OpError, match=r"cannot read the checkpoint 'give\[n\]'"):
        model.restore("give[n]")
    Checkpointed({"a": np.float32([8, 9])}).save("give[n]")
    model.restore("give[n]")
    assert model.get()["a"].tolist() == [8, 9]


@pytest.mark.parametrize("path", ["", ".", "..", "given/", "given\0", strings("given", "given"), 3])
def test_what_is_not_one_file_s_name_is_refused(path):
    with pytest.raises(ArgumentError, match="tensor 'path'"):
        Checkpointed(WEIGHTS).save(path)


def test_only_a_checkpoint_or_an_empty_file_is_replaced(folder):
    model = Checkpointed(WEIGHTS)
    (folder / "notes").write_text("keep me")
    with pytest.raises(OpError, match="exists and is not a checkpoint"):
        model.save("notes")
    assert (folder / "notes").read_text() == "keep me"
    (folder / "empty").touch()
    model.save("empty")
    assert contents(folder)["empty"] == contents(folder)["given"]


@pytest.mark.skipif(os.name != "posix", reason="it needs pipes, links and permissions")
def test_a_pipe_is_refused_and_a_link_and_permissions_are_kept(folder):
    model = Checkpointed(blank(WEIGHTS))
    os.mkfifo("pipe")
    for call in model.save, model.restore:
        with pytest.raises(OpError, match="not a regular file"):
            call("pipe")
    os.symlink("given", "link")
    os.chmod("given", 0o600)
    model.save("link")
    assert os.path.islink("link")
    assert os.stat("given").st_mode & 0o777 == 0o600
    other = Checkpointed(WEIGHTS)
    other.restore("given")
    assert_identical(other.get(), blank(WEIGHTS))
