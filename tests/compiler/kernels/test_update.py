"""DYNAMIC_UPDATE_SLICE, which writes only its patch where its input and output are the same memory."""

import numpy as np

from flatlite.interpreter.execute.binding import rebind
from flatlite.interpreter.memory.arena import Arena
from tests.support.compiled import compiled_tasks, ints, invoke, load, program_of
from tests.support.layers import choice
from tests.support.oracle import assert_same


def update(cases, x, patch, *start):
    patch = patch if hasattr(patch, "coding") else cases.input(patch, x.dtype, x.coding)
    return cases.op("DYNAMIC_UPDATE_SLICE", [x, patch, cases.given(ints(*start))])


def test_sizes_around_each_tile_and_starts_outside(cases, target):
    rng, lanes = cases.rng, target.lanes
    for n in -1, 0, 1:
        x = cases.input((4 * lanes + n,), choice(rng, "float32", "int8", "int64", "bool"))
        update(cases, x, (lanes + n,), choice(rng, -(2**31), 3, 2**31 - 1))
        cache = cases.op("NEG", [cases.input((2, 5, lanes + 2))])  # it dies, and so is updated in place
        turned = cases.transpose(cases.input((lanes + n, 2, 2)), 2, 1, 0)
        cases.op("ABS", [update(cases, update(cases, cache, turned, 1, 2, n), (1, 5, 1), 1, 9, 3)])
    cases.check(target, runs=2)
    cases.check_varying(target)


def test_an_input_that_is_still_needed_is_kept(cases):
    x, y, z = (cases.op("NEG", [cases.input((6, 6))]) for _ in range(3))
    cases.op("SUB", [update(cases, x, (2, 6), 1, 0), x])
    cases.op("ABS", [update(cases, y, cases.slice(y, slice(4)), 1, 0)])
    cases.op("ABS", [update(cases, cases.transpose(z, 1, 0), (2, 3), 1, 1)])
    cases.check()


def in_one_memory(cases, target):
    """Its pairs of an input and an output, and the first output when that lies on the first input."""
    program = program_of(interpreter := load(cases.build(), target))
    invoke(interpreter, cases.values)
    x, out = program.compiled.inputs[0], program.compiled.outputs[0]
    memory = cases.values[0].copy()
    inputs = dict(zip(program.compiled.inputs, cases.values, strict=True))
    rebind(interpreter._loaded, program, inputs | {x: memory, out: memory.reshape(out.shape)}, Arena()).run()
    return [pair == (x, out) for part in program.compiled.parts for pair in part.updates], memory.reshape(out.shape)


def test_a_cache_is_updated_where_it_lies(cases, target):
    cache = cases.reshape(cases.input((1, 2, 9, 5)), 2, 9, 5)
    updated = update(cases, cache, (2, 1, 5), 0, 4, 0)
    cases.output(cases.reshape(updated, 1, 2, 9, 5))
    cases.op("BATCH_MATMUL", [cases.input((2, 1, 9)), updated])
    with compiled_tasks() as tasks:
        pairs, cache = in_one_memory(cases, target)
    assert pairs == [True]
    assert len(tasks) == 2
    assert_same([cache], invoke(load(cases.build(), None), cases.values)[:1], tolerance=0)


def test_a_patch_from_the_cache_itself_forbids_that(cases):
    cache = cases.given(np.arange(9, dtype=np.float32))
    update(cases, cache, cases.slice(cache, slice(8)), 1)
    assert not any(part.updates for part in program_of(cases.check()).compiled.parts)
