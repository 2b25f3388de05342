"""Loops that hold their lists as tensors, against Python's own lists."""

import numpy as np
import pytest

from flatlite import ModelBuilder, OpError, custom_op
from tests.support.compiled import HOST, TESTED_TARGETS, assert_native, compiled_tasks, ints, load, seeded
from tests.support.flex_layers import add_flex
from tests.support.loops import most_written_in_a_turn

LENGTH, FIRST, ANY_SHAPE = 6, np.int32(0), np.int32(-1)
TYPES = "INT32", "VARIANT", "VARIANT", "FLOAT32"  # a loop carries an index, two lists and an item


class Written:
    """The ops that a test's body uses, written into a graph."""

    def __init__(self, builder):
        self.builder = builder

    def flex(self, name, type, *inputs):
        add_flex(self.builder, f"TensorList{name}", inputs, [out := self.builder.tensor((), type)])
        return out

    def get(self, items, index, shape=None):
        return self.flex("GetItem", "FLOAT32", items, index, shape or self.shape)

    def set(self, items, index, item):
        return self.flex("SetItem", "VARIANT", items, index, item)

    def push(self, items, item):
        return self.flex("PushBack", "VARIANT", items, item)

    def add(self, a, b):
        return self.builder.op("ADD", [a, b])

    def subgraph(self, function):
        inner = Written(self.builder.subgraph())
        inputs = [inner.builder.input(f"x{n}", (), type) for n, type in enumerate(TYPES)]
        inner.shape = inner.builder.op("SHAPE", inputs[-1:], inner.builder.tensor([1], np.int32), out_type="INT32")
        inner.builder.output(*function(inner, *inputs))
        return inner.builder.index

    def is_under(self, index, stop):
        return self.builder.op("LESS", [index, np.int32(stop)], self.builder.tensor((), bool))

    def call(self, name, inputs, **graphs):
        options = {f"{key}_subgraph_index": self.subgraph(function) for key, function in graphs.items()}
        return self.builder.op(name, inputs, [self.builder.tensor((), type) for type in TYPES], **options)

    def loop(self, stop, body, *carried):
        def turn(g, i, *others):
            return g.add(i, np.int32(1)), *body(g, i, *others)

        return self.call("WHILE", carried, cond=lambda g, i, *_: [g.is_under(i, stop)], body=turn)[1:]

    def when_under(self, stop, body, i, *others):
        branches = {"then": lambda g, i, *rest: (i, *body(g, i, *rest)), "else": lambda g, *all: all}
        return self.call("IF", [self.is_under(i, stop), i, *others], **branches)[1:]


class Done:
    """The same ops, done at once."""

    add = staticmethod(np.add)

    def get(self, items, index, shape=None):
        return items[index]

    def set(self, items, index, item):
        return [*items[:index], item, *items[index + 1 :]]

    def push(self, items, item):
        return [*items, item]

    def loop(self, stop, body, start, *carried):
        for index in range(start, stop):
            carried = body(self, index, *carried)
        return carried

    def when_under(self, stop, body, i, *others):
        return body(self, i, *others) if i < stop else others


def model_of(body, stop=LENGTH, shows_list=False):
    """The first list has the rows of x, and the second has no item set."""
    g = Written(builder := ModelBuilder())
    x, item, start = builder.input("x", [-1, -1]), builder.input("item", [-1]), builder.input("start", (), np.int32)
    lists = g.flex("FromTensor", "VARIANT", x, ANY_SHAPE), g.flex("Reserve", "VARIANT", ints(-1), np.int32(LENGTH))
    a, b, last = g.loop(stop, body, start, *lists, item)
    shape = builder.op("SHAPE", [item], builder.tensor([1], np.int32), out_type="INT32")
    builder.output(g.flex("Stack", "FLOAT32", a, shape), g.flex("Gather", "FLOAT32", b, ints(*range(LENGTH)), shape))
    builder.output(last, g.flex("Length", "INT32", b), *[b] * shows_list)
    return builder.build()


def inputs_of(width, start):
    x = np.arange(LENGTH * width + width, dtype=np.float32).reshape(-1, width)
    return x[1:], -x[0], np.int32(start)


def check(interpreter, body, width=5, start=0):
    x, item, _ = inputs = inputs_of(width, start)
    a, b, last = Done().loop(LENGTH, body, start, list(x), list(np.zeros_like(x)), item)
    for found, expected in zip(interpreter.run(*inputs).values(), (a, b[:LENGTH], last, len(b)), strict=False):
        np.testing.assert_array_equal(found, expected)


def running_sum(g, i, a, b, total):
    total = g.add(total, g.get(a, i))
    return a, g.set(b, i, total), total


def old_item_after_the_new(g, i, a, b, item):
    changed = g.set(a, i, item)
    return changed, g.set(b, i, g.get(changed, i)), g.get(a, i)


def then(first, second):
    return lambda g, i, *carried: second(g, i, *first(g, i, *carried))


def swap(g, i, a, b, item):
    return b, a, item


IN_PLACE = {
    "sum": running_sum,
    "no shape given": lambda g, i, a, b, item: (a, g.set(b, i, g.get(a, i, ANY_SHAPE)), item),
    "twice": then(running_sum, running_sum),
    "read back": then(running_sum, lambda g, i, a, b, item: (g.set(a, i, g.get(b, FIRST)), b, g.get(b, i))),
    "old item first": then(lambda g, i, a, b, item: (a, b, g.add(item, g.get(b, FIRST))), running_sum),
}
COPYING = {
    "old item last": old_item_after_the_new,
    "swap": then(running_sum, swap),
    "same twice": then(running_sum, lambda g, i, a, b, item: (b, b, item)),
    "dropped": lambda g, i, a, b, item: (a, b, g.get(g.set(b, i, g.add(item, g.get(a, i))), FIRST)),
    "branch": lambda g, *carried: g.when_under(3, running_sum, *carried),
    "branch after a change": then(running_sum, lambda g, *carried: g.when_under(3, running_sum, *carried)),
    "nested": then(running_sum, lambda g, *carried: g.loop(3, running_sum, *carried)),
}


@pytest.mark.parametrize("name", IN_PLACE | COPYING)
def test_a_loop_over_lists_is_native(name):
    model = model_of(body := (IN_PLACE | COPYING)[name])
    native, plain = load(model, allocate=False), load(model, None, allocate=False)
    with compiled_tasks() as tasks:
        for start in 0, 2, LENGTH:
            check(native, body, start=start)
            check(plain, body, start=start)
    assert_native(native)
    assert name in COPYING or most_written_in_a_turn(tasks) == 5


@pytest.mark.parametrize("target", TESTED_TARGETS.values(), ids=TESTED_TARGETS)
def test_items_of_any_width_on_every_target(target, monkeypatch):
    monkeypatch.setenv("FLATLITE_GUARD", "1")
    interpreter = load(model_of(running_sum), target, allocate=False)
    for width in target.lanes - 1, target.lanes, target.lanes + 1:
        check(interpreter, running_sum, width)
        assert_native(interpreter)


def random_body(seed):
    def body(g, i, a, b, item):
        rng, lists, items = seeded(seed), [a, b], [item]

        def any_of(*values):  # mostly a late one
            return values[-min(rng.geometric(0.5), len(values))]

        lists.append(g.set(b, i, g.add(item, g.get(a, i))))
        for kind in rng.integers(7, size=rng.integers(2, 9)):
            if kind < 3:
                lists.append(g.set(any_of(*lists), any_of(FIRST, i), any_of(*items)))
            elif kind < 6:
                items.append(g.add(any_of(*items), g.get(any_of(*lists), any_of(FIRST, i))))
            else:
                lists.append(g.when_under(4, running_sum, i, any_of(*lists), any_of(*lists), any_of(*items))[1])
        return any_of(*lists, a), any_of(*lists), any_of(*items)

    return body


@pytest.mark.parametrize("seed", range(4))
def test_old_and_new_lists_in_any_order(seed):
    check(interpreter := load(model_of(body := random_body(seed)), allocate=False), body)
    assert_native(interpreter)


@pytest.mark.parametrize("target", [HOST, None])
@pytest.mark.parametrize("body", [running_sum, lambda g, i, a, b, item: (a, g.set(b, i, item), item)])
@pytest.mark.parametrize(("start", "stop", "culprit"), [(-1, LENGTH, -1), (0, LENGTH + 1, LENGTH)])
def test_an_index_outside_a_list_is_an_error(target, body, start, stop, culprit):
    with pytest.raises(OpError, match=f"index {culprit} is outside"):
        load(model_of(body, stop), target, allocate=False).run(*inputs_of(5, start))


@custom_op("FlexTensorListSetItem")
def users_set_item(handle, index, item):
    result = np.empty((), object)
    result[()] = Done().set(list(handle.item()), index, item.copy())
    return result


@pytest.mark.parametrize(
    ("body", "options", "ops"),
    [
        (then(running_sum, lambda g, i, a, b, item: (a, g.push(b, item), item)), {}, []),
        (running_sum, {"shows_list": True}, []),
        (running_sum, {}, [users_set_item]),
    ],
    ids=["growing", "an output", "a user's op"],
)
def test_other_loops_keep_their_lists(body, options, ops):
    check(interpreter := load(model_of(body, **options), ops=ops, allocate=False), body)
    assert interpreter.backends()[2] == "numpy"


def test_a_long_list_that_each_turn_would_copy_stays_a_list():
    interpreter = load(model_of(old_item_after_the_new), allocate=False)
    for width, backend in (2**15, "numpy"), (5, "native"):
        check(interpreter, old_item_after_the_new, width)
        assert interpreter.backends()[2] == backend
