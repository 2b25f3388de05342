"""TensorFlow's random ops. For a given seed they give its own numbers.

Each distribution is an op whose state is a generator. Its stateless forms make that generator from their inputs.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from flatlite.base.arrays import Array
from flatlite.base.deadline import check_time
from flatlite.ops.builtin.randomness import draw, multinomial, normal, philox, uniform, with_generator
from flatlite.ops.contract import Formula, Prepared, Spec, require, type_name
from flatlite.ops.flex.arithmetic.rejection import BLOCKS_PER_VALUE, gamma, poisson, truncated_normal
from flatlite.ops.geometry.indexing import integer, require_integers, require_single, sizes
from flatlite.ops.registry import Registration, foreign_op

FRACTION_BITS = {"bfloat16": 7, "float16": 10, "float32": 23, "float64": 52}
PHILOX, AUTOMATIC = 1, 3
SCRAMBLING_KEY = 0x02461E29_3EC8F720

Distribution = Callable[..., Prepared]


def _sampled(sample: Callable[..., Array], result: Spec) -> Prepared:
    """`sample` takes a generator and the inputs after the shape, and gives at least enough values."""

    def run(_dims: Array, *parameters: Array, state: list[Array]) -> Array:
        values = sample(state[0].copy(), *parameters)
        draw(state[0], 0, result.size * BLOCKS_PER_VALUE)
        return values.reshape(-1)[: result.size].astype(result.dtype).reshape(result.shape)

    return Prepared(Formula(run), [result])


def _floats(dims: Spec, out: Spec) -> Spec:
    require(type_name(out.dtype) in FRACTION_BITS, f"the output must be of a float type, not {out.dtype}")
    return out.shaped(sizes(dims, "shape"))


def _words(generator: Array, result: Spec) -> Array:
    return draw(generator, result.size * max(result.dtype.itemsize // 4, 1))


def _normal_bits(out: Spec) -> int:
    return 52 if out.dtype == np.float64 else 23


def _uniform(dims: Spec, *, out: Spec) -> Prepared:
    result = _floats(dims, out)
    return _sampled(lambda generator: uniform(_words(generator, result), FRACTION_BITS[type_name(out.dtype)]), result)


def _normal(dims: Spec, *, out: Spec) -> Prepared:
    result = _floats(dims, out)
    return _sampled(lambda generator: normal(uniform(_words(generator, result), _normal_bits(out))), result)


def _truncated_normal(dims: Spec, *, out: Spec) -> Prepared:
    result = _floats(dims, out)
    return _sampled(lambda generator: truncated_normal(generator, result.size, _normal_bits(out)), result)


def _integers(dims: Spec, *bounds: Spec, out: Spec) -> Prepared:
    """Without bounds, they take the type's whole range."""
    require(out.dtype.kind in "iu" and out.dtype.itemsize >= 4, f"the output {out} must be of 32- or 64-bit integers")
    require(len(bounds) in (0, 2), f"it has {len(bounds)} bounds, expected 2")
    for bound in bounds:
        require(bound.size == 1 and bound.dtype == out.dtype, f"a bound is {bound}, expected one {out.dtype}")
    result = out.shaped(sizes(dims, "shape"))

    def sample(generator: Array, *bounds: Array) -> Array:
        bits = _words(generator, result).view(f"u{out.dtype.itemsize}")
        if not (bounds and result.size):
            return bits
        low, high = (bound.item() for bound in bounds)
        require(low < high, f"there is no integer from {low} up to {high}")
        return np.asarray((bits % bits.dtype.type(high - low)).view(out.dtype) + out.dtype.type(low))

    return _sampled(sample, result)


def _classes(logits: Spec, count: Spec, *, out: Spec) -> Prepared:
    require(logits.is_float or logits.dtype.kind in "iu", f"the logits {logits} must be real numbers")
    require(integer(count, "number of samples") >= 0, "the number of samples must not be negative")
    return multinomial(logits, count, out=out, seed=1, seed2=1)._replace(state=())


def _shuffled(x: Spec, *, out: Spec) -> Prepared:
    """Fisher and Yates's shuffle of the first axis."""

    def run(x: Array, *, state: list[Array]) -> Array:
        if x.size <= 1:
            return x
        order = np.arange(len(x))
        for place, word in enumerate(draw(state[0], len(x) - 1)[: len(x) - 1]):
            check_time()
            other = place + int(word) % (len(x) - place)
            order[place], order[other] = order[other], order[place]
        return x[order]

    return Prepared(Formula(run), [x.shaped(x.shape)])


def _of_parameter(method: Callable[[Array, Array], Array], *, appends: bool) -> Distribution:
    """The parameter's axes either follow those of the shape, or are its last ones."""

    def prepare(dims: Spec, parameter: Spec, *, out: Spec) -> Prepared:
        result = out.shaped(sizes(dims, "shape") + (parameter.shape if appends else ()))
        for spec in parameter, result:
            require(spec.is_float or spec.dtype in (np.int32, np.int64), f"{spec} must be of floats, int32 or int64")
        fits = result.shape[result.ndim - parameter.ndim :] == parameter.shape
        require(fits, f"its shape {list(result.shape)} must end with that of its parameter, {parameter}")
        most = 2**30 if out.dtype == np.int32 else 2**62

        def sample(generator: Array, parameter: Array) -> Array:
            parameter, each = parameter.astype(np.float64), result.size // max(parameter.size, 1)
            require(((parameter >= 0) & (parameter <= most)).all(), f"its parameter must be from 0 to {most}")
            return method(generator, parameter.repeat(each)).reshape(parameter.size, each).T

        return _sampled(sample, result)

    return prepare


def _called(distribution: Distribution, inputs: tuple[Spec, ...], out: Spec) -> Prepared:
    return Registration("", distribution).prepare(inputs, {}, out=out)  # which checks the number of inputs


def _stateful(name: str, distribution: Distribution) -> None:
    @foreign_op(name)
    def prepare(*inputs: Spec, out: Spec, seed: int = 0, seed2: int = 0) -> Prepared:
        return with_generator(_called(distribution, inputs, out), seed, seed2)


def _stateless(inner: Prepared, make: Callable[..., Array], places: slice) -> Prepared:
    """The inputs at `places` make the generator, and the others are those of `inner`."""
    op: Any = inner.op

    def run(*inputs: Array) -> Any:
        return op.run(*inputs[: places.start], *inputs[places.stop :], state=[make(*inputs[places])])

    return inner._replace(op=Formula(run))


def _from_seed(name: str, distribution: Distribution, place: int = 1) -> None:
    @foreign_op(name)
    def prepare(*inputs: Spec, out: Spec) -> Prepared:
        require(len(inputs) > place, "it has no seed")
        require_integers(inputs[place], "seed", (2,))
        inner = _called(distribution, inputs[:place] + inputs[place + 1 :], out)
        return _stateless(inner, _scrambled, slice(place, place + 1))


def _from_key(name: str, distribution: Distribution) -> None:
    @foreign_op(name)
    def prepare(first: Spec, key: Spec, counter: Spec, algorithm: Spec, *others: Spec, out: Spec) -> Prepared:
        fits = key.shape == (1,) and counter.ndim == 1 < counter.size and key.dtype == counter.dtype == np.uint64
        require(fits, f"its key and counter are {key} and {counter}, expected uint64[1] and uint64[2]")
        require_single(algorithm, "algorithm")
        return _stateless(_called(distribution, (first, *others), out), _joined, slice(1, 4))


def _scrambled(seed: Array) -> Array:
    first, second = seed.astype(np.uint64).tolist()
    key, stream = philox(SCRAMBLING_KEY, first, second, blocks=1).view(np.uint64).tolist()
    return np.array([key, 0, stream], np.uint64)


def _joined(key: Array, counter: Array, algorithm: Array) -> Array:
    require(algorithm.item() in (PHILOX, AUTOMATIC), f"its algorithm is {algorithm}, but only Philox is supported")
    return np.concatenate([key, counter[:2]])


@foreign_op("FlexStatelessRandomGetKeyCounter")
def key_and_counter(seed: Spec) -> Prepared:
    require_integers(seed, "seed", (2,))
    return Prepared(Formula(lambda seed: np.split(_scrambled(seed), [1])), [Spec([1], np.uint64), Spec([2], np.uint64)])


@foreign_op("FlexStatelessRandomGetKeyCounterAlg")
def key_counter_and_algorithm(seed: Spec) -> Prepared:
    outputs = [*key_and_counter(seed).outputs, Spec((), np.int32)]
    return Prepared(Formula(lambda seed: [*np.split(_scrambled(seed), [1]), np.int32(PHILOX)]), outputs)


@foreign_op("FlexStatelessRandomGetAlg")
def best_algorithm() -> Prepared:
    return Prepared(None, [Spec((), np.int32, value=np.array(PHILOX, np.int32))])


_stateful("FlexRandomUniform", _uniform)
_stateful("FlexRandomUniformInt", _integers)
_stateful("FlexRandomStandardNormal", _normal)
_stateful("FlexTruncatedNormal", _truncated_normal)
_stateful("FlexMultinomial", _classes)
_stateful("FlexRandomShuffle", _shuffled)
_stateful("FlexRandomGamma", _of_parameter(gamma, appends=True))
_stateful("FlexRandomPoisson", _of_parameter(poisson, appends=True))
_stateful("FlexRandomPoissonV2", _of_parameter(poisson, appends=True))

_from_seed("FlexStatelessRandomUniform", _uniform)
_from_seed("FlexStatelessRandomUniformInt", _integers)
_from_seed("FlexStatelessRandomUniformFullInt", _integers)
_from_seed("FlexStatelessRandomNormal", _normal)
_from_seed("FlexStatelessTruncatedNormal", _truncated_normal)
_from_seed("FlexStatelessMultinomial", _classes, place=2)
_from_seed("FlexStatelessRandomGammaV2", _of_parameter(gamma, appends=False))
_from_seed("FlexStatelessRandomPoisson", _of_parameter(poisson, appends=False))

_from_key("FlexStatelessRandomUniformV2", _uniform)
_from_key("FlexStatelessRandomUniformIntV2", _integers)
_from_key("FlexStatelessRandomUniformFullIntV2", _integers)
_from_key("FlexStatelessRandomNormalV2", _normal)
_from_key("FlexStatelessTruncatedNormalV2", _truncated_normal)
_from_key("FlexStatelessShuffle", _shuffled)
_from_key("FlexStatelessRandomGammaV3", _of_parameter(gamma, appends=False))
