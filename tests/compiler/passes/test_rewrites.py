"""Each pass alone, as IR before and after."""

from functools import partial
from textwrap import dedent

import numpy as np
import pytest

from flatlite import Spec
from flatlite.compiler.ir.contractions import Conv
from flatlite.compiler.ir.kinds import Update, assign, matmul
from flatlite.compiler.ir.printer import printed
from flatlite.compiler.ir.task import Task, apply, result
from flatlite.compiler.ir.verifier import verify
from flatlite.compiler.ir.view import constant, whole
from flatlite.compiler.kernels import formulas
from flatlite.compiler.kernels.gather import update
from flatlite.compiler.lowering.common import operate
from flatlite.compiler.lowering.softmax import float_softmax
from flatlite.compiler.passes.attention import fuse_attention
from flatlite.compiler.passes.copy_elision import write_through_copies
from flatlite.compiler.passes.dead_code import drop_unused
from flatlite.compiler.passes.fusion import fuse_into_producers
from flatlite.compiler.passes.in_place import reuse_inputs, updates
from flatlite.compiler.passes.narrow_rows import join_short_rows
from flatlite.compiler.passes.views import read_through_copies
from flatlite.compiler.selection.packing import pack_weights
from flatlite.compiler.selection.select import select
from flatlite.compiler.tuning import tuning_for
from flatlite.compiler.weights import WeightStore
from flatlite.jit.targets import FLOAT_DOT, TARGETS
from flatlite.ops.geometry.window import Window
from flatlite.ops.numerics.arithmetic import FloatArithmetic
from flatlite.ops.numerics.quantization import Bounds

TUNINGS = {target.name: tuning_for(target) for target in TARGETS}
AVX2 = TUNINGS["avx2-plain"]


def assert_rewrites(rewrite, tasks, x, out, before, after):
    assert printed(tasks) == dedent(before).strip().splitlines()
    verify(tasks := rewrite(tasks, {x, out}), [x], [out])
    assert printed(tasks) == dedent(after).strip().splitlines()


def each(rewrite, *arguments):
    return lambda tasks, _: list(map(partial(rewrite, AVX2, *arguments), tasks))


def test_a_reader_of_a_transposed_copy_reads_its_source():
    x, turned, out = Spec((2, 3)), Spec((3, 2)), Spec((3, 2))
    tasks = [assign(turned, whole(x).transpose((1, 0))), squaring(out, turned)]
    before = """
        elementwise over [3, 2]
          %0 = load t0 float32[3:1, 2:3]
          store %0 t1 float32[3:2, 2:1]
        elementwise over [3, 2]
          %0 = load t1 float32[3:2, 2:1]
          %1 = square(%0)
          store %1 t2 float32[3:2, 2:1]
    """
    after = """
        elementwise over [3, 2]
          %0 = load t0 float32[3:1, 2:3]
          %1 = square(%0)
          store %1 t1 float32[3:2, 2:1]
    """
    assert_rewrites(read_through_copies, tasks, x, out, before, after)


def test_a_residual_add_joins_its_producer_and_shares_its_load():
    x, inner, out = (Spec([4]) for _ in range(3))
    tasks = [squaring(inner, x), assign(out, operate("add", inner, x))]
    before = """
        elementwise over [4]
          %0 = load t0 float32[4:1]
          %1 = square(%0)
          store %1 t1 float32[4:1]
        elementwise over [4]
          %0 = load t1 float32[4:1]
          %1 = load t0 float32[4:1]
          %2 = operate(%0, %1, name=add)
          store %2 t2 float32[4:1]
    """
    after = """
        elementwise over [4]
          %0 = load t0 float32[4:1]
          %1 = square(%0)
          %2 = operate(%1, %0, name=add)
          store %2 t1 float32[4:1]
    """
    assert_rewrites(partial(fuse_into_producers, AVX2), tasks, x, out, before, after)


def test_a_constant_for_each_colour_is_repeated():
    x, out = Spec((50, 3)), Spec((50, 3))
    tasks = [assign(out, operate("mul", x, constant([1, 2, 3], np.float32)))]
    before = """
        elementwise over [50, 3]
          %0 = load t0 float32[50:3, 3:1]
          %1 = load c0 float32[50:0, 3:1]
          %2 = operate(%0, %1, name=mul)
          store %2 t1 float32[50:3, 3:1]
    """
    after = """
        elementwise over [1, 150]
          %0 = load t0 float32[1:0, 150:1]
          %1 = load c0 float32[1:0, 150:1]
          %2 = operate(%0, %1, name=mul)
          store %2 t1 float32[1:0, 150:1]
    """
    assert_rewrites(each(join_short_rows), tasks, x, out, before, after)


def test_constant_weights_are_packed_in_panels_filled_with_zeros():
    x, out, weights = Spec((4, 2)), Spec((4, 3)), np.float32([[1, 2], [3, 4], [5, 6001]])
    (task,) = tasks = [matmul(FLOAT_DOT, whole(x), constant(weights), constant(0, np.float32), whole(out), result())]
    text = """
        matmul float32{} over [4, 3]
          source t0 float32[4:2, 3:0, 2:1]
          source c0 float32[4:0, 3:2, 2:1]
          source c1 float32[4:0, 3:0]
          %0 = result 0
          store %0 t1 float32[4:3, 3:1]
    """
    assert_rewrites(
        each(pack_weights, WeightStore()),
        tasks,
        x,
        out,
        text.format(""),
        text.format(", 8 across, panel 8"),
    )
    task.operands[1].view.buffer.write(packed := np.empty(16, np.float32))
    assert packed.reshape(2, 8).tolist() == [[1, 3, 5, 0, 0, 0, 0, 0], [2, 4, 6001, 0, 0, 0, 0, 0]]


@pytest.mark.parametrize(
    ("tuning", "grid"),
    [
        (AVX2, (16, 1, 4, 4, 16)),  # Winograd's 16 products for each of 4 × 4 tiles
        (AVX2._replace(min_winograd_tiles=17), (1, 8, 8, 16)),
        (TUNINGS["avx512-plain"]._replace(narrow_channels=0), (1, 8, 8, 16)),
    ],
)
def test_the_algorithm_follows_the_tuning(tuning, grid):
    x, out, weights = Spec((1, 8, 8, 16)), Spec((1, 8, 8, 16)), constant(np.ones((16, 3, 3, 16), np.float32))
    kind = Conv(FloatArithmetic(Bounds(0, 6)), Window.of((8, 8), (3, 3), (1, 1), "SAME"))
    verify(tasks := select(tuning, [kind.of(whole(x), weights, None, whole(out))]), [x], [out])
    assert [task.grid for task in tasks if str(task.kind).startswith("matmul")] == [grid]


def squaring(out, x):
    return assign(out, apply(formulas.square, x))


def test_an_elementwise_task_takes_the_place_of_an_input_that_dies():
    x, a, b, c, out = (Spec((4, 4)) for _ in range(5))
    tasks = [squaring(a, x), squaring(b, a), squaring(c, b), squaring(out, c)]
    assert reuse_inputs(tasks, {x, out}) == {b: a, c: a}


def test_an_input_that_is_read_later_or_in_another_order_keeps_its_place():
    x, a, b, out = (Spec((4, 4)) for _ in range(4))
    assert not reuse_inputs([squaring(a, x), squaring(b, whole(a).transpose((1, 0))), squaring(out, b)], {x, out})
    later = assign(out, apply(formulas.maximum, a, b))
    assert not reuse_inputs([squaring(a, x), squaring(b, a), later], {x, out})


def test_what_nobody_reads_is_dropped():
    x, a, b, out = (Spec((4,)) for _ in range(4))
    wanted = squaring(out, x)
    assert drop_unused([squaring(a, x), wanted, squaring(b, a)], {x, out}) == [wanted]


def test_an_update_whose_result_is_only_copied_writes_to_the_copy():
    x, inner, out = Spec([4]), Spec([4]), Spec([2, 2])
    sources = [view.insert(0) for view in (whole(x), constant([7], np.float32), constant([1], np.int32))]
    tasks = [Task(Update(update), (1,), sources=sources, targets=[whole(inner).insert(0)])]
    tasks.append(assign(whole(out).reshape(4), inner))
    after = """
        kernel update over [1]
          source t0 float32[1:0, 4:1]
          source c0 float32[1:0, 1:0]
          source c1 int32[1:0, 1:0]
          target t1 float32[1:0, 4:1]
    """
    copy = """    elementwise over [4]
          %0 = load t1 float32[4:1]
          store %0 t2 float32[4:1]
    """
    assert not list(updates(tasks, {x, out}))
    assert_rewrites(write_through_copies, tasks, x, out, after + copy, after)
    assert list(updates(tasks[:1], {x, out})) == [(x, out)]


def test_attention_shows_its_scoring_and_keeps_no_scores():
    x, scores, scaled, weights, out = Spec((3, 2)), *(Spec((3, 3)) for _ in range(3)), Spec((3, 2))
    zero = constant(0, np.float32)
    tasks = [
        matmul(FLOAT_DOT, whole(x), whole(x), zero, whole(scores), result()),
        squaring(scaled, scores),
        float_softmax(whole(scaled), whole(weights), 1.0),
        matmul(FLOAT_DOT, whole(weights), whole(x).transpose((1, 0)), zero, whole(out), result()),
    ]
    verify(tasks := drop_unused(fuse_attention(AVX2, tasks, {x, out}), {x, out}), [x], [out])
    after = """
        attention, scored by square over [3, 2]
          source t0 float32[3:2, 2:0, 2:1]
          source t0 float32[3:0, 2:0, 3:2, 2:1]
          source t0 float32[3:0, 2:1, 3:2]
          source c0 int32[3:0, 2:0, 2:1]
          %0 = result 0
          store %0 t1 float32[3:2, 2:1]
    """
    assert printed(tasks) == dedent(after).strip().splitlines()
