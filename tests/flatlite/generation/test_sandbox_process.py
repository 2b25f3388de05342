"""The template's process, when it is started before its request."""

import gc
import os
import subprocess
import sys

import pytest

from flatlite.generation.sandbox_process import Sandbox
from flatlite.generation.template import render
from flatlite.schema.language_model import LanguageSpec

LANGUAGE = LanguageSpec(template="<{{ messages[0].content }}>")


def rendered(sandbox):
    return render(LANGUAGE, [{"role": "user", "content": "a\nb"}], sandbox=sandbox)


@pytest.fixture
def children(monkeypatch):
    started, start = [], subprocess.Popen
    monkeypatch.setattr(subprocess, "Popen", lambda *a, **k: started.append(start(*a, **k)) or started[-1])
    return started


def test_the_early_process_serves_one_request(children):
    sandbox = Sandbox()
    sandbox.start_early()
    assert rendered(sandbox) == "<a\nb>"
    assert len(children) == 1
    assert rendered(sandbox) == "<a\nb>"
    assert [child.returncode for child in children] == [0, 0]


def test_one_that_has_died_is_replaced(children):
    sandbox = Sandbox()
    sandbox.start_early()
    children[0].kill()
    children[0].wait()
    assert rendered(sandbox) == "<a\nb>"


def test_one_that_is_never_used_ends_with_its_owner(children):
    Sandbox().start_early()
    gc.collect()
    assert children[0].returncode is not None


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
def test_a_fork_leaves_it_to_the_parent(children):
    sandbox = Sandbox()
    sandbox.start_early()
    if not (pid := os.fork()):
        is_right = False
        try:
            is_right = rendered(sandbox) == "<a\nb>" and len(children) == 2
        finally:
            os._exit(not is_right)
    assert os.waitpid(pid, 0)[1] == 0
    assert rendered(sandbox) == "<a\nb>"
    assert len(children) == 1


def test_the_runtime_is_not_imported_before_the_tokeniser_can_start_loading():
    modules = "flatlite.tools.cli, flatlite.tools.generate.command, flatlite.generation"
    program = f"import sys, {modules}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"flatlite.interpreter", "concurrent.futures", "pydantic"} & set(loaded)
