"""Weights of 2 and 4 bits, and float16."""

import numpy as np
import pytest

from flatlite.compiler.ir.kinds import MatMul, SmallMatMul
from flatlite.compiler.tuning import tuning_for
from tests.support.compiled import compiled_tasks, ints, invoke, load, low_thresholds
from tests.support.layers import choice
from tests.support.oracle import assert_same, random_array

HALF_STEP = 2**-10  # of the largest value: a sum in another order may round to the neighbour


def small_weights(cases, bits, shape, block=0, codes=None, scale_type=np.float16):
    rng, reach = cases.rng, 2 ** (bits - 1)
    scales = rng.uniform(0.01, 0.2, (shape[0], shape[1] // block) if block else choice(rng, 1, shape[0]))
    coding = {"scale": scales.astype(scale_type), "block_size": block} if block else {"scale": scales}
    return cases.constant(rng.integers(-reach, reach, shape) if codes is None else codes, coding, type=f"INT{bits}")


def dense(cases, x, weights, asymmetric=None):
    bias = [random_array(cases.rng, weights.shape[0], np.float32)] * choice(cases.rng, 0, 1)
    asymmetric = choice(cases.rng, False, True) if asymmetric is None else asymmetric
    options = {"asymmetric_quantize_inputs": asymmetric, "fused_activation_function": choice(cases.rng, "NONE", "RELU")}
    return cases.op("FULLY_CONNECTED", [x, weights, *bias], (x.shape[0], weights.shape[0]), **options)


def kinds(cases, *arguments, **keywords):
    with compiled_tasks() as tasks:
        cases.check(*arguments, **keywords)
    return [type(task.kind) for task in tasks]


@pytest.mark.parametrize("block", [0, 32], ids=["by channel", "in blocks"])
def test_small_weights_around_each_tile(cases, target, block):
    rng, rows, across = cases.rng, target.registers // 8, 4 * target.lanes
    sizes = [(1, across + n) for n in (-1, 0, 1)] + [(max(rows + n, 2), across - n) for n in (-1, 0, 1)] + [(2, 1)]
    for number, (count, channels) in enumerate(sizes):
        size = block * choice(rng, 1, 1, 2)
        depth = (size or 32) * choice(rng, 1, 2, 3)
        dense(cases, cases.input((count, depth)), small_weights(cases, (4, 2)[number % 2], (channels, depth), size))
    assert kinds(cases, target).count(SmallMatMul) == len(sizes)


@pytest.mark.parametrize("block", [0, 32, 96], ids=["by channel", "in blocks", "in long blocks"])
def test_small_weights_of_one_row_around_the_streams(cases, target, block):
    streams = tuning_for(target).weight_streams
    # Fewer panels than streams, as many, and so many that the last stream is the shortest.
    sizes = [(streams - 1, 1), (streams, 0), (streams + 1, -1), (streams + 1, 0), (3 * streams - 1, 1)]
    for number, (panels, rest) in enumerate(sizes):
        weights = small_weights(cases, (4, 2)[number % 2], (panels * target.lanes + rest, 192), block)
        out = dense(cases, cases.input((1, 192)), weights)
        cases.op("ADD", [out, cases.input(out.shape)])
    assert kinds(cases, target).count(SmallMatMul) == len(sizes)


def test_small_weights_in_a_block_whose_sum_passes_16_bits(cases):
    codes = np.int8([[7], [-8]]).repeat(8192, axis=1)
    dense(cases, cases.input((1, 8192)), small_weights(cases, 4, codes.shape, 8192, codes), asymmetric=True)
    assert SmallMatMul in kinds(cases)


def test_small_weights_hold_the_largest_sums(cases, target):
    x = np.float32([[1], [-1], [0], [np.nan]]).repeat(64, axis=1)
    for block, asymmetric in (0, False), (0, True), (32, True):
        weights = small_weights(cases, 4, (2, 64), block, np.int8([[7], [-8]]).repeat(64, axis=1))
        dense(cases, cases.given(x), weights, asymmetric)
    assert kinds(cases, target).count(SmallMatMul) == 3


def test_small_weights_on_two_threads_and_with_rows_that_vary(cases, target):
    for rows, channels, block in (1, 131, 32), (9, 5, 0):
        out = dense(cases, cases.input((rows, 64)), small_weights(cases, 4, (channels, 64), block))
        cases.op("MUL", [out, cases.input(out.shape)])
    with low_thresholds():
        assert kinds(cases, target, 2).count(SmallMatMul) == 2
        cases.check_varying(target, 2, share=1)


def test_small_weights_that_the_kernel_does_not_suit_are_bytes(cases):
    for depth, block in (31, 0), (33, 0), (32, 16):
        dense(cases, cases.input((2, depth)), small_weights(cases, 4, (5, depth), block))
    assert SmallMatMul not in kinds(cases)


def test_equal_codes_with_other_scales_are_other_weights(cases, monkeypatch):
    monkeypatch.setenv("FLATLITE_GUARD", "")  # which would keep weights out of the store
    codes = cases.rng.integers(-8, 8, (130, 64))
    for block in 32, 32, 0:
        dense(cases, cases.input((1, 64)), small_weights(cases, 4, codes.shape, block, codes))
    cases.check()


def test_small_embeddings_stay_packed(cases, target):
    rng, tables = cases.rng, []
    widths = [(4, 2 * (target.lanes + n), 0) for n in (-1, 0, 1)] + [(2, 4 * target.lanes + 4, 0), (4, 64, 32)]
    for bits, width, block in [*widths, (2, 64, 32), (4, 7, 0)]:
        ids = cases.given(ints(0, 8, *rng.integers(9, size=choice(rng, 0, 3))))
        dtype = choice(rng, "float32", "float32", "float16")
        rows = cases.op("EMBEDDING_LOOKUP", [ids, small_weights(cases, bits, (9, width), block)], dtype=dtype)
        cases.op("CAST", [rows], dtype="float32")
        tables.append(9 * width * bits // 8 if width % 2 == 0 else 9 * width)
    with compiled_tasks() as tasks:
        cases.check(target, tolerance=0)
    sources = [task.operands[0].view.buffer for task in tasks if task.operands]
    assert [source.nbytes for source in sources if source.dtype.itemsize == 1] == tables


def test_every_float16_widens_and_every_tie_narrows(cases, target):
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    finite = np.float32(np.sort(halves[np.isfinite(halves)]))
    ties = np.append((finite[1:] + finite[:-1]) / 2, np.float32([65520, -65520, 1e30, 1e-30, np.inf, np.nan]))
    floats = np.concatenate([finite, ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf)])
    for count in None, 1, target.lanes + 1:
        cases.op("CAST", [cases.given(halves[:count])], dtype="float32")
        cases.op("CAST", [cases.given(floats[:count])], dtype="float16")
    with np.errstate(all="ignore"):
        results = [invoke(engine, cases.values) for engine in (cases.check(target), load(cases.build(), None))]
    for got, want in zip(*results, strict=True):
        assert got[~np.isnan(want)].tobytes() == want[~np.isnan(want)].tobytes()


def test_float16_is_rounded_after_each_op(cases, target):
    for size in target.lanes - 1, target.lanes, 4 * target.lanes + 1:
        x, y = cases.input((3, size), "float16"), cases.input((size,), "float16")
        total = cases.op("ADD", [cases.op("MUL", [x, y]), np.float16(0.1)], fused_activation_function="RELU6")
        less = cases.op("LESS", [cases.op("DIV", [total, y]), x], dtype="bool")
        chosen = cases.op("SELECT_V2", [less, cases.op("NEG", [total]), y], dtype="float16")
        cases.output(chosen, cases.op("CAST", [chosen], dtype="int32"))
    cases.check(target, tolerance=0)


def test_float16_is_moved_as_it_is(cases, target):
    size = target.lanes + 1
    x = cases.input((1, 4, size, 4), "float16")
    cases.pad(cases.transpose(x, 0, 3, 1, 2), [(0, 0), (1, 0), (0, 2), (1, 1)])
    cases.pad(x, [(0, 0), (1, 0), (0, 2), (1, 1)], "PADV2", [np.float16(-2.5)])
    cases.join([cases.slice(x, slice(1), slice(None, None, -1)), x], 2)
    cases.op("GATHER", [x, cases.given(ints(3, 0))], axis=1)
    cases.op("DEPTH_TO_SPACE", [x], block_size=2)
    cases.op("DYNAMIC_UPDATE_SLICE", [x, cases.input((1, 1, size, 4), "float16"), cases.given(ints(0, 2, 0, 0))])
    cases.check(target, tolerance=0)


def test_float16_layers(cases, target):
    size = target.lanes + 1
    x, weights = cases.input((2, 3, size), "float16"), random_array(cases.rng, (size, size), np.float16)
    cases.op("FULLY_CONNECTED", [x, weights, weights[0]], keep_num_dims=True)
    cases.op("BATCH_MATMUL", [x, x], adj_y=True)
    cases.op("SOFTMAX", [x], beta=1.0)
    cases.op("MEAN", [x, ints(2)])
    for name in "LOGISTIC", "TANH", "GELU", "SIN", "EXP":
        cases.op(name, [x])
    cases.check(target, tolerance=HALF_STEP)


def test_weights_that_float16_holds_are_stored_so_and_change_no_bit(cases, target):
    x = cases.input((1, 9))
    for channels in target.lanes - 1, 4 * target.lanes, 4 * target.lanes + 1:
        weights = np.float32(random_array(cases.rng, (channels, 9), np.float16))
        weights[0, :2] = 2**-24, 65504
        cases.op("FULLY_CONNECTED", [x, weights])
        cases.op("FULLY_CONNECTED", [x, np.vstack([weights, np.float32([0.1] * 9)])])
    with compiled_tasks() as tasks:
        results = invoke(cases.check(target), cases.values)
    stored = [task.operands[1].view.dtype for task in tasks if isinstance(task.kind, MatMul)]
    assert stored == ["float16" if target.machine else "float32", "float32"] * 3
    assert_same(results[::2], [result[:, :-1] for result in results[1::2]], tolerance=0)
