"""What users write in kernels, against NumPy."""

import math
import operator
from itertools import product
from unittest import mock

import numpy as np
import pytest

import flatlite
from flatlite import OpError, Prepared, Spec, custom_op
from flatlite.compiler.pipeline import Compiler
from flatlite.jit.language import Builder
from flatlite.testing import compare_backends
from tests.support.compiled import HOST, Cases, assert_native, invoke, load, low_thresholds, seeded


@custom_op("Pcen")
class Pcen:
    """Per-channel energy normalisation of [time, channels]. The smoothed energy lasts from run to run."""

    @classmethod
    def prepare(cls, x):
        return Prepared(cls(), [x], state=[Spec(x.shape[1:])])

    def run(self, x, *, state):
        out = np.empty_like(x)
        for step, energy in enumerate(x):
            state[0] += 0.04 * (energy - state[0])
            out[step] = (energy / (1e-6 + state[0]) ** 0.8 + 2) ** 0.3 - 2**0.3
        return out

    def kernel(self, k, x, out, *, state):
        steps, channels = x.shape
        for c in k.parallel_lanes(channels):
            smooth = k.variable(state[0][c])
            with k.loop(steps) as t:
                smooth.value += 0.04 * (x[t, c] - smooth.value)
                out[t, c] = (x[t, c] / (1e-6 + smooth.value) ** 0.8 + 2) ** 0.3 - 2**0.3
            state[0][c] = smooth.value


@custom_op("RmsNorm")
class RmsNorm:
    @classmethod
    def prepare(cls, x, gain):
        return Prepared(cls(), [x])

    def run(self, x, gain):
        return x / np.sqrt((x**2).mean(-1, keepdims=True) + 1e-6) * gain

    def kernel(self, k, x, gain, out):
        *rows, width = x.shape
        for row in k.parallel_grid(rows):
            total = k.variable(0.0)
            for c in k.lanes(width):
                total.value += k.sum(x[*row, c] ** 2)
            scale = 1 / k.sqrt(total.value / width + 1e-6)
            for c in k.lanes(width):
                out[*row, c] = x[*row, c] * scale * gain[c]


@custom_op("Fir")
class Fir:
    """Filters each row of a stream. A row's last samples are kept for the next run."""

    @classmethod
    def prepare(cls, x, taps):
        (rows, samples), kept = x.shape, taps.size - 1
        return Prepared(cls(), [x], scratch=[Spec((rows, kept + samples))], state=[Spec((rows, kept))])

    def run(self, x, taps, *, scratch, state):
        line = np.concatenate([state[0], x], axis=1)
        state[0][...] = line[:, x.shape[1] :]
        return np.stack([np.convolve(row, taps, "valid") for row in line])

    def kernel(self, k, x, taps, out, *, scratch, state):
        (line,), (history,), (rows, samples), kept = scratch, state, x.shape, taps.size - 1
        for (i,) in k.parallel_grid([rows]):
            for c in k.lanes(kept):
                line[i, c] = history[i, c]
            for c in k.lanes(samples):
                line[i, c + kept] = x[i, c]
            for c in k.lanes(samples):
                total = k.variable(0.0)
                with k.loop(taps.size) as j:
                    total.value += taps[j] * line[i, c + kept - j]
                out[i, c] = total.value
            for c in k.lanes(kept):
                history[i, c] = line[i, samples + c]


def test_pcen_rms_normalisation_and_a_filter(cases, target):
    for size in target.lanes - 1, target.lanes, target.lanes + 1:
        cases.op("Pcen", [cases.given(cases.rng.random((3, size), np.float32))], custom=True)
        cases.op("RmsNorm", [cases.input((3, 2, size)), cases.input([size])], custom=True)
        cases.op("Fir", [cases.input((3, size)), cases.input([4])], custom=True)
    with low_thresholds():
        one, two = (cases.check(target, threads, runs=2, ops=[Pcen, RmsNorm, Fir]) for threads in (1, 2))
    assert [y.tobytes() for y in invoke(one, cases.values)] == [y.tobytes() for y in invoke(two, cases.values)]


def loaded(kernel, inputs, outputs, target=HOST, threads=1, **memory):
    """An interpreter of one op, whose outputs are like those arrays."""
    specs = [Spec(np.shape(y), np.asarray(y).dtype) for y in outputs]
    methods = {"prepare": classmethod(lambda cls, *_: Prepared(cls(), specs, **memory)), "run": None}
    op = custom_op("Op")(type("Op", (), {**methods, "kernel": staticmethod(kernel)}))
    cases = Cases(seeded("kernel"))
    results = [cases.builder.tensor(spec.shape, spec.dtype) for spec in specs]
    cases.builder.custom("Op", [cases.given(x, {}).index for x in inputs], results)
    cases.builder.output(*results)
    with low_thresholds():
        interpreter = load(cases.builder, target, threads, ops=[op])
    assert_native(interpreter)
    return interpreter


def check(kernel, inputs, wanted, target=HOST, threads=1, **tolerances):
    results = invoke(loaded(kernel, inputs, wanted, target, threads), inputs)
    for number, (got, want) in enumerate(zip(results, wanted, strict=True)):
        if tolerances:
            np.testing.assert_allclose(got, want, **tolerances, err_msg=f"output {number}")
        else:
            np.testing.assert_array_equal(got, want, f"output {number}")
            assert not (np.signbit(got) != np.signbit(want))[want == want].any(), f"output {number}"


def check_formulas(formulas, inputs, target=HOST, **tolerances):
    """Each formula takes `k` or `np`, and the inputs."""

    def kernel(k, *tensors):
        for c in k.lanes(tensors[0].size):
            for formula, out in zip(formulas, tensors[len(inputs) :], strict=True):
                out[c] = formula(k, *(x[c] for x in tensors[: len(inputs)]))

    with np.errstate(all="ignore"):
        wanted = [formula(np, *inputs) for formula in formulas]
    check(kernel, inputs, wanted, target, **tolerances)


def pairs(numbers, dtype):
    return list(np.array([*product(numbers, numbers)], dtype).T.copy())


FLOATS = [0, 100, -0.0, 0.1, 1, -1, 0.5, -2.5, 2, 3, -3, 7.25, 1e9, -3e20, np.inf, -np.inf, np.nan]
DIVISIONS = [lambda _, a, b: a % b, lambda _, a, b: a // b]


def test_floats_divide_and_round_exactly_as_in_numpy(target):
    formulas = [*DIVISIONS, lambda k, a, _: k.floor(a), lambda k, a, _: k.ceil(a)]
    check_formulas(formulas, pairs(FLOATS, np.float32), target)


def test_powers_and_sines(target):
    formulas = [lambda _, a, b: a**b, lambda k, a, _: k.sin(a), lambda k, a, _: k.cos(a)]
    check_formulas(formulas, pairs(FLOATS, np.float32), target, rtol=2e-6)


def test_a_number_on_either_side():
    formulas = [lambda _, x, n=n: x**n for n in (0, 1, 2, 3, 0.5, -1, -2, 1.5, 11)]
    for function, number in product((operator.pow, operator.mod, operator.floordiv), (2, -1.5, np.float32(3))):
        formulas.append(lambda _, x, function=function, number=number: function(number, x))
    formulas += [lambda _, x: x % 0, lambda _, x: x // -2, lambda _, x: np.float32(2) < x]
    check_formulas(formulas, [np.float32(FLOATS)], rtol=2e-6, atol=1e-37)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "int64"])
def test_integers_divide_and_wrap_as_in_numpy(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    formulas = [*DIVISIONS, lambda _, a, b: a ** (b & 63), lambda _, a, b: a**3, lambda _, a, b: 7 // a + 2 ** (b & 7)]
    check_formulas(formulas, pairs([n for n in (low, -7, -2, -1, 0, 1, 2, 7, high) if n >= low], dtype))


def test_lanes_move_and_are_combined_without_their_spare_ones(target):
    def kernel(k, x, shift, moved, figures):
        total, largest, least, count = k.variable(0.0), k.variable(-math.inf), k.variable(math.inf), k.variable(0)
        moved[0] = 0
        for c in k.lanes(x.size - 2):
            moved[c + 1] = x[1 + c] - x[shift[0] + c - 1] + c.astype("float32")
            total.value += k.sum(x[c] + 1)
            largest.value = k.maximum(largest.value, k.max(-x[c]))
            least.value = k.minimum(least.value, k.min(x[c]))
            count.value += k.sum(x[c] < 3)
        for n, figure in enumerate((total, largest, least, count)):
            figures[n] = figure.value.astype("float32")

    for size in target.lanes - 1, target.lanes, target.lanes + 1:
        x = np.arange(1, size + 3, dtype=np.float32) ** 2
        moved = np.float32([0, *(x[1:-1] - x[2:] + np.arange(size))])
        check(kernel, [x, np.int32([3])], [moved, np.float32([x[:-2].sum() + size, -1, 1, 1])], target)


def test_an_index_is_also_a_number():
    def kernel(k, x, out):
        with k.loop(6) as i:
            out[i] = x[5 - i] + x[i // 2] * k.select(i % 2 == 0, 1.0, 0) + i.astype("float32")
            with k.when(i > 4):
                out[i] = -1

    check(kernel, [np.float32([10, 20, 30, 40, 50, 60])], [np.float32([70, 51, 62, 33, 54, -1])])


@pytest.mark.parametrize("threads", [1, 2, 3])
def test_the_first_refusal_is_reported_and_other_turns_still_run(threads):
    def kernel(k, x, out, *, state):
        limit = k.max(x) - 100
        for (i,) in k.parallel_grid(x.shape):
            k.require(x[i] > limit, x[i])
            out[i] = state[0][i] = state[0][i] + x[i]

    x = np.int32([1, -200, 3, -300, 5, -400, 7])
    interpreter = loaded(kernel, [x], [x], threads=threads, state=[Spec(x.shape, x.dtype)])
    for _ in range(20):
        with pytest.raises(OpError, match="refused the value -200"):
            invoke(interpreter, [x])
    assert invoke(interpreter, [0 * x])[0].tolist() == [20, 0, 60, 0, 100, 0, 140]


def test_an_index_is_checked_before_an_inner_loop(target):
    def kernel(k, rows, table, out):
        for place in k.parallel_grid(rows.shape):
            row = rows[place]
            k.require((row >= 0) & (row < table.shape[0]), row)
            for c in k.lanes(table.shape[1]):
                out[*place, c] = table[row, c]

    rows, table = np.int32([2, 0, 1, 2]), np.arange(3 * 50, dtype=np.float32).reshape(3, 50)
    check(kernel, [rows, table], [table[rows]], target, threads=2)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "int64"])
def test_shifts_by_any_count_as_in_numpy(dtype):
    counts = [n for n in (-100, -1, 0, 1, 7, 8, 31, 32, 33, 63, 64, 100) if n >= np.iinfo(dtype).min]
    formulas = [lambda _, a, b: a << b, lambda _, a, b: a >> b, lambda _, a, b: a << 64, lambda _, a, b: a >> 64]
    check_formulas(formulas, pairs(counts, dtype))


def test_booleans_add_and_are_counted_as_in_numpy():
    def kernel(k, flags, either, counts):
        for c in k.lanes(flags.shape[1]):
            either[c] = flags[0, c] + flags[1, c]
        counts[0], counts[1] = k.sum(flags), k.sum(flags, (0, 1))

    flags = np.array([[0, 1, 1, 0], [0, 1, 0, 1]], bool)
    check(kernel, [flags], [flags[0] + flags[1], np.int32([4, 1])])


def test_a_negative_extent_gives_no_turns():
    def kernel(k, x, out):
        out[0] = x[0]
        for c in k.lanes(x.size - 4):
            out[c] = -1

    check(kernel, [np.float32([5])], [np.float32([5])])


def test_a_parallel_loop_is_shared_and_any_other_kernel_is_not():
    def forks(loop):
        def kernel(k, x, out):
            for c in getattr(k, loop)(x.size):
                out[c] = x[c]

        calls, x = [], np.arange(5000, dtype=np.float32)
        with mock.patch.object(Compiler.observer, "calls", calls.extend):
            check(kernel, [x], [x], threads=2)
        return len(calls)

    assert (forks("lanes"), forks("parallel_lanes")) == (1, 2)


def refusal(code):
    """The error for a kernel's body."""
    x = np.ones((4, 20), np.float32)
    with pytest.raises(OpError) as caught:
        loaded(lambda k, x, out: exec(code, {"k": k, "x": x, "out": out, "np": np, "math": math}), [x], [x])
    return str(caught.value)


@pytest.mark.parametrize(
    ("code", "advice"),
    [
        ("if v > 0: pass", "k.select"), ("if i == 0: pass", "k.when"), ("(v > 0) and (v < 1)", "& | ~"),
        ("max(v, 0)", "k.maximum"), ("min(0, v)", "k.minimum"), ("max(v)", "k.max"), ("sum(v)", "k.sum"),
        ("float(v)", "astype"), ("int(v)", "astype"), ("np.float32(v)", "astype"), ("math.sin(v)", "k.sin"),
        ("math.floor(v)", "use k.floor"), ("range(i)", "k.loop"), ("np.exp(v)", "use k.exp"),
        ("np.sum(v)", "use k.sum"), ("k.sum(sum(x[i, d] for d in k.lanes(32)))", "k.variable"),
        ("total = 0\n  for d in k.lanes(32): total += k.sum(x[i, d])\n  out[i, 0] = total", "k.variable"),
        ("np.maximum(v, 0)", "use k.maximum"), ("np.where(v > 0, v, 0)", "use k.select"), ("np.ones(3) * v", "input"),
        ("np.sum(x)", "k.sum(x)"), ("np.exp(x)", "x[i, columns]"), ("max(x.flat)", "k.max(x)"),
        ("k.max(v, 0)", "k.maximum"), ("out[i, 0] = v", "k.sum"), ("k.variable(x[0, 0]).value += v", "k.sum"),
        ("x[i, 2 * c]", "plus or minus"), ("x[c, c]", "only one"), ("x[i, :]", "k.lanes"), ("i**-1", "astype"),
        ("total = k.variable(0.0); total += v", ".value"), ("v * k.variable(0.0)", ".value"),
    ],
)  # fmt: skip
def test_what_python_cannot_do_names_the_call_that_can(code, advice):
    assert advice in refusal(f"with k.loop(4) as i:\n for c in k.lanes(20):\n  v = x[i, c]\n  {code}")


@pytest.mark.parametrize(
    ("code", "advice"),
    [
        ("with k.when(x[0, 0] > 0): v = x[0, 1]\nout[0, 0] = v", "k.variable"),
        ("with k.when(x[0, 0] > 0): v = k.variable(x[0, 1])\nout[0, 0] = v.value", "k.variable"),
        ("with k.loop(x[0, 0].astype('int32')) as i: pass\nout[i, 0] = 0", "k.variable"),
        ("with k.loop(3): v = k.variable(0.0)\nwith k.loop(3): v.value += 1", "make it before"),
        ("for c in k.lanes(20): break", "k.when"),
        ("for (i,) in k.grid([x[0, 0].astype('int32')]): break", "k.when"),
        ("k.select(x[0, 0], 1.0, 2.0)", "!= 0"),
        ("x[0, 0].astype('float16') * 2", "float32"),
        ("-x[0, 0].astype('float16')", "float32"),
        ("abs(x[0, 0].astype('float16'))", "float32"),
        ("x[0, 0].astype('float16') < 0", "float32"),
        ("x[0, 0].astype('complex64')", "no values of complex64"),
        ("x[0, 0].astype('uint8') < 256", "astype"),
        ("k.minimum(x[0, 0].astype('int8'), 200)", "astype"),
        ("(x[0, 0] > 0) * 2", "astype"),
        ("(x[0, 0] > 0) - (x[0, 0] < 0)", "astype"),
    ],
)
def test_what_would_be_invalid_or_wrong_code_is_refused_with_advice(code, advice):
    message = refusal(code)
    assert advice in message
    assert "LLVM" not in message


@pytest.mark.parametrize("flaw", ["nonsense", "br label %b0"], ids=["syntax", "verifier"])
def test_an_error_of_llvm_s_names_the_op_and_what_to_do(flaw):
    message = refusal(f"k._k.emit.do('{flaw}')")
    assert all(part in message for part in ("(Op)", "LLVM refused", "remove the op's `kernel`"))


def test_and_so_does_one_in_a_builtin_op(cases):
    cases.op("SOFTMAX", [cases.op("NEG", [cases.input([1, 977])])], beta=0.977)
    flawed = mock.patch.object(Builder, "fold", lambda k, _, vector: k.emit.do("nonsense") or vector[0])
    with flawed, pytest.raises(OpError, match=r"^op 1 \(SOFTMAX\): LLVM refused .*BUILTIN_REF"):
        load(cases.build())


ROWS = "for (i,) in k.parallel_grid([4]):"


@pytest.mark.parametrize(
    ("code", "advice"),
    [
        (f"{ROWS} out[0, 0] = x[i, 0]", "writes output 0"),
        (f"{ROWS} out[i, 0] = out[i - 1, 0]", "could meet"),
        (f"{ROWS} out[i, 0] = out[0, i]", "could meet"),
        (f"{ROWS} out[i, 0] = out.flat[i]", "could meet"),
        (f"{ROWS} out[i, 0] = k.sum(out)", "could meet"),
        (f"first = out[0, 0]\n{ROWS} out[i, 0] = first", "could meet"),
        (f"{ROWS}\n for c in k.lanes(8): out[0, c + i] = 0", "could meet"),
        ("for i, j in k.parallel_grid([4, 5]): out[i, 0] = 0", "could meet"),
        ("for c in k.parallel_lanes(19): out[0, c] = out[0, c + 1] = 0", "could meet"),
        (f"out[0, 0] = 0\n{ROWS} pass", "inside the loop"),
        (f"{ROWS} pass\nout[0, 0] = 0", "inside the loop"),
        (f"{ROWS} pass\nk.require(x[0, 0] > 0)", "before the loop"),
        (f"total = k.variable(0.0)\n{ROWS} total.value += 1", "make it in the loop"),
        (f"{ROWS} pass\n{ROWS} pass", "only one"),
        (f"with k.loop(2):\n {ROWS} pass", "inside another loop"),
        (f"{ROWS} break", "break"),
    ],
)
def test_a_parallel_loop_whose_result_could_depend_on_threads_is_refused(code, advice):
    assert advice in refusal(code)


def continues(k, x, out):
    for (i,) in k.grid([4]):
        with k.when(x[i] < 0):
            continue
        out[i] = x[i]


def breaks(k, x, out):
    for i in range(4):
        with k.when(x[i] < 0):
            break
        out[i] = x[i]


def returns(k, x, out):
    with k.loop(4) as i:
        out[i] = x[i]
        return


def stays_inside(k, x, out):
    with k.when(x[0] == x[0]):
        for i in range(9):
            if i == 4:
                break
            out[i] = x[i]


def copying_op(write):
    @flatlite.custom_op("Copy")
    class Copy:
        kernel = staticmethod(write)

        @classmethod
        def prepare(cls, x):
            return flatlite.Prepared(cls(), [x])

        def run(self, x):
            return x

    return Copy


@pytest.mark.parametrize("write", [continues, breaks, returns])
def test_a_jump_out_of_a_block_is_refused(write):
    with pytest.raises(flatlite.OpError, match=rf"`{write.__name__[:-1]}` on line \d+.*k\.when"):
        compare_backends(copying_op(write), np.float32([1, 2, 3, 4]))


def test_a_jump_that_stays_inside_its_block_is_python_s_own():
    assert compare_backends(copying_op(stays_inside), np.float32([1, 2, 3, 4])) == ["native"]
