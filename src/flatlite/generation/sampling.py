"""Choosing a token from the model's scores."""

from numbers import Integral, Real
from typing import Any

import numpy as np

from flatlite.base.arrays import Array
from flatlite.base.errors import ArgumentError, ModelError


def check_count(name: str, value: Any, least: int) -> None:
    if value is not None and (isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least):
        raise ArgumentError(f"{name} must be a whole number from {least} up, not {value!r}")


class Sampler:
    """Greedy at a temperature of 0, which is the default unless another setting asks for chance."""

    def __init__(self, temperature: float | None, top_k: int | None, top_p: float | None, seed: int | None) -> None:
        check_count("top_k", top_k, 1)
        check_count("seed", seed, 0)
        if temperature is not None and not (isinstance(temperature, Real) and 0 <= temperature < np.inf):
            raise ArgumentError(f"temperature must be a number from 0 up, not {temperature!r}")
        if top_p is not None and not (isinstance(top_p, Real) and 0 < top_p <= 1):
            raise ArgumentError(f"top_p must be above 0 and at most 1, not {top_p!r}")
        self._temperature = float((top_k, top_p, seed) != (None, None, None) if temperature is None else temperature)
        self._top_k, self._top_p = top_k, top_p
        self._random = np.random.default_rng(seed) if self._temperature else None

    def __call__(self, logits: Array) -> int:
        best = int(logits.argmax())  # or the first NaN
        if not np.isfinite(logits[best]):
            raise ModelError(f"the model gave a token the score {logits[best]}: its weights may be damaged")
        if self._random is None:
            return best
        tokens = np.arange(logits.size)
        if self._top_k and self._top_k < logits.size:
            tokens = np.flatnonzero(logits >= np.partition(logits, -self._top_k)[-self._top_k])
        with np.errstate(over="ignore"):
            weights = np.exp((logits[tokens].astype(np.float64) - float(logits[best])) / self._temperature)
        if self._top_p is not None:
            ranked = np.sort(weights)[::-1]
            totals = ranked.cumsum()
            weights[weights < ranked[totals.searchsorted(self._top_p * totals[-1])]] = 0
        totals = weights.cumsum()
        return int(tokens[totals.searchsorted(self._random.random() * totals[-1], "right")])
