import numpy as np
import pytest

from flatlite import OpError
from tests.support.flex_models import flex_interpreter
from tests.support.tensorflow_oracle import assert_matches_tensorflow, noise

SHAPE, SEED, SEEDS = np.int32([3, 15]), np.int32([7, -2]), {"seed": 87654321, "seed2": -(2**40)}
KEYED = np.uint64([2**63 + 5]), np.uint64([2**32 - 2, 2**50]), np.int32(3)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize(
    ("stateful", "stateless"),
    [("RandomUniform",) * 2, ("RandomStandardNormal", "RandomNormal"), ("TruncatedNormal",) * 2],
)
def test_floats(stateful, stateless, dtype):
    options = {"dtype": dtype, "tolerance": 1e-3 if dtype == "float16" else 1e-5}
    assert_matches_tensorflow(stateful, SHAPE, **SEEDS, **options)
    assert_matches_tensorflow(f"Stateless{stateless}", SHAPE, SEED, **options)
    assert_matches_tensorflow(f"Stateless{stateless}V2", SHAPE, *KEYED, **options)


@pytest.mark.parametrize("bounds", [np.int32([-(2**31), 2**30]), np.int64([-5, 2**40])], ids=["int32", "int64"])
def test_integers(bounds):
    assert_matches_tensorflow("RandomUniformInt", SHAPE, *bounds, **SEEDS)
    assert_matches_tensorflow("StatelessRandomUniformInt", SHAPE, SEED, *bounds)
    assert_matches_tensorflow("StatelessRandomUniformIntV2", SHAPE, *KEYED, *bounds)
    assert_matches_tensorflow("StatelessRandomUniformFullInt", SHAPE, SEED, dtype=bounds.dtype.name)
    assert_matches_tensorflow("StatelessRandomUniformFullIntV2", SHAPE, *KEYED, dtype=f"u{bounds.dtype.name}")
    assert not assert_matches_tensorflow("RandomUniformInt", SHAPE, *bounds[::-1], **SEEDS)


def test_keys():
    assert_matches_tensorflow("StatelessRandomGetKeyCounter", SEED)
    assert_matches_tensorflow("StatelessRandomGetKeyCounterAlg", np.int64([2**40, 3]))
    assert flex_interpreter("StatelessRandomGetAlg", [], ["int32"]).run()["y0"] == 1


def test_choices():
    assert_matches_tensorflow("Multinomial", noise(2, 5), np.int32(9), **SEEDS)
    assert_matches_tensorflow("StatelessMultinomial", noise(2, 5, dtype="f8"), np.int32(9), SEED, output_dtype="int32")
    assert_matches_tensorflow("RandomShuffle", noise(9, 2), **SEEDS)
    assert_matches_tensorflow("StatelessShuffle", noise(9), *KEYED)


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize("constants", [0, 1])
def test_each_run_draws_anew(seed, constants):
    one, other = (flex_interpreter("RandomUniform", [SHAPE], ["float32"], constants, seed=seed) for _ in range(2))
    first, second, again = (each.run(*[SHAPE][constants:])["y0"] for each in (one, one, other))
    assert (first != second).all()
    assert (first == again).all() == bool(seed)


def test_gamma():
    alpha = np.float32([[0.2, 1, 1.01], [0.9, 2.5, 300]])
    assert_matches_tensorflow("RandomGamma", SHAPE, alpha, **SEEDS)
    assert_matches_tensorflow("StatelessRandomGammaV2", np.int32([9, 2, 3]), SEED, alpha.astype("f8"))
    assert_matches_tensorflow("StatelessRandomGammaV3", np.int32([9, 2, 3]), *KEYED, alpha)


def test_poisson():
    rates = np.float32([0, 0.5, 9.9, 10, 37, 1e5])
    assert_matches_tensorflow("RandomPoissonV2", SHAPE, rates, **SEEDS)
    assert_matches_tensorflow("StatelessRandomPoisson", np.int32([9, 6]), SEED, rates, dtype="float32")


@pytest.mark.parametrize("name", ["RandomGamma", "RandomPoissonV2"])
@pytest.mark.parametrize("parameter", np.float32([-1, np.nan, np.inf]))
def test_parameters_that_no_draw_would_satisfy(name, parameter):
    with pytest.raises(OpError, match="its parameter must be from 0"):
        flex_interpreter(name, [SHAPE, parameter], ["float32"]).run(SHAPE, parameter)
