"""Choosing the next token from the model's logits: greedy, or by temperature, top-k and top-p (nucleus) sampling."""

from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

from flatlite.base.arrays import Array
from flatlite.base.errors import ArgumentError, ModelError


def check_count(name: str, value: Any, minimum: int) -> None:
    """Raise unless the argument `name` is None, or a whole number of at least `minimum`."""
    if value is None:
        return
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise ArgumentError(f"{name} must be a whole number from {minimum} up, not {value!r}")


class RepetitionPenalty:
    """Lowers the logits of the tokens that have occurred, as in the CTRL paper and `transformers`.

    A positive logit is divided by the penalty, and a negative one multiplied, however often its token occurred.
    """

    def __init__(self, penalty: float | None) -> None:
        is_number = isinstance(penalty, Real) and not isinstance(penalty, bool)
        if penalty is not None and not (is_number and 0 < penalty < np.inf):
            raise ArgumentError(f"repetition_penalty must be a number above 0, not {penalty!r}")
        self._penalty = 1.0 if penalty is None else float(penalty)

    def apply(self, logits: Array, tokens: Sequence[int]) -> None:
        if self._penalty != 1:
            seen = np.asarray(tokens)
            scores = logits[seen].astype(np.float64)
            largest = np.finfo(logits.dtype).max
            with np.errstate(over="ignore"):
                lowered = np.where(scores > 0, scores / self._penalty, scores * self._penalty)
            logits[seen] = np.where(np.isfinite(scores), lowered.clip(-largest, largest), scores)


class Sampler:
    """Picks a token from its logits, each time that it is called.

    A temperature of 0 is greedy, and is the default. If another setting asks for sampling, the default is 1.
    """

    def __init__(self, temperature: float | None, top_k: int | None, top_p: float | None, seed: int | None) -> None:
        check_count("top_k", top_k, 1)
        check_count("seed", seed, 0)
        if temperature is not None and not (isinstance(temperature, Real) and 0 <= temperature < np.inf):
            raise ArgumentError(f"temperature must be a number from 0 up, not {temperature!r}")
        if top_p is not None and not (isinstance(top_p, Real) and 0 < top_p <= 1):
            raise ArgumentError(f"top_p must be above 0 and at most 1, not {top_p!r}")
        if temperature is None:
            asks_for_sampling = any(setting is not None for setting in (top_k, top_p, seed))
            temperature = 1 if asks_for_sampling else 0
        self._temperature = float(temperature)
        self._top_k = top_k
        self._top_p = top_p
        self._random = np.random.default_rng(seed) if self._temperature else None

    def __call__(self, logits: Array) -> int:
        """Choose the next token: the best one, or a draw by temperature among those that top-k and top-p leave."""
        best = int(logits.argmax())  # or the first NaN
        if not np.isfinite(logits[best]):
            raise ModelError(f"the model gave a token the score {logits[best]}: its weights may be damaged")
        if self._random is None:
            return best

        candidates = self._top_k_tokens(logits)
        # A softmax that is left unnormalised: the draw below is scaled by the total instead.
        with np.errstate(over="ignore"):
            weights = np.exp((logits[candidates].astype(np.float64) - float(logits[best])) / self._temperature)
        if self._top_p is not None:
            weights[weights < _lightest_in_nucleus(weights, self._top_p)] = 0
        cumulative = weights.cumsum()
        drawn = self._random.random() * cumulative[-1]
        return int(candidates[cumulative.searchsorted(drawn, "right")])

    def _top_k_tokens(self, logits: Array) -> Array:
        """The tokens with the k highest logits, and any that tie with the last of them."""
        if not self._top_k or self._top_k >= logits.size:
            return np.arange(logits.size)
        kth_highest = np.partition(logits, -self._top_k)[-self._top_k]
        return np.flatnonzero(logits >= kth_highest)


def _lightest_in_nucleus(weights: Array, top_p: float) -> float:
    """The least weight among the fewest tokens whose weights add up to the share `top_p` of the total."""
    descending = np.sort(weights)[::-1]
    cumulative = descending.cumsum()
    return float(descending[cumulative.searchsorted(top_p * cumulative[-1])])
