"""Attention as one task, and products that read a cache as it lies."""

from itertools import cycle, product

import numpy as np
import pytest

from flatlite.compiler.ir.kinds import Attention
from flatlite.compiler.passes.attention import MAX_HEAD_WIDTH
from flatlite.compiler.tuning import tuning_for
from tests.support.compiled import HOST, Cases, Tensor, compiled_tasks, ints, invoke, load, low_thresholds
from tests.support.layers import choice
from tests.support.oracle import assert_same, random_array
from tests.support.resizing import mark_axes, run_at

LOWEST = np.finfo(np.float32).min
LAYOUTS = list(product((False, True), repeat=2))  # whether the keys and the values are turned


def swapped(shape):
    return (*shape[:-2], shape[-1], shape[-2])


def attend(cases, q, k, v, *steps, turned=(False, False), beta=1.0):
    """Keys and values are [..., key, width], unless they are `turned`. Each step changes the scores."""
    shape = (*q.shape[:-1], k.shape[-1 if turned[0] else -2])
    scores = cases.op("BATCH_MATMUL", [q, k], shape, adj_y=not turned[0])
    for step in steps:
        scores = step(scores)
    weights = cases.op("SOFTMAX", [scores], beta=beta)
    return cases.op("BATCH_MATMUL", [weights, v], (*shape[:-1], v.shape[-2 if turned[1] else -1]), adj_y=turned[1])


def operands(cases, queries, keys, depth=5, width=3, batch=(), turned=(False, False)):
    shapes = (*batch, keys, depth), (*batch, keys, width)
    cached = [cases.input(swapped(shape) if turn else shape) for shape, turn in zip(shapes, turned, strict=True)]
    return cases.input((*batch, queries, depth)), *cached


def adding(cases, seen, low=-np.inf):
    return lambda scores: cases.op("ADD", [scores, cases.given(np.float32(np.where(seen, 0, low)))])


def selecting(cases, seen, low=LOWEST):
    def step(scores):
        return cases.op("SELECT_V2", [cases.given(seen), scores, np.float32(low)], scores.shape, "float32")

    return step


def times(cases, factor):
    return lambda x: cases.op("MUL", [x, np.float32(factor)])


def band(queries, keys, first, length):
    """Each query sees `length` keys, and the next query sees those that are one further."""
    distance = np.arange(keys) - first - np.arange(queries)[:, None]
    return (distance >= 0) & (distance < length)


def check(cases, target=HOST, threads=1, *, fused):
    with compiled_tasks() as tasks:
        cases.check(target, threads)
    assert sum(isinstance(task.kind, Attention) for task in tasks) == fused
    return tasks


def test_sizes_around_each_tile(cases, target):
    rng, lanes, block = cases.rng, target.lanes, tuning_for(target).attended_keys
    across, rows = lanes * target.registers // 8, 6
    sizes = [(across + n, rows + n, rows - n, lanes + n) for n in (-1, 0, 1)]
    sizes += [(lanes + n, block + n, 3 + n, 8 + n) for n in (-1, 0, 1)] + [(1, 2 * block + 1, 1, 2), (2, 2, 2, 1)]
    for size in sizes:
        turned = choice(rng, False, True), choice(rng, False, True)
        steps = [adding(cases, (rng.random(size[:2]) < 0.7) | (np.arange(size[1]) == 1))] * choice(rng, 0, 1)
        given = operands(cases, *size, choice(rng, (), (2,)), turned)
        attend(cases, *given, *steps, turned=turned, beta=choice(rng, 1.0, 0.4))
    check(cases, target, fused=len(sizes))


def test_few_queries_at_sizes_around_each_tile(cases, target):
    tuning, lanes = tuning_for(target), target.lanes
    across, block, most = lanes * target.registers // 8, tuning.narrow_attended_keys, tuning.max_narrow_queries
    sizes = [(most + n, lanes + n, across + n, lanes - n) for n in (-1, 0, 1)]
    sizes += [(min(4 + n, most), block + n, lanes + n, across - n) for n in (-1, 0, 1)] + [(1, 2 * block + 1, 2, 1)]
    for size, turned in zip(sizes * 2, cycle(LAYOUTS)):
        seen = (cases.rng.random(size[:2]) < 0.7) | (np.arange(size[1]) == 1)
        steps = [adding(cases, seen)] * choice(cases.rng, 0, 1)
        attend(cases, *operands(cases, *size, (2,), turned), *steps, turned=turned, beta=choice(cases.rng, 1.0, 0.4))
    tasks = check(cases, target, fused=2 * len(sizes))
    for task in tasks:
        if isinstance(task.kind, Attention):
            assert task.kind.is_narrow == (task.grid[-2] <= most and task.operands[2].view.shape[-1] >= lanes)


def test_few_queries_give_the_same_bits_in_any_layout_and_in_any_company(cases, target):
    queries, block = tuning_for(target).max_narrow_queries, tuning_for(target).narrow_attended_keys
    seen = band(queries, block + 40, block - 45, 70)
    q, k, v = (random_array(cases.rng, (rows, 19), np.float32) for rows in (queries, block + 40, block + 40))
    for turned in LAYOUTS:
        cached = [cases.given(x.T.copy() if turn else x) for x, turn in zip((k, v), turned, strict=True)]
        attend(cases, cases.given(q), *cached, adding(cases, seen), turned=turned)
    attend(cases, cases.given(q[-1:]), cases.given(k), cases.given(v), adding(cases, seen[-1:]))
    first, *others, alone = invoke(cases.check(target), cases.values)
    assert_same([*others, alone], [first, first, first, first[-1:]], tolerance=0)


@pytest.fixture(params=["few", "many"])
def tile(request, target):
    """For each kernel: a number of queries that it takes, and the keys in its block."""
    tuning = tuning_for(target)
    if request.param == "few":
        return tuning.max_narrow_queries, tuning.narrow_attended_keys
    return 2 * target.lanes + 3, tuning.attended_keys


def test_masks_of_each_form(cases, target, tile):
    queries, keys = tile[0], tile[1] + 9
    late, early = band(queries, keys, keys - queries - 3, 4), band(queries, keys, -4, 5)
    late[queries // 2 - 1] = early[-1] = False  # with −∞ such a row is NaN, and otherwise the mean of the values
    bias = cases.input((2, 1, keys))
    forms = [
        [times(cases, 0.3), adding(cases, late)],
        [adding(cases, early, LOWEST), lambda x: cases.op("ADD", [bias, x])],
        [lambda x: cases.op("TANH", [x]), times(cases, 30), selecting(cases, late | early)],
        [adding(cases, late[0]), selecting(cases, np.arange(queries)[:, None] > 0, -1e4)],
    ]
    for steps in forms:
        attend(cases, *operands(cases, queries, keys, batch=(2,)), *steps)
    check(cases, target, fused=len(forms))


def test_keys_that_the_mask_rules_out_are_not_read(cases, target, tile):
    queries, block = tile
    seen = band(queries, 3 * block, block - 2, 5)
    q, k, v = operands(cases, *seen.shape)
    attend(cases, q, k, v, adding(cases, seen))
    want = invoke(load(cases.build(), None), cases.values)
    for cached in cases.values[:2]:
        cached[~seen.any(axis=0)] = np.nan
    assert_same(invoke(load(cases.build(), target), cases.values), want)


@pytest.mark.parametrize("low", [-np.inf, LOWEST])
def test_a_key_outside_a_query_s_span_does_not_reach_it_through_its_tile(cases, target, tile, low):
    queries, keys = tile[0], tile[1] + 20
    seen = band(queries, keys, keys - queries - 9, 8)
    attend(cases, *operands(cases, queries, keys, width=7), adding(cases, seen, low))
    fixed, varying = load(cases.build(), target), load(cases.build(), target, allocate=False)
    mark_axes(varying, cases.rng, share=1)
    [clean] = invoke(fixed, cases.values)
    for cache, outlier in product(range(2), (np.nan, np.inf, -np.inf, 3e38)):
        values, key = [value.copy() for value in cases.values], cases.rng.choice(np.flatnonzero(seen.any(axis=0)))
        values[cache][key] = outlier
        [got], sees_it = invoke(fixed, values), seen[:, key]
        np.testing.assert_array_equal(got[~sees_it], clean[~sees_it])
        if not np.isfinite(outlier):
            [want] = invoke(load(cases.build(), None), values)
            assert_same([got[sees_it]], [want[sees_it]])
        assert run_at(varying, values) == run_at(fixed, values)


def test_a_query_whose_scores_all_are_minus_infinity_is_nan_wherever_its_tile_ends(cases, target, tile):
    queries, keys = tile[0], tile[1] + 2
    q, k, v = operands(cases, queries, keys, depth=1)
    attend(cases, q, k, v, adding(cases, np.arange(keys) < np.array([[1]] + [[keys]] * (queries - 1))))
    cases.values[0][0], cases.values[2][:] = -np.inf, 1
    check(cases, target, fused=1)


def test_no_nan_or_infinity_is_lost(cases, target, tile):
    queries, keys = tile[0], tile[1] + 2
    q, k, v = operands(cases, queries, keys, batch=(7,))
    mask = cases.given(np.zeros((7, queries, keys), np.float32))
    attend(cases, q, k, v, lambda scores: cases.op("ADD", [scores, mask]))
    k, v, q, mask = cases.values
    q[0, 1, 2], k[1, -1, 0], v[2, 0, 1], v[3, -1, 2], k[4, 0, 0] = np.nan, np.nan, np.nan, np.inf, -np.inf
    mask[5, 0, :-1], mask[5, 1, 3], mask[6, 0, -1], mask[6, 1] = -np.inf, np.inf, np.nan, np.linspace(-900, 900, keys)
    check(cases, target, fused=1)


def repeated(cases, x, group):
    """As the converter writes `repeat_interleave` of the heads."""
    batch, heads, *rest = x.shape
    wide = batch, heads, group, *rest
    spread = cases.op("BROADCAST_TO", [cases.reshape(x, batch, heads, 1, *rest), ints(*wide)], wide)
    return cases.reshape(spread, batch, heads * group, *rest)


def test_grouped_heads_read_the_cache_where_it_lies(cases, target):
    for queries in 1, 5:
        k, v = (repeated(cases, cases.transpose(cases.input((1, 19, 2, 4)), 0, 2, 1, 3), 3) for _ in "kv")
        attend(cases, cases.input((1, 6, queries, 4)), k, v, adding(cases, band(queries, 19, -9, 12)))
    tasks = check(cases, target, fused=2)
    cached = [step.view.buffer for task in tasks if isinstance(task.kind, Attention) for step in task.operands[1:3]]
    assert [buffer.shape for buffer in cached] == [(1, 19, 2, 4)] * 4


def test_scaled_keys_and_heads_that_are_folded_into_the_queries(cases, target):
    q, k, v = operands(cases, 6, 13, batch=(2,))
    for seen in band(3, 13, -5, 9), np.stack([band(3, 13, -5, 9), band(3, 13, 0, 4)]):
        steps = (lambda x: cases.reshape(x, 2, 2, 3, 13)), adding(cases, seen), (lambda x: cases.reshape(x, 2, 6, 13))
        attend(cases, times(cases, 0.7)(q), times(cases, 0.7)(k), v, *steps)
    check(cases, target, fused=1)  # no strides can repeat the first mask along the folded axis


def test_a_batch_and_its_heads_on_one_axis_with_a_mask_for_each_sample(cases, target):
    def padded(scores):
        apart = cases.op("RESHAPE", [scores, ints(3, 2, 5, 7)], (3, 2, 5, 7))
        masked = adding(cases, np.arange(7) < np.reshape([7, 2, 4], (3, 1, 1, 1)))(apart)
        return cases.op("RESHAPE", [masked, ints(*scores.shape)], scores.shape)

    attend(cases, *operands(cases, 5, 7, batch=(6,)), padded)
    check(cases, target, fused=1)


def test_a_composite_op(cases, target):
    q, k, v = operands(cases, 3, 9, batch=(1, 2))
    given = q, k, v, cases.given(np.float32(np.where(band(3, 9, -4, 7), 0, -np.inf)))
    inner = Cases(cases.rng, cases.builder.subgraph())
    *parts, mask = (inner.input(x.shape) for x in given)
    inner.builder.output(attend(inner, *parts, times(inner, 0.5), lambda x: inner.op("ADD", [x, mask])).index)
    options = {"name": "odml.scaled_dot_product_attention", "decomposition_subgraph_index": inner.builder.index}
    out = cases.builder.op("STABLEHLO_COMPOSITE", [x.index for x in given], cases.builder.tensor(), **options)
    cases.output(Tensor(out, (1, 2, 3, 3), "float32", {}))
    check(cases, target, fused=1)


def test_layers_share_what_is_made_of_their_mask(cases):
    q, k, v = operands(cases, 17, 20, width=5)
    mask = cases.given(np.float32(np.where(band(17, 20, 0, 9), 0, -np.inf)))
    for _ in range(3):
        q = attend(cases, q, k, v, lambda scores: cases.op("ADD", [scores, mask]))
    assert len(check(cases, fused=3)) == 3 + 2


@pytest.mark.parametrize("batch", [(), (3,)], ids=["by queries", "by heads"])
def test_threads_change_no_bit(cases, target, tile, batch):
    queries, keys = tile[0], tile[1] + 30
    out = attend(cases, *operands(cases, queries, keys, batch=batch), adding(cases, band(queries, keys, keys - 50, 25)))
    cases.op("ADD", [out, cases.input(out.shape)])
    with low_thresholds():
        one, two = (invoke(cases.check(target, threads), cases.values) for threads in (1, 2))
    assert_same(one, two, tolerance=0)


def test_sizes_that_vary_change_no_bit(cases, target):
    q, k, v = operands(cases, 3, 5, batch=(2,))
    attend(cases, q, k, v, adding(cases, band(3, 5, 0, 3)))
    model, block = cases.build(), tuning_for(target).attended_keys
    resized = load(model, target, allocate=False)
    for queries, keys in (3, 5), (4, 9), (7, block + 1), (4 * target.lanes + 1, 7), (1, 11), (2, 40), (1, 600):
        shapes = (2, keys, 5), (2, keys, 3), (2, queries, 5)
        values = [random_array(cases.rng, shape, np.float32) for shape in shapes]
        values.append(np.float32(np.where(band(queries, keys, -queries, queries + keys // 2), 0, -np.inf)))
        assert run_at(resized, values) == run_at(load(model, target, allocate=False), values)
    cases.check_varying(target, share=1)


def shown(cases):
    return lambda x: cases.output(x) or x


def with_shown_weights(cases, q, k, v):
    weights = cases.op("SOFTMAX", [cases.op("BATCH_MATMUL", [q, k], adj_y=True)], beta=1.0)
    cases.op("BATCH_MATMUL", [shown(cases)(weights), v])


def along_the_queries(cases, q, k, v):
    weights = cases.op("SOFTMAX", [cases.op("BATCH_MATMUL", [q, k], adj_y=True)], beta=1.0)
    cases.op("BATCH_MATMUL", [weights, v], adj_x=True)


def over_whole_heads(cases, q, k, v):
    scores = cases.reshape(cases.op("BATCH_MATMUL", [q, k], adj_y=True), 36)
    cases.op("BATCH_MATMUL", [cases.reshape(cases.op("SOFTMAX", [scores], beta=1.0), 6, 6), v])


def less_their_mean(cases):
    return lambda x: cases.op("SUB", [x, cases.op("MEAN", [x, ints(0)], keep_dims=True)])


UNFUSED = {
    "the scores are an output": lambda c, *given: attend(c, *given, shown(c)),
    "the weights are an output": with_shown_weights,
    "the softmax is along the queries": along_the_queries,
    "the softmax is over whole heads": over_whole_heads,
    "the scores are reduced": lambda c, *given: attend(c, *given, less_their_mean(c)),
    "beta is 0": lambda c, *given: attend(c, *given, beta=0.0),
    "the values are constant": lambda c, q, k, v: attend(c, q, k, c.constant(c.values[1])),
    "the head is too wide": lambda c, q, k, v: attend(c, q, k, c.input((6, MAX_HEAD_WIDTH + 1))),
}
FUSED = {
    "the scores are transposed": lambda c, *given: attend(c, *given, lambda x: c.transpose(x, 1, 0)),
    "all three are one tensor": lambda c, q, k, v: attend(c, q, q, q),
    "the values are batched": lambda c, q, k, v: attend(c, c.input((2, 6, 5)), k, c.input((2, 6, 3))),
    "a second product is a bias": lambda c, q, k, v: attend(
        c, q, k, v, lambda x: c.op("ADD", [x, c.op("BATCH_MATMUL", [k, q], adj_y=True)])
    ),
    "the scores are squared": lambda c, *given: attend(c, *given, lambda x: c.op("MUL", [x, x])),
    "the mask is constant": lambda c, *given: attend(
        c, *given, lambda x: c.op("ADD", [x, np.float32(np.where(band(6, 6, -5, 6), 0, -np.inf))])
    ),
}


@pytest.mark.parametrize("pattern", UNFUSED | FUSED)
def test_near_patterns(cases, pattern):
    (UNFUSED | FUSED)[pattern](cases, *operands(cases, 6, 6))
    check(cases, fused=pattern in FUSED)


def test_few_rows_meet_a_transposed_matrix_as_it_lies(cases, target):
    few, matrices = tuning_for(target).few_rows, []
    for rows, columns in (1, 5), (target.lanes - 1, 2 * few - 1), (target.lanes + 1, 2 * few), (few, 2 * few + 1):
        depth, adj_x = choice(cases.rng, 2, 7, 17), choice(cases.rng, False, True)
        x = cases.input((2, depth, rows) if adj_x else (2, rows, depth))
        matrices.append((*choice(cases.rng, (), (2,)), columns, depth))
        out = cases.op("BATCH_MATMUL", [x, cases.input(matrices[-1])], adj_x=adj_x, adj_y=True)
        cases.op("ADD", [out, cases.input((columns,))])
    products = [task for task in check(cases, target, fused=0) if task.operands]
    assert [task.operands[0].view.buffer.shape for task in products] == matrices
    cases.check_varying(target)
