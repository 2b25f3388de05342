import numpy as np
import pytest

from flatlite import ModelError
from flatlite.generation.sampling import Sampler

CHANCES = np.array([0.1, 0.4, 0, 0.3, 0.2])


@pytest.mark.filterwarnings("ignore:divide by zero")
@pytest.mark.parametrize(
    ("temperature", "top_k", "top_p", "weights"),
    [
        (None, None, None, CHANCES),
        (0.5, 9, 1, CHANCES**2),
        (0, None, None, [0, 1, 0, 0, 0]),
        (1e-320, None, None, [0, 1, 0, 0, 0]),
        (1, 2, None, [0, 4, 0, 3, 0]),
        (1, None, 0.8, [0, 4, 0, 3, 2]),
        (1, 3, 0.75, [0, 4, 0, 3, 0]),
    ],
)
def test_tokens_come_as_often_as_they_should(temperature, top_k, top_p, weights):
    choose, logits = Sampler(temperature, top_k, top_p, seed=0), np.log(CHANCES).astype(np.float32)
    shares = np.bincount([choose(logits) for _ in range(3000)], minlength=5) / 3000
    np.testing.assert_allclose(shares, np.divide(weights, sum(weights)), rtol=0.15)


def test_a_score_that_is_no_number_is_not_passed_over():
    with pytest.raises(ModelError, match="the score nan"):
        Sampler(None, None, None, None)(np.float32([1, np.nan, 2]))
