"""No op compiles a kernel for each size: once an axis has varied, new sizes run the kernels that there are.

All of an op's free axes vary together. With FLATLITE_TEST_VARYING=1 each also varies alone.
"""

import importlib
import pkgutil
from contextlib import nullcontext
from itertools import product
from types import SimpleNamespace
from unittest import mock

import pytest

import flatlite.compiler.lowering as lowering
from flatlite import FlatliteError
from flatlite.compiler import pipeline
from flatlite.compiler.lowering.rules import RULES
from tests.support.compiled import VARYING, Cases, load, seeded
from tests.support.op_recipes import RECIPES, WITHOUT_RECIPE

SHAPE = 4, 18, 22, 32
STEPS = 4, 12, 12, 4  # of each axis; these keep the remainders, each of which may have kernels of its own
MAX_SIZES = 9  # an op may change its algorithm a few times as it grows
QUIET_SIZES = 2  # in a row that need no new kernel, after which the count has stopped growing


@pytest.fixture
def compiled(monkeypatch):
    """The names of the kernels that have been asked for. None is really compiled, as none is run."""
    names = set()

    def pretend(kernels, *_, **__):
        names.update(kernels)
        return [SimpleNamespace(address=0)] * len(kernels)

    monkeypatch.setattr(pipeline, "load", pretend)
    monkeypatch.setattr(pipeline.Compiler, "observer", pipeline.Observer())
    monkeypatch.delenv("FLATLITE_GUARD", raising=False)
    return names


def built(recipe, dtype):
    cases = Cases(seeded(recipe.name))
    recipe.add(cases, recipe.name, cases.input(SHAPE, dtype))
    return cases.build()


def is_native(model):
    try:
        return set(load(model).backends()) <= {"native", "folded"}
    except FlatliteError:
        return False


def input_shapes(recipe, dtype, shape):
    class Shapes(Cases):
        def input(self, shape, dtype="float32", coding=None):
            shapes.append(tuple(shape))
            return super().input([0] * len(shape), dtype, coding)._replace(shape=tuple(shape))

    shapes = []
    cases = Shapes(seeded(recipe.name))
    recipe.add(cases, recipe.name, cases.input(shape, dtype))
    return shapes


def stops_compiling(model, recipe, dtype, axes, compiled):
    """Whether the kernels come to serve new sizes, as some axes grow."""
    interpreter = load(model, allocate=False)
    compiled.clear()
    quiet = 0
    for turn in range(1, MAX_SIZES + 1):
        shape = [SHAPE[axis] + (turn * STEPS[axis] if axis in axes else 0) for axis in range(4)]
        for details, resized in zip(interpreter.get_input_details(), input_shapes(recipe, dtype, shape), strict=True):
            interpreter.resize_tensor_input(details["index"], resized)
        known = len(compiled)
        interpreter.allocate_tensors()
        quiet = quiet + 1 if len(compiled) == known else 0
        if quiet == QUIET_SIZES:
            return True
    return False


@pytest.mark.parametrize("name", dict.fromkeys(recipe.name for recipe in RECIPES))
@pytest.mark.slow
def test_new_sizes_need_no_new_kernels(name, compiled):
    untraced = mock.patch("flatlite.interpreter.compilation.pipeline._obstacle_to_tracing", return_value="a user's op")
    growing, native_types = [], set()
    for number, recipe in enumerate(recipe for recipe in RECIPES if recipe.name == name):
        varied = dict.fromkeys([recipe.free, *((axis,) for axis in recipe.free if VARYING)])
        for dtype in recipe.types:
            if not is_native(model := built(recipe, dtype)):
                continue
            native_types.add(dtype)
            for axes, (manner, context) in product(varied, {"traced": nullcontext(), "untraced": untraced}.items()):
                with context:
                    if not stops_compiling(model, recipe, dtype, axes, compiled):
                        growing.append(f"recipe {number}, {dtype}, along {axes}, {manner}")
    assert native_types
    assert not growing, growing


def test_every_rule_has_a_recipe():
    for module in pkgutil.walk_packages(lowering.__path__, f"{lowering.__name__}."):
        importlib.import_module(module.name)
    assert set(RULES._items) == {*(recipe.name for recipe in RECIPES), *WITHOUT_RECIPE}
